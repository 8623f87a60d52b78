"""The chat commands for catching up: reports, which people may also ask for in their own words, and digests."""

import re

from memroute.api import digests
from memroute.api.catchup import as_reply
from memroute.bot.pending_replies import PendingReply
from memroute.errors import InvalidInputError
from memroute.memory import Memory
from memroute.models import ContextRequest, Report
from memroute.priority import in_thread
from memroute.services import Services
from memroute.text.lexicon import WEEKDAYS

_CHINESE_DAYS = "一二三四五六日"
_DAY = "|".join(f"{day}|{day[:3]}" for day in WEEKDAYS)
# The argument is kept until the command is answered, in a row that erasure skips. So it admits no free text.
DIGEST_SPELLING = (
    r"(?:digest|(?:订阅)?摘要(?= ?[每关])|(?=取消摘要)) ?"
    rf"(?P<argument>off|stop|关闭|取消摘要|(?:daily|weekly|每天|每日|每周)(?: ?(?:on )?(?:{_DAY}|[{_CHINESE_DAYS}]))?"
    r"(?: ?(?:at )?\d\d?(?::\d\d)? ?(?:[ap]m|点)?)?(?: (?:utc|[a-z]+/[\w/+-]+))?(?: ?#[\w.-]+)?)"
)
_SCHEDULE = re.compile(
    rf"(?P<every>daily|weekly|每.) ?(?:on )?(?P<day>{_DAY}|[{_CHINESE_DAYS}])? ?(?:at )?"
    r"(?:(?P<hour>\d+)(?::(?P<minute>\d\d))? ?(?P<half>[ap]m|点)?)? ?(?P<zone>[^\s#]+)? ?(?P<within>#.+)?",
    re.IGNORECASE,
)
_AS_A_COMMAND = re.compile(r"\s*(?:@\S+\s+)?[/!]")
_PHRASES = {
    "on": (
        "The next digest comes here on {next_at:%a %d %b at %H:%M} ({zone}), if there is news. “digest off” stops it.",
        "下一期摘要将于 {next_at:%m-%d %H:%M}（{zone}）发到这里，没有新动态则不发。发送“取消摘要”即可停止。",
    ),
    "off": ("This chat gets no more digests.", "这里不会再收到摘要。"),
    "wrong": (
        "I cannot use that time or time zone. Try: digest weekly mon 09:00 Europe/London",
        "时间或时区有误。示例：摘要 每周一 9:00 Asia/Shanghai",
    ),
}


async def report_for(memory: Memory, request: PendingReply, text: str, *, only_commands: bool) -> Report | None:
    """The report that the message asks for, if it asks for one. With `only_commands`, it must begin with / or !."""
    if only_commands and not _AS_A_COMMAND.match(text):
        return None
    budget = memory.settings.bot.budget
    asked = ContextRequest(channel=request.channel, speaker=request.speaker, text=text, budget=budget)
    return await memory.member_lists.run(lambda: in_thread(as_reply, memory.services, asked), repeatable=True)


def set_digest(services: Services, request: PendingReply) -> str:
    """Carry out `digest daily 9:00`, `digest off` and the like, and say what will happen."""
    channel, speaker, is_chinese = request.channel, request.speaker, request.language == "zh"
    if not (typed := _SCHEDULE.fullmatch(request.argument or "")):
        digests.unsubscribe_digest(services, channel=channel, speaker=speaker, actor=speaker)
        return _PHRASES["off"][is_chinese]
    hour, half, day = int(typed["hour"] or 9), (typed["half"] or "").lower(), (typed["day"] or "mon").lower()
    hour = hour % 12 + 12 * (half == "pm") if half in ("am", "pm") and hour <= 12 else hour
    try:
        digest = digests.subscribe_digest(
            services,
            channel=channel,
            speaker=speaker,
            actor=speaker,
            every="week" if typed["every"].lower() in ("weekly", "每周") else "day",
            weekday=(day if day.isascii() else WEEKDAYS[_CHINESE_DAYS.index(day)])[:3],
            time=f"{hour:02}:{typed['minute'] or '00'}",
            timezone=_as_listed(typed["zone"]),
            within=typed["within"],
            language=request.language,
        )
    except InvalidInputError:
        return _PHRASES["wrong"][is_chinese]
    return _PHRASES["on"][is_chinese].format(next_at=digest.next_at, zone=digest.timezone)


def _as_listed(zone: str | None) -> str | None:
    """People type "europe/london"."""
    return zone and ("UTC" if zone.lower() == "utc" else zone.title() if zone.islower() else zone)
