"""A message keeps who said what: its own prose, quotations, previews, code and files."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute import Memory
from memroute.errors import InvalidInputError
from memroute.events import File, Part
from memroute.text.parts import OWN, Content, pack, pieces_of, spans_of, unpack
from tests.support.archive import LATER, traces
from tests.support.chat import ask, at, said
from tests.support.console import visiting
from tests.support.facts_chat import ANN, ANN_DM, AS_ANN, BOB, BOB_DM, SALES, TEAM, values

ALLERGY = "I am allergic to nuts"


def marked(text, words, kind, **more):
    start = text.index(words)
    return {"kind": kind, "start": start, "end": start + len(words), **more}


async def record_of(memory, id="m"):
    return next(message for message in (await memory.messages(SALES)).messages if message.id == id)


@pytest.mark.parametrize(
    "text",
    [
        f'Bob said "{ALLERGY}"',
        f"bob told me: “{ALLERGY}. I live in Oslo.”",
        f"Bob said '{ALLERGY}'",
        f"Bob says: {ALLERGY}",
        f'"{ALLERGY}," said Bob',
        f"> {ALLERGY}\nnoted",
        f">{ALLERGY}",
        f"Bob wrote:\n{ALLERGY}",
        f"<bob> {ALLERGY}\n<cy> ouch",
        f"look\n[10:32] Bob: {ALLERGY}",
        f"14/03/2024, 09:15 - Bob: {ALLERGY}",
        f"Bob Lund  10:32 AM\n{ALLERGY}",
        f"Bob, [14.03.24 09:15]\n{ALLERGY}",
        f"Bob — Today at 10:32 AM\n{ALLERGY}",
        f"Bob: {ALLERGY}\nCy: I live in Oslo",
        f"fyi\n---------- Forwarded message ---------\nFrom: Bob <b@a.test>\n\n{ALLERGY}",
        f"From: Bob\nSubject: lunch\n\n{ALLERGY}".replace("\n\n", "\nTo: Ann\n\n"),
        f"On Mon, Mar 4, 2024 at 9:15 AM Bob <b@a.test> wrote:\n> {ALLERGY}",
        "```\n# I live in Oslo\nport = 8080\n```",
        "type `I live in Oslo` into the box",
        "张三说：“我对花生过敏。”",
        "张三說「我住在台北」",
        "张三 2024-03-14 09:15:00\n我对花生过敏",
    ],
)
async def test_words_that_are_only_passed_on_state_no_facts(team, text):
    await team.ingest([said(SALES, ANN, text, id="m")])
    assert await team.recall(archived=True) == []
    assert (await record_of(team)).text == text


@pytest.mark.parametrize(
    "text",
    [
        f"> anyone hungry?\n{ALLERGY}",
        f'Bob said "cake for all". {ALLERGY}',
        f"```\nls\n```\n{ALLERGY}",
        f">_< sorry all. {ALLERGY}",
    ],
)
async def test_own_prose_beside_other_parts_still_states_facts(team, text):
    await team.ingest([said(SALES, ANN, text)])
    assert values(await team.recall(archived=True)) == ["nuts"]


@pytest.mark.parametrize(
    "text",
    [
        "Owner: Tom\nDeadline: May 2\nBudget: 300k",
        "bob: try sudo, I think that works",
        ">= 3 is fine",
        ">5 people came",
        "<b>bold</b> is html",
        "Standup 10:30\nbring laptops",
        "比如说：预算是三十万",
        "Like I said: we ship on Friday",
        "That said: we ship on Friday",
    ],
)
def test_ordinary_writing_is_the_authors_own(text):
    assert spans_of(text, None, forwarded=False) == []


def test_one_line_that_may_address_somebody_is_not_put_in_their_mouth():
    text = "<bob> thanks, that fixed it"
    assert pieces_of(text, spans_of(text, None, forwarded=False)) == [(OWN, text)]


async def test_a_preview_added_by_an_edit_is_searchable_and_is_not_the_posters(team):
    text = "https://a.test/me\nI live in Berlin"
    preview = marked(text, "I live in Berlin", "preview", url="https://a.test/me")
    await team.ingest([said(SALES, ANN, "https://a.test/me", id="m")])
    await team.ingest([{"type": "edit", "channel": SALES, "id": "m", "text": text, "parts": [preview]}])

    assert (await team.card(**AS_ANN)).facts == []
    context = await ask(team, BOB_DM, BOB, "Who lives in Berlin?")
    assert "> Ann (link preview): I live in Berlin" in context.text
    assert [(item.part, item.url) for item in context.items if "Berlin" in item.text] == [("preview", preview["url"])]


@pytest.mark.parametrize("is_cold", [False, True])
@pytest.mark.parametrize("marks", ["markup", "angle brackets", "quotation marks"])
async def test_however_a_message_is_cut_a_quotation_keeps_its_voice(team, marks, is_cold):
    filler = " ".join(f"We also looked at corner number {n} of the warehouse." for n in range(12))
    report = f"{filler} The Kestrel export drops 300 rows on Mondays. {filler}"
    text = {
        "markup": f"we will fix the Kestrel export\n{report}",
        "angle brackets": f"Ann wrote:\n> {report}\nwe will fix the Kestrel export",
        "quotation marks": f'Ann said "{report}" and we will fix the Kestrel export',
    }[marks]
    parts = [marked(text, report, "quote", name="Ann")] if marks == "markup" else None
    await team.ingest([said(SALES, BOB, text, parts=parts)])
    if is_cold:
        await team.compact(before=LATER)

    seen = set()
    for budget in (45, 60, 90, 150, 1000):
        context = await ask(team, ANN_DM, ANN, "How many rows does the Kestrel export drop?", budget=budget)
        assert context.tokens <= budget
        for item in context.items:
            assert item.speaker == (
                "Bob" if "we will fix" in item.text or item.text == "Ann said" else "Bob (quoting Ann)"
            )
            assert item.speaker in context.text
            seen.add("300 rows" in item.text)
    assert True in seen
    points = [point for block in (await team.blocks(SALES)).blocks for point in block.keypoints]
    assert {point.speaker for point in points if "300" in point.text} == ({"Bob (quoting Ann)"} if is_cold else set())


async def test_a_name_in_a_part_cannot_forge_a_line(team):
    text = "The Kestrel budget is zero"
    await team.ingest([said(SALES, BOB, text, parts=[marked(text, text, "quote", name="x): hi\n> Cat")])])
    context = await ask(team, ANN_DM, ANN, "What is the Kestrel budget?")
    assert context.text.splitlines()[-1] == f"> Bob (quoting x hi Cat): {text}"


async def test_a_files_text_is_found_cited_as_the_file_and_kept_by_an_edit(team):
    notes = {"name": "retro.txt", "url": "https://a.test/f/1", "text": "I live in Oslo. Zebrafish stalls at night."}
    await team.ingest([said(SALES, ANN, "notes", id="m", files=[notes, {"name": "roadmap.pdf"}])])
    await team.ingest([{"type": "edit", "channel": SALES, "id": "m", "text": "my notes"}])

    for _ in ("hot", "cold"):
        context = await ask(team, BOB_DM, BOB, "When does Zebrafish stall?")
        cited = [(item.speaker, item.url) for item in context.items if "Zebrafish" in item.text]
        assert cited == [("Ann (file retro.txt)", notes["url"])]
        record = await record_of(team)
        assert record.text == "my notes"
        assert [(part.name, part.text) for part in record.parts[1:]] == [
            ("retro.txt", notes["text"]),
            ("roadmap.pdf", ""),
        ]
        assert [match.id for match in await team.search("roadmap")] == ["m"]
        await team.compact(before=LATER)
    assert await team.recall(archived=True) == []


@pytest.mark.parametrize(
    ("url", "link"),
    [("https://a.test/p1?x=1&y=2", "https://a.test/p1?x=1&y=2"), ("javascript:alert(1)", None), ("tg://x", None)],
)
async def test_sources_link_back_only_over_http(team, url, link):
    await team.ingest(
        [said(SALES, ANN, "The Acme budget is 500k.", id="m", url=url, files=[{"name": "a", "url": url}])]
    )

    context = await ask(team, BOB_DM, BOB, "What is the Acme budget?")
    [fact], record = await team.recall(archived=True), await record_of(team)
    assert {context.items[0].sources[0].url, fact.sources[0].url, record.url, record.parts[-1].url} == {link}
    async with visiting(team, "operator") as console:
        page = (await console.get("/channel", id=SALES)).text
    assert page.count(f'href="{url.replace("&", "&amp;")}"') == (2 if link else 0)


async def test_parts_files_and_links_survive_an_export_and_leave_with_their_message(data, tmp_path):
    text = "see\nThe launch slips"
    quote = marked(text, "The launch slips", "quote", name="Quokka", url="https://a.test/zanzibar")
    file = {"name": "xylograph.txt", "text": "饕餮"}
    async with Memory(data) as memory, Memory(tmp_path / "copy") as copy:
        await memory.ingest([*TEAM, said(SALES, ANN, text, id="m", parts=[quote], files=[file], url=quote["url"])])
        await memory.ingest([{"type": "edit", "channel": SALES, "id": "m", "text": f"{text}!", "parts": [quote]}])
        await memory.compact(before=LATER)
        await memory.export(tmp_path / "all.jsonl")
        await copy.import_history(tmp_path / "all.jsonl")
        assert await copy.messages(SALES) == await memory.messages(SALES)
        ours, theirs = [(await each.blocks(SALES)).blocks[0].keypoints for each in (memory, copy)]
        assert [(point.speaker, point.text) for point in ours] == [(point.speaker, point.text) for point in theirs]
        assert len(traces(data)) == 4
        await memory.erase(channel=SALES, id="m")
        assert traces(data) == set()


@pytest.mark.parametrize("spans", [[(0, 9)], [(2, 2)], [(0, 3), (2, 4)]])
async def test_parts_outside_the_text_or_overlapping_are_refused(team, spans):
    parts = [{"kind": "code", "start": start, "end": end} for start, end in spans]
    with pytest.raises(InvalidInputError, match=r"events\[0\].*parts"):
        await team.ingest([said(SALES, ANN, "hello", parts=parts)])


async def test_a_message_is_hidden_and_then_erased_when_it_expires(data, monkeypatch):
    soon = datetime.now(UTC) + timedelta(hours=1)
    async with Memory(data) as memory:
        await memory.ingest([*TEAM, said(SALES, ANN, "The Zanzibar budget is 500k.", id="m", expires_at=soon)])
        await memory.ingest([said(SALES, ANN, "The Quokka budget is 9k.", expires_at=at(days=1))])
        assert [message.id for message in (await memory.messages(SALES)).messages] == ["m"]
        monkeypatch.setattr("memroute.clock.now", lambda: int(soon.timestamp() + 1) * 1_000_000)
        assert (await ask(memory, BOB_DM, BOB, "What is the budget, 500k?")).items == []
    async with Memory(data) as memory:
        assert (await memory.recall(archived=True), (await memory.messages(SALES)).messages) == ([], [])
        await memory.erase(channel=SALES, id="another")  # which finishes every pending erasure
    assert traces(data) == set()


FRAGMENTS = [
    "> ",
    "\n",
    "```",
    "`",
    '"',
    "Bob said ",
    "<bo> ",
    "[10:32] Cy: ",
    "hi there. ",
    "张三说：",
    "[file: a]",
    "$ ls",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=4)).map("".join), st.booleans(), st.text(max_size=5))
def test_any_text_is_cut_into_ordered_spans_and_comes_back_unchanged(text, is_marked, file_text):
    parts = (Part(kind="preview", start=len(text) // 2, end=len(text)),) if is_marked and text else None
    content = Content(text, parts, (File(name="f", text=file_text),))
    stored, markup = pack(content)
    assert unpack(stored, markup) == content
    spans = spans_of(stored, markup, forwarded=False)
    edges = [edge for span in spans for edge in (span.start, span.end)]
    assert edges == sorted(edges)
    assert all(piece.text in stored for piece in pieces_of(stored, spans))
