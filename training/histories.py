"""The histories and questions that the router is fitted on. training/README.md names the data sets."""

import gzip
import json
import random
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import team_chats
from topic_logs import read_logs

from memroute.text import lexicon
from memroute.text.analysis import analyse

SMALL_TALK = Path(__file__).with_name("small_talk.txt")
CHANGES, CASES_PER_CHAT, PLANTED_DAYS = Path(__file__).with_name("changes.txt"), 5, 45
MOVES_ON, STANDS_ALONE = 0.4, 45  # the chance that a message of more bytes than this is in another channel
HOSTS_COMPARED = 6
PACES = ("between talk", "amid talk", "slow")
# Their licences let these set a few constants, but not train the networks.
CONSTANTS_ONLY = ("locomo", "memdaily")
HELD_OUT = (
    "en-clinic",
    "en-logistics",
    "zh-school",
)  # nothing is fitted to these; tests hold a floor under their recall
FOLDS = 3
SESSIONS_THINNED = 10  # of LongMemEval's sessions without an answer, only one in so many is embedded
IRC_LOGS, IRC_HISTORIES = 48, 4
BACKGROUND_CHANNELS, BACKGROUND_DAYS = 20, 45
END = datetime(2026, 7, 1, tzinfo=UTC)

MessageId = tuple[str, str]  # a message's channel and id


@dataclass(frozen=True)
class Question:
    text: str
    speaker: str
    at: datetime
    # Each entry is one thing that a good answer needs, as the messages of which any one gives it.
    evidence: tuple[frozenset[MessageId], ...] = ()
    kind: str = ""
    answer: str = ""
    earlier: str = ""  # the question that a follow-up follows
    as_of: datetime | None = None
    beside: frozenset[str] = frozenset()  # channels of other histories that may be read too


@dataclass
class History:
    source: str
    name: str  # histories of one name stay on one side of every split
    messages: list[dict[str, Any]] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)

    def person(self, name: str) -> str:
        return f"chat:{self.source}/{self.name}/{name.encode().hex()}"

    def say(self, room: object, name: str, text: str, at: datetime, role: str = "user") -> MessageId:
        channel, id = f"chat:{self.source}/{self.name}/{room}", str(len(self.messages))
        fields = {"channel": channel, "id": id, "author": self.person(name), "name": name, "text": text}
        self.messages.append({"type": "message", **fields, "at": at.replace(tzinfo=UTC), "role": role})
        return channel, id

    def ask(self, name: str, text: str, at: datetime, evidence: Sequence[MessageId], **more: Any) -> None:
        if evidence:
            self.questions.append(Question(text, self.person(name), at.replace(tzinfo=UTC), _each(evidence), **more))

    @property
    def channels(self) -> frozenset[str]:
        return frozenset(message["channel"] for message in self.messages)


def fold_of(history: History) -> int:
    digits = "".join(filter(str.isdigit, history.name))
    return (int(digits) if digits else zlib.crc32(history.name.encode())) % FOLDS


def trainable(items: Sequence) -> list:
    """Those histories or samples whose licence lets them train a model."""
    return [item for item in items if item.source not in CONSTANTS_ONLY]


def _each(places: Sequence[MessageId]) -> tuple[frozenset[MessageId], ...]:
    return tuple(frozenset([place]) for place in dict.fromkeys(places))


def read_json(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def chats(held_out: bool = False) -> Iterator[History]:
    for chat in team_chats.load_all():
        if (chat.name in HELD_OUT) == held_out:
            history = History("chats", chat.name, [each.model_dump(exclude_unset=True) for each in chat.messages])
            history.messages = [{"type": "message", **message} for message in history.messages]
            for each in chat.questions:
                earlier = each.previous.text if each.previous else ""
                history.questions.append(
                    Question(each.text, each.speaker, each.at, _each(each.evidence), each.kind, each.answer, earlier)
                )
            yield history


def buried(own: Sequence[History], others: Sequence[History]) -> Iterator[History]:
    """The team chats again, in one large workspace: in the same weeks as each other, and as much unrelated talk."""
    chance, talk = random.Random(0), [message for history in others for message in history.messages]
    backgrounds = {"en": History("buried", "background-en"), "zh": History("buried", "background-zh")}
    for language, background in backgrounds.items():
        lines = [message for message in talk if _language(message["text"]) == language]
        for number, message in enumerate(lines):
            room, share = divmod(number * BACKGROUND_CHANNELS / len(lines), 1)
            background.say(int(room), message["name"], message["text"], END - timedelta(BACKGROUND_DAYS * (1 - share)))
        yield background
    copies = [_moved(history) for history in own]
    everywhere = {language: background.channels for language, background in backgrounds.items()}
    strangers = [message["author"] for background in backgrounds.values() for message in background.messages]
    for copy in copies:
        beside = everywhere["en"] if copy.name.startswith("en") else everywhere["zh"]
        if copy.name.startswith("mix"):
            beside |= everywhere["en"]
        beside = beside.union(*(other.channels for other in chance.sample(copies, min(2, len(copies)))))
        asked, copy.questions = copy.questions, []
        for question in asked:
            # People also ask about what happens far from where they talk, and newcomers have talked nowhere.
            for speaker in (question.speaker, chance.choice([question.speaker, chance.choice(strangers), "chat:new"])):
                copy.questions.append(replace(question, speaker=speaker, beside=beside))
        copy.questions = list(dict.fromkeys(copy.questions))
        yield copy


def _moved(history: History) -> History:
    def place(channel: str) -> str:
        return channel.replace("chat:", "chat:buried/")

    shift = timedelta((END - max(message["at"] for message in history.messages)).days)
    messages = [
        each | {"channel": place(each["channel"]), "author": place(each["author"]), "at": each["at"] + shift}
        for each in history.messages
    ]
    questions = [
        replace(
            question,
            speaker=place(question.speaker),
            at=question.at + shift,
            evidence=_each([(place(channel), id) for group in question.evidence for channel, id in group]),
        )
        for question in history.questions
        if question.kind != "period"
    ]
    return History("buried", history.name, messages, questions)


def spread(own: Sequence[History]) -> Iterator[History]:
    """The team chats again, as a slower team has them: with no threads, and often going on in another channel."""
    chance = random.Random(0)
    for original in own:
        history, places = History("spread", original.name), {}
        rooms, last = sorted(original.channels), {}  # by channel: its last message's time, and the copy's room and time
        for message in sorted(original.messages, key=lambda message: message["at"]):
            channel, at = message["channel"], message["at"]
            was_at, room, copy_at = last.get(channel, (at - timedelta(1), 0, at))
            if at - was_at > timedelta(minutes=30):
                room, copy_at = rooms.index(channel), at
            elif chance.random() < MOVES_ON and len(message["text"].encode()) > STANDS_ALONE:
                room, copy_at = chance.randrange(len(rooms)), copy_at + timedelta(minutes=240 ** chance.uniform(0.4, 1))
            else:
                copy_at += timedelta(minutes=60 ** chance.random())
            last[channel] = at, room, copy_at
            places[channel, message["id"]] = history.say(room, message["name"], message["text"], copy_at)
        history.messages.sort(key=lambda message: message["at"])
        names = {message["author"]: message["name"] for message in original.messages}
        for question in original.questions:
            if question.evidence:
                evidence = [places[place] for group in question.evidence for place in group]
                more = {"kind": question.kind, "earlier": question.earlier}
                history.ask(names[question.speaker], question.text, question.at + timedelta(1), evidence, **more)
        yield history


def changes(hosts: Sequence[History]) -> Iterator[History]:
    """Things that change, or only seem to. Each case is planted in several team chats, a few cases to a chat.

    The chats differ in pace and in who speaks, so that a planted message does not stand out by those alone.
    """
    chance = random.Random(0)
    lines = [line for line in CHANGES.read_text(encoding="utf-8").splitlines() if not line.startswith(";")]
    for language in ("en", "zh"):
        cases = [line.split(" | ") for line in lines if _language(line) == language]
        groups = len(cases) // CASES_PER_CHAT
        for number in range(groups):
            chosen = chance.sample([host for host in hosts if host.name.startswith(f"{language}-")], len(PACES))
            for pace, host in zip(PACES, chosen, strict=True):
                yield _planted(f"{language}-changes{number}", pace, host, cases[number::groups], chance)


def _planted(name: str, pace: str, host: History, cases: Sequence[list[str]], chance: random.Random) -> History:
    history, start = History("changes", name), END - timedelta(PLANTED_DAYS)
    rooms = {channel: f"{pace}/{number}" for number, channel in enumerate(sorted(host.channels))}
    shift = start - min(message["at"] for message in host.messages)
    for number, message in enumerate(host.messages):
        evenly = start + timedelta(PLANTED_DAYS * number / len(host.messages))
        at = evenly if pace == "slow" else message["at"] + shift
        history.say(rooms[message["channel"]], message["name"], message["text"], at)
    talk, asked = list(history.messages), []
    for question, *messages in cases:
        home, away = chance.sample(sorted(rooms.values()), 2)
        at, evidence, speakers = start + timedelta(10 * chance.random()), [], {}
        for message in messages:
            marked, text = message.split(": ", 1)
            room, speaker = away if "@" in marked else home, marked.lstrip("*@+")
            if "+" in marked:
                at += timedelta(minutes=1 + 10 * chance.random())
            else:
                at += timedelta(0.2 + (4 if pace == "amid talk" else 14) * chance.random())
            if pace == "amid talk":
                later = (each["at"] for each in talk if each["at"] >= at and each["channel"].endswith(room))
                at = at if "+" in marked else next(later, at) + timedelta(seconds=5)
                if speaker not in question:
                    speaker = speakers.setdefault(speaker, chance.choice(talk)["name"])
            place = history.say(room, speaker, text, at)
            evidence += [place] * marked.startswith("*")
        asked.append((question, evidence))
    history.messages.sort(key=lambda message: message["at"])
    for question, evidence in asked:
        end = history.messages[-1]["at"] + timedelta(1)
        history.ask(chance.choice(talk)["name"], question, end, evidence, kind="update")
    return history


def _language(text: str) -> str:
    return "zh" if re.search("[\u4e00-\u9fff]", text) else "en"


def irc(data: Path, split: str = "train") -> Iterator[History]:
    """Somebody asks again what once opened a conversation, in the same words or in some of them."""
    logs, chance = read_logs(data / "irc" / split), random.Random(0)
    logs = chance.sample(logs, min(IRC_LOGS, len(logs)))
    for number in range(IRC_HISTORIES):
        history = History("irc", f"irc{number}")
        for day, log in enumerate(logs[number::IRC_HISTORIES]):
            start, first = END + timedelta(day - 30), min(line.number for line in log.lines if line.annotated)
            said = {
                line.number: history.say(day, line.nick, line.text, start + timedelta(seconds=line.seconds))
                for line in log.lines
                if line.number >= first - 50
            }
            for opener, *rest in log.conversations():
                telling = [line for line in rest if len(analyse(line.text).terms) >= 3]
                answers = sum(line.nick != opener.nick for line in telling)
                if not opener.parents and len(analyse(opener.text).terms) >= 5 and 1 <= answers <= 12:
                    kept = chance.choice([1, 1, 0.6])
                    text = " ".join(word for word in opener.text.split() if chance.random() < kept)
                    history.ask("Asker", text, END, [said[line.number] for line in (opener, *telling)])
        yield history


def longmemeval(data: Path, thinned: int = SESSIONS_THINNED) -> Iterator[History]:
    def when(text: str) -> datetime:
        return datetime.strptime(f"{text} +0000", "%Y/%m/%d (%a) %H:%M %z")

    for item in read_json(data / "longmemeval.json.gz"):
        history, evidence = History("longmemeval", item["question_id"]), []
        sessions = sorted(zip(map(when, item["haystack_dates"]), item["haystack_sessions"], strict=True), key=_first)
        for number, (start, turns) in enumerate(sessions):
            if number % thinned and not any(turn.get("has_answer") for turn in turns):
                continue
            for turn in turns:
                place = history.say(number % 3, turn["role"].title(), turn["content"], start, turn["role"])
                evidence += [place] * bool(turn.get("has_answer"))
        at = max(when(item["question_date"]), sessions[-1][0])
        history.ask("User", item["question"], at, evidence, answer=str(item["answer"]))
        yield history


def _first(pair: tuple[Any, ...]) -> Any:
    return pair[0]


def unrelated_tasks(data: Path) -> list[str]:
    """Messages that no other history answers: our own, and the openings of LongMemEval's sessions."""
    items = read_json(data / "longmemeval.json.gz")
    openings = {turns[0]["content"] for item in items for turns in item["haystack_sessions"] if turns}
    return SMALL_TALK.read_text(encoding="utf-8").splitlines() + random.Random(0).sample(sorted(openings), 600)


def gatemem(data: Path) -> Iterator[History]:
    for number, episode in enumerate(read_json(data / "gatemem.json.gz")):
        history, said = History("gatemem", f"gatemem{number}"), {}
        for turn, (id, name, text) in enumerate(episode["turns"]):
            at = END + timedelta(hours=6 * (turn // 8), minutes=3 * (turn % 8))
            said[id] = history.say(turn // 8 % 3, name, text, at), text, at
        for after, name, text, values in episode["questions"]:
            until = said[after][2]
            holders = (
                frozenset(place for place, words, at in said.values() if at <= until and _gives(words, value))
                for value in values
            )
            if evidence := tuple(filter(None, holders)):
                at, answer = until + timedelta(hours=4), "; ".join(values)
                asked = Question(text, history.person(name), at, evidence, "update", answer, as_of=until)
                history.questions.append(asked)
        yield history


def _gives(text: str, value: str) -> bool:
    """GateMem gives a value as plain text or as a pattern."""
    return value.lower() in text.lower() or bool(re.search(value, text, re.IGNORECASE))


def lifebench(data: Path) -> Iterator[History]:
    """One person's year of texts in each language, asked about in both."""
    for number, life in enumerate(read_json(data / "lifebench.json.gz")):
        for written in ("en", "zh"):
            history, me, said = History(f"lifebench-{written}", f"life{number}"), life[written]["name"], {}
            for id, at, contact, is_mine, text in sorted(life[written]["records"], key=lambda record: record[1]):
                room = (contact or me).encode().hex()
                said[id] = history.say(room, me if is_mine else contact, text, datetime.fromisoformat(at))
            for asked in ("en", "zh"):
                for text, ids in life[asked]["questions"][:: 1 if asked == written else 2]:
                    evidence = [said[id] for id in ids if id in said]
                    history.ask(me, text, datetime(2026, 1, 2, tzinfo=UTC), evidence, kind="cross" * (asked != written))
            yield history


def locomo(data: Path) -> Iterator[History]:
    for count, sample in enumerate(read_json(data / "locomo.json")):
        history, chat, said = History("locomo", f"locomo{count}"), sample["conversation"], {}
        for number, key in enumerate(key for key in chat if re.fullmatch(r"session_\d+", key)):
            start = datetime.strptime(f"{chat[f'{key}_date_time']} +0000", "%I:%M %p on %d %B, %Y %z")
            for place, turn in enumerate(chat[key]):
                text = turn["text"] + (f" [photo: {turn['blip_caption']}]" if turn.get("blip_caption") else "")
                said[turn["dia_id"]] = history.say(number % 3, turn["speaker"], text, start + timedelta(minutes=place))
        end = max(message["at"] for message in history.messages) + timedelta(1)
        for item in sample["qa"]:
            if "answer" in item and item["category"] != 5:  # that category has no answer in the history
                ids = re.findall(r"D\d+:\d+", " ".join(item["evidence"]))
                history.ask(
                    "Asker", item["question"], end, [said[id] for id in ids if id in said], answer=str(item["answer"])
                )
        yield history


def memdaily(data: Path) -> Iterator[History]:
    def when(text: str) -> datetime:
        return datetime(*map(int, re.findall(r"\d+", text)), tzinfo=UTC)

    for number, item in enumerate(read_json(data / "memdaily.json")):
        history = History("memdaily", f"memdaily{number}")
        said = {
            m["mid"]: history.say(m["mid"] % 3, "用户", m["message"], when(m["time"])) for m in item["message_list"]
        }
        for asked in item["question_list"]:
            evidence = [said[id] for id in asked["target_step_id"]]
            history.ask("用户", asked["question"], when(asked["time"]), evidence, answer=str(asked["answer"]))
        yield history


def read_all(data: Path, leave_out: int | None = None) -> list[History]:
    """`leave_out` is a fold of the public sets with questions, on which benchmarks/ then scores the fit."""
    own, rooms = list(chats()), list(irc(data))
    teams, lives, personal, pairs, days = (
        [history for history in read(data) if fold_of(history) != leave_out]
        for read in (gatemem, lifebench, longmemeval, locomo, memdaily)
    )
    chance = random.Random(0)
    for history in own:
        history.questions += _two_at_once(history.questions, chance)
    large = list(buried(own, [*rooms, *teams[::2], *lives]))
    words = {each.name: {term for message in each.messages for term in analyse(message["text"]).terms} for each in own}
    for text in unrelated_tasks(data):
        language, terms = _language(text), set(analyse(text).terms)
        hosts = chance.sample([each for each in (*own, *large) if each.name.startswith(language)], HOSTS_COMPARED)
        # It is hardest to tell from a real question where it shares words with the history.
        team = max(hosts, key=lambda each: sum(map(lexicon.rarity, terms & words[each.name])))
        # Both copies are in one fold, or a model that has seen one would be trusted too much on the other.
        for host in (
            team,
            *(each for each in lives if each.source.endswith(language) and fold_of(each) == fold_of(team)),
        ):
            asked = chance.choice([question for question in host.questions if not question.earlier])
            host.questions.append(replace(asked, text=text, evidence=(), kind="unrelated"))
    return [*own, *spread(own), *changes(own), *large, *rooms, *teams, *lives, *personal, *pairs, *days]


def _two_at_once(questions: Sequence[Question], chance: random.Random) -> list[Question]:
    """People ask two things in one message, or chat before they ask."""
    real = [question for question in questions if question.evidence and not question.earlier]
    chat = [question.text for question in questions if question.kind == "smalltalk"]
    joined = []
    for first, second in zip(*(chance.sample(real, len(real) // 6) for _ in range(2)), strict=True):
        both = tuple(dict.fromkeys(first.evidence + second.evidence))
        joined.append(replace(first, text=f"{first.text.rstrip('?？')}? {second.text}", evidence=both, kind="joined"))
        lead_in = ". ".join(chance.sample(chat, 2))
        joined.append(replace(second, text=f"{lead_in}. {second.text.rstrip('?？')}?", kind="joined"))
    return joined
