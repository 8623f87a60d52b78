"""Commands that ask: context, search, explain and topics."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Channel,
    Data,
    Json,
    actor,
    complain,
    counted,
    day,
    emit,
    how_to_open,
    opened,
    say,
    table,
    typed_time,
)

if TYPE_CHECKING:
    from memroute.models import Context, Explanation, Match, TopicRecord

app = typer.Typer()

_PANEL = "Ask"


@app.command(rich_help_panel=_PANEL)
def context(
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
    from memroute.cli.common import Reached, read_through

    async def ask(reached: Reached) -> "tuple[Context, Explanation]":
        memory = reached.memory
        result = await memory.context(
            channel=channel if ":" in channel else await memory.find_channel(channel),
            speaker=await memory.find_person(speaker),
            text=text,
            budget=budget,
            at=typed_time(at, "--at"),
            as_of=typed_time(as_of, "--as-of"),
        )
        return result, await memory.explain(result.decision)

    result, why = read_through(data, ask)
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
def search(
    text: str,
    channel: Annotated[str | None, typer.Option(help="Only this channel; with --speaker, where they ask.")] = None,
    speaker: Annotated[str | None, typer.Option(help="Only what this person may be shown in --channel.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=200)] = 20,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Search every message, hot or cold, as an operator."""
    from memroute.cli.common import Reached, read_through

    async def ask(reached: Reached) -> "list[Match]":
        return await reached.memory.search(
            text, limit=limit, **await reached.viewer(channel, speaker), **reached.signed
        )

    emit(read_through(data, ask), as_json, _show_matches)


@app.command(rich_help_panel=_PANEL)
def explain(
    decision: Annotated[str | None, typer.Argument(help="Left out, the latest decisions are listed.")] = None,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show why a context held what it did, and what was withheld."""
    from memroute.api import chat

    with opened(data) as services:
        if decision:
            emit(chat.explain(services, decision), as_json, lambda why: _show_explanation(why, data))
        else:
            emit(chat.latest_decisions(services), as_json, _show_decisions)


@app.command(rich_help_panel=_PANEL)
def topics(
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
    from memroute.api import access, messages

    if (merge is not None and (move or into is None)) or (into is not None and merge is None and not move):
        raise typer.BadParameter("use --merge TOPIC --into TOPIC, or --move MESSAGE with or without --into TOPIC")
    with opened(data) as services:
        address = access.find_channel(services, channel)
        if merge is not None and into is not None:
            messages.merge_topics(services, address, merge, into, actor=actor())
        elif move:
            messages.move_message(services, address, move, into, actor=actor())
        emit(messages.list_topics(services, address, limit), as_json, _show_topics)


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
        "Trigger": f"{'fired' if why.trigger.fired else 'idle'} at {why.trigger.score:.2f}: {why.trigger.reason}",
        "Loaded": ", ".join(why.loaded) or "nothing",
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
            ("Block", "Score", "Shown", "Best message", "Why"),
            (
                (c.block, f"{c.score:.3f}", f"{c.shown}{' thawed' * c.thawed}", c.message, _reasons(c.signals))
                for c in why.candidates
            ),
        )
    for withheld in why.withheld:
        say(f"\nWithheld ({withheld.rule}): {', '.join(withheld.blocks)}", bold=True)
        say(f"  {withheld.reason}.\n  {how_to_open(withheld.command, data)}".rstrip())


def _reasons(signals: dict[str, float]) -> str:
    return ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in signals.items())


def _show_decisions(decisions: "list[Explanation]") -> None:
    rows = ((d.id, day(d.at), d.channel, d.speaker, d.tokens, len(d.loaded), len(d.withheld)) for d in decisions)
    table(("Decision", "When", "Channel", "Speaker", "Tokens", "Loaded", "Withheld"), rows)


def _show_matches(matches: "list[Match]") -> None:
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
        (t.topic, t.label, ", ".join(t.participants[:6]), t.messages, day(t.first_at), day(t.last_at)) for t in found
    )
    table(("Topic", "Label", "Participants", "Messages", "From", "To"), rows)
