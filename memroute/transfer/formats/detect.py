"""Tells the formats apart by their content, whatever the files are called."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby, islice

from memroute.errors import InvalidInputError
from memroute.transfer.formats.base import ExportFile, FormatReader, Hints, HistoryFile
from memroute.transfer.formats.chatgpt import ACCOUNT_FILE, ChatGptExport
from memroute.transfer.formats.discord import DiscordExport
from memroute.transfer.formats.event_file import FORMATS
from memroute.transfer.formats.json_stream import Leaf, json_leaves
from memroute.transfer.formats.mem0 import Mem0Export
from memroute.transfer.formats.slack import INDEXES, SlackExport
from memroute.transfer.formats.telegram import TelegramExport
from memroute.transfer.formats.whatsapp import WhatsAppExport, is_whatsapp

_LEAVES_TO_RECOGNISE = 2000
_IPHONE_CHAT = "_chat.txt"
_PLAIN_READERS: dict[str, Callable[[list[ExportFile], Hints], FormatReader]] = {
    "telegram": TelegramExport,
    "discord": DiscordExport,
    "mem0": Mem0Export,
}
_FORMAT_BY_KEY = {
    **dict.fromkeys(("personal_information", "frequent_contacts", "chats", "left_chats"), "telegram"),
    **dict.fromkeys(("guild", "messageCount"), "discord"),
    **dict.fromkeys(("mapping", "current_node"), "chatgpt"),
    **dict.fromkeys(("results", "memory"), "mem0"),
}


def _format_shown_by(leaf: Leaf) -> str | None:
    if leaf.path[1:2] != ("messages",):
        return _FORMAT_BY_KEY.get(str(leaf.path[1])) if len(leaf.path) > 1 else None
    if isinstance(leaf.value, dict) and {"author", "timestamp"} <= leaf.value.keys():
        return "discord"
    is_telegrams = isinstance(leaf.value, dict) and not {"date", "date_unixtime"}.isdisjoint(leaf.value)
    return "telegram" if is_telegrams or (len(leaf.path) == 2 and leaf.value is None) else None


def format_of(file: ExportFile) -> str | None:
    """The file's format, or None if it is unknown or an event file."""
    with file.open() as content:
        for leaf in islice(json_leaves(content, ("messages", "results", "mapping")), _LEAVES_TO_RECOGNISE):
            if leaf.path[:1] != (0,):
                break
            if found := _format_shown_by(leaf):
                return found
    return "whatsapp" if is_whatsapp(file) else None


def reader_of(format: str, files: list[ExportFile], beside: list[ExportFile], hints: Hints, title: str) -> FormatReader:
    """`beside` are the files of no known format, and `title` is the name of the zip or folder."""
    if format == "whatsapp":
        reader: FormatReader = WhatsAppExport(files, hints, title)
    elif format == "chatgpt":
        if len({file.path.parent for file in files}) > 1:
            raise InvalidInputError("holds several ChatGPT exports; import each one's folder by itself")
        account = files[0].path.with_name(ACCOUNT_FILE)
        reader = ChatGptExport(files, hints, next((file for file in beside if file.path == account), None))
    else:
        reader = _PLAIN_READERS[format](files, hints)
    reader.passed_over = [file for file in beside if file.path.name != ACCOUNT_FILE]
    return reader


def export_among(files: list[ExportFile], hints: Hints, title: str) -> HistoryFile:
    """The export nearest the top of a zip or folder: what lies deeper is attachments, which anyone can have sent."""
    ordered = sorted(files, key=lambda file: (len(file.path.parts), file.path.parts))
    for _, group in groupby(ordered, lambda file: len(file.path.parts)):
        level, found = list(group), defaultdict(list)
        if any(file.path.name in INDEXES for file in level):
            return SlackExport(files, hints)
        for file in level:
            found[format_of(file) or ""].append(file)
        others = found.pop("", [])
        # Beside an iPhone's chat lie its attachments, which may be other people's chats.
        if chats := [file for file in found.get("whatsapp", ()) if file.path.name == _IPHONE_CHAT]:
            return WhatsAppExport(chats, hints, title)
        if len(found) > 1:
            raise InvalidInputError(f"mixes exports of {' and '.join(found)}; import each file by itself")
        if found:
            return reader_of(*found.popitem(), others, hints, title)
    raise InvalidInputError(f"holds no known export. {FORMATS}. To import an event file, name the file itself")
