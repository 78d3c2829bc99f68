"""Estimates of every cell type of the tree, whichever matrix made them."""

from alembic import op

revision = "0004"
down_revision = "0003"

# The registry fills the table, which follows from the runs, once the migrations are done.
TYPE_SUMS = """basis_hash VARCHAR NOT NULL, run_columns VARCHAR[] NOT NULL, cell_type VARCHAR NOT NULL,
    positions INTEGER[] NOT NULL"""


def upgrade() -> None:
    op.execute(f"CREATE TABLE type_sums ({TYPE_SUMS})")
