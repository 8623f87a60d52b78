"""A preview of access or of an erasure is the change itself, and a confirmation applies just what was previewed."""

from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from memroute import InvalidInputError, NotFoundError, Settings, StaleError
from memroute.api import access, access_changes, chat, erasure, fact_changes, status
from memroute.services import open_services
from memroute.store import state
from tests.support.chat import ask, at, room, said, workspace

CHANNELS, PEOPLE, TEAMS = ["x:a", "x:b", "x:c", "x:d"], ["x:p", "x:q", "x:r"], ["x:T", "x:U"]
channels, people, teams = map(st.sampled_from, (CHANNELS, PEOPLE, TEAMS))
members = st.lists(people, unique=True)


def event(*types, **fields):
    return st.fixed_dictionaries({"type": st.sampled_from(types), **fields})


grants = st.one_of(
    event("share", "share", "unshare", source=channels, target=channels),
    event("share", "share", "unshare", source=channels, team=teams),
    event("share", "share", "unshare", source=channels, person=people),
    event("trust", "trust", "untrust", channel=channels, team=teams),
    event("link", identities=st.lists(people, min_size=2, max_size=2, unique=True)),
    event("unlink", identity=people),
)
changes = grants | event("add_to_team", "remove_from_team", team=teams, people=st.lists(people, min_size=1, max_size=2))
readers, long_ago = st.sampled_from(["members", "members", "team", "open"]), st.just(at())
worlds = st.tuples(
    *(event("team", team=st.just(team), members=members) for team in TEAMS),
    *(
        event("channel", channel=st.just(name), readers=readers, team=teams, members=members, at=long_ago)
        for name in CHANNELS
    ),
)
pasts = st.lists(
    grants | event("join", channel=channels, person=people) | event("migrate", channel=channels, to=channels),
    max_size=5,
)


def reaches(services):
    """From when each channel is shown in each, to each speaker, by the scopes that replies are made from."""
    with services.database.read() as connection, services.directory(connection) as directory:
        version, rooms = state.read(connection).audience, directory.rooms
        return {
            (source, name, speaker): services.checker.scope(connection, version, name, speaker)
            .reach(rooms[source].key)
            .since
            for name in CHANNELS
            if not rooms[name].successor
            for speaker in (*PEOPLE, "x:stranger", None)
            for source in CHANNELS
            if speaker or rooms[source] not in rooms[name].with_former_ids
        }


@settings(max_examples=20)
@given(worlds, pasts, st.lists(changes, min_size=6, max_size=6))
def test_a_preview_of_access_changes_nothing_and_equals_the_change(tmp_path_factory, world, past, changes):
    with open_services(tmp_path_factory.mktemp("access"), Settings()) as services:
        chat.ingest(services, [*world, *past, *(said(name, who, "", at(1)) for name in CHANNELS for who in PEOPLE)])
        after = reaches(services)
        for change in changes:
            make, before = getattr(access_changes, change["type"]), after
            arguments = {name: value for name, value in change.items() if name != "type"}
            try:
                preview = make(services, **arguments, dry_run=True)
            except (InvalidInputError, NotFoundError):  # it is in force already, or there is nothing to withdraw
                continue
            finally:
                assert reaches(services) == before
            made = make(services, **arguments, expect=preview.fingerprint)
            after = reaches(services)
            assert made == preview.model_copy(update={"dry_run": False})
            moved = {(*key[:2], after[key] < before[key]) for key in before if before[key] != after[key]}
            assert {(flow.source, flow.destination, flow.opens) for flow in made.flows} == moved
            assert made.opened + made.closed == len(moved)
        outward = {(name, flow.destination) for name in CHANNELS for flow in access.outflows(services, name)}
        assert outward == {key[:2] for key, since in after.items() if key[2] is None and since < 2**62}


steps = st.lists(
    st.tuples(st.sampled_from(["say", "say", "ask", "note", "link"]), channels, people, people), max_size=10
)
subjects = st.one_of(
    *(
        st.fixed_dictionaries(each)
        for each in ({"person": people}, {"channel": channels}, {"channel": channels, "id": st.sampled_from("012")})
    )
)


@settings(max_examples=8)
@given(steps, subjects)
@example([("say", "x:a", "x:p", "x:p"), ("note", "x:b", "x:q", "x:p"), ("ask", "x:b", "x:q", "x:p")], {"person": "x:p"})
def test_a_plan_of_an_erasure_equals_what_goes(tmp_path_factory, steps, subject):
    def sizes():
        return {each.channel: each.messages for each in access.list_channels(services).channels}

    with open_services(tmp_path_factory.mktemp("erasure"), Settings()) as services:
        chat.ingest(services, [*workspace(PEOPLE, *CHANNELS[:3]), room("x:d", "x:p")])
        for number, (step, channel, who, whom) in enumerate(steps):
            if step == "say":
                chat.ingest(services, [said(channel, who, f"The Zephyr launch needs {number} quokkas", id=str(number))])
            elif step == "note":
                fact_changes.remember(services, whom, f"desk {number}", "by the window", channel=channel, speaker=who)
            elif step == "ask":
                why = chat.context(services, channel=channel, speaker=who, text="What does the Zephyr launch need?")
                chat.ingest(services, [said(channel, "x:bot", "Quokkas.", role="assistant", decision=why.decision)])
            else:
                with suppress(InvalidInputError):
                    access_changes.link(services, [who, whom])
        before, plan = sizes(), erasure.plan_erasure(services, **subject)
        receipt = erasure.erase(services, **subject, expect=plan.fingerprint)
        assert plan.by_channel == {name: lost for name, size in sizes().items() if (lost := before[name] - size)}
        assert (receipt.messages, receipt.subjects) == (plan.total, plan.subjects)
        assert (
            plan.total
            == plan.messages + plan.notes + plan.replies
            == sum(before.values()) - status.status(services).messages
        )


@pytest.fixture
async def office(memory):
    await memory.ingest(
        [
            *workspace(["slack:ann", "slack:bob"], "slack:general"),
            room("slack:plans", "slack:ann", name="plans"),
            room("slack:notes", "slack:ann"),
            said("slack:plans", "slack:ann", "The Zephyr budget is 300k", id="1"),
            said("slack:general", "slack:bob", "Lunch is at noon"),
        ]
    )
    return memory


async def test_names_are_checked_and_a_change_without_effect_is_refused(office):
    await office.share("plans", person="Bob")
    for call, kind, cause in [
        (lambda: office.trust("plans", "slack:TT"), NotFoundError, r"no team slack:TT; did you mean slack:T\?"),
        (lambda: office.trust("plan", "slack:T"), NotFoundError, r"did you mean slack:plans \(plans\)"),
        (lambda: office.link(["slack:ann", "slack:bobb"]), NotFoundError, r"did you mean slack:bob \(Bob\)"),
        (lambda: office.link(["Anne", "Bob"]), NotFoundError, "nobody is called Anne; did you mean slack:ann"),
        (lambda: office.link(["Ann", "slack:ann"]), InvalidInputError, "two or more"),
        (lambda: office.share("plans", person="slack:notes"), InvalidInputError, "is a channel, not a person"),
        (lambda: office.share("plans", target="slack:T"), InvalidInputError, "is a team, not a channel"),
        (lambda: office.share("plans", person="Bob"), InvalidInputError, "already shared"),
        (lambda: office.unshare("plans", person="Ann"), NotFoundError, "it is shared with the person slack:bob"),
        (lambda: office.unshare("plans", team="slack:bob"), NotFoundError, "not shared"),
        (lambda: office.untrust("plans", "slack:T"), NotFoundError, "not trusted"),
        (lambda: office.unlink("slack:ann"), NotFoundError, "not linked"),
        (lambda: office.add_to_team("slack:T", ["Ann"]), InvalidInputError, "already has"),
        (lambda: office.add_to_team("slack:plans", ["Ann"]), InvalidInputError, "is a channel, not a team"),
        (lambda: office.remove_entity("Heron"), NotFoundError, "no operator has added"),
        (lambda: office.erase(person="slack:plans"), InvalidInputError, "is a channel, not a person"),
        (lambda: office.erase(channel="slack:ann"), InvalidInputError, "is a person, not a channel"),
        (lambda: office.erase(person="slack:an", allow_unknown=False), NotFoundError, "did you mean slack:ann"),
        (lambda: office.erase(channel="slack:plans", id="2", allow_unknown=False), NotFoundError, "no message 2"),
    ]:
        with pytest.raises(kind, match=cause):
            await call()
    assert [record.action for record in (await office.audit_log()).records] == ["share"]
    assert (await office.erase(person="slack:never")).messages == 0  # as a script that erases every leaver does


async def test_a_share_for_an_unlisted_speaker_names_them_even_if_they_only_asked(office):
    assert "300k" not in (await ask(office, "slack:notes", "slack:bob", "What is the Zephyr budget?")).text
    [flow] = (await office.share("plans", person="Bob")).flows
    assert (flow.destination, flow.speakers) == ("slack:notes", ["slack:bob"])
    assert "300k" in (await ask(office, "slack:notes", "slack:bob", "What is the Zephyr budget?")).text


async def test_an_unlink_that_a_trust_still_covers_closes_nothing(office):
    await office.ingest([room("tg:ann", "tg:ann")])
    await office.link(["slack:ann", "tg:ann"])
    await office.trust("tg:ann", "slack:T")
    unlinked = await office.unlink("tg:ann")
    assert ("slack:general", "tg:ann") not in {(flow.source, flow.destination) for flow in unlinked.flows}
    assert unlinked.replies_only


async def test_a_change_that_the_future_outranks_is_an_error_and_leaves_no_trace(office):
    await office.ingest([{"type": "unshare", "source": "slack:plans", "team": "slack:T", "at": "2999-01-01T00:00:00Z"}])
    with pytest.raises(InvalidInputError, match="dated in the future"):
        await office.share("plans", team="slack:T")
    assert (await office.audit_log(action="share")).records == []


async def test_a_confirmation_applies_just_what_was_previewed_and_once(office):
    plan, preview = (
        await office.plan_erasure(person="slack:ann"),
        await office.share("plans", team="slack:T", dry_run=True),
    )
    await office.ingest([{"type": "link", "identities": ["slack:ann", "slack:bob"]}, room("slack:dm", "slack:T2")])
    await office.ingest(workspace(["slack:ann", "slack:bob"], "slack:new"))
    with pytest.raises(StaleError):
        await office.erase(person="slack:ann", expect=plan.fingerprint)
    with pytest.raises(StaleError):
        await office.share("plans", team="slack:T", expect=preview.fingerprint)
    assert ((await office.status()).messages, (await office.channel("plans")).shared_with) == (2, [])

    plan = await office.plan_erasure(person="slack:ann")
    first = await office.erase(person="slack:ann", expect=plan.fingerprint)
    await office.ingest([said("slack:general", "slack:ann", "I am back", "2999-01-01T00:00:00Z")])
    assert [await office.erase(person="slack:ann", expect=plan.fingerprint)] == [first] == await office.receipts()
    with pytest.raises(StaleError):
        await office.erase(channel="slack:general", expect=plan.fingerprint)
    assert (await office.status()).messages == 1
