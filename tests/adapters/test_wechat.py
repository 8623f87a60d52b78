import base64
import hashlib
import json
import time

import httpx
import pytest
from aiohttp import web
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from memroute.adapters.wechat import to_message
from tests.support.live import FakeServer, fail_writing, serving

AES_KEY = base64.b64encode(bytes(range(32))).decode().rstrip("=")
SECRET = "阿特拉斯项目的预算是三十万"


class FakeWeChat(FakeServer):
    def __init__(self):
        self.sent, self.errors, self.tokens = [], [], 0

    @property
    def settings(self):
        return {"app_id": "wx1", "app_secret": "shh", "token": "tok", "aes_key": AES_KEY, "api_url": self.url}

    async def handle(self, request):
        if request.path == "/cgi-bin/stable_token":
            if (await request.json())["secret"] != "shh":
                return web.json_response({"errcode": 40125})
            self.tokens += 1
            return web.json_response({"access_token": f"t{self.tokens}", "expires_in": 7200})
        if self.errors or request.query["access_token"] != f"t{self.tokens}":
            return web.json_response({"errcode": self.errors.pop(0) if self.errors else 40001})
        assert b"\\u" not in await request.read()
        self.sent.append(json.loads(await request.read()))
        return web.json_response({"errcode": 0})


def sign(*parts):
    return hashlib.sha1("".join(sorted(("tok", "1", "n", *parts))).encode()).hexdigest()


def xml(**fields):
    return "<xml>" + "".join(f"<{name}><![CDATA[{value}]]></{name}>" for name, value in fields.items()) + "</xml>"


def delivery(id, content, app_id="wx1", **fields):
    fields = {"FromUserName": "oZhang", "CreateTime": int(time.time()), "MsgType": "text", "MsgId": id, **fields}
    message = xml(Content=content, **fields).encode()
    plain = bytes(16) + len(message).to_bytes(4) + message + app_id.encode()
    missing = 32 - len(plain) % 32
    encryptor = Cipher(algorithms.AES(bytes(range(32))), modes.CBC(bytes(range(16)))).encryptor()
    encrypted = base64.b64encode(encryptor.update(plain + bytes([missing]) * missing)).decode()
    query = {"signature": sign(), "msg_signature": sign(encrypted), "timestamp": "1", "nonce": "n"}
    return {"content": xml(Encrypt=encrypted), "params": query}


@pytest.fixture
async def wechat():
    async with FakeWeChat() as fake:
        yield fake


async def post(live, **request):
    async with httpx.AsyncClient() as client:
        response = await client.post(f"{live.url}/hooks/wechat", **request)
    await live.idle()
    return response


async def test_a_follower_is_answered_once_however_often_wechat_retries(data, wechat, monkeypatch):
    fail_writing(monkeypatch, SECRET)
    async with serving(data, wechat=wechat.settings) as live:
        responses = [await post(live, **delivery(1, SECRET)) for _ in range(3)]
        wechat.errors = [42001]
        await post(live, **delivery(2, "阿特拉斯项目的预算是多少？"))

    assert [response.status_code for response in responses] == [503, 200, 200] and responses[1].text == "success"
    noted, answer = (sent["text"]["content"] for sent in wechat.sent)
    assert noted == "记下了。" and SECRET in answer and wechat.tokens == 2


async def test_only_signed_encrypted_deliveries_for_this_account_are_taken(data, wechat):
    good = delivery(1, SECRET)
    async with serving(data, wechat=wechat.settings) as live, httpx.AsyncClient(base_url=live.url) as client:
        refused = [
            await post(live, content=good["content"]),
            await post(live, content=delivery(1, "other words")["content"], params=good["params"]),
            await post(live, content=xml(MsgType="text", Content=SECRET), params=good["params"]),
            await post(live, content='<!DOCTYPE x [<!ENTITY a "b">]><xml>&a;</xml>', params=good["params"]),
            await post(live, **delivery(1, SECRET, app_id="wx2")),
        ]
        assert [response.status_code for response in refused] == [401, 401, 400, 400, 400]
        assert "wechat.app_id" in live.health("wechat").last_error and not await live.texts("wechat:oZhang")
        assert (await client.get("/hooks/wechat", params={**good["params"], "echostr": "hi"})).text == "hi"
        assert (await client.get("/hooks/wechat", params={"echostr": "hi"})).status_code == 401


async def test_pictures_are_recorded_unanswered_and_events_are_acknowledged(data, wechat):
    async with serving(data, wechat=wechat.settings) as live:
        await post(live, **delivery(1, "", MsgType="image"))
        assert (await post(live, **delivery(2, "", MsgType="event", Event="subscribe"))).text == "success"
        assert await live.texts("wechat:oZhang") == ["[image]"] and not wechat.sent


async def test_an_answer_keeps_to_five_messages_of_2048_bytes_and_holds_no_markup(data, wechat):
    async def wordy(_):
        return '<a href="x">点我</a>' + "字" * 5000

    async with serving(data, wordy, wechat=wechat.settings) as live:
        await post(live, **delivery(1, "讲吧"))

    parts = [sent["text"]["content"] for sent in wechat.sent]
    assert len(parts) == 5 and all(len(part.encode()) <= 2048 and "<" not in part for part in parts)


async def test_a_wrong_secret_is_named(data, wechat):
    async with serving(data, wechat={**wechat.settings, "app_secret": "stale"}) as live:
        assert "wechat.app_secret is wrong" in (await live.memory.status()).faults["wechat"]


def test_a_shared_link_is_the_pages_words_and_a_file_keeps_its_name():
    sent = {"FromUserName": "oZhang", "CreateTime": "1", "MsgId": "1"}
    link = to_message({**sent, "MsgType": "link", "Title": "我住在柏林", "Description": "", "Url": "https://a.example"})
    file = to_message({**sent, "MsgType": "file", "Title": "预算.xlsx"})

    assert [(part.kind, link.text[part.start : part.end]) for part in link.parts] == [("preview", link.text)]
    assert link.parts[0].url == "https://a.example" and [each.name for each in file.files] == ["预算.xlsx"]


@pytest.mark.parametrize("field", ["CreateTime", "MsgId", "MsgType"])
def test_an_empty_field_is_a_missing_one_and_costs_no_message(field):
    sent = {"FromUserName": "oZhang", "CreateTime": "1", "MsgId": "1", "MsgType": "text", "Content": SECRET}
    message = to_message({**sent, field: ""})

    assert message.text == SECRET and message == to_message({name: sent[name] for name in sent if name != field})
