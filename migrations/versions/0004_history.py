"""Estimates of every cell type of the tree, whichever matrix made them."""

from alembic import op

revision = "0004"
down_revision = "0003"

# The registry fills the table, which follows from the runs, once the migrations are done.
TYPE_SUMS = """basis_hash VARCHAR NOT NULL, run_columns VARCHAR[] NOT NULL, cell_type VARCHAR NOT NULL,
    positions INTEGER[] NOT NULL"""

VIEWS = {
    "runs": """
        SELECT r.id AS run_id, r.cohort, r.basis, r.version, r.method, r.protocol, r.n_samples, r.absolute, r.settings,
            b.content_hash AS basis_hash, m.content_hash AS input_hash, r.software, r.created_at, r.created_by,
            r.stored_cohort, r.n_erased
        FROM run_records r JOIN bases b ON b.id = r.basis_id JOIN matrices m ON m.id = r.matrix_id""",
    "cell_type_totals": """
        SELECT r.id AS run_id, r.cohort, s.sample, r.basis, r.version, r.method, t.cell_type,
            list_sum(list_select(s.proportions, list_transform(t.positions, lambda position: position + 1)))
                AS proportion,
            s.fit_flags, r.stored_cohort
        FROM run_records r JOIN bases b ON b.id = r.basis_id
        JOIN type_sums t ON t.basis_hash = b.content_hash AND t.run_columns = r.cell_types
        JOIN run_samples s ON s.run_id = r.id""",
}


def upgrade() -> None:
    op.execute(f"CREATE TABLE type_sums ({TYPE_SUMS})")
    for name, query in VIEWS.items():
        op.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")
