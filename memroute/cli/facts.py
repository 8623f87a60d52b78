"""Commands for facts: the four verbs, their history, and the upkeep of them."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Channel,
    Data,
    Json,
    actor,
    counted,
    day,
    emit,
    moment,
    opened,
    progress_bar,
    say,
    table,
    typed_time,
)

if TYPE_CHECKING:
    from memroute.client import Client
    from memroute.memory import Memory
    from memroute.services import Services
if TYPE_CHECKING:
    from memroute.models import (
        Card,
        Conflict,
        Edge,
        ExtractionJob,
        Fact,
        Graph,
        History,
        KnownEntity,
        Source,
        Subscribed,
    )


T = TypeVar("T")

app = typer.Typer()
upkeep = typer.Typer(help="Facts' subjects, the LLM's jobs, subscriptions and rebuilding.", no_args_is_help=True)

_PANEL = "Facts"

FactId = Annotated[str, typer.Argument(help="A fact's id, as `memroute recall` lists it.")]
Within = Annotated[str | None, typer.Option("--channel", help="As seen in this channel. Default: everything.")]
Speaker = Annotated[str | None, typer.Option(help="As this person, in --channel.")]
AsOf = Annotated[str | None, typer.Option(help="What held then, by all that is known.")]
HeldFrom = Annotated[str | None, typer.Option(help="Since when the value holds. Default: now.")]
Limit = Annotated[int, typer.Option()]


app.add_typer(upkeep, name="facts", rich_help_panel=_PANEL)


@app.command(rich_help_panel=_PANEL)
def remember(
    subject: Annotated[str, typer.Argument(help="A name, or a person's identity.")],
    attribute: str,
    value: str,
    channel: Annotated[str, typer.Option(help="Where it is recorded, which decides who may see it.")],
    speaker: Speaker = None,
    held_from: HeldFrom = None,
    expires: Annotated[str | None, typer.Option(help="When it stops holding.")] = None,
    lasting: Annotated[bool, typer.Option("--lasting", help="Never archive it.")] = False,
    many: Annotated[bool, typer.Option("--many", help="Keep the attribute's other values.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Record a fact, in place of any earlier value."""
    from memroute.api import fact_changes

    with opened(data) as services:
        fact = fact_changes.remember(
            services,
            subject,
            attribute,
            value,
            held_from=moment(services, held_from, "--held-from"),
            expires_at=moment(services, expires, "--expires"),
            lasting=lasting,
            many=many,
            actor=actor(),
            **_viewer(services, channel, speaker),
        )
    emit(fact, as_json, show_fact)


@app.command(rich_help_panel=_PANEL)
def recall(
    text: Annotated[str, typer.Argument(help="A question. Left out, the latest facts.")] = "",
    subject: Annotated[str | None, typer.Option(help="Only facts about this.")] = None,
    attribute: Annotated[str | None, typer.Option(help="Only this attribute.")] = None,
    as_of: AsOf = None,
    known_at: Annotated[str | None, typer.Option(help="By what had been said then.")] = None,
    archived: Annotated[bool, typer.Option("--archived", help="Archived, expired and forgotten ones too.")] = False,
    limit: Limit = 20,
    channel: Within = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the facts that hold now, or held then."""
    facts = _read(
        data,
        channel,
        speaker,
        lambda memory, viewer: memory.recall(
            text,
            subject=subject,
            attribute=attribute,
            as_of=typed_time(as_of, "--as-of"),
            known_at=typed_time(known_at, "--known-at"),
            archived=archived,
            limit=limit,
            **viewer,
        ),
    )
    emit(facts, as_json, show_facts)


@app.command(rich_help_panel=_PANEL)
def improve(
    fact: FactId,
    action: Literal["supersede", "contradict", "merge", "coexist", "retract"],
    value: Annotated[str | None, typer.Option(help="The new value.")] = None,
    other: Annotated[str | None, typer.Option(help="A second fact's id, in place of --value.")] = None,
    held_from: HeldFrom = None,
    reason: str = "",
    channel: Within = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Correct a fact, or settle a conflict. A retraction brings back the value before."""
    from memroute.api import fact_changes

    with opened(data) as services:
        since, viewer = moment(services, held_from, "--held-from"), _viewer(services, channel, speaker)
        chain = fact_changes.improve(
            services, fact, action, value=value, other=other, held_from=since, reason=reason, actor=actor(), **viewer
        )
    emit(chain, as_json, show_history)


@app.command(rich_help_panel=_PANEL)
def forget(
    fact: FactId,
    reason: Annotated[str, typer.Option(help="Kept in its history.")],
    channel: Within = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Retire a fact. Its messages stay; `erase` removes those."""
    from memroute.api import fact_changes

    with opened(data) as services:
        retired = fact_changes.forget(services, fact, reason, actor=actor(), **_viewer(services, channel, speaker))
    emit(retired, as_json, show_fact)


@app.command(rich_help_panel=_PANEL)
def pin(
    fact: FactId,
    undo: Annotated[bool, typer.Option("--undo", help="Take the pin out.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Keep a fact from fading and from being archived."""
    from memroute.api import fact_changes

    with opened(data) as services:
        emit(fact_changes.pin(services, fact, pinned=not undo, actor=actor()), as_json, show_fact)


@app.command(rich_help_panel=_PANEL)
def history(
    fact: FactId, channel: Within = None, speaker: Speaker = None, data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Show a fact's earlier and later values, and the evidence for each."""
    chain = _read(data, channel, speaker, lambda memory, viewer: memory.history(fact, **viewer))
    emit(chain, as_json, show_history)


@app.command(rich_help_panel=_PANEL)
def conflicts(limit: Limit = 50, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the pairs of values that wait for a decision."""
    emit(_read(data, None, None, lambda memory, _: memory.conflicts(limit=limit)), as_json, show_conflicts)


@app.command(rich_help_panel=_PANEL)
def card(
    name: Annotated[str, typer.Argument(help="A name, or a person's identity.")],
    as_of: AsOf = None,
    channel: Within = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show what is known of a person or a thing."""
    found = _read(
        data, channel, speaker, lambda memory, viewer: memory.card(name, as_of=typed_time(as_of, "--as-of"), **viewer)
    )
    emit(found, as_json, show_card)


@app.command(rich_help_panel=_PANEL)
def graph(
    name: str,
    hops: int = 3,
    channel: Within = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show an entity's relations, and who a change to it would affect."""
    found = _read(data, channel, speaker, lambda memory, viewer: memory.graph(name, hops=hops, **viewer))
    emit(found, as_json, show_graph)


@upkeep.command()
def subjects(limit: Limit = 100, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List who and what the latest facts are about."""
    from memroute.api import entities

    with opened(data) as services:
        emit(entities.known_entities(services, limit=limit), as_json, show_subjects)


@upkeep.command()
def jobs(
    run: Annotated[bool, typer.Option("--run", help="First run the waiting and failed ones.")] = False,
    state: Literal["accepted", "processing", "completed", "failed"] | None = None,
    limit: Limit = 50,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the LLM's readings of blocks."""
    from memroute.api import fact_extraction

    with opened(data) as services:
        if run:
            fact_extraction.extract_facts(services)
        emit(fact_extraction.extraction_jobs(services, state=state, limit=limit), as_json, show_jobs)


@upkeep.command()
def subscribe(
    channel: Channel,
    subject: Annotated[str | None, typer.Option(help="Default: every subject.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="End the subscription.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Have the bot tell a channel when a fact that it may see changes."""
    from memroute.api import access, notices

    with opened(data) as services:
        change = notices.unsubscribe if undo else notices.subscribe
        change(services, access.find_channel(services, channel), subject, actor=actor())
        emit(notices.subscriptions(services), as_json, show_subscriptions)


@upkeep.command()
def subscriptions(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the channels that are told of changes."""
    from memroute.api import notices

    with opened(data) as services:
        emit(notices.subscriptions(services), as_json, show_subscriptions)


@upkeep.command()
def rebuild(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Read every message for facts again. What people decided is kept."""
    from memroute.api.fact_extraction import rebuild_facts

    with opened(data) as services, progress_bar("Reading") as progress:
        count = rebuild_facts(services, progress)
    emit({"messages": count}, as_json, lambda _: say(f"Read {counted(count, 'message')}."))


def _read(
    data: Path,
    channel: str | None,
    speaker: str | None,
    read: "Callable[[Memory | Client, dict[str, Any]], Awaitable[T]]",
) -> T:
    from memroute.cli.common import Reached, read_through

    async def ask(reached: Reached) -> T:
        return await read(reached.memory, await reached.viewer(channel, speaker))

    return read_through(data, ask)


def _viewer(services: "Services", channel: str | None, speaker: str | None) -> dict[str, Any]:
    from memroute.api import access

    return {
        "channel": channel and access.find_channel(services, channel),
        "speaker": speaker and access.find_person(services, speaker),
    }


def show_fact(fact: "Fact") -> None:
    show_facts([fact])


def show_facts(facts: list["Fact"]) -> None:
    if not facts:
        return say("No facts.")
    rows = (
        (f.id, f.subject, f.attribute, f.value, _state(f), day(f.held_from), day(f.held_until), _cited(f.sources[:2]))
        for f in facts
    )
    return table(("id", "subject", "attribute", "value", "status", "from", "until", "sources"), rows)


def show_history(history: "History") -> None:
    show_facts(history.facts)
    say()
    rows = ((day(s.at), s.action, s.fact, s.by or "", s.text, _cited(s.sources)) for s in history.steps)
    table(("at", "step", "fact", "by", "words", "sources"), rows)


def show_conflicts(conflicts: list["Conflict"]) -> None:
    if not conflicts:
        return say("No conflicts.")
    sides = ([f"{f.id}  {day(f.learned_at)}\n{f.text}" for f in (c.earlier, c.later)] for c in conflicts)
    table(("earlier", "later"), sides, lines=True)
    return say("Settle one with `memroute improve LOSER supersede --other WINNER`, or with coexist or merge.", dim=True)


def show_card(card: "Card") -> None:
    say(f"{card.name} ({card.kind})", bold=True)
    if others := [*card.aliases, *card.identities]:
        say(f"Also: {', '.join(others)}")
    if card.discussed_in:
        places = (
            f"{place.name or place.channel} ({counted(place.messages, 'message')})" for place in card.discussed_in
        )
        say(f"Discussed in: {', '.join(places)}")
    show_facts([*card.facts, *card.versions])


def show_graph(graph: "Graph") -> None:
    if not graph.edges:
        return say(f"No relations of {graph.name} are known.")
    table(
        ("relation", "basis", "sources"),
        ((_told(e), "inferred" if e.inferred else "stated", _cited(e.sources)) for e in graph.edges),
    )
    say()
    return table(("affected", "because"), ((a.name, "; ".join(map(_told, a.path))) for a in graph.affected))


def show_subjects(entities: list["KnownEntity"]) -> None:
    table(("name", "facts", "last stated"), ((e.name, e.facts, day(e.last_at)) for e in entities))


def show_jobs(jobs: list["ExtractionJob"]) -> None:
    rows = ((job.block, job.state, job.attempts, job.facts, job.error or "") for job in jobs)
    table(("block", "state", "attempts", "facts", "error"), rows)


def show_subscriptions(subscriptions: list["Subscribed"]) -> None:
    table(("channel", "subject", "since"), ((s.channel, s.subject or "(all)", day(s.since)) for s in subscriptions))


def _state(fact: "Fact") -> str:
    return ", ".join([fact.status, *["pinned"] * fact.pinned, *["archived"] * fact.archived])


def _cited(sources: list["Source"]) -> str:
    return ", ".join(f"{source.channel} {source.id}" for source in sources)


def _told(edge: "Edge") -> str:
    return f"{edge.source} {edge.relation.replace('_', ' ')} {edge.target}"
