"""An aiogram bot and the web chat in one process, with one memory and one way of answering.

Run it with TELEGRAM_TOKEN and WEBCHAT_SECRET (32 characters or more) set, and open http://127.0.0.1:8700/chat/.
Send "link" on either side to become one person.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from aiogram import Bot, Dispatcher, F
from aiogram.types import Message
from fastapi import FastAPI
from pydantic import SecretStr

from memroute import Context, Memory
from memroute.adapters.telegram import AiogramMemory
from memroute.adapters.webchat import WebChat
from memroute.bot import Question, Responder
from memroute.settings import WebChatSettings


async def write_answer(text: str, context: Context) -> str:
    """Your model goes here."""
    return f"You wrote: {text}\n\n{context.text}"


async def answer_on_telegram(message: Message, memory_context: Context) -> None:
    await message.answer(await write_answer(message.text or "", memory_context))


async def answer_on_the_web(question: Question) -> str:
    return await write_answer(question.text, question.context)


def create_app(bot: Bot, secret: str, data: str = "memroute-data") -> FastAPI:
    memory, dispatcher = Memory(data), Dispatcher()
    dispatcher.message.register(answer_on_telegram, F.text, F.chat.type == "private")
    responder = Responder(memory, answer_on_the_web)
    telegram = AiogramMemory(responder, dispatcher, bot)
    web = WebChat(responder, WebChatSettings(secret=SecretStr(secret), guests=True))

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with memory, responder, web.running():
            polling = asyncio.create_task(telegram.start_polling(handle_signals=False))
            yield
            await dispatcher.stop_polling()
            await polling

    app = FastAPI(lifespan=lifespan)
    app.include_router(web.router)
    return app


if __name__ == "__main__":
    uvicorn.run(create_app(Bot(os.environ["TELEGRAM_TOKEN"]), os.environ["WEBCHAT_SECRET"]), port=8700)
