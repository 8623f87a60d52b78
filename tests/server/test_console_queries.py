"""The operations under the console: the timeline, trends and marked text."""

from datetime import date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute.memory import Memory
from memroute.server.console.highlight import audited, matched
from memroute.server.console.pages import overview
from memroute.server.console.pages.channels import read_timeline
from memroute.settings import Settings
from memroute.store import activity as stored_timeline
from tests.support.chat import at, said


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


@given(st.text("ab4 0.张三<", max_size=40), st.lists(st.text("ab4 0.张三<", min_size=1, max_size=4), max_size=4))
def test_marking_never_changes_a_text(text, words):
    assert "".join(piece.text for piece in audited(text, dict(enumerate(words[:2])), words[2:])) == text
    assert "".join(piece.text for piece in matched(text, " ".join(words))) == text


def test_a_dropped_number_is_marked_whole_and_only_outside_the_quotes():
    pieces = audited("We have 40 now. Not 400, but 40，老王说", {1: "We have 40 now."}, ["40", "老王"])
    assert [piece.text for piece in pieces if piece.marked] == ["40", "老王"]
    assert pieces[0] == ("We have 40 now.", False, (1,), False)


def test_a_search_marks_other_forms_of_its_words():
    pieces = matched("The drivers are installed, and so is the rest", "install the driver")
    assert [piece.text for piece in pieces if piece.marked] == ["drivers", "installed"]
