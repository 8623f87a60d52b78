"""The commands that people type to the bot. They are plain words, since Slack keeps `/` for itself."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple

from memroute.api import erasure
from memroute.bot import self_service
from memroute.bot.pending_replies import PendingReply
from memroute.bot.phrases import phrase, quoted
from memroute.bot.quotes import Quote, own_card, own_words, sources_of_last_answer
from memroute.services import Services

_QUOTES_SHOWN = 8
_LONGEST_COMMAND = 200
_HALF_CODE = f"[{self_service.CODE_LETTERS}]{{4}}"
_SPELLINGS = {
    "help": r"help|帮助|(?<=/)start(?: \S+)?",
    # Without its hyphen a code could be an ordinary word, as in "link requests", unless it holds a digit.
    "link": rf"(?:link|绑定)(?: ?(?P<argument>\w{{4}}-\w{{4}}|(?=.*\d){_HALF_CODE} ?{_HALF_CODE}))?",
    "unlink": r"unlink|解绑",
    "share": r"(?:share|共享)(?: ?(?P<argument>[a-z][\w-]*:[^\s/]\S*))?",
    "unshare": r"unshare|取消共享",
    "me": r"(?<=[/!])me|what do you know about me\??|你(?:都)?(?:知道|了解)(?:关于)?我(?:的|些)?什么\??",
    "why": r"why|来源",  # "why?" asks about the subject, not the sources
    "forget": r"(?<=[/!])forget|forget ?me|忘记我|忘掉我",
    "forget_confirmed": r"(?:(?<=[/!])forget|forget ?me),? confirm|确认忘[记掉]我",
}
_PATTERNS = {name: re.compile(f"[/!]?(?:{spelling})", re.IGNORECASE) for name, spelling in _SPELLINGS.items()}
_ANYWHERE = ("help", "me", "why")


class Command(NamedTuple):
    name: str
    argument: str | None


class CommandReply(NamedTuple):
    text: str
    sources: frozenset[str] = frozenset()  # the channels that it quotes


def parse(words: str) -> Command | None:
    """Only a message that is a command and nothing else is one."""
    if len(words) > _LONGEST_COMMAND:
        return None
    typed = " ".join(unicodedata.normalize("NFKC", words).split()).strip('`*"“”「」 ').rstrip(".!。")
    for name, pattern in _PATTERNS.items():
        if found := pattern.fullmatch(typed):
            argument = found.groupdict().get("argument")
            return Command(name, self_service.digest_of_code(argument) if argument and name == "link" else argument)
    return None


def run(services: Services, request: PendingReply) -> CommandReply:
    if request.direct or request.command in _ANYWHERE:
        return _COMMANDS[str(request.command)](_Call(services, request))
    if request.command == "link" and request.argument:
        self_service.cancel_code(services, request.argument)
        return CommandReply(phrase("code_cancelled", request.language))
    return CommandReply(phrase("dm_only", request.language))


class _Call(NamedTuple):
    services: Services
    request: PendingReply

    def say(self, key: str, **values: object) -> CommandReply:
        listed = {name: ", ".join(value) if isinstance(value, list) else value for name, value in values.items()}
        return CommandReply(phrase(key, self.request.language, **listed))

    def quote(self, heading: str, quotes: Sequence[Quote]) -> CommandReply:
        """Empty if there is nothing to quote."""
        if not quotes:
            return CommandReply("")
        lines = [
            self.say(heading).text,
            quoted(quotes[:_QUOTES_SHOWN], self.request.language, self.services.settings.timezone),
        ]
        if len(quotes) > _QUOTES_SHOWN:
            lines.append(self.say("more", count=len(quotes) - _QUOTES_SHOWN).text)
        return CommandReply("\n".join(lines), frozenset(quote.channel for quote in quotes))


def _together(*outcomes: CommandReply) -> CommandReply:
    text = "\n\n".join(outcome.text for outcome in outcomes if outcome.text)
    return CommandReply(text, frozenset[str]().union(*(outcome.sources for outcome in outcomes)))


def _link(call: _Call) -> CommandReply:
    if call.request.argument is None:
        code = self_service.issue_code(call.services, call.request.speaker)
        return call.say("code", code=code, minutes=self_service.CODE_MINUTES)
    redeemed = self_service.redeem_code(call.services, call.request.speaker, call.request.argument)
    return call.say(redeemed.outcome, others=redeemed.others)


def _unlink(call: _Call) -> CommandReply:
    others = self_service.unlink(call.services, call.request.speaker)
    return call.say("unlinked" if others else "not_linked", others=others)


def _share(call: _Call) -> CommandReply:
    services, request = call
    if request.argument and self_service.share(services, request.channel, request.speaker, request.argument):
        return call.say("shared", team=request.argument)
    teams = self_service.sharing(services, request.channel, request.speaker).possible
    choices = "\n".join(call.say("share_choice", team=team).text for team in teams)
    return call.say("share_which" if teams else "no_team", choices=choices)


def _unshare(call: _Call) -> CommandReply:
    services, request = call
    others = self_service.unshare(services, request.channel, request.speaker)
    done = call.say("unshared" if others else "not_shared", others=others)
    teams = self_service.sharing(services, request.channel, request.speaker).trusted_by
    return _together(done, call.say("still_trusted", teams=teams)) if teams else done


def _about_me(call: _Call) -> CommandReply:
    services, request = call
    facts = own_card(services, request)
    told = {(fact.channel, fact.id, fact.text) for fact in facts}
    said = [q for q in own_words(services, request, _QUOTES_SHOWN) if (q.channel, q.id, q.text) not in told]
    sections = [call.quote("about_you", facts), call.quote("you_said", said)]
    if not any(section.text for section in sections):
        sections = [call.say("unknown_person")]
    if request.direct and (others := self_service.other_identities(services, request.speaker)):
        sections.append(call.say("accounts", others=others))
    return _together(*sections)


def _why(call: _Call) -> CommandReply:
    sources = sources_of_last_answer(call.services, call.request)
    if sources is None:
        return call.say("no_answer")
    listed = call.quote("sources", sources)
    return listed if listed.text else call.say("no_sources")


def _forget(call: _Call) -> CommandReply:
    services, speaker = call.services, call.request.speaker
    plan = erasure.plan_erasure(services, person=speaker)
    if not plan.messages:
        return call.say("nothing_to_forget")
    if call.request.command == "forget_confirmed" and self_service.was_asked_to_forget(
        services, speaker, plan.subjects
    ):
        receipt = erasure.erase(services, person=speaker, actor=speaker)
        self_service.close_forgetting(services, speaker)
        return call.say("forgotten", messages=receipt.messages, receipt=receipt.id)
    self_service.ask_to_forget(services, speaker, plan.subjects)
    counts = plan.model_dump(include={"messages", "replies", "channels"})
    return call.say("forget_plan", accounts=plan.subjects, minutes=self_service.CONFIRM_MINUTES, **counts)


_COMMANDS: dict[str, Callable[[_Call], CommandReply]] = {
    "help": lambda call: call.say("help"),
    "link": _link,
    "unlink": _unlink,
    "share": _share,
    "unshare": _unshare,
    "me": _about_me,
    "why": _why,
    "forget": _forget,
    "forget_confirmed": _forget,
}
