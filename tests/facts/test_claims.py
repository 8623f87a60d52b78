from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memroute.clock import DAY, to_micros
from memroute.facts.claims import Claim, Verdict, compare, is_retraction, read_claims, retracts, stated_claim
from memroute.text.analysis import analyse

ZONE = ZoneInfo("UTC")
MARCH = to_micros(datetime(2026, 3, 10, tzinfo=UTC))
JULY = to_micros(datetime(2026, 7, 10, tzinfo=UTC))


def read(text, at=JULY, earlier=()):
    return read_claims(text, analyse(text), at, ZONE, earlier)


def judge(old, new, *, same_author=True, same_topic=False):
    found = {compare(a, b, same_author=same_author, same_topic=same_topic) for a in old for b in new}
    return found - {Verdict.UNRELATED}


def verdicts(first, second, earlier=(), **circumstances):
    old = read(first, MARCH)
    assert old, "the first message must make a claim"
    return judge(old, read(second, JULY, earlier), **circumstances)


def pairs(listing):
    return [tuple(line.strip().split(" | ")) for line in listing.strip().splitlines()]


CHANGED = """
    华信项目的预算是50万 | 华信项目的预算改成30万了
    恒达案预算50万 | 恒达案预算30万
    恒达案由张律师负责 | 恒达案转给李律师了
    恒达案转给李律师了 | 恒达案现在由王律师负责
    负责人从张律师换成李律师 | 王律师接替李律师负责这个案子
    恒达的合同用V2 | 合同V3取代V2
    合同V2已发给客户 | 合同V3已发出，V2作废
    我住在上海 | 我上个月搬到杭州了
    滨江工地15号浇筑 | 连着下雨，滨江浇筑推到22号
    合唱团每周二排练 | 下个月起合唱团排练改周四
    城东店的消防许可还在审批 | 城东店消防许可下来了！
    豆豆的泼尼松每天5毫克 | 医生让豆豆的泼尼松减到2.5毫克
    我在北辰小学上班 | 跳槽到育才中学了，离家近多了
    我手机号13800138000 | 换号啦，新号码13912345678，惠存
    晚接费25块 | 家长手册更新了，重点：不带坚果，衣物写名字，晚接费40块
    早餐供应到10点 | 早餐延长到10点半，房卡套记得改
    Acme's budget is 500k | Acme cut the budget to 300k
    Zhang leads the Acme case | Li is taking over the Acme case from Zhang
    Li is taking over the Acme case from Zhang | The Acme case has passed to Wang
    We are working from contract V2 | Contract V3 replaces V2
    I live in Shanghai | I moved to Hangzhou last month
    concrete pour for the Alder St job is on the 14th | rain all week so the Alder pour is pushed to the 21st
    Marek is our site foreman | Marek's off to the Leeds job. Siobhan is the new foreman
    the Hartley permit is still under review | Hartley permit approved!! 🎉
    wifi password is sunflower22 | new wifi pw: Marigold99
    the Linden listing is at $615k | sellers finally agreed to drop Linden to $589k
    five years at Brightwell Dental today, got a mug | day 3 at Oakfield Vets and I've been bitten twice
    grandpa takes 10 units of insulin at night | back from the clinic. insulin is 14 units at night
    breakfast is served until 10 | breakfast runs until 10:30 now, update the room cards
    our linen service is CrispCo | don't call them, we changed linen to Whitewater Laundry back in March
    fwiw Odalys is in charge of the greenhouse | greenhouse belongs to Bram as of this week
    retreat is at Lake Tahoe | scrapped Tahoe, too pricey. retreat is happening in Mendocino
"""
STANDING = """
    华信的预算是50万 | 恒达的预算改成30万
    一号线日产能3000件 | 二号线日产能提到4500件了
    302的房租是3500 | 302押金改成7000
    套餐588 | 套餐配酒现在是388
    订单系统端口8080 | 库存系统端口改成9090了
    年会预算40万 | 年会预算已经用了12万
    汇演定在6月5日 | 汇演改到6月12日会不会好点
    早会7点半 | 早会改8点了？
    译稿周五交 | 译稿要是来不及就周一交
    普拉提是9点 | 普拉提没改到11点，别听他们瞎传
    诊所下午6点关门 | 本周五诊所1点关门，下周恢复
    鲜邻首批62家门店 | 鲜邻又加了15家门店
    每班最多24人 | 我刚来的时候每班35人
    年卡2680 | 我宣布年卡改成9块[狗头]
    我住在西安 | 我弟搬到成都了
    我对花生过敏 | 我对海鲜过敏
    Acme's budget is 500k | Globex's budget is now 300k
    Q1 sales target is 200k | Q2 sales target is 260k
    oven 1 runs at 220 | oven 2 is now at 180
    rent on unit 4B is $1,450 | deposit on unit 4B is now $2,000
    tasting menu is £85 | wine pairing for the tasting menu is now £55
    Kessler order is 400 units | Kessler paid, and the Dunmore order is now 650 units
    standup is at 9:15 | because of the standup, retro moved to 11:00
    Zhang owns billing | Li took over search from Zhang
    the recital is June 5 | any chance the recital moves to June 12
    the recital is June 5 | I'd rather we moved the recital to June 12
    Pilates is at 9am | we are not moving Pilates to 11am, stop asking
    the clinic closes at 6pm | clinic closes at 1pm this Friday only
    a day pass is £12 | a day pass is now £9000 and your firstborn
    max class size is 24 | when I started, class size was 35
    our supplier is Gransden Mill | our supplier is useless now
    I live in Leeds | my brother moved to Bristol
    I'm allergic to peanuts | I'm allergic to shellfish now
"""


@pytest.mark.parametrize(("first", "second"), pairs(CHANGED))
def test_a_change_replaces_the_earlier_value(first, second):
    assert Verdict.REPLACES in verdicts(first, second)


@pytest.mark.parametrize(("first", "second"), pairs(STANDING))
@pytest.mark.parametrize("same_topic", [False, True])
def test_a_standing_value_is_not_replaced(first, second, same_topic):
    assert Verdict.REPLACES not in verdicts(first, second, same_topic=same_topic)


@pytest.mark.parametrize(
    ("first", "second"),
    pairs("""
    Acme's budget is 500k | Acme's budget is 50万
    Acme's budget is 500k | Acme's budget is still 500,000, not 300k
    the lease is 2 years | the lease is 24 months
    华信的预算是两万五 | 华信的预算是25000
    例会是下午3点 | 例会是15:00
    """),
)
def test_one_value_written_differently_confirms(first, second):
    assert verdicts(first, second) == {Verdict.CONFIRMS}


@pytest.mark.parametrize(
    ("first", "second"),
    pairs("""
    Acme's budget is 500k | apparently Acme's budget is now 300k
    Acme's budget is 500k | the budget is now 300k
    华信的预算是50万 | 听说华信的预算改成30万了
    Hollis handles the Meridian account | Tamsin handles the Meridian account
    I live in Leeds | I live in Headingley
    I live in Leeds | I moved to Bristol in 2019
    """),
)
def test_an_unsure_change_hides_nothing(first, second):
    assert verdicts(first, second) == {Verdict.MAY_REPLACE}


@pytest.mark.parametrize(
    ("first", "second"), [("my shift is at 7am", "my shift is now at 3pm"), ("我住在西安", "我搬到成都了")]
)
def test_only_its_speaker_changes_a_personal_fact(first, second):
    assert verdicts(first, second) == {Verdict.REPLACES}
    assert verdicts(first, second, same_author=False) == set()


@pytest.mark.parametrize(
    ("first", "lead_in", "second"),
    [
        ("the Ashby grant report is due Sept 30", "about the Ashby grant report", "it's due Oct 15 now"),
        ("结题报告9月30日交", "说下结题报告", "延到10月15日了"),
    ],
)
def test_a_sentence_without_a_subject_cites_the_message_that_gave_it_one(first, lead_in, second):
    (claim,) = read(second, earlier=["ok", lead_in])

    assert claim.inferred
    assert claim.leaned_on == (1,)
    assert judge(read(first, MARCH), [claim]) == {Verdict.REPLACES}
    assert Verdict.REPLACES not in judge(read(first, MARCH), read(second))


@pytest.mark.parametrize("text", ["I moved to Hangzhou last month", "我上个月搬到杭州了", "我六月搬到了杭州"])
def test_a_move_is_dated_from_when_it_happened(text):
    (claim,) = read(text)

    assert claim.held_from == to_micros(datetime(2026, 6, 1, tzinfo=UTC))


def test_a_date_that_is_given_up_does_not_date_the_change():
    (claim,) = read("the Ashby audit moved from July 2 to August 4")

    assert (claim.value, claim.held_from) == ("August 4", JULY)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("华信项目的预算是50万", [("华信项目", "预算", "50万", None)]),
        ("Priya owns checkout", [("checkout", "owner", "Priya", "owns")]),
        ("对账系统归何立群管", [("对账系统", "owner", "何立群", "owns")]),
        ("I'm taking over billing", [("billing", "owner", "", "owns")]),
        ("Checkout depends on the payment gateway", [("Checkout", "depends on", "payment gateway", "depends_on")]),
        ("结算服务依赖支付网关", [("结算服务", "depends on", "支付网关", "depends_on")]),
        ("Mia is on the payments team", [("Mia", "member of", "payments team", "member_of")]),
        ("小王是支付组的成员", [("小王", "member of", "支付组", "member_of")]),
        ("I'm a backend engineer", [("", "role", "backend engineer", None)]),
        ("我是产品经理", [("", "role", "产品经理", None)]),
        ("I prefer short answers", [("", "prefers", "short answers", None)]),
        ("I'm not allergic to cats", []),
        ("Checkout doesn't depend on the payment gateway", []),
        ("thanks, that worked!", []),
    ],
)
def test_subject_attribute_and_value_read_as_written(text, expected):
    assert [(claim.subject, claim.attribute, claim.value, claim.relation) for claim in read(text)] == expected


@pytest.mark.parametrize(
    ("text", "values"),
    [("I'm allergic to peanuts and shellfish", ["peanuts", "shellfish"]), ("我对花生和芒果过敏", ["花生", "芒果"])],
)
def test_allergies_are_several_and_lasting(text, values):
    claims = read(text)

    assert [claim.value for claim in claims] == values
    assert all(claim.about_speaker and claim.many and claim.lasting for claim in claims)


def test_the_span_is_the_sentence_of_the_claim():
    text = "大家早！华信的预算是５０万。中午吃什么？"
    (claim,) = read(text)

    assert text[slice(*claim.span)] == "华信的预算是５０万。"


@pytest.mark.parametrize(
    ("said", "stated"),
    [
        ("Acme's budget is 500k", ("Acme", "budget", "300k")),
        ("恒达案由张律师负责", ("恒达案", "负责人", "李律师")),
        ("Zhang leads the Acme case", ("Acme case", "lead", "Li")),
        ("I live in Shanghai", ("me", "city", "Hangzhou")),
    ],
)
def test_an_explicit_statement_replaces_one_from_chat(said, stated):
    assert judge(read(said, MARCH), [stated_claim(*stated, JULY, ZONE)]) == {Verdict.REPLACES}


@pytest.mark.parametrize("name", ["Acme", "Project Heron", "Globex"])
@pytest.mark.parametrize("wording", ["{} budget is now 300k", "The {} budget changed to 300k."])
def test_a_plain_change_is_sure_whoever_makes_it(name, wording):
    first, second = read(f"The {name} budget is 500k.", MARCH), read(wording.format(name), JULY - DAY)
    third = [stated_claim(name, "budget", "280000", JULY, ZONE)]

    assert judge(first, second, same_author=False) == judge(second, third, same_author=False) == {Verdict.REPLACES}


def test_chat_replaces_an_explicit_statement():
    old = stated_claim("Acme", "budget", "500k", MARCH, ZONE)

    assert judge([old], read("Acme's budget is now 300k")) == {Verdict.REPLACES}


def test_explicit_statements_conflict_by_subject_and_attribute_alone():
    old = [stated_claim("Acme", "deadline", "when it's ready", MARCH, ZONE)]

    assert judge(old, [stated_claim("acme", "due date", "May 9", JULY, ZONE)]) == {Verdict.REPLACES}
    assert judge(old, [stated_claim("Acme", "mood", "tense", JULY, ZONE)]) == set()
    assert judge(old, [stated_claim("Acme Labs", "deadline", "May 9", JULY, ZONE)]) == set()


@pytest.mark.parametrize("text", ["that move was wrong", "搬家那条说错了"])
def test_a_retraction_finds_the_claim_that_it_names(text):
    (move,), (budget,) = read("I moved to Hangzhou last month"), read("Acme's budget is now 300k")

    assert is_retraction(text)
    assert retracts(text, move, adjacent=False)
    assert not retracts(text, budget, adjacent=True)


@pytest.mark.parametrize("text", ["scratch that", "说错了", "不好意思，看错了"])
def test_a_bare_retraction_reaches_only_the_previous_message(text):
    (budget,) = read("Acme's budget is now 300k")

    assert is_retraction(text)
    assert retracts(text, budget, adjacent=True)
    assert not retracts(text, budget, adjacent=False)


@pytest.mark.parametrize(
    "text", ["was that wrong?", "don't ignore that", "我没说错", "是不是说错了", "if I was wrong, tell me"]
)
def test_asking_or_denying_retracts_nothing(text):
    assert not is_retraction(text)


@pytest.mark.parametrize(
    ("first", "second", "values"),
    [
        (
            "the lobby's getting terrazzo",
            "client balked, lobby floor will be polished concrete",
            ("terrazzo", "concrete"),
        ),
        ("spare fuses are in the top drawer", "spare fuses are in the toolbox from now on", ("drawer", "toolbox")),
        ("本月例汤冬瓜排骨", "小黑板改好了，例汤番茄牛腩", ("冬瓜", "牛腩")),
    ],
)
def test_a_value_needs_no_pattern_but_then_stays_off_cards(first, second, values):
    (old,), (new,) = (
        [claim for claim in read(text, at) if value in claim.value]
        for text, at, value in zip((first, second), (MARCH, JULY), values, strict=True)
    )

    assert judge([old], [new]) == {Verdict.REPLACES}
    assert not old.definite
    assert not new.definite


@pytest.mark.parametrize(
    ("first", "second"),
    pairs("""
    Noor can open the safe | Pavel can open the safe
    童童对鸡蛋过敏 | 童童对花粉过敏
    """),
)
def test_skills_and_allergies_add_up(first, second):
    assert verdicts(first, second) == set()


@pytest.mark.parametrize(
    "text", ["I'm heading into windows to see if it pulls there, brb", "day 1 at Thornby went great."]
)
def test_a_passing_remark_reaches_no_card(text):
    assert not any(claim.definite or claim.relation for claim in read(text))


def test_a_correction_restores_the_value_that_it_repeats():
    wrong = "Nakamura delivery is now Oct 10"
    correction = read("ignore that, still Oct 3", earlier=[wrong])

    assert judge(read(wrong, JULY - DAY), correction, same_topic=True) == {Verdict.REPLACES}
    assert judge(read("Nakamura delivery is Oct 3", MARCH), correction) == {Verdict.CONFIRMS}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("thanks all, i know it was a long meeting and you have a lot on your minds. The Acme budget is 500k.", "500k"),
        ("no idea why it does that, did you try a reboot? anyway I'm allergic to sesame", "sesame"),
        ("not sure what you mean by that, can you paste the error somewhere? Priya owns checkout.", "Priya"),
    ],
)
def test_a_plain_statement_is_read_amid_mere_talk(text, value):
    assert [claim.value for claim in read(text) if claim.definite] == [value]


def test_a_claim_stored_without_a_gist_can_still_be_replaced():
    stored = [replace(claim, gist=(), manner=("state", "near we")) for claim in read("linen is from CrispCo", MARCH)]

    assert judge(stored, read("we switched the linen to Whitewater")) == {Verdict.REPLACES}


def test_a_huge_message_gives_few_and_small_claims():
    claims = read(" ".join(f"Site{number} budget is {number}k." for number in range(1, 3000)))

    assert 0 < len(claims) <= 12
    assert max(len(claim.to_json()) for claim in claims) < 1000


PIECES = [piece for line in (CHANGED + STANDING).splitlines() for piece in line.split()]
PIECES += ["$", "1,200.50", "0", "İ", "十", "万", "点", "号", ":", "→", ",", "?", "\n", "《", "v", "@", "'s", "\x00"]
TEXTS = st.builds(
    str.join, st.sampled_from([" ", ""]), st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12)
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXTS, TEXTS)
def test_any_text_gives_claims_that_survive_storage_and_never_replace_themselves(first, second):
    claims = [*read(first), *read(second, earlier=[first]), stated_claim(first, "budget", second, JULY, ZONE)]

    for claim in claims:
        assert Claim.from_json(claim.to_json()) == claim
        assert judge([claim], [claim]) <= {Verdict.CONFIRMS}
        assert all(set(claim.keys) & set(other.keys) for other in claims if judge([claim], [other]))
