"""Reads the little that the proxy needs of OpenAI's chat format. Whatever else is there is none of its business."""

import json
from itertools import takewhile
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from memroute.errors import InvalidInputError
from memroute.events import Address, MessageId, Name
from memroute.llm import ChatMessage, without_reasoning
from memroute.models import MAX_BUDGET


class Options(BaseModel):
    """What a request says to memroute, under `memroute` in its body or in `X-Memroute-` headers."""

    model_config = ConfigDict(extra="forbid")

    channel: Address | None = None
    speaker: Address | None = None
    name: Name | None = None
    id: MessageId | None = None
    budget: Annotated[int, Field(ge=0, le=MAX_BUDGET)] | None = None
    shareable: bool | None = None


class CompletionRequest(BaseModel):
    messages: Annotated[list[ChatMessage], Field(fail_fast=True)]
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


def latest_turns(conversation: CompletionRequest) -> Latest:
    said = [message for message in conversation.messages if message.role not in ("system", "developer")]
    newest_first = _without_tool_media(said)[::-1]
    since = len(list(takewhile(lambda message: message.role != "user", newest_first)))
    if not (rest := newest_first[since:]):
        return Latest([], None, None, False)
    name = rest[0].name
    own = list(takewhile(lambda message: message.role == "user" and message.name == name, rest))
    after = next((without_reasoning("".join(message.texts)) for message in rest if message.role == "assistant"), None)
    texts = [text for message in reversed(own) if (text := "\n".join(message.texts)).strip()]
    return Latest(texts, name if isinstance(name, str) else None, after, since > 0)


def _without_tool_media(said: list[ChatMessage]) -> list[ChatMessage]:
    """A tool's result can hold only text, so frameworks send its images and files in user turns right after it."""
    kept: list[ChatMessage] = []
    for message in said:
        has_media = isinstance(message.content, list) and len(message.texts) < len(message.content)
        if not (message.role == "user" and has_media and kept and kept[-1].role in ("tool", "function")):
            kept.append(message)
    return kept


class _Choice(BaseModel):
    index: int | None = None
    message: ChatMessage | None = None
    delta: ChatMessage | None = None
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
        return without_reasoning("".join(self._pieces))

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
                self._pieces += said.texts if (said := choice.message or choice.delta) else []
                self.is_complete |= bool(choice.finish_reason)
                self.has_failed |= choice.finish_reason == "error"
