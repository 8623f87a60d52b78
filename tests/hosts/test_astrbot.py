"""The plugin inside the real AstrBot, which is connected to a stand-in for QQ that follows OneBot 11."""

import asyncio
import json
import shutil
import socket
from contextlib import suppress
from itertools import count

import pytest
import websockets

from tests.support.live import in_background, until
from tests.support.manual import ROOT

BOT, ANN, BOB, EVE, GROUP = 10, 11, 12, 13, 900
IN_GROUP, NEWS, QUESTION = f"astrbot:qq/group/{GROUP}", "Atlas 项目推迟到 5 月 9 日上线", "Atlas 项目什么时候上线？"


class OneBot:
    def __init__(self, connection):
        self.members, self.sent, self._connection, self._ids = [BOT, ANN, BOB], [], connection, count(1)

    async def serve(self):
        async for frame in self._connection:
            call = json.loads(frame)
            data = self._result(call["action"], call["params"])
            outcome = {"status": "failed", "retcode": 100} if data is None else {"status": "ok", "retcode": 0}
            await self._connection.send(json.dumps({**outcome, "data": data, "echo": call["echo"]}))

    def _result(self, action, parameters):
        if action.startswith("send_"):
            self.sent.append(parameters)
            return {"message_id": next(self._ids)}
        if action == "get_group_member_list" and self.members:
            return [{"user_id": id, "nickname": f"u{id}", "role": "member"} for id in self.members]
        if action == "get_group_info" and self.members:
            return {"group_id": GROUP, "group_name": "项目群", "member_count": len(self.members)}
        return {"user_id": BOT, "nickname": "bot"} if action in ("get_group_member_info", "get_stranger_info") else None

    async def post(self, **fields):
        await self._connection.send(json.dumps({"time": 1, "self_id": BOT, **fields}))

    async def say(self, user, text, group=None, mention=False):
        segments = [{"type": "at", "data": {"qq": str(BOT)}}] * mention + [{"type": "text", "data": {"text": text}}]
        place = {"message_type": "group", "group_id": group} if group else {"message_type": "private"}
        who, id = {"user_id": user, "sender": {"user_id": user, "nickname": f"u{user}"}}, next(self._ids)
        kind = "normal" if group else "friend"
        await self.post(post_type="message", sub_type=kind, message_id=id, message=segments, **place, **who)
        return id

    async def ask(self, user, text, **place):
        before = len(self.sent)
        await self.say(user, text, **place)
        await until(lambda: len(self.sent) > before, 90)


@pytest.fixture
async def qq(start, hosts, upstream, tmp_path):
    folder = tmp_path / "astrbot"
    shutil.copytree(ROOT / "clients/astrbot_plugin_memroute", folder / "data/plugins/astrbot_plugin_memroute")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = hosts / "astrbot/bin/python", ROOT / "tests/hosts/run_astrbot.py", str(port), f"{upstream.url}/v1"
    process = await start(*command, cwd=folder, output=None)

    async def connect():
        await asyncio.sleep(0.5)
        assert process.returncode is None
        with suppress(OSError):
            headers = {"X-Self-ID": str(BOT), "X-Client-Role": "Universal"}
            return await websockets.connect(f"ws://127.0.0.1:{port}/ws", additional_headers=headers, proxy=None)

    async with await until(connect, 300) as connection, in_background((qq := OneBot(connection)).serve()):
        yield qq


async def test_a_groups_chat_reaches_its_members_alone_and_stays_out_of_the_history(qq, live, upstream):
    def prompt(part=slice(None)):
        return json.dumps(upstream.bodies[-1]["messages"][part], ensure_ascii=False)

    news = await qq.say(ANN, NEWS, GROUP)
    assert await until(lambda: live.texts(IN_GROUP)) == [NEWS]
    assert (qq.sent, upstream.bodies) == ([], [])

    await qq.ask(BOB, QUESTION)
    assert prompt(-1).index(QUESTION) < prompt(-1).index(NEWS)
    await qq.ask(BOB, "/help")
    await qq.ask(BOB, "谢谢")
    assert (QUESTION in prompt(slice(-1)), NEWS in prompt(slice(-1))) == (True, False)
    assert await live.texts(f"astrbot:qq/dm/{BOB}") == [QUESTION, "Noted", "谢谢", "Noted"]

    await qq.ask(EVE, QUESTION)
    assert NEWS not in prompt()
    await qq.ask(ANN, QUESTION, group=GROUP, mention=True)
    assert (NEWS in prompt(), "谢谢" in prompt()) == (True, False)

    qq.members = [BOT, ANN]  # with no notice, as when AstrBot was not running
    await qq.ask(BOB, QUESTION)
    assert NEWS not in prompt()
    qq.members = None
    await qq.ask(ANN, QUESTION)
    assert NEWS not in prompt()

    await qq.post(post_type="notice", notice_type="group_recall", group_id=GROUP, user_id=ANN, message_id=news)

    async def is_recalled():
        return await live.texts(IN_GROUP) == [QUESTION]  # the answer that drew on it goes too

    await until(is_recalled)
