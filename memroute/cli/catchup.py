"""Commands for catching up: catch-up, conversations, open-questions, commitments, who-knows and digests."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from memroute.cli.common import (
    DEFAULT_DATA,
    Commands,
    Data,
    Json,
    audience,
    day,
    emit,
    opened,
    reading,
    say,
    table,
    typed_time,
)

if TYPE_CHECKING:
    from memroute.api.operations import Operations
    from memroute.models import ConversationRecord, Digest, Report

app = Commands()

_PANEL = "Catch up"

Within = Annotated[str | None, typer.Option(help="Only this channel: an id or a name.")]
Author = Annotated[str | None, typer.Option(help="Only this person: an identity or a name.")]
Since = Annotated[str | None, typer.Option(help="From this date or time on.")]
Until = Annotated[str | None, typer.Option(help="Before this date or time.")]
Thread = Annotated[str | None, typer.Option(help="Only the thread with this id.")]
Entity = Annotated[str | None, typer.Option(help="Only what names this project, thing or subject.")]
ShownIn = Annotated[str | None, typer.Option(help="Only what may be shown in this channel.")]
ShownTo = Annotated[str | None, typer.Option(help="Only what this person may be shown in --channel.")]
Weekday = Annotated[Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"], typer.Option(help="For a weekly digest.")]
Limit = Annotated[int, typer.Option(min=1, max=200)]
Language = Annotated[Literal["en", "zh"], typer.Option(help="Of the headings.")]
State = Annotated[Literal["open", "answered", "resolved"] | None, typer.Option(help="Only those in this state.")]


async def filters(
    memory: "Operations", within: str | None, since: str | None, until: str | None, author: str | None = None
) -> dict[str, Any]:
    """The arguments for these options. A mistyped name is an error, and not an empty answer."""
    found = {"within": within and await memory.find_channel(within)}
    found |= {"author": await memory.find_person(author)} if author else {}
    return {**found, "since": typed_time(since, "--since"), "until": typed_time(until, "--until")}


@app.command(rich_help_panel=_PANEL)
async def catch_up(
    within: Within = None,
    author: Author = None,
    entity: Entity = None,
    since: Since = None,
    until: Until = None,
    channel: ShownIn = None,
    speaker: ShownTo = None,
    budget: Annotated[int, typer.Option(help="In tokens.")] = 1000,
    language: Language = "en",
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """Show what was asked, decided and left open. Default: the last week, or since --speaker last spoke."""
    async with reading(data) as memory:
        given = await filters(memory, within, since, until, author) | await audience(memory, channel, speaker)
        emit(await memory.catch_up(entity=entity, budget=budget, language=language, **given), as_json, _show)


@app.command(rich_help_panel=_PANEL)
async def conversations(
    within: Within = None,
    author: Author = None,
    entity: Entity = None,
    thread: Thread = None,
    state: State = None,
    since: Since = None,
    until: Until = None,
    channel: ShownIn = None,
    speaker: ShownTo = None,
    limit: Limit = 20,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the latest conversations, with their titles and states."""
    async with reading(data) as memory:
        given = await filters(memory, within, since, until, author) | await audience(memory, channel, speaker)
        found = await memory.conversations(entity=entity, thread=thread, state=state, limit=limit, **given)
    emit(found, as_json, _show_conversations)


@app.command(rich_help_panel=_PANEL)
async def open_questions(
    within: Within = None,
    author: Author = None,
    entity: Entity = None,
    since: Since = None,
    until: Until = None,
    channel: ShownIn = None,
    speaker: ShownTo = None,
    limit: Limit = 20,
    language: Language = "en",
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the questions that nobody has answered. Default: those of the last week."""
    async with reading(data) as memory:
        given = await filters(memory, within, since, until, author) | await audience(memory, channel, speaker)
        emit(await memory.open_questions(entity=entity, limit=limit, language=language, **given), as_json, _show)


@app.command(rich_help_panel=_PANEL)
async def commitments(
    within: Within = None,
    author: Author = None,
    entity: Entity = None,
    since: Since = None,
    until: Until = None,
    channel: ShownIn = None,
    speaker: ShownTo = None,
    limit: Limit = 20,
    language: Language = "en",
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List who promised what, and whether they reported it done. Default: in the last 30 days."""
    async with reading(data) as memory:
        given = await filters(memory, within, since, until, author) | await audience(memory, channel, speaker)
        emit(await memory.commitments(entity=entity, limit=limit, language=language, **given), as_json, _show)


@app.command(rich_help_panel=_PANEL)
async def who_knows(
    entity: Annotated[str, typer.Argument(help="A project, thing or subject, in a few words.")],
    within: Within = None,
    since: Since = None,
    until: Until = None,
    channel: ShownIn = None,
    speaker: ShownTo = None,
    limit: Limit = 5,
    language: Language = "en",
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the people who have answered questions about a subject."""
    async with reading(data) as memory:
        given = await filters(memory, within, since, until) | await audience(memory, channel, speaker)
        emit(await memory.who_knows(entity, limit=limit, language=language, **given), as_json, _show)


@app.command(rich_help_panel=_PANEL)
async def digests(
    channel: Annotated[str | None, typer.Argument(help="Where it is posted. Left out, digests are listed.")] = None,
    every: Literal["day", "week"] = "day",
    time: str = "09:00",
    weekday: Weekday = "mon",
    timezone: Annotated[str | None, typer.Option(help="Default: that of the settings.")] = None,
    within: Within = None,
    language: Language = "en",
    off: Annotated[bool, typer.Option("--off", help="Stop the channel's digest.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Json = False,
) -> None:
    """List the digests, or have a channel get a daily or weekly catch-up."""
    if off and not channel:
        raise typer.BadParameter("--off needs the channel")
    with opened(data) as memory:
        if channel and off:
            await memory.unsubscribe_digest(channel=await memory.find_channel(channel))
        elif channel:
            source = within and await memory.find_channel(within)
            address = await memory.find_channel(channel)
            await memory.subscribe_digest(
                channel=address,
                time=time,
                timezone=timezone,
                within=source,
                every=every,
                weekday=weekday,
                language=language,
            )
        emit(await memory.digests(), as_json, _show_digests)


def _show(report: "Report") -> None:
    say(report.text)


def _show_conversations(found: "list[ConversationRecord]") -> None:
    rows = ((c.channel_name or c.channel, c.topic, c.title, c.state or "", c.messages, day(c.last_at)) for c in found)
    table(("Channel", "Topic", "Title", "State", "Messages", "Last"), rows)


def _show_digests(found: "list[Digest]") -> None:
    rows = (
        (
            d.channel,
            d.weekday if d.every == "week" else "daily",
            f"{d.time} {d.timezone}",
            d.within or "all",
            day(d.next_at),
        )
        for d in found
    )
    table(("Channel", "Day", "Time", "Covers", "Next"), rows)
