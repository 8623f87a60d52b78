"""The operations under the console: previews of access, the timeline, trends and marked text."""

from datetime import date, datetime
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.api import access, chat
from memroute.events import parse_event
from memroute.memory import Memory
from memroute.server.console.highlight import audited, matched
from memroute.server.console.pages import overview, records
from memroute.server.console.pages.access import outflows, preview, propose
from memroute.server.console.pages.channels import read_timeline
from memroute.services import open_services
from memroute.settings import Settings
from memroute.store import activity as stored_timeline
from tests.support.chat import at, room, said, workspace

CHANNELS, PEOPLE, TEAMS = ["x:a", "x:b", "x:c", "x:d"], ["x:p", "x:q", "x:r"], ["x:T", "x:U"]
channels, people, teams = map(st.sampled_from, (CHANNELS, PEOPLE, TEAMS))
members = st.lists(people, unique=True)


def event(*types, **fields):
    return st.fixed_dictionaries({"type": st.sampled_from(types), **fields})


proposals = st.one_of(
    event("share", "share", "unshare", source=channels, target=channels),
    event("share", "share", "unshare", source=channels, team=teams),
    event("share", "share", "unshare", source=channels, person=people),
    event("trust", "trust", "untrust", channel=channels, team=teams),
    event("link", identities=st.lists(people, min_size=2, max_size=2, unique=True)),
    event("unlink", identity=people),
)
readers = st.sampled_from(["members", "members", "team", "open"])
worlds = st.tuples(
    *(event("team", team=st.just(team), members=members) for team in TEAMS),
    *(event("channel", channel=st.just(name), readers=readers, team=teams, members=members) for name in CHANNELS),
)
pasts = st.lists(
    proposals | event("join", channel=channels, person=people) | event("migrate", channel=channels, to=channels),
    max_size=4,
)


def flows(services):
    """How each channel can draw on each other one, by the operation that `memroute channel` uses."""
    with services.database.read() as connection, services.directory(connection) as directory:
        lineages = {name: [each.address for each in directory.rooms[name].with_former_ids] for name in CHANNELS}
    return {
        (flow.source, name): (flow.through, flow.since)
        for name, with_former_ids in lineages.items()
        for flow in access.describe_channel(services, name).open_flows
        if name == with_former_ids[-1] and flow.source not in with_former_ids
    }


@settings(max_examples=30)
@given(worlds, pasts, st.lists(proposals, min_size=3, max_size=3))
def test_a_preview_changes_nothing_and_names_just_what_the_change_then_does(tmp_path_factory, world, past, changes):
    with open_services(tmp_path_factory.mktemp("exposure"), Settings()) as services:
        chat.ingest(services, [*world, *past])
        for change in changes:
            before = flows(services)
            previewed = preview(services, parse_event(change))
            assert flows(services) == before
            chat.ingest(services, [change])
            after = flows(services)
            changed = {pair for pair in permutations(CHANNELS, 2) if before.get(pair) != after.get(pair)}
            named = {(passage.source, passage.destination) for passage in previewed.passages}
            # A flow through a grant may also come to carry more of the bot's replies, which `flows` does not show.
            assert changed <= named and all(after[pair][0] == "grant" for pair in named - changed)
        outward = {(name, p.destination) for name in CHANNELS for p in outflows(services, name).passages}
        assert outward == after.keys()


async def test_a_preview_without_time_says_how_much_it_left_unchecked(memory):
    await memory.ingest([*workspace(["x:p"], "x:a", "x:b"), room("x:dm", "x:p")])
    share = propose(memory.services, "share", "x:dm", "team", "slack:T")
    hurried, whole = (
        preview(memory.services, share, seconds=0),
        preview(memory.services, share),
    )
    assert (hurried.total, hurried.unchecked, whole.total, whole.unchecked) == (0, 3, 2, 0)


@pytest.mark.parametrize("most_passed", [20_000, 7])
async def test_the_timeline_pages_through_exactly_what_passes_its_filters(memory, monkeypatch, most_passed):
    monkeypatch.setattr(stored_timeline, "_MOST_PASSED", most_passed)
    authors = ["x:ann", "x:bob", "y:ann", "x:bob"]
    history = [said("x:a", authors[n % 4], f"note {n}", at(days=n // 50), thread=f"t{n % 3}") for n in range(150)]
    await memory.ingest([*history, said("x:b", "x:ann", "elsewhere"), {"type": "link", "identities": authors[::2]}])
    await memory.compact(datetime.fromisoformat(at(days=1)))
    everything = (await memory.messages("x:a")).messages

    def read(**filters):
        found, cursor = [], None
        while True:
            page = read_timeline(memory.services, "x:a", cursor=cursor, **filters)
            found, cursor = page.messages + found, page.next
            if cursor is None:
                return found

    topic, second_day = everything[0].topic, [datetime.fromisoformat(at(days=day)) for day in (1, 2)]
    assert read() == everything
    assert read(person="Ann") == everything[::2]
    assert read(topic=topic) == [message for message in everything if message.topic == topic]
    assert read(person="x:bob", since=second_day[0], until=second_day[1]) == everything[51:100:2]


async def test_traffic_is_counted_by_local_day_and_by_tier(data):
    async with Memory(data, Settings(timezone="Asia/Shanghai")) as memory:
        times = ["2026-03-01T10:00:00Z", "2026-03-01T17:00:00Z", "2026-03-01T17:01:00Z"]
        await memory.ingest([said("x:a", "x:ann", "hello", when) for when in times])
        await memory.compact(datetime.fromisoformat("2026-03-01T12:00:00Z"))
        days = [(day.day, day.hot, day.cold) for day in overview.traffic(memory.services, 3)]
    assert days == [(date(2026, 2, 28), 0, 0), (date(2026, 3, 1), 0, 1), (date(2026, 3, 2), 2, 0)]


async def test_a_large_erasure_is_counted_without_tracing_replies(memory, monkeypatch):
    monkeypatch.setattr(records, "_MOST_TRACED", 1)
    await memory.ingest([said("x:a", "x:ann", "one"), said("x:a", "x:ann", "two"), said("x:a", "x:bob", "three")])
    ann, channel = (
        records.footprint_of_person(memory.services, "Ann"),
        records.footprint_of_channel(memory.services, "x:a"),
    )
    assert (ann.messages, ann.replies, channel.messages) == (2, None, 3)


@given(st.text("ab4 0.张三<", max_size=40), st.lists(st.text("ab4 0.张三<", min_size=1, max_size=4), max_size=4))
def test_marking_never_changes_a_text(text, words):
    assert "".join(piece.text for piece in audited(text, dict(enumerate(words[:2])), words[2:])) == text
    assert "".join(piece.text for piece in matched(text, " ".join(words))) == text


def test_a_dropped_number_is_marked_whole_and_only_outside_the_quotes():
    pieces = audited("We have 40 now. Not 400, but 40，老王说", {1: "We have 40 now."}, ["40", "老王"])
    assert [piece.text for piece in pieces if piece.marked] == ["40", "老王"]
    assert pieces[0] == ("We have 40 now.", False, (1,))
