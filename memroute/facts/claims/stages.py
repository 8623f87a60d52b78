"""The stage that something has reached: "in review", "signed", 还在审批, 已发货."""

import re
from collections.abc import Iterator

from memroute.facts.claims.cues import alternatives
from memroute.facts.claims.values import Value

CHINESE_PLACE = re.compile(
    r".(?:[店厅室楼门馆场院园区路街厂库仓站市省县镇村湾苑城港校庭巷]|[小中大]学|中心|大厦|公寓|基地|码头)$"
)
_UNDER_WAY = """
    (?:still |stuck |sitting |held |now |is |are |'s |back |went |gone |moved )(?:in|into|under|at
    to) (?:the )?(?:[a-z]+ )?(?:review|mediation|arbitration
    negotiations?|progress|testing|qa|production|transit|customs|escrow|underwriting|discovery|trial|appeal|draft|beta
    planning|design|procurement|editing|probate|development|repair|inspection|stage|phase|committee|legal|staging|icu)
    (?:still|is|are) with the [a-z]+|still (?:with|at) the [a-z]+(?: [a-z]+)?|on hold|on backorder|on the waitlist
    waitlisted|pending|awaiting [a-z]+
    waiting (?:on|for) [a-z]+|under (?:offer|contract)
    out of (?:stock|service|order)|backordered|blocked|paused|on the market
"""
_REACHED = """
    closed[ -](?:won|lost)|settled(?! on| at)|signed(?: off)?|approved|rejected|denied|cancell?ed|shipped|delivered
    postponed|stayed|(?:is|'s) dead|cleared|out of (?:customs|review|surgery|hospital)
    funded|awarded|installed|finished|arrived|filed|completed?|resolved|dismissed|granted|accepted|published
    discharged|(?:is|went|now|'s) (?:live|done|fixed|closed|sold)
    back in (?:stock|service)|paid (?:in full|out)|released|passed(?! to| from)|fell through|came through|launched
"""
_CHINESE_UNDER_WAY = """
    (?:[还正仍]在|[卡压]在|进入了?|进了|处于)[一-鿿]{2,6}|[在到][一-鿿]{2,4}(?:阶段|环节)
    (?:审[核批理]|维修|施工|谈判|运输|测试|制作|生产|排队|洽谈|整改|装修)中
    在等[一-鿿]{2,4}|待[审发付签定验处][一-鿿]?|暂停|中止|暂缓|搁置|停工|缺货|断货
"""
_CHINESE_REACHED = """
    已经?(?:签约|签|通过|完成|完工|发货|到货|结案|上线|验收|交付|取消|批|结清|放行|出院|入库|修好|解决|和解|成交
    售出|恢复)
    (?:签约|签完|签|通过|完成|完工|发货|到货|结案|上线|交付|取消|批下来|下来|放行|出院|修好|和解|成交|中标|复工|黄
    过审|办好|搞定|到账|批|结案?|判|过|中|出来)了|[验审][收核批]通过
"""
_STATUS = re.compile(rf"(?<![a-z])(?:(?P<under_way>{alternatives(_UNDER_WAY)})|{alternatives(_REACHED)})\b")
_CHINESE_STATUS = re.compile(rf"(?P<under_way>{alternatives(_CHINESE_UNDER_WAY)})|{alternatives(_CHINESE_REACHED)}")
_STATUS_LEAD = re.compile(r"(?:still|stuck|now|is|are|'s|went|gone|moved) |[还正仍卡压]?在|进入了?|进了|处于|")
UNDER_WAY = "under way"


def find_stage(clause: str) -> Iterator[Value]:
    match = _STATUS.search(clause.replace("İ", "I").lower()) or (
        None if clause.isascii() else _CHINESE_STATUS.search(clause)
    )
    if match and not CHINESE_PLACE.search(match[0]):
        lead = _STATUS_LEAD.match(match[0])
        skipped = lead.end() if lead else 0
        normal = match[0][skipped:].strip("已经了中")
        yield Value(
            match.start() + skipped,
            match.end(),
            "text",
            "status",
            normal,
            UNDER_WAY if match["under_way"] else "",
            skipped,
        )
