"""Random histories, checked against a second, naive statement of the audience rule."""

import asyncio
import itertools
from types import SimpleNamespace

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from memroute import Memory
from memroute.audience.visibility import visible
from memroute.clock import END
from memroute.store import messages, state
from tests.support.chat import ask, at, room, said

PEOPLE, CHANNELS, TEAMS = ("ann", "bob", "cy"), ("c1", "c2", "c3"), ("t1", "t2")
people, channels, teams = map(st.sampled_from, (PEOPLE, CHANNELS, TEAMS))
groups = st.sampled_from([group for size in (1, 2, 3, 0) for group in itertools.combinations(PEOPLE, size)])
declarations = st.tuples(
    st.sampled_from(["members", "members", "team", "open"]), teams, groups, st.sampled_from(["since_join", "full"])
)
receivers = st.one_of(
    st.tuples(st.just("target"), channels), st.tuples(st.just("team"), teams), st.tuples(st.just("person"), people)
)
# How many steps late an event arrives.
delays = st.sampled_from([0, 0, 0, 2, 7])
_serial = itertools.count(1000)


class Oracle:
    """Replays everything in order of time, and asks of each reader whether they could read each message."""

    def __init__(self, log):
        self.kind, self.joined, self.rosters, self.grants, self.same = {}, {}, {}, set(), []
        for time, event in sorted(log, key=lambda entry: entry[0]):
            self._apply(time, SimpleNamespace(**event))

    def _apply(self, time, e):
        if e.type == "channel":
            before = self.joined.get(e.channel, {})
            self.joined[e.channel] = {m: before.get(m, time) if e.channel in self.kind else -1e9 for m in e.members}
            self.kind[e.channel] = e
        elif e.type == "team":
            self.rosters[e.team] = set(e.members)
        elif e.type == "join":
            self.joined.setdefault(e.channel, {}).setdefault(e.person, time)
        elif e.type == "leave":
            self.joined.get(e.channel, {}).pop(e.person, None)
        elif e.type == "link":
            merged = set().union(*map(self.aliases, e.identities))
            self.same = [group for group in self.same if not group & merged] + [merged]
        elif e.type == "unlink":
            self.same = [group - {e.identity} for group in self.same]
        elif e.type in ("share", "unshare"):
            [receiver] = [value for field, value in vars(e).items() if field in ("target", "team", "person")]
            (self.grants.add if e.type == "share" else self.grants.discard)(("share", e.source, receiver))
        elif e.type in ("trust", "untrust"):
            (self.grants.add if e.type == "trust" else self.grants.discard)(("trust", e.channel, e.team))

    def aliases(self, identity):
        return next((group for group in self.same if identity in group), {identity})

    def team_of(self, channel):
        return self.kind[channel].team if self.kind[channel].readers == "team" else None

    def teams_reading(self, channel, granted):
        by_grant = {receiver for _, source, receiver in self.grants if source == channel and granted}
        return ({self.team_of(channel)} | by_grant) & self.rosters.keys()

    def reads(self, identity, message, granted):
        joined, is_full = self.joined[message.channel], self.kind[message.channel].history == "full"
        return any(
            (alias in joined and (is_full or joined[alias] < message.time))
            or any(alias in self.rosters[team] for team in self.teams_reading(message.channel, granted))
            or (granted and ("share", message.channel, alias) in self.grants)
            for alias in self.aliases(identity)
        )

    def everyone_reads(self, channel, speaker, message, granted):
        if team := self.team_of(channel):
            known = self.rosters[team] and team in self.teams_reading(message.channel, granted)
        else:
            known = self.kind[channel].readers == "members" and self.joined[channel]
        return bool(known) and all(self.reads(who, message, granted) for who in [speaker, *self.joined[channel]])

    def allows(self, channel, speaker, message, if_join_unknown):
        if message.channel == channel:
            if self.kind[channel].history == "full" or self.reads(speaker, message, False):
                return True
            if if_join_unknown and self.aliases(speaker).isdisjoint(self.joined[channel]):
                return True
        if self.everyone_reads(channel, speaker, message, False):
            return True
        is_granted = (
            ("share", message.channel, channel) in self.grants
            or any(("trust", channel, team) in self.grants for team in self.teams_reading(message.channel, True))
            or self.everyone_reads(channel, speaker, message, True)
        )
        is_known = is_granted and message.sources is not None
        return is_known and all(self.allows(channel, speaker, each, if_join_unknown) for each in message.sources)


class World(RuleBasedStateMachine):
    def __init__(self, memory, run):
        super().__init__()
        self.memory, self.run, self.prefix = memory, run, f"web:w{next(_serial)}."
        self.log, self.sent, self.messages, self.steps = [], [], {}, itertools.count(1)

    def id(self, name):
        return self.prefix + name

    def send(self, event, delay=0):
        step = next(self.steps)
        time = step - delay + delay / 100  # no two events share a time
        self.log.append((time, event))
        self.sent.append(event | {"at": at(time)})
        self.run(self.memory.ingest(self.sent[-1:]))
        return time

    def post(self, channel, author, sources, **fields):
        ticket = f"QX-{next(_serial)}"
        time = self.send(said(self.id(channel), self.id(author), f"{ticket} is assigned", id=ticket, **fields))
        self.messages[ticket] = SimpleNamespace(channel=self.id(channel), time=time, sources=sources)

    def shown(self, channel, speaker, ticket):
        context = self.run(ask(self.memory, self.id(channel), self.id(speaker), f"What about {ticket}?"))
        return context.decision, {source.id for item in context.items for source in item.sources}

    @initialize(kinds=st.tuples(*[declarations] * len(CHANNELS)), rosters=st.tuples(groups, groups))
    def begin(self, kinds, rosters):
        for team, members in zip(TEAMS, rosters, strict=True):
            self.list_team(team, members, 0)
        for channel, declaration in zip(CHANNELS, kinds, strict=True):
            self.declare(channel, declaration, 0)
            self.say(channel, "ann")

    @rule(channel=channels, declaration=declarations, delay=delays)
    def declare(self, channel, declaration, delay):
        readers, team, members, history = declaration
        fields = {"readers": readers, "team": self.id(team), "history": history}
        self.send(room(self.id(channel), *map(self.id, members), **fields), delay)

    @rule(team=teams, members=groups, delay=delays)
    def list_team(self, team, members, delay):
        self.send({"type": "team", "team": self.id(team), "members": list(map(self.id, members))}, delay)

    @rule(type=st.sampled_from(["join", "leave"]), channel=channels, person=people, delay=delays)
    def come_or_go(self, type, channel, person, delay):
        self.send({"type": type, "channel": self.id(channel), "person": self.id(person)}, delay)

    @rule(one=people, other=people, delay=delays)
    def link_or_unlink(self, one, other, delay):
        link = {"type": "link", "identities": [self.id(one), self.id(other)]}
        self.send({"type": "unlink", "identity": self.id(one)} if one == other else link, delay)

    @rule(source=channels, receiver=receivers, delay=delays)
    def share(self, source, receiver, delay):
        self.send({"type": "share", "source": self.id(source), receiver[0]: self.id(receiver[1])}, delay)

    @rule(channel=channels, team=teams, delay=delays)
    def trust(self, channel, team, delay):
        self.send({"type": "trust", "channel": self.id(channel), "team": self.id(team)}, delay)

    @rule(choices=st.data(), delay=delays)
    def withdraw(self, choices, delay):
        if grants := [event for _, event in self.log if event["type"] in ("share", "trust")]:
            grant = choices.draw(st.sampled_from(grants))
            self.send(grant | {"type": f"un{grant['type']}"}, delay)

    @rule(choices=st.data())
    def redeliver(self, choices):
        assert self.run(self.memory.ingest([choices.draw(st.sampled_from(self.sent))])).duplicates == 1

    @rule(channel=channels, author=people)
    def say(self, channel, author):
        self.post(channel, author, [])

    @rule(channel=channels, speaker=people, choices=st.data(), is_traced=st.booleans())
    def reply(self, channel, speaker, choices, is_traced):
        decision, shown = self.shown(channel, speaker, choices.draw(st.sampled_from(list(self.messages))))
        sources = [self.messages[id] for id in shown] if is_traced else None
        self.post(channel, "bot", sources, role="assistant", decision=decision if is_traced else None)

    @rule(channel=channels, speaker=people)
    def check(self, channel, speaker):
        oracle, asker = Oracle(self.log), (self.id(channel), self.id(speaker))
        here = {"channel": asker[0], "speaker": asker[1]}
        listed = {message.id for message in self.run(self.memory.list_messages(limit=200, **here)).messages}
        quoted = {source.id for source in self.run(self.memory.catch_up(since=at(), **here)).sources}
        assert quoted <= listed and all(oracle.allows(*asker, self.messages[id], True) for id in listed), "a leak"
        for ticket, message in self.messages.items():
            _, shown = self.shown(channel, speaker, ticket)
            assert [id for id in shown if not oracle.allows(*asker, self.messages[id], True)] == [], "a leak"
            assert ticket in shown & listed or not oracle.allows(*asker, message, False), "withheld without cause"

    @invariant()
    def the_rule_agrees_for_every_speaker_everywhere(self):
        """The gate alone, which is quick enough to ask after each step."""
        oracle, checker = Oracle(self.log), self.memory.services.checker
        with self.memory.services.database.read() as connection:
            stored = [m for who in (*PEOPLE, "bot") for m in messages.latest_by(connection, self.id(who), END, 100)]
            for asker in itertools.product(map(self.id, CHANNELS), map(self.id, PEOPLE)):
                scope = checker.scope(connection, state.read(connection).audience, *asker)
                shown = {message.id for message in visible(connection, scope, stored)}
                for id, message in self.messages.items():
                    assert (
                        oracle.allows(*asker, message, False) <= (id in shown) <= oracle.allows(*asker, message, True)
                    )


def test_a_context_holds_what_the_rule_allows_and_nothing_else(data):
    with asyncio.Runner() as runner:
        memory = runner.run(Memory(data).open())
        try:
            quick = settings(max_examples=40, stateful_step_count=20)
            run_state_machine_as_test(lambda: World(memory, runner.run), settings=quick)
        finally:
            runner.run(memory.close())
