"""Random histories in which every act has a word of its own, read back through every path from every room."""

import random
import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest

from memroute.api import catchup, chat, compaction, entities, erasure, messages, notices
from memroute.api.facts import conflicts, history, recall
from memroute.api.messages import originals
from memroute.bot import commands
from memroute.bot.pending_replies import PendingReply
from memroute.models import Source
from memroute.transfer import export
from tests.support.archive import opened, traces
from tests.support.chat import room, said, workspace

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
    "{word} wants the Acme budget cut by {number}k",
    "saw {word} with Quillon and Atlas again",
    "{word} no longer owns Atlas.",
    "that move was wrong, {word}",
    "Acme的预算改成{number}万。问 {word}。",
]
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


def begin(services):
    rooms = [room(channel, who, at=when(-1)) for channel, who in [(PAIR, ANN), (ANN_DM, ANN), (BOB_DM, BOB)]]
    joined = {"type": "join", "channel": PAIR, "person": BOB, "at": when(BOB_JOINS - 0.5)}
    shared = {"type": "share", "source": GUEST, "target": BOB_DM}
    wishes = [{"type": "subscribe", "channel": channel, "at": when(-1)} for channel in WRITERS]
    chat.ingest(services, [*workspace([ANN, BOB, CAT], ALL), *rooms, joined, shared, *wishes])


def live(services, seed):
    chance, acts = random.Random(seed), []
    begin(services)
    for step in range(STEPS):
        channel = chance.choice(list(WRITERS))
        author = ANN if channel == PAIR and step < BOB_JOINS else chance.choice(WRITERS[channel])
        word, kind = f"zq{chr(97 + step // 26)}{chr(97 + step % 26)}x", chance.random()
        facts = recall(services, channel=channel, speaker=author, limit=100)
        if kind < 0.2 and facts:
            fact, action = chance.choice(facts), chance.choice(["forget", "retract", "pin"])
            event = {"type": "ruling", "action": action, "fact": fact.id, **fact.sources[0].model_dump()}
            event |= {"reason": word, "author": author, "within": channel, "at": when(step)}
        elif kind < 0.3:
            fact = {"subject": chance.choice(["Acme", ANN]), "attribute": "contact", "value": word}
            event = said(channel, author, word, when(step), id=str(step), fact=fact)
        else:
            text = chance.choice(SENTENCES).format(word=word.title(), number=100 + step)
            event = said(channel, author, text, when(step), id=str(step))
        chat.ingest(services, [event])
        acts.append(Act(step, channel, author, word, [event]))
    return acts


def may_see(standpoint, act):
    return act.step >= READS[standpoint].get(act.channel, STEPS)


def facts_seen(services, channel, speaker):
    here = {"channel": channel, "speaker": speaker}
    facts = recall(services, archived=True, limit=100, **here)
    return {
        "facts": facts,
        "histories": [history(services, fact.id, **here) for fact in facts],
        "conflicts": conflicts(services, **here),
        "subjects": entities.known_entities(services, **here),
        "cards": [entities.card(services, name, **here) for name in (None, "Acme", "Atlas", "Ann", BOB)],
        "then": entities.card(services, "Acme", as_of=when(BOB_JOINS - 1), **here),
        "graph": entities.graph(services, "Atlas", **here),
    }


def words_seen(services, channel, speaker, acts):
    here = {"channel": channel, "speaker": speaker}
    cited = [Source(channel=act.channel, id=str(act.step)) for act in acts[::2]]
    seen = [facts_seen(services, channel, speaker), originals(services, cited, around=3, **here)]
    for text in QUESTIONS:
        seen += [chat.context(services, text=text, as_of=as_of, **here) for as_of in (None, when(BOB_JOINS - 1))]
        seen += [messages.search(services, text, **here), recall(services, text, **here)]
    always = {"since": START - timedelta(days=1), **here}
    seen += [catchup.catch_up(services, budget=5000, **always), catchup.conversations(services, limit=200, **always)]
    seen += [messages.browse(services, limit=200, **always), chat.context(services, text="what did I miss?", **here)]
    for command in ("me", "why"):
        seen.append(commands.run(services, PendingReply(id="", direct=False, command=command, **here)))
    return set(WORD.findall(str(seen).lower()))


def answer_in_each_room(services):
    """A bot that repeats its whole context."""
    for number, (channel, speaker) in enumerate(READS):
        context = chat.context(services, channel=channel, speaker=speaker, text=QUESTIONS[number % 2])
        reply = said(channel, "slack:bot", context.text, when(STEPS), role="assistant", decision=context.decision)
        chat.ingest(services, [reply])


@pytest.mark.parametrize("seed", [1, 2])
def test_no_path_shows_a_word_that_is_hidden_edited_out_or_erased(data, seed):
    with opened(data) as services:
        acts = live(services, seed)
        for notice in notices.notices(services, limit=1000):
            [standpoint] = [each for each in READS if each[0] == notice.channel]
            assert set(WORD.findall(notice.text.lower())) <= {act.word for act in acts if may_see(standpoint, act)}
        compaction.compact(services, START + timedelta(days=STEPS // 2 * (seed % 3)))
        edited = [act for act in acts[::4] if act.events[0]["type"] == "message"]
        chat.ingest(
            services, [{"type": "edit", "channel": a.channel, "id": str(a.step), "text": "oops"} for a in edited]
        )
        answer_in_each_room(services)
        for standpoint in READS:
            allowed = {act.word for act in acts if may_see(standpoint, act) and act not in edited}
            assert set() < words_seen(services, *standpoint, acts) <= allowed

        message = next(act for act in acts if act.channel == ALL and act.events[0]["type"] == "message")
        for erased, is_gone in [
            ({"channel": ALL, "id": str(message.step)}, lambda act: act is message),
            ({"channel": PAIR}, lambda act: act.channel == PAIR),
            ({"person": ANN}, lambda act: act.author == ANN),
        ]:
            erasure.erase(services, **erased)
            export.export(services, data / "export.jsonl")
            assert not traces(data, [act.word for act in acts if is_gone(act)])
            (data / "export.jsonl").unlink()
        assert traces(data, [act.word for act in acts if act.channel == GUEST])


@pytest.mark.parametrize("seed", range(3))
def test_facts_look_the_same_as_if_what_is_hidden_had_never_been_said(tmp_path, seed):
    standpoint = [(ALL, CAT), (BOB_DM, BOB), (GUEST, ZED)][seed % 3]
    with opened(tmp_path / "whole") as whole, opened(tmp_path / "part") as part:
        begin(part)
        for act in live(whole, seed):
            chat.ingest(part, act.events if may_see(standpoint, act) else [])

        assert without_salience(facts_seen(whole, *standpoint)) == without_salience(facts_seen(part, *standpoint))


def without_salience(views):
    """It fades between two readings."""
    return re.sub(r"salience=[\d.]+", "", str(views)).split("Fact(")
