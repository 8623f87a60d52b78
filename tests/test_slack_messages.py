import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.errors import InvalidInputError
from memroute.platforms.slack import Directory, message_events, readable

DIRECTORY = Directory(people={"U1": "Ann Lee"}, channels={"C2": "ops"})
TS, LATER = "1712000000.000100", "1712000060.000200"


def convert(**fields):
    return message_events({"type": "message", "user": "U1", "ts": TS, **fields}, "C1", DIRECTORY)


RICH = [{"type": "user", "user_id": "U1"}, {"type": "text", "text": " hi"}]
RICH_BLOCKS = [{"type": "rich_text", "elements": [{"type": "rich_text_section", "elements": RICH}]}]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"text": "<@U1> <@U9|bo> <#C2> <!here> <!subteam^S1|@devs>"}, "@Ann Lee @bo #ops @here @devs"),
        ({"text": "<https://x.org/?a=1&amp;copy=2|plan>"}, "plan (https://x.org/?a=1&copy=2)"),
        ({"text": "<mailto:a@x.org|a@x.org> <http://x.org|x.org> <https://y.org>"}, "a@x.org x.org https://y.org"),
        ({"blocks": RICH_BLOCKS}, "@Ann Lee hi"),
        ({"text": "<@U1> *hi*", "blocks": RICH_BLOCKS}, "@Ann Lee *hi*"),
        ({"text": "CI", "blocks": [{"type": "section", "fields": [{"type": "mrkdwn", "text": "red"}]}]}, "CI\nred"),
        ({"attachments": [{"fallback": "x", "title": "CI", "fields": [{"title": "a", "value": 1}]}]}, "CI\na: 1"),
        ({"attachments": [{"author_name": "Bo", "text": "I quit"}]}, "Bo: I quit"),
        ({"files": [{"name": "计划.pdf", "url_private": "https://x?t=1"}, {"mode": "tombstone"}]}, "[file: 计划.pdf]"),
    ],
)
def test_markup_becomes_readable_text(fields, text):
    assert [message.text for message in convert(**fields)] == [text]


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["<@U1>", "&lt;", "&amp;", "<", "&"]) | st.text()).map("".join))
def test_what_a_person_typed_comes_back_unchanged(typed):
    assert readable(typed.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"), DIRECTORY) == typed


def test_only_a_reply_has_a_thread():
    (root,), (reply,) = convert(thread_ts=TS), convert(ts=LATER, thread_ts=TS, subtype="thread_broadcast")

    assert (root.id, root.thread, root.at.microsecond, reply.thread) == (TS, None, 100, TS)


def test_an_app_speaks_as_its_bot_unless_a_person_posts_through_it():
    (bot,), (person,) = convert(user=None, bot_id="B1", username="CI"), convert(bot_id="B1")

    assert (bot.author, bot.name, bot.role) == ("slack:B1", "CI", "user")
    assert (person.author, person.name) == ("slack:U1", "Ann Lee")


@pytest.mark.parametrize(
    ("fields", "types"),
    [
        ({"subtype": "message_changed", "message": {"ts": TS, "text": "b"}}, ["edit"]),
        ({"subtype": "message_changed", "original_ts": TS, "text": "b"}, ["edit"]),
        ({"subtype": "message_changed", "message": {"ts": TS, "text": "a"}, "previous_message": {"text": "a"}}, []),
        ({"subtype": "message_changed", "message": {"ts": TS, "subtype": "tombstone"}}, ["delete"]),
        ({"subtype": "message_deleted", "deleted_ts": TS}, ["delete"]),
        ({"subtype": "tombstone", "ts": TS}, ["delete"]),
        ({"ts": TS, "edited": {"ts": LATER}}, ["message", "edit"]),
        ({"subtype": "group_leave"}, []),
    ],
)
def test_changes_aim_at_the_original(fields, types):
    assert [(event.type, event.id) for event in convert(**{"ts": LATER, **fields})] == [(kind, TS) for kind in types]


@pytest.mark.parametrize(
    "fields", [{"ts": 1.5}, {"type": "secret"}, {"user": None}, {"text": ["secret"]}, {"thread_ts": ["secret"]}]
)
def test_a_malformed_record_is_refused_without_its_text(fields):
    with pytest.raises(InvalidInputError) as refusal:
        convert(**fields)

    assert "secret" not in str(refusal.value)
