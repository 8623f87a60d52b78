"""Commands for facts: the four verbs, their history, and the upkeep of them."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer

from memroute.cli import fact_tables
from memroute.cli.common import (
    DEFAULT_DATA,
    Channel,
    Data,
    Json,
    actor,
    counted,
    emit,
    moment,
    opened,
    progress_bar,
    say,
    typed_time,
)

if TYPE_CHECKING:
    from memroute.client.methods import Client
    from memroute.memory.facade import Memory
    from memroute.operations.parts import Parts

T = TypeVar("T")

app = typer.Typer()
upkeep = typer.Typer(help="Facts' subjects, the LLM's jobs, subscriptions and rebuilding.", no_args_is_help=True)

_PANEL = "Facts"
app.add_typer(upkeep, name="facts", rich_help_panel=_PANEL)

FactId = Annotated[str, typer.Argument(help="A fact's id, as `memroute recall` lists it.")]
Within = Annotated[str | None, typer.Option("--channel", help="As seen in this channel. Default: everything.")]
Speaker = Annotated[str | None, typer.Option(help="As this person, in --channel.")]
AsOf = Annotated[str | None, typer.Option(help="What held then, by all that is known.")]
HeldFrom = Annotated[str | None, typer.Option(help="Since when the value holds. Default: now.")]
Limit = Annotated[int, typer.Option()]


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
    from memroute.operations.facts import remembering

    with opened(data) as parts:
        fact = remembering.remember(
            parts,
            subject,
            attribute,
            value,
            held_from=moment(parts, held_from, "--held-from"),
            expires_at=moment(parts, expires, "--expires"),
            lasting=lasting,
            many=many,
            actor=actor(),
            **_viewer(parts, channel, speaker),
        )
    emit(fact, as_json, fact_tables.show_fact)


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
    emit(facts, as_json, fact_tables.show_facts)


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
    from memroute.operations.facts import remembering

    with opened(data) as parts:
        since, viewer = moment(parts, held_from, "--held-from"), _viewer(parts, channel, speaker)
        chain = remembering.improve(
            parts, fact, action, value=value, other=other, held_from=since, reason=reason, actor=actor(), **viewer
        )
    emit(chain, as_json, fact_tables.show_history)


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
    from memroute.operations.facts import remembering

    with opened(data) as parts:
        retired = remembering.forget(parts, fact, reason, actor=actor(), **_viewer(parts, channel, speaker))
    emit(retired, as_json, fact_tables.show_fact)


@app.command(rich_help_panel=_PANEL)
def pin(
    fact: FactId,
    undo: Annotated[bool, typer.Option("--undo", help="Take the pin out.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Keep a fact from fading and from being archived."""
    from memroute.operations.facts import remembering

    with opened(data) as parts:
        emit(remembering.pin(parts, fact, pinned=not undo, actor=actor()), as_json, fact_tables.show_fact)


@app.command(rich_help_panel=_PANEL)
def history(
    fact: FactId, channel: Within = None, speaker: Speaker = None, data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Show a fact's earlier and later values, and the evidence for each."""
    chain = _read(data, channel, speaker, lambda memory, viewer: memory.history(fact, **viewer))
    emit(chain, as_json, fact_tables.show_history)


@app.command(rich_help_panel=_PANEL)
def conflicts(limit: Limit = 50, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the pairs of values that wait for a decision."""
    emit(_read(data, None, None, lambda memory, _: memory.conflicts(limit=limit)), as_json, fact_tables.show_conflicts)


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
    emit(found, as_json, fact_tables.show_card)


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
    emit(found, as_json, fact_tables.show_graph)


@upkeep.command()
def subjects(limit: Limit = 100, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List who and what the latest facts are about."""
    from memroute.operations.facts import cards

    with opened(data) as parts:
        emit(cards.known_entities(parts, limit=limit), as_json, fact_tables.show_subjects)


@upkeep.command()
def jobs(
    run: Annotated[bool, typer.Option("--run", help="First run the waiting and failed ones.")] = False,
    state: Literal["accepted", "processing", "completed", "failed"] | None = None,
    limit: Limit = 50,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the LLM's readings of blocks."""
    from memroute.operations.facts import extracting

    with opened(data) as parts:
        if run:
            extracting.extract_facts(parts)
        emit(extracting.extraction_jobs(parts, state=state, limit=limit), as_json, fact_tables.show_jobs)


@upkeep.command()
def subscribe(
    channel: Channel,
    subject: Annotated[str | None, typer.Option(help="Default: every subject.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="End the subscription.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Have the bot tell a channel when a fact that it may see changes."""
    from memroute.operations.facts import notifying
    from memroute.operations.oversight import access

    with opened(data) as parts:
        change = notifying.unsubscribe if undo else notifying.subscribe
        change(parts, access.find_channel(parts, channel), subject, actor=actor())
        emit(notifying.subscriptions(parts), as_json, fact_tables.show_subscriptions)


@upkeep.command()
def subscriptions(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the channels that are told of changes."""
    from memroute.operations.facts import notifying

    with opened(data) as parts:
        emit(notifying.subscriptions(parts), as_json, fact_tables.show_subscriptions)


@upkeep.command()
def rebuild(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Read every message for facts again. What people decided is kept."""
    from memroute.operations.facts.rebuilding import rebuild_facts

    with opened(data) as parts, progress_bar("Reading") as progress:
        count = rebuild_facts(parts, progress)
    emit({"messages": count}, as_json, lambda _: say(f"Read {counted(count, 'message')}."))


def _read(
    data: Path,
    channel: str | None,
    speaker: str | None,
    read: "Callable[[Memory | Client, dict[str, Any]], Awaitable[T]]",
) -> T:
    from memroute.cli.reaching import Reached, read_through

    async def ask(reached: Reached) -> T:
        return await read(reached.memory, await reached.viewer(channel, speaker))

    return read_through(data, ask)


def _viewer(parts: "Parts", channel: str | None, speaker: str | None) -> dict[str, Any]:
    from memroute.operations.oversight import access

    return {
        "channel": channel and access.find_channel(parts, channel),
        "speaker": speaker and access.find_person(parts, speaker),
    }
