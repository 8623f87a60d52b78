"""Reads the little that the proxy needs of OpenAI's chat format. Whatever else is there is none of its business."""

import json
from itertools import takewhile
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from memroute.errors import InvalidInputError
from memroute.events import Address, MessageId, Name
from memroute.results import MAX_BUDGET


class Options(BaseModel):
    """What a request says to memroute, under `memroute` in its body or in `X-Memroute-` headers."""

    model_config = ConfigDict(extra="forbid")

    channel: Address | None = None
    speaker: Address | None = None
    name: Name | None = None
    id: MessageId | None = None
    budget: Annotated[int, Field(ge=0, le=MAX_BUDGET)] | None = None
    shareable: bool | None = None


class _Message(BaseModel):
    role: Any = None
    name: Any = None
    content: str | list[Any] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        parts = (part.get("text") for part in self.content if isinstance(part, dict) and part.get("type") == "text")
        return "\n".join(part for part in parts if isinstance(part, str))


class Conversation(BaseModel):
    messages: list[_Message]
    memroute: Options = Options()


class Latest(NamedTuple):
    """The last turns of the last person to speak."""

    texts: list[str]
    name: str | None
    after: str | None
    is_continued: bool  # the model has begun on them, and now gets a tool's result


def parse_body(raw: bytes) -> dict[str, Any]:
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InvalidInputError("the body should be a JSON object with `messages`")
    return body


def latest_turns(conversation: Conversation) -> Latest:
    newest_first = [m for m in reversed(conversation.messages) if m.role not in ("system", "developer")]
    since = len(list(takewhile(lambda message: message.role != "user", newest_first)))
    if not (rest := newest_first[since:]):
        return Latest([], None, None, False)
    name = rest[0].name
    own = list(takewhile(lambda message: message.role == "user" and message.name == name, rest))
    after = next((message.text for message in rest if message.role == "assistant"), None)
    texts = [message.text for message in reversed(own) if message.text.strip()]
    return Latest(texts, name if isinstance(name, str) else None, after, since > 0)


class _Choice(BaseModel):
    index: int | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: Any = None


class _Completion(BaseModel):
    choices: list[_Choice] | None = None
    error: Any = None


class Answer:
    """Gathers the words of the first choice, from a whole reply or from a stream cut anywhere."""

    def __init__(self) -> None:
        self.is_complete = self.has_failed = False
        self._pieces: list[str] = []
        self._unread = bytearray()

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def read_whole(self, body: bytes) -> None:
        self._read(body)
        self.is_complete = True

    def read_stream(self, chunk: bytes) -> None:
        self._unread += chunk
        if b"\n" not in chunk:
            return
        *lines, self._unread = self._unread.split(b"\n")
        for field, _, value in (line.partition(b":") for line in lines):
            if field == b"data" and value.strip() == b"[DONE]":
                self.is_complete = True
            elif field == b"data" and value.strip():
                self._read(value)

    def _read(self, document: bytes | bytearray) -> None:
        try:
            completion = _Completion.model_validate(json.loads(document))
        except ValueError:  # a part of the answer may be missing, so none of it is kept
            self.has_failed = True
            return
        self.has_failed |= bool(completion.error)
        for choice in completion.choices or ():
            if not choice.index:
                self._pieces.append(said.text if (said := choice.message or choice.delta) else "")
                self.is_complete |= bool(choice.finish_reason)
                self.has_failed |= choice.finish_reason == "error"
