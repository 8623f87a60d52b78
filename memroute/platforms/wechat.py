"""A WeChat Official Account's message records as events."""

from collections.abc import Mapping
from datetime import UTC, datetime

from memroute.errors import InvalidInputError
from memroute.events import Message


def address(open_id: str) -> str:
    return f"wechat:{open_id}"


def to_message(fields: Mapping[str, str]) -> Message | None:
    """None for an event, such as a follow or a tap on the menu."""
    try:
        if fields["MsgType"] == "event":
            return None
        follower, at = address(fields["FromUserName"]), datetime.fromtimestamp(int(fields["CreateTime"]), UTC)
        return Message(channel=follower, id=fields["MsgId"], author=follower, text=_text(fields), at=at)
    except (KeyError, ValueError, OverflowError):
        raise InvalidInputError("a delivery is not shaped like a WeChat message") from None


def _text(fields: Mapping[str, str]) -> str:
    if said := fields.get("Content") or fields.get("Recognition"):
        return said
    details = " ".join(filter(None, map(fields.get, ("Title", "Description", "Url", "Label"))))
    return f"[{fields['MsgType']}: {details}]" if details else f"[{fields['MsgType']}]"
