"""Builds invented exports of Telegram, WhatsApp, Discord, ChatGPT and Mem0."""

import json
import zipfile
from datetime import UTC, datetime

from memroute.transfer.formats import Hints, open_history

NOON = 1712750400  # 2024-04-10T12:00:00Z


def saved(path, content):
    if not isinstance(content, str | bytes):
        content = json.dumps(content, indent=1, ensure_ascii=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str | bytes) else json.dumps(content))
    return path


def read(path, kind=object, **hints):
    with open_history(path, Hints(**hints)) as history:
        entries = list(history.records())
        assert history.position == history.size
    return [entry for entry in entries if isinstance(entry, kind)]


def moment(minutes=0):
    return datetime.fromtimestamp(NOON + 60 * minutes, UTC)


def post(number, user, text, **fields):
    """A Telegram message, `number` minutes after noon."""
    sender = {"from": {1: "Ann", 2: "张三"}.get(user, f"User {user}"), "from_id": f"user{user}"}
    return {"id": number, "type": "message", "date_unixtime": str(NOON + 60 * number), **sender, "text": text, **fields}


def telegram_chat(kind, id, *posts, name="Crew"):
    return {"name": name, "type": kind, "id": id, "messages": list(posts)}


def telegram_account(owner, *chats, left=()):
    lists = {"chats": {"list": list(chats)}, "left_chats": {"list": list(left)}}
    return {"about": "…", "personal_information": {"user_id": owner}, "contacts": {"list": [{"id": 5}]}, **lists}


def discord_message(number, user, text, **fields):
    author = {"id": str(user), "name": f"user{user}", "nickname": {1: "Ann", 2: "张三"}.get(user), "isBot": False}
    when = moment(number).isoformat()
    return {"id": str(900 + number), "type": "Default", "timestamp": when, "content": text, "author": author, **fields}


def discord_channel(*messages, **fields):
    channel = {"id": "70", "type": "GuildTextChat", "categoryId": "60", "category": "Text", "name": "eng", **fields}
    return {"guild": {"id": "50", "name": "Acme"}, "channel": channel, "messages": list(messages)}


def node(parent, role, *parts, seconds=None, **fields):
    content = {"content_type": "text", "parts": list(parts)}
    when = None if seconds is None else NOON + seconds
    return {"parent": parent, "message": {"author": {"role": role}, "create_time": when, "content": content, **fields}}


def conversation(id, current, **nodes):
    mapping = {"root": {"parent": None, "message": None}, **nodes}
    return {"title": "Trip", "create_time": NOON, "mapping": mapping, "current_node": current, "conversation_id": id}


def remembered(id, text, **fields):
    return {"id": id, "memory": text, "created_at": moment().isoformat(), "updated_at": None, **fields}


SAMPLES = {
    "telegram.json": telegram_account(
        1,
        telegram_chat(
            "personal_chat", 2, post(1, 2, "你好，ZX-101 is late"), post(2, 1, "Café?", reply_to_message_id=1)
        ),
        telegram_chat("private_supergroup", 77, post(3, 1, ["see ", {"type": "bold", "text": "this"}], photo="a.jpg")),
    ),
    "discord.json": discord_channel(discord_message(1, 2, "你好，ZX-101 is late"), discord_message(2, 1, "Café?")),
    "chatgpt.json": [
        conversation(
            "c1", "b", a=node("root", "user", "你好，ZX-101 is late", seconds=1), b=node("a", "assistant", "Oh")
        )
    ],
    "mem0.json": {
        "results": [remembered("m1", "ZX-101 is late", user_id="ann"), remembered("m2", "茶", user_id="ann")]
    },
    "whatsapp.txt": "13/04/2024, 19:02 - Ann: ZX-101 is late\nby a week\n14/04/2024, 08:00 - 张三: 你好\n",
}
