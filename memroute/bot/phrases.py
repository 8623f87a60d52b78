"""Everything that the bot says by itself, in English and Chinese."""

from collections.abc import Sequence
from zoneinfo import ZoneInfo

import regex

from memroute.bot.intents import SMALL_TALK, TELLING, Intent
from memroute.bot.pending_replies import PendingReply
from memroute.bot.quotes import Quote, cut_around
from memroute.events import Language
from memroute.router.prompt import one_line
from memroute.text.secrets import PLACEHOLDER

_HAN = regex.compile(r"\p{Han}")

_PHRASES = {
    "help": (
        "I am a memory bot: tell me things, and ask me about them later. I remember what is said in the chats that I "
        "am in, and repeat it only where everyone could have read it.\n"
        "catch me up, open questions, what did I promise, who knows about …\n"
        "digest daily 9:00, digest weekly, digest off: a regular catch-up here\n"
        "link: join this account with your others\n"
        "unlink: take this account out again\n"
        "share, unshare: let your team draw on this DM, or stop\n"
        "what do you know about me\n"
        "why: the sources of my last answer\n"
        "forget me: erase what you have said",
        "我是记忆机器人：告诉我的事，以后可以随时问我。我会记住所在聊天里的内容，并且只在所有人都有权看到的地方引用。\n"
        "我错过了什么、还有哪些问题没人回答、我答应了什么、谁懂……\n"
        "摘要 每天 9:00、摘要 每周一、取消摘要：定期在这里发动态摘要\n"
        "绑定：把这个账号和你的其他账号关联起来\n"
        "解绑：取消这个账号的关联\n"
        "共享、取消共享：允许或停止团队引用这段私聊\n"
        "你知道我什么\n"
        "来源：我上一条回答的出处\n"
        "忘记我：删除你说过的内容",
    ),
    "remembered": ("Here is what I remember:", "我记得这些："),
    "nothing": (
        "I don't know. I remember nothing about that which I can show here.",
        "我不知道。关于这个，我没有可以在这里引用的记录。",
    ),
    "noted": ("Noted.", "记下了。"),
    "nearest": ("I'm not sure. The nearest thing that I remember is:", "我不确定。我记得的最接近的是："),
    "greeting": (
        "Hello! Tell me anything that you want remembered, and ask me about it later.",
        "你好！想让我记住什么，直接告诉我，以后随时可以问我。",
    ),
    "thanks": ("You're welcome.", "不客气。"),
    "goodbye": ("Bye for now.", "再见。"),
    "remark": ("OK.", "好的。"),
    "resumed": ("The last things that you told me:", "你刚才说到："),
    "masked": (
        "I repeat a password only if you ask for that one, and never a key. Please look at the original message.",
        "密码只在你问到它时才会复述，密钥不会复述，请查看原消息。",
    ),
    "forget_part": (
        "I cannot erase one thing from here. Tell me the new value if it has changed, or send “forget me” to erase "
        "all that you have said.",
        "我无法在这里只删除某一条。如果内容变了，直接告诉我新的；要删除你说过的全部内容，请发送“忘记我”。",
    ),
    "not_forgotten": ("Nothing was erased.", "好的，没有删除任何内容。"),
    "you": ("you", "你"),
    "someone": ("someone", "某人"),
    "guest": ("Guest", "访客"),
    "dm": ("DM", "私聊"),
    "web": ("web", "网页"),
    "wechat": ("wechat", "微信"),
    "feishu": ("feishu", "飞书"),
    "quote": ("quoting {name}", "引用{name}"),
    "preview": ("link preview", "链接预览"),
    "file": ("file {name}", "文件 {name}"),
    "code_block": ("pasted code", "粘贴的代码"),
    "account": ("{name} on {platform}", "{name}（{platform}）"),
    "unnamed_account": ("your {platform} account", "你的{platform}账号"),
    "no_model": ("I cannot reach my language model just now.", "我暂时连不上语言模型。"),
    "failed": ("Something went wrong on my side. Please ask again.", "我这边出了点问题，请再问一次。"),
    "superseded": ("no longer holds", "已过时"),
    "slow_down": (
        "That is my limit for now. I still remember what you say; ask again in {minutes} min.",
        "已达到回复次数上限。你说的话我仍会记住，请 {minutes} 分钟后再问。",
    ),
    "dm_only": ("Send me that in a direct message.", "请私聊我发送这条指令。"),
    "code_cancelled": (
        "Others can read this chat, so that code is now cancelled. Send “link” in a direct message for a new one.",
        "这里其他人也能看到，该绑定码已作废。请私聊我发送“绑定”获取新的绑定码。",
    ),
    "code": (
        "From your other account, send me this in a direct message within {minutes} minutes:\n\nlink {code}\n\n"
        "It works once. Give it to nobody: whoever uses it can read what you can.",
        "请在 {minutes} 分钟内，用你的另一个账号私聊我发送：\n\n绑定 {code}\n\n"
        "绑定码只能用一次。不要告诉别人：使用它的人能看到你能看到的内容。",
    ),
    "linked": (
        "Linked with {others}. If that is not you, send “unlink” now.",
        "已与 {others} 绑定。如果那不是你，请立即发送“解绑”。",
    ),
    "wrong_code": ("That code is wrong, used or expired.", "绑定码有误、已使用或已过期。"),
    "own_code": ("Send that code from your other account.", "请用你的另一个账号发送这个绑定码。"),
    "too_many_attempts": ("Too many wrong codes. Try again in an hour.", "错误次数过多，请一小时后再试。"),
    "unlinked": ("This account is no longer linked with {others}.", "这个账号已与 {others} 解绑。"),
    "not_linked": ("This account is not linked with any other.", "这个账号没有绑定其他账号。"),
    "share_which": (
        "Sharing lets a team's chats draw on this whole DM, past and future. To do it, send:\n{choices}",
        "共享后，团队的聊天可以引用这段私聊的全部内容，包括以前和以后的。确认请发送：\n{choices}",
    ),
    "share_choice": ("share {team}", "共享 {team}"),
    "no_team": (
        "You are in no team that I know of. Link an account that is, with “link”, or ask whoever runs me.",
        "你不在我所知的任何团队中。请发送“绑定”关联团队内的账号，或联系管理员。",
    ),
    "shared": (
        "This DM is now shared with {team}. Send “unshare” to stop.",
        "这段私聊已共享给 {team}。发送“取消共享”即可停止。",
    ),
    "unshared": ("This DM is no longer shared with {others}.", "这段私聊已不再共享给 {others}。"),
    "not_shared": ("You have not shared this DM.", "你没有共享这段私聊。"),
    "still_trusted": (
        "Whoever runs me counts it as part of {teams}; only they can change that.",
        "管理员已把它划入 {teams}，只有管理员可以更改。",
    ),
    "accounts": ("Your linked accounts: {others}", "你绑定的账号：{others}"),
    "about_you": ("What I know about you:", "关于你，我知道："),
    "you_said": ("The latest things that you said:", "你最近说过："),
    "unknown_person": ("I know nothing about you that I can show here.", "关于你，我没有可以在这里引用的记录。"),
    "sources": ("My last answer drew on:", "我上一条回答参考了："),
    "more": ("…and {count} more.", "……另有 {count} 条。"),
    "no_sources": ("My last answer drew on nothing that I can show here.", "我上一条回答没有可以在这里引用的出处。"),
    "no_answer": ("I have not answered anything here yet.", "我还没有在这里回答过问题。"),
    "forget_plan": (
        "This erases everything said by {accounts}, with my notes and answers that drew on it. "
        "Messages: {messages}. Chats: {channels}. It cannot be undone. "
        "What others said about you stays, and so do the copies in the chat apps.\n"
        "To go ahead, answer “yes”, or send “forget me confirm” within {minutes} minutes.",
        "这将删除 {accounts} 说过的全部内容，以及我据此记下和回答的内容：共 {messages} 条消息，"
        "涉及 {channels} 个聊天。删除后无法恢复。别人提到你的内容和聊天软件里的记录不受影响。\n"
        "确认请回复“是”，或在 {minutes} 分钟内发送“确认忘记我”。",
    ),
    "forgotten": ("Erased. Messages: {messages}. Receipt: {receipt}", "已删除 {messages} 条消息。回执：{receipt}"),
    "forgotten_but_held": (
        "I will no longer use or show your messages. Copies that must be kept for legal reasons: {held}. "
        "Any others are erased. Receipt: {receipt}",
        "我不会再使用或显示你的消息。其中 {held} 条因法律原因须保留副本，其余已删除。回执：{receipt}",
    ),
    "only_held": (
        "I use and show no messages of yours. Copies that must be kept for legal reasons: {held}.",
        "我不会使用或显示你的任何消息。有 {held} 条因法律原因须保留副本。",
    ),
    "nothing_to_forget": ("I hold no messages of yours.", "我没有保存你的任何消息。"),
    "digest_on": (
        "The next digest comes here on {next_at:%a %d %b at %H:%M} ({zone}), if there is news. “digest off” stops it.",
        "下一期摘要将于 {next_at:%m-%d %H:%M}（{zone}）发到这里，没有新动态则不发。发送“取消摘要”即可停止。",
    ),
    "digest_off": ("This chat gets no more digests.", "这里不会再收到摘要。"),
    "digest_wrong": (
        "I cannot use that time or time zone. Try: digest weekly mon 09:00 Europe/London",
        "时间或时区有误。示例：摘要 每周一 9:00 Asia/Shanghai",
    ),
}


def language_of(text: str, otherwise: Language | None = None) -> Language:
    return "zh" if _HAN.search(text) else otherwise or "en"


def phrase(key: str, language: Language, **values: object) -> str:
    return _PHRASES[key][language == "zh"].format(**values)


def platform_of(address: str, language: Language) -> str:
    """What people call the platform of a channel or an identity."""
    platform = address.partition(":")[0]
    return phrase(platform, language) if platform in ("web", "wechat", "feishu") else platform


def name_of(name: str, language: Language) -> str:
    """A display name. The web chat's stand-in for one is translated."""
    return phrase("guest", language) if name == "Guest" else name


def reply_with(quotes: Sequence[Quote], intent: Intent, request: PendingReply, zone: ZoneInfo) -> str:
    """The whole reply of the bot without an LLM."""
    if not quotes:
        return phrase("noted" if intent in TELLING else intent if intent in SMALL_TALK else "nothing", request.language)
    heading = "resumed" if intent == "resume" else "remembered" if quotes[0].is_sure else "nearest"
    lines = [phrase(heading, request.language), quoted(quotes, request, zone)]
    if PLACEHOLDER.search(quotes[0].text):
        lines.append(phrase("masked", request.language))
    return "\n".join(lines)


def quoted(quotes: Sequence[Quote], request: PendingReply, zone: ZoneInfo) -> str:
    """A line for each quote, with who said it, where and when, and its link. Chat apps make a bare link clickable."""
    lines, language = [], request.language
    for quote in quotes:
        notes = [_speaker(quote, request)]
        if quote.origin.kind != "own":
            kind = "code_block" if quote.origin.kind == "code" else quote.origin.kind
            notes.append(phrase(kind, language, name=quote.origin.name or phrase("someone", language)))
        if quote.channel != request.channel or not request.direct:
            place = phrase("dm", language) if quote.place == "DM" else quote.place
            notes.append(f"{platform_of(quote.channel, language)} {place}".strip())
        notes.append(f"{quote.at.astimezone(zone):%Y-%m-%d}")
        notes += [phrase("superseded", language)] * quote.superseded
        notes = list(map(one_line, notes))
        label = f"（{'，'.join(notes)}）" if language == "zh" else f" ({', '.join(notes)})"
        text = cut_around(one_line(quote.text), set())
        lines.append(f"• “{text}”{label} {quote.url or ''}".rstrip())
    return "\n".join(lines)


def _speaker(quote: Quote, request: PendingReply) -> str:
    if request.direct and quote.author == request.speaker:
        return phrase("you", request.language)
    return name_of(quote.speaker, request.language) or phrase("someone", request.language)
