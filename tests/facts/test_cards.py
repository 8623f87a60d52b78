import pytest

from tests.support.chat import said
from tests.support.facts_chat import ANN, AS_BOB, BOB, CAT, GENERAL, LEGAL, NEW_BUDGET, OLD_BUDGET, SALES, on, values

RELATIONS = {
    "payment gateway": (
        [
            "Checkout depends on the payment gateway.",
            "Storefront depends on checkout.",
            "Dana owns Storefront.",
            "The payment gateway depends on Vault.",
        ],
        ["Checkout", "Storefront", "Dana"],
    ),
    "支付网关": (
        ["结算服务依赖支付网关", "商城依赖结算服务", "商城由小王负责", "支付网关依赖密钥服务"],
        ["结算服务", "商城", "小王"],
    ),
}


async def test_a_card_has_facts_versions_aliases_and_places(team):
    await team.ingest(
        [
            {"type": "entity", "name": "Acme", "kind": "customer", "aliases": ["艾克米"]},
            OLD_BUDGET,
            NEW_BUDGET,
            said(SALES, CAT, "Had lunch with Acme, nice people.", on("06-12")),
            said(GENERAL, CAT, "The Borealis budget is 70k.", on("06-13")),
        ]
    )

    card = await team.card("艾克米", **AS_BOB)
    assert (card.name, card.kind, card.aliases) == ("Acme", "customer", ["艾克米"])
    assert (values(card.facts), values(card.versions)) == (["300k"], ["500k"])
    assert [(place.channel, place.messages) for place in card.discussed_in] == [(SALES, 2), (LEGAL, 1)]
    assert values((await team.card("Acme", as_of=on("04-01"))).facts) == ["500k"]
    assert [(each.name, each.facts) for each in await team.known_entities()] == [("Borealis", 1), ("Acme", 1)]


async def test_a_persons_card_joins_what_they_and_others_said(team):
    await team.ingest([said(SALES, ANN, "I live in Shanghai.", name="Ann Lee"), said(SALES, BOB, "Ann owns Quillon.")])

    card = await team.card("ann", **AS_BOB)
    assert (card.name, card.kind) == ("Ann Lee", "person")
    assert {(fact.subject, fact.value) for fact in card.facts} == {("Ann Lee", "Shanghai"), ("Quillon", "Ann")}


@pytest.mark.parametrize("name", RELATIONS)
async def test_a_change_reaches_dependants_and_their_owners_over_several_hops(team, name):
    texts, expected = RELATIONS[name]
    await team.ingest([said(SALES, ANN, text, on(f"03-0{n}")) for n, text in enumerate(texts, 1)])

    graph = await team.graph(name, **AS_BOB)
    assert [each.name for each in graph.affected] == expected
    assert [edge.relation for edge in graph.affected[-1].path] == ["depends_on", "depends_on", "owns"]
    assert all(edge.sources for edge in graph.edges)
    assert [each.name for each in (await team.graph(name, hops=1)).affected] == expected[:1]


async def test_the_graph_follows_a_change_of_owner_and_reaches_a_teams_members(team):
    await team.remember("Checkout", "owner", "Dana", channel=SALES)
    await team.remember("Checkout", "owner", "Payments", channel=SALES)
    await team.remember("Eli", "member of", "Payments", channel=SALES)
    await team.remember("Payments", "depends on", "Checkout", channel=SALES)

    assert [each.name for each in (await team.graph("Checkout")).affected] == ["Payments", "Eli"]


async def test_co_occurrence_is_marked_as_inferred_and_affects_nobody(team):
    texts = ["Talked about Quillon and Borealis today.", "More on Quillon, with Borealis in mind."]
    await team.ingest([said(SALES, author, text) for author, text in zip([ANN, BOB], texts, strict=True)])

    graph = await team.graph("Quillon")
    assert [(edge.relation, edge.target, edge.inferred) for edge in graph.edges] == [
        ("mentioned_with", "Borealis", True)
    ]
    assert graph.affected == []


async def test_a_card_without_facts_gives_who_talks_of_it_where_and_what_was_said_last(team):
    texts = ["my xorg crashes at login", "try reinstalling Xorg then", "is Xorg still on the image"]
    places = zip(texts, [SALES, SALES, LEGAL], [ANN, BOB, BOB], strict=True)
    await team.ingest([said(where, who, text, on(f"03-0{n}")) for n, (text, where, who) in enumerate(places, 1)])

    card = await team.card("xorg")
    assert (card.name, card.facts, card.conversations[0].text) == ("Xorg", [], texts[-1])
    assert [(each.name, each.messages) for each in card.discussed_by] == [("Bob", 2), ("Ann", 1)]
    assert [place.channel for place in card.discussed_in] == [SALES, LEGAL]


async def test_entities_are_whole_names_and_no_ordinary_words(team):
    talk = [
        "FYI the Release is waiting for Odalys on Quillon",
        "ask Brandt about gnome, it is Broken",
        "雨晴在心怡咖啡馆等我们，注意安全",
        "put XXXX before EndSection",
        "先去王姐家，再去XX影像中心",
    ]
    people = [(ANN, "Odalys Brandt"), (BOB, "craig_gnome"), (CAT, "彭雨晴")]
    await team.ingest([said(SALES, who, text, name=name) for who, name in people for text in talk])

    assert {each.name for each in await team.known_entities()} == {"Odalys Brandt", "彭雨晴", "Quillon", "心怡咖啡馆"}
    assert [(await team.card(name)).kind for name in ("brandt", "雨晴", "gnome")] == ["person", "person", "name"]
