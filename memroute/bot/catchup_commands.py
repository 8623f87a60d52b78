"""The chat commands for catching up: reports, which people may also ask for in their own words, and digests."""

import re

from memroute.api import digests
from memroute.api.catchup import as_reply
from memroute.bot.pending_replies import PendingReply
from memroute.bot.phrases import phrase
from memroute.errors import InvalidInputError
from memroute.memory import Memory
from memroute.models import ContextRequest, Report
from memroute.priority import in_thread
from memroute.services import Services
from memroute.text.lexicon import WEEKDAYS

_CHINESE_DAYS = "一二三四五六日"
_DAY = "|".join(f"{day}|{day[:3]}" for day in WEEKDAYS)
# The argument is stored with the pending reply, which an erasure does not clear, so the pattern admits no free text.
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


async def report_for(memory: Memory, request: PendingReply, text: str, *, only_commands: bool) -> Report | None:
    """The report that the message asks for, if it asks for one. With `only_commands`, it must begin with / or !."""
    if only_commands and not _AS_A_COMMAND.match(text):
        return None
    budget = memory.settings.bot.budget
    asked = ContextRequest(channel=request.channel, speaker=request.speaker, text=text, budget=budget)
    return await memory.member_lists.run(lambda: in_thread(as_reply, memory.services, asked), repeatable=True)


def set_digest(services: Services, request: PendingReply) -> str:
    """Carry out `digest daily 9:00`, `digest off` and the like, and say what will happen."""
    channel, speaker, language = request.channel, request.speaker, request.language
    if not (typed := _SCHEDULE.fullmatch(request.argument or "")):
        digests.unsubscribe_digest(services, channel=channel, speaker=speaker, actor=speaker)
        return phrase("digest_off", language)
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
            timezone=_capitalised(typed["zone"]),
            within=typed["within"],
            language=language,
        )
    except InvalidInputError:
        return phrase("digest_wrong", language)
    return phrase("digest_on", language, next_at=digest.next_at, zone=digest.timezone)


def _capitalised(zone: str | None) -> str | None:
    """A time zone's name with its usual capitals, since people type "europe/london"."""
    return zone and ("UTC" if zone.lower() == "utc" else zone.title() if zone.islower() else zone)
