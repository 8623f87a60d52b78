"""The write path: stores what a reader finds, applies retractions, and takes statements out again."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice
from zoneinfo import ZoneInfo

from memroute.audience.scope_limits import logging_scopes
from memroute.audience.visibility import AccessChecker
from memroute.facts import outbox
from memroute.facts.claims import FoundClaim, Utterance, is_same_value
from memroute.facts.rule_reader import RuleReader, is_retracted_by, retraction_in
from memroute.facts.statements import Draft, claim_of, digest, draft, draft_given
from memroute.store import Connection, messages, notices, provenance, rulings, state, statements
from memroute.store.provenance import Kind
from memroute.store.rulings import RulingRow
from memroute.store.statements import Replacement, Statement, StatementOrigin

_RETRACTABLE = 30  # of the author's latest statements

# The keys of statements and rulings that send no notice, since they are only read again. None silences all.
Silenced = Collection[int] | None


class Recorder:
    """Reads messages with the default reader, and stores what it finds."""

    def __init__(self, zone: ZoneInfo, checker: AccessChecker) -> None:
        self.zone, self._checker = zone, checker

    def read(
        self,
        connection: Connection,
        address: str,
        earlier: Sequence[Utterance],
        said: Sequence[Utterance],
        silenced: Silenced = (),
    ) -> None:
        """`earlier` has the messages just before, which may have begun a role-play or asked for a translation."""
        found = RuleReader(self.zone, earlier).read(said, {})
        self.record(connection, address, said, found, list(filter(is_retraction, said)), silenced)

    def record(
        self,
        connection: Connection,
        address: str,
        said: Sequence[Utterance],
        found: Sequence[FoundClaim],
        retractions: Sequence[Utterance],
        silenced: Silenced = (),
    ) -> None:
        """The writing half of `read`, for a caller that has read the messages before its transaction began."""
        drafts = [draft(address, each, StatementOrigin.READ) for each in found]
        drafts += [draft_given(address, message, message.given) for message in said if message.given]
        add(connection, drafts, silenced)
        for message in retractions:
            self._retract(connection, address, message, silenced)

    def _retract(self, connection: Connection, address: str, message: Utterance, silenced: Silenced) -> None:
        """People take back only their own words. The retraction holds for those who may read its channel."""
        place = (message.at, message.key)
        spoke = messages.latest_by(connection, message.author, message.at, _RETRACTABLE)
        last = next((m.key for m in spoke if (m.at, m.key) < place and m.channel == message.channel), None)
        meant = [
            each
            for identity in self._checker.person(message.author)
            for each in islice(statements.latest_by(connection, identity, message.at), _RETRACTABLE)
            if each.order < place
            and is_retracted_by(claim_of(each), message.prose, is_last_message=each.message == last)
        ]
        if len({statement.channel for statement in meant}) > 1:  # they mean what these readers have heard, if anything
            with logging_scopes(None):
                scope = self._checker.scope(connection, state.read(connection).audience, address, message.author)
            meant = [each for each in meant if scope.reach(each.channel).since <= each.first_at] or meant
        latest = max((statement.order for statement in meant), default=None)
        for statement in (statement for statement in meant if statement.order == latest):
            key, words = digest(message.key, statement.key), message.prose.encode()
            ruling = RulingRow(
                key, "retract", statement.key, None, message.at, message.author, message.channel, words, message.key
            )
            if rulings.add(connection, ruling) and _is_news(key, silenced):
                outbox.announce(connection, [statement], "retracted", message.at)


def is_retraction(message: Utterance) -> bool:
    """Whether the message takes back something that its author said."""
    return not (message.assistant or message.given) and retraction_in(message.prose) is not None


def add(connection: Connection, drafts: Sequence[Draft], silenced: Silenced = ()) -> None:
    """Where two readers find one value in one message, the first reading stays, unless somebody ruled on the second."""
    if not drafts:
        return
    stored = defaultdict[int, dict[int, Statement]](dict)
    for statement in statements.of_messages(connection, {each.statement.message for each in drafts}):
        stored[statement.message][statement.key] = statement
    made = rulings.on(connection, [each.statement.key for each in drafts])
    ruled = {key for ruling in made for key in ruling.named}
    new, links, changed = dict[int, Draft](), list[Replacement](), dict[int, Statement]()
    for each in drafts:
        statement, present = each.statement, stored[each.statement.message]
        twin = present.get(statement.key) or twin_of(statement, present.values())
        if twin and twin.key != statement.key and statement.key in ruled:
            withdraw(connection, [] if twin.ruled else [present.pop(twin.key)])
            twin = None
        if twin is None:
            new.setdefault(statement.key, each)
        links += [Replacement(old, (twin or statement).key) for old in each.replaces]
        if each.replaces or (twin is None and claim_of(statement).changes):
            changed[(twin or statement).key] = twin or statement
    statements.add(connection, [each.statement for each in new.values()], {k: d.sources for k, d in new.items()})
    statements.link(connection, links)
    rulings.leave_hints(connection, made)
    outbox.announce(connection, [each for key, each in changed.items() if _is_news(key, silenced)], "superseded")


def twin_of(statement: Statement, of_its_message: Collection[Statement]) -> Statement | None:
    """Another reader's statement of the same value."""
    others = (each for each in of_its_message if each.origin != statement.origin)
    return next((each for each in others if is_same_value(claim_of(each), claim_of(statement))), None)


def _is_news(key: int, silenced: Silenced) -> bool:
    return silenced is not None and key not in silenced


def withdraw(connection: Connection, doomed: Collection[Statement]) -> None:
    """Rulings on them stay, and hold again if the same statements come back."""
    statements.remove(connection, [statement.key for statement in doomed])


def drawing_on(connection: Connection, keys: Collection[int]) -> list[Statement]:
    return statements.by_key(connection, provenance.citing(connection, Kind.STATEMENT, keys))


def erase_drawing_on(connection: Connection, keys: Collection[int]) -> None:
    """Take out every statement that draws on these messages, and whatever names one."""
    doomed = drawing_on(connection, keys)
    gone = [statement.key for statement in doomed]
    withdraw(connection, doomed)
    notices.remove_about(connection, gone)
    said_there = provenance.citing(connection, Kind.RULING, keys)
    rulings.remove(connection, said_there | {ruling.key for ruling in rulings.on(connection, gone)})
