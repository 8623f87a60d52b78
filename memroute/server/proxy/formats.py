"""What differs between the three APIs: where the speaker's words are, where memory goes, and how an answer comes."""

import json
from abc import ABC, abstractmethod
from itertools import takewhile
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BaseModel, Field

from memroute.errors import InvalidInputError
from memroute.llm import ChatMessage, Path, without_reasoning
from memroute.models import checked
from memroute.prompting import with_memory
from memroute.server.guard import anthropic_error, openai_error

Body = dict[str, Any]

_INSTRUCTIONS = ("system", "developer")
_THINKING = ("thinking", "redacted_thinking")
_AFTER_THE_MESSAGE = "The message to answer is above. What follows is from your memory."


class Latest(NamedTuple):
    """The last turns of the last person to speak."""

    texts: list[str]
    name: str | None
    after: str | None
    is_continued: bool  # the model has begun on them, and now gets a tool's result


class Answer(ABC):
    """Collects a model's text, from a whole reply or from a stream in chunks of any size."""

    def __init__(self) -> None:
        self.is_complete = self.has_failed = False
        self.id: str | None = None  # if a later request can go on from it
        self._pieces: list[str] = []
        self._unread = bytearray()

    @property
    def text(self) -> str:
        return without_reasoning("".join(self._pieces))

    def read_whole(self, body: bytes) -> None:
        self._parse(body)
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
                self._parse(value)

    def _parse(self, document: bytes | bytearray) -> None:
        try:
            self._read(json.loads(document))
        except ValueError:  # a part of the answer may be missing, so none of it is kept
            self.has_failed = True

    @abstractmethod
    def _read(self, document: object) -> None:
        """Take in a whole reply, or one event of a stream."""


class ApiPrompt(ABC):
    """A request to one of the APIs. Fields that the proxy does not read are passed on untouched."""

    answer: ClassVar[type[Answer]]
    path: ClassVar[Path]
    # Of the Responses API alone: the history that the provider keeps, and that this request goes on from.
    previous_response: str | None = None
    conversation: str | None = None

    def __init__(self, body: Body) -> None:
        self._body = body
        turns = self._read()
        self.latest, self._place = _latest_turns(turns), _last_user_turn(turns)
        self.has_user_turn = self._place is not None

    @abstractmethod
    def _read(self) -> list[ChatMessage]:
        """Check the request, and return its turns in the chat format. A tool's result has the role `tool`."""

    @abstractmethod
    def with_memory(self, memory: str) -> Body:
        """The body to pass on."""

    @staticmethod
    @abstractmethod
    def error_event(cause: str) -> bytes:
        """The event that makes the API's own SDK raise in the middle of a stream."""

    def _fields(self, *fields: str) -> Body:
        return {field: self._body[field] for field in fields if field in self._body}


def _latest_turns(turns: list[ChatMessage]) -> Latest:
    newest_first = [message for message in reversed(turns) if message.role not in _INSTRUCTIONS]
    since = len(list(takewhile(lambda message: message.role != "user", newest_first)))
    if not (rest := newest_first[since:]):
        return Latest([], None, None, False)
    name = rest[0].name
    own = list(takewhile(lambda message: message.role == "user" and message.name == name, rest))
    after = next((without_reasoning("".join(message.texts)) for message in rest if message.role == "assistant"), None)
    texts = [text for message in reversed(own) if (text := "\n".join(message.texts)).strip()]
    return Latest(texts, name if isinstance(name, str) else None, after, since > 0)


def _with_tool_media_marked(turns: list[ChatMessage]) -> list[ChatMessage]:
    """Frameworks send a tool's images and files in user turns right after its result. Nobody said those."""
    marked: list[ChatMessage] = []
    for message in turns:
        has_media = isinstance(message.content, list) and len(message.texts) < len(message.content)
        is_tools = message.role == "user" and has_media and marked and marked[-1].role in ("tool", "function")
        marked.append(ChatMessage(role="tool") if is_tools else message)
    return marked


def _last_user_turn(turns: list[ChatMessage]) -> int | None:
    return max((place for place, message in enumerate(turns) if message.role == "user"), default=None)


def _type_of(part: object) -> object:
    return part.get("type") if isinstance(part, dict) else None


def _event(name: str | None, data: object) -> bytes:
    """It starts with a blank line, since the stream may have broken off in the middle of an event."""
    return (f"\n\nevent: {name}\n" if name else "\n\n").encode() + f"data: {json.dumps(data)}\n\n".encode()


class _Messages(BaseModel):
    messages: Annotated[list[ChatMessage], Field(fail_fast=True)]


# OpenAI's Chat Completions API


class _Choice(BaseModel):
    index: int | None = None
    message: ChatMessage | None = None
    delta: ChatMessage | None = None
    finish_reason: Any = None


class _Completion(BaseModel):
    """A completion, or a streamed chunk of one."""

    choices: list[_Choice] | None = None
    error: Any = None


class ChatAnswer(Answer):
    """The text of the first choice."""

    def _read(self, document: object) -> None:
        completion = _Completion.model_validate(document)
        self.has_failed |= bool(completion.error)
        for choice in completion.choices or ():
            if not choice.index:
                self._pieces += said.texts if (said := choice.message or choice.delta) else []
                self.is_complete |= bool(choice.finish_reason)
                self.has_failed |= choice.finish_reason == "error"


class ChatPrompt(ApiPrompt):
    """A request for a chat completion."""

    answer, path = ChatAnswer, "chat/completions"

    def _read(self) -> list[ChatMessage]:
        return _with_tool_media_marked(checked(_Messages, **self._fields("messages")).messages)

    def with_memory(self, memory: str) -> Body:
        return {**self._body, "messages": with_memory(self._body["messages"], memory)}

    @staticmethod
    def error_event(cause: str) -> bytes:
        return _event(None, openai_error(502, cause))


# OpenAI's Responses API


class _Item(ChatMessage):
    """An item of input or output: a message, reasoning, or a tool's call or result."""

    type: Any = None
    phase: Any = None

    def as_turn(self) -> ChatMessage:
        if self.type not in (None, "message") or self.role is None:
            return ChatMessage(role="tool")
        content = self.content
        if isinstance(content, list):
            content = [{**p, "type": "text"} if _type_of(p) in ("input_text", "output_text") else p for p in content]
        return ChatMessage(role=self.role, content=content)


class _Conversation(BaseModel):
    id: str


class _ResponsesRequest(BaseModel):
    input: Annotated[list[_Item], Field(fail_fast=True)] = []
    previous_response_id: str | None = None
    conversation: str | _Conversation | None = None
    background: bool | None = None


class _Response(BaseModel):
    id: str | None = None
    status: str | None = None
    output: list[_Item] | None = None
    error: Any = None


class _ResponsesEvent(BaseModel):
    type: str | None = None
    response: _Response | None = None
    error: Any = None


class ResponsesAnswer(Answer):
    """The text of a response's messages. A stream's last event holds the whole response."""

    def _read(self, document: object) -> None:
        event = _ResponsesEvent.model_validate(document)
        self.has_failed |= bool(event.error) or event.type in ("error", "response.failed")
        if event.type is None:
            self._take(_Response.model_validate(document))
        elif event.response and event.type in ("response.completed", "response.incomplete"):
            self._take(event.response)

    def _take(self, response: _Response) -> None:
        said = (item for item in response.output or () if item.phase != "commentary")
        self._pieces = [text for item in said for text in item.as_turn().texts]
        self.id, self.is_complete = response.id, True
        self.has_failed |= bool(response.error) or response.status == "failed"


class ResponsesPrompt(ApiPrompt):
    """A request for a response."""

    answer, path = ResponsesAnswer, "responses"

    def _read(self) -> list[ChatMessage]:
        given = self._fields(*_ResponsesRequest.model_fields)
        if isinstance(given.get("input"), str):
            given["input"] = [{"role": "user", "content": given["input"]}]
        request = checked(_ResponsesRequest, **given)
        if request.background:
            raise InvalidInputError("background: the proxy cannot record an answer that is fetched later; stream it")
        self.previous_response = request.previous_response_id
        named = request.conversation
        self.conversation = named.id if isinstance(named, _Conversation) else named
        self._items: list[Any] = given.get("input", [])
        return _with_tool_media_marked([item.as_turn() for item in request.input])

    def with_memory(self, memory: str) -> Body:
        if not memory or self._place is None:
            return self._body
        items = self._items.copy()
        [items[self._place]] = with_memory([items[self._place]], memory, text_type="input_text")
        return {**self._body, "input": items}

    @staticmethod
    def error_event(cause: str) -> bytes:
        # The API documents the flat fields, and the `openai` package raises only for `error`.
        flat = {"type": "error", "code": "server_error", "message": cause, "param": None, "sequence_number": 0}
        return _event("error", flat | openai_error(502, cause))


# Anthropic's Messages API


class _Block(BaseModel):
    """A block of content, or a piece of one."""

    type: str | None = None
    text: Any = None


class _MessagesEvent(BaseModel):
    """A whole message, or an event of its stream."""

    type: str | None = None
    content: list[_Block] | None = None
    content_block: _Block | None = None
    delta: _Block | None = None


class MessagesAnswer(Answer):
    """The text blocks of a message, without its thinking or its calls of tools."""

    def _read(self, document: object) -> None:
        event = _MessagesEvent.model_validate(document)
        for block in (*(event.content or ()), event.content_block, event.delta):
            if block and block.type in ("text", "text_delta") and isinstance(block.text, str):
                self._pieces.append(block.text)
        self.is_complete |= event.type == "message_stop"
        self.has_failed |= event.type == "error"


class MessagesPrompt(ApiPrompt):
    """A request for one of Anthropic's messages."""

    answer, path = MessagesAnswer, "messages"

    def _read(self) -> list[ChatMessage]:
        # Tools' results come in user turns, and frameworks put their own notes beside them.
        return [
            ChatMessage(role="tool") if "tool_result" in map(_type_of, _blocks(turn.content)) else turn
            for turn in checked(_Messages, **self._fields("messages")).messages
        ]

    def with_memory(self, memory: str) -> Body:
        if self._place is None:
            return self._body
        body = self._body.copy()
        earlier, (turn, *later) = body["messages"][: self._place], body["messages"][self._place :]
        if memory:
            # The cache holds a prompt up to a marked block. The next request has this turn without the memory, so
            # the memory goes after the mark. A mark on the whole request would fall on the memory, so it is moved.
            blocks = _blocks(turn.get("content"))
            if not later and blocks and isinstance(blocks[-1], dict) and body.get("cache_control"):
                blocks[-1] = {"cache_control": body.pop("cache_control"), **blocks[-1]}
            turn = {**turn, "content": [*blocks, {"type": "text", "text": f"{_AFTER_THE_MESSAGE}\n{memory}"}]}
        return {**body, "messages": [*filter(None, map(_without_thinking, earlier)), turn, *later]}

    @staticmethod
    def error_event(cause: str) -> bytes:
        return _event("error", anthropic_error(502, cause))


def _blocks(content: str | list[Any] | None) -> list[Any]:
    if isinstance(content, list):
        return content.copy()
    return [{"type": "text", "text": content}] if content else []


def _without_thinking(message: Body) -> Body | None:
    """Thinking is signed with the prompt that it followed, and an earlier turn's prompt has lost its memory since.

    The API refuses such a block, and allows leaving it out. None if the message holds nothing else.
    """
    if not isinstance(content := message.get("content"), list) or not content:
        return message
    kept = [block for block in content if _type_of(block) not in _THINKING]
    return {**message, "content": kept} if kept else None
