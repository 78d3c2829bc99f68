"""Alembic's entry point. The registry supplies the connection, inside a transaction of its own."""

from alembic import context
from alembic.ddl.impl import DefaultImpl

from cellbasis.migrations.views import VIEWS


class DuckDBImpl(DefaultImpl):
    __dialect__ = "duckdb"
    transactional_ddl = True


context.configure(connection=context.config.attributes["connection"])
with context.begin_transaction():
    context.run_migrations()
    for name, query in VIEWS.items():
        context.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
