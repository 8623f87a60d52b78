"""The history of format_2_backup.tar.gz and format_2_export.jsonl.gz, which version 0.2.0 made.

The messages of the first day were compacted.
"""

from tests.support.chat import at, said, workspace

ANN, BOB, PLANS, ASK = "slack:ann", "slack:bob", "slack:plans", "slack:ask"
PASTED_KEY = "ghp_" + "Zq7" * 12

HISTORY = [
    *workspace([ANN, BOB], PLANS, ASK),
    said(PLANS, ANN, "I live in Porto. The Orion budget is 4,300 euros.", at(0), id="own"),
    said(PLANS, ANN, "> I am allergic to nuts. The Vesper launch is on 9 May.\nso no cake then", at(1), id="quote"),
    said(PLANS, BOB, "we will fix it\nAnn: The Kestrel export drops 300 rows.", at(2), id="share", forwarded=True),
    said(PLANS, ANN, "https://a.test/me\nAbout me (https://a.test/me)\nI live in Berlin", at(days=9), id="preview"),
    said(PLANS, BOB, "```\n# I live in Oslo\nport = 8080\n```", at(5, days=9), id="code"),
    said(PLANS, BOB, f"The deploy key is {PASTED_KEY}", at(9, days=9), id="key"),
    said(PLANS, BOB, "数据库迁移定在周四。", at(days=10), id="edited"),
    {"type": "edit", "channel": PLANS, "id": "edited", "text": "数据库迁移定在周五。", "at": at(1, days=10)},
]
