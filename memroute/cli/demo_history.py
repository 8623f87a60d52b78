"""Two invented months of a small company's chat, in English and Chinese, for the console's demo."""

import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

TEAM = "slack:acme"
ZHANG_DM, LI_DM, PILOT = "telegram:dm-zhang", "slack:dm-li", "telegram:pilot"
PEOPLE = {
    "zhang": ("slack:zhang", "Zhang San"),
    "li": ("slack:li", "Li Si"),
    "maya": ("slack:maya", "Maya Okafor"),
    "tom": ("slack:tom", "Tom Becker"),
    "priya": ("slack:priya", "Priya Nair"),
    "wang": ("slack:wang", "王芳"),
    "chen": ("slack:chen", "陈沐"),
    "zhang-tg": ("telegram:zhang", "张三"),
    "wang-tg": ("telegram:wang", "王芳"),
    "zhou": ("telegram:zhou", "周敏"),
}

# Days ago, channel, and lines of "conversation|author|text". Lines of one conversation answer each other.
_SITTINGS = (
    (52, "slack:eng", """
        a|maya|Project Atlas kicks off today. The Atlas budget is $180k.
        a|zhang|Zhang San owns Atlas. I will post a plan by Friday.
        a|maya|Atlas depends on Ledger. Atlas depends on Gateway.
        a|tom|Checkout depends on Atlas, so keep me posted.
        a|priya|Tom Becker owns Checkout. Billing depends on Atlas.
        a|maya|Priya Nair owns Billing. The Atlas launch is on March 14.
    """),
    (45, "slack:eng", """
        a|priya|Checkout was down for 38 minutes last night. The Gateway certificate expired at 02:10.
        b|maya|Who is coming to the offsite? I need a head count for the venue.
        a|tom|Ugh. I saw it from the train to Leeds and thought it was my wifi.
        a|zhang|We lost 1,240 orders, about $61,000. Northwind has already asked for a written report.
        b|li|I'm in. Vegetarian, please.
        a|tom|Didn't Marcus hit the same thing in October? I think he left a script somewhere.
        a|priya|He did, but it only covers 3 of the 11 hosts.
        b|tom|Count me in too.
        a|zhang|Decision: we move all certificates to automatic renewal. Priya will do it under OPS-412.
        a|chen|好的。顺便问一下，老王在深圳的 2 个测试环境还要留吗？
        a|maya|Thanks, all. I will send the report to Northwind on Thursday.
    """),
    (41, "slack:sales", """
        a|wang|鲜邻超市的合同签了，首批 62 家门店。
        a|chen|太好了！上次在杭州见他们周总的时候还说只做 20 家。
        a|wang|他们要求 3 月底之前上线。海星项目的负责人是陈沐。
        a|chen|没问题，我下周二去对接。差旅大概 4500 元，找小刘报销就行吧？
        a|wang|对，找她就行。海星项目的预算是 80 万。
        a|li|Congratulations! I will add them to the forecast.
    """),
    (37, "slack:eng", """
        a|tom|The load test is done. Ledger holds 900 writes a second before the queue backs up.
        a|zhang|Nice, last time it fell over at 350 or so.
        a|tom|Yes, the batching that Ines suggested helped a lot.
        a|zhang|Agreed, then: we keep Postgres and drop the Cassandra trial.
    """),
    (34, ZHANG_DM, """
        a|zhang-tg|I live in Hangzhou. I am allergic to peanuts.
    """),
    (33, PILOT, """
        a|zhou|我们浦东的 5 家门店可以先试点，到时候找小赵就行。
        a|wang-tg|好的，那就定在浦东试点。收银机一共 18 台，对吧？
        a|zhou|对，另外仓库还有 2 台备用的。
    """),
    (28, "slack:leads", """
        a|maya|The Atlas budget is now $240k, since we are adding a second vendor.
        a|zhang|Understood. Please keep the vendor's price out of the public channels.
    """),
    (19, "slack:eng", """
        a|zhang|The Atlas launch moved to April 11, because the Gateway review took longer.
        a|tom|That works for Checkout.
    """),
    (12, "slack:sales", """
        a|wang|海星项目的预算现在是 95 万。
        a|chen|收到，我去更新排期。
    """),
    (6, "slack:general", """
        a|tom|Oops, wrong window. Please ignore the link that I pasted here.
    """),
    (3, ZHANG_DM, """
        a|zhang-tg|Between us: Atlas may slip another month, because the gateway vendor went bankrupt.
    """),
    (1, "slack:eng", """
        a|tom|The Checkout deploy is stuck on the schema migration. Has anyone seen a lock timeout there?
        b|maya|Design review for the refund screen is at 3pm. The mockups are in the usual folder.
        a|priya|Yes, the migration waits on the nightly export. Stop the export and rerun it.
        c|chen|鲜邻的门店数据导入完了，有 3 家缺少地址，谁能帮忙核对一下？
        b|li|I will join the refund review, but ten minutes late.
        a|tom|That did it, the migration went through. Deploying Checkout now.
        c|wang|我来核对门店地址，下午给你。
        b|maya|No problem, we will start with the refund emails.
        c|chen|谢谢！核对完我就重新导入门店数据。
    """),
)  # fmt: skip
_ROUTINE = (
    "Morning! Reviewing pull requests first, then back to the tests.",
    "Pairing on the flaky test today.",
    "Mostly support tickets for me.",
    "Writing docs and tidying the dashboard.",
    "No blockers here.",
    "Heading out early, ping me if anything breaks.",
    "上午改测试，下午评审代码。",
    "今天继续整理文档。",
    "没有阻塞，按计划推进。",
)


def events() -> Iterator[dict[str, Any]]:
    yield from _directory()
    ids, today = count(1), datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)
    said = [*_story(ids, today), *_stand_ups(ids, today)]
    yield from sorted(said, key=lambda event: event["at"])
    yield message_of(
        "slip", "slack:general", "tom", "https://example.com/payslip", today - timedelta(days=6, minutes=1)
    )


def _directory() -> Iterator[dict[str, Any]]:
    yield {"type": "team", "team": TEAM, "members": [who for who, _ in PEOPLE.values() if who.startswith("slack:")]}
    for name in ("eng", "sales", "general", "stand-up"):
        yield {"type": "channel", "channel": f"slack:{name}", "name": name, "readers": "team", "team": TEAM}
    for channel, name, members in (
        ("slack:leads", "leads", ["slack:maya", "slack:zhang"]),
        (PILOT, "鲜邻试点群", ["telegram:wang", "telegram:zhou"]),
    ):
        yield {"type": "channel", "channel": channel, "name": name, "readers": "members", "members": members}
    for channel, member in ((ZHANG_DM, "telegram:zhang"), (LI_DM, "slack:li")):
        yield {"type": "channel", "channel": channel, "readers": "members", "members": [member]}
    for name in ("zhang", "wang"):
        yield {"type": "link", "identities": [f"slack:{name}", f"telegram:{name}"]}
    yield {"type": "share", "source": PILOT, "target": "slack:sales"}
    yield {"type": "share", "source": "slack:leads", "person": "slack:priya"}
    yield {"type": "entity", "name": "Atlas", "kind": "project"}


def _story(ids: Iterator[int], today: datetime) -> Iterator[dict[str, Any]]:
    for days_ago, channel, lines in _SITTINGS:
        latest: dict[str, int] = {}
        for place, line in enumerate(lines.strip().splitlines()):
            conversation, author, text = line.strip().split("|")
            message = message_of(next(ids), channel, author, text, today - timedelta(days=days_ago, minutes=-2 * place))
            yield message | {"thread": f"{days_ago}{conversation}", "reply_to": latest.get(conversation)}
            latest[conversation] = message["id"]


def _stand_ups(ids: Iterator[int], today: datetime) -> Iterator[dict[str, Any]]:
    chance, staff = random.Random(7), [name for name, (who, _) in PEOPLE.items() if who.startswith("slack:")]
    for days_ago in range(58, 0, -1):
        morning = today - timedelta(days=days_ago, hours=1)
        present = chance.randint(3, len(staff)) if morning.weekday() < 5 else chance.randint(0, 1)
        for place, (author, text) in enumerate(
            zip(chance.sample(staff, present), chance.sample(_ROUTINE, present), strict=True)
        ):
            yield message_of(next(ids), "slack:stand-up", author, text, morning + timedelta(minutes=place))


def message_of(id: int | str, channel: str, author: str, text: str, at: datetime) -> dict[str, Any]:
    identity, name = PEOPLE[author]
    return {"type": "message", "channel": channel, "id": id, "author": identity, "name": name, "text": text, "at": at}
