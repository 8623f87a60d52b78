"""Replies that the proxy recorded get an unknown source, since the model also saw the client's own prompts.

The latest facts get an index.
"""

from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.execute(
        "INSERT INTO provenance (kind, item, message) SELECT 1, key, 0 FROM messages "
        r"WHERE traced AND author = 'memroute\:assistant' AND id LIKE 'chat-%' ON CONFLICT DO NOTHING"
    )
    op.execute("CREATE INDEX statements_to_list ON statements (at, key, channel) WHERE definite")
    op.execute("UPDATE state SET format = 2")
