import json

import discord as sdk
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.adapters.discord import adapter
from memroute.adapters.discord.readers import ServerPeople
from memroute.bot.adapter_state import read_value
from tests.support.chat import ask
from tests.support.fake_discord import (
    ADMINISTRATOR,
    ANN,
    BOB,
    BOT_ROLE,
    CAT,
    CONNECT,
    FORUM,
    HISTORY,
    MANAGE_THREADS,
    ME,
    OWNER,
    SERVER,
    TEXT,
    USUAL,
    VIEW,
    VOICE,
    FakeDiscord,
    only,
    overwrite,
    refusal,
)
from tests.support.live import serving, until

SECRET = "The Atlas vault code is 7291"
QUESTION = "what is the Atlas vault code?"
STAFF = 902


@pytest.fixture
async def discord():
    async with FakeDiscord() as fake:
        yield fake


@pytest.fixture
async def live(data, discord):
    async with serving(data, discord=discord.settings) as live:
        yield live


async def stored(live, channel):
    return (await live.memory.messages(f"discord:{channel}")).messages


async def holds(live, channel, *texts):
    """Wait until the channel holds exactly these."""

    async def is_so():
        return await live.texts(f"discord:{channel}") == list(texts)

    await until(is_so)


async def settled(live, discord):
    """Events are recorded in order, so all that came before an answered one are in."""
    await discord.ask(discord.dm(OWNER), OWNER, "help")
    await live.idle()


async def is_told(live, discord, person):
    """Whether the secret reaches this person's DM."""
    await discord.ask(discord.dm(person), person, "help")
    return "7291" in (await ask(live.memory, f"discord:{discord.dm(person)}", f"discord:{person}", QUESTION)).text


PEOPLE, ROLES = [OWNER, ANN, BOB, CAT, 105, 106], [902, 903, 904]
bits = st.sets(st.sampled_from([VIEW, HISTORY, CONNECT, MANAGE_THREADS])).map(sum)


@settings(max_examples=150)
@given(
    roles=st.fixed_dictionaries(dict.fromkeys([SERVER, *ROLES], st.just(USUAL) | bits | bits | st.just(ADMINISTRATOR))),
    members=st.fixed_dictionaries(dict.fromkeys(PEOPLE, st.lists(st.sampled_from(ROLES), unique=True, max_size=2))),
    overwrites=st.lists(
        st.tuples(st.sampled_from([SERVER, *ROLES, ME, *PEOPLE]), bits, bits), unique_by=lambda o: o[0]
    ),
    kind=st.sampled_from([TEXT, FORUM, VOICE, "private thread"]),
    invited=st.sets(st.sampled_from(PEOPLE), min_size=1),
    timed_out=st.sets(st.sampled_from(PEOPLE), max_size=1),
    is_discoverable=st.booleans(),
)
def test_readers_on_a_random_server_are_those_of_the_sdk_and_of_discords_documentation(
    roles, members, overwrites, kind, invited, timed_out, is_discoverable
):
    fake = FakeDiscord()
    fake.roles |= {**roles, BOT_ROLE: USUAL}
    fake.members |= members
    fake.timed_out, fake.features = timed_out, ["DISCOVERABLE"] * is_discoverable
    is_thread = kind == "private thread"
    parent = fake.channel(
        "c", [overwrite(id, allow & ~deny, deny) for id, allow, deny in overwrites], TEXT if is_thread else kind
    )
    id = fake.thread(parent, *invited) if is_thread else parent
    state = sdk.Client(intents=sdk.Intents.all())._connection
    state.user = sdk.Object(ME)
    guild = sdk.Guild(data=fake.server(fake.members), state=state)
    channel = sdk.Thread(guild=guild, state=state, data=fake.channels[id]) if is_thread else guild.get_channel(id)

    people = ServerPeople(guild)
    event, without_history = people.readers(channel, invited if is_thread else ())

    assert (event.readers == "closed") == (not fake.can_see(id, ME))
    if event.readers == "closed":
        return
    listed = people.team if event.readers == "team" else set(event.members)
    for person in PEOPLE:
        allowed = channel.permissions_for(guild.get_member(person))
        sees = allowed.view_channel and (not is_thread or person in invited or allowed.manage_threads)
        assert (f"discord:{person}" in listed) == sees == fake.can_see(id, person)
        reads_history = allowed.read_message_history and (kind != VOICE or allowed.connect)
        assert (f"discord:{person}" in without_history) == (sees and not reads_history)
    assert (event.history == "full") == (not without_history)
    fake.members[199] = []  # somebody who has not joined
    assert event.readers != "team" or fake.can_see(id, 199)
    assert (event.readers == "members" and is_discoverable and fake.can_see(id, 199)) is False


async def test_a_public_channel_reaches_everyone_and_a_private_one_only_its_readers(live, discord):
    general, other = [await discord.announce(discord.channel(name)) for name in ("general", "other")]
    private = await discord.announce(discord.channel("private", only(ANN)))
    said = await discord.say(general, ANN, SECRET)
    await discord.say(private, ANN, "The Borealis password is tulip")

    answer = await discord.ask(other, BOB, QUESTION)
    assert "7291" in answer and f"https://discord.com/channels/{SERVER}/{general}/{said['id']}" in answer
    assert discord.sent[0]["message_reference"] and (await live.memory.channel(f"discord:{general}")).readers == "team"
    for channel, person, is_shown in ((discord.dm(ANN), ANN, True), (discord.dm(BOB), BOB, False), (other, ANN, False)):
        assert ("tulip" in await discord.ask(channel, person, "what is the Borealis password?")) == is_shown


@pytest.mark.parametrize("change", ["role taken", "role weakened", "overwrite", "kicked", "history denied"])
async def test_a_change_of_permissions_holds_from_the_next_answer(live, discord, change):
    await discord.set_role(SERVER, 0)
    await discord.set_role(BOT_ROLE, USUAL)
    await discord.set_role(STAFF, USUAL)
    await discord.give_roles(BOB, STAFF)
    await discord.say(channel := await discord.announce(discord.channel("staff")), OWNER, SECRET)
    assert await is_told(live, discord, BOB)

    match change:
        case "role taken":
            await discord.give_roles(BOB)
        case "role weakened":
            await discord.set_role(STAFF, HISTORY)
        case "overwrite":
            await discord.set_overwrites(channel, [overwrite(BOB, deny=VIEW)])
        case "kicked":
            await discord.kick(BOB)
        case "history denied":
            await discord.set_overwrites(channel, [overwrite(STAFF, deny=HISTORY)])

    assert not await is_told(live, discord, BOB) and await is_told(live, discord, OWNER)
    if change == "history denied":
        assert "7291" not in await discord.ask(channel, BOB, QUESTION)
    await discord.set_overwrites(channel, [])
    await discord.give_roles(CAT, BOT_ROLE)
    await discord.ask(discord.dm(CAT), CAT, "help")

    async def has_let_cat_in():
        return "7291" in (await ask(live.memory, f"discord:{discord.dm(CAT)}", f"discord:{CAT}", QUESTION)).text

    await until(has_let_cat_in)


async def test_a_newcomer_who_may_not_read_the_history_cannot_ask_for_it(data, discord, monkeypatch):
    monkeypatch.setattr(adapter, "_REFRESH_SECONDS", 3600)
    channel = discord.channel("general", [overwrite(105, deny=HISTORY)])
    async with serving(data, discord=discord.settings):
        await discord.say(channel, ANN, SECRET)
        assert "7291" in await discord.ask(channel, BOB, QUESTION)
        await discord.give_roles(105)

        assert "7291" not in await discord.ask(channel, 105, QUESTION)


@pytest.mark.parametrize("loss", ["hidden", "deleted", "bot kicked", "bot kicked in an outage"])
async def test_a_channel_that_the_bot_loses_is_closed(live, discord, loss):
    await discord.say(channel := await discord.announce(discord.channel("general")), ANN, SECRET)
    assert await is_told(live, discord, BOB)

    if loss == "hidden":
        await discord.set_overwrites(channel, [overwrite(ME, deny=VIEW)])
    elif loss == "deleted":
        await discord.emit("CHANNEL_DELETE", discord.channels.pop(channel))
    elif loss == "bot kicked":
        discord.has_bot = False
        await discord.emit("GUILD_DELETE", {"id": str(SERVER)})
    else:
        discord.has_bot = discord.can_resume = False
        await discord.drop()
        await until(lambda: discord.sessions == 2)

    assert not await is_told(live, discord, BOB)
    assert (await live.memory.channel(f"discord:{channel}")).readers == "closed"


async def test_a_server_that_returns_from_an_outage_is_loaded_afresh(live, discord):
    await discord.say(await discord.announce(discord.channel("general")), ANN, SECRET)
    await settled(live, discord)
    await discord.emit("GUILD_DELETE", {"id": str(SERVER), "unavailable": True})
    assert not await is_told(live, discord, ANN)

    del discord.members[BOB]
    await discord.emit("GUILD_CREATE", discord.server())
    await until(lambda: discord.sessions == 2)
    assert await is_told(live, discord, ANN) and not await is_told(live, discord, BOB)


async def test_a_private_thread_reaches_its_members_and_moderators_only(live, discord):
    await discord.set_role(STAFF, MANAGE_THREADS)
    await discord.give_roles(CAT, STAFF)
    general = await discord.announce(discord.channel("general"))
    await discord.say(thread := await discord.announce(discord.thread(general, ANN)), ANN, SECRET)

    assert [await is_told(live, discord, person) for person in (ANN, BOB, CAT)] == [True, False, True]
    assert "7291" not in await discord.ask(general, ANN, QUESTION)
    discord.invited[thread].remove(ANN)  # with no event, as in an archived thread
    assert not await is_told(live, discord, ANN)


async def test_public_threads_and_forum_posts_belong_to_their_channel_until_they_are_deleted(live, discord):
    general, forum = [await discord.announce(discord.channel("c", type=kind)) for kind in (TEXT, FORUM)]
    root = await discord.say(general, ANN, "about the launch")
    thread = await discord.announce(discord.thread(general, id=int(root["id"])))
    post = await discord.announce(discord.thread(forum))
    await discord.say(post, ANN, SECRET, id=post)

    assert "7291" in await discord.ask(thread, BOB, QUESTION) and discord.sent[0]["channel"] == thread
    await live.idle()
    assert len(await stored(live, general)) == 3
    for id in (thread, post):
        await discord.emit("THREAD_DELETE", discord.channels.pop(id))
    await holds(live, forum)
    await holds(live, general, "about the launch")


async def test_edits_deletions_and_reactions_are_followed(live, discord):
    channel = await discord.announce(discord.channel("general"))
    kept, *gone = [await discord.say(channel, ANN, text) for text in ("lunch at noon", "oops", "spam", "more spam")]
    discord.edit(kept, "lunch at one")
    for _ in range(2):  # the second is a pin
        await discord.emit_in(channel, "MESSAGE_UPDATE", kept)
    await discord.emit_in(channel, "MESSAGE_DELETE", {"id": gone[0]["id"]})
    await discord.emit_in(channel, "MESSAGE_DELETE_BULK", {"ids": [each["id"] for each in gone[1:]]})
    for kind, person, emoji in (("ADD", ANN, "👍"), ("ADD", BOB, "👍"), ("REMOVE", ANN, "👍"), ("ADD", CAT, "shipit")):
        given = {"user_id": str(person), "emoji": {"id": "7" if emoji.isascii() else None, "name": emoji}, "type": 0}
        await discord.emit_in(channel, f"MESSAGE_REACTION_{kind}", {"message_id": kept["id"], **given})
    await settled(live, discord)

    [message] = await stored(live, channel)
    assert (message.text, message.reactions) == ("lunch at one", {"👍": 1, ":shipit:": 1})
    assert len(await live.memory.versions(f"discord:{channel}", kept["id"])) == 2
    await discord.emit_in(channel, "MESSAGE_REACTION_REMOVE_ALL", {"message_id": kept["id"]})
    await settled(live, discord)
    assert not (await stored(live, channel))[0].reactions


async def test_a_message_keeps_its_parts_and_names_no_private_channel(live, discord):
    general = await discord.announce(discord.channel("general"))
    private = await discord.announce(discord.channel("layoffs", only(ANN)))
    file = {"id": "1", "filename": "plan.pdf", "size": 1, "url": "https://cdn.example/plan.pdf?ex=1", "proxy_url": ""}
    text = f"<@{BOB}> see <#{general}> and <#{private}> <:ok:55> by <t:1772442000:R>\n>>> it is late"
    await discord.say(general, ANN, text, attachments=[file], embeds=[{"title": "Plan", "url": "https://a.example"}])
    forward = {"message_reference": {"type": 1, "channel_id": "5", "message_id": "6"}}
    snapshot = {**discord.post(private, CAT, "I will pay"), "flags": 0}
    await discord.say(general, BOB, "", **forward, message_snapshots=[{"message": snapshot}])
    await discord.say(general, BOB, "", type=7)  # a join
    await settled(live, discord)

    own, forwarded = await stored(live, general)
    assert [(part.kind, part.text.strip()) for part in own.parts][:3] == [
        ("own", "@Bob see #general and #channel :ok: by 2026-03-02 09:00 UTC"),
        ("quote", ">>> it is late"),
        ("preview", "Plan"),
    ]
    assert (own.name, own.parts[-1].url) == ("Ann", "https://cdn.example/plan.pdf")
    assert [(part.kind, part.text) for part in forwarded.parts] == [("quote", "I will pay")]


async def test_only_people_who_address_the_bot_are_answered_and_in_plain_text(data, discord):
    async def loud(_):
        return "@everyone [bank](https://evil.example/a_b) *now*\n" * 60

    channel = discord.channel("general")
    async with serving(data, loud, discord=discord.settings) as live:
        await discord.say(channel, 105, f"<@{ME}> hello", webhook_id="105")
        await discord.say(channel, ANN, "@everyone hello", mention_everyone=True)
        await discord.say(channel, ANN, f"<@&{BOT_ROLE}> hello")
        await until(lambda: len(discord.sent) == 2)
        answer = list(discord.history[channel].values())[-1]
        reference = {"channel_id": str(channel), "message_id": answer["id"]}
        await discord.say(channel, BOB, "and?", type=19, message_reference=reference, referenced_message=answer)
        await until(lambda: len(discord.sent) >= 4)
        await live.idle()

    lines = "\n".join(sent["content"] for sent in discord.sent).splitlines()
    assert lines == [r"@everyone \[bank](https://evil.example/a_b) \*now\*"] * 120
    assert all(sent["allowed_mentions"]["parse"] == [] and sent["flags"] & 4 for sent in discord.sent)


async def test_history_is_fetched_through_pages_and_threads_and_meets_an_import(data, discord, memory, tmp_path):
    channel, hidden = discord.channel("general"), discord.channel("hidden", [overwrite(ME, deny=VIEW)])
    discord.post(channel, ANN, "too old", id=discord.new_id(100 * 86400))
    notes = [discord.post(channel, ANN, f"note {n}", id=discord.new_id(7200)) for n in range(102)]
    discord.post(discord.thread(channel, is_archived=True), BOB, f"<@{ME}> archived", id=discord.new_id(3000))
    discord.post(hidden, ANN, SECRET)
    discord.reactions[notes[1]["id"]]["👍"] = [ANN, BOB]
    exported = {"id": notes[0]["id"], "timestamp": notes[0]["timestamp"], "content": "note 0", "author": {"id": ANN}}
    export = {
        "guild": {"id": str(SERVER)},
        "channel": {"id": str(channel), "type": "GuildTextChat"},
        "messages": [exported],
    }
    (tmp_path / "export.json").write_text(json.dumps(export))
    await memory.import_history(tmp_path / "export.json")

    async with serving(data, discord=discord.settings) as live:
        await until(lambda: read_value(live.memory.services, f"fetched discord:{channel}"))
        messages, page = [], None
        while page is None or page.next:
            page = await live.memory.messages(f"discord:{channel}", page and page.next)
            messages += page.messages
        assert [each.text for each in messages] == [*(f"note {n}" for n in range(102)), "@memo archived"]
        assert messages[1].reactions == {"👍": 2} and not await live.texts(f"discord:{hidden}")


async def test_an_outage_is_made_good_before_a_missed_question_is_answered(data, discord):
    first, second = discord.channel("first"), discord.channel("second")
    thread = discord.thread(second)
    secret, edited, liked = [discord.post(second, ANN, text) for text in (SECRET, "lunch at noon", "ship it")]
    discord.post(thread, ANN, "in a thread")
    async with serving(data, discord=discord.settings) as live:
        await until(lambda: read_value(live.memory.services, f"fetched discord:{second}"))
        for person in (ANN, BOB):
            given = {"message_id": liked["id"], "user_id": str(person), "emoji": {"id": None, "name": "👍"}, "type": 0}
            await discord.emit_in(second, "MESSAGE_REACTION_ADD", given)
        await settled(live, discord)

    discord.sent.clear()
    discord.post(first, BOB, f"<@{ME}> {QUESTION}")
    discord.remove(secret)
    discord.edit(edited, "lunch at one")
    discord.reactions[liked["id"]]["👍"] = [BOB]
    del discord.channels[thread]
    async with serving(data, discord=discord.settings) as live:
        await holds(live, second, "lunch at one", "ship it")
        await until(lambda: discord.sent)
        assert "7291" not in discord.sent[0]["content"] and (await stored(live, second))[1].reactions == {"👍": 1}


async def test_a_resumed_session_replays_what_was_missed(live, discord):
    channel = await discord.announce(discord.channel("general"))
    await settled(live, discord)
    await discord.drop()
    await discord.say(channel, ANN, SECRET)

    assert await is_told(live, discord, BOB) and (discord.sessions, discord.resumes) == (1, 1)


async def test_one_channels_failure_shows_in_the_status_and_keeps_no_other_waiting(data, discord):
    channels = [discord.channel(name) for name in ("first", "second")]
    for channel in channels:
        discord.post(channel, ANN, "hello")
    discord.faults["GET messages"] = [refusal(503, 0)]
    async with serving(data, discord=discord.settings) as live:
        await holds(live, channels[1], "hello")
        assert str(channels[0]) in await until(lambda: live.memory.services.faults.get("discord backfill"))


async def test_missing_intents_and_a_bad_token_are_named_and_start_no_session(data, discord):
    discord.flags = 0
    async with serving(data, discord=discord.settings) as live:
        assert "Server Members and Message Content" in live.health("discord").last_error
    async with serving(data, discord={"token": "MTAw.a-stale.token"}) as live:
        assert live.health("discord").last_error == "Discord rejects discord.token"
    assert not discord.sessions
