import pytest
from hypothesis import given
from hypothesis import strategies as st

from memroute.text.analysis import analyse
from memroute.text.people import aliases_of, self_introduction
from memroute.text.tokens import split_sentences


@pytest.mark.parametrize(
    ("text", "entity"),
    [
        ("we signed Oakhollow Vets today", "name:oakhollow_vet"),
        ("kicking off project heron", "project:heron"),
        ("the zephyr project is late", "project:zephyr"),
        ("invoice for acme ltd is out", "customer:acm"),
        ("fixed in ops-412, finally", "ticket:ops-412"),
        ("see (OPS-412).", "ticket:ops-412"),
        ("shipping v2.3.1 tonight", "version:2.3.1"),
        ("docs at https://www.example.com/guide?token=1.", "url:example.com/guide"),
        ("ping @kasia about it", "name:kasia"),
        ("代号雪豹，我来牵头", "project:雪豹"),
        ("名字暂定「冷管家」", "name:冷管家"),
        ("鲜邻超市的OPS-9修好了", "customer:鲜邻"),
        ("鲜邻超市的OPS-9修好了", "ticket:ops-9"),
        ("升级到Ｖ２．１了", "version:2.1"),
    ],
)
def test_entities_are_found_as_people_type_them(text, entity):
    assert entity in analyse(text).terms


@pytest.mark.parametrize("text", ["The printer works again.", "Thanks! See you on Monday.", "this project is late"])
def test_ordinary_words_are_no_names(text):
    assert not [term for term in analyse(text).terms if ":" in term]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("bought", "buying"),
        ("José", "jose"),
        ("11,500", "11500"),
        ("问一下张三", "张三在吗"),
        ("Привет", "привет"),
        ("東京に行く", "東京"),
    ],
)
def test_spellings_of_one_word_share_a_term(one, other):
    assert set(analyse(one).terms) & set(analyse(other).terms)


def test_a_name_gives_its_parts_and_customary_nicknames():
    assert {"tobias berg", "tobias", "berg", "tobi"} <= aliases_of("Tobias Berg")
    assert {"王德川", "德川", "老王", "王总"} <= aliases_of("王德川")
    assert "明明" not in aliases_of("王明")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("hi all, call me Dez.", "dez"),
        ("叫我小鹿就行", "小鹿"),
        ("call me tomorrow", None),
        ("call me when it lands", None),
    ],
)
def test_an_introduction_is_told_from_a_request(text, name):
    assert self_introduction(text) == name


def test_sentences_survive_titles_decimals_and_lists():
    text = "Ask Dr. Wu. It costs 3.5 now! 好的。真的？\n1. one\n2. two"

    assert split_sentences(text) == ["Ask Dr. Wu.", "It costs 3.5 now!", "好的。", "真的？", "1. one", "2. two"]


@given(st.text())
def test_any_text_gives_storable_terms_and_whole_sentences(text):
    assert all(term and term.split() == [term] and "\0" not in term for term in analyse(text).terms)
    assert "".join("".join(split_sentences(text)).split()) == "".join(text.split())
