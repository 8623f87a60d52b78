"""Ranking features from each candidate's links to the best matches, which are called the leaders here.

An answer often shares no word with the question. It is found through a message that does.
"""

import heapq
import math

import numpy as np

from memroute.clock import DAY, HOUR, MINUTE
from memroute.router.features import TINY, CandidateFeatures, Flags, relative
from memroute.router.model import Columns, Floats
from memroute.router.name_resolution import name_search_term
from memroute.router.query import Query
from memroute.store.messages import StoredMessage
from memroute.text import lexicon
from memroute.text.entities import is_entity

_LEADERS = 3
_LEAST_LEADER = 0.1  # of the best match's probability
_MOST_LINK_TERMS = 8
_MOST_COMPARED = 200  # terms of a long message
_ACCIDENT = 0.4  # for two Chinese characters that are no known word, and so are probably adjacent by chance
_LEAST_LINK = 0.3  # keeps very common words from making a strong link when nothing else is shared
_SAME_MATTER = 0.7  # of the rare words that the best match shares with any candidate
_TURNS = 60


def leaders(probabilities: Floats) -> list[int]:
    """The positions of the best matches."""
    best = np.argsort(-probabilities, kind="stable")[:_LEADERS]
    return list(best[probabilities[best] >= _LEAST_LEADER * probabilities.max()].tolist())


def link_terms(query: Query, message: StoredMessage) -> list[str]:
    """The entities and rare words that a message adds to the question."""
    asked = {*query.weights, *query.names, *(term for person in query.people for term in person.mentions)}
    added = filter(_may_link, set(message.terms.split()) - asked)
    return heapq.nsmallest(_MOST_LINK_TERMS, added, key=lambda term: (-is_entity(term), -lexicon.rarity(term), term))


def link_columns(features: CandidateFeatures, weights: Floats, columns: Columns, probabilities: Floats) -> Columns:
    """Return the link features for one part of the question, given the first pass's probabilities for that part."""
    shares = probabilities**2 / np.sum(probabilities**2)
    best = leaders(probabilities)
    each = [_against_leader(features, weights, leader) for leader in best]
    stacked = np.array([list(columns.values()) for columns in each], dtype=np.float32)
    stacked[np.arange(len(best)), :, best] = 0
    stacked *= np.sqrt(shares[best] / shares[best].sum())[:, None, None]
    return {
        **dict(zip(each[0], stacked.max(axis=0), strict=True)),
        **_exchange(features, best[0], math.sqrt(shares[best[0]])),
        **_in_conversation(features, shares),
        **_by_term(features, weights, shares),
        "like the matches in meaning": features.likeness(shares),
        "latest full match": _latest_full_match(features, weights, best[0]),
        "match": np.log(probabilities + 1e-4),
        "match against the best": np.sqrt(relative(probabilities)),
        "best match stands out": float(shares[best[0]]),
        "best match asks": float(shares @ features.asks),
        "best match is the question": float(
            np.multiply(columns["coverage"], columns["share of its own words"])[best[0]]
        ),
    }


def _latest_full_match(features: CandidateFeatures, weights: Floats, leader: int) -> Floats:
    """Flag the newest statement that holds all the words of the question that the best match holds."""
    held = features.holds[leader] & (weights > 0)
    if not held.any() or features.query.question.periods:
        return np.zeros(features.count)
    return _last_of(features.holds[:, held].all(axis=1) & ~features.asks & ~np.asarray(features.common["by the bot"]))


def _in_conversation(features: CandidateFeatures, shares: Floats) -> Columns:
    order, starts, numbers = features.by_topic, features.topic_starts, features.topic_numbers
    totals, sizes = np.bincount(numbers, shares)[numbers], np.bincount(numbers)[numbers]
    running = np.cumsum(shares[order]) - shares[order]
    before = np.empty(features.count)
    before[order] = running - running[starts][numbers[order]]
    before, after = np.maximum(before, 0), np.maximum(totals - before - shares, 0)
    positions = np.arange(features.count)
    has_substance = np.asarray(features.common["has substance"])
    is_last = features.topic_max(positions * has_substance) == positions
    parent = features.beside(shares, features.parents)
    return {
        "after a match in its topic": np.sqrt(before),
        "before a match in its topic": np.sqrt(after),
        "in a short matching topic": np.sqrt(np.maximum(totals - shares, 0) / sizes),
        "ends a matching topic": np.sqrt(before) * is_last,
        "topic size": np.log(sizes),
        "replies to a match": np.sqrt(parent),
        "answers a matching question": np.sqrt(features.beside(shares * features.asks, features.parents)),
        "replies to a reply": np.sqrt(features.beside(parent, features.parents)),
        "a match replies to it": np.sqrt(np.bincount(features.parents, shares, features.count + 1)[:-1]),
        "just after a match": np.sqrt(features.beside(shares, features.above)),
        "just before a match": np.sqrt(features.beside(shares, features.below)),
    }


def _by_term(features: CandidateFeatures, asked: Floats, shares: Floats) -> Columns:
    """Favour the best message for each word of the question, and the latest good one."""
    held = features.holds * np.sqrt(shares)[:, None]
    weights = asked / (asked.sum() + TINY)
    from_here_on = np.maximum.accumulate(held[::-1])[::-1]
    best, latest = (held / (held.max(axis=0) + TINY)) ** 2, (held / (from_here_on + 0.02)) ** 2
    return {
        "best for a word": np.sqrt(best @ weights),
        "best for a rare word": (best * asked).max(axis=1, initial=0),
        "latest for a word": np.sqrt(latest @ weights),
    }


def _against_leader(features: CandidateFeatures, weights: Floats, leader: int) -> Columns:
    gap = features.times - features.times[leader]
    steps = features.places - features.places[leader]
    same_channel = features.channels == features.channels[leader]
    same_author = features.authors == features.authors[leader]
    order = np.arange(features.count) - leader
    is_later = (order > 0) & (same_channel | (gap > 0))
    follows = same_channel & is_later
    soon = same_channel / (1 + np.abs(gap) / (10 * MINUTE))
    asked, added, most_added = _shared_words(features, leader)
    linked = 1 - np.exp(-2 * (asked + added))
    missing = relative(features.holds @ (weights * ~features.holds[leader]))
    alike = np.zeros(features.count)
    if (vectors := features.directions) is not None:
        cosines = np.einsum("ij,j", vectors, vectors[leader])
        alike = np.maximum(cosines - cosines.mean(), 0) / (1 - cosines.mean() + TINY)
    own_later = follows & same_author
    own_next = own_later * 0.6 ** own_later.cumsum()
    # A report in one channel is often explained in another.
    elsewhere_soon = (is_later & ~same_channel) / (1 + (gap / (2 * HOUR)) ** 2)
    # A message that changes a value seldom repeats the question's words. It is the nearest thing said since.
    since = is_later & ~features.asks
    nearest_since = relative(alike * since) ** 3
    kinds = (np.asarray(features.common[name]) for name in ("tells a time", "tells a number"))
    same_kind = since & np.logical_or(*(tells & tells[leader] for tells in kinds))
    return {
        "same channel as a match": same_channel,
        "soon after a match": soon * is_later,
        "shortly before a match": soon * ~is_later,
        "soon after a match, elsewhere": elsewhere_soon,
        "soon after a match, elsewhere and alike": elsewhere_soon * np.maximum(alike, linked),
        "next of all after a match": 0.7 ** np.abs(order) * (order > 0) / (1 + np.abs(gap) / (6 * HOUR)),
        "next in the channel": follows * 0.7 ** np.abs(steps) / (1 + np.abs(gap) / DAY),
        "same day as a match": np.exp(-np.abs(gap) / (12 * HOUR)),
        "same week as a match": np.exp(-np.abs(gap) / (5 * DAY)),
        "near a match in order": 0.7 ** np.abs(order) * (np.abs(gap) < 3 * DAY),
        "same author as a match": same_author,
        "later in the channel": follows,
        "its author's later word in the channel": own_later,
        "its author's next word": own_next / (1 + np.abs(gap) / (3 * DAY)),
        "just after its author's next word": features.beside(own_next, features.above) * ~same_author,
        "later word of somebody it names": is_later & ~same_author & features.by_people_named_in(leader),
        "its author's last word in the topic": _last_of(own_later & (features.topics == features.topics[leader])),
        "shares rare words with a match": np.minimum(added / most_added, 1),
        "later word on the same names": linked * is_later,
        "last word on the same names": _last_of(is_later & (added >= _SAME_MATTER * most_added) & ~features.asks),
        "completes a match": linked * np.sqrt(missing),
        "like a match in meaning": alike,
        "later word of like meaning": alike * is_later,
        "nearest in meaning since": nearest_since,
        "its author's nearest in meaning since": relative(alike * since * same_author) ** 3,
        "nearest to the question since": relative(np.maximum(features.common["meaning"], 0) * since) ** 3,
        "later value of the same kind": same_kind * np.maximum(nearest_since, linked),
        "its author's later value of the same kind": same_kind & same_author,
    }


def _exchange(features: CandidateFeatures, leader: int, strength: float) -> Columns:
    """Find who is talking with the leader's author in a busy room, from the names that people put in their lines."""
    is_soon = (features.channels == features.channels[leader]) & (features.times < features.times[leader] + 3 * HOUR)
    following = (np.flatnonzero(is_soon[leader + 1 :])[:_TURNS] + leader + 1).tolist()
    columns = np.zeros((4, features.count))
    addresses, is_partner, continues, elsewhere = columns
    messages, opener = features.messages, features.messages[leader]
    talk = opener, *(messages[position] for position in following)
    names = {name: message.author for message in talk if (name := name_search_term(message.name))}
    partners, last_addressed = set[str](), dict[str, set[str]]()
    for position in following:
        message = messages[position]
        named = {names[term] for term in names.keys() & message.terms.split()} - {message.author}
        if message.author == opener.author:
            partners |= named
        elif opener.author in named:
            partners.add(message.author)
            addresses[position] = 1
        elif named:
            elsewhere[position] = 1
        else:
            continues[position] = opener.author in last_addressed.get(message.author, ())
        if named:
            last_addressed[message.author] = named
    is_partner[following] = [messages[position].author in partners for position in following]
    labels = ("addresses its author", "talks with its author", "goes on with its author", "addresses somebody else")
    return dict(zip(labels, strength * columns, strict=True))


def _last_of(flags: Flags) -> Floats:
    return np.asarray(flags & (flags.cumsum() == flags.sum()))


def _shared_words(features: CandidateFeatures, leader: int) -> tuple[Floats, Floats, float]:
    """Weigh the words that each candidate shares with the leader.

    Return the weight of those that are in the question, the weight of the others, and the most that the latter can be.
    """
    own = sorted({term for term in features.messages[leader].terms.split() if len(term) > 1})
    own = heapq.nlargest(_MOST_COMPARED, own, key=lexicon.rarity) if len(own) > _MOST_COMPARED else own
    held = features.terms.of_each(own)
    holders = held.sum(axis=0)
    strengths = np.array([lexicon.rarity(term) * (_ACCIDENT if _is_accident(term) else 1) for term in own])
    strengths *= (holders > 1) * (1 - np.log(holders) / math.log(len(held) + 1))
    is_asked = np.array([term in features.query.weights for term in own], dtype=bool)
    added = held @ (strengths * ~is_asked)
    return held @ (strengths * is_asked), added, max(float(added[leader]), _LEAST_LINK)


def _may_link(term: str) -> bool:
    if is_entity(term):
        return term.startswith(("name:", "ticket:"))
    return len(term) > (2 if term.isascii() else 1) and not _is_accident(term)


def _is_accident(term: str) -> bool:
    return len(term) == 2 and not term.isascii() and not lexicon.is_known_word(term)
