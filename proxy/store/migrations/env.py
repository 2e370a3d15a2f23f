"""Alembic's entry point. `Log` hands it a connection that already holds the lock."""

from alembic import context

from proxy.store.schema import METADATA

context.configure(connection=context.config.attributes["connection"], target_metadata=METADATA)
context.run_migrations()
