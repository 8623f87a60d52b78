"""Calls to Slack's Web API, which wait out rate limits, page, and fail without quoting a token or a message."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, NamedTuple

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from memroute.adapters.slack.converter import WorkspaceNames, is_ts
from memroute.adapters.slack.manifest import REACTION_SCOPE
from memroute.bot import PlatformError
from memroute.json_fields import Record, string_at

# The SDK's own log lines quote bodies and socket tickets. Its failures reach the log through PlatformError.
QUIET = logging.Logger("slack", logging.CRITICAL + 1)

_RATE_LIMITS_WAITED_OUT = 10
_PAGE = 200
_BAD_TOKEN = (
    "invalid_auth",
    "not_authed",
    "account_inactive",
    "token_revoked",
    "token_expired",
    "not_allowed_token_type",
)
_TRANSIENT = (
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "ratelimited",
    "fetch_members_failed",
)
_LOST = (
    "channel_not_found",
    "not_in_channel",
    "access_denied",
    "no_permission",
    "team_access_not_granted",
    "ekm_access_denied",
    "method_not_supported_for_channel_type",
    "not_understood",  # our own, for an answer that does not say who reads the channel
)


class Identity(NamedTuple):
    """The bot, and the one workspace that it serves."""

    team: str
    user: str
    bot: str
    name: str
    url: str
    is_org_wide: bool
    scopes: frozenset[str]

    @property
    def has_all_events(self) -> bool:
        return REACTION_SCOPE in self.scopes


class HistoryPage(NamedTuple):
    """One page of a channel's or a thread's messages."""

    messages: list[Record]
    has_more: bool
    is_limited: bool  # the workspace's plan hides older messages


async def call(client: AsyncWebClient, method: str, **arguments: Any) -> AsyncSlackResponse:
    for _ in range(_RATE_LIMITS_WAITED_OUT):
        try:
            return await client.api_call(method, data=arguments)
        except SlackApiError as error:
            if getattr(error.response, "status_code", None) != 429:
                raise _translated(error.response, method) from None
            await asyncio.sleep(float(error.response.headers.get("Retry-After", 1)))
        except (aiohttp.ClientError, TimeoutError) as error:
            raise PlatformError(
                f"Slack cannot be reached for {method} ({type(error).__name__})", transient=True
            ) from None
    raise PlatformError(f"Slack keeps limiting {method}", transient=True)


async def identify(client: AsyncWebClient, team_id: str | None) -> Identity:
    found = await call(client, "auth.test")
    team, user = string_at(found.data, "team_id"), string_at(found.data, "user_id")
    if not user:
        raise PlatformError("Slack does not say whose token slack.bot_token is", transient=True)
    # An org-wide token on Enterprise Grid gives the organisation's id in place of a workspace's.
    is_org_wide = bool(found.get("is_enterprise_install")) or team in ("", found.get("enterprise_id"))
    teams = (
        [each["id"] for each in await collect_records(client, "auth.teams.list", "teams")] if is_org_wide else [team]
    )
    if team_id not in teams and (team_id or len(teams) != 1):
        if not teams:
            raise PlatformError("the Slack app is in no workspace; add it to one in the organisation's settings")
        raise PlatformError(f"set slack.team_id to the workspace to serve, one of: {', '.join(teams)}")
    url, scopes = string_at(found.data, "url"), {key.lower(): value for key, value in found.headers.items()}
    return Identity(
        team=team_id or teams[0],
        user=user,
        bot=string_at(found.data, "bot_id") or user,
        name=string_at(found.data, "user") or user,
        url=url if url.startswith("https://") else WorkspaceNames.url,
        is_org_wide=is_org_wide,
        scopes=frozenset(map(str.strip, scopes.get("x-oauth-scopes", "").split(","))),
    )


async def _pages(client: AsyncWebClient, method: str, **arguments: Any) -> AsyncIterator[AsyncSlackResponse]:
    """Every page of a listing. Only the cursor tells the end: a short or empty page may not be the last."""
    cursor = None
    while True:
        yield (response := await call(client, method, cursor=cursor, **{"limit": _PAGE, **arguments}))
        if not (cursor := _next_cursor(response)):
            return


def _next_cursor(response: AsyncSlackResponse) -> str:
    return string_at(response.data, "response_metadata", "next_cursor")


async def collect(client: AsyncWebClient, method: str, key: str, **arguments: Any) -> list[Any]:
    return [entry async for page in _pages(client, method, **arguments) for entry in page.get(key) or ()]


async def collect_records(client: AsyncWebClient, method: str, key: str, **arguments: Any) -> list[Record]:
    """The entries that have an id."""
    return [entry for entry in await collect(client, method, key, **arguments) if string_at(entry, "id")]


async def message_pages(client: AsyncWebClient, method: str, **arguments: Any) -> AsyncGenerator[HistoryPage]:
    async for page in _pages(client, method, **arguments):
        # A list that is missing or cut short must not pass for one whose messages were deleted.
        if not isinstance(page.get("messages"), list) or (page.get("has_more") and not _next_cursor(page)):
            raise PlatformError(f"Slack's answer to {method} is incomplete", transient=True)
        messages = [each for each in page["messages"] if is_ts(string_at(each, "ts"))]
        yield HistoryPage(messages, bool(_next_cursor(page)), bool(page.get("is_limited")))


async def fetch_thread(client: AsyncWebClient, channel: str, ts: str, **arguments: Any) -> list[Record]:
    """A message and its replies. Empty if it no longer exists."""
    try:
        pages = message_pages(client, "conversations.replies", channel=channel, ts=ts, **arguments)
        return [message async for page in pages for message in page.messages]
    except PlatformError as error:
        if error.code != "thread_not_found":
            raise
        return []


def is_channel_lost(error: PlatformError) -> bool:
    """Whether Slack will not describe the channel to the bot, which asking again will not change."""
    return error.code in _LOST


def _translated(response: object, method: str) -> PlatformError:
    data = getattr(response, "data", None)
    code = str(data.get("error", "")) if isinstance(data, dict) else ""
    if code in _BAD_TOKEN:
        setting = "app_token" if method == "apps.connections.open" else "bot_token"
        return PlatformError(f"Slack rejects slack.{setting} ({code})", code=code)
    if code == "missing_scope" and isinstance(data, dict):
        return PlatformError(f"the Slack app lacks the scope {data.get('needed')}, which {method} needs", code=code)
    return PlatformError(
        f"Slack refuses {method}: {code or 'no answer'}", code=code, transient=not code or code in _TRANSIENT
    )
