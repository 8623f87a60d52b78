"""Messages get parts, links, an expiry and reactions.

A migration cannot read the cold store, so it only lists every block as outdated. `ingest/upgrade.py` reads them again.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from memroute.store import dialect
from memroute.store.tables import metadata
from memroute.store.vectors import PART_MESSAGES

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
# For each table: its columns, those that are filled now, and the query that fills them.
_APPEND_ONLY: dict[str, tuple[dict[str, Any], str, str]] = {
    "texts": ({"text": sa.LargeBinary}, "text", "message AS key, text FROM old_texts"),
    "annotations": (
        {"terms": sa.Text, "name": sa.Text, "url": sa.Text, "markup": sa.LargeBinary},
        "terms, name",
        "key, terms, name FROM messages WHERE block IS NOT NULL",
    ),
    "vectors": (
        {"data": sa.LargeBinary, "model": sa.Integer, "packed_dimensions": sa.Integer},
        "data, model",
        "message AS key, data, 0 AS model FROM old_vectors",
    ),
    "keypoint_texts": ({"text": sa.LargeBinary, "origin": sa.LargeBinary}, "text", "key, text FROM keypoints"),
    "explanations": (
        {"explanation": sa.LargeBinary},
        "explanation",
        "key, explanation FROM decisions WHERE explanation IS NOT NULL",
    ),
}
_WATCHED = ("changes", "held_messages", "names", "reactions", "revisions", "rulings", "statements", "subscriptions")


def upgrade() -> None:
    op.add_column("messages", sa.Column("expires_at", sa.BigInteger()))
    op.execute("CREATE INDEX messages_by_expiry ON messages (expires_at) WHERE expires_at IS NOT NULL")
    op.drop_index("messages_by_author")
    op.create_index("messages_by_author", "messages", ["author", "at", "key", "size"])
    op.add_column("revisions", sa.Column("markup", sa.LargeBinary()))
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
    _add_holds_and_retention()
    _make_content_append_only()
    _watch_for_waste()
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


def _add_holds_and_retention() -> None:
    op.add_column("erasures", sa.Column("held", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("erasures", sa.Column("holds", sa.Text(), nullable=False, server_default="[]"))
    op.create_table(
        "holds",
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("subject", sa.Text(), primary_key=True),
        sa.Column("identities", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
    )
    op.create_table(
        "held_messages",
        sa.Column("key", KEY, primary_key=True),
        sa.Column("channel", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("deleted_at", sa.BigInteger(), nullable=False),
        sa.Column("holds", sa.Text(), nullable=False),
        sa.Column("details", sa.LargeBinary(), nullable=False),
        sa.Column("text", sa.LargeBinary()),
        sa.Column("segment", sa.Text()),
        sa.Column("frame", sa.Text()),
        sa.Column("is_new", sa.Boolean(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("held_messages_by_id", "held_messages", ["channel", "id"], unique=True)
    op.create_table(
        "retention", sa.Column("channel", sa.Text(), primary_key=True), sa.Column("days", sa.Float(), nullable=False)
    )


def _make_content_append_only() -> None:
    """Move words and vectors to the append-only tables. Each row starts with the key of the row that it came from."""
    connection = op.get_bind()
    for name in ("texts", "vectors"):
        if connection.dialect.name == "postgresql":
            op.execute(f"ALTER INDEX {name}_pkey RENAME TO old_{name}_pkey")
        op.rename_table(name, f"old_{name}")
    for name, (columns, filled, source) in _APPEND_ONLY.items():
        key = sa.Column("key", KEY, primary_key=True, autoincrement=False)
        others = (sa.Column(column, kind) for column, kind in columns.items())
        table = op.create_table(name, key, *others, postgresql_partition_by="RANGE (key)")
        last = connection.exec_driver_sql(f"SELECT max(key) FROM (SELECT {source}) AS source").scalar()
        dialect.add_partitions(connection, table, last or 0)
        op.execute(f"INSERT INTO {name} (key, {filled}) SELECT {source} ORDER BY 1")
    op.drop_table("old_texts")
    op.drop_table("old_vectors")
    for name in ("annotation_key", "text_key", "vector_key"):
        op.add_column("messages", sa.Column(name, sa.BigInteger()))
    op.add_column("keypoints", sa.Column("text_key", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("decisions", sa.Column("explanation_key", sa.BigInteger()))
    for owner, column, content in (
        ("messages", "annotation_key", "annotations"),
        ("messages", "text_key", "texts"),
        ("messages", "vector_key", "vectors"),
        ("keypoints", "text_key", "keypoint_texts"),
        ("decisions", "explanation_key", "explanations"),
    ):
        op.execute(f"UPDATE {owner} SET {column} = key WHERE key IN (SELECT key FROM {content})")
    for owner, column in (
        ("messages", "terms"),
        ("messages", "name"),
        ("keypoints", "text"),
        ("decisions", "explanation"),
    ):
        op.execute(f"ALTER TABLE {owner} DROP COLUMN {column}")
    op.create_table(
        "vector_parts",
        sa.Column("part", KEY, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
    )
    op.execute(f"INSERT INTO vector_parts (part, version) SELECT DISTINCT key / {PART_MESSAGES}, 1 FROM vectors")


def _watch_for_waste() -> None:
    """Add the triggers that list a table in `waste` when it loses content."""
    connection = op.get_bind()
    op.create_table(
        "waste",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("part", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sqlite_with_rowid=False,
    )
    note = "INSERT INTO waste VALUES ({}, 0, 1) ON CONFLICT (name, part) DO UPDATE SET bytes = waste.bytes + 1"
    is_postgres = connection.dialect.name == "postgresql"
    if is_postgres:
        body = f"BEGIN {note.format('TG_TABLE_NAME')}; RETURN NULL; END"
        op.execute(f"CREATE FUNCTION memroute_note_waste() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    for table in _WATCHED:
        columns = sa.inspect(connection).get_columns(table)
        content = ", ".join(f'"{c["name"]}"' for c in columns if isinstance(c["type"], sa.String | sa.LargeBinary))
        action = "EXECUTE FUNCTION memroute_note_waste()" if is_postgres else f"BEGIN {note.format(repr(table))}; END"
        for name, event in (("deleted", "DELETE"), ("updated", f"UPDATE OF {content}")):
            op.execute(f"CREATE TRIGGER {table}_{name} AFTER {event} ON {table} FOR EACH ROW {action}")
    # What earlier releases removed, and the columns dropped above, go with the next erasure.
    if connection.exec_driver_sql("SELECT feed + audience FROM state").scalar():
        for name in (*_WATCHED, "messages", "keypoints", "decisions"):
            op.execute(note.format(repr(name)))
