"""Commands that set the bot up and check it."""

import asyncio
import secrets
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from memroute.cli.common import DEFAULT_DATA, Data, Json, complain, emit, reading, say
from memroute.errors import MemrouteError

if TYPE_CHECKING:
    from memroute.adapters.base import Finding
    from memroute.cli.questions import SettingsForm

app = typer.Typer()

_MARKS = {"ok": "ok     ", "warning": "warning", "error": "ERROR  "}
_CHAT_URL = "http://127.0.0.1:8700/chat/"  # where `serve` has it by default

_LLM_QUESTIONS = {
    "url": "LLM: an OpenAI-compatible base URL, such as http://127.0.0.1:11434/v1 (without one, the bot quotes)",
    "model": "LLM: the model",
    "key": "LLM: the API key",
}


@app.command(rich_help_panel="Run")
def init(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Ask for tokens and teams, and write the settings. Run it again to change or repair some; the rest are kept."""
    from memroute.cli.questions import REMOVE, SettingsForm
    from memroute.settings import PLATFORMS, load_settings, settings_path

    form = SettingsForm(settings_path(data))
    complain(f"Enter skips a question or keeps its answer, and {REMOVE} removes the answer. Secrets are not shown.")
    platforms = {section: platform.questions for section, platform in PLATFORMS.items() if platform.questions}
    for section, questions in platforms.items():
        form.ask_section(section, questions)
    _ask_web_chat(form, is_the_only_platform=not any(map(form.has, platforms)))
    form.ask_section("llm", _LLM_QUESTIONS)
    form.repair()
    form.save()  # listing the chats opens the memory, which reads this file
    _ask_team(form, data)
    form.save()

    option = "" if data == DEFAULT_DATA else f" --data {shlex.quote(str(data))}"
    lines = [f"Wrote {form.path}. Next: `memroute doctor{option}`, then `memroute serve{option}`."]
    chat = None
    if webchat := load_settings(data).webchat:
        from memroute.adapters.webchat import visitor_token

        if webchat.guests:
            chat = _CHAT_URL
            lines.append(f"The web chat is then at {chat}")
        else:
            token = visitor_token(webchat.secret.get_secret_value(), f"trial-{secrets.token_hex(8)}", "Visitor")
            chat = f"{_CHAT_URL}#token={token}"
            lines.append(f"Visitors need a token from your site. This link signs you in for 12 hours:\n{chat}")
    emit({"path": str(form.path), "sections": list(form.document), "chat": chat}, as_json, "\n".join(lines))


@app.command(rich_help_panel="Run")
def doctor(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Check each platform's token and permissions, and name the channels that are isolated. Exits 1 on an error."""
    from memroute.adapters.doctor import check_up

    findings = asyncio.run(check_up(data))
    emit([finding._asdict() for finding in findings], as_json, lambda _: _show_findings(findings))
    if any(finding.level == "error" for finding in findings):
        raise typer.Exit(1)


@app.command(rich_help_panel="Run")
def slack_manifest(
    name: Annotated[str, typer.Option(help="The bot's name in Slack.")] = "memroute",
    url: Annotated[
        str | None, typer.Option(help="This server's public URL, for HTTP events in place of Socket Mode.")
    ] = None,
    join: Annotated[bool, typer.Option(help="Add the scope for joining public channels.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="It is JSON either way.")] = True,
) -> None:
    """Print the manifest to create the Slack app from."""
    from memroute.adapters.slack.manifest import manifest

    emit(manifest(name, url, join=join), as_json, print)


def _ask_web_chat(form: "SettingsForm", *, is_the_only_platform: bool) -> None:
    if not typer.confirm("Serve the web chat?", default=is_the_only_platform or form.has("webchat"), err=True):
        form.remove("webchat")
        return
    is_new = not form.has("webchat")
    form.set("webchat", "guests", value=form.get("webchat", "guests") or False)
    if form.problem("webchat", "secret"):
        form.set("webchat", "secret", value=secrets.token_urlsafe(32))
    form.ask_field("webchat", "origins", "Web chat: the sites that will embed it, such as https://example.com")
    if is_new:  # with no site to sign visitors in, only guests could ever open it
        form.set("webchat", "guests", value=not form.get("webchat", "origins"))
    form.ask_field("webchat", "guests", "Web chat: admit guests, that is, anyone who can reach the page?")


def _ask_team(form: "SettingsForm", data: Path) -> None:
    from memroute.cli.questions import REMOVE, ask, split_list
    from memroute.events import check_address

    complain(
        "Chats of one team draw on each other whoever is in them, so list only those that all its people may read."
    )
    try:
        asyncio.run(_list_chats(data))
    except MemrouteError as error:
        complain(f"The known chats cannot be listed: {error}")
    question = "Which chats form one team? Ids such as telegram:-100123 slack:C01"
    while answer := ask(question, present="keep" if form.get("teams") else ""):
        team = ask("The team's id; a Slack workspace's, such as slack:T01, takes in its public channels", "team:main")
        team = team if ":" in team else f"team:{team or 'main'}"
        if answer == REMOVE:
            return form.remove("teams", team)
        try:
            chats = [check_address(chat) for chat in split_list(answer.replace("：", ":"))]
            return form.set("teams", check_address(team), value=chats)
        except ValueError as error:
            complain(f"Not accepted: each id {error}")
    return None


async def _list_chats(data: Path) -> None:
    from memroute.services import has_memory

    if not has_memory(data):
        complain("No chat is known yet. Once the bot has been spoken to, `memroute doctor` lists their ids.")
        return
    async with reading(data) as memory:
        for channel in (await memory.channels(limit=30)).channels:
            complain(f"  {channel.channel}  {channel.name or ''}")


def _show_findings(findings: "list[Finding]") -> None:
    for finding in findings:
        say(f"{_MARKS[finding.level]}  {finding.subject}: {finding.text}", bold=finding.level == "error")
        if finding.remedy:
            say(f"{'':9}→ {finding.remedy}")
