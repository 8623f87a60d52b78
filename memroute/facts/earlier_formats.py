"""Keeps what people decided about facts that an earlier release read, and that today's reader words otherwise.

A ruling names a statement by a digest of its words. Where the words change, the statement is kept under its old key.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product

from memroute.facts import recording
from memroute.facts.claims import ATTRIBUTES, FoundClaim, Utterance, make_claim
from memroute.facts.statements import Draft, claim_of, digest, draft, handle_of, slot_key, spelling_of
from memroute.facts.values import parse_value
from memroute.store import Connection, provenance, rulings, statements
from memroute.store.statements import Statement, StatementOrigin
from memroute.text.languages import simplify
from memroute.text.people import alias_of
from memroute.text.tokens import UNSPACED, Token, split_sentences, tokenize

# Format 2 named an attribute by one of these, or by a word of the sentence.
_OLD_ATTRIBUTES = ["amount", "date", "time", "person", "version", "place", "name", "text", "status", "owner"]
_OLD_ATTRIBUTES += dict.fromkeys(
    each.name for each in ATTRIBUTES.values() if each.many or each.unit in ("place", "text")
)
_LONGEST_PHRASE, _MOST_TOKENS = 4, 40


def give_slots(connection: Connection, found: Collection[Statement]) -> None:
    """For statements that are not read again: those that were given outright, or found by an LLM."""
    statements.rewrite(connection, [_with_slot(each) for each in found if not each.slot and claim_of(each).attribute])


def _with_slot(statement: Statement) -> Statement:
    old = claim_of(statement)
    if not (old.subject or old.about_speaker):
        return statement._replace(claim=replace(old, slot="").to_json().encode())
    new = make_claim(old.subject, old.attribute, old.value, old.held_from, many=old.many)
    is_explicit = statement.origin != StatementOrigin.READ
    new = replace(new, changes=old.changes, lasting=old.lasting, relation=old.relation, explicit=is_explicit)
    subject = statement.subject if old.about_speaker else handle_of(old.subject)
    other_end = statement.object and handle_of(statement.object)
    return statement._replace(
        claim=new.to_json().encode(), slot=slot_key(new, subject), subject=subject, object=other_end
    )


def keep_if_ruled_on(connection: Connection, withdrawn: Collection[Statement]) -> None:
    """Bring back those that a ruling names, unless they were found again. A retraction in chat is read again itself."""
    made = rulings.on(connection, [statement.key for statement in withdrawn if statement.ruled])
    named = {key for ruling in made if ruling.event for key in ruling.named}
    missing = named - {statement.key for statement in statements.by_key(connection, named)}
    for statement in (each for each in withdrawn if each.key in missing):
        _keep(connection, _with_slot(statement))


def _keep(connection: Connection, old: Statement) -> None:
    """In today's words, if the reader has found the same value in that message."""
    old = old._replace(origin=StatementOrigin.KEPT.value, first_at=old.at)
    twin = recording.twin_of(old, statements.of_messages(connection, [old.message]))
    kept = twin._replace(key=old.key, origin=old.origin) if twin and twin.origin == StatementOrigin.READ else old
    recording.add(connection, [Draft(kept, [kept.message])], None)


def recover(connection: Connection, address: str, message: Utterance, key: int) -> bool:
    """Find the statement of this message that a ruling in an old export names. False if there is none."""
    found = statements.of_messages(connection, [message.key])
    if given := next((statement for statement in found if statement.given), None):
        if any(key == _old_key(address, message, given, normal) for normal in _normals(claim_of(given).value)):
            links = provenance.sources(connection, provenance.Kind.STATEMENT, [given.key])[given.key]
            recording.withdraw(connection, [given])
            recording.add(connection, [Draft(given._replace(key=key), links)], None)
            return True
        return False
    for sentence in split_sentences(message.prose):
        if words := _words_with_key(address, message, tokenize(sentence)[:_MOST_TOKENS], key):
            subject, attribute, value = words
            value = value if value in sentence else value.replace(" ", "")  # its tokens were joined with spaces
            finding = FoundClaim(make_claim(subject, attribute, value, message.at), sentence, [message])
            _keep(connection, draft(address, finding, StatementOrigin.KEPT).statement._replace(key=key))
            return True
    return False


def _old_key(address: str, message: Utterance, statement: Statement, normal: str) -> int:
    claim = claim_of(statement)
    subject = statement.subject if claim.about_speaker else spelling_of(claim.subject)
    return digest(address, message.id, statement.origin, subject, claim.attribute, normal)


def _words_with_key(address: str, message: Utterance, tokens: Sequence[Token], key: int) -> tuple[str, str, str] | None:
    """An export holds only the digest, so the phrases of the sentence are tried until one combination gives it."""
    content = [token for token in tokens if token.terms]
    subjects = {spelling_of(phrase): phrase for phrase in _phrases(content)} | {message.author: ""}
    attributes = dict.fromkeys([*_OLD_ATTRIBUTES, *(token.text for token in content if token.text.isalpha())])
    values = {normal: phrase for phrase in _phrases(tokens) for normal in _normals(phrase)}
    for phrase in _phrases(tokens):  # "700" and "700mb" have one form, and the second says more
        if (typed := parse_value(simplify(phrase))) and typed.kind == "amount" and typed.unit:
            values[typed.normal] = phrase
    for subject, attribute, normal in product(subjects, attributes, values):
        if digest(address, message.id, StatementOrigin.READ.value, subject, attribute, normal) == key:
            return subjects[subject], attribute, values[normal]
    return None


def _phrases(tokens: Sequence[Token]) -> Iterator[str]:
    """The longest first, so that of two with one form the shorter is kept."""
    for length in range(_LONGEST_PHRASE, 0, -1):
        for start in range(len(tokens) - length + 1):
            words = [token.text for token in tokens[start : start + length]]
            yield from dict.fromkeys(["".join(words), ("" if any(map(UNSPACED.match, words)) else " ").join(words)])


def _normals(value: str) -> list[str]:
    typed = parse_value(simplify(value))
    return [alias_of(value), *([typed.normal.partition(" ")[0]] if typed else [])]
