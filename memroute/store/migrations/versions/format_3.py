"""Messages get parts, links, an expiry and reactions.

A migration cannot read the cold store, so it only lists every block as outdated. `worker/upgrade.py` reads them again.
"""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("messages", sa.Column("url", sa.Text()))
    op.add_column("messages", sa.Column("markup", sa.LargeBinary()))
    op.add_column("messages", sa.Column("expires_at", sa.BigInteger()))
    op.execute("CREATE INDEX messages_by_expiry ON messages (expires_at) WHERE expires_at IS NOT NULL")
    op.add_column("revisions", sa.Column("markup", sa.LargeBinary()))
    op.add_column("keypoints", sa.Column("origin", sa.LargeBinary()))
    op.create_table(
        "reactions",
        sa.Column("channel", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("emoji", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("channel", "id", "emoji", "author"),
        sqlite_with_rowid=False,
    )
    op.create_table("outdated_blocks", sa.Column("block", KEY, nullable=False), sa.PrimaryKeyConstraint("block"))
    op.execute("INSERT INTO outdated_blocks (block) SELECT key FROM blocks WHERE messages > 0")
    op.add_column("vectors", sa.Column("model", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "postponed",
        sa.Column("at", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("message", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("at", "message"),
        sqlite_with_rowid=False,
    )
    # Every message with substance (trait 32) is looked at again. Those in English keep their vectors.
    op.execute("DELETE FROM backlog")
    op.execute("INSERT INTO backlog (at, message) SELECT at, key FROM messages WHERE traits & 32 <> 0")
    op.execute("UPDATE state SET format = 3")
