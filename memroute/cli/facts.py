"""Commands that record, read and correct facts."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Channel,
    Commands,
    Data,
    Json,
    Yes,
    audience,
    counted,
    day,
    emit,
    opened,
    progress_bar,
    reading,
    say,
    table,
    typed_time,
)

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
        Mention,
        Source,
        Subscribed,
    )


app = Commands()
upkeep = Commands(help="Facts' subjects, the LLM's jobs, subscriptions and rebuilding.", no_args_is_help=True)

_PANEL = "Facts"

FactId = Annotated[str, typer.Argument(help="A fact's id, as `memroute recall` lists it.")]
ShownIn = Annotated[str | None, typer.Option("--channel", help="As seen in this channel. Default: everything.")]
Speaker = Annotated[str | None, typer.Option(help="As this person, in --channel.")]
AsOf = Annotated[str | None, typer.Option(help="What held then, by all that is known.")]
HeldFrom = Annotated[str | None, typer.Option(help="Since when the value holds. Default: now.")]


app.add_typer(upkeep, name="facts", rich_help_panel=_PANEL)


@app.command(rich_help_panel=_PANEL)
async def remember(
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
    with opened(data) as memory:
        fact = await memory.remember(
            subject,
            attribute,
            value,
            held_from=typed_time(held_from, "--held-from"),
            expires_at=typed_time(expires, "--expires"),
            lasting=lasting,
            many=many,
            **await audience(memory, channel, speaker),
        )
    emit(fact, as_json, _show_fact)


@app.command(rich_help_panel=_PANEL)
async def recall(
    text: Annotated[str, typer.Argument(help="A question. Left out, the latest facts.")] = "",
    subject: Annotated[str | None, typer.Option(help="Only facts about this.")] = None,
    attribute: Annotated[str | None, typer.Option(help="Only this attribute.")] = None,
    as_of: AsOf = None,
    known_at: Annotated[str | None, typer.Option(help="By what had been said then.")] = None,
    archived: Annotated[bool, typer.Option("--archived", help="Archived, expired and forgotten ones too.")] = False,
    limit: int = 20,
    channel: ShownIn = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the facts that hold now, or held then."""
    async with reading(data) as memory:
        facts = await memory.recall(
            text,
            subject=subject,
            attribute=attribute,
            as_of=typed_time(as_of, "--as-of"),
            known_at=typed_time(known_at, "--known-at"),
            archived=archived,
            limit=limit,
            **await audience(memory, channel, speaker),
        )
    emit(facts, as_json, _show_facts)


@app.command(rich_help_panel=_PANEL)
async def improve(
    fact: FactId,
    action: Literal["supersede", "contradict", "merge", "coexist", "retract"],
    value: Annotated[str | None, typer.Option(help="The new value.")] = None,
    other: Annotated[str | None, typer.Option(help="A second fact's id, in place of --value.")] = None,
    held_from: HeldFrom = None,
    reason: str = "",
    channel: ShownIn = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Correct a fact, or settle a conflict. A retraction brings back the value before."""
    with opened(data) as memory:
        since, viewer = typed_time(held_from, "--held-from"), await audience(memory, channel, speaker)
        chain = await memory.improve(fact, action, value=value, other=other, held_from=since, reason=reason, **viewer)
    emit(chain, as_json, _show_history)


@app.command(rich_help_panel=_PANEL)
async def undo(fact: FactId, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Take back the latest ruling on a fact."""
    with opened(data) as memory:
        emit(await memory.undo_ruling(fact), as_json, _show_history)


@app.command(rich_help_panel=_PANEL)
async def forget(
    fact: FactId,
    reason: Annotated[str, typer.Option(help="Kept in its history.")],
    channel: ShownIn = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Retire a fact. Its messages stay; `erase` removes those."""
    with opened(data) as memory:
        retired = await memory.forget(fact, reason, **await audience(memory, channel, speaker))
    emit(retired, as_json, _show_fact)


@app.command(rich_help_panel=_PANEL)
async def pin(
    fact: FactId,
    undo: Annotated[bool, typer.Option("--undo", help="Take the pin out.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Keep a fact from fading and from being archived."""
    with opened(data) as memory:
        emit(await memory.pin(fact, pinned=not undo), as_json, _show_fact)


@app.command(rich_help_panel=_PANEL)
async def history(
    fact: FactId, channel: ShownIn = None, speaker: Speaker = None, data: Data = DEFAULT_DATA, as_json: Json = False
) -> None:
    """Show a fact's earlier and later values, and the evidence for each."""
    async with reading(data) as memory:
        chain = await memory.history(fact, **await audience(memory, channel, speaker))
    emit(chain, as_json, _show_history)


@app.command(rich_help_panel=_PANEL)
async def conflicts(limit: int = 50, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the pairs of values that wait for a decision."""
    async with reading(data) as memory:
        emit(await memory.conflicts(limit=limit), as_json, _show_conflicts)


@app.command(rich_help_panel=_PANEL)
async def card(
    name: Annotated[str, typer.Argument(help="A name, or a person's identity.")],
    as_of: AsOf = None,
    channel: ShownIn = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show what is known of a person or a thing."""
    async with reading(data) as memory:
        found = await memory.card(name, as_of=typed_time(as_of, "--as-of"), **await audience(memory, channel, speaker))
    emit(found, as_json, _show_card)


@app.command(rich_help_panel=_PANEL)
async def graph(
    name: str,
    hops: int = 3,
    channel: ShownIn = None,
    speaker: Speaker = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show an entity's relations, and who a change to it would affect."""
    async with reading(data) as memory:
        found = await memory.graph(name, hops=hops, **await audience(memory, channel, speaker))
    emit(found, as_json, _show_graph)


@upkeep.command()
async def subjects(limit: int = 100, data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the people and named things of the latest facts and conversations."""
    async with reading(data) as memory:
        emit(await memory.known_entities(limit=limit), as_json, _show_subjects)


@upkeep.command()
async def jobs(
    run: Annotated[bool, typer.Option("--run", help="First run the waiting and failed ones.")] = False,
    state: Literal["accepted", "processing", "completed", "failed"] | None = None,
    limit: int = 50,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the LLM's readings of blocks."""
    with opened(data) as memory:
        if run:
            await memory.extract_facts()
        emit(await memory.extraction_jobs(state=state, limit=limit), as_json, _show_jobs)


@upkeep.command()
async def read_history(
    yes: Yes = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Have the LLM read the blocks that it has not read. If it is stopped, run it again to resume."""
    with opened(data) as memory:
        unread = await memory.unread_blocks()
        if unread and memory.services.fact_reader and not yes:
            typer.confirm(f"This takes up to {counted(unread, 'call')} to the LLM. Go on?", abort=True, err=True)
        with progress_bar("Reading") as progress:
            await memory.extract_facts(progress, history=True)
        left = await memory.unread_blocks()
    report = f"Read {counted(unread - left, 'block')}."
    if left:
        report += f" {left:,} failed: see `memroute facts jobs --state failed`."
    emit({"read": unread - left, "failed": left}, as_json, report)
    if left:
        raise typer.Exit(1)


@upkeep.command()
async def subscribe(
    channel: Channel,
    subject: Annotated[str | None, typer.Option(help="Default: every subject.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="End the subscription.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Have the bot tell a channel when a fact that it may see changes."""
    with opened(data) as memory:
        change = memory.unsubscribe if undo else memory.subscribe
        await change(await memory.find_channel(channel), subject)
        emit(await memory.subscriptions(), as_json, _show_subscriptions)


@upkeep.command()
async def subscriptions(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """List the channels that are told of changes."""
    async with reading(data) as memory:
        emit(await memory.subscriptions(), as_json, _show_subscriptions)


@upkeep.command()
async def rebuild(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Read every message for facts again. What people decided is kept."""
    with opened(data) as memory, progress_bar("Reading") as progress:
        count = await memory.rebuild_facts(progress)
    emit({"messages": count}, as_json, f"Read {counted(count, 'message')}.")


def _show_fact(fact: "Fact") -> None:
    _show_facts([fact])


def _show_facts(facts: list["Fact"]) -> None:
    if not facts:
        return say("No facts.")
    rows = (
        (f.id, f.subject, f.attribute, f.value, _state(f), day(f.held_from), day(f.held_until), _cited(f.sources[:2]))
        for f in facts
    )
    table(("id", "subject", "attribute", "value", "status", "from", "until", "sources"), rows)
    later = {mention.source: mention for fact in facts for mention in fact.discussed_later}
    return _show_mentions("discussed later", list(later.values())) if later else None


def _show_mentions(title: str, mentions: list["Mention"]) -> None:
    say()
    table(("at", "by", title, "source"), ((day(m.at), m.by, m.text or "", _cited([m.source])) for m in mentions))


def _show_history(history: "History") -> None:
    _show_facts(history.facts)
    say()
    rows = (
        (day(s.at), s.action + " (undone)" * s.undone, s.fact, s.by or "", s.text, _cited(s.sources))
        for s in history.steps
    )
    table(("at", "step", "fact", "by", "words", "sources"), rows)


def _show_conflicts(conflicts: list["Conflict"]) -> None:
    if not conflicts:
        return say("No conflicts.")
    sides = ([f"{f.id}  {day(f.learned_at)}\n{f.text}" for f in (c.earlier, c.later)] for c in conflicts)
    table(("earlier", "later"), sides, lines=True)
    return say("Settle one with `memroute improve LOSER supersede --other WINNER`, or with coexist or merge.", dim=True)


def _show_card(card: "Card") -> None:
    say(f"{card.name} ({card.kind})", bold=True)
    if others := [*card.aliases, *card.identities]:
        say(f"Also: {', '.join(others)}")
    if card.discussed_in:
        places = (
            f"{place.name or place.channel} ({counted(place.messages, 'message')})" for place in card.discussed_in
        )
        say(f"Discussed in: {', '.join(places)}")
    if card.discussed_by:
        say(f"Discussed by: {', '.join(f'{each.name} ({each.messages})' for each in card.discussed_by)}")
    if card.facts or card.versions or not card.conversations:
        _show_facts([*card.facts, *card.versions])
    if card.conversations:
        _show_mentions("latest conversations", card.conversations)


def _show_graph(graph: "Graph") -> None:
    if not graph.edges:
        return say(f"No relations of {graph.name} are known.")
    table(
        ("relation", "basis", "sources"),
        ((_told(e), "inferred" if e.inferred else "stated", _cited(e.sources)) for e in graph.edges),
    )
    say()
    return table(("affected", "because"), ((a.name, "; ".join(map(_told, a.path))) for a in graph.affected))


def _show_subjects(entities: list["KnownEntity"]) -> None:
    table(
        ("name", "facts", "messages", "last discussed"),
        ((e.name, e.facts, e.messages or "", day(e.last_at)) for e in entities),
    )


def _show_jobs(jobs: list["ExtractionJob"]) -> None:
    rows = ((job.block, job.state, job.attempts, job.facts, job.error or "") for job in jobs)
    table(("block", "state", "attempts", "facts", "error"), rows)


def _show_subscriptions(subscriptions: list["Subscribed"]) -> None:
    table(("channel", "subject", "since"), ((s.channel, s.subject or "(all)", day(s.since)) for s in subscriptions))


def _state(fact: "Fact") -> str:
    return ", ".join([fact.status, *["pinned"] * fact.pinned, *["archived"] * fact.archived])


def _cited(sources: list["Source"]) -> str:
    return ", ".join(f"{source.channel} {source.id}" for source in sources)


def _told(edge: "Edge") -> str:
    return f"{edge.source} {edge.relation.replace('_', ' ')} {edge.target}"
