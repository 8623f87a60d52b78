"""Puts a context into the messages of a chat completion."""

from collections.abc import Iterable, Mapping
from typing import Any

# The author of a model's messages when no platform gives it an identity.
ASSISTANT, ASSISTANTS_NAME = "memroute:assistant", "Assistant"

_AFTER = "The message to answer:"


def with_memory(conversation: str | Iterable[Mapping[str, Any]], memory: str, text_type: str = "text") -> list[Any]:
    """A copy in which the last user turn starts with `memory`.

    In that position, chat text never gets the system role's authority, tool calls stay next to their results, and the
    earlier turns stay as a provider has cached them.
    """
    messages: list[Any] = (
        [{"role": "user", "content": conversation}] if isinstance(conversation, str) else list(conversation)
    )
    if not memory:
        return messages
    for place, message in reversed(list(enumerate(messages))):
        if _role(message) == "user":
            opening, content = f"{memory}\n\n{_AFTER}\n", message.get("content") or ""
            content = (
                opening + content if isinstance(content, str) else [{"type": text_type, "text": opening}, *content]
            )
            messages[place] = {**message, "content": content}
            return messages
    first = next((p for p, m in enumerate(messages) if _role(m) not in ("system", "developer")), len(messages))
    messages.insert(first, {"role": "user", "content": memory})
    return messages


def _role(message: object) -> object:
    """The `openai` package lets a reply stay in the list as the object that it came as."""
    return message.get("role") if isinstance(message, Mapping) else "assistant"
