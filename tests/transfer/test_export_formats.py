"""The readers of other products' exports."""

import json
import tracemalloc
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from babel import Locale
from babel.dates import format_date, format_time
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.adapters.telegram.converter import to_message
from memroute.errors import InvalidInputError
from memroute.events import Edit, File, Message, Reaction
from memroute.transfer.formats import Skipped, open_history
from memroute.transfer.formats.records import Chat
from tests.support.exports import (
    SAMPLES,
    conversation,
    discord_channel,
    discord_message,
    moment,
    node,
    post,
    read,
    remembered,
    saved,
    telegram_account,
    telegram_chat,
    zipped,
)

JSON_SAMPLES = [name for name in SAMPLES if name.endswith(".json")]


@pytest.fixture
def file(tmp_path):
    return lambda content: saved(tmp_path / "history", content)


def marked(message):
    return [(part.kind, message.text[part.start : part.end], part.name) for part in message.parts or ()]


def reacted(path):
    return [(each.id, each.emoji, each.author or each.count) for each in read(path, Reaction)]


@pytest.mark.parametrize("name", SAMPLES)
def test_a_format_is_known_by_its_content_alone_zipped_or_not(tmp_path, file, name):
    with open_history(file(SAMPLES[name])) as history:
        assert history.format == name.partition(".")[0]
    clean = read(file(SAMPLES[name]))
    attachment = SAMPLES["discord.json" if name != "discord.json" else "mem0.json"]

    assert not read(file(SAMPLES[name]), Skipped)
    assert read(zipped(tmp_path / "x", {f"top/{name}": SAMPLES[name], "top/files/sent.json": attachment})) == clean
    assert read(saved(tmp_path / "folder" / name, SAMPLES[name]).parent) == clean


@pytest.mark.parametrize("name", JSON_SAMPLES)
def test_json_reads_the_same_however_it_was_saved(file, name):
    clean, sample = read(file(SAMPLES[name])), SAMPLES[name]
    windows = "\ufeff" + json.dumps(sample, indent="\t").replace("\n", "\r\n")

    for content in (json.dumps(sample, sort_keys=True), windows, json.dumps(sample).encode("utf-16")):
        assert read(file(content)) == clean


def test_a_folder_of_two_products_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="mixes exports of chatgpt and discord"):
        read(zipped(tmp_path / "x.zip", {name: SAMPLES[name] for name in ("chatgpt.json", "discord.json")}))


def test_a_supergroups_message_is_the_one_that_the_live_adapter_records(file):
    text = ["see ", {"type": "text_link", "text": "this", "href": "https://example.org"}]
    [exported] = read(file(telegram_chat("private_supergroup", 77, post(3, 1, text, photo="a.jpg"))), Message)
    live = {
        "message_id": 3,
        "date": int(moment(3).timestamp()),
        "chat": {"id": -1000000000077, "type": "supergroup"},
        "from": {"id": 1, "first_name": "Ann"},
        "caption": "see this",
        "caption_entities": [{"type": "text_link", "offset": 4, "length": 4, "url": "https://example.org"}],
        "photo": [{}],
    }

    assert exported == to_message(live, bot=9)
    assert exported.url == "https://t.me/c/77/3"


def test_each_kind_of_telegram_chat_gets_its_id_and_readers(file):
    kinds = {"personal_chat": 2, "bot_chat": 9, "saved_messages": 1, "private_group": 5, "verification_codes": 8}
    chats = [telegram_chat(kind, id, post(1, 1, kind)) for kind, id in kinds.items()]
    path = file(telegram_account(1, *chats, left=[telegram_chat("public_channel", 6, post(1, 1, "x"))]))

    assert [(chat.channel, chat.readers, *chat.members) for chat in read(path, Chat)] == [
        ("telegram:1-with-2", "members", "telegram:1", "telegram:2"),
        ("telegram:1-with-9", "members", "telegram:1"),
        ("telegram:1-with-1", "members", "telegram:1"),
        ("telegram:-5", "open", "telegram:1"),
        ("telegram:-1000000000006", "open"),
    ]
    assert "verification_codes" not in [message.text for message in read(path, Message)]
    assert read(path, Chat, bots=frozenset({"9"}))[1].channel == "telegram:1"


def test_two_peoples_chats_with_bob_stay_apart(file):
    chats = [telegram_chat("personal_chat", 2, post(1, 2, "hi"), post(2, owner, "hello")) for owner in (1, 3)]

    assert [read(file(chat), Chat)[0].channel for chat in chats] == ["telegram:1-with-2", "telegram:3-with-2"]


def test_telegram_topics_replies_forwards_and_edits(file):
    chat = telegram_chat(
        "private_supergroup",
        77,
        {"id": 1, "type": "service", "action": "topic_created", "title": "Ops", "text": ""},
        post(2, 1, "in the topic", reply_to_message_id=1),
        post(3, 2, "an answer", reply_to_message_id=2, edited_unixtime=str(int(moment(9).timestamp()))),
        post(4, 1, "I am allergic to nuts", forwarded_from=None, reply_to_message_id=2, reply_to_peer_id="channel4"),
        {"id": 5, "type": "unsupported"},
    )

    assert [(m.thread, m.reply_to, m.forwarded) for m in read(file(chat), Message)] == [
        ("1", None, False),
        ("1", "2", False),
        (None, None, True),
    ]
    assert [(edit.id, edit.at) for edit in read(file(chat), Edit)] == [("3", moment(9))]


def test_telegram_marks_other_peoples_words_and_code_and_keeps_files_and_reactions(file):
    text = ["😀 ", {"type": "blockquote", "text": "I am allergic"}, " so ", {"type": "pre", "text": "port = 80"}]
    thumbs = {"type": "emoji", "count": 3, "emoji": "👍", "recent": [{"from": None, "from_id": "user2"}]}
    path = file(
        telegram_chat(
            "private_supergroup",
            77,
            post(1, 1, text, reactions=[thumbs, {"type": "paid", "count": 5}]),
            post(2, 1, "I quit", forwarded_from="Ann", forwarded_from_id="user9"),
            post(3, 1, "mine", forwarded_from="Annie", forwarded_from_id="user1"),
            post(4, 1, "", file="(File not included. Change data exporting settings to download.)", file_name="a.pdf"),
            post(5, 1, "", file="files/old.pdf"),
        )
    )
    quoting, namesake, own, named, by_path = read(path, Message)

    assert marked(quoting) == [("quote", "I am allergic", None), ("code", "port = 80", None)]
    assert [marked(namesake), marked(own)] == [[("quote", "I quit", "Ann")], []]
    assert [m.files for m in (named, by_path)] == [(File(name="a.pdf"),), (File(name="old.pdf"),)]
    assert reacted(path) == [("1", "👍", "telegram:2"), ("1", "👍", 2), ("1", "⭐", 5)]


BOLD = ["Lunch ", {"type": "bold", "text": "today"}]
RICH = [
    {
        "type": "paragraph",
        "text": {"type": "concat", "text": [{"type": "plain", "text": "a"}, {"text": {"text": "b"}}]},
    },
    {"type": "list", "items": [{"content": "text", "text": {"type": "plain", "text": "c"}}]},
]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"paid_stars_amount": 50}, "[paid media]"),
        ({"invoice_information": '{"title": "Tea"}'}, "[invoice]"),
        ({"giveaway_information": {"quantity": 3}}, "[giveaway]"),
        ({"game_title": "Snake"}, "[game: Snake]"),
        (
            {"poll": {"question": BOLD, "answers": [{"text": BOLD}, {"text": "no"}]}},
            "[poll: Lunch today] Lunch today / no",
        ),
        ({"todo_list": {"title": "Trip", "answers": [{"text": "tent", "id": 1}]}}, "[checklist: Trip] tent"),
        ({"media_type": "sticker", "file_name": "sticker.webp", "sticker_emoji": "🎉"}, "[sticker: 🎉]"),
        ({"place_name": "Zoo", "address": "Main St", "location_information": None}, "[place: Zoo, Main St]"),
        ({"rich_message": {"blocks": RICH}}, "ab\nc"),
    ],
)
def test_a_telegram_message_without_a_caption_is_kept(file, fields, text):
    assert [m.text for m in read(file(telegram_chat("private_group", 5, post(1, 1, "", **fields))), Message)] == [text]


@pytest.mark.parametrize("odd", [None, [None], {"x": 1}, [{"name": None, "emoji": 3}], 1e300])
def test_a_field_that_a_message_can_do_without_never_costs_it(file, odd):
    def spoilt(names):
        return dict.fromkeys(names.split(), odd)

    telegram = spoilt("date edited edited_unixtime reply_to_message_id file_name poll contact_information reactions")
    discord = spoilt("timestampEdited attachments embeds stickers reactions mentions reference forwardedMessage")
    exports = [
        telegram_chat("private_group", 5, post(1, 1, "kept", **telegram), name=odd),
        discord_channel(discord_message(1, 1, "kept", **discord), name=odd, category=odd),
        [conversation("c", "a", a=node("root", "user", "kept", **spoilt("create_time metadata"))) | {"title": odd}],
        {"results": [remembered("m", "kept", **spoilt("updated_at metadata hash"))]},
    ]

    assert [[m.text.partition("\n")[0] for m in read(file(export), Message)] for export in exports] == [["kept"]] * 4


def test_an_old_telegram_export_has_its_times_in_the_configured_zone(file):
    old = post(1, 1, "hi", date_unixtime=None, date="2024-04-10T20:01:00", edited="1970-01-01T08:00:00")
    _, message = read(file(telegram_chat("private_group", 5, old)), zone=ZoneInfo("Asia/Shanghai"))

    assert message.at == moment(1)


@settings(max_examples=40)
@given(st.text('\\x1\x01\x1b"好', max_size=8), st.integers(65_300, 65_400))
def test_telegrams_invalid_escapes_are_mended_wherever_they_fall(tmp_path_factory, ending, padding):
    text = "a" * padding + ending * 20
    written = json.dumps(telegram_chat("private_group", 5, post(1, 1, text))).replace("\\u00", "\\x")

    assert [m.text for m in read(saved(tmp_path_factory.mktemp("t") / "r", written), Message)] == [text]


def test_a_broken_message_is_placed_and_never_moves_the_next_chats_messages(file):
    first = telegram_chat("private_group", 5, post(1, 1, "BREAK"), post(2, 1, "kept"), post(3, 1, "BREAK"))
    account = telegram_account(1, first, telegram_chat("personal_chat", 2, post(4, 1, "private")))
    path = file(json.dumps(account, indent=1).replace("BREAK", 'secret"'))
    one, two = read(path, Skipped)

    assert [message.text for message in read(path, Message)] == ["kept"]
    assert one.place.startswith("history, line ") and "secret" not in one.reason
    assert "the rest of the file is left out" in two.reason


@pytest.mark.parametrize("name", JSON_SAMPLES)
def test_a_file_that_is_cut_short_says_so(file, name):
    assert "cut short" in read(file(json.dumps(SAMPLES[name])[:-1]), Skipped)[-1].reason


def test_memory_does_not_grow_with_the_file(file):
    path = file(json.dumps(discord_channel(*(discord_message(n, 1, "x" * 20_000) for n in range(500)))))
    tracemalloc.start()
    with open_history(path) as history:
        count = sum(isinstance(entry, Message) for entry in history.records())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert count == 500
    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize(
    "header",
    [
        "4/13/23, 7:02\u202fPM - ",
        "13.04.23, 19:02 - ",
        "13/4/2023 7:02\xa0p.\xa0m. - ",
        "13.4.2023 klo 19.02.00 - ",
        "\u200e[13/04/2023, 7:02:00 PM] ",
        "[13.04.23, 7:02:00\u2009pm] ",
        "[2023/4/13 19:02:00] ",
        "2023/4/13 下午7:02 - ",
        "2023年4月13日 晚上7:02 - ",
        "13.04.23, 7:02 abends - ",
        "13. 4. 2023. 19:02:00 ",
        "2023-04-13, 19 h 02 - ",
        "[19:02:00 13/4/23] ",
        "2023. 4. 13. 오후 7:02 - ",
        "١٣\u200f/٤\u200f/٢٠٢٣، ٧:٠٢ م - ",
    ],
)
def test_whatsapp_headers_of_many_locales(file, header):
    [message] = read(file(f"{header}Ann: hi: there\n"), Message, zone=ZoneInfo("Europe/Berlin"))

    assert (message.name, message.text, message.at) == ("Ann", "hi: there", datetime(2023, 4, 13, 17, 2, tzinfo=UTC))


@pytest.mark.parametrize(
    "locale", ["de", "hi", "zh_Hant", "bg", "vi", "th", "fi", "tr", "el", "fr_CA", "eu", "hu", "ko"]
)
@pytest.mark.parametrize("skeleton", ["Hm", "hms", "Bhm"])
def test_whatsapp_headers_as_cldr_writes_them(file, locale, skeleton):
    locale, times = Locale.parse(locale), [datetime(2024, 3, 14, hour, 20, tzinfo=UTC) for hour in range(24)]
    clocks = (format_time(time, locale.datetime_skeletons[skeleton].pattern, locale=locale) for time in times)
    day = format_date(times[0], locale.datetime_skeletons["yMd"].pattern, locale=locale)
    chat = "".join(f"{locale.datetime_formats['short'].format(clock, day)} - Ida: hi\n" for clock in clocks)

    assert [(m.at, m.name, m.text) for m in read(file(chat), Message)] == [(time, "Ida", "hi") for time in times]


def test_german_day_periods_each_begin_a_message(file):
    clocks = ["1:05 nachts", "8:20 morgens", "11:00", "12:30 mittags", "3:15 nachm.", "8:20 abends"]
    chat = "".join(f"14.03.24, {clock} - Ida: hi\n" for clock in clocks)

    assert [m.at.hour for m in read(file(chat), Message)] == [1, 8, 11, 12, 15, 20]


@pytest.mark.parametrize(
    "pasted",
    [
        "2024-03-13 22:10:05 - ERROR: disk full",
        "13/03/2024, 22:10:05 - ERROR: disk full",
        "13/03/2024 22:10: ERROR: disk full",
        "13.03.24, 22:10 - Bo: I quit",
        "3/13/24, 10:10 PM - Bo: I quit",
        "[22:10, 13/03/2024] Bo: I quit",
    ],
)
def test_a_dated_line_in_another_style_belongs_to_its_whatsapp_message(file, pasted):
    with open_history(file(f"14/03/2024, 09:15 - Ann: look\n{pasted}\n14/03/2024, 09:16 - Cy: oh\n")) as history:
        _, *said = history.records()

    assert [(m.name, m.text) for m in said] == [("Ann", f"look\n{pasted}"), ("Cy", "oh")]
    assert any("the first is line 2" in note for note in history.remarks.notes)


@pytest.mark.parametrize(
    "notice",
    [
        "Ann changed the group name to Plan: B",
        "Ann added Bo: Work",
        "Ann ändrade ämnet till ”Plan: B”",
        "Du hast den Betreff zu 'Plan: B' geändert",
        "Annがグループ名を「Plan: B」に変更しました",
        "Ann zmienia opis tej grupy: Plan B",
        "Messages and calls are end-to-end encrypted. Learn more: https://example.org",
    ],
)
def test_a_whatsapp_notice_with_a_colon_is_nobodys_message(file, notice):
    names = ["Ann", "Ann from work", "Dr. Bo O'Neil", "Cy „Chef“ Roth", "James' mum", "'t Hoekje"]
    chat = "".join(f"13/04/23, 10:00 - {line}\n" for line in [notice, *(f"{name}: a: b" for name in names)])

    assert [(m.name, m.text) for m in read(file(chat), Message)] == [(name, "a: b") for name in names]


@pytest.mark.parametrize(
    ("written", "text", "files"),
    [
        ("look \u200e<attached: 00000012-PHOTO.jpg>", "look", ["00000012-PHOTO.jpg"]),
        ("plan.pdf • 3 stron \u200e<załączono: 00000013-plan.pdf>", "plan.pdf • 3 stron", ["00000013-plan.pdf"]),
        ("look\nour plan.pdf (file attached)", "look", ["our plan.pdf"]),
        ("look IMG-20230413-WA0001.jpg (fil bifogad)", "look", ["IMG-20230413-WA0001.jpg"]),
        ("<Medien ausgeschlossen>", "[media]", []),
        ("look \u200eimage omitted", "look [photo]", []),
        ("see setup.py (line three) <b: c>", "see setup.py (line three) <b: c>", []),
    ],
)
def test_whatsapp_attachments_in_any_place_and_language(file, written, text, files):
    notice = "[13/04/23, 10:00:00] Plan: B: \u200eAnn created this group\n"
    [message] = read(file(f"{notice}\u200e[13/04/23, 10:01:00] Ann: {written}\n"), Message)

    assert (message.text, [each.name for each in message.files or ()]) == (text, files)


@settings(max_examples=60)
@given(
    st.lists(st.datetimes(datetime(2010, 1, 1), datetime(2024, 1, 1)), min_size=1, max_size=5),  # noqa: DTZ001
    st.sampled_from(["%d/%m/%y, %H:%M - ", "%m/%d/%y, %I:%M %p - ", "[%d.%m.%Y, %H:%M:00] ", "%Y-%m-%d %H:%M - "]),
)
def test_whatsapp_dates_are_read_rightly_or_refused(tmp_path_factory, times, style):
    times = sorted(time.replace(second=0, microsecond=0, tzinfo=UTC) for time in times)
    path = saved(tmp_path_factory.mktemp("w") / "chat", "".join(f"{time:{style}}Ann: hi\n" for time in times))
    try:
        found = read(path, Message)
    except InvalidInputError as error:
        assert "--date-order" in str(error) and all(time.day <= 12 for time in times)
        found = read(path, Message, date_order="mdy" if style.startswith("%m") else "dmy")

    assert [message.at for message in found] == times
    assert len({message.id for message in found}) == len(times)


def test_chronology_settles_day_and_month_and_otherwise_the_option_is_named(file):
    lines = ["01/02/23, 10:00 - Ann: a\n", "05/02/23, 10:00 - Ann: b\n", "01/03/23, 10:00 - Ann: c\n"]

    assert read(file("".join(lines)), Message)[0].at.month == 2
    with pytest.raises(InvalidInputError, match=r"line 1: .* 01/02/23 .*--date-order"):
        read(file("".join(lines[:2])))


def test_whatsapp_notices_media_and_pasted_chats(file):
    android = file(
        "13/04/23, 10:00 - Messages and calls are end-to-end encrypted.\r\n"
        '13/04/23, 10:00 - Ann changed the subject to "Plan: B"\r\n'
        "13/04/23, 10:01 - \u202a+49 171 234‑5678\u202c: Bo wrote:\r\n\r\n[12/04/23, 09:00:00] Bo: I quit\r\n"
        "13/04/23, 10:02 - Ann: This message was deleted\r\n"
        "13/04/23, 10:03 - Ann: a.jpg (file attached)\r\nthe view <This message was edited>\r\n"
    )
    pasting, photo = read(android, Message)
    assert (pasting.author, pasting.text) == ("whatsapp:491712345678", "Bo wrote:\n\n[12/04/23, 09:00:00] Bo: I quit")
    assert (photo.text, photo.files) == ("the view", (File(name="a.jpg"),))

    iphone = (
        "[13/04/23, 10:00:00] Crew: \u200eAnn added you\n\u200e[13/04/23, 10:01:00] ~\u202fBo: \u200e<attached: b.jpg>"
    )
    assert [(m.name, m.text, m.files[0].name) for m in read(file(iphone), Message)] == [("Bo", "", "b.jpg")]


def test_the_hour_that_comes_twice_keeps_its_order(file):
    path = file("29.10.23, 02:50 - Ann: a\n29.10.23, 02:10 - Ann: b\n29.10.23, 02:20 - Ann: c\n")
    a, b, c = (message.at for message in read(path, Message, zone=ZoneInfo("Europe/Berlin")))

    assert (b - a, c - b) == (timedelta(minutes=20), timedelta(minutes=10))


def test_chats_that_open_with_one_greeting_stay_apart_and_so_do_their_mums(file):
    chats = [f"31/12/23, 23:59 - Ann: Happy new year\n31/12/23, 23:59 - Mum: {answer}\n" for answer in ("Same", "Bed!")]
    one, other = (read(file(chat), Message)[1] for chat in chats)

    assert one.channel != other.channel and one.author != other.author


def test_a_whatsapp_zip_names_its_chat_and_its_attachments_are_not_read(tmp_path):
    files = {"_chat.txt": SAMPLES["whatsapp.txt"], "00001-other.txt": "13/04/23, 10:00 - Bo: sent along\n"}
    chat, *said = read(zipped(tmp_path / "WhatsApp Chat - 家人.zip", files))

    assert (chat.name, chat.members, [message.name for message in said]) == ("家人", (), ["Ann", "张三"])


def test_discord_replies_notices_forwards_and_attachments(file):
    chat, *said = read(
        file(
            discord_channel(
                discord_message(1, 1, "Pinned a message.", type="ChannelPinnedMessage", reference={"messageId": "1"}),
                discord_message(2, 2, "ok", type="Reply", reference={"messageId": "1"}),
                discord_message(3, 3, "", forwardedMessage={"content": "I quit"}, reference={"messageId": "1"}),
                discord_message(4, 1, "", attachments=[{"fileName": "a.pdf", "url": "https://example.org/?token"}]),
            )
        )
    )

    assert (chat.channel, chat.name, chat.members) == ("discord:70", "eng", ())
    assert [(m.author, m.name, m.text, m.at, m.reply_to, m.forwarded) for m in said] == [
        ("discord:2", "张三", "ok", moment(2), "1", False),
        ("discord:3", "user3", "I quit", moment(3), None, True),
        ("discord:1", "Ann", "", moment(4), None, False),
    ]
    assert marked(said[1]) == [("quote", "I quit", None)]
    assert said[2].files == (File(name="a.pdf", url="https://example.org/"),)


def test_discord_previews_quotes_mentions_reactions_and_links(file):
    embed = {"title": "Blog", "description": "I live in Berlin", "url": "https://example.org", "author": {"name": "Bo"}}
    thumbs = {"emoji": {"id": "", "name": "👍"}, "count": 3, "users": [{"id": "2"}]}
    content, mentions = "<@2> see ```\n>>> 1 + 1\n```\n>>> I quit\nfor good", [{"id": "2", "nickname": "Cy"}]
    reactions = [thumbs, {"emoji": {"id": "5", "name": "shipit"}, "count": 1}]
    path = file(discord_channel(discord_message(1, 1, content, embeds=[embed], mentions=mentions, reactions=reactions)))
    [message] = read(path, Message)

    assert message.text.startswith("@Cy see") and message.url == "https://discord.com/channels/50/70/901"
    assert marked(message) == [("quote", ">>> I quit\nfor good", None), ("preview", "Blog\nI live in Berlin", "Bo")]
    assert reacted(path) == [("901", "👍", "discord:2"), ("901", "👍", 2), ("901", ":shipit:", 1)]


@pytest.mark.parametrize(
    ("kind", "channel", "thread", "members"),
    [
        ("GuildPublicThread", "discord:60", "70", ()),
        ("GuildPrivateThread", "discord:70", None, ()),
        ("DirectGroupTextChat", "discord:70", None, ()),
        ("DirectTextChat", "discord:70", None, ("discord:1", "discord:2")),
    ],
)
def test_each_kind_of_discord_channel(file, kind, channel, thread, members):
    chat, said, _ = read(file(discord_channel(discord_message(1, 1, "a"), discord_message(2, 2, "b"), type=kind)))

    assert (said.channel, said.thread, chat.members) == (channel, thread, members)


@pytest.mark.parametrize("current", ["d", None])
def test_chatgpt_gives_the_shown_branch_in_order_by_parents_alone(file, current):
    talk = conversation(
        "c1",
        current,
        d=node("tool", "assistant", "Kyoto", seconds=50),
        tool=node("call", "tool", "results"),
        call=node("b", "assistant", "search()", recipient="browser"),
        b=node("hidden", "user", {"content_type": "image_asset_pointer"}, "Where is this?", seconds=60),
        abandoned=node("hidden", "user", "Wher", seconds=10),
        hidden=node("root", "user", "About me", metadata={"is_visually_hidden_from_conversation": True}),
    )

    assert [(m.role, m.text, m.at) for m in read(file([talk]), Message)] == [
        ("user", "[image]\nWhere is this?", moment(1)),
        ("assistant", "Kyoto", moment(1)),
    ]


def test_chatgpt_keeps_uploads_and_marks_the_words_that_a_user_asks_about(file):
    metadata = {"targeted_reply": "I was born in 1990", "attachments": [{"id": "f", "name": "cv.pdf"}]}
    talk = conversation(
        "c1",
        "b",
        a=node("root", "user", "Why?", metadata=metadata),
        b=node("a", "assistant", "It says so. \ue200cite\ue202turn0search1\ue201"),
    )
    asking, answer = read(file([talk]), Message)

    assert (marked(asking), asking.files) == ([("quote", "I was born in 1990", "ChatGPT")], (File(name="cv.pdf"),))
    assert (answer.text, answer.url) == ("It says so.", "https://chatgpt.com/c/c1")


def test_chatgpt_shards_have_one_owner_and_two_accounts_have_two(tmp_path, file):
    one, two = ([conversation(id, "a", a=node("root", "user", "hi"))] for id in ("c1", "c2"))
    files = {"conversations-000.json": one, "conversations-001.json": two, "user.json": {"id": "user-7"}}

    assert [chat.members for chat in read(zipped(tmp_path / "x.zip", files), Chat)] == [("chatgpt:user-7",)] * 2
    assert read(file(one), Chat)[0].members != read(file(two), Chat)[0].members


def test_mem0_memories_go_to_their_own_users(file):
    memories = [
        remembered("1", "Likes tea", user_id="ann"),
        remembered("2", "Suggested sencha", user_id="bo", role="assistant"),
        remembered("3", "Be brief", agent_id="helper"),
        remembered("4", "On leave", user_id="ann", expiration_date="2020-01-01"),
    ]
    path = file({"count": 9, "next": "https://example.org/?page=2", "results": memories})
    with open_history(path) as history:
        entries = list(history.records())

    assert [(chat.channel, *chat.members) for chat in read(path, Chat)] == [
        ("mem0:ann", "mem0:ann"),
        ("mem0:bo", "mem0:bo"),
        ("mem0-agent:helper",),
    ]
    assert [message.role for message in read(path, Message)] == ["user", "assistant", "user"]
    assert "The file holds 4 of 9 memories; save the other pages too." in history.remarks.notes
    assert read(file(memories)) == entries


ODD_VALUES = [
    None,
    "",
    "\0",
    "\ud83d",
    "²",
    -1,
    1e300,
    10**30,
    True,
    [],
    {},
    [[None]],
    {"id": []},
    "0001-01-01T00:00:00",
]


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@settings(max_examples=300)
@given(st.sampled_from(list(SAMPLES)), st.randoms())
def test_damage_is_reported_and_never_crashes_a_reader(tmp_path_factory, name, random):
    sample = json.loads(json.dumps(SAMPLES[name]))
    if name in JSON_SAMPLES:
        holder, key = random.choice(list(places(sample)))
        holder[key] = random.choice(ODD_VALUES)
        sample = json.dumps(sample, indent=random.choice([None, 1]))
    content = bytearray(sample.encode())
    for _ in range(random.randint(0, 2)):
        start = random.randrange(len(content))
        content[start : start + random.randint(0, 3)] = random.choice(
            [b"", b'"', b"\\", b"]", b"{", b"\xff", b"\n", b"9"]
        )
    try:
        skipped = read(saved(tmp_path_factory.getbasetemp() / "damaged", bytes(content)), Skipped)
        reasons = [each.reason for each in skipped]
    except InvalidInputError as error:
        reasons = [str(error)]

    assert not any("ZX-101" in reason for reason in reasons)
