"""The commands that people type to the bot: linking accounts, sharing a DM, seeing and erasing what it knows.

They are plain words, since Slack keeps `/` for itself.
"""

import hashlib
import re
import secrets
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from memroute import clock
from memroute.api import erasure
from memroute.audience.directory import Directory, Receiver
from memroute.bot import catchup_commands
from memroute.bot.pending_replies import PendingReply
from memroute.bot.phrases import name_of, phrase, platform_of, quoted
from memroute.bot.quotes import Quote, own_card, sources_of_last_answer
from memroute.bot.recall import latest_statements, with_newer_values
from memroute.events import Link, Share, Unlink
from memroute.ingest import intake
from memroute.router.prompt import one_line
from memroute.services import Services
from memroute.store import kv, messages

CODE_LETTERS = "23456789ABCDEFGHJKLMNPQRSTUVWXYZ"  # none that is mistaken for another
CODE_MINUTES = 10
CONFIRM_MINUTES = 10
_ATTEMPTS, _ATTEMPTS_LAPSE = 5, clock.HOUR

_QUOTES_SHOWN = 8
_LONGEST_COMMAND = 200
_HALF_CODE = f"[{CODE_LETTERS}]{{4}}"
_SPELLINGS = {
    "digest": catchup_commands.DIGEST_SPELLING,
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
_ANYWHERE = ("digest", "help", "me", "why")
# Erasing cannot be undone, so a yes is never guessed: the whole message must be made of these words.
_YES = re.compile(
    r"(?:please )?(?:(?:yes|y|yep|yeah|yup|confirm(?:ed)?|i confirm|go ahead|do it|i'?m sure"
    r"|是的?|对的?|我?确[认定])[ ,.!。]*)+(?:please|thanks|(?:delete|erase) (?:it|it all|everything)|删除?|删吧|吧)?"
)
_NO = re.compile(
    r"(?:(?:no|n|nope|cancel|stop|wait|don'?t|never ?mind|thanks|keep it|不[要用是]?了?|取消|算了|别删了?)[ ,.!。]*)+"
)


class Redeemed(NamedTuple):
    """The result of sending a link code. On success, `others` has the identities now linked."""

    outcome: Literal["linked", "wrong_code", "own_code", "too_many_attempts"]
    others: list[str] = []  # noqa: RUF012


class Sharing(NamedTuple):
    """The teams that a DM could be shared with, and those that can read it already."""

    possible: list[str]
    shared_with: list[str]
    trusted_by: list[str]


def hash_of_code(code: str) -> str:
    return hashlib.sha256("".join(filter(str.isalnum, code.upper())).encode()).hexdigest()


def issue_code(services: Services, identity: str) -> str:
    """Make a one-time link code for this identity. It replaces any earlier one."""
    code = "-".join("".join(secrets.choice(CODE_LETTERS) for _ in range(4)) for _ in range(2))
    with services.write() as connection:
        if earlier := kv.get(connection, f"code of {identity}"):
            kv.remove(connection, f"link code {earlier}")
        kv.put(connection, f"code of {identity}", hash_of_code(code), CODE_MINUTES * clock.MINUTE)
        kv.put(connection, f"link code {hash_of_code(code)}", identity, CODE_MINUTES * clock.MINUTE)
    return code


def cancel_code(services: Services, code_hash: str) -> None:
    with services.write() as connection:
        kv.remove(connection, f"link code {code_hash}")


def redeem_code(services: Services, identity: str, code_hash: str) -> Redeemed:
    with services.write() as connection:
        attempts = int(kv.get(connection, f"link attempts {identity}") or 0)
        if attempts >= _ATTEMPTS:
            return Redeemed("too_many_attempts")
        owner = kv.get(connection, f"link code {code_hash}")
        if owner is None:
            kv.put(connection, f"link attempts {identity}", str(attempts + 1), _ATTEMPTS_LAPSE)
            return Redeemed("wrong_code")
        if owner == identity:
            return Redeemed("own_code")
        kv.remove(connection, f"link code {code_hash}")
        intake.take(connection, [Link(identities=(owner, identity))], identity)
    return Redeemed("linked", other_identities(services, identity))


def other_identities(services: Services, identity: str) -> list[str]:
    with services.database.read() as connection, services.directory(connection) as directory:
        return sorted(directory.person(identity) - {identity})


def unlink(services: Services, identity: str) -> list[str]:
    """Unlink an identity, and return those that it was linked with."""
    if others := other_identities(services, identity):
        with services.write() as connection:
            intake.take(connection, [Unlink(identity=identity)], identity)
    return others


def sharing(services: Services, channel: str, identity: str) -> Sharing:
    with services.database.read() as connection, services.directory(connection) as directory:
        room = directory.rooms[channel]
        shared_with = sorted(receiver.address for receiver in room.shared_with)
        return Sharing(_own_teams(directory, identity), shared_with, sorted(room.trusted_by))


def share(services: Services, channel: str, identity: str, team: str) -> bool:
    """Share a DM with a team. The person must belong to it, or any stranger could put words into its contexts."""
    if team not in sharing(services, channel, identity).possible:
        return False
    with services.write() as connection:
        intake.take(connection, [Share(source=channel, team=team)], identity)
    return True


def unshare(services: Services, channel: str, identity: str) -> list[str]:
    """Withdraw every share of the channel, and return who had one."""
    with services.write() as connection:
        with services.directory(connection) as directory:
            receivers = sorted(directory.rooms[channel].shared_with)
        withdrawals = [Share.model_validate({"type": "unshare", "source": channel, k: to}) for k, to in receivers]
        intake.take(connection, withdrawals, identity)
    return [receiver.address for receiver in receivers]


def ask_to_forget(services: Services, channel: str, identity: str, subjects: list[str]) -> None:
    """Note that the person has been asked to confirm the erasure of these identities."""
    with services.write() as connection:
        kv.put(connection, f"forget {identity}", "\n".join(subjects), CONFIRM_MINUTES * clock.MINUTE)
        kv.put(connection, f"awaits yes {channel}", identity, CONFIRM_MINUTES * clock.MINUTE)


def answer_to_prompt(services: Services, channel: str, identity: str, words: str) -> "Command | None":
    """The command that a plain yes or no stands for, if it is the very next message after the prompt to erase."""
    with services.database.read() as connection:
        if kv.get(connection, f"awaits yes {channel}") != identity:
            return None
    typed = _as_typed(words).lower() if len(words) <= _LONGEST_COMMAND else ""
    if _YES.fullmatch(typed):
        return Command("forget_confirmed", None)
    with services.write() as connection:
        kv.remove(connection, f"awaits yes {channel}")
    return Command("forget_declined", None) if _NO.fullmatch(typed) else None


def was_asked_to_forget(services: Services, identity: str, subjects: list[str]) -> bool:
    """Whether the person was recently asked to confirm the erasure of exactly these identities."""
    with services.database.read() as connection:
        return kv.get(connection, f"forget {identity}") == "\n".join(subjects)


def end_forget_prompt(services: Services, channel: str, identity: str) -> None:
    with services.write() as connection:
        kv.remove(connection, f"awaits yes {channel}")
        kv.remove(connection, f"forget {identity}")


def _own_teams(directory: Directory, identity: str) -> list[str]:
    """The teams that list the person, or that trust a chat which does."""
    person = directory.person(identity)
    rooms = directory.ever_opened_to(Receiver("person", each) for each in person)
    trusting = {team for room in rooms if not person.isdisjoint(room.present.joined) for team in room.trusted_by}
    return sorted(trusting.union(directory.teams_of(person)))


class Command(NamedTuple):
    """A parsed command. The argument of `link` is the code's hash, so that the code itself is never stored."""

    name: str
    argument: str | None


class CommandReply(NamedTuple):
    """The text to send in answer to a command."""

    text: str
    sources: frozenset[str] = frozenset()  # the channels that it quotes


def parse(words: str) -> Command | None:
    """The command that a message consists of, or None. A command with other words around it does not count."""
    if len(words) > _LONGEST_COMMAND:
        return None
    typed = _as_typed(words)
    for name, pattern in _PATTERNS.items():
        if found := pattern.fullmatch(typed):
            argument = found.groupdict().get("argument")
            return Command(name, hash_of_code(argument) if argument and name == "link" else argument)
    return None


def _as_typed(words: str) -> str:
    plain = unicodedata.normalize("NFKC", words).replace("’", "'")
    return " ".join(plain.split()).strip('`*"“”「」 ').rstrip(".!。")


def run(services: Services, request: PendingReply) -> CommandReply:
    """Carry out the request's command. Most work only in a DM."""
    if request.direct or request.command in _ANYWHERE:
        return _COMMANDS[str(request.command)](_Call(services, request))
    if request.command == "link" and request.argument:
        cancel_code(services, request.argument)
        return CommandReply(phrase("code_cancelled", request.language))
    return CommandReply(phrase("dm_only", request.language))


class _Call(NamedTuple):
    """One command being run, with helpers that word its reply in the user's language."""

    services: Services
    request: PendingReply

    def say(self, key: str, **values: object) -> CommandReply:
        listed = {name: ", ".join(value) if isinstance(value, list) else value for name, value in values.items()}
        return CommandReply(phrase(key, self.request.language, **listed))

    def accounts(self, identities: Sequence[str]) -> list[str]:
        """The speaker's own accounts, each by its latest display name and its platform."""
        language, named = self.request.language, []
        with self.services.database.read() as connection:
            for identity in identities:
                name = next((m.name for m in messages.latest_by(connection, identity, clock.END, 1)), "")
                values = {"name": one_line(name_of(name, language)), "platform": platform_of(identity, language)}
                named.append(phrase("account" if name else "unnamed_account", language, **values))
        return [f"{name} ×{count}" if count > 1 else name for name, count in Counter(named).items()]

    def quote(self, heading: str, quotes: Sequence[Quote]) -> CommandReply:
        """A heading with quotes under it. Empty if there is nothing to quote."""
        if not quotes:
            return CommandReply("")
        lines = [
            self.say(heading).text,
            quoted(quotes[:_QUOTES_SHOWN], self.request, self.services.settings.timezone),
        ]
        if len(quotes) > _QUOTES_SHOWN:
            lines.append(self.say("more", count=len(quotes) - _QUOTES_SHOWN).text)
        return CommandReply("\n".join(lines), frozenset(quote.channel for quote in quotes))


def _together(*outcomes: CommandReply) -> CommandReply:
    text = "\n\n".join(outcome.text for outcome in outcomes if outcome.text)
    return CommandReply(text, frozenset[str]().union(*(outcome.sources for outcome in outcomes)))


def _link(call: _Call) -> CommandReply:
    if call.request.argument is None:
        code = issue_code(call.services, call.request.speaker)
        return call.say("code", code=code, minutes=CODE_MINUTES)
    redeemed = redeem_code(call.services, call.request.speaker, call.request.argument)
    return call.say(redeemed.outcome, others=call.accounts(redeemed.others))


def _unlink(call: _Call) -> CommandReply:
    others = unlink(call.services, call.request.speaker)
    return call.say("unlinked" if others else "not_linked", others=call.accounts(others))


def _share(call: _Call) -> CommandReply:
    services, request = call
    if request.argument and share(services, request.channel, request.speaker, request.argument):
        return call.say("shared", team=request.argument)
    teams = sharing(services, request.channel, request.speaker).possible
    choices = "\n".join(call.say("share_choice", team=team).text for team in teams)
    return call.say("share_which" if teams else "no_team", choices=choices)


def _unshare(call: _Call) -> CommandReply:
    services, request = call
    others = unshare(services, request.channel, request.speaker)
    done = call.say("unshared" if others else "not_shared", others=others)
    teams = sharing(services, request.channel, request.speaker).trusted_by
    return _together(done, call.say("still_trusted", teams=teams)) if teams else done


def _about_me(call: _Call) -> CommandReply:
    services, request = call
    facts = own_card(services, request)
    latest = latest_statements(services, request, _QUOTES_SHOWN)
    said = [q for q in latest if not q.superseded and all(q.text.rstrip(".!。！") not in fact.text for fact in facts)]
    facts = [fact for fact in facts if all(fact.key != quote.key or fact.text not in quote.text for quote in said)]
    sections = [call.quote("about_you", facts), call.quote("you_said", said)]
    if not any(section.text for section in sections):
        sections = [call.say("unknown_person")]
    if request.direct and (others := other_identities(services, request.speaker)):
        sections.append(call.say("accounts", others=call.accounts(others)))
    return _together(*sections)


def _why(call: _Call) -> CommandReply:
    sources = sources_of_last_answer(call.services, call.request)
    if sources is None:
        return call.say("no_answer")
    if not sources:
        return call.say("no_sources")
    checked = with_newer_values(call.services, call.request, {quote.key for quote in sources})
    outdated = [quote for quote in checked if quote.superseded]
    marked = [q._replace(superseded=any(o.key == q.key and q.text in o.text for o in outdated)) for q in sources]
    # A mark may come from another channel, whose member list then has to be confirmed too.
    return call.quote("sources", marked)._replace(sources=frozenset(quote.channel for quote in (*sources, *checked)))


def _forget(call: _Call) -> CommandReply:
    services, speaker = call.services, call.request.speaker
    plan = erasure.plan_erasure(services, person=speaker)
    if not plan.total:
        return call.say("only_held", held=plan.held) if plan.held else call.say("nothing_to_forget")
    if call.request.command == "forget_confirmed" and was_asked_to_forget(services, speaker, plan.subjects):
        receipt = erasure.erase(services, person=speaker, actor=speaker)
        end_forget_prompt(services, call.request.channel, speaker)
        if receipt.held:
            return call.say("forgotten_but_held", held=receipt.held, receipt=receipt.id)
        return call.say("forgotten", messages=receipt.messages, receipt=receipt.id)
    ask_to_forget(services, call.request.channel, speaker, plan.subjects)
    counts = {"messages": plan.total, "channels": plan.channels}
    return call.say("forget_plan", accounts=call.accounts(plan.subjects), minutes=CONFIRM_MINUTES, **counts)


def _keep(call: _Call) -> CommandReply:
    end_forget_prompt(call.services, call.request.channel, call.request.speaker)
    return call.say("not_forgotten")


_COMMANDS: dict[str, Callable[[_Call], CommandReply]] = {
    "help": lambda call: call.say("help"),
    "digest": lambda call: CommandReply(catchup_commands.set_digest(*call)),
    "link": _link,
    "unlink": _unlink,
    "share": _share,
    "unshare": _unshare,
    "me": _about_me,
    "why": _why,
    "forget": _forget,
    "forget_confirmed": _forget,
    "forget_declined": _keep,
}
