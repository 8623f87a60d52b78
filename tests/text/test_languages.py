"""Matching across languages, scripts and spellings, on words alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute import Memory
from memroute.text import languages
from memroute.text.analysis import analyse
from tests.support.chat import ask, at, room, said, workspace

ANN, BOB, MAY, WILL = "slack:ann", "slack:bob", "slack:may", "slack:will"
ENG, ASK = "slack:eng", "slack:ask"
OTHER_TALK = [
    "The lift smells of soup again.",
    "Parking is closed on Friday.",
    "周五下午团建去爬山",
    "新来的同事坐窗边",
]


async def best(memory, question, *messages):
    """The text of the messages that a small budget loads."""
    others = [said(ENG, BOB, text, at(days=number + 1)) for number, text in enumerate(OTHER_TALK)]
    await memory.ingest([*workspace([ANN, BOB, MAY, WILL], ENG, ASK), *messages, *others])
    return [item.text for item in (await ask(memory, ASK, BOB, question, at=at(days=90), budget=45)).items]


@pytest.mark.parametrize(
    ("message", "question"),
    [
        ("The invoice export times out", "发票导出超时修好了吗？"),
        ("The invoice export times out", "發票導出超時修好了嗎？"),
        ("发票导出一直超时", "is the invoice export timeout fixed?"),
        ("The invoice export times out", "invioce exprot timout"),
        ("We moved the dashboards to Grafana", "grafna dashbords?"),
        ("The warehosue floods when it rains", "what happened to the warehouse?"),
        ("发票已经寄出", "發票"),
        ("發票已經寄出", "发票"),
        ("예산은 삼천만 원입니다", "예산"),
        ("Бюджета хватит до осени", "бюджет?"),
        ("Die Rechnungen liegen im Schrank", "Wo ist die Rechnung?"),
    ],
)
async def test_a_question_finds_its_message_in_another_language_or_spelling(memory, message, question):
    assert message in await best(memory, question, said(ENG, ANN, message))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("他們看著", "看着"),
        ("돈이", "돈"),
        ("API는", "api"),
        ("회의실에서", "회의실"),
        ("ёлка", "елки"),
        ("προϋπολογισμός", "ΠΡΟΥΠΟΛΟΓΙΣΜΟΥ"),
        ("الميزانية", "مِيزانية"),
        ("והתקציב", "תקציב"),
        ("किताबें", "किताब"),
        ("Łódź", "lodz"),
        ("Straße", "strasse"),
    ],
)
def test_forms_of_one_word_share_a_term(one, other):
    assert set(analyse(one).terms) & set(analyse(other).terms)


@given(st.text(st.characters(min_codepoint=0x4E00, max_codepoint=0x9FFF), max_size=30))
def test_tokens_keep_the_characters_as_written(text):
    assert "".join(token.text for token in analyse(text).tokens) == text


@pytest.mark.parametrize(
    ("text", "is_english"),
    [
        ("sudo apt-get install libfoo-dev", True),
        ("Ask 王明 about the contract for the new office", True),
        ("café at noon, José?", True),
        ("iOS 审核被拒了", False),
        ("La factura de este mes llegó con un error", False),
        ("Привет, как дела?", False),
    ],
)
def test_english_is_told_from_other_languages(text, is_english):
    assert languages.is_english(text) == is_english


@pytest.mark.parametrize(
    ("name", "question"),
    [
        ("May", "what did May say?"),
        ("May", "what did may say?"),
        ("Will", "what did Will say?"),
        ("Will Turner", "any news from Will?"),
        ("彭雨晴", "what did Peng Yuqing say?"),
        ("Yuqing Peng", "彭雨晴说了什么？"),
        ("陳大為", "陈大为说了什么？"),
        ("José", "what did Jose say?"),
    ],
)
async def test_a_person_is_found_by_any_form_of_their_name(memory, name, question):
    message = said(ENG, MAY, "The venue holds eighty.", name=name)

    assert message["text"] in await best(memory, question, message)


@pytest.mark.parametrize("text", ["Will it rain?", "May I come in?", "due in May", "on 3 May", "it will work"])
def test_will_and_may_as_words_name_nobody(text):
    assert not {"name:will", "name:may"} & set(analyse(text).terms)


async def test_a_mention_of_will_is_found(memory):
    messages = said(ENG, WILL, "Morning.", at(days=-9)), said(ENG, ANN, "Will took the projector home.")

    assert messages[1]["text"] in await best(memory, "what about Will?", *messages)


@pytest.mark.parametrize("question", ["grafna?", "发票呢？", "what about the invoice?", "what did Quillon say?"])
async def test_hidden_words_and_names_are_no_corrections_or_translations(tmp_path, question):
    async def explained(folder, hidden):
        late = room("slack:late", ANN, at=at(days=-9)), {"type": "join", "channel": "slack:late", "person": BOB}
        async with Memory(tmp_path / folder) as memory:
            await memory.ingest([*workspace([ANN, BOB], ENG), room(ASK, BOB), late[0], late[1] | {"at": at(days=-1)}])
            await memory.ingest([*hidden, said(ENG, ANN, "The bill for the graph tool came.", id="bill")])
            context = await ask(memory, ASK, BOB, question, at=at(days=1))
            return context.text, (await memory.explain(context.decision)).entities

    hidden = [said("slack:late", ANN, "Grafana invoice 发票 账单", at(days=-2), name="Quillon")]

    assert await explained("mixed", hidden) == await explained("alone", [])
