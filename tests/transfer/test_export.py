"""An export, imported into an empty folder, gives the same answers and never a wider audience."""

import json
import random
import stat
from datetime import UTC, datetime

import pytest

from memroute import Memory, Settings
from memroute.api import chat
from memroute.audience.visibility import visible
from memroute.errors import InvalidInputError, NotFoundError, StorageError
from memroute.store import messages, state
from tests.support.chat import ask, at, everything_in, room, said, workspace
from tests.support.command_line import run, run_json, write_events
from tests.support.fake_llm import FakeLlm

PEOPLE = ["web:ann", "web:bo", "web:cy", "tg:ann"]
CHANNELS = ["web:all", "web:ops", "web:dm-ann", "web:dm-bo", "web:lobby"]
SENTENCES = [
    "The Atlas budget is {n}k",
    "Atlas launch moved to May {day}",
    "ZX-{n} blocks the Atlas release, and it needs a review",
    "Atlas的预算改成{n}万",
    "I am allergic to nuts, as noted in QA-{n}",
    "thanks, see Atlas note {n}",
]
QUESTIONS = ["What is the Atlas budget?", "What did Bo say about Skyhook?"]
LATER = at(days=30)
FAR = datetime(2100, 1, 1, tzinfo=UTC)


async def live_through(memory, seed):
    """A history with some of everything that can happen."""
    dice, spoken = random.Random(seed), []
    await memory.ingest(
        [
            *({**event, "at": at(-1)} for event in workspace(PEOPLE[:2], "web:all", team="web:T")),
            room("web:ops", "web:ann", "web:cy", at=at(-1), history=dice.choice(["full", "since_join"])),
            room("web:dm-ann", "tg:ann", at=at(-1)),
            room("web:dm-bo", "web:bo", at=at(-1)),
            {"type": "entity", "name": "Atlas", "kind": "project", "aliases": ["Skyhook"]},
        ]
    )
    for step in range(45):
        when, channel, person = at(step * 20), dice.choice(CHANNELS), dice.choice(PEOPLE)
        person = {"web:dm-ann": "tg:ann", "web:dm-bo": "web:bo"}.get(channel, person)
        text = dice.choice(SENTENCES).format(n=100 + step, day=1 + step % 28)
        new = said(channel, person, text, when, id=f"m{step}")
        old = dice.choice(spoken) if spoken else new
        earlier = {"channel": old["channel"], "id": old["id"]}
        receiver = dice.choice([{"target": dice.choice(CHANNELS)}, {"team": "web:T"}, {"person": dice.choice(PEOPLE)}])
        change = dice.choice(
            [
                {"type": dice.choice(["join", "leave"]), "channel": "web:ops", "person": dice.choice(PEOPLE)},
                {"type": dice.choice(["share", "share", "unshare"]), "source": channel, **receiver},
                {"type": dice.choice(["trust", "untrust"]), "channel": channel, "team": "web:T"},
                dice.choice([{"type": "link", "identities": PEOPLE[::3]}, {"type": "unlink", "identity": "tg:ann"}]),
                {"type": "edit", **earlier, "text": f"The Atlas budget is {500 + step}k"},
                {"type": dice.choice(["delete", "move"]), **earlier},
            ]
        )
        await memory.ingest([new, *[{**change, "at": when}] * (dice.random() < 0.5)])
        spoken.append(new)
        await act(memory, dice, channel, person, step)


async def act(memory, dice, channel, person, step):
    roll, when = dice.random(), at(step * 20 + 1)
    if roll < 0.2:
        decision = (await ask(memory, channel, person, QUESTIONS[0], at=when, budget=80)).decision
        traced = dice.choice([decision, decision, None])
        text = f"The Atlas budget is in report R-{step}"
        await memory.ingest([said(channel, "web:bot", text, when, id=f"r{step}", role="assistant", decision=traced)])
    elif roll < 0.27:
        fact = {"subject": "Atlas", "attribute": "owner", "value": f"Dee{step}", "lasting": True}
        await memory.ingest([said(channel, person, f"Atlas owner: Dee{step}", when, id=f"f{step}", fact=fact)])
    elif roll < 0.37 and (facts := await memory.recall(subject="Atlas", channel=channel, speaker=person)):
        await memory.forget(dice.choice(facts).id, f"reason {step}", channel=channel, speaker=person)
    elif roll < 0.43:
        await memory.compact(datetime.fromisoformat(at(step * 15)))
        for block in [block for block in (await memory.blocks(channel)).blocks if block.keypoints][:1]:
            await memory.correct_keypoint(block.id, block.keypoints[0].id, f"The Atlas budget is really {step}")
    elif step == 40 and roll < 0.75:
        await memory.erase(**dice.choice([{"person": "web:cy"}, {"channel": "web:lobby"}]))


async def answers(memory):
    found = {}
    for channel in CHANNELS:
        for person in PEOPLE:
            for question in QUESTIONS:
                context = await ask(memory, channel, person, question, at=LATER, budget=4000)
                found[channel, person, question] = context.text
            facts = await memory.recall(subject="Atlas", channel=channel, speaker=person, archived=True, limit=100)
            found[channel, person] = sorted((fact.id, fact.status) for fact in facts)
    return found


def shown(memory):
    """Each message that the gate lets through to each speaker in each channel, whether or not it would rank."""
    checker = memory.services.checker
    with memory.services.database.read() as connection:
        held, version = messages.by_key(connection, range(1000)), state.read(connection).audience
        return {
            (channel, person, message.id)
            for channel in CHANNELS
            for person in [*PEOPLE, "web:stranger"]
            for message in visible(connection, checker.scope(connection, version, channel, person), held)
        }


def lines(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def timeless(path):
    return sorted(
        json.dumps(line | {"at": None} if line["type"] in ("export", "block", "inference") else line)
        for line in lines(path)
    )


@pytest.mark.parametrize("seed", range(4))
async def test_an_imported_export_gives_the_same_answers(memory, tmp_path, seed):
    await live_through(memory, seed)
    await memory.export(tmp_path / "all.jsonl")
    async with Memory(tmp_path / "copy") as copy:
        assert (await copy.import_history(tmp_path / "all.jsonl")).problems == []
        await copy.export(tmp_path / "again.jsonl")

        assert timeless(tmp_path / "again.jsonl") == timeless(tmp_path / "all.jsonl")
        assert shown(copy) == shown(memory)
        assert await answers(copy) == await answers(memory)
        assert (await copy.import_history(tmp_path / "all.jsonl")).accepted == 0
    assert (await memory.import_history(tmp_path / "all.jsonl")).accepted == 0


@pytest.mark.parametrize("seed", range(4, 6))
async def test_a_part_never_has_a_wider_audience(memory, tmp_path, seed):
    await live_through(memory, seed)
    allowed, seen = shown(memory), set()
    for number, part in enumerate([{"channel": "web:ops"}, {"person": "web:ann"}, {"person": "web:bo"}]):
        await memory.export(tmp_path / f"{number}.jsonl", **part)
        async with Memory(tmp_path / str(number)) as copy:
            assert (await copy.import_history(tmp_path / f"{number}.jsonl")).problems == []
            seen |= shown(copy)

    assert seen and seen - allowed == set()


@pytest.fixture
async def office(memory):
    await memory.ingest(
        [
            room("web:ops", "web:ann", "web:bo", name="ops"),
            room("web:dm-ann", "web:ann"),
            room("web:dm-bo", "web:bo"),
            {"type": "link", "identities": ["web:ann", "tg:ann"]},
            {"type": "link", "identities": ["web:bo", "tg:bos-alias"]},
            {"type": "entity", "name": "Takeover", "kind": "project"},
            said("web:ops", "web:ann", "The Atlas budget is 300k", id="ann"),
            said("web:ops", "web:bo", "IntakeResult back", at(1), id="bo"),
            {"type": "edit", "channel": "web:ops", "id": "bo", "text": "Bo spoke in ops"},
            said("web:dm-bo", "web:bo", "My salary is 90k", at(2)),
            said("web:dm-ann", "web:ann", "My birthday is in June", at(3)),
            said("web:dm-ann", "web:bot", "Noted, Ann", at(4), role="assistant"),
        ]
    )
    [fact] = await memory.recall(subject="Atlas")
    await memory.forget(fact.id, "Ann is lying", channel="web:dm-bo", speaker="web:bo")
    return memory


async def test_a_persons_export_holds_their_words_and_nothing_of_others(office, tmp_path):
    await office.export(path := tmp_path / "ann.jsonl", person="tg:ann")

    assert [line["text"] for line in lines(path) if "text" in line] == [
        "The Atlas budget is 300k",
        "My birthday is in June",
        "Noted, Ann",
    ]
    assert [line["identities"] for line in lines(path) if line["type"] == "link"] == [["tg:ann", "web:ann"]]
    assert not [word for word in ('web:bo"', "dm-bo", "bos-alias", "Takeover", "lying") if word in path.read_text()]


async def test_a_channels_export_holds_nothing_from_outside_it(office, tmp_path):
    await office.export(path := tmp_path / "ops.jsonl", channel="ops")

    assert {line["text"] for line in lines(path) if "text" in line} == {"The Atlas budget is 300k", "Bo spoke in ops"}
    assert not [word for word in ("dm-", "tg:", "Takeover", "lying") if word in path.read_text()]


async def test_a_share_that_was_withdrawn_under_its_targets_new_id_stays_withdrawn(office, tmp_path):
    await office.ingest(
        [
            {"type": "share", "source": "web:ops", "target": "tg:old"},
            {"type": "migrate", "channel": "tg:old", "to": "tg:new"},
            {"type": "unshare", "source": "web:ops", "target": "tg:new"},
        ]
    )
    await office.export(tmp_path / "ops.jsonl", channel="ops")
    async with Memory(tmp_path / "copy") as copy:
        await copy.import_history(tmp_path / "ops.jsonl")

        assert (await copy.channel("ops")).shared_with == []


async def test_what_was_erased_stays_gone_and_erasure_still_reaches_replies(office, tmp_path):
    decision = (await ask(office, "web:dm-ann", "web:ann", "When is my birthday?")).decision
    await office.ingest([said("web:dm-ann", "web:bot", "In zebrafish month", role="assistant", decision=decision)])
    await office.erase(person="web:bo")
    await office.export(tmp_path / "all.jsonl.gz")
    async with Memory(tmp_path / "copy") as copy:
        await copy.import_history(tmp_path / "all.jsonl.gz")
        back = [said("web:ops", "web:cy", "again", id="bo"), said("web:ops", "tg:bos-alias", "under a new id")]
        assert (await copy.ingest(back)).accepted == 0

        assert await copy.search("zebrafish")
        await copy.erase(person="web:ann")
    assert b"zebrafish" not in everything_in(tmp_path / "copy")


async def test_an_erased_dm_does_not_take_its_persons_group_messages_along(memory, tmp_path):
    await memory.ingest([said("tg:7", "tg:7", "private"), said("tg:-1", "tg:7", "in the group")])
    await memory.erase(channel="tg:7")
    await memory.export(tmp_path / "all.jsonl")
    async with Memory(tmp_path / "copy") as copy:
        await copy.import_history(tmp_path / "all.jsonl")

        assert [message.text for message in (await copy.messages("tg:-1")).messages] == ["in the group"]


async def test_an_export_is_of_one_moment_while_chat_goes_on(memory, tmp_path):
    await memory.ingest([said("web:dm", "web:ann", "", at(n), id=str(n)) for n in range(2100)])
    late = [said("web:dm", "web:ann", "late", LATER), {"type": "delete", "channel": "web:dm", "id": "2099"}]
    await memory.export(tmp_path / "all.jsonl", progress=lambda *_: chat.ingest(memory.services, late))

    assert [line["id"] for line in lines(tmp_path / "all.jsonl") if "id" in line] == list(map(str, range(2100)))


async def test_an_export_that_cannot_be_whole_leaves_no_file(office, data, tmp_path):
    await office.compact(FAR)
    for segment in (data / "cold").iterdir():
        segment.write_bytes(b"damaged")
    (folder := tmp_path / "out").mkdir()

    with pytest.raises(StorageError, match="segment"):
        await office.export(folder / "all.jsonl")
    assert list(folder.iterdir()) == []


async def test_requests_that_fit_nothing_are_refused(office, tmp_path):
    with pytest.raises(NotFoundError, match="nothing of web:nobody"):
        await office.export(tmp_path / "x", person="web:nobody")
    with pytest.raises(InvalidInputError, match="not both"):
        await office.export(tmp_path / "x", person="web:ann", channel="ops")
    with pytest.raises(InvalidInputError, match="never overwrites"):
        await office.export(tmp_path)


async def test_an_export_that_was_cut_short_or_does_not_fit_says_so(office, tmp_path):
    await office.export(path := tmp_path / "all.jsonl")
    start, *rest = lines(path)

    assert "cut short" in (await office.import_history(write_events(path, [start, *rest[:3]]))).problems[0].reason
    with pytest.raises(InvalidInputError, match="imported as it is"):
        await office.import_history(path, into="ops")
    with pytest.raises(InvalidInputError, match="upgrade"):
        await office.import_history(write_events(path, [{**start, "version": start["version"] + 1}, *rest]))
    with pytest.raises(InvalidInputError, match="MEMROUTE_TIMEZONE=Asia/Shanghai"):
        await office.import_history(write_events(path, [{**start, "timezone": "Asia/Shanghai"}, *rest]))
    with pytest.raises(InvalidInputError, match="not known here"):
        await office.import_history(write_events(path, [{**start, "timezone": "Asia"}, *rest]))
    assert (await office.import_history(write_events(path, [{**start, "version": 1}, *rest]))).problems == []


async def test_a_new_folder_takes_the_exports_time_zone_and_keeps_it(data, tmp_path):
    async def launch(memory):
        context = await ask(memory, "web:ops", "web:ann", "When is the Atlas launch?", at=LATER)
        return context.text, [fact.id for fact in await memory.recall(subject="Atlas")]

    async with Memory(data, Settings(timezone="Asia/Shanghai")) as memory:
        await memory.ingest([said("web:ops", "web:ann", "The Atlas launch is next Friday", "2024-03-04T20:00:00Z")])
        await memory.export(path := tmp_path / "all.jsonl")
        expected = await launch(memory)
    async with Memory(tmp_path / "copy") as copy:
        assert "Asia/Shanghai" in (await copy.import_history(path)).notes[0]
        assert await launch(copy) == expected
    async with Memory(tmp_path / "copy") as copy:
        assert await launch(copy) == expected
    async with Memory(tmp_path / "chosen", Settings(timezone="UTC")) as chosen:
        with pytest.raises(InvalidInputError, match="MEMROUTE_TIMEZONE"):
            await chosen.import_history(path)
    assert expected[1] and "2024-03-05" in expected[0]


async def test_what_an_llm_found_comes_along_and_is_not_paid_for_again(data, tmp_path):
    async def treats(memory):
        facts = await memory.recall(subject="Pickles", archived=True)
        return facts, (await ask(memory, "web:ops", "web:ann", "What treat does Pickles get?", at=LATER)).text

    treat = {"subject": "Pickles", "attribute": "treat", "change": True}
    found = [{**treat, "value": "sardines", "messages": [1]}, {**treat, "value": "mackerel", "messages": [2, 1]}]
    with FakeLlm(json.dumps({"facts": found})) as fake:
        settings = Settings(llm={"url": fake.url, "model": "m"})
        async with Memory(data, settings) as memory:
            first = said("web:ops", "web:bo", "Whenever Pickles whines we reach for sardines.", id="1")
            second = said(
                "web:ops", "web:ann", "He turns his nose up at all but mackerel.", at(1), id="2", reply_to="1"
            )
            await memory.ingest([room("web:ops", "web:ann", "web:bo"), first, second])
            await memory.extract_facts()
            await memory.export(path := tmp_path / "all.jsonl")
            await memory.export(tmp_path / "ann.jsonl", person="web:ann")
            expected = await treats(memory)
            await memory.ingest([{"type": "edit", "channel": "web:ops", "id": "1", "text": "Never mind"}])
            await memory.import_history(path)
            assert await memory.recall(subject="Pickles") == []
        for name, its_settings in (("without", None), ("with", settings)):
            async with Memory(tmp_path / name, its_settings) as copy:
                assert (await copy.import_history(path)).problems == []
                assert await treats(copy) == expected
                assert [job.state for job in await copy.extraction_jobs()] == ["completed"]

    assert (expected[0][0].value, expected[0][0].trust) == ("mackerel", "inference")
    assert "Pickles" not in (tmp_path / "ann.jsonl").read_text()


async def test_the_file_is_for_its_owner_alone_and_the_audit_log_knows_of_it(office, data, tmp_path):
    assert run_json("export", tmp_path / "ops.jsonl", "--channel", "ops", "--data", data)["messages"] == 2
    assert "not encrypted" in run("export", tmp_path / "all.jsonl.gz", "--data", data).out

    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*.jsonl*")} == {0o600}
    assert [each.details for each in (await office.audit_log(action="export")).records] == [
        {"messages": 5},
        {"channel": "web:ops", "messages": 2},
    ]
