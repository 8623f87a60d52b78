import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.adapters.slack.converter import WorkspaceNames, emoji_of, message_events, readable
from memroute.errors import InvalidInputError

DIRECTORY = WorkspaceNames(people={"U1": "Ann Lee"}, channels={"C2": "ops"}, shared={"C9"})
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
        ({"user": None, "bot_id": "B1", "text": "News", "blocks": RICH_BLOCKS}, "News\n@Ann Lee hi"),
        ({"user": None, "bot_id": "B1", "text": "<@U1> *hi*", "blocks": RICH_BLOCKS}, "@Ann Lee *hi*"),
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


def parts(event):
    return [(part.kind, event.text[part.start : part.end], part.name) for part in event.parts or ()]


def rich(kind, text):
    return {"type": f"rich_text_{kind}", "elements": [{"type": "text", "text": text}]}


LINK = "https://acme.slack.com/archives/C2/p1711000000000100"
SHARED = {"is_msg_unfurl": True, "author_id": "U1", "author_name": "ann", "channel_id": "C2", "from_url": LINK}
PREVIEW = {"from_url": "https://x.org", "title": "Me", "title_link": "https://x.org", "text": "I live in Berlin"}
QUOTED_LIST = {"type": "rich_text_list", "border": 1, "elements": [rich("section", "b")]}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"text": "&gt; <@U1> a\n&gt; b\nmine &gt; yours"}, [("quote", "> @Ann Lee a\n> b", None)]),
        ({"text": "mine\n&gt;&gt;&gt;a\nb"}, [("quote", ">>>a\nb", None)]),
        ({"text": "see ```a\n&gt; b``` ok"}, [("code", "```a\n> b```", None)]),
        ({"text": "&gt; ```a\nb```\nok"}, [("quote", "> ```a\nb```", None)]),
        (
            {"text": "a b c", "blocks": [{"type": "rich_text", "elements": [rich("quote", "a"), QUOTED_LIST]}]},
            [("quote", "a", None), ("quote", "b", None)],
        ),
        ({"blocks": [{"type": "rich_text", "elements": [rich("preformatted", "x = 1")]}]}, [("code", "x = 1", None)]),
        ({"text": "we will fix it", "attachments": [{**SHARED, "text": "broken"}]}, [("quote", "broken", "Ann Lee")]),
        (
            {"attachments": [{**SHARED, "message_blocks": [{"message": {"blocks": RICH_BLOCKS}}]}]},
            [("quote", "@Ann Lee hi", "Ann Lee")],
        ),
        ({"attachments": [{"author_name": "Bo", "text": "I quit"}]}, [("quote", "I quit", "Bo")]),
        ({"attachments": [{**PREVIEW, "author_name": "Bo"}]}, [("preview", "Me\nI live in Berlin", None)]),
        ({"user": None, "bot_id": "B1", "attachments": [{"text": "build is red"}]}, []),
    ],
)
def test_markup_shows_which_words_are_not_the_authors(fields, expected):
    assert parts(convert(**fields)[0]) == expected


def test_a_preview_that_is_added_later_is_an_edit_with_a_part():
    before = {"ts": TS, "user": "U1", "text": "<https://x.org>"}
    (edit,) = convert(subtype="message_changed", message={**before, "attachments": [PREVIEW]}, previous_message=before)

    assert parts(edit) == [("preview", "Me\nI live in Berlin", None)] and edit.parts[0].url == "https://x.org"


@pytest.mark.parametrize(
    ("channel", "fields", "is_kept"),
    [
        ("C1", {"private_channel_prompt": True}, False),
        ("C9", {"private_channel_prompt": True, "is_share": True}, False),
        ("C9", {}, False),
        ("C9", {"is_share": True}, True),
        ("C2", {"private_channel_prompt": True}, True),
    ],
)
def test_a_preview_that_some_readers_cannot_see_is_left_out(channel, fields, is_kept):
    attachment = {**SHARED, "text": "layoffs", "files": [{"name": "layoffs.pdf"}], **fields}
    (message,) = message_events({"user": "U1", "ts": TS, "attachments": [attachment]}, channel, DIRECTORY)

    assert ("layoffs" in message.model_dump_json()) == is_kept


def test_files_keep_their_name_link_and_text_and_no_token():
    snippet = {"name": "计划.txt", "permalink": "https://a.slack.com/f?t=xoxe-1", "preview": "step 1"}
    clip = {"title": "Clip", "url_private": "https://x?t=xoxe-1", "transcription": {"preview": {"content": "call me"}}}
    shared = {**SHARED, "text": "", "fallback": "[March 1st] ann: ", "files": [{"name": "a.pdf"}]}
    (message,) = convert(files=[snippet, clip, {"mode": "hidden_by_limit"}], attachments=[shared])

    assert message.text == ""
    assert [(file.name, file.url, file.text) for file in message.files] == [
        ("计划.txt", "https://a.slack.com/f", "step 1"),
        ("Clip", None, "call me"),
        ("a.pdf", None, ""),
    ]


def test_a_deleted_file_is_taken_off_its_message():
    before, after = ({"ts": TS, "files": [file]} for file in ({"name": "a.pdf"}, {"mode": "tombstone"}))

    assert convert(subtype="message_changed", message=after, previous_message=before)[0].files == ()


def test_reactions_name_their_people_and_count_the_rest():
    reactions = [{"name": "+1", "count": 3, "users": ["U1"]}, {"name": "+1::skin-tone-3", "count": 1, "users": None}]

    assert [(each.emoji, each.author, each.count) for each in convert(reactions=reactions)[1:]] == [
        ("👍", "slack:U1", None),
        ("👍", None, 3),
    ]


def test_shortcodes_become_unicode_unless_they_are_custom():
    names = "white_check_mark flag-de large_green_circle man-shrugging party-parrot comma"

    assert " ".join(map(emoji_of, names.split())) == "✅ 🇩🇪 🟢 🤷\u200d♂️ :party-parrot: :comma:"


def test_a_message_links_back_to_slack():
    assert convert()[0].url == "https://slack.com/archives/C1/p1712000000000100"
    assert convert(ts=LATER, thread_ts=TS)[0].url.endswith(f"/C1/p1712000060000200?thread_ts={TS}&cid=C1")


OPTIONAL = "subtype blocks attachments files file reactions edited user_profile bot_profile bot_id comment username"
KEYS = "type text elements rows fields title name users count ts url files from_url message_blocks message is_share"
JSON = st.recursive(
    st.sampled_from([None, True, 0, 7, "", "x", "\0", "rich_text", "rich_text_quote", "link", "user"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=8,
)


@settings(derandomize=True)
@given(st.dictionaries(st.sampled_from(OPTIONAL.split()), JSON, max_size=3))
def test_a_field_that_is_not_needed_never_costs_a_message(fields):
    message = convert(text="hello", type=None, thread_ts="", **fields)[0]

    assert (message.id, message.author, message.thread) == (TS, "slack:U1", None)
