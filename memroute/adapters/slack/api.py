"""Calls to Slack's Web API, which wait out rate limits, page, and fail without quoting a token or a message."""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from memroute.bot import PlatformError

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
_PASSING = ("internal_error", "fatal_error", "service_unavailable", "request_timeout")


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
                f"Slack cannot be reached for {method} ({type(error).__name__})", passing=True
            ) from None
    raise PlatformError(f"Slack keeps limiting {method}", passing=True)


async def pages(client: AsyncWebClient, method: str, key: str, **arguments: Any) -> AsyncIterator[list[Any]]:
    """A page may be short, or empty, and still not be the last."""
    cursor = None
    while True:
        response = await call(client, method, cursor=cursor, **{"limit": _PAGE, **arguments})
        yield response[key] or []
        if not (cursor := (response["response_metadata"] or {}).get("next_cursor")):
            return


async def collect(client: AsyncWebClient, method: str, key: str, **arguments: Any) -> list[Any]:
    return [entry async for page in pages(client, method, key, **arguments) for entry in page]


def _translated(response: object, method: str) -> PlatformError:
    data = getattr(response, "data", None)
    code = str(data.get("error", "")) if isinstance(data, dict) else ""
    if code in _BAD_TOKEN:
        setting = "app_token" if method == "apps.connections.open" else "bot_token"
        return PlatformError(f"Slack rejects slack.{setting} ({code})", code=code)
    if code == "missing_scope" and isinstance(data, dict):
        return PlatformError(f"the Slack app lacks the scope {data.get('needed')}, which {method} needs", code=code)
    return PlatformError(
        f"Slack refuses {method}: {code or 'no answer'}", code=code, passing=not code or code in _PASSING
    )
