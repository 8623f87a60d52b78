"""The last step of packing: what no longer holds is marked and joined by what does, and the speaker's card is added."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from memroute import clock
from memroute.audience.visibility import visible, with_hindsight
from memroute.facts.resolve import ResolvedFact, resolve
from memroute.facts.statements import claim_of
from memroute.facts.viewer import Viewer
from memroute.router.card import read_card
from memroute.router.later_talk import ProseOf
from memroute.router.passages import Span, is_telling, passages_in, passages_of, repeats_of
from memroute.router.prompt import Prompt, PromptLine, one_line
from memroute.router.read_context import ReadContext
from memroute.router.restated import RestatementFinder
from memroute.store import messages, provenance, statements
from memroute.store.messages import StoredMessage
from memroute.store.provenance import Kind
from memroute.store.statements import Statement
from memroute.text.parts import OWN
from memroute.text.tokens import holds

_MOST_BROUGHT = 2  # later values for one outdated one, and likewise rivals
_LONGEST_LATER = 300  # characters of a message that came back to a fact on the card
_ROUNDS = 3  # a later message may itself hold something outdated


class _Note(NamedTuple):
    """What showing one fact calls for."""

    mark: str = ""
    needs: Sequence[ResolvedFact] = ()  # without these it is left out
    wants: Sequence[ResolvedFact] = ()
    hidden: bool = False
    after: PromptLine | None = None  # which replaces it, and without which it is left out


class StaleMarker:
    """Rewrites a packed prompt by the facts that its readers may see."""

    def __init__(self, reader: ReadContext, prompt: Prompt, zone: ZoneInfo, prose_of: ProseOf) -> None:
        self._reader, self._prompt, self._zone, self._prose_of = reader, prompt, zone, prose_of
        as_of = None if reader.scope.until == clock.END else reader.scope.until
        self._scope = with_hindsight(reader.scope)
        self._viewer = Viewer(reader.connection, reader.masker, self._scope, reader.checker.person, reader.at, as_of)
        self._said: dict[int, list[Statement]] = defaultdict(list)  # by message
        self._notes: dict[int, _Note] = {}  # by statement
        self._noted: set[int] = set()  # the messages of those
        self._lines: dict[int, list[PromptLine]] = defaultdict(list)  # by message
        self._messages: dict[int, StoredMessage] = {}
        self._restated: dict[int, list[tuple[Span, _Note]]] = defaultdict(list)  # by the line's id()
        self._placed: dict[int, bool] = {}  # by the line's id()

    def update(self, speaker: str, budget: int) -> None:
        """Mark outdated values, bring in the later ones, and add the speaker's card."""
        prompt, packed = self._prompt, list(self._prompt.lines)
        for line in packed:
            self._lines[line.message.key].append(line)
        self._read(packed)
        for line in packed:
            if line.kind == "message" and any(statement.given for statement in self._said[line.message.key]):
                line.kind = "fact"
        finder = RestatementFinder(self._reader, self._viewer, self._zone, self._prose_of, self._said)
        for old, new, change, since in finder.among(packed):
            note = _Note(f"superseded {self._day(since)}", after=new)
            self._restated[id(old)] += [(span, note) for span in passages_in(old.text, change.sentence, change.old)]
        card = read_card(self._reader, self._viewer, speaker, budget, prompt, self._line_of)
        for line in (*card.kept, *card.spare):
            self._lines[line.message.key].append(line)
        for line, later in card.discussed:
            line.caution = f"discussed later {self._day(later.at)}"
        if self._notes or self._restated or not all(line in packed or prompt.add(line) for line in card.kept):
            prompt.clear()
            for line in [*card.kept, *packed]:
                self._place(line)
        for line in card.spare:
            self._place(line)
        for later in dict.fromkeys(later for line, later in card.discussed if line in prompt.lines):
            if not self._lines[later.key] and 0 < len(text := self._prose_of(later) or "") <= _LONGEST_LATER:
                prompt.add(PromptLine("card", later, one_line(text), [later]))

    def used(self) -> list[StoredMessage]:
        """The messages with statements that were shown because something called for them."""
        called_for = (line for line in self._prompt.lines if line.kind not in ("recent", "card"))
        return [line.message for line in called_for if self._said[line.message.key]]

    def _read(self, packed: Sequence[PromptLine]) -> None:
        """Resolve the statements of what is in the prompt, and then of what that brings along."""
        connection = self._reader.connection
        wanted = {source.key for line in packed for source in line.sources}
        replies = [line.message.key for line in packed if line.message.traced]
        drawn_on = {key for keys in provenance.sources(connection, Kind.REPLY, replies).values() for key in keys}
        seeds = statements.of_messages(connection, drawn_on - wanted)
        read, brought = drawn_on - wanted, set[int]()
        for _ in range(_ROUNDS):
            seeds = list(self._viewer.among(seeds + statements.of_messages(connection, wanted)))
            read |= wanted
            for statement in seeds:
                self._said[statement.message].append(statement)
            # What is brought along is known to stand, but its sentence may give other values too.
            seeds = [s for s in seeds if s.key not in brought]
            resolved = resolve(self._viewer, seeds)
            self._notes |= {s.key: note for s in seeds if (note := self._note(resolved[s.key]))}
            self._noted.update(s.message for s in seeds if s.key in self._notes)
            firsts = [fact.first for note in self._notes.values() for fact in (*note.needs, *note.wants)]
            brought, seeds = {statement.key for statement in firsts}, []
            if not (wanted := {statement.message for statement in firsts} - read):
                break
            self._load(wanted)

    def _note(self, fact: ResolvedFact) -> _Note | None:
        heads = [head for head in fact.heads() if head.status != "upcoming" or self._viewer.as_of is None]
        later = [head for head in heads if head.status != "forgotten"][-_MOST_BROUGHT:]
        if fact.status == "forgotten" or (fact.status == "superseded" and not later):
            return _Note(hidden=True)
        if fact.ending:
            restored = [each for each in fact.chain() if each.stands][-_MOST_BROUGHT:]
            return _Note(f"retracted {self._day(fact.ending.at)}", restored)
        if fact.status in ("superseded", "expired") and fact.held_until is not None:
            if fact.claim.ends or any(head.stands and head.claim.normal == fact.claim.normal for head in later):
                return _Note("", later) if fact.claim.ends else None  # the value has come back
            if later and self._is_reaffirmed(fact, later[-1]):
                return _Note("", later)
            return _Note(f"{fact.status} {self._day(fact.held_until)}", later)
        rivals = sorted(fact.rivals, key=lambda rival: rival.first.order)[-_MOST_BROUGHT:]
        later += [rival for rival in rivals if rival.first.order > fact.first.order]
        return _Note("", later, rivals) if later or rivals else None

    def _is_reaffirmed(self, old: ResolvedFact, new: ResolvedFact) -> bool:
        """Whether the author of the change then gave the old value again: "oops, wrong client, still 500k"."""
        change, value = new.members[-1], old.claim.value
        return is_telling(value) and any(
            line.message.author == change.author
            and messages.chronological(line.message) > change.order
            and holds(line.text, value)
            and not (holds(line.text, new.claim.value) or self._said[line.message.key])
            for lines in self._lines.values()
            for line in lines
        )

    def _place(self, line: PromptLine) -> bool:
        """Later values go on first, so that whatever is cut from the end, an old value never stays without them."""
        if id(line) in self._placed:
            return self._placed[id(line)]
        is_noted = id(line) in self._restated or any(source.key in self._noted for source in line.sources)
        is_noted |= line.message.assistant
        if line.kind == "card" or line.origin != OWN or not is_noted:
            return self._placed.setdefault(id(line), self._prompt.add(line))
        self._placed[id(line)] = is_whole = True
        for text, notes in self._pieces(line):
            if any(note.hidden for note in notes):
                continue
            marks = [note.mark for note in notes if note.mark]
            is_partly = any(note.mark and not note.after for note in notes) and any(
                holds(text, claim_of(each).value) for each in self._standing(line)
            )
            mark = f"partly {marks[0]}" if is_partly else marks[0] if marks else ""
            fits = all(self._bring(fact) for note in notes for fact in note.needs)
            fits = fits and all(self._place(note.after) for note in notes if note.after)
            fits = fits and self._prompt.add(replace(line, text=text, mark=mark))
            is_whole &= fits
            for note in notes if fits else ():
                for fact in note.wants:
                    self._bring(fact)
        self._placed[id(line)] = is_whole
        return is_whole

    def _bring(self, fact: ResolvedFact) -> bool:
        line = self._line_of(fact) or self._new_line(fact.first)
        return line is not None and self._place(line)

    def _pieces(self, line: PromptLine) -> Iterator[tuple[str, list[_Note]]]:
        text, spans = line.text, list(self._restated.get(id(line), ()))
        own = [each for source in line.sources for each in self._said[source.key] if each.key in self._notes]
        for statement in own:
            note = self._notes[statement.key]
            if found := passages_of(text, statement, self._standing(line)):
                spans += [(span if note.mark or note.hidden else (0, len(text)), note) for span in found]
        if line.message.assistant:
            for statement in (each for said in self._said.values() for each in said if each.key in self._notes):
                note = self._notes[statement.key]
                found = repeats_of(text, claim_of(statement).value, [fact.claim.value for fact in note.needs])
                spans += [(span, note) for span in found if note.mark or note.hidden]
        for start, end in pairwise(sorted({0, len(text), *(cut for span, _ in spans for cut in span)})):
            piece = text[start:end].strip()
            if not spans or any(map(str.isalnum, piece)):
                yield piece, [note for (low, high), note in spans if low <= start and end <= high]

    def _standing(self, line: PromptLine) -> list[Statement]:
        said = [each for source in line.sources for each in self._said[source.key]]
        return [each for each in said if not ((note := self._notes.get(each.key)) and (note.mark or note.hidden))]

    def _line_of(self, fact: ResolvedFact) -> PromptLine | None:
        for member in fact.members:
            for line in self._lines.get(member.message, ()):
                says_it = one_line(member.quote.decode()) in line.text or holds(line.text, claim_of(member).value)
                if says_it and line.origin == OWN:
                    return line
        return None

    def _new_line(self, statement: Statement) -> PromptLine | None:
        keys = [statement.message]
        if statement.first_at < statement.at:
            cited = provenance.sources(self._reader.connection, Kind.STATEMENT, [statement.key])[statement.key]
            keys += [key for key in cited if key != statement.message]
        self._load(keys)
        if not all(key in self._messages for key in keys):
            return None
        sources = [self._messages[key] for key in keys]
        line = PromptLine(
            "fact" if statement.given else "message", sources[0], one_line(statement.quote.decode()), sources
        )
        self._lines[statement.message].append(line)
        return line

    def _load(self, keys: Collection[int]) -> None:
        connection = self._reader.connection
        found = messages.by_key(connection, set(keys) - self._messages.keys())
        self._messages |= {message.key: message for message in visible(connection, self._scope, found)}

    def _day(self, at: int) -> str:
        return str(clock.to_datetime(at).astimezone(self._zone).date())
