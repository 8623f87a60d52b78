"""Claims whose subject and attribute are given outright, and the keys under which every claim is filed."""

from dataclasses import replace
from zoneinfo import ZoneInfo

from memroute.facts.claims.model import Claim, Relation
from memroute.facts.claims.naming import find_named, named
from memroute.facts.claims.profile import TRAITS, Trait
from memroute.facts.claims.terms import Word, content_words, is_attribute, stated_words, terms_of, written
from memroute.facts.claims.values import Value, find_values
from memroute.text.lexicon import rarity, stem
from memroute.text.people import alias_of
from memroute.text.tokens import normalise

_SPEAKER = frozenset({"", "i", "me", "my", "我"})
_MOST_KEYS, _MOST_HEARD_KEYS = 8, 4
_LONGEST = 300
_LONGEST_END = 4  # words at one end of a relation; more is a sentence that happens to hold the verb
_KEY_GROUPS = {"clock": "n", "number": "n", "day": "d", "name": "w", "status": "w"}
_RELATIONS: dict[str, Relation] = dict.fromkeys(("depends on", "依赖", "依赖于"), "depends_on")
_RELATIONS |= dict.fromkeys(("member of", "belongs to", "属于"), "member_of")


def stated_claim(subject: str, attribute: str, value: str, at: int, zone: ZoneInfo) -> Claim:
    """A claim that replaces whatever was held before, unless the attribute holds several values."""
    speaker = alias_of(subject) in _SPEAKER and (not subject.strip() or bool(alias_of(subject)))
    attribute_words = content_words(normalise(attribute[:_LONGEST]).replace("_", " "))
    attribute_terms = terms_of(attribute_words) or (stem(alias_of(attribute)) or "value",)
    trait = TRAITS.get(attribute_terms[0]) if len(attribute_terms) == 1 else None
    if speaker and trait:
        return replace(trait_claim(trait, value, at), attribute=attribute, changes=True)
    relation = _RELATIONS.get(alias_of(attribute))
    if relation and (claim := relation_claim(subject, relation, value, at)):
        return replace(claim, subject="" if speaker else subject, attribute=attribute, value=value)
    words = () if speaker else content_words(normalise(subject[:_LONGEST]))
    about = tuple(dict.fromkeys(terms_of(words) + attribute_terms))
    owner = attribute_terms == ("~owner",)
    typed = _typed(
        normalise(value[:_LONGEST]).strip(), "person" if owner else trait.unit if trait else "", attribute_terms
    )
    whose = "me" if speaker else alias_of(subject).removeprefix("the ") or subject
    synonyms = all(term[0] == "~" for term in attribute_terms)
    slot = f"{whose}:{' '.join(attribute_terms) if synonyms else alias_of(attribute)}".replace(" ", "_")
    return Claim(
        subject="" if speaker else subject,
        attribute=attribute,
        value=value,
        kind=typed.kind,
        normal=typed.normal,
        keys=(slot[:80], whole_key(about), *keys_for(typed, about, (), ())),
        held_from=at,
        about_speaker=speaker,
        changes=True,
        many=bool(trait and trait.many),
        lasting=bool(trait and trait.lasting),
        relation="owns" if owner else None,
        family=typed.family,
        unit=typed.unit,
        slot=slot,
        about=about,
        names=terms_of(tuple(word for word in words if word.is_name)),
        context=f" {' '.join(about)} ",
        personal=speaker,
    )


def _typed(value: str, unit: str, attribute: tuple[str, ...]) -> Value:
    values = [] if unit else find_named(value, find_values(value))
    if len(values) == 1 and len(content_words(value[: values[0].start] + " " + value[values[0].end :])) <= 1:
        return values[0]
    whole = named(0, value, unit, plain=not value[:1].isupper())
    whole = whole._replace(normal=whole.normal or value)
    return whole._replace(family="status") if attribute == ("~status",) else whole


def trait_claim(trait: Trait, value: str, at: int) -> Claim:
    typed = named(0, value, trait.unit, plain=trait.many)
    slot = f"me:{trait.attribute.replace(' ', '_')}"
    return Claim(
        subject="",
        attribute=trait.attribute,
        value=value,
        kind=typed.kind,
        normal=typed.normal,
        keys=(slot,),
        held_from=at,
        about_speaker=True,
        many=trait.many,
        lasting=trait.lasting,
        unit=trait.unit,
        slot=slot,
        personal=True,
    )


def relation_claim(subject: str, relation: Relation, target: str, at: int) -> Claim | None:
    """None unless both ends are short enough to be the names of things."""
    speaker = alias_of(subject) in _SPEAKER
    source, end = content_words(subject), content_words(target)
    if not (speaker or 0 < len(source) <= _LONGEST_END) or not 0 < len(end) <= _LONGEST_END:
        return None
    slot = f"{'me' if speaker else '_'.join(terms_of(source))}:{relation}"
    value = _phrase(target, end)
    return Claim(
        subject="" if speaker else _phrase(subject, source),
        attribute=relation.replace("_", " "),
        value=value,
        kind="name",
        normal=alias_of(value),
        keys=(slot[:80],),
        held_from=at,
        about_speaker=speaker,
        many=True,
        relation=relation,
        slot=slot,
        personal=speaker,
    )


def _phrase(text: str, words: tuple[Word, ...]) -> str:
    """From the first word of substance to the last, with the "team" that a name may end in."""
    start, last = text.find(words[0].text), text.rfind(words[-1].text)
    if min(start, last) < 0:
        return written(words)
    end = last + len(words[-1].text)
    return text[start : end + len(" team") * text.startswith(" team", end)]


def whole_key(about: tuple[str, ...]) -> str:
    """For a plain statement, so that talk of "Acme" and of other budgets never crowds out "Acme budget"."""
    return "+".join(["", *sorted(about)])[:80]


def keys_for(
    value: Value,
    about: tuple[str, ...],
    setting: tuple[str, ...],
    former: tuple[str, ...],
    trace: str = "",
    heard: tuple[str, ...] = (),
) -> tuple[str, ...]:
    """The rarest terms of the subject, and the values themselves: "from Heroku to Fly" needs no subject."""
    terms = sorted(about, key=rarity, reverse=True)[:_MOST_KEYS]
    terms += sorted(dict.fromkeys(term for term in setting if term not in terms), key=rarity, reverse=True)[
        : _MOST_KEYS - len(terms)
    ]
    terms += sorted(heard, key=rarity, reverse=True)[:_MOST_HEARD_KEYS]
    if value.family == "name" or value.kind == "version":
        terms += [f"={normal}" for normal in (value.normal, *former[:2]) if normal]
    if trace:
        terms.append(trace)
    # A code may take the place of a name, as "room 204" of "the library".
    groups = _KEY_GROUPS[value.family] + "w" * (value.unit == "code")
    return tuple(dict.fromkeys(f"{group}:{term[:40]}".replace(" ", "_") for group in groups for term in terms))


def subject_and_attribute(
    words: tuple[Word, ...], setting: tuple[Word, ...], value: Value, owner: bool
) -> tuple[str, str]:
    """For people to read. Without a word for it, the attribute is the type of the value."""
    words = stated_words(words)
    attributes = (
        [word for word in words if word.terms == ("~owner",)] if owner else list(filter(is_attribute, words[-1:]))
    )
    rest = tuple(word for word in words if word not in attributes)
    subject = written(rest or tuple(word for word in setting if word.is_name)[:2])
    if owner:
        return subject, "owner"
    return subject, attributes[-1].text if attributes else {"clock": "time", "status": "status"}.get(
        value.family, value.kind
    )
