"""An aiogram bot with memory. Run it with TELEGRAM_TOKEN set."""

import asyncio
import os

from aiogram import Bot, Dispatcher, F
from aiogram.types import Message

from memroute import Context, Memory
from memroute.adapters.telegram import AiogramMemory
from memroute.bot import Responder


async def answer(message: Message, memory_context: Context) -> None:
    # A real bot would put `memory_context.text` into its model's prompt.
    await message.answer(memory_context.text or "Tell me more.")


async def main(bot: Bot, data: str = "memroute-data") -> None:
    dispatcher = Dispatcher()
    dispatcher.message.register(answer, F.text.endswith("?"))
    async with Memory(data) as memory, Responder(memory) as responder:
        await AiogramMemory(responder, dispatcher, bot).start_polling()


if __name__ == "__main__":
    asyncio.run(main(Bot(os.environ["TELEGRAM_TOKEN"])))
