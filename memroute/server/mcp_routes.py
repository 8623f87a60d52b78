"""MCP over streamable HTTP. The SDK takes most of a second to import, so the first call does that."""

import asyncio
from functools import cache
from typing import TYPE_CHECKING

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from memroute.api.chat import parse_request
from memroute.errors import NotFoundError
from memroute.server.guard import Asker, Caller, own_header

if TYPE_CHECKING:
    from mcp.server.mcpserver import MCPServer

router = APIRouter(prefix="/v1", tags=["mcp"])


@router.post("/mcp")
async def post_mcp(request: Request, caller: Asker) -> Response:
    """Bound by the token, or by `X-Memroute-Channel` and `X-Memroute-Speaker`. An auditor gets the reading tools."""
    channel, speaker = caller.standpoint(own_header(request, "channel"), own_header(request, "speaker"))
    parse_request(channel=channel, speaker=speaker, text="")
    return _Exchange(await asyncio.to_thread(load_server, may_write=caller.role != "auditor"), caller, channel, speaker)


@cache
def load_server(*, may_write: bool) -> "MCPServer":
    try:
        from memroute.server.mcp_tools import create_server
    except ModuleNotFoundError as error:
        raise NotFoundError(f"{error.name} is not installed; from the source folder, pip install '.[mcp]'") from None
    return create_server(may_write=may_write)


class _Exchange(Response):
    """One request, served within itself. With no session, each call runs under its own token's limits."""

    def __init__(self, server: "MCPServer", caller: Caller, channel: str, speaker: str) -> None:
        super().__init__()
        self._server, self._binding = server, (caller, channel, speaker)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from mcp.server.transport_security import TransportSecuritySettings

        from memroute.server.mcp_tools import bound_to

        # A page that rebinds its name to this address has no token, and a TLS proxy in front may use any name.
        any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        self._server.streamable_http_app(json_response=True, stateless_http=True, transport_security=any_host)
        manager = self._server.session_manager  # made anew by the line above
        with bound_to(*self._binding):
            async with manager.run():
                await manager.handle_request(scope, receive, send)
