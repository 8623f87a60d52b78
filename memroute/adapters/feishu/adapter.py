"""Receives Feishu's events over its long connection, and acknowledges each only once it is written."""

from memroute.adapters.base import Adapter, Finding, until_one_ends
from memroute.adapters.feishu.api import Socket
from memroute.adapters.feishu.catch_up import FeishuFetcher
from memroute.adapters.feishu.chats import FeishuChats
from memroute.bot import Responder
from memroute.json_fields import Record
from memroute.settings import FeishuSettings

# Each scope that the adapter needs, with the wider or older ones that include it.
SCOPES = {
    "im:message:send_as_bot": ("im:message",),
    "im:message:readonly": ("im:message",),
    "im:message.p2p_msg:readonly": ("im:message.p2p_msg",),
    "im:message.group_msg": (),
    "im:message.reactions:read": ("im:message:readonly", "im:message"),
    "im:chat:read": ("im:chat:readonly", "im:chat"),
    "im:chat.members:read": ("im:chat:readonly", "im:chat"),
    "im:chat.members:bot_access": ("im:chat:readonly", "im:chat"),
}
_GRANTED = 1


class FeishuAdapter(Adapter):
    """Runs the Feishu or Lark app that `[feishu]` describes."""

    name = "feishu"

    def __init__(self, responder: Responder, settings: FeishuSettings) -> None:
        super().__init__(responder, settings.app_id)
        self._settings = settings
        self._chats = FeishuChats(responder, settings)

    async def run(self) -> None:
        await self._chats.bot()
        await self.responder.resume(self._chats)
        socket = Socket(self._settings)
        await socket.connect()
        self.note_working()
        await until_one_ends(socket.receive(self._record), FeishuFetcher(self.responder, self._chats).run())

    async def close(self) -> None:
        """The SDK keeps no connection open between calls."""

    async def examine(self) -> list[Finding]:
        await Socket(self._settings).endpoint()
        findings = [Finding(self.name, "ok", f"the app's bot is @{(await self._chats.bot()).name}")]
        scopes = (await self._chats.api.call("application/v6/scopes")).get("scopes") or ()
        granted = {each.get("scope_name") for each in scopes if each.get("grant_status") == _GRANTED}
        if missing := [scope for scope, wider in SCOPES.items() if granted.isdisjoint((scope, *wider))]:
            remedy = "add them under Permissions & Scopes, and publish a version of the app"
            findings.append(Finding(self.name, "error", f"scopes are missing: {', '.join(missing)}", remedy))
        return findings

    async def _record(self, delivery: Record) -> bool:
        try:
            with self.recording():
                await self._chats.record(delivery.get("header") or {}, delivery.get("event") or {})
        except Exception as error:
            self.note_failure(error)
            return False
        return True
