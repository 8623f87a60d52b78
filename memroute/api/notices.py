"""Tells of changes to facts: through an outbox that the bot drains, and through the operator's webhook."""

import base64
import hmac
import json
import logging
import secrets
from collections.abc import Collection
from typing import NamedTuple

from memroute import clock, events
from memroute.api import digests
from memroute.api.chat import ingest
from memroute.api.facts import viewing
from memroute.errors import MemrouteError
from memroute.facts import outbox
from memroute.facts.describe import Describer
from memroute.facts.resolve import ResolvedFact, resolve
from memroute.facts.viewer import Viewer
from memroute.models import Fact, Notice, Subscribed, checked
from memroute.router.prompt import one_line
from memroute.services import LIBRARY, Services
from memroute.settings import WebhookSettings
from memroute.store import decisions, messages, provenance, state, statements
from memroute.store import notices as queue
from memroute.store.decisions import Decision
from memroute.store.notices import Pending
from memroute.store.provenance import Kind

log = logging.getLogger(__name__)

_HANDED_OUT_FOR = clock.MINUTE
_FIRST_RETRY, _LONGEST_RETRY = 5 * clock.SECOND, clock.HOUR
_WEBHOOK_SECONDS = 10
_WORDING = {
    "superseded": ("{what}: {new} (was {old})", "{what}：{new}（原为 {old}）"),
    "ended": ("{what}: {old} no longer holds", "{what}：{old} 已不再有效"),
    "retracted": ("{what}: {old} is withdrawn", "{what}：{old} 已撤回"),
    "restored": ("{what}: {old} is withdrawn, so {new} holds again", "{what}：{old} 已撤回，恢复为 {new}"),
    "forgotten": ("{what}: no longer remembered", "{what}：已不再记住"),
}


class WebhookError(MemrouteError):
    """The webhook did not take a notice, which will be sent again."""


class _News(NamedTuple):
    old: Fact
    new: Fact | None
    sources: list[int]


def subscribe(
    services: Services, channel: str, subject: str | None = None, *, speaker: str | None = None, actor: str = LIBRARY
) -> None:
    """From now on, tell the channel when a fact that all its readers may see changes."""
    ingest(services, [checked(events.Subscription, channel=channel, subject=subject, author=speaker)], actor=actor)


def unsubscribe(
    services: Services, channel: str, subject: str | None = None, *, speaker: str | None = None, actor: str = LIBRARY
) -> None:
    """Without `subject`, from everything."""
    subjects = {subject} if subject else {each.subject for each in subscriptions(services) if each.channel == channel}
    ended = (
        checked(events.Subscription, type="unsubscribe", channel=channel, subject=s, author=speaker) for s in subjects
    )
    ingest(services, list(ended), actor=actor)


def subscriptions(services: Services) -> list[Subscribed]:
    with services.database.read() as connection:
        return [
            Subscribed(channel=each.channel, subject=each.subject or None, since=clock.to_datetime(each.at))
            for each in queue.active_subscriptions(connection)
        ]


def notices(services: Services, *, platform: str | None = None, limit: int = 50) -> list[Notice]:
    """Notices to post, oldest first. One that is not acknowledged within a minute is handed out again."""
    made = _next_digest(services, f"{platform}:" if platform else "")
    while len(made) < limit and (claimed := _claim(services, f"{platform}:" if platform else "", limit - len(made))):
        found, traces = [], []
        for pending in claimed:
            with viewing(services, pending.channel, None) as viewer:
                news = _news(viewer, pending)
                blocks = {message.block for message in messages.by_key(viewer.connection, news.sources if news else ())}
                with services.directory(viewer.connection) as directory:
                    room = directory.rooms[pending.channel]
                    channel = (room.successor or room).address
            if news:
                id = secrets.token_hex(8)
                traces.append(Decision(id, clock.now(), channel, "", 0, news.sources, sorted(blocks), None))
                fields = {"id": pending.key, "channel": channel, "change": pending.change, "decision": id}
                found.append(checked(Notice, **fields, text=_worded(pending.change, news)))
        with services.write() as connection:
            decisions.add(connection, traces)
            queue.remove(connection, {pending.key for pending in claimed} - {notice.id for notice in found})
        made += found
    return made


def _next_digest(services: Services, prefix: str) -> list[Notice]:
    """One at a time, since an LLM may take so long over several that another node is handed them too."""
    digests.queue_due(services)
    while claimed := _claim(services, prefix, 1, digests=True):
        if notice := digests.write(services, claimed[0]):
            services.save_decisions()
            return [notice]
        acknowledge_notices(services, [claimed[0].key])
    return []


def acknowledge_notices(services: Services, ids: Collection[int]) -> None:
    with services.write() as connection:
        queue.remove(connection, ids)


def tidy_notices(services: Services) -> None:
    with services.write() as connection:
        if services.settings.webhook:
            outbox.expect_webhook(connection)
        if expired := queue.expire(connection, clock.now() - outbox.KEPT_FOR):
            log.warning("dropped %d notices that could not be delivered for a week", expired)


def call_webhook(services: Services, webhook: WebhookSettings) -> bool:
    """Send one notice that is due. False if there is none."""
    for pending in _claim(services, None, 1):
        with viewing(services, None, None) as viewer:
            news, store = _news(viewer, pending), state.read(viewer.connection).store
        try:
            if news:
                _post(webhook, f"{store}-{pending.key}", pending, news)
        except WebhookError:
            with services.write() as connection:
                wait = min(_LONGEST_RETRY, _FIRST_RETRY << pending.attempts)
                queue.postpone(connection, [pending.key], clock.now() + wait, failed=True)
            raise
        acknowledge_notices(services, [pending.key])
        return True
    return False


def _claim(services: Services, prefix: str | None, limit: int, *, digests: bool = False) -> list[Pending]:
    with services.database.read() as connection:
        if not queue.due(connection, prefix, clock.now(), 1, digests=digests):
            return []
    with services.write() as connection:
        claimed = queue.due(connection, prefix, clock.now(), limit, digests=digests)
        queue.postpone(connection, [pending.key for pending in claimed], clock.now() + _HANDED_OUT_FOR)
    return claimed


def _news(viewer: Viewer, pending: Pending) -> _News | None:
    """None if this viewer sees no such change, or is told of it through another statement of the same fact."""
    fact = resolve(viewer, statements.by_key(viewer.connection, [pending.statement])).get(pending.statement)
    if fact is None or fact.first.key != pending.statement:
        return None
    before = max((each for each in fact.earlier if not each.ending), key=lambda each: each.first.order, default=None)
    old: ResolvedFact | None = fact
    new: ResolvedFact | None = None
    if pending.change == "superseded":
        old, new = before, fact
    elif pending.change == "retracted" and before and before.stands:
        new = before
    if old is None or (fact.status if fact.ending else "superseded") != pending.change:
        return None
    facts = [old, new] if new else [old]
    new = None if new and new.claim.ends else new
    describer = Describer(viewer, facts)
    sources = provenance.sources(viewer.connection, Kind.STATEMENT, [each.best.key for each in facts])
    cited = sorted({key for keys in sources.values() for key in keys})
    return _News(describer.fact(old), describer.fact(new) if new else None, cited)


def _worded(change: str, news: _News) -> str:
    what = " ".join(filter(None, (news.old.subject, news.old.attribute)))
    special = {("retracted", True): "restored", ("superseded", False): "ended"}
    template = _WORDING[special.get((change, news.new is not None), change)]
    is_chinese = any("\u4e00" <= character <= "\u9fff" for character in news.old.text)
    return one_line(template[is_chinese].format(what=what, old=news.old.value, new=news.new and news.new.value))


def _post(webhook: WebhookSettings, id: str, pending: Pending, news: _News) -> None:
    """Signed as Standard Webhooks describes."""
    import httpx  # slow to import, and few have a webhook

    data = {"old": news.old.model_dump(mode="json"), "new": news.new and news.new.model_dump(mode="json")}
    made_at, sent_at = clock.to_datetime(pending.made_at).isoformat(), str(clock.now() // clock.SECOND)
    body = json.dumps({"type": f"fact.{pending.change}", "timestamp": made_at, "data": data}, ensure_ascii=False)
    signature = hmac.digest(webhook.secret.get_secret_value().encode(), f"{id}.{sent_at}.{body}".encode(), "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": sent_at,
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    try:  # the address may hold a secret, so errors do not quote it
        with httpx.stream("POST", webhook.url, content=body, headers=headers, timeout=_WEBHOOK_SECONDS) as response:
            if not response.is_success:
                raise WebhookError(f"the webhook answered HTTP {response.status_code}")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise WebhookError(f"the webhook cannot be reached ({type(error).__name__})") from None
