"""The reply loop. It stores what the adapters receive, and answers each message meant for the bot once.

The answer comes from your handler, from the LLM in the settings, or from quoting the memory.
"""

import asyncio
import hashlib
import logging
import math
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Concatenate, NamedTuple, ParamSpec, Self, TypeVar
from weakref import WeakValueDictionary

from memroute.bot import adapter_state, catchup_commands, commands, pending_replies, recall
from memroute.bot.llm_answers import LlmAnswers
from memroute.bot.pending_replies import PendingReply
from memroute.bot.phrases import language_of, phrase, reply_with
from memroute.bot.platform import Heard, Platform, PlatformError, RateLimit, describe
from memroute.errors import stack_of
from memroute.events import Event
from memroute.llm import Llm, LlmError
from memroute.memory import Memory
from memroute.models import Context, Notice
from memroute.priority import in_thread
from memroute.services import Services
from memroute.text.parts import Content, pack

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

_HOUR = 3600
_COMMANDS_PER_PERSON_HOUR = 60
_LLM_CALLS_AT_ONCE = 16
_FINISH_SECONDS = 10
_NOTICE_SECONDS = 2
_SEND_PAUSES = (0.2, 1, 5, 20, 60)


@dataclass(frozen=True)
class Question:
    """What a handler is given: the message to answer, and the context that may be shown where it was asked."""

    channel: str
    speaker: str
    text: str
    context: Context


# Returns the answer, or None to stay silent.
Handler = Callable[[Question], Awaitable[str | None]]


class _Reply(NamedTuple):
    """The text to send, or None to stay silent."""

    text: str | None
    decision: str | None = None  # only an answer that has one is recorded


class Responder:
    """Stores incoming messages and answers those that are meant for the bot.

    Use it as `async with Responder(memory) as responder`, and give the same one to every adapter and middleware.
    `handler` is an async function that takes a `Question` and returns the answer, or None to stay silent. Without one,
    the LLM in the settings answers; without an LLM, the bot quotes its memory.
    """

    def __init__(self, memory: Memory, handler: Handler | None = None) -> None:
        self.memory = memory
        self._handler = handler
        self._settings = memory.settings.bot
        self._platforms: dict[str, Platform] = {}
        self._answering: dict[str, asyncio.Task[None]] = {}
        self._speaker_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._each_person = RateLimit(self._settings.replies_per_person_hour, _HOUR)
        self._everyone = RateLimit(self._settings.replies_per_hour, _HOUR)
        self._commands = RateLimit(_COMMANDS_PER_PERSON_HOUR, _HOUR)
        self._warnings = RateLimit(1, _HOUR)
        self._always_warned: set[str] = set()  # platforms
        self._llm: LlmAnswers | None = None
        self._notice_tasks: list[asyncio.Task[None]] = []
        self._llm_calls = asyncio.Semaphore(_LLM_CALLS_AT_ONCE)

    async def __aenter__(self) -> Self:
        await self.call(adapter_state.apply_teams)
        if llm := self.memory.settings.llm:
            self._llm = LlmAnswers(self.memory, Llm.of(llm))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()
        for name in self._platforms:
            self.memory.member_lists.detach(name)

    async def stop(self, *, at_once: bool = False) -> None:
        """Finish the answers in progress, and stop posting notices and confirming member lists until the next `resume`.

        With `at_once`, answers in progress are cancelled and stay pending.
        """
        notice_tasks, self._notice_tasks = self._notice_tasks, []
        for task in notice_tasks:
            task.cancel()
        await asyncio.gather(*notice_tasks, return_exceptions=True)
        await self.finish(0 if at_once else _FINISH_SECONDS)
        await asyncio.gather(*map(self.memory.member_lists.stop_serving, self._platforms))

    async def finish(self, seconds: float = _FINISH_SECONDS) -> None:
        """Wait up to `seconds` for the answers in progress.

        The rest are cancelled, and are answered at the next start.
        """
        if tasks := list(self._answering.values()):
            await asyncio.wait(tasks, timeout=seconds)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def call(self, operation: Callable[Concatenate[Services, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run a blocking function in a thread, with the memory's services as its first argument."""
        return await in_thread(operation, self.memory.services, *args, **kwargs)

    def attach(self, platform: Platform, *, has_groups: bool = True, repeats_limit_notice: bool = False) -> None:
        """Register a platform to answer on.

        Pass `has_groups=False` if it has only DMs, so no member lists to confirm. A person who is past the limit on
        replies is told once an hour, or with `repeats_limit_notice` at each message.
        """
        self._platforms[platform.name] = platform
        if repeats_limit_notice:
            self._always_warned.add(platform.name)
        if has_groups:
            self.memory.member_lists.attach(platform)

    async def resume(self, platform: Platform) -> None:
        """Start answering on a platform.

        Call it once connected: it answers what an earlier run left pending, and starts posting notices and confirming
        member lists.
        """
        await self.memory.member_lists.start_serving(platform.name)
        if self._settings.replies:
            if all(task.get_name() != platform.name for task in self._notice_tasks):
                self._notice_tasks.append(asyncio.create_task(self._post_notices(platform), name=platform.name))
            for request in await self.call(pending_replies.list_pending, platform.name):
                self._start(request, None)

    async def declare_dm(self, channel: str, person: str) -> None:
        """Declare a channel as this person's DM with the bot, unless it is declared already."""
        await self.call(adapter_state.declare_dm, channel, person)

    def is_command(self, heard: Heard, *, but: str | None = None) -> bool:
        """Whether the message is one of memroute's chat commands, other than the one that `but` names."""
        return (command := self._command_in(heard)) is not None and command.name != but

    def is_answering(self, channel: str) -> bool:
        """Whether an answer for this channel is being written or sent."""
        return any(task.get_name() == channel and not task.done() for task in self._answering.values())

    async def hear(self, events: Sequence[Event], heard: Heard | None = None) -> None:
        """Store events, and with `heard` a message that the bot should answer.

        It returns once everything is stored, so you can then acknowledge the delivery. The answer is sent in the
        background.
        """
        if heard is None or not self._settings.replies:
            if batch := [*events, *([heard.message] if heard else [])]:
                await self.memory.ingest(batch)
            return
        message, command = heard.message, self._command_in(heard)
        if heard.direct and not message.forwarded:
            command = (
                await self.call(commands.answer_to_prompt, message.channel, message.author, heard.words) or command
            )
        request = PendingReply(
            channel=message.channel,
            id=message.id,
            speaker=message.author,
            direct=heard.direct,
            thread=heard.thread,
            language=language_of(heard.words, heard.language if heard.words.startswith("/") else None),
            mention=recall.mention_in(message.text, heard.words),
            command=command and command.name,
            argument=command and command.argument,
        )
        text, _ = pack(Content(message.text, files=message.files))  # as it is stored, with its files' names
        try:
            is_new = await self.call(pending_replies.receive, request, message, events)
        except Exception:
            # The pending reply may be stored even though applying failed. The platform's retry would then count as a
            # duplicate, so answer now.
            with suppress(Exception):
                if await self.call(adapter_state.read_value, request.kv_key):
                    self._start(request, text)
            raise
        if is_new:
            self._start(request, text)

    async def context(self, channel: str, speaker: str, text: str) -> Context:
        """The context for answering this message, as `Memory.context` gives it with the budget in `[bot]`."""
        return await self.memory.context(channel=channel, speaker=speaker, text=text, budget=self._settings.budget)

    def _command_in(self, heard: Heard) -> commands.Command | None:
        # A forwarded message is never a command: the person who forwards it did not write it.
        return commands.parse(heard.words) if self._settings.replies and not heard.message.forwarded else None

    def _start(self, request: PendingReply, text: str | None) -> None:
        if request.kv_key not in self._answering:
            task = asyncio.create_task(self._answer(request, text), name=request.channel)
            self._answering[request.kv_key] = task
            task.add_done_callback(lambda _: self._answering.pop(request.kv_key))

    async def _answer(self, request: PendingReply, text: str | None) -> None:
        platform = self._platforms[request.channel.partition(":")[0]]
        lock = self._speaker_locks.setdefault((request.channel, request.speaker), asyncio.Lock())
        has_waited, job = lock.locked(), f"{platform.name} replies"
        async with lock:
            try:
                # A pending reply that `resume` read from the store may have been answered since by a running task.
                if text is None and not await self.call(adapter_state.read_value, request.kv_key):
                    return
                await self._deliver(platform, request, await self._compose(request, None if has_waited else text))
            except Exception as error:
                self.note_fault(job, f"message {request.id} in {request.channel} is unanswered: {describe(error)}")
            else:
                self.note_fault(job, None)

    async def _compose(self, request: PendingReply, text: str | None) -> _Reply:
        person = min(self.memory.services.checker.person(request.speaker))
        windows = [(self._commands, person)] if request.command else [(self._each_person, person), (self._everyone, "")]
        if wait := max(window.wait(key) for window, key in windows):
            notice = phrase("slow_down", request.language, minutes=math.ceil(wait / 60))
            is_told = request.channel.partition(":")[0] in self._always_warned or self._warnings.take(person)
            return _Reply(notice if is_told else None)
        for window, key in windows:
            window.take(key)
        try:
            reply = await (self._run_command(request) if request.command else self._ask_handler(request, text))
        except Exception as error:
            self.note_fault("answers", describe(error))
            return _Reply(phrase("failed", request.language))
        self.note_fault("answers", None)
        return reply

    async def _run_command(self, request: PendingReply) -> _Reply:
        # A command is run again only if it quoted a channel, and those that quote change nothing.
        outcome = await self.memory.member_lists.run(
            lambda: self.call(commands.run, request), repeatable=True, cites=lambda outcome: outcome.sources
        )
        return _Reply(outcome.text)

    async def _ask_handler(self, request: PendingReply, text: str | None) -> _Reply:
        if text is None and (text := await self.call(pending_replies.text_of, request.channel, request.id)) is None:
            return _Reply(None)
        is_custom = self._handler is not None
        if report := await catchup_commands.report_for(self.memory, request, text, only_commands=is_custom):
            return _Reply(report.text, report.decision)
        if self._handler is None:
            return await self._built_in_answer(request, text)
        context = await self.context(request.channel, request.speaker, text)
        return _Reply(await self._handler(Question(request.channel, request.speaker, text, context)), context.decision)

    async def _built_in_answer(self, request: PendingReply, text: str) -> _Reply:
        words, intent = await self.call(recall.read_request, request, text)
        if intent == "forget" or (intent in ("help", "me", "why") and self._llm is None):
            return await self._run_command(request.model_copy(update={"command": intent}))
        if intent == "forget_part":  # an LLM would say that it had done so
            return _Reply(phrase(intent, request.language))
        # Without an LLM the context only records the decision, so nothing is searched for unless a question is asked.
        searched = text if self._llm or intent == "question" else ""
        context, apology = await self.context(request.channel, request.speaker, searched), ""
        if self._llm:
            try:
                async with self._llm_calls:
                    answer = await self._llm.answer(request.channel, request.speaker, text, context)
            except LlmError as error:
                self.note_fault("llm", str(error))
                apology = f"{phrase('no_model', request.language)}\n"
            else:
                self.note_fault("llm", None)
                return _Reply(answer, context.decision)
        quotes = await self.memory.member_lists.run(
            lambda: self.call(recall.quotes_for, request, words, intent),
            repeatable=True,
            cites=lambda found: {quote.channel for quote in found},
        )
        await self.call(pending_replies.cite, context.decision, [quote.key for quote in quotes])
        return _Reply(apology + reply_with(quotes, intent, request, self.memory.settings.timezone), context.decision)

    async def _post_notices(self, platform: Platform) -> None:
        """Post notices as they become due.

        One that fails is fetched again later, and checked against the member lists of that time.
        """
        job = f"{platform.name} notices"
        while True:
            try:
                while due := await self.memory.notices(platform=platform.name, limit=1):
                    await self._post_notice(platform, due[0])
                    self.note_fault(job, None)
            except Exception as error:
                self.note_fault(job, describe(error))
            await asyncio.sleep(_NOTICE_SECONDS)

    async def _post_notice(self, platform: Platform, notice: Notice) -> None:
        unasked = PendingReply(channel=notice.channel, id="", speaker="", direct=True, notice=notice.id)
        await self._deliver(platform, unasked, _Reply(notice.text, notice.decision))

    async def _deliver(self, platform: Platform, request: PendingReply, reply: _Reply) -> None:
        parts = platform.split(reply.text or "")
        if not parts:
            await self.call(pending_replies.complete, request)
        for number, part in enumerate(parts):
            nonce = hashlib.sha256(f"{request.kv_key} {request.id or request.notice} {number}".encode()).hexdigest()
            request = request.model_copy(update={"nonce": nonce[:24]})
            for pause in (*_SEND_PAUSES, None):
                try:
                    async for sent in platform.send(request, part):
                        answer = sent.model_copy(update={"role": "assistant", "decision": reply.decision})
                        await asyncio.shield(
                            self.call(pending_replies.complete, request, answer, keep=bool(reply.decision))
                        )
                    break
                except PlatformError as error:
                    if not error.transient:
                        await self.call(pending_replies.complete, request)
                    if not error.transient or pause is None:
                        raise
                    await asyncio.sleep(pause)

    def note_fault(self, job: str, fault: str | None) -> None:
        """Log that a background job has failed, and show that in `memroute status`. Pass None once it works again."""
        if fault:
            log.error("%s: %s", job, fault, exc_info=stack_of(sys.exception()))
            self.memory.services.faults[job] = fault
        else:
            self.memory.services.faults.pop(job, None)
