"""Commands that ask: context, search, explain and topics."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memroute.cli.catchup import Author, Entity, Limit, ShownIn, ShownTo, Since, Thread, Until, Within, filters
from memroute.cli.common import (
    DEFAULT_DATA,
    Channel,
    Commands,
    Data,
    Json,
    audience,
    complain,
    counted,
    day,
    emit,
    how_to_open,
    opened,
    reading,
    say,
    table,
    typed_time,
)

if TYPE_CHECKING:
    from memroute.models import Explanation, MessageRecord, TopicRecord

app = Commands()

_PANEL = "Ask"


@app.command(rich_help_panel=_PANEL)
async def context(
    text: Annotated[str, typer.Argument(help="The message about to be answered.")],
    channel: Annotated[str, typer.Option(help="Where it is asked: an id such as slack:C01, or a name.")],
    speaker: Annotated[str, typer.Option(help="Who asks: an identity such as slack:U7, or a name.")],
    budget: Annotated[int, typer.Option(help="In tokens.")] = 1000,
    at: Annotated[str | None, typer.Option(help="When it is asked. Default: now.")] = None,
    as_of: Annotated[str | None, typer.Option(help="Answer as things stood then.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show the decision too.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show the context that a bot would get."""
    async with reading(data) as memory:
        result = await memory.context(
            channel=await memory.find_channel(channel, allow_unknown=True),
            speaker=await memory.find_person(speaker),
            text=text,
            budget=budget,
            at=typed_time(at, "--at"),
            as_of=typed_time(as_of, "--as-of"),
        )
        why = await memory.explain(result.decision)
    if as_json:
        return emit({**dict(result), "explanation": why} if explain else result, True, print)
    if result.text:
        say(result.text)
    if explain:
        say()
        return _show_explanation(why, data)
    complain(f"\n{counted(result.tokens, 'token')}, {why.trigger.reason}. See `memroute explain {result.decision}`.")
    for withheld in why.withheld:
        complain(f"Withheld from {withheld.channel}: {withheld.reason}. {how_to_open(withheld.command, data)}")
    return None


@app.command(rich_help_panel=_PANEL)
async def search(
    text: Annotated[str, typer.Argument(help="Left out, the latest messages are listed.")] = "",
    within: Within = None,
    author: Author = None,
    since: Since = None,
    until: Until = None,
    thread: Thread = None,
    entity: Entity = None,
    channel: ShownIn = None,
    speaker: ShownTo = None,
    limit: Limit = 20,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Search or list messages, hot or cold, as an operator."""
    async with reading(data) as memory:
        given = await filters(memory, within, since, until, author) | await audience(memory, channel, speaker)
        given |= {"thread": thread, "entity": entity, "limit": limit}
        found = await memory.search(text, **given) if text else (await memory.list_messages(**given)).messages
    emit(found, as_json, _show_matches)


@app.command(rich_help_panel=_PANEL)
async def explain(
    decision: Annotated[str | None, typer.Argument(help="Left out, the latest decisions are listed.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show why a context held what it did, and what was withheld."""
    async with reading(data) as memory:
        if decision:
            emit(await memory.explain(decision), as_json, lambda why: _show_explanation(why, data))
        else:
            emit(await memory.decisions(), as_json, _show_decisions)


@app.command(rich_help_panel=_PANEL)
async def topics(
    channel: Channel,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 30,
    merge: Annotated[int | None, typer.Option(help="Merge this topic --into another.")] = None,
    move: Annotated[
        str | None, typer.Option(help="Move the message with this id --into a topic, or to a new one.")
    ] = None,
    into: Annotated[int | None, typer.Option(help="A topic's number.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List a channel's topics, or correct them."""
    if (merge is not None and (move or into is None)) or (into is not None and merge is None and not move):
        raise typer.BadParameter("use --merge TOPIC --into TOPIC, or --move MESSAGE with or without --into TOPIC")
    with opened(data) as memory:
        address = await memory.find_channel(channel)
        if merge is not None and into is not None:
            await memory.merge_topics(address, merge, into)
        elif move:
            await memory.move_message(address, move, into)
        emit(await memory.topics(address, limit), as_json, _show_topics)


def _show_explanation(why: "Explanation", data: Path) -> None:
    say(
        f"Decision {why.id}: {why.speaker} in {why.channel}, {day(why.at)}, {why.tokens} of {why.budget} tokens",
        bold=True,
    )
    facts = {
        "Entities": ", ".join(f"{e.name} ({', '.join([e.kind, *e.identities])})" for e in why.entities),
        "Terms": ", ".join(f"{term} {weight}" for term, weight in why.terms.items()),
        "Borrowed": ", ".join(why.borrowed),
        "Periods": ", ".join(f"{day(start)} to {day(end)}" for start, end in why.periods),
        "Carried on": why.carried_from,
        "Rewritten": why.rewritten,
        "Need": why.trigger.probability and f"{why.trigger.probability:.0%} that it calls for the history",
        "Need from": _reasons(dict(sorted(why.trigger.signals.items(), key=lambda pair: -abs(pair[1]))[:5])),
        "Outcome": why.trigger.reason,
        "Loaded": ", ".join(why.loaded) or "nothing",
        "Causes": " ".join(why.causes),
        "Faults": "; ".join(why.faults),
    }
    for name, value in facts.items():
        if value:
            say(f"{name:<11}{value}")
    if why.topics:
        weights = ("score", "content", "decay", "participation", "heat", "role")
        say()
        rows = ((t.topic, "yes" * t.chosen, *(f"{getattr(t, name):.2f}" for name in weights)) for t in why.topics)
        table(("Topic", "Chosen", *map(str.title, weights)), rows)
    if why.candidates:
        say()
        table(
            ("Block", "Wanted", "Shown", "Best message", "Why"),
            (
                (c.block, f"{c.score:.1%}", f"{c.shown}{' thawed' * c.thawed}", c.message, _reasons(c.signals))
                for c in why.candidates
            ),
        )
    for withheld in why.withheld:
        say(f"\nWithheld ({withheld.rule}): {', '.join(withheld.blocks)}", bold=True)
        say(f"  {withheld.reason}.\n  {how_to_open(withheld.command, data)}".rstrip())


def _reasons(signals: dict[str, float]) -> str:
    return ", ".join(f"{name} {value}" for name, value in signals.items())


def _show_decisions(decisions: "list[Explanation]") -> None:
    rows = ((d.id, day(d.at), d.channel, d.speaker, d.tokens, len(d.loaded), len(d.withheld)) for d in decisions)
    table(("Decision", "When", "Channel", "Speaker", "Tokens", "Loaded", "Withheld"), rows)


def _show_matches(matches: "Sequence[MessageRecord]") -> None:
    from memroute.models import MessagePart
    from memroute.text.parts import describe

    for match in matches:
        say(f"{day(match.at)}  {match.block}  {match.name or match.author}  ({match.tier}, id {match.id})", dim=True)
        for part in match.parts or [MessagePart(kind="own", text=match.text)]:
            label = f"[{describe(part)}] " * (part.kind != "own")
            say(f"  {label}{' '.join(part.text[:600].split())}{'…' * (len(part.text) > 600)}")
        if match.url:
            say(f"  {match.url}", dim=True)
    if not matches:
        say("Nothing matches.")


def _show_topics(found: "list[TopicRecord]") -> None:
    rows = (
        (t.topic, t.label, t.state or "", ", ".join(t.participants[:6]), t.messages, day(t.first_at), day(t.last_at))
        for t in found
    )
    table(("Topic", "Title", "State", "Participants", "Messages", "From", "To"), rows)
