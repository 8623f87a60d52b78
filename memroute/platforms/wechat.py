"""A WeChat Official Account's message records as events."""

from collections.abc import Mapping
from datetime import UTC, datetime

from memroute.errors import InvalidInputError
from memroute.events import File, Message
from memroute.platforms.text import Composer, clean_name


def address(open_id: str) -> str:
    return f"wechat:{open_id}"


def to_message(fields: Mapping[str, str]) -> Message | None:
    """None for an event, such as a follow or a tap on the menu. An empty field is a missing one."""
    given = {name: value for name, value in fields.items() if value.strip()}
    kind, body, files = given.get("MsgType", "message"), Composer(), None
    if kind == "event":
        return None
    details = " ".join(filter(None, map(given.get, ("Title", "Description", "Url", "Label"))))
    if said := given.get("Content") or given.get("Recognition"):
        body.add(said)
    elif kind == "file" and (name := clean_name(given.get("Title", ""))):
        files = (File(name=name),)
    elif kind == "link":  # the title and the description are the page's words
        body.add(f"[link: {details}]" if details else "[link]", "preview", url=given.get("Url"))
    else:
        body.add(f"[{kind}: {details}]" if details else f"[{kind}]")
    try:
        follower, seconds = address(given["FromUserName"]), given.get("CreateTime")
        return Message(
            channel=follower,
            id=given.get("MsgId") or f"at-{given['CreateTime']}",  # as WeChat advises for telling repeats apart
            author=follower,
            text=body.text,
            parts=body.parts,
            files=files,
            at=datetime.fromtimestamp(int(seconds), UTC) if seconds else None,
        )
    except (KeyError, ValueError, OverflowError, OSError):
        raise InvalidInputError("a delivery is not shaped like a WeChat message") from None
