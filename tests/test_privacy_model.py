"""Random histories in which every act has a word of its own, read back through every path from every room."""

import random
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest
from archive import opened, traces
from chat import room, said, workspace

from memroute.bot import commands
from memroute.operations import chat
from memroute.operations.archive import compacting, erasure
from memroute.operations.conversing.replying import Request
from memroute.operations.facts import cards, notifying, recalling, sourcing
from memroute.operations.oversight import browsing
from memroute.operations.transfer import exporting

ANN, BOB, CAT, ZED = "slack:ann", "slack:bob", "slack:cat", "web:zed"
ALL, PAIR, ANN_DM, BOB_DM, GUEST = "slack:all", "slack:pair", "slack:dm-ann", "slack:dm-bob", "web:guest"
WRITERS = {ALL: [ANN, BOB, CAT], PAIR: [ANN, BOB], ANN_DM: [ANN], BOB_DM: [BOB], GUEST: [ZED]}
STEPS = 60
START = datetime.now(UTC) - timedelta(days=STEPS + 1)
BOB_JOINS = STEPS // 2
# The oracle, worked out by hand: from which step on each standpoint may read each channel.
READS = {
    (ALL, CAT): {ALL: 0},
    (PAIR, BOB): {ALL: 0, PAIR: BOB_JOINS},
    (ANN_DM, ANN): {ALL: 0, PAIR: 0, ANN_DM: 0},
    (BOB_DM, BOB): {ALL: 0, PAIR: BOB_JOINS, BOB_DM: 0, GUEST: 0},
    (GUEST, ZED): {GUEST: 0},
}
SENTENCES = [
    "The Acme budget is {number}k. Ask {word}.",
    "Acme budget is now {number}k. Ask {word}.",
    "The Acme budget is 500k. Ask {word}.",
    "{word} owns Atlas.",
    "{word} depends on Atlas.",
    "I moved to {word}.",
    "I am allergic to {word}.",
    "Call me {word}",
    "that move was wrong, {word}",
    "Acme的预算改成{number}万。问 {word}。",
]
# Whether two passing mentions are compared does depend on hidden ones: see the limits in docs/facts.md.
PLAIN_SENTENCES = [re.sub(r" Ask {word}\.|问 {word}。", "", sentence) for sentence in SENTENCES]
QUESTIONS = ["what is the Acme budget?", "who owns Atlas?", "where does Ann live?", "where were we?"]
WORD = re.compile(r"zq[a-z]{2}x")


class Act(NamedTuple):
    step: int
    channel: str
    author: str
    word: str
    events: list


def when(step):
    return (START + timedelta(days=step)).isoformat()


def begin(parts):
    rooms = [room(channel, who, at=when(-1)) for channel, who in [(PAIR, ANN), (ANN_DM, ANN), (BOB_DM, BOB)]]
    joined = {"type": "join", "channel": PAIR, "person": BOB, "at": when(BOB_JOINS - 0.5)}
    shared = {"type": "share", "source": GUEST, "target": BOB_DM}
    wishes = [{"type": "subscribe", "channel": channel, "at": when(-1)} for channel in WRITERS]
    chat.ingest(parts, [*workspace([ANN, BOB, CAT], ALL), *rooms, joined, shared, *wishes])


def live(parts, seed, sentences=SENTENCES):
    chance, acts = random.Random(seed), []
    begin(parts)
    for step in range(STEPS):
        channel = chance.choice(list(WRITERS))
        author = ANN if channel == PAIR and step < BOB_JOINS else chance.choice(WRITERS[channel])
        word, kind = f"zq{chr(97 + step // 26)}{chr(97 + step % 26)}x", chance.random()
        facts = recalling.recall(parts, channel=channel, speaker=author, limit=100)
        if kind < 0.2 and facts:
            fact, action = chance.choice(facts), chance.choice(["forget", "retract", "pin"])
            event = {"type": "ruling", "action": action, "fact": fact.id, **fact.sources[0].model_dump()}
            event |= {"reason": word, "author": author, "within": channel, "at": when(step)}
        elif kind < 0.3:
            fact = {"subject": chance.choice(["Acme", ANN]), "attribute": "contact", "value": word}
            event = said(channel, author, word, when(step), id=str(step), fact=fact)
        else:
            text = chance.choice(sentences).format(word=word.title(), number=100 + step)
            event = said(channel, author, text, when(step), id=str(step))
        chat.ingest(parts, [event])
        acts.append(Act(step, channel, author, word, [event]))
    return acts


def may_see(standpoint, act):
    return act.step >= READS[standpoint].get(act.channel, STEPS)


def facts_seen(parts, channel, speaker):
    here = {"channel": channel, "speaker": speaker}
    facts = recalling.recall(parts, archived=True, limit=100, **here)
    return {
        "facts": facts,
        "histories": [recalling.history(parts, fact.id, **here) for fact in facts],
        "conflicts": recalling.conflicts(parts, **here),
        "subjects": cards.known_entities(parts, **here),
        "cards": [cards.card(parts, name, **here) for name in (None, "Acme", "Atlas", "Ann", BOB)],
        "then": cards.card(parts, "Acme", as_of=when(BOB_JOINS - 1), **here),
        "graph": cards.graph(parts, "Atlas", **here),
    }


def words_seen(parts, channel, speaker, acts):
    here = {"channel": channel, "speaker": speaker}
    cited = [{"channel": act.channel, "id": str(act.step)} for act in acts[::2]]
    seen = [facts_seen(parts, channel, speaker), sourcing.originals(parts, cited, around=3, **here)]
    for text in QUESTIONS:
        seen += [chat.context(parts, text=text, as_of=as_of, **here) for as_of in (None, when(BOB_JOINS - 1))]
        seen += [browsing.search(parts, text, **here), recalling.recall(parts, text, **here)]
    for command in ("me", "why"):
        seen.append(commands.run(parts, Request(id="", direct=False, command=command, **here)))
    return set(WORD.findall(str(seen).lower()))


def answer_in_each_room(parts):
    """A bot that repeats its whole context."""
    for number, (channel, speaker) in enumerate(READS):
        context = chat.context(parts, channel=channel, speaker=speaker, text=QUESTIONS[number % 2])
        reply = said(channel, "slack:bot", context.text, when(STEPS), role="assistant", decision=context.decision)
        chat.ingest(parts, [reply])


@pytest.mark.parametrize("seed", [1, 2])
def test_no_path_shows_a_word_that_is_hidden_edited_out_or_erased(data, seed):
    with opened(data) as parts:
        acts = live(parts, seed)
        for notice in notifying.notices(parts, limit=1000):
            [standpoint] = [each for each in READS if each[0] == notice.channel]
            assert set(WORD.findall(notice.text.lower())) <= {act.word for act in acts if may_see(standpoint, act)}
        compacting.compact(parts, START + timedelta(days=STEPS // 2 * (seed % 3)))
        edited = [act for act in acts[::4] if act.events[0]["type"] == "message"]
        chat.ingest(parts, [{"type": "edit", "channel": a.channel, "id": str(a.step), "text": "oops"} for a in edited])
        answer_in_each_room(parts)
        for standpoint in READS:
            allowed = {act.word for act in acts if may_see(standpoint, act) and act not in edited}
            assert set() < words_seen(parts, *standpoint, acts) <= allowed

        message = next(act for act in acts if act.channel == ALL and act.events[0]["type"] == "message")
        for erased, is_gone in [
            ({"channel": ALL, "id": str(message.step)}, lambda act: act is message),
            ({"channel": PAIR}, lambda act: act.channel == PAIR),
            ({"person": ANN}, lambda act: act.author == ANN),
        ]:
            erasure.erase(parts, **erased)
            exporting.export(parts, data / "export.jsonl")
            assert not traces(data, [act.word for act in acts if is_gone(act)])
            (data / "export.jsonl").unlink()
        assert traces(data, [act.word for act in acts if act.channel == GUEST])


@pytest.mark.parametrize("seed", range(3))
def test_facts_look_the_same_as_if_what_is_hidden_had_never_been_said(tmp_path, seed):
    standpoint = [(ALL, CAT), (BOB_DM, BOB), (GUEST, ZED)][seed % 3]
    with opened(tmp_path / "whole") as whole, opened(tmp_path / "part") as part:
        begin(part)
        for act in live(whole, seed, PLAIN_SENTENCES):
            chat.ingest(part, act.events if may_see(standpoint, act) else [])

        assert without_salience(facts_seen(whole, *standpoint)) == without_salience(facts_seen(part, *standpoint))


def without_salience(views):
    """It fades between two readings."""
    return re.sub(r"salience=[\d.]+", "", str(views)).split("Fact(")
