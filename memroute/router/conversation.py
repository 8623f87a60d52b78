"""Finds the conversation that a message continues: a topic of this channel, or the speaker's last elsewhere."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from memroute.clock import BEGINNING, MINUTE
from memroute.index.engine import Search
from memroute.models import TopicWeights
from memroute.router.naming import telling_term
from memroute.router.question import Question
from memroute.router.sight import Sight
from memroute.store import messages
from memroute.store.blocks import author_term
from memroute.store.messages import StoredMessage, chronological
from memroute.text import lexicon
from memroute.text.entities import is_entity
from memroute.text.people import aliases_of

_WINDOW = 80
_MOST_RECENT = 30
_HALF_LIFE = 20 * MINUTE
_JUST_NOW = 15 * MINUTE
_LOOK_BACK = (4, 40)  # blocks of the speaker's: at a glance, and when they ask to resume
_WEIGHTS = {"content": 3.0, "decay": 0.8, "participation": 1.0, "heat": 0.3, "role": 0.7}
_PLACED_THERE = 0.6  # as content: the message is recorded already, and its thread or the topic model put it there
_SECOND_TOPIC_CONTENT = 0.3


@dataclass
class Conversation:
    recent: list[StoredMessage] = field(default_factory=list)  # newest first, like `carried`
    carried: list[StoredMessage] = field(default_factory=list)
    echo: StoredMessage | None = None  # the message being answered, if the bot recorded it before asking
    topics: list[TopicWeights] = field(default_factory=list)

    @property
    def latest(self) -> list[StoredMessage]:
        """What was said before the message being answered."""
        return self.carried or [message for message in self.recent if message != self.echo]


def find_conversation(sight: Sight, question: Question, text: str) -> Conversation:
    found = Conversation()
    if sight.channel is None:
        return found
    latest = [
        m for key in reversed(sight.here) for m in messages.latest(sight.connection, key, sight.scope.until, _WINDOW)
    ]
    window = sight.visible(latest[:_WINDOW])
    own = next((message for message in window if message.author in sight.speaker), None)
    if own and own.size == len(said := text.encode()) and own.text == said:
        found.echo = own
    earlier = [message for message in window if message is not found.echo]
    if earlier:
        found.topics = _weigh_topics(sight, question, earlier, found.echo)
    found.recent = _messages_of(sight, [weights.topic for weights in found.topics if weights.chosen], window)
    if found.echo and found.echo not in found.recent:
        found.recent.insert(0, found.echo)
    if not question.is_pleasantry:
        found.carried = _carried_over(sight, question, found.echo)
    return found


def _weigh_topics(
    sight: Sight, question: Question, earlier: Sequence[StoredMessage], echo: StoredMessage | None
) -> list[TopicWeights]:
    topics = defaultdict(list)
    for message in earlier:
        topics[message.topic].append(message)
    asked = {f" {t} ": weight * lexicon.rarity(t) for t, weight in question.emphasis.items() if not is_entity(t)}
    words = {topic: "".join(message.terms for message in members) for topic, members in topics.items()}
    holders = {term: [topic for topic in topics if term in words[topic]] for term in list(asked)[:60]}
    # A word that no topic holds counts a little against all of them, so that one stray match decides nothing.
    total = sum(asked[term] * (1 if holding else 0.3) for term, holding in holders.items()) + 0.2
    own = [message for message in ([echo] if echo else []) + list(earlier) if message.author in sight.speaker]
    last_spoke_in = next((message.topic for message in own if message is not echo), None)
    own_keys = {message.key for message in own}
    called = {f" {term} " for m in own[:1] for alias in aliases_of(m.name) if (term := telling_term(alias))}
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


def _messages_of(sight: Sight, topics: Sequence[int], window: Sequence[StoredMessage]) -> list[StoredMessage]:
    found = {message.key: message for message in window if message.topic in topics}
    for topic in topics:
        if topic not in found and len(found) < _MOST_RECENT:  # it began before the window
            earlier = messages.latest_of_topic(sight.connection, topic, _MOST_RECENT)
            found = {message.key: message for message in sight.visible(earlier)} | found
    return sorted(found.values(), key=chronological, reverse=True)[:_MOST_RECENT]


def _carried_over(sight: Sight, question: Question, echo: StoredMessage | None) -> list[StoredMessage]:
    """The speaker's latest topic, if it was in another channel and they have just come from it or ask for it."""
    # The index applies the scope before the limit, so hidden messages cannot crowd out the visible ones.
    authors = dict.fromkeys(map(author_term, sight.speaker), 1.0)
    since = BEGINNING if question.resumes else sight.at - _JUST_NOW
    hits = sight.view.search(Search(authors, sight.scope, _LOOK_BACK[question.resumes], since, newest=True))
    said = [m for m in messages.in_blocks(sight.connection, {hit.block for hit in hits}) if m.author in sight.speaker]
    spoken = [m for m in sight.visible(said) if m != echo and not (question.resumes and m.terms.isspace())]
    last = max(spoken, key=chronological, default=None)
    if last is None or last.channel in sight.here or not (question.resumes or 0 <= sight.at - last.at <= _JUST_NOW):
        return []
    return _messages_of(sight, [last.topic], [])
