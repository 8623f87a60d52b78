"""The checks of `memroute doctor`."""

import asyncio
import shlex
from pathlib import Path

from memroute.adapters.base import Finding
from memroute.adapters.runner import Adapters
from memroute.bot import adapter_state
from memroute.llm import Llm, LlmError
from memroute.memory import Memory
from memroute.services import has_memory, open_services
from memroute.settings import LlmSettings, load_settings


async def check_up(data: Path) -> list[Finding]:
    memory = Memory(data)  # never opened, since the adapters only ask their platforms about the set-up
    findings = await Adapters(memory).examine()
    if not findings:
        findings.append(
            Finding("settings", "warning", "no platform is set up", f"memroute init --data {shlex.quote(str(data))}")
        )
    findings.append(await asyncio.to_thread(_check_llm, memory.settings.llm))
    return findings + await asyncio.to_thread(_check_channels, data)


def _check_llm(settings: LlmSettings | None) -> Finding:
    if settings is None:
        return Finding("llm", "ok", "none is set, so the bot answers by quoting its memory")
    llm = Llm.of(settings, timeout=30)
    try:
        llm.complete([{"role": "user", "content": "Answer with the word ok."}])
    except LlmError as error:
        return Finding("llm", "error", str(error))
    return Finding("llm", "ok", f"{settings.model} answers")


def _check_channels(data: Path) -> list[Finding]:
    if not has_memory(data):
        return []
    with open_services(data, load_settings(data)) as services:
        adapter_state.apply_teams(services)
        isolated, team = adapter_state.isolated(services)
    # A private chat that draws on no other is normal, and only its owner should connect it.
    private = {room.key for room in isolated if room.readers == "members" and len(room.joined) == 1}
    findings = []
    if private:
        text = f"{len(private):,} kept to themselves; their owners can connect them by sending “link” to the bot"
        findings.append(Finding("private chats", "ok", text))
    for room in isolated:
        if room.key in private:
            continue
        if room.readers == "open":
            why = (
                "not all of its readers are known"
                if room.declared_at is not None
                else "its readers were never declared"
            )
        else:
            why = "its readers have no other channel in common"
        trust = shlex.join(["memroute", "trust", room.address, "--team", team, "--data", str(data)])
        name = f" ({room.name})" if room.name else ""
        findings.append(Finding(f"{room.address}{name}", "warning", f"draws on no other channel: {why}", trust))
    return findings
