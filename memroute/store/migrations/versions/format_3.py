"""Messages get parts, links, an expiry and reactions.

A migration cannot read the cold store, so it only lists every block as outdated. `ingest/upgrade.py` reads them again.
"""

import sqlalchemy as sa
from alembic import op

from memroute.store.tables import metadata

revision = "3"
down_revision = "2"

KEY = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
# A b-tree refuses a row of over 2,704 bytes, which two ids or names together can exceed.
_FOR_LONG_VALUES = """
    ALTER TABLE names DROP CONSTRAINT names_pkey;
    CREATE UNIQUE INDEX names_once ON names (md5(alias), md5(target), channel);
    CREATE INDEX names_by_alias ON names USING spgist (alias);
    ALTER TABLE marks DROP CONSTRAINT marks_pkey;
    CREATE UNIQUE INDEX marks_once ON marks (md5(name));
    CREATE INDEX marks_by_name ON marks USING spgist (name);
    ALTER TABLE subscriptions DROP CONSTRAINT subscriptions_pkey;
    CREATE UNIQUE INDEX subscriptions_once ON subscriptions (channel, md5(subject));
    DROP INDEX changes_by_subject;
    CREATE INDEX changes_by_subject ON changes USING spgist (subject);
"""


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
    _compare_statements_by_slot()
    if op.get_bind().dialect.name == "postgresql":
        fit_to_postgres(op.get_bind())
    op.execute("UPDATE state SET format = 3")


def fit_to_postgres(connection: sa.Connection) -> None:
    """Earlier releases did this outside the migrations, and to new stores only. What is fitted already is left."""
    schema, quoted = sa.inspect(connection), connection.dialect.identifier_preparer.quote
    for table in filter(metadata.tables.__contains__, schema.get_table_names()):  # the database may hold others' tables
        is_text = {column["name"]: isinstance(column["type"], sa.String) for column in schema.get_columns(table)}
        keys = [name for name in schema.get_pk_constraint(table)["constrained_columns"] if not is_text[name]]
        for index in schema.get_indexes(table):
            options = index.get("dialect_options", {})
            # As in SQLite, an index ends with the row's key, by which the queries break ties.
            columns = list(dict.fromkeys([*filter(None, index["column_names"]), *keys]))
            if not (index["unique"] or "postgresql_using" in options or columns == index["column_names"]):
                where = f" WHERE {options['postgresql_where']}" if "postgresql_where" in options else ""
                connection.exec_driver_sql(
                    f"DROP INDEX {index['name']}; "
                    f"CREATE INDEX {index['name']} ON {table} ({', '.join(map(quoted, columns))}){where}"
                )
        # The planner's samples would outlive an erasure.
        if unsampled := [
            f"ALTER {quoted(column['name'])} SET STATISTICS 0"
            for column in schema.get_columns(table)
            if isinstance(column["type"], sa.String | sa.LargeBinary)
        ]:
            connection.exec_driver_sql(f"ALTER TABLE {table} {', '.join(unsampled)}")
    if schema.get_pk_constraint("names")["constrained_columns"]:
        connection.exec_driver_sql(_FOR_LONG_VALUES)


def _compare_statements_by_slot() -> None:
    """Passing mentions go, unless somebody ruled on them. The rest get their slots when their blocks are read again."""
    passing = "FROM statements WHERE NOT definite AND NOT ruled"
    op.execute(f"DELETE FROM provenance WHERE kind = 3 AND item IN (SELECT key {passing})")
    op.execute(f"DELETE {passing}")
    op.execute("DELETE FROM statement_links")
    op.execute("ALTER TABLE statement_links DROP COLUMN verdict")
    op.drop_table("statement_terms")
    op.drop_table("realms")
    for index in ("statements_by_subject", "statements_by_time", "statements_to_list"):
        op.drop_index(index)
    op.execute("ALTER TABLE statements DROP COLUMN definite")
    op.execute("ALTER TABLE statements DROP COLUMN linked")
    op.add_column("statements", sa.Column("slot", sa.BigInteger(), nullable=False, server_default="0"))
    op.create_index("statements_by_subject", "statements", ["subject", "kept", "at"])
    op.create_index("statements_by_slot", "statements", ["slot", "at"])
    op.create_index("statements_to_list", "statements", ["at", "key", "channel"])
