"""Finds the conversation that a message continues, folds repeated messages, and counts the replies left out."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

from memroute.clock import BEGINNING, DAY, MINUTE
from memroute.index.engine import Search
from memroute.models import TopicWeights
from memroute.router.name_resolution import name_search_term
from memroute.router.prompt import MOST_COUNTED
from memroute.router.question import ParsedQuestion, following, read_question
from memroute.router.read_context import ReadContext
from memroute.store import messages, provenance
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage, chronological
from memroute.text import lexicon
from memroute.text.entities import is_entity
from memroute.text.people import aliases_of
from memroute.topics.placement import SILENCE

_WINDOW = 80
_MOST_RECENT = 30
_HALF_LIFE = 20 * MINUTE
_JUST_NOW = 15 * MINUTE
_LOOK_BACK = (4, 40)  # blocks of the speaker's: at a glance, and when they ask to resume
_WEIGHTS = {"content": 3.0, "decay": 0.8, "participation": 1.0, "heat": 0.3, "role": 0.7}
_PLACED_THERE = 0.6  # as content: the message is recorded already, and its thread or the topic model put it there
_SECOND_TOPIC_CONTENT = 0.3
_FEWEST_REPEATS, _REPEATS_WITHIN = 3, 30 * DAY
_SENT_TWICE_WITHIN = 2 * MINUTE  # two copies that are further apart may each have their own answers
_FOLLOWED_WITHIN, _LONGEST_FOLLOWED = 8, 400  # messages, and characters of one


@dataclass
class CurrentConversation:
    """The latest messages of the topic being continued, here (`recent`) or in another channel (`carried`)."""

    recent: list[StoredMessage] = field(default_factory=list)  # newest first, like `carried`
    carried: list[StoredMessage] = field(default_factory=list)
    echo: StoredMessage | None = None  # the message being answered, if the bot recorded it before asking
    topics: list[TopicWeights] = field(default_factory=list)

    @property
    def latest(self) -> list[StoredMessage]:
        """What was said before the message being answered."""
        return self.carried or [message for message in self.recent if message != self.echo]


def find_conversation(reader: ReadContext, question: ParsedQuestion, text: str) -> CurrentConversation:
    """Choose the topic that the message continues, and read its latest messages."""
    found = CurrentConversation()
    if reader.channel is None:
        return found
    latest = [
        m for key in reversed(reader.here) for m in messages.latest(reader.connection, key, reader.scope.until, _WINDOW)
    ]
    window = reader.visible(latest[:_WINDOW])
    own = next((message for message in window if message.author in reader.speaker), None)
    if own and own.size == len(said := text.encode()) and own.text == said:
        found.echo = own
    earlier = [message for message in window if message is not found.echo]
    if earlier:
        found.topics = _weigh_topics(reader, question, earlier, found.echo)
    found.recent = _messages_of(reader, [weights.topic for weights in found.topics if weights.chosen], window)
    if found.echo and found.echo not in found.recent:
        found.recent.insert(0, found.echo)
    if not question.is_pleasantry:
        found.carried = _carried_over(reader, question, found.echo)
    return found


def find_followed(
    reader: ReadContext, conversation: CurrentConversation, zone: ZoneInfo
) -> tuple[ParsedQuestion | None, StoredMessage | None]:
    """For a follow-up, return the question that it follows and the recalled message that the last answer used."""
    latest = [m for m in conversation.latest[:_FOLLOWED_WITHIN] if reader.at - m.at < SILENCE and m.text is not None]
    earlier = None
    for message in sorted(latest, key=lambda message: message.assistant):
        read = read_question((message.text or b"").decode()[:_LONGEST_FOLLOWED], message.at, zone)
        if read.is_searchable:
            earlier = following(earlier, read) if earlier else read
            if not read.may_follow_up:
                break
    answer = next((message for message in latest if message.assistant), None)
    if earlier is None or answer is None:
        return earlier, None
    keys = provenance.sources(reader.connection, provenance.Kind.REPLY, [answer.key]).get(answer.key, ())
    recalled = reader.visible(messages.by_key(reader.connection, set(keys) - {m.key for m in conversation.recent}))
    # A context holds several conversations. The answer used the one whose words it and its question share.
    used = {*answer.terms.split(), *earlier.emphasis}
    shared = {m: math.fsum(map(lexicon.rarity, used.intersection(m.terms.split()))) for m in recalled}
    return earlier, max((m for m in recalled if shared[m]), key=shared.__getitem__, default=None)


def fold_repeats(found: Iterable[StoredMessage]) -> tuple[list[StoredMessage], set[int]]:
    """Keep only the latest copy of a message that its author keeps repeating.

    Return the messages in order of time, and the keys of those that stand for several copies.
    """
    ordered = sorted(found, key=chronological)
    counts, copies = Counter([m.terms for m in ordered]), defaultdict[object, list[StoredMessage]](list)
    # A single word, such as "done", means something else each time.
    frequent = {terms for terms, count in counts.items() if count > 1 and terms.count(" ") >= 3}
    for m in ordered if frequent else ():
        if m.terms in frequent:
            copies[m.channel, m.author, m.terms, m.size].append(m)
    runs = [
        run
        for run in copies.values()
        if (len(run) >= _FEWEST_REPEATS or (len(run) > 1 and run[-1].at - run[0].at < _SENT_TWICE_WITHIN))
        and len({m.text for m in run} - {None}) <= 1
    ]
    dropped = {m.key for run in runs for m in run[:-1]}
    return [m for m in ordered if m.key not in dropped], {run[-1].key for run in runs}


def count_repeats(reader: ReadContext, message: StoredMessage) -> int:
    """Count a message's visible copies within 30 days of it, including itself."""
    start = max(message.at - _REPEATS_WITHIN, reader.visible_since(message.channel, by_bot=message.assistant))
    end = min(message.at + _REPEATS_WITHIN, reader.scope.until)
    return messages.count_copies(reader.connection, message, start, end, MOST_COUNTED)


def count_left_out(reader: ReadContext, shown: Collection[StoredMessage]) -> dict[int, int]:
    """Count each topic's visible replies that are not shown. A single line from mid-topic gets no count."""
    shown_of, channels, counts = defaultdict[int, set[int]](set), dict[int, int](), {}
    for message in shown:
        shown_of[message.topic].add(message.key)
        channels.setdefault(message.topic, message.channel)
    visible_from = defaultdict[tuple[int, int], list[int]](list)  # topics that can be read with one statement
    for topic, keys in shown_of.items():
        if len(keys) > 1 or topic in keys:
            since, replies_since = (reader.visible_since(channels[topic], by_bot=each) for each in (False, True))
            visible_from[since, replies_since].append(topic)
    for (since, replies_since), topics in visible_from.items():
        limit = MOST_COUNTED + len(shown) + 1
        found = messages.authors_in_topics(reader.connection, topics, since, replies_since, reader.scope.until, limit)
        for topic, authors in found.items():
            if len(set(authors.values())) > 1:
                counts[topic] = min(len(authors.keys() - shown_of[topic] - {topic}), MOST_COUNTED)
    return counts


def _weigh_topics(
    reader: ReadContext, question: ParsedQuestion, earlier: Sequence[StoredMessage], echo: StoredMessage | None
) -> list[TopicWeights]:
    topics = defaultdict(list)
    for message in earlier:
        topics[message.topic].append(message)
    asked = {f" {t} ": weight * lexicon.rarity(t) for t, weight in question.emphasis.items() if not is_entity(t)}
    words = {topic: "".join(message.terms for message in members) for topic, members in topics.items()}
    holders = {term: [topic for topic in topics if term in words[topic]] for term in list(asked)[:60]}
    # A word that no topic holds counts a little against all of them, so that one stray match decides nothing.
    total = sum(asked[term] * (1 if holding else 0.3) for term, holding in holders.items()) + 0.2
    own = [message for message in ([echo] if echo else []) + list(earlier) if message.author in reader.speaker]
    last_spoke_in = next((message.topic for message in own if message is not echo), None)
    own_keys = {message.key for message in own}
    called = {f" {term} " for m in own[:1] for alias in aliases_of(m.name) if (term := name_search_term(alias))}
    freshness = {message.key: 0.5 ** ((earlier[0].at - message.at) / _HALF_LIFE) for message in earlier}
    rows = []
    for topic, members in topics.items():
        is_addressed = any(m.previous in own_keys and m.key not in own_keys for m in members[:3])
        weights = {
            "content": sum(asked[term] / len(holding) ** 0.5 for term, holding in holders.items() if topic in holding)
            / total
            + _PLACED_THERE * (echo is not None and echo.topic == topic),
            "decay": freshness[members[0].key],
            "participation": 0.5 * (topic == last_spoke_in) + 0.5 * any(m.key in own_keys for m in members),
            "heat": sum(freshness[message.key] for message in members) / sum(freshness.values()),
            "role": min(
                1, 0.4 * (topic in own_keys) + 0.4 * is_addressed + 0.6 * any(c in words[topic] for c in called)
            ),
        }
        # Having taken part in a topic says less the longer it has been quiet.
        for name in ("participation", "role"):
            weights[name] *= 0.3 + 0.7 * weights["decay"]
        rows.append((sum(_WEIGHTS[name] * value for name, value in weights.items()), topic, weights))
    rows.sort(key=lambda row: row[:2], reverse=True)
    return [
        TopicWeights(
            topic=topic,
            chosen=place == 0 or (place == 1 and weights["content"] >= _SECOND_TOPIC_CONTENT),
            score=score,
            **{name: _WEIGHTS[name] * value for name, value in weights.items()},
        )
        for place, (score, topic, weights) in enumerate(rows[:5])
    ]


def _messages_of(reader: ReadContext, topics: Sequence[int], window: Sequence[StoredMessage]) -> list[StoredMessage]:
    found = {message.key: message for message in window if message.topic in topics}
    for topic in topics:
        if topic not in found and len(found) < _MOST_RECENT:  # it began before the window
            earlier = messages.latest_of_topic(reader.connection, topic, _MOST_RECENT)
            found = {message.key: message for message in reader.visible(earlier)} | found
    return sorted(found.values(), key=chronological, reverse=True)[:_MOST_RECENT]


def _carried_over(reader: ReadContext, question: ParsedQuestion, echo: StoredMessage | None) -> list[StoredMessage]:
    """The speaker's latest topic, if it was in another channel and they have just come from it or ask for it."""
    # The index applies the scope before the limit, so hidden messages cannot crowd out the visible ones.
    authors = dict.fromkeys(map(author_term, reader.speaker), 1.0)
    since = BEGINNING if question.resumes else reader.at - _JUST_NOW
    hits = reader.view.search(Search(authors, reader.scope, _LOOK_BACK[question.resumes], since, newest=True))
    said = [m for m in messages.in_blocks(reader.connection, {hit.block for hit in hits}) if m.author in reader.speaker]
    spoken = [m for m in reader.visible(said) if m != echo and not (question.resumes and m.terms.isspace())]
    last = max(spoken, key=chronological, default=None)
    if last is None or last.channel in reader.here or not (question.resumes or 0 <= reader.at - last.at <= _JUST_NOW):
        return []
    return _messages_of(reader, [last.topic], [])
