"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "netlift_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "alerts",
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("experiment", sa.String(), nullable=False),
        sa.Column("arm", sa.String()),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("delivered_at", sa.Double()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "assignments",
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("experiment", sa.String(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("arm", sa.String(), nullable=False),
        sa.Column("probability", sa.Double()),
        sa.Column("levels", sa.String(), nullable=False),
        sa.Column("exclusion", sa.String()),
        sa.Column("user_name", sa.String()),
        sa.Column("client", sa.String()),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("entry_chars", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("session_id", "experiment"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "client_keys",
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("user_name", sa.String(), nullable=False),
        sa.Column("opt_out", sa.Boolean(), nullable=False),
        sa.Column("pinned_arm", sa.String()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double()),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "content_uses",
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("hash", "session_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "contents",
        sa.Column("hash", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "epochs",
        sa.Column("experiment", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("data", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("experiment", "number"),
    )
    op.create_table(
        "erasures",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("erased_at", sa.Double(), nullable=False),
        sa.Column("forgotten_at", sa.Double()),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "feedback",
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("session_id", "name"),
    )
    op.create_table(
        "gaps",
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("lost_turns", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("started_at"),
    )
    op.create_table(
        "links",
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("turn_id", sa.BigInteger(), nullable=False),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("upstream", sa.String()),
        sa.Column("model", sa.String()),
        sa.PrimaryKeyConstraint("key", "turn_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "outcomes",
        sa.Column("experiment", sa.String(), nullable=False),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("stamp", sa.String(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("experiment", "session_id"),
    )
    op.create_table(
        "prompts",
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("turn_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.Column("opening", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("session_id", "key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "readings",
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("turn_id", sa.BigInteger(), nullable=False),
        sa.Column("reader", sa.String(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("session_id", "turn_id", "reader"),
    )
    op.create_table(
        "tool_calls",
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("turn_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("call_id", sa.String(), nullable=False),
        sa.Column("tool", sa.String(), nullable=False),
        sa.Column("fault", sa.String()),
        sa.Column("command", sa.String()),
        sa.PrimaryKeyConstraint("session_id", "turn_id", "position"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "tool_results",
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("turn_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("issued_by", sa.BigInteger()),
        sa.Column("call_id", sa.String(), nullable=False),
        sa.Column("tool", sa.String()),
        sa.Column("outcome", sa.String(), nullable=False),
        sa.Column("exit_code", sa.BigInteger()),
        sa.Column("is_command", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("session_id", "key"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turns",
        sa.Column(
            "id",
            sa.BigInteger().with_variant(sa.Integer(), "sqlite"),
            autoincrement=False,
            nullable=False,
        ),
        sa.Column("session_id", sa.String(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("api", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("requested_model", sa.String(), nullable=False),
        sa.Column("experiment", sa.String()),
        sa.Column("user_name", sa.String()),
        sa.Column("client", sa.String()),
        sa.Column("label", sa.String()),
        sa.Column("arm", sa.String()),
        sa.Column("upstream", sa.String()),
        sa.Column("served_model", sa.String()),
        sa.Column("status", sa.Integer()),
        sa.Column("ending", sa.String(), nullable=False),
        sa.Column("error", sa.String()),
        sa.Column("first_byte_ms", sa.Double()),
        sa.Column("latency_ms", sa.Double()),
        sa.Column("input_tokens", sa.BigInteger()),
        sa.Column("cache_read_tokens", sa.BigInteger()),
        sa.Column("cache_write_tokens", sa.BigInteger()),
        sa.Column("output_tokens", sa.BigInteger()),
        sa.Column("cache_write_1h_tokens", sa.BigInteger()),
        sa.Column("service_tier", sa.String()),
        sa.Column("translated", sa.Boolean(), nullable=False),
        sa.Column("dropped", sa.String()),
        sa.Column("ambiguous", sa.Boolean(), nullable=False),
        sa.Column("anchor_id", sa.BigInteger()),
        sa.Column("new_from", sa.Integer(), nullable=False),
        sa.Column("extractor", sa.String()),
        sa.Column("manifest", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("content_uses_by_session", "content_uses", ["session_id"], unique=False)
    op.create_index("turns_by_session", "turns", ["session_id"], unique=False)
