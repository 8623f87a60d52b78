import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.compaction.details import dropped_details
from memroute.compaction.keypoints import KINDS, KeyPoint, SourceMessage, pick_keypoints


def chat(*texts):
    """Two people in turn."""
    return [SourceMessage(key, ("Bo", "Ann")[key % 2], text, False, key - 1) for key, text in enumerate(texts, 1)]


def kept(*texts):
    return [point.text for point in pick_keypoints(chat(*texts))]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("The door code for Project X is 4711.", "number"),
        ("We decided to use Postgres.", "decision"),
        ("I'll send the contract to Acme.", "commitment"),
        ("The launch is on Friday.", "date"),
        ("I am allergic to peanuts.", "fact"),
        ("Who has the key to the server room?", "question"),
        ("雪豹项目的门禁码是4711。", "number"),
        ("我们决定改用新的供应商。", "decision"),
        ("合同我来发给客户", "commitment"),
        ("发布会在下周五", "date"),
        ("我对花生过敏", "fact"),
        ("谁有机房的钥匙？", "question"),
    ],
)
def test_a_lone_statement_is_kept_whole(text, kind):
    assert pick_keypoints(chat(text)) == [KeyPoint(text, 1, (1,), kind)]


@pytest.mark.parametrize(
    "texts",
    [
        (),
        ("", " \n"),
        ("Hey Bo! How are you?", "Good, thanks Ann!", "That's awesome, so glad to hear it.", "lol", "+1", "👍"),
        ("Have a nice weekend!", "see you tomorrow", "周末愉快"),
        ("早上好", "哈哈哈", "好的，谢谢！", "收到", "辛苦了"),
    ],
)
def test_chatter_keeps_nothing(texts):
    assert kept(*texts) == []


def test_pleasantries_around_a_fact_are_dropped():
    assert kept("Thanks so much! By the way, I moved to Lisbon in March. Hope you are well!") == [
        "I moved to Lisbon in March."
    ]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("When does Atlas ship?", "Friday"),
        ("Do we need more seats for the workshop?", "yes, 40"),
        ("Can we ship Atlas on Friday?", "No."),
        ("Can you review the Atlas contract?", "Yes, I can."),
        ("雪豹什么时候上线", "周五"),
        ("雪豹周五能上线吗？", "不行"),
    ],
)
def test_a_short_answer_brings_its_question(question, answer):
    points = pick_keypoints(chat(question, answer))

    assert [(point.text, point.message, point.sources) for point in points] == [
        (question, 1, (1,)),
        (answer, 2, (2, 1)),
    ]


def test_an_answer_finds_its_question_past_other_messages():
    block = [*chat("When does Atlas ship?", "lol"), SourceMessage(3, "Cy", "Friday", False, 1)]

    assert pick_keypoints(block)[-1] == KeyPoint("Friday", 3, (3, 1), "date")


@pytest.mark.parametrize(
    "text",
    [
        "If it all goes well, we ship Atlas to Acme on May 9.",
        "After all of that is over, we ship Atlas to Acme on May 9.",
        "We ship Atlas to Acme on May 9, and we do so only if you are fine with it.",
        "It is not as you were told, we owe Acme 4,000 for Atlas.",
        "We ship Atlas to Acme on May 9. Unless you say so.",
        "We ship Atlas to Acme on May 9. Just kidding!",
        "Do not do this:\n- ship Atlas to Acme on May 9",
        "如果没问题，雪豹5月9号上线。",
        "雪豹5月9号上线。除非你说不。",
    ],
)
def test_a_statement_keeps_its_negation_or_condition(text):
    assert kept(text) == [text]


def test_a_long_block_is_thinned_however_dense():
    texts = [f"Our warehouse in Leeds shipped {number} pallets to Acme." for number in range(100, 400)]

    assert 0.15 < sum(map(len, kept(*texts))) / sum(map(len, texts)) < 0.75


def test_a_repeated_statement_is_kept_once():
    assert kept("The door code is 4711.", "ok", "The door code is 4711.") == ["The door code is 4711."]


def test_a_person_outweighs_the_bot():
    text = "Tomatoes need full sunlight and regular watering."

    assert pick_keypoints([SourceMessage(1, "Ann", text, False, 0)])
    assert not pick_keypoints([SourceMessage(1, "Bot", text, True, 0)])


PIECES = [
    "we ship Atlas",
    "yes",
    "not",
    "if",
    "40",
    "Friday",
    "雪豹上线",
    "吗",
    ", ",
    ". ",
    "? ",
    "。",
    "\n",
    " - ",
    ":",
]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.lists(st.sampled_from(PIECES) | st.text(max_size=4)), st.integers(0, 6)), max_size=5))
def test_every_point_quotes_its_message_and_cites_only_the_block(messages):
    block = [
        SourceMessage(key, f"P{key % 2}", "".join(parts), False, to) for key, (parts, to) in enumerate(messages, 1)
    ]

    points = pick_keypoints(block)

    for point in points:
        assert point.text.strip()
        assert point.text in block[point.message - 1].text
        assert point.sources[0] == point.message
        assert set(point.sources) <= {other.message for other in points}
        assert point.kind in KINDS


@pytest.mark.parametrize(
    ("text", "points", "dropped"),
    [
        ("Ask Priya for 40 seats by Friday.", "400 seats", ["Priya", "40", "Friday"]),
        ("We paid Acme 4,300 on May 9.", "acme got 4300 on the 9th of May", []),
        ("Two boxes came in June. June!", "", ["Two", "June"]),
        ("赵启鹏说预算三万，周五给老陈", "预算三万", ["赵启鹏", "老陈", "周五"]),
        ("see paste.example.org/48213 for sda1 in u07ab3, it has 40GB", "", ["40"]),
        ("We start at 9am-5pm in Q3", "", ["9", "5", "Q3"]),
        ("张三负责，房间１２", "问一下张三，房间12", []),
    ],
)
def test_dropped_details_are_the_names_numbers_and_dates_not_kept(text, points, dropped):
    assert dropped_details(text, points) == dropped


def test_a_conversations_question_and_outcome_come_before_logs_and_mentions():
    question, answer = "how do I get the sound working on this laptop", "turn up the master channel in the mixer"
    block = chat(
        question,
        "cc @Zhang @Okonkwo",
        "[ 12.881273] snd_hda_intel 0000:00:1f.3: azx_get_response timeout 0x20170503",
        answer,
        "that worked, thanks",
    )
    pasted = SourceMessage(6, "Bo (pasted code)", "options snd-hda-intel model=dell-m6 probe=8", False, 5, True)

    assert [point.text for point in pick_keypoints([*block, pasted])][:2] == [question, answer]
    assert not any("snd" in point.text or "@" in point.text for point in pick_keypoints([*block, pasted]))
