"""How the fact commands print their results."""

from typing import TYPE_CHECKING

from memroute.cli.common import counted, day, say, table

if TYPE_CHECKING:
    from memroute.facts.records import (
        Card,
        Conflict,
        Edge,
        ExtractionJob,
        Fact,
        Graph,
        History,
        KnownEntity,
        Subscribed,
    )
    from memroute.results import Source


def show_fact(fact: "Fact") -> None:
    show_facts([fact])


def show_facts(facts: list["Fact"]) -> None:
    if not facts:
        return say("No facts.")
    rows = (
        (f.id, f.subject, f.attribute, f.value, _state(f), day(f.held_from), day(f.held_until), _cited(f.sources[:2]))
        for f in facts
    )
    return table(("id", "subject", "attribute", "value", "status", "from", "until", "sources"), rows)


def show_history(history: "History") -> None:
    show_facts(history.facts)
    say()
    rows = ((day(s.at), s.action, s.fact, s.by or "", s.text, _cited(s.sources)) for s in history.steps)
    table(("at", "step", "fact", "by", "words", "sources"), rows)


def show_conflicts(conflicts: list["Conflict"]) -> None:
    if not conflicts:
        return say("No conflicts.")
    sides = ([f"{f.id}  {day(f.learned_at)}\n{f.text}" for f in (c.earlier, c.later)] for c in conflicts)
    table(("earlier", "later"), sides, lines=True)
    return say("Settle one with `memroute improve LOSER supersede --other WINNER`, or with coexist or merge.", dim=True)


def show_card(card: "Card") -> None:
    say(f"{card.name} ({card.kind})", bold=True)
    if others := [*card.aliases, *card.identities]:
        say(f"Also: {', '.join(others)}")
    if card.discussed_in:
        places = (
            f"{place.name or place.channel} ({counted(place.messages, 'message')})" for place in card.discussed_in
        )
        say(f"Discussed in: {', '.join(places)}")
    show_facts([*card.facts, *card.versions])


def show_graph(graph: "Graph") -> None:
    if not graph.edges:
        return say(f"No relations of {graph.name} are known.")
    table(
        ("relation", "basis", "sources"),
        ((_told(e), "inferred" if e.inferred else "stated", _cited(e.sources)) for e in graph.edges),
    )
    say()
    return table(("affected", "because"), ((a.name, "; ".join(map(_told, a.path))) for a in graph.affected))


def show_subjects(entities: list["KnownEntity"]) -> None:
    table(("name", "facts", "last stated"), ((e.name, e.facts, day(e.last_at)) for e in entities))


def show_jobs(jobs: list["ExtractionJob"]) -> None:
    rows = ((job.block, job.state, job.attempts, job.facts, job.error or "") for job in jobs)
    table(("block", "state", "attempts", "facts", "error"), rows)


def show_subscriptions(subscriptions: list["Subscribed"]) -> None:
    table(("channel", "subject", "since"), ((s.channel, s.subject or "(all)", day(s.since)) for s in subscriptions))


def _state(fact: "Fact") -> str:
    return ", ".join([fact.status, *["pinned"] * fact.pinned, *["archived"] * fact.archived])


def _cited(sources: list["Source"]) -> str:
    return ", ".join(f"{source.channel} {source.id}" for source in sources)


def _told(edge: "Edge") -> str:
    return f"{edge.source} {edge.relation.replace('_', ' ')} {edge.target}"
