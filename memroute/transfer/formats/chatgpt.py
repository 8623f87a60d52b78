"""ChatGPT's `conversations.json` and its shards. Each conversation is a tree, of which one branch counts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import groupby
from typing import Any
from urllib.parse import quote

from memroute.errors import InvalidInputError
from memroute.events import Message
from memroute.text.parts import Composer, clean_url
from memroute.transfer.formats.base import (
    DisplayName,
    Entry,
    ExportFile,
    FormatReader,
    Hints,
    Id,
    Lenient,
    LenientList,
    LenientTime,
    Optional,
    Shape,
    Words,
    files_of,
    fingerprint,
    lines_of,
)
from memroute.transfer.formats.json_stream import Leaf
from memroute.transfer.formats.records import Chat

ACCOUNT_FILE = "user.json"

_LISTS = ("mapping",)
_ASSISTANT = "chatgpt:assistant"
_UNSPOKEN = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context")
# The app shows these as footnotes. They name search results that the export does not hold.
_CITATION = re.compile(" ?\ue200(?:file)?cite\ue202[^\ue200\ue201]*\ue201")


class _Part(Shape):
    """A piece of a message's content, such as text or an image."""

    content_type: Lenient[str] = None
    text: Lenient[Words] = None


class _Content(_Part):
    """A message's content."""

    parts: tuple[Words | _Part | None, ...] = ()

    def lines(self) -> Iterator[str | None]:
        yield self.text
        for part in self.parts:
            if isinstance(part, _Part):
                yield "[image]" if part.content_type == "image_asset_pointer" else part.text
            else:
                yield part


class _Author(Shape):
    """A message's author, known only by role."""

    role: str


class _Attachment(Shape):
    """An uploaded file."""

    name: DisplayName


class _Metadata(Shape):
    """The fields of a message's metadata that the import uses."""

    is_visually_hidden_from_conversation: Lenient[bool] = None
    attachments: LenientList[_Attachment] = ()
    targeted_reply: Lenient[Words] = None  # the words of an answer that the user selected to ask about


class _Said(Shape):
    """One exported message."""

    author: _Author
    create_time: LenientTime = None
    content: _Content = _Content()
    recipient: Optional[str] = None
    metadata: Lenient[_Metadata] = None

    @property
    def is_shown(self) -> bool:
        is_hidden = self.metadata is not None and self.metadata.is_visually_hidden_from_conversation
        is_spoken = self.author.role in ("user", "assistant") and self.content.content_type not in _UNSPOKEN
        return is_spoken and not is_hidden and self.recipient in (None, "all")


class _Head(Shape):
    """A conversation's fields, without its messages."""

    id: Optional[Id] = None
    conversation_id: Optional[Id] = None
    title: Lenient[DisplayName] = None
    create_time: LenientTime = None
    current_node: Lenient[Id] = None


@dataclass
class _Node:
    """A node of a conversation's tree."""

    line: int
    parent: str | None
    message: Any

    @property
    def time(self) -> float:
        return _seconds(self.message.get("create_time")) if isinstance(self.message, dict) else 0


@dataclass
class _Conversation:
    """One conversation, as read from the file."""

    line: int = 0
    fields: dict[str | int, Any] = field(default_factory=dict)
    nodes: dict[str, _Node] = field(default_factory=dict)

    def branch(self, current: str | None) -> list[str]:
        """From the root to the node that was last on the screen. Some exports have no `children`."""
        if current not in self.nodes:
            parents = {node.parent for node in self.nodes.values()}
            ends = [id for id in reversed(self.nodes) if id not in parents]
            current = max(ends, key=lambda id: self.nodes[id].time, default=None)
        walked = dict[str, None]()
        while current in self.nodes and current not in walked:
            walked[current] = None
            current = self.nodes[current].parent
        return list(reversed(walked))


def _seconds(value: object) -> float:
    return value if isinstance(value, int | float) else 0


class ChatGptExport(FormatReader):
    """Reads a ChatGPT export. Each conversation becomes a channel that only its owner reads."""

    format = "chatgpt"

    def __init__(self, files: Sequence[ExportFile], hints: Hints, account: ExportFile | None = None) -> None:
        super().__init__(files, hints)
        self._account = account

    @cached_property
    def _owner(self) -> str:
        """The identity of the export's user.

        It differs between exports, so that two people's conversations stay apart.
        """
        for path, _, value, _ in self.leaves(self._account, ()) if self._account else ():
            if path == (0, "id") and isinstance(value, str) and value.isprintable() and 0 < len(value) < 200:
                return f"chatgpt:{value}"
        heads = (conversation.fields for file in self.files for conversation, _ in self._conversations(file))
        ids = ((_seconds(it.get("create_time")), ascii(it.get("conversation_id") or it.get("id"))) for it in heads)
        _, oldest = min(ids, default=(0, ""))
        return f"chatgpt:owner-{fingerprint(oldest)}"

    def _conversations(self, file: ExportFile) -> Iterator[tuple[_Conversation, list[Leaf]]]:
        """Each conversation, with the faults met in it."""
        for _, leaves in groupby(self.leaves(file, _LISTS), lambda leaf: leaf.path[:1]):
            conversation, faults = _Conversation(), []
            for leaf in leaves:
                conversation.line = conversation.line or leaf.line
                if leaf.problem:
                    faults.append(leaf)
                elif leaf.path[1:-1] == _LISTS and isinstance(leaf.value, dict):
                    parent = leaf.value.get("parent")
                    node = _Node(leaf.line, None if parent is None else str(parent), leaf.value.get("message"))
                    conversation.nodes[str(leaf.path[-1])] = node
                elif len(leaf.path) == 2:
                    conversation.fields[leaf.path[1]] = leaf.value
            if conversation.nodes or conversation.fields or faults:
                yield conversation, faults

    def read(self, file: ExportFile) -> Iterator[Entry]:
        owner = self._owner
        for conversation, faults in self._conversations(file):
            yield from (self.skipped(file, fault.line, fault.problem) for fault in faults)
            if conversation.nodes or not faults:
                yield from self.attempt(file, conversation.line, self._events, file, conversation, owner)

    def _events(self, file: ExportFile, conversation: _Conversation, owner: str) -> Iterator[Entry]:
        head = _Head.model_validate(conversation.fields)
        if not (id := head.conversation_id or head.id):
            raise InvalidInputError("the conversation has no id")
        channel, latest = f"chatgpt:{id}", list[datetime]()
        branch = conversation.branch(head.current_node)
        self.remarks.left_out["abandoned message"] += len(conversation.nodes) - len(branch)
        yield Chat(channel=channel, name=head.title, readers="members", members=(owner,))

        def convert(node_id: str, value: object) -> Iterator[Entry]:
            said = _Said.model_validate(value)
            metadata, body = said.metadata or _Metadata(), Composer()
            body.add_line(metadata.targeted_reply or "", "quote", "ChatGPT")
            is_code = said.content.content_type == "code"
            body.add_line(_CITATION.sub("", lines_of(said.content.lines())), "code" if is_code else None)
            files = files_of((attachment.name, None) for attachment in metadata.attachments)
            if not said.is_shown or not (body.text or files):
                self.remarks.left_out["hidden or tool message"] += 1
                return
            if not (written_at := said.create_time or next(iter(latest), head.create_time)):
                raise InvalidInputError("neither the message nor its conversation has a create_time")
            at, is_user = max([self.zoned(written_at), *latest]), said.author.role == "user"
            yield Message(
                channel=channel,
                id=node_id,
                author=owner if is_user else _ASSISTANT,
                name="User" if is_user else "ChatGPT",
                role="user" if is_user else "assistant",
                text=body.text,
                parts=body.parts,
                files=files,
                url=clean_url(f"https://chatgpt.com/c/{quote(id, safe='')}"),
                at=at,
            )
            latest[:] = [at]  # the tree gives the order, even where the clocks disagree

        for node_id in branch:
            if (node := conversation.nodes[node_id]).message is not None:
                yield from self.attempt(file, node.line, convert, node_id, node.message)
