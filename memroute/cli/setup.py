"""Commands that set the bot up and check it."""

import asyncio
import re
import secrets
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from memroute.cli.common import DEFAULT_DATA, Data, Json, complain, emit, say
from memroute.errors import InvalidInputError, describe_problems
from memroute.files import write_privately

if TYPE_CHECKING:
    from pydantic import BaseModel

    from memroute.adapters.base import Finding

app = typer.Typer()

_MARKS = {"ok": "ok     ", "warning": "warning", "error": "ERROR  "}


@app.command(rich_help_panel="Run")
def init(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Ask for tokens and teams, and write the settings. Run it again to change some; the rest are kept."""
    import tomlkit

    from memroute import settings

    path = settings.settings_path(data)
    try:
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    except ValueError as error:
        raise InvalidInputError(f"{path} cannot be read as TOML: {error}") from None
    complain("Enter skips a question, or keeps its present answer. Secrets are not shown as you type.")
    _ask_section(document, "telegram", settings.TelegramSettings, token="Telegram: the bot's token, from @BotFather")
    _ask_section(
        document,
        "slack",
        settings.SlackSettings,
        bot_token="Slack: the Bot User OAuth Token (`memroute slack-manifest` describes the app)",
        app_token="Slack: an app-level token, for Socket Mode",
        signing_secret="Slack: or else the signing secret, for HTTP events",
    )
    if "slack" in document:
        _ask_switch(document["slack"], "join_public_channels", "Slack: join and record every public channel?")
    _ask_section(
        document,
        "wechat",
        settings.WeChatSettings,
        app_id="WeChat Official Account: the AppID",
        app_secret="WeChat: the AppSecret",
        token="WeChat: the Token of the server settings",
        aes_key="WeChat: the EncodingAESKey",
    )
    if "webchat" in document or typer.confirm("Serve the web chat?", err=True):
        document.setdefault("webchat", {"secret": secrets.token_urlsafe(32)})
        _ask_switch(document["webchat"], "guests", "Web chat: admit guests, who are not signed in to your site?")
    _ask_section(
        document,
        "llm",
        settings.LlmSettings,
        url="LLM: an OpenAI-compatible base URL (without one, the bot quotes its memory)",
        model="LLM: the model",
        key="LLM: the API key",
    )
    _ask_team(document, data)
    write_privately(path, tomlkit.dumps(document))
    done = f"Wrote {path}. Next: `memroute doctor --data {data}`, then `memroute serve --data {data}`."
    emit({"path": str(path), "sections": list(document)}, as_json, lambda _: say(done))


@app.command(rich_help_panel="Run")
def doctor(data: Data = DEFAULT_DATA, as_json: Json = False) -> None:
    """Check each platform's token and permissions, and name the channels that are isolated. Exits 1 on an error."""
    import asyncio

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


def _ask(question: str, *, secret: bool = False, has_answer: bool = False) -> str:
    question += " [keep]" * has_answer
    answer: str = typer.prompt(
        question, default="", show_default=False, hide_input=secret and sys.stdin.isatty(), err=True
    )
    return answer.strip()


def _ask_section(document: Any, name: str, model: "type[BaseModel]", /, **questions: str) -> None:
    """Without an answer to the first question, the section is left out."""
    from pydantic import ValidationError

    while True:
        values = dict(document.get(name, {}))
        for field, question in questions.items():
            if field == "signing_secret" and "app_token" in values:
                continue
            if answer := _ask(question, secret=bool(re.search("token|secret|key", field)), has_answer=field in values):
                values[field] = answer
            if not values:
                return
        try:
            model.model_validate(values)
        except ValidationError as error:
            # What the file lacks may be in the environment.
            if values == document.get(name):
                return
            complain(f"Not accepted: {describe_problems(error.errors())}")
        else:
            document.setdefault(name, {}).update(values)
            return


def _ask_switch(section: Any, field: str, question: str) -> None:
    section[field] = typer.confirm(question, default=bool(section.get(field)), err=True)


def _ask_team(document: Any, data: Path) -> None:
    from memroute.events import check_address

    complain(
        "Chats of one team draw on each other whoever is in them, so list only those that all its people may read."
    )
    asyncio.run(_list_chats(data))
    teams = document.get("teams", {})
    while answer := _ask("Which chats form one team? Ids such as telegram:-100123 slack:C01", has_answer=bool(teams)):
        chats = re.findall(r"[^\s,，、;]+", answer.replace("：", ":"))
        team = _ask("The team's id; a Slack workspace's, such as slack:T01, takes in its public channels [team:main]")
        team = team if ":" in team else f"team:{team or 'main'}"
        try:
            document.setdefault("teams", {})[check_address(team)] = list(map(check_address, chats))
            return
        except ValueError as error:
            complain(f"Not accepted: each id {error}")


async def _list_chats(data: Path) -> None:
    from memroute.cli.common import reading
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
