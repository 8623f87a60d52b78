import pytest

from memroute import NotFoundError
from tests.support.chat import ask, at, room, said, workspace
from tests.support.command_line import run, run_json

ZHANG, LI, WANG = "slack:zhang", "slack:li", "slack:wang"
ROOM = "slack:dev"
TEAM = workspace([ZHANG, LI, WANG], ROOM)

# Who speaks, and whether about the architecture (A) or the deployment (D).
ENGLISH = {
    "names": {ZHANG: "Zhang San", LI: "Li Si", WANG: "Wang Wu"},
    "lines": [
        (ZHANG, "A", "Should we split the order service into microservices, or keep the monolith architecture?"),
        (LI, "D", "Does anyone know why the staging deployment keeps failing on Kubernetes?"),
        (ZHANG, "A", "The monolith shares one database, which makes the order service hard to scale."),
        (LI, "D", "The deployment log says the Kubernetes pod cannot pull the image."),
        (WANG, "A", "I would keep the monolith and only split out the order service database."),
        (LI, "D", "The staging image tag looks right, so maybe the registry credentials expired."),
    ],
    "follow_ups": {WANG: "what would that cost us?", LI: "what should I try next?", ZHANG: "which is better then?"},
    "across": "why can't the pod pull the image?",
}
CHINESE = {
    "names": {ZHANG: "张三", LI: "李四", WANG: "王五"},
    "lines": [
        (ZHANG, "A", "订单服务的架构要不要拆成微服务，还是继续用单体？"),
        (LI, "D", "有人知道测试环境的部署为什么一直失败吗？"),
        (ZHANG, "A", "单体架构共用一个数据库，订单服务很难扩容。"),
        (LI, "D", "部署日志里说镜像拉取失败。"),
        (WANG, "A", "我建议保留单体，只把订单服务的数据库拆出来。"),
        (LI, "D", "测试环境的镜像标签没问题，可能是仓库密码过期了。"),
    ],
    "follow_ups": {WANG: "这样成本高吗？", LI: "接下来该试什么？", ZHANG: "那到底选哪个？"},
    "across": "镜像为什么拉取失败？",
}
in_both_languages = pytest.mark.parametrize("story", [ENGLISH, CHINESE], ids=["English", "Chinese"])


def events_of(story):
    lines = enumerate(story["lines"])
    return [*TEAM, *(said(ROOM, who, text, at(n), id=str(n), name=story["names"][who]) for n, (who, _, text) in lines)]


def about(story, subject):
    return [text for _, its_subject, text in story["lines"] if its_subject == subject]


def recent(context):
    return [item.text for item in context.items if item.kind == "recent"]


async def grouping(memory, channel=ROOM):
    topics = {}
    for message in (await memory.messages(channel)).messages:
        topics.setdefault(message.topic, []).append(message.id)
    return sorted(topics.values())


@in_both_languages
async def test_each_speaker_is_answered_from_their_own_thread_in_order(memory, story):
    for event in events_of(story):
        await memory.ingest([event])

    for speaker, text in story["follow_ups"].items():
        context = await ask(memory, ROOM, speaker, text, at=at(7))
        assert recent(context) == about(story, "D" if speaker == LI else "A")


@in_both_languages
async def test_content_outweighs_habit_and_the_explanation_shows_each_weight(memory, story):
    await memory.ingest(events_of(story))
    context = await ask(memory, ROOM, ZHANG, story["across"], at=at(7))
    deployment, architecture = (await memory.explain(context.decision)).topics

    assert recent(context) == about(story, "D")
    assert deployment.chosen and not architecture.chosen
    assert deployment.content > architecture.content and deployment.decay > architecture.decay
    assert architecture.participation > deployment.participation and architecture.role > deployment.role
    assert min(deployment.heat, architecture.heat) > 0


async def test_blocks_follow_topics_which_have_labels_and_participants(memory):
    await memory.ingest(events_of(ENGLISH))
    deployment, architecture = await memory.topics(ROOM)

    assert [block.messages for block in (await memory.blocks(ROOM)).blocks] == [["0", "2", "4"], ["1", "3", "5"]]
    assert "Kubernetes" in deployment.label and "monolith" in architecture.label
    assert (deployment.participants, architecture.participants) == (["Li Si"], ["Zhang San", "Wang Wu"])


async def test_a_topic_is_resumed_after_a_pause_in_a_new_block(memory):
    later = said(
        ROOM, LI, "Back on the staging deployment: the Kubernetes registry credentials had expired.", at(300), id="6"
    )
    await memory.ingest([*events_of(ENGLISH), later])

    assert await grouping(memory) == [["0", "2", "4"], ["1", "3", "5", "6"]]
    assert (await memory.blocks(ROOM)).blocks[-1].messages == ["6"]


@pytest.mark.parametrize("one_by_one", [False, True])
async def test_threads_and_replies_decide_whatever_the_words(memory, one_by_one):
    events = [
        *TEAM,
        said(ROOM, ZHANG, "The deployment failed.", at(0), id="a"),
        said(ROOM, ZHANG, "The deployment failed again.", at(1), id="b"),
        said(ROOM, LI, "lunch?", at(2), id="b1", thread="b"),
        said(ROOM, WANG, "The deployment failed again.", at(3), id="a1", thread="a"),
        said(ROOM, WANG, "something else", at(days=9), id="b2", reply_to="b1"),
    ]
    for batch in [[event] for event in events] if one_by_one else [events]:
        await memory.ingest(batch)

    assert await grouping(memory) == [["a", "a1"], ["b", "b1", "b2"]]


async def test_a_root_that_arrives_after_its_reply_joins_the_thread(memory):
    await memory.ingest([*TEAM, said(ROOM, LI, "Friday.", at(1), id="reply", thread="root")])
    await memory.ingest([said(ROOM, ZHANG, "When do we ship?", at(0), id="root")])

    assert await grouping(memory) == [["root", "reply"]]


async def test_a_chat_of_two_stays_whole_until_it_falls_silent(memory):
    lines = [said("slack:dm", who, text, at(n), id=str(n)) for n, (who, _, text) in enumerate(ENGLISH["lines"][:4])]
    await memory.ingest([room("slack:dm", ZHANG, LI), *lines, said("slack:dm", LI, "Morning!", at(days=1), id="next")])

    assert await grouping(memory, "slack:dm") == [["0", "1", "2", "3"], ["next"]]


async def test_a_block_is_closed_by_size(memory):
    await memory.ingest([room("slack:dm", LI), *(said("slack:dm", LI, f"note {n}", at(n)) for n in range(30))])

    assert [len(block.messages) for block in (await memory.blocks("slack:dm")).blocks] == [12, 12, 6]


async def test_operators_move_a_message_and_merge_topics(memory):
    await memory.ingest(events_of(ENGLISH))
    deployment, _ = await memory.topics(ROOM)

    await memory.move_message(ROOM, "4", deployment.topic)
    assert await grouping(memory) == [["0", "2"], ["1", "3", "4", "5"]]
    await memory.move_message(ROOM, "0")
    assert await grouping(memory) == [["0"], ["1", "3", "4", "5"], ["2"]]
    await memory.merge_topics(ROOM, (await memory.topics(ROOM))[-1].topic, deployment.topic)
    assert await grouping(memory) == [["0", "1", "3", "4", "5"], ["2"]]
    assert len(recent(await ask(memory, ROOM, LI, "what next?", at=at(7)))) == 5
    with pytest.raises(NotFoundError, match="no topic 99"):
        await memory.merge_topics(ROOM, 99, deployment.topic)


async def test_the_command_lists_and_merges_topics(memory, data):
    await memory.ingest(events_of(ENGLISH))
    first, second = (topic["topic"] for topic in run_json("topics", ROOM, "--data", data))

    assert "Kubernetes" in run("topics", ROOM, "--data", data)[1]
    assert [t["messages"] for t in run_json("topics", ROOM, "--merge", first, "--into", second, "--data", data)] == [6]
