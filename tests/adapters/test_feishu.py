import pytest

from memroute.adapters.feishu.converter import FeishuMessage
from memroute.bot.adapter_state import read_value, write_value
from tests.support.chat import ask
from tests.support.fake_feishu import ANN, BOB, CAT, ME, FakeFeishu, rate_limited, refusal
from tests.support.live import serving, until

SECRET = "机房的门禁密码是7291"
QUESTION = "机房的门禁密码是多少？"


@pytest.fixture
async def feishu():
    async with FakeFeishu() as fake:
        yield fake


@pytest.fixture
async def live(data, feishu):
    async with serving(data, feishu=feishu.settings) as live:
        await until(lambda: read_value(live.memory.services, "feishu last pass"))
        yield live


async def is_told(live, feishu, person):
    """Whether the secret reaches this person's DM."""
    await feishu.ask(feishu.dm(person), person, "帮助")
    return "7291" in (await ask(live.memory, f"feishu:{feishu.dm(person)}", f"feishu:{person}", QUESTION)).text


async def test_a_group_reaches_its_members_in_chinese_with_a_link(live, feishu):
    await feishu.say(feishu.group("oc_ops", ANN, BOB), ANN, SECRET)

    answer = await feishu.ask(feishu.dm(BOB), BOB, QUESTION)
    assert SECRET in answer and "张三" in answer and "applink.feishu.cn/client/chat/open?openChatId=oc_ops" in answer
    assert "7291" in await feishu.ask(feishu.group("oc_pair", ANN, BOB), ANN, QUESTION)
    assert "7291" not in await feishu.ask(feishu.group("oc_all", ANN, BOB, CAT), ANN, QUESTION)
    assert "绑定" in await feishu.ask("oc_all", CAT, "帮助") and not await is_told(live, feishu, CAT)


@pytest.mark.parametrize("kind", [{"chat_type": "public"}, {"external": True}, {"external": None}, "list cut short"])
async def test_a_group_whose_readers_cannot_all_be_listed_draws_on_no_other(live, feishu, kind):
    await feishu.ask(feishu.dm(ANN), ANN, SECRET)
    group = feishu.group("oc_g", ANN)
    assert "7291" in await feishu.ask(group, ANN, QUESTION)

    if kind == "list cut short":
        feishu.members[group].append(BOB)
        feishu.most_listed = 1
    else:
        feishu.chats[group] |= kind
    context = await ask(live.memory, "feishu:oc_g", f"feishu:{ANN}", QUESTION)

    assert {source.channel for item in context.items for source in item.sources} <= {"feishu:oc_g"}
    assert (await live.memory.channel("feishu:oc_g")).readers == "open"
    await live.idle()
    feishu.members[group].append(CAT)  # with no event
    await feishu.ask(feishu.dm(CAT), CAT, "帮助")
    assert "7291" not in await feishu.ask(group, CAT, QUESTION)


async def test_newcomers_get_nothing_from_before_and_leavers_nothing_at_all(live, feishu):
    await feishu.say(group := feishu.group("oc_ops", ANN, BOB), ANN, SECRET)
    await feishu.change_member(group, CAT, "added")
    assert not await is_told(live, feishu, CAT) and "7291" not in await feishu.ask(group, CAT, QUESTION)
    assert await is_told(live, feishu, BOB)

    feishu.members[group].remove(ANN)  # the app may not be subscribed to the event
    feishu.members[group].append(BOB)  # he is back by the time that his leave is reported
    await feishu.change_member(group, BOB, "deleted")
    assert not await is_told(live, feishu, ANN) and not await is_told(live, feishu, BOB)


async def test_a_message_that_is_delivered_hours_late_is_not_given_to_whoever_is_there_now(live, feishu):
    long_ago = str(int(feishu.now()) - 6 * 3600_000)
    await feishu.say(feishu.group("oc_ops", ANN, BOB), ANN, f"@_user_1 {SECRET}", mentions=[ME], create_time=long_ago)
    await live.idle()

    assert await live.texts("feishu:oc_ops") == [f"@memo {SECRET}"] and not await is_told(live, feishu, BOB)


async def test_a_new_reply_in_an_old_thread_is_kept_from_a_newcomer(live, feishu):
    root = await feishu.say(group := feishu.group("oc_ops", ANN, BOB), ANN, "机房的事在这里聊")
    assert await feishu.ask(group, BOB, "收到", thread=root) and feishu.sent[0]["reply_in_thread"]
    await live.idle()
    await feishu.change_member(group, CAT, "added")
    reply = await feishu.say(group, ANN, SECRET, thread=root)

    assert len(await live.texts("feishu:oc_ops")) == 3
    assert await is_told(live, feishu, BOB) and not await is_told(live, feishu, CAT)
    assert "7291" not in await feishu.ask(group, CAT, QUESTION)
    assert "7291" in await feishu.ask(group, BOB, QUESTION, thread=root)
    await feishu.change_member(group, BOB, "deleted")
    assert not await is_told(live, feishu, BOB)
    await feishu.deliver("im.message.recalled_v1", {"chat_id": group, "message_id": reply["message_id"]})
    assert SECRET not in await live.texts(f"feishu:{group}/{root['message_id']}")


@pytest.mark.parametrize("loss", ["removed", "removed unreported", "dissolved", "unreachable"])
async def test_a_group_that_feishu_does_not_describe_is_not_drawn_on(live, feishu, loss):
    await feishu.say(group := feishu.group("oc_ops", ANN, BOB), ANN, SECRET)
    if loss == "removed":
        await feishu.change_member(group, ME, "deleted")
    elif loss == "removed unreported":
        feishu.members[group].remove(ME)
    elif loss == "dissolved":
        feishu.chats[group]["chat_status"] = "dissolved_save"
    else:
        feishu.faults["GET members"] = [refusal(1, 500)]

    assert not await is_told(live, feishu, BOB)
    assert (await live.memory.channel("feishu:oc_ops")).readers == ("members" if loss == "unreachable" else "closed")


async def test_recalls_and_reactions_hold_even_when_they_overtake_their_message(live, feishu):
    group = feishu.group("oc_ops", ANN, BOB)
    kept, gone = feishu.post(group, ANN, "周五发布"), feishu.post(group, ANN, "发错了")

    async def react(change, person, emoji):
        given = {"reaction_type": {"emoji_type": emoji}, "user_id": {"open_id": person}, "operator_type": "user"}
        event = {"message_id": kept["message_id"], "action_time": feishu.now(), **given}
        await feishu.deliver(f"im.message.reaction.{change}_v1", event)

    await feishu.deliver("im.message.recalled_v1", {"chat_id": group, "message_id": gone["message_id"]})
    await react("created", BOB, "THUMBSUP")
    for message in (kept, gone):
        await feishu.deliver(*feishu.event_for(message))
    for step in (("created", ANN, "THUMBSUP"), ("created", ANN, "JIAYI"), ("deleted", ANN, "THUMBSUP")):
        await react(*step)
    await feishu.deliver("an.event.of_the_future_v1", {})

    [message] = (await live.memory.messages("feishu:oc_ops")).messages
    assert (message.text, message.name, message.reactions) == ("周五发布", "张三", {"👍": 1, ":jiayi:": 1})


async def test_posts_files_cards_and_forwards_keep_their_parts(live, feishu):
    group = feishu.group("oc_ops", ANN, BOB)
    line = [
        {"tag": "at", "user_id": "@_user_1"},
        {"tag": "text", "text": " 请看"},
        {"tag": "a", "text": "文档", "href": "https://a.example"},
    ]
    post = {"title": "发布计划", "content": [line, [{"tag": "code_block", "text": "make deploy\n"}], [{"tag": "img"}]]}
    await feishu.say(group, ANN, post, kind="post", mentions=[BOB])
    await feishu.say(group, ANN, {"file_key": "f", "file_name": "预算.xlsx"}, kind="file")
    await feishu.say(
        group, ANN, {"title": "告警", "elements": [[{"tag": "text", "text": "磁盘已满"}]]}, kind="interactive"
    )
    forward = feishu.post(group, BOB, "Merged and Forwarded Message", "merge_forward")
    inner = feishu.post("oc_elsewhere", CAT, "我来付款", upper_message_id=forward["message_id"])
    inner["sender"]["sender_name"], feishu.forwarded[forward["message_id"]] = "王五", [inner]
    await feishu.deliver(*feishu.event_for(forward))

    messages = (await live.memory.messages("feishu:oc_ops")).messages
    assert [[(part.kind, part.name or part.text.strip()) for part in each.parts] for each in messages] == [
        [("own", "发布计划\n@李四 请看文档 (https://a.example)"), ("code", "make deploy"), ("own", "[image]")],
        [("file", "预算.xlsx")],
        [("preview", "告警\n磁盘已满")],
        [("quote", "王五")],
    ]


def test_the_first_mention_is_not_read_into_the_tenth():
    mentions = [{"key": f"@_user_{n}", "id": f"ou_{n}", "name": f"人{n}"} for n in (1, 10)]
    item = {"message_id": "om_1", "msg_type": "text", "create_time": "1", "mentions": mentions}

    message = FeishuMessage.from_history({**item, "body": {"content": '{"text": "@_user_10 @_user_1 @_all"}'}})

    assert message.read().text == "@人10 @人1 @all"


async def test_an_answer_is_split_and_mentions_nobody(data, feishu):
    async def loud(_):
        return '<at user_id="all"></at> 见 https://a.example/x\n' * 100

    async with serving(data, loud, feishu=feishu.settings) as live:
        await feishu.ask(feishu.dm(ANN), ANN, "说吧")
        await live.idle()

    assert "\n".join(sent["text"] for sent in feishu.sent).splitlines() == (await loud(None)).splitlines()
    assert {each["tag"] for sent in feishu.sent for each in sent["post"]["content"][0]} == {"text", "a"}


async def test_a_long_outage_is_made_good_before_a_missed_question_is_answered(data, feishu):
    group = feishu.group("oc_ops", ANN, BOB)
    feishu.post(group, ANN, "机器人进群之前", create_time=str(int(feishu.now()) - 3600_000))
    async with serving(data, feishu=feishu.settings) as live:
        await until(lambda: read_value(live.memory.services, "feishu last pass"))
        secret, edited = [await feishu.say(group, ANN, text) for text in (SECRET, "十二点吃饭")]
        await feishu.ask(feishu.dm(BOB), BOB, "帮助")
        write_value(live.memory.services, "feishu last pass", "1")

    feishu.post(feishu.dm(BOB), BOB, QUESTION)
    feishu.remove(secret)
    feishu.edit(edited, "一点吃饭")
    feishu.post(group, BOB, "好的", thread=edited)
    feishu.faults["GET messages"] = [rate_limited()]
    async with serving(data, feishu=feishu.settings) as live:
        await until(lambda: len(feishu.sent) == 2)
        assert "7291" not in feishu.sent[1]["text"] and await live.texts("feishu:oc_ops") == ["一点吃饭", "好的"]
