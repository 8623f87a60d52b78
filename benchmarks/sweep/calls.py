"""What a call is, what it is made about, and how it is timed."""

import statistics
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

from benchmarks import team
from benchmarks.server import Server
from benchmarks.timing import seconds

BUSY = team.channel(0)
LONG_AGO, SOON_AFTER = "2001-01-01T00:00:00Z", "2001-02-01T00:00:00Z"
READ = 4  # visits; a change is made once


class Call(NamedTuple):
    name: str  # as the product lists it, then perhaps a comma and the case
    run: Callable[[], object]
    visits: int = 1
    is_whole: bool = False  # it has to go through the whole memory


class Timing(NamedTuple):
    call: Call
    first: float
    again: float | None
    cpu: float  # a visit


class Sample(NamedTuple):
    """What the calls are about. They read the busiest channel, and change little but a channel of their own."""

    question: str
    person: str
    message: str
    block: str
    subject: str
    fact: str
    decision: str
    own: str
    own_facts: list[str]

    @property
    def standpoint(self) -> dict[str, str]:
        return {"channel": BUSY, "speaker": self.person}

    @property
    def own_block(self) -> str:
        return f"{self.own}#1"

    @property
    def own_person(self) -> str:
        return f"{self.own}-author"


def take_sample(server: Server, question: str) -> Sample:
    said = server.call(f"/v1/messages?channel={BUSY}")["messages"]
    [(person, _)] = Counter(message["author"] for message in said).most_common(1)
    subject = max(server.call("/v1/facts/entities")["entities"], key=lambda entity: entity["facts"])["handle"]
    [fact, *_] = server.call("/v1/facts/recall", {"subject": subject})["facts"]
    decision = server.call("/v1/context", {"channel": BUSY, "speaker": person, "text": question})["decision"]
    own = f"sweep:{uuid.uuid4().hex}"
    lines = ("Maya Okafor signed the Northwind contract for $61,000 on March 14.", "Good news.", "Thanks, Maya.")
    where = {"type": "message", "channel": own, "author": f"{own}-author", "thread": "0", "at": LONG_AGO}
    server.ingest({**where, "id": str(number), "text": line} for number, line in enumerate(lines))
    stated = (
        {"channel": own, "subject": own, "attribute": "site", "value": f"Dock {n}", "many": True} for n in "ABCDEF"
    )
    own_facts = [server.call("/v1/facts/remember", each)["id"] for each in stated]
    return Sample(question, person, said[0]["id"], said[0]["block"], subject, fact["id"], decision, own, own_facts)


def first_keypoint(server: Server, block: str) -> Any:
    server.close()
    return server.call(f"/v1/audit?block={block.replace('#', '%23')}")["block"]["keypoints"][0]["id"]


def covering(listed: Collection[str], calls: Iterable[Call]) -> Iterator[Call]:
    """The calls, and then a refusal if the product lists something that none of them made."""
    missing = set(listed)
    for call in calls:
        missing.discard(call.name.partition(",")[0])
        yield call
    if missing:
        raise SystemExit(f"the sweep has no call for {', '.join(sorted(missing))}")


def operations(document: dict[str, Any]) -> set[str]:
    """Those of an OpenAPI document."""
    return {f"{method.upper()} {path}" for path, methods in document["paths"].items() for method in methods}


def time_call(call: Call, cpu_seconds: Callable[[], float]) -> Timing:
    before = cpu_seconds()
    first, *again = (seconds(call.run) for _ in range(call.visits))
    return Timing(call, first, statistics.median(again) if again else None, (cpu_seconds() - before) / call.visits)
