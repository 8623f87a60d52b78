"""Chooses what goes into each kind of report, and turns it into masked, cited entries."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute import clock, models
from memroute.catchup.commitments import Promise, find_promises
from memroute.catchup.conversations import Conversation, Passage, Transcript, group_by_topic, mentions
from memroute.catchup.experts import ExpertAnswer, find_experts
from memroute.catchup.layout import Entry, ReportLine, title_of, wording
from memroute.catchup.request import ReportKind, is_request
from memroute.catchup.selection import MessageFilter, latest, select
from memroute.clock import BEGINNING, DAY, END, MINUTE
from memroute.compaction.keypoints import SourceMessage, pick_keypoints
from memroute.events import Language
from memroute.facts.viewer import is_alone_in
from memroute.router.name_resolution import name_search_term, visible_names
from memroute.router.prompt import one_line, plain_name
from memroute.store import names
from memroute.store.batches import in_batches
from memroute.store.messages import StoredMessage
from memroute.text import lexicon, speech_acts
from memroute.text.parts import web_link
from memroute.text.tokens import Trait

MOST_MESSAGES = 20_000  # read for one report; of a longer period, it covers the end and says so
_USUAL_PERIOD, _LONG_PERIOD = 7 * DAY, 30 * DAY
_JUST_NOW = 30 * MINUTE  # what the speaker said this recently does not count as the time when they last spoke
_TOKENS_PER_ENTRY = 18  # about the least that one takes
_FEWEST_READ, _MOST_READ = 30, 1000  # conversations
_READ_FOR_EXPERTS = 150
_CROWDED = 8  # messages; a topic may hold another conversation for each so many
_WORTH_A_LINE = 4  # words of substance
_MOST_KEY_POINTS = 5
_LONGEST_QUOTATION = 600
_MOST_PARTICIPANTS, _MOST_EXAMPLES = 20, 3
# Stored terms that make it worth reading a message to see whether it announces a decision.
_DECISION_TERMS = frozenset(
    {*map(lexicon.stem, ("decided", "decision", "agreed", "approved", "postponed", "cancelled", "signed", "policy"))}
    | {"决定", "敲定", "批准", "改成", "改为", "改到", "推迟", "延期", "取消"}
)


class ReportDraft(NamedTuple):
    """A report before it is fitted to a budget. It no longer needs the store, except for each entry's `more`."""

    kind: ReportKind
    entries: list[Entry]  # best first
    total: int  # with those that were counted and not read
    since: int = BEGINNING
    until: int = END
    counted: Sequence[StoredMessage] = ()  # one message of each channel that the totals draw on
    has_channel: bool = True  # False if a channel was named that is hidden or does not exist


@dataclass
class Reporter:
    """Drafts reports for one audience, within one transaction."""

    transcript: Transcript
    language: Language
    zone: ZoneInfo
    _person_by_name: dict[str, frozenset[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._reader = self.transcript.reader
        self._say = partial(wording, language=self.language)

    def catch_up(self, wanted: MessageFilter, budget: int) -> ReportDraft:
        """Draft a catch-up. By default it starts when the speaker last spoke; for a person or subject, a month ago."""
        is_broad = not (wanted.authors or wanted.subject)
        wanted = self._outside_own_chat(wanted)
        if wanted.since == BEGINNING and is_broad and wanted.until == END:
            wanted = replace(wanted, since=self._last_spoke(wanted))
        wanted, found = self._period(wanted, _USUAL_PERIOD if is_broad else _LONG_PERIOD)
        topics = {
            topic: said
            for topic, said in group_by_topic(found).items()
            if any(not m.assistant and (m.traits & Trait.SUBSTANCE.value or m.size > 20) for m in said)
        }
        own_names = self._own_names()
        terms = {f" {term} " for name in own_names for part in name.split() if (term := name_search_term(part.lower()))}
        # Texts are read only for the likeliest conversations, since the rest may lie in the cold store.
        likeliest = sorted(topics, key=lambda topic: -self._likely_importance(topics[topic], terms))
        likeliest = likeliest[: min(max(budget // _TOKENS_PER_ENTRY, _FEWEST_READ), _MOST_READ)]
        read = self.transcript.read(likeliest)
        scored = [self._news(each, topics[each.messages[0].topic], wanted, own_names) for each in read]
        entries = [entry for _, entry in sorted(scored, key=lambda pair: -pair[0])]
        entries = [e for e in entries if e.matters or speech_acts.substance(e.lines[0].quotation.text) >= 2]
        total = len(topics) - len(likeliest) + len(read)
        return ReportDraft("catch_up", entries, total, wanted.since, wanted.until, _one_per_channel(found))

    def conversations(
        self, wanted: MessageFilter, state: models.ConversationState | None, limit: int
    ) -> list[tuple[StoredMessage, models.ConversationRecord]]:
        """The conversations, the most recently active first, each with its opening message."""
        found = (each for each in self._latest_conversations(wanted, limit) if state in (None, each.state))
        return [(each.messages[0], self._conversation(each)) for each in islice(found, limit)]

    def open_questions(self, wanted: MessageFilter, limit: int) -> ReportDraft:
        """Draft the list of unanswered questions, newest first."""
        wanted, found = self._period(self._outside_own_chat(wanted), _USUAL_PERIOD)
        keys, asked = {message.key for message in found}, []
        topics = [topic for topic, said in group_by_topic(found).items() if _may_end_open(said)]
        for batch in in_batches(topics[::-1][:_MOST_READ], 100):
            read = self.transcript.read(batch)
            asked += [(q, each) for each in read if (q := each.open_question) and q.message.key in keys]
        asked.sort(key=lambda pair: pair[0].message.at)
        # If someone kept repeating a question, keep only the last time.
        asked = list({(q.message.author, q.message.terms): (q, each) for q, each in asked}.values())
        asked.sort(key=lambda pair: -pair[0].message.at)
        entries = [
            Entry(self._conversation(each), [self._line(question)], self._place(question.message))
            for question, each in asked[:limit]
        ]
        counted = _one_per_channel([question.message for question, _ in asked])
        return ReportDraft("open_questions", entries, len(asked), wanted.since, wanted.until, counted)

    def commitments(self, wanted: MessageFilter, limit: int) -> ReportDraft:
        """Draft the list of promises: those not reported done first, and then the newest."""
        wanted, found = self._period(wanted, _LONG_PERIOD)
        promises = sorted(find_promises(self.transcript, found, self.zone), key=lambda promise: promise.is_done)
        counted = _one_per_channel([promise.passage.message for promise in promises])
        entries = list(map(self._commitment, promises[:limit]))
        return ReportDraft("commitments", entries, len(promises), wanted.since, wanted.until, counted)

    def experts(self, wanted: MessageFilter, limit: int, least_answers: int = 1) -> ReportDraft:
        """Draft the list of those who have answered questions on the subject, the best first."""
        conversations = islice(self._latest_conversations(wanted, _READ_FOR_EXPERTS), _READ_FOR_EXPERTS)
        found = find_experts(conversations, wanted.subject or (), self._reader.at)
        found = [answers for answers in found if len(answers) >= least_answers][:limit]
        counted = _one_per_channel([answer.passage.message for answers in found for answer in answers])
        return ReportDraft("experts", list(map(self._expert, found)), len(found), counted=counted)

    def _latest_conversations(self, wanted: MessageFilter, batch: int) -> Iterator[Conversation]:
        seen = set[int]()
        found = islice(select(self._reader, wanted), MOST_MESSAGES)
        topics = (m.topic for m in found if m.topic not in seen and not seen.add(m.topic))  # type: ignore[func-returns-value]
        for some in in_batches(topics, batch):
            yield from self.transcript.read(some)

    def _outside_own_chat(self, wanted: MessageFilter) -> MessageFilter:
        """The filter without the speaker's own DM, since what they told the bot is no news to them."""
        reader = self._reader
        if wanted.channels is not None or reader.channel is None:
            return wanted
        room = reader.checker.room(reader.channel)
        if not (is_alone_in(room, reader.speaker) and room.joined):
            return wanted
        return replace(wanted, channels=frozenset({*reader.scope.whole, *reader.scope.partial} - set(reader.here)))

    def _last_spoke(self, wanted: MessageFilter) -> int:
        reader = self._reader
        earlier = MessageFilter(wanted.channels, reader.speaker, reader.at - _LONG_PERIOD, reader.at - _JUST_NOW)
        for message in select(reader, earlier) if reader.speaker else ():
            if not is_request(self.transcript.prose(message)):
                return message.at + 1
        return BEGINNING

    def _period(self, wanted: MessageFilter, usual: int) -> tuple[MessageFilter, list[StoredMessage]]:
        """The filter with the start that the report really covers, and its messages, newest first."""
        if wanted.since == BEGINNING:
            wanted = replace(wanted, since=min(wanted.until, self._reader.at, self._reader.scope.until) - usual)
        found = latest(self._reader, wanted, MOST_MESSAGES)
        if len(found) == MOST_MESSAGES:
            wanted = replace(wanted, since=found[-1].at)
        if not (wanted.authors or wanted.subject) and wanted.until > self._reader.at:
            self.transcript.cache_timelines(found)
        return wanted, found

    def _own_names(self) -> set[str]:
        reader = self._reader
        return {name.label for name in visible_names(reader, names.usages_of(reader.connection, reader.speaker))}

    def _likely_importance(self, said: Sequence[StoredMessage], own_terms: set[str]) -> float:
        """How likely a conversation is to matter, judged without its text."""
        terms = "".join([message.terms for message in said])
        return (
            self._liveliness(said)
            + 4 * any(term in terms for term in own_terms)
            + 2 * (not _DECISION_TERMS.isdisjoint(terms.split()))
            + (len(said) < 3 and bool(said[0].traits & Trait.QUESTION.value))
        )

    def _liveliness(self, said: Sequence[StoredMessage]) -> float:
        people = {message.author for message in said if not message.assistant}
        words = sum(min(message.size, 200) for message in said if not message.assistant)
        is_own, is_here = not people.isdisjoint(self._reader.speaker), said[0].channel in self._reader.here
        return math.log(len(said)) + math.log(len(people)) / 2 + math.log1p(words / 100) / 2 + is_own + is_here / 2

    def _news(
        self, conversation: Conversation, new: Sequence[StoredMessage], wanted: MessageFilter, own_names: set[str]
    ) -> tuple[float, Entry]:
        """A conversation's entry in a catch-up, and how much it matters. `new` are its messages that were asked for."""
        keys = {message.key for message in new}
        in_period = [m for m in conversation.read if wanted.since <= m.at < wanted.until and not m.assistant]
        decisions = [each for each in conversation.decisions if each.message in in_period]
        mention = self._mention(conversation, in_period, own_names)
        value = self._conversation(conversation, mention)
        opening, question = conversation.question or conversation.title, conversation.open_question
        assert opening is not None
        marks = [self._say(value.state)] if value.state else []
        marks += [self._say("messages", count=value.messages)] * (value.messages >= 5)
        lines = [self._line(opening, *marks)]

        def add(passage: Passage | None, mark: str | None = None, *, is_essential: bool = False) -> None:
            if passage is None:
                return
            marks = [self._say(mark)] if mark else []
            same = (x for x in lines if x.message == passage.message and passage.text[:30] in x.quotation.text[:80])
            if line := next(same, None):
                line.marks = list(dict.fromkeys([*line.marks, *marks]))
                line.is_essential |= is_essential
            else:
                lines.append(replace(self._line(passage, *marks), is_essential=is_essential))

        add(mention, "mention", is_essential=True)
        for place, decision in enumerate(reversed(decisions)):
            add(decision, "decision", is_essential=not place)
        add(question, "open", is_essential=True)
        if opening.message.key not in keys:  # it began earlier, or with someone or something else
            said = (Passage(m, body.partition("\n")[0]) for m in conversation.read if (body := conversation.body(m)))
            news = [passage for passage in said if passage.message.key in keys]
            outcome = conversation.outcome if conversation.outcome and conversation.outcome.message in new else None
            fullest = max(news, key=lambda passage: min(speech_acts.substance(passage.text), 8), default=None)
            add(outcome or fullest, is_essential=not any(line.message.key in keys for line in lines))
        for asked in conversation.further_questions:
            if asked.message in in_period and asked != question:
                add(asked, "also_asked", is_essential=len(new) >= _CROWDED and len(lines) <= len(new) // _CROWDED)
        add(conversation.outcome)
        for message in filter(self.transcript.states_fact, in_period):
            add(Passage(message, conversation.body(message).partition("\n")[0]) if conversation.body(message) else None)
        score = self._liveliness(new) + 4 * bool(mention) + 2.5 * bool(decisions) + 1.2 * bool(question)
        is_exchange = len(new) >= 3 and len(value.participants) > 1
        is_news = mention or decisions or question or any(map(self.transcript.states_fact, in_period))
        matters = bool(is_exchange or is_news or wanted.authors or wanted.subject)
        more = partial(self._key_points, conversation, in_period)
        return score, Entry(value, lines, self._place(opening.message), matters, more=more)

    def _mention(self, conversation: Conversation, said: Sequence[StoredMessage], names: set[str]) -> Passage | None:
        """The last message that names the speaker, unless they have spoken there since."""
        for message in reversed(said) if names else ():
            if message.author in self._reader.speaker:
                break
            for line in self.transcript.prose(message).splitlines():
                if any(mentions(line, name) for name in names):
                    return Passage(message, line.strip())
        return None

    def _key_points(self, conversation: Conversation, said: Sequence[StoredMessage]) -> list[ReportLine]:
        by_key = {message.key: message for message in said[-24:]}
        block = [SourceMessage(m.key, m.name, conversation.body(m), False, m.previous) for m in by_key.values()]
        points = pick_keypoints(block) if len(block) > 1 and conversation.state != "resolved" else []
        points = [p for p in points if p.kind != "question" and speech_acts.substance(p.text) >= _WORTH_A_LINE]
        return [self._line(Passage(by_key[point.message], point.text)) for point in points[-_MOST_KEY_POINTS:]]

    def _conversation(self, conversation: Conversation, mention: Passage | None = None) -> models.ConversationRecord:
        title, said = conversation.title, conversation.messages
        assert title is not None
        opening, room = self._quotation(title), self._reader.checker.room(title.message.channel)
        people = {message.author: message for message in said if not message.assistant}
        return models.ConversationRecord(
            channel=room.address,
            channel_name=room.name,
            topic=title.message.topic,
            title=title_of(opening.text),
            state=conversation.state,
            opening=opening,
            outcome=conversation.outcome and self._quotation(conversation.outcome),
            decisions=list(map(self._quotation, conversation.decisions)),
            open_question=conversation.open_question and self._quotation(conversation.open_question),
            further_questions=list(map(self._quotation, conversation.further_questions)),
            mention=mention and self._quotation(mention),
            participants=list(map(self._speaker, islice(people.values(), _MOST_PARTICIPANTS))),
            messages=len(said),
            first_at=clock.to_datetime(said[0].at),
            last_at=clock.to_datetime(said[-1].at),
        )

    def _commitment(self, promise: Promise) -> Entry:
        due = promise.due and promise.due.date()
        marks = [self._say("due", day=f"{due:%m-%d}")] if due else []
        lines = [self._line(promise.passage, *marks, self._say("done" if promise.is_done else "not_done"))]
        request = promise.request and replace(self._line(promise.request, self._say("request")), is_essential=True)
        report = promise.report and self._line(promise.report, self._say("done"))
        value = models.Commitment(
            promise=lines[0].quotation,
            request=request.quotation if request else None,
            due=due,
            done=promise.is_done,
            report=report.quotation if report else None,
        )
        return Entry(value, [*lines, *filter(None, (request, report))], self._place(promise.passage.message))

    def _expert(self, answers: Sequence[ExpertAnswer]) -> Entry:
        best, *others = (answer.passage for answer in answers[:_MOST_EXAMPLES])
        lines = [self._line(best, self._say("answers", count=len(answers))), *map(self._line, others)]
        value = models.Expert(
            person=best.message.author,
            name=lines[0].quotation.speaker,
            answers=len(answers),
            resolved=sum(answer.has_helped for answer in answers),
            last_at=clock.to_datetime(max(answer.passage.message.at for answer in answers)),
            examples=[line.quotation for line in lines],
        )
        asked = answers[0].conversation.question or answers[0].conversation.title
        assert asked is not None
        return Entry(value, [lines[0], self._line(asked, self._say("request"))], self._place(best.message))

    def _line(self, passage: Passage, *marks: str) -> ReportLine:
        return ReportLine(passage.message, self._quotation(passage), marks)

    def _quotation(self, passage: Passage) -> models.Quotation:
        message = passage.message
        text = one_line(self._reader.masker.mask(self.transcript.in_full(passage), message))
        return models.Quotation(
            text=text[:_LONGEST_QUOTATION] + "…" * (len(text) > _LONGEST_QUOTATION),
            channel=self._reader.checker.room(message.channel).address,
            id=message.id,
            url=web_link(message.url),
            author=message.author,
            speaker=self._speaker(message),
            at=clock.to_datetime(message.at),
            superseded=self.transcript.is_outdated(passage),
        )

    def _speaker(self, message: StoredMessage) -> str:
        """The author's name. Anybody can take a display name, so a second person with it gets their identity too."""
        name, identity = plain_name(message.name), plain_name(message.author)
        if message.assistant:
            return f"{name} (bot)".strip()
        person = self._person_by_name.setdefault(name.casefold(), self._reader.checker.person(message.author))
        return (name if message.author in person else f"{name} ({identity})") if name else identity

    def _place(self, message: StoredMessage) -> str:
        room = self._reader.checker.room(message.channel)
        platform, _, id = (room.successor or room).address.partition(":")
        return f"{plain_name(platform)} #{plain_name((room.present.name or '').lstrip('#')) or plain_name(id)}"


def _may_end_open(said: Sequence[StoredMessage]) -> bool:
    """Whether a topic could hold an unanswered question, judged without its text."""
    return (
        len({message.author for message in said}) < 3 or bool(said[-1].traits & Trait.QUESTION.value) or len(said) < 5
    )


def _one_per_channel(found: Sequence[StoredMessage]) -> list[StoredMessage]:
    return list({message.channel: message for message in found}.values())
