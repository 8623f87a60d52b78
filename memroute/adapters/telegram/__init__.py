"""Telegram, on aiogram."""

from memroute.adapters.telegram.adapter import TelegramAdapter
from memroute.adapters.telegram.middleware import AiogramMemory

__all__ = ["AiogramMemory", "TelegramAdapter"]
