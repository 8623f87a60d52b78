"""Receives Slack's events, by Socket Mode or HTTP, and acknowledges each only once it is written."""

import asyncio
from typing import Any

import aiohttp
from fastapi import HTTPException, Request, Response
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.response import BoltResponse
from slack_sdk.signature import SignatureVerifier
from slack_sdk.web.async_client import AsyncWebClient

from memroute.adapters.base import Adapter, Finding, forever, read_delivery, until_one_ends
from memroute.adapters.slack.api import QUIET, call, identify
from memroute.adapters.slack.catch_up import SlackFetcher
from memroute.adapters.slack.chats import SlackChats, channel_of
from memroute.adapters.slack.manifest import JOIN_SCOPE, PATH, REACTION_SCOPE, SCOPES
from memroute.adapters.slack.workspaces import Workspaces
from memroute.bot import PlatformError, Responder
from memroute.json_fields import string_at
from memroute.settings import SlackSettings, SlackWorkspaceSettings

_CONNECT_SECONDS = 30
_WATCH_SECONDS = 0.1


class SlackAdapter(Adapter):
    """Runs a Slack app in one workspace. To add memory to a Bolt app of your own, use `BoltMemory`."""

    name = "slack"

    def __init__(
        self,
        responder: Responder,
        settings: SlackWorkspaceSettings,
        name: str = "slack",
        first: "SlackAdapter | None" = None,
    ) -> None:
        """For several workspaces, use `for_each_account`. It names each adapter, and ties it to the `first`."""
        self.name = name
        token = settings.bot_token.get_secret_value()
        super().__init__(responder, token.rpartition("-")[0])  # without the part that changes when it is reissued
        self._settings = settings
        self._client = self._new_client(token)
        self._platform: Workspaces = first._platform if first else Workspaces(responder)
        self._adapters: list[SlackAdapter] = first._adapters if first else []
        self._adapters.append(self)
        self._chats = SlackChats(responder, self._platform.served, self._client, settings.team_id)
        self._fetcher = SlackFetcher(responder, name, self._chats, settings)
        # Bolt's defaults acknowledge before the listener has run, and drop events while auth.test fails.
        self._app = AsyncApp(
            client=self._new_client(None),
            authorize=lambda: self._authorize(),  # Bolt would pass a method its `self` again
            process_before_response=True,
            ignoring_self_events_enabled=False,
            request_verification_enabled=False,  # done below, before the body is parsed
            logger=QUIET,
        )
        self._app.use(self._receive)
        self._app.error(self._fail)
        self._verifier = None
        if settings.signing_secret and not settings.app_token:
            self._verifier = SignatureVerifier(settings.signing_secret.get_secret_value())
            self.router.add_api_route(PATH, self._receive_request, methods=["POST"])

    @classmethod
    def for_each_account(cls, responder: Responder, settings: SlackSettings) -> list[Adapter]:
        """One adapter for each workspace, so that one's failure leaves the others running."""
        first = cls(responder, settings)
        return [first, *(cls(responder, each, f"slack.{name}", first) for name, each in settings.workspaces.items())]

    async def run(self) -> None:
        self._client.session = self._client.session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30))
        workspace = await self._chats.workspace()
        workspace.mark_all_stale()
        socket = await self._connect() if self._settings.app_token else None
        workspace.mark_all_stale()  # again, since no event reported the changes made while it connected
        workspace.is_listening = True
        try:
            await self.responder.resume(self._platform)
            self.note_working()
            await until_one_ends(self._fetcher.run(), _until_disconnected(socket) if socket else forever())
        finally:
            workspace.is_listening = False
            workspace.mark_all_stale()
            if socket:
                await socket.close_async()  # type: ignore[no-untyped-call]

    async def close(self) -> None:
        await self._chats.stop()
        if self._client.session:
            await self._client.session.close()

    async def examine(self) -> list[Finding]:
        me = await identify(self._client, self._settings.team_id)
        findings = [Finding(self.name, "ok", f"the bot token is that of @{me.name} in the workspace {me.team}")]
        if missing := {*SCOPES, *[JOIN_SCOPE] * self._settings.join_public_channels} - me.scopes - {REACTION_SCOPE}:
            remedy = "add them under OAuth & Permissions, then reinstall the app"
            findings.append(Finding(self.name, "error", f"scopes are missing: {', '.join(sorted(missing))}", remedy))
        else:
            for method in ("users.list", "users.conversations"):
                try:
                    await call(self._client, method, team_id=me.team, limit=1)
                except PlatformError as error:
                    findings.append(Finding(self.name, "error", f"{error}, so no channel can draw on another"))
        if not me.has_all_events:
            text = "the app's manifest is out of date, so Slack reports neither reactions nor deleted channels"
            remedy = "paste the output of `memroute slack-manifest` under App Manifest, reinstall the app and restart"
            findings.append(Finding(self.name, "warning", text, remedy))
        if self._settings.app_token:
            try:
                await self._socket_url()
            except PlatformError as error:
                remedy = "make an app-level token with connections:write under Basic Information"
                findings.append(Finding(self.name, "error", str(error), remedy))
        return findings

    def _new_client(self, token: str | None) -> AsyncWebClient:
        # No retries of the SDK's own: they could post a message twice.
        return AsyncWebClient(token, base_url=f"{self._settings.api_url}/", logger=QUIET, retry_handlers=[])

    async def _socket_url(self) -> str:
        token = self._settings.app_token.get_secret_value() if self._settings.app_token else None
        return str((await call(self._new_client(token), "apps.connections.open"))["url"])

    async def _connect(self) -> AsyncSocketModeHandler:
        url, token = await self._socket_url(), self._settings.app_token
        socket = AsyncSocketModeHandler(self._app, token.get_secret_value() if token else None, logger=QUIET)
        socket.client.wss_uri, socket.client.default_auto_reconnect_enabled = url, False
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await socket.connect_async()  # type: ignore[no-untyped-call]
        except BaseException as error:
            await socket.close_async()  # type: ignore[no-untyped-call]
            if isinstance(error, TimeoutError):
                raise PlatformError("Slack's socket cannot be reached", transient=True) from None
            raise
        return socket

    async def _authorize(self) -> AuthorizeResult:
        """Bolt needs an answer but makes no use of it here. Asking Slack would fail other workspaces' events too."""
        return AuthorizeResult(enterprise_id=None, team_id=None)

    async def _receive(self, body: dict[str, Any]) -> BoltResponse:
        """Store an event. It is a middleware that returns the response, so every kind of event is acknowledged, and
        only after it is stored.
        """
        return await (await self._addressee(body))._record(body)

    async def _addressee(self, body: dict[str, Any]) -> "SlackAdapter":
        """The adapter of the event's workspace. An app in several gets all their events at one URL or socket."""
        installation = next(iter(body.get("authorizations") or ()), None)
        team = string_at(installation, "team_id") or string_at(body, "team_id")
        for adapter in sorted(self._adapters, key=lambda each: (not each._chats.me, each is not self)) if team else ():
            if (await adapter._chats.workspace()).me.team == team:
                return adapter
        return self

    async def _record(self, body: dict[str, Any]) -> BoltResponse:
        event = body.get("event") or {}
        with self.recording():
            await self.responder.hear(*await self._chats.read(event))
        workspace, kind = await self._chats.workspace(), event.get("type")
        is_invitation = kind == "member_joined_channel" and event.get("user") == workspace.me.user
        if is_invitation or (kind == "channel_created" and self._settings.join_public_channels):
            self._fetcher.note_invitation(channel_of(event))
        elif body.get("type") == "app_rate_limited":  # Slack is dropping events
            workspace.mark_all_stale()
            self._fetcher.note_gap()
        return BoltResponse(status=200)

    async def _fail(self, error: Exception) -> BoltResponse:
        self.note_failure(error)
        self._fetcher.note_gap()  # Slack gives up after three more tries
        return BoltResponse(status=500)

    async def _receive_request(self, request: Request) -> Response:
        body = await read_delivery(request)
        headers = dict(request.headers)
        try:
            signers = [
                each for each in self._adapters if each._verifier and each._verifier.is_valid_request(body, headers)
            ]
        except (TypeError, ValueError):
            raise HTTPException(401, "the signature is malformed") from None
        if not signers:
            raise HTTPException(401, "the signature is wrong or too old")
        self.check_receiving()
        answer = await signers[0]._app.async_dispatch(AsyncBoltRequest(body=body.decode(), headers=dict(headers)))
        return Response(answer.body, answer.status, answer.first_headers())


async def _until_disconnected(socket: AsyncSocketModeHandler) -> None:
    """The SDK would reconnect by itself, but then nothing would fetch what was missed meanwhile."""
    while await socket.client.is_connected():
        await asyncio.sleep(_WATCH_SECONDS)
