"""The first page: how the memory is doing."""

from fastapi import APIRouter, Response

from memroute.operations import health
from memroute.operations.archive import reviewing, verifying
from memroute.operations.oversight import trends
from memroute.server.console import charts
from memroute.server.console.visit import OperatorsForm, Reader

router = APIRouter()

_COMPACTIONS_SHOWN = 5


@router.get("/")
def show_overview(visit: Reader) -> Response:
    parts = visit.parts
    days, timings = trends.traffic(parts), trends.latencies(parts)
    took = [timing.milliseconds for timing in timings]
    return visit.page(
        "overview",
        status=health.status(parts),
        adapters=visit.request.app.state.adapters(),
        days=days,
        traffic_scale=charts.scale_for(max(day.hot + day.cold for day in days)),
        timings=timings,
        latency_scale=charts.scale_for(max(took, default=0)),
        median=charts.percentile(took, 0.5) if took else None,
        slow=charts.percentile(took, 0.95) if took else None,
        to_review=reviewing.count_awaiting_review(parts),
        most_counted=reviewing.MOST_COUNTED,
        compactions=verifying.audit_log(parts, None, _COMPACTIONS_SHOWN, "compact").records,
        compaction=parts.settings.compaction,
        last_run=trends.last_scheduled_compaction(parts),
    )


@router.post("/retry")
def retry(visit: OperatorsForm) -> Response:
    return visit.redirect("/", done="still-aside" if health.retry(visit.parts).set_aside else "retried")
