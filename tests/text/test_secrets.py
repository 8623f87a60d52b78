"""Credentials are found, and masked in all that leaves for a model or a chat.

They are put together here from pieces, so that no scanner takes this file for a leak.
"""

import base64
import json
import random
import string
import subprocess
import sys
from datetime import UTC

import pytest

from memroute import clock
from memroute.bot import phrases, quotes, recall
from memroute.bot.llm_answers import LlmAnswers
from memroute.bot.pending_replies import PendingReply
from memroute.llm import Llm
from memroute.memory import Memory
from memroute.settings import Settings
from memroute.text.secrets import find_secrets, replace
from tests.support.chat import ask, at, said, workspace
from tests.support.fake_llm import FakeLlm

ANN, BOB, OPS, ASK = "slack:ann", "slack:bob", "slack:ops", "slack:ask"
HERE = {"channel": ASK, "speaker": BOB}


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


KEY = "gh" + "p_" + noise(36)
PASSWORD, WIFI = "Tr0ub4" + "dor&3x", "Sunflower" + "2291"
KEY_LINES = [noise(length) for length in range(60, 75)]
PRIVATE_KEY = "\n".join(["-----BEGIN RSA PRIVATE" + " KEY-----", *KEY_LINES, "-----END RSA PRIVATE" + " KEY-----"])


def masked(text):
    return replace(text, find_secrets(text))


@pytest.mark.parametrize(
    "key",
    [
        KEY,
        "github" + "_pat_" + noise(22) + "_" + noise(59),
        "gl" + "pat-" + noise(20),
        "AK" + "IA" + noise(16, string.ascii_uppercase + string.digits),
        "sk" + "-proj-" + noise(30) + "_" + noise(500),
        "sk" + "-ant-api03-" + noise(9) + "-" + noise(80),
        "sk" + "-" + noise(32, "0123456789abcdef"),
        "sk" + "_live_" + noise(99),
        "xo" + "xb-1234567890-1234567890123-" + noise(24),
        "AI" + "za" + noise(35),
        "LT" + "AI" + noise(20),
        "123456789" + ":AA" + noise(33),
        ".".join([encoded({"alg": "HS256"}), encoded({"sub": noise(900)}), noise(43)]),
        "https://hooks.slack" + ".com/services/T0001/B0002/" + noise(24),
        PRIVATE_KEY,
        PRIVATE_KEY.replace("\n", "\\n"),
        PRIVATE_KEY[:400],
    ],
    ids=range(17),
)
def test_a_key_is_known_by_its_format(key):
    for text in ("Try {}. It works", "用这个{}就行", 'x="{}"', "{}"):
        assert masked(text.format(key)) == text.format("[secret]")


@pytest.mark.parametrize(
    "text",
    [
        "DATABASE_URL=postgres://app:{}@db1.example.com:5432/app",
        "redis://:{}@cache:6379",
        "https://example.com/export?format=csv&access_token={}&page=2",
        "https://example.com/login?user=ann&password={}",
        'curl -H "Authorization: Bearer {}" https://example.com',
        "export AWS_SECRET_ACCESS_KEY={}",
        '{{"client_secret": "{}", "scope": "all"}}',
        "The API key for the weather service is {}.",
        "here's the token: `{}`",
        "高德的密钥是{}，别外传",
    ],
)
def test_a_key_is_known_by_its_label_or_its_place(text):
    assert masked(text.format(noise(32))) == text.format("[secret]")
    assert masked(text.format("[secret]")) == text.format("[secret]")


@pytest.mark.parametrize(
    "text",
    [
        "the db password is {}",
        "The password for the staging database is {}. Please don't share it",
        "wifi pw: {}",
        "I changed the admin password to {} today",
        "new password is now '{}'",
        "user: admin, pass: {}",
        "DB_PASSWORD={}",
        '{{"password": "{}"}}',
        "Server=db;User Id=sa;Password={};Encrypt=true",
        "password {}",
        "The temporary password is:\n```\n{}\n```",
        "use {} as the password",
        "login is admin / {}",
        "mysql -u root -p{} app",
        "数据库密码是{}，别告诉别人",
        "访客WiFi密码：{}",
        "密码改成{}了",
        "測試機密碼 {}",
    ],
)
def test_a_password_is_known_by_the_words_around_it(text):
    for password in (PASSWORD, WIFI, "88886666", "p@ss!word"):
        assert masked(text.format(password)) == text.format("[password]")
    assert masked(text.format("[password]")) == text.format("[password]")


@pytest.mark.parametrize("text", ["The password I set for you is {}.", "密码我改了，新的是 {}"])
def test_an_unmistakable_password_may_come_later_in_its_sentence(text):
    assert masked(text.format(WIFI)) == text.format("[password]")


@pytest.mark.parametrize("password", ["sunflower", "correct-horse-battery", "purple monkey dishwasher", "芝麻开门2026"])
def test_a_password_may_be_ordinary_words(password):
    text = "the wifi password is {}." if password.isascii() else "密码是{}。"

    assert masked(text.format(password)) == text.format("[password]")


@pytest.mark.parametrize(
    "text",
    [
        "OPS-4821 is fixed in v2.14.3, commit " + noise(40, "0123456789abcdef"),
        "request 550e8400-e29b-41d4-a716-446655440000 failed, sha256:" + noise(64, "0123456789abcdef"),
        "The door code is 4821, and the door password is 773311",
        "门禁密码是482913",
        "my password is wrong",
        "one finding: password reset links expire late.",
        "The password page is broken, see AUTH-1234, and password hashing is argon2id",
        "first pass: 120ms, and the cache key is " + noise(32, "0123456789abcdef"),
        "the password is in 1Password",
        "The password is case sensitive. Passwords are rotated every 90 days",
        "you need a password to unmount",
        "password = os.environ['DB_PASSWORD']",
        "PASSWORD=$DB_PASSWORD, postgres://app:${PW}@db/app, api_key=<your-key>",
        "密码是多少？密码至少8位，密码是不是过期了",
        "the token is expired, max_tokens=4096, the key is consistency",
        "https://example.com:8443/people/@ann and git@github.com:acme/task-management-service-v2.git",
        "https://docs.google.com/document/d/" + noise(44) + "/edit",
    ],
)
def test_what_is_no_credential_is_left_alone(text):
    assert masked(text) == text


@pytest.mark.parametrize("unit", ["eyJ-", "sk-", "password ", "token=a", "://a:", "-----BEGIN PRIVATE" + " KEY-----a"])
def test_a_long_repetitive_text_is_read_to_its_end(unit):
    assert masked(f"{unit * (50_000 // len(unit))}\n. Try {KEY}").endswith("Try [secret]")


def test_loading_the_patterns_leaves_the_hosts_warnings_alone():
    program = (
        "import warnings; from memroute.text.secrets import find_secrets;"
        f"before = warnings.showwarning; assert find_secrets({KEY!r}); assert warnings.showwarning is before"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


HISTORY = [
    *workspace([ANN, BOB], OPS, ASK),
    said(OPS, ANN, f"The Kestrel database password is {PASSWORD}. Kestrel runs on port 5433.", at(0), id="db"),
    said(OPS, ANN, f"The Kestrel deploy key is {KEY}", at(1), id="key"),
    said(OPS, ANN, f"Kestrel signing certificate:\n```\n{PRIVATE_KEY}\n```\nIt expires in May.", at(2), id="pem"),
    said(OPS, ANN, f"Kestrel replica: postgres://app:{noise(12)}@replica/app", at(3), id="url"),
    said(OPS, ANN, "Kestrel settings", at(4), id="file", files=[{"name": ".env", "text": f"API_KEY={noise(30)}"}]),
    said(OPS, ANN, f"The guest wifi password is {WIFI}.", at(5), id="wifi"),
    said(OPS, ANN, "雪豹数据库密码是Qh#" + "2024db，端口5433", at(6), id="chinese"),
]
NEVER_ASKED_FOR = [PASSWORD, "Tr0ub4", "2024db", KEY[4:], noise(12), noise(30), *(line[:20] for line in KEY_LINES)]


def leaks(*shown, secrets=(*NEVER_ASKED_FOR, WIFI)):
    return [secret for secret in secrets if secret.lower() in str(shown).lower()]


@pytest.mark.parametrize("tier", ["hot", "cold"])
async def test_no_way_of_reading_shows_a_credential_that_was_not_asked_for(memory, tier):
    await memory.ingest(HISTORY)
    await memory.remember("Kestrel", "admin password", PASSWORD, channel=OPS, speaker=ANN)
    if tier == "cold":
        await memory.compact()
    questions = ["Which port does Kestrel run on?", "What is the Kestrel deploy key?", "Kestrel signing certificate?"]
    contexts = [await memory.context(text=text, budget=size, **HERE) for text in questions for size in (60, 150, 2000)]
    facts = await memory.recall(archived=True, **HERE)

    assert not leaks(
        contexts,
        facts,
        [await memory.history(fact.id, **HERE) for fact in facts],
        await memory.context(channel=OPS, speaker=BOB, text="hello"),
        await memory.search("Kestrel settings guest wifi", **HERE),
        await memory.search("Kestrel"),
        await memory.originals([{"channel": OPS, "id": "pem"}], around=10, **HERE),
        await memory.card("Kestrel", **HERE),
        await memory.graph("Kestrel", **HERE),
        await memory.known_entities(**HERE),
        await memory.blocks(OPS),
        await memory.topics(OPS),
        await memory.explain((await ask(memory, OPS, BOB, f"and is {KEY} right?")).decision),
    )
    [line] = [item for item in contexts[5].items if "deploy key" in item.text]
    assert (line.text, line.sources[0].id) == ("The Kestrel deploy key is [secret]", "key")
    assert "5433" in contexts[2].text
    assert not [text for text in (KEY, KEY[4:].lower(), noise(12), KEY_LINES[3], WIFI) if await memory.search(text)]
    assert [m.text for m in (await memory.messages(OPS)).messages][:7] == [e["text"] for e in HISTORY if "text" in e]
    assert (await memory.verify()).faults == []


PASSWORDS = {
    "guest": "The guest wifi password is {}.",
    "staging": "staging db password: {}",
    "prod": "The password for the prod database is {}",
    "jenkins": "Jenkins is at ci.example.com, user admin, password {}",
    "mail": "市场部邮箱密码是{}，别外传",
}


async def test_a_password_is_shown_only_to_a_question_that_asks_for_it(memory):
    values = {name: f"Zq7{name[::-1]}41" for name in PASSWORDS}
    await memory.ingest(workspace([ANN, BOB], OPS))
    await memory.ingest([said(OPS, ANN, text.format(values[name])) for name, text in PASSWORDS.items()])

    for question, expected in {
        "What's the guest wifi password?": {"guest"},
        "hey, can someone remind me of the Wi-Fi password please": {"guest"},
        "wifi password?": {"guest"},
        "访客WiFi密码是多少？": {"guest"},
        "what is the password for the staging database?": {"staging"},
        "I need the production db password": {"prod"},
        "what's the Jenkins password again?": {"jenkins"},
        "请问市场部的邮箱密码是什么": {"mail"},
        "Is the guest wifi down?": set(),
        "How do I reset the staging db password?": set(),
        "Who changed the prod database password?": set(),
        "What is our password policy for the prod database?": set(),
        "What is the Grafana password?": set(),
        "市场部邮箱密码怎么改？": set(),
    }.items():
        text = (await ask(memory, OPS, BOB, question)).text
        assert {name for name, value in values.items() if value in text} == expected, question


@pytest.mark.parametrize("tier", ["hot", "cold"])
async def test_a_password_that_is_asked_for_comes_with_its_latest_value(memory, tier):
    changed = said(OPS, ANN, "The guest wifi password is now Marigold7755.", at(days=1))
    await memory.ingest([*HISTORY, changed])
    if tier == "cold":
        await memory.compact()
    question = "What is the guest wifi password?"
    context, facts = await ask(memory, ASK, BOB, question), await memory.recall(question, **HERE)

    assert {item.superseded for item in context.items if WIFI in item.text} <= {True}
    assert all("Marigold7755" in str(shown) for shown in (context, facts, await memory.search(question, **HERE)))
    assert not leaks(context, facts, secrets=NEVER_ASKED_FOR)


async def test_a_password_stays_masked_in_an_answer_that_gives_it_without_its_label(memory):
    await memory.ingest([*HISTORY, said(ASK, BOB, "What is the guest wifi password?", id="q")])
    decision = (await ask(memory, ASK, BOB, "What is the guest wifi password?")).decision
    await memory.ingest(
        [
            said(ASK, "slack:bot", f"Ann says to type {WIFI} there.", role="assistant", decision=decision),
            said(ASK, BOB, "and what's the printer password?", id="printer"),
            said(ASK, ANN, "it's Inkjet4420", reply_to="printer"),
        ]
    )

    later = await ask(memory, ASK, BOB, "What does Ann say to type?")
    assert ("type [password] there" in later.text, "it's [password]" in later.text) == (True, True)
    assert "Inkjet4420" in (await ask(memory, ASK, BOB, "What is the printer password?")).text


async def test_a_notice_of_a_new_password_does_not_give_it(memory):
    await memory.ingest(HISTORY)
    await memory.subscribe(ASK)
    await memory.ingest(
        [said(OPS, ANN, "The guest wifi password is now Marigold7755.", clock.to_datetime(clock.now()))]
    )

    [notice] = await memory.notices()
    assert "[password]" in notice.text
    assert not leaks(notice, secrets=[WIFI, "Marigold7755"])


async def test_the_bot_neither_quotes_a_credential_nor_passes_one_to_its_llm(memory):
    await memory.ingest(HISTORY)
    text = f"Which port does Kestrel run on? I tried {KEY}"
    context, request = await ask(memory, ASK, BOB, text), PendingReply(channel=ASK, id="q", speaker=BOB, direct=False)
    quoted = phrases.quoted(recall.quotes_for(memory.services, request, text, "question"), request, UTC)
    await memory.ingest([said(ASK, "slack:bot", quoted, role="assistant", decision=context.decision)])
    request = PendingReply(channel=ASK, id="why", speaker=ANN, direct=False)
    why = quotes.sources_of_last_answer(memory.services, request)
    own = recall.latest_statements(memory.services, request, 10)
    with FakeLlm("5433") as llm:
        await LlmAnswers(memory, Llm(llm.url, "m", None)).answer(ASK, BOB, text, context)

    for shown in (quoted, why, own, llm.requests[0].body):
        assert ("5433" in str(shown), leaks(shown)) == (True, [])


async def test_the_llms_jobs_get_masked_text(data):
    with FakeLlm('{"facts": []} {"points": []}') as llm:
        async with Memory(data, settings=Settings(llm={"url": llm.url, "model": "m"})) as memory:
            await memory.ingest(HISTORY)
            await memory.extract_facts()
            await memory.compact()

    sent = [request.body for request in llm.requests]
    assert len({body["messages"][0]["content"] for body in sent if "[secret]" in str(body)}) == 2
    assert not leaks(sent)


async def test_one_setting_turns_masking_off_and_what_was_derived_meanwhile_is_masked_afterwards(data):
    async with Memory(data, settings=Settings(mask_secrets=False)) as memory:
        await memory.ingest(HISTORY)
        assert KEY in (await ask(memory, ASK, BOB, "What is the Kestrel deploy key?")).text
        await memory.compact()
        assert leaks(await memory.blocks(OPS))

    async with Memory(data) as memory:
        context = await ask(memory, ASK, BOB, "Tell me about Kestrel")
        assert not leaks(
            context, await memory.blocks(OPS), await memory.topics(OPS), await memory.recall(archived=True)
        )
