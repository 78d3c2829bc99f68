"""Datasets, cohorts, versions and runs."""

from alembic import op

revision = "0001"
down_revision = None

MADE = "created_at TIMESTAMP NOT NULL, created_by VARCHAR NOT NULL"
GENE_ROW = "matrix_id INTEGER NOT NULL, position INTEGER NOT NULL, gene VARCHAR NOT NULL, length DOUBLE"

TABLES = {
    "events": f"""id INTEGER PRIMARY KEY, {MADE},
        action VARCHAR NOT NULL, subject VARCHAR NOT NULL, details VARCHAR NOT NULL""",
    "store_settings": "name VARCHAR PRIMARY KEY, value VARCHAR NOT NULL",
    "lab_types": "id INTEGER PRIMARY KEY, name VARCHAR NOT NULL, parent VARCHAR NOT NULL, synonyms VARCHAR NOT NULL",
    "matrices": """id INTEGER PRIMARY KEY, content_hash VARCHAR NOT NULL, layout_hash VARCHAR NOT NULL, unit VARCHAR,
        n_genes INTEGER NOT NULL, samples VARCHAR[] NOT NULL, is_double BOOLEAN NOT NULL""",
    "single_rows": f"{GENE_ROW}, amounts FLOAT[] NOT NULL",
    "double_rows": f"{GENE_ROW}, amounts DOUBLE[] NOT NULL",
    "dataset_records": f"""name VARCHAR PRIMARY KEY, matrix_id INTEGER NOT NULL, revision INTEGER NOT NULL,
        retired BOOLEAN NOT NULL, platform VARCHAR, tpm_factors VARCHAR NOT NULL, gene_table_hash VARCHAR NOT NULL,
        notes VARCHAR NOT NULL, {MADE}""",
    "dataset_revisions": f"""dataset VARCHAR, revision INTEGER, labels_hash VARCHAR NOT NULL,
        type_counts VARCHAR NOT NULL, {MADE}, PRIMARY KEY (dataset, revision)""",
    "dataset_samples": """dataset VARCHAR NOT NULL, revision INTEGER NOT NULL, position INTEGER NOT NULL,
        sample VARCHAR NOT NULL, label VARCHAR, cell_type VARCHAR, attributes VARCHAR NOT NULL""",
    "cohort_records": f"""name VARCHAR, revision INTEGER, matrix_id INTEGER NOT NULL, content_hash VARCHAR NOT NULL,
        platform VARCHAR, sheet VARCHAR NOT NULL, measured VARCHAR, gene_table_hash VARCHAR NOT NULL,
        notes VARCHAR NOT NULL, {MADE}, PRIMARY KEY (name, revision)""",
    "bases": """id INTEGER PRIMARY KEY, content_hash VARCHAR NOT NULL, document_hash VARCHAR NOT NULL,
        genes VARCHAR[] NOT NULL, cell_types VARCHAR[] NOT NULL, amounts DOUBLE[][] NOT NULL,
        details VARCHAR NOT NULL""",
    "version_records": f"""name VARCHAR, number INTEGER, parent VARCHAR, basis_id INTEGER NOT NULL,
        made_by VARCHAR NOT NULL, recipe VARCHAR NOT NULL, inputs VARCHAR NOT NULL, software VARCHAR NOT NULL, {MADE},
        PRIMARY KEY (name, number)""",
    "aliases": "name VARCHAR, alias VARCHAR, number INTEGER NOT NULL, PRIMARY KEY (name, alias)",
    "run_records": f"""id INTEGER PRIMARY KEY, cohort VARCHAR NOT NULL, matrix_id INTEGER NOT NULL, platform VARCHAR,
        sheet VARCHAR NOT NULL, basis VARCHAR NOT NULL, version INTEGER, basis_id INTEGER NOT NULL,
        method VARCHAR NOT NULL, protocol VARCHAR NOT NULL, settings VARCHAR NOT NULL, n_samples INTEGER NOT NULL,
        cell_types VARCHAR[] NOT NULL, absolute BOOLEAN NOT NULL, details VARCHAR NOT NULL,
        result_hash VARCHAR NOT NULL, software VARCHAR NOT NULL, {MADE}""",
    "run_samples": """run_id INTEGER NOT NULL, position INTEGER NOT NULL, sample VARCHAR NOT NULL,
        proportions DOUBLE[] NOT NULL, coefficients DOUBLE[] NOT NULL, low DOUBLE[], high DOUBLE[],
        fit_r DOUBLE, fit_rmse DOUBLE, fit_p DOUBLE, fit_flags VARCHAR NOT NULL""",
    "evaluation_records": f"""id INTEGER PRIMARY KEY, kind VARCHAR NOT NULL, settings VARCHAR NOT NULL,
        findings VARCHAR NOT NULL, software VARCHAR NOT NULL, {MADE}""",
}


def upgrade() -> None:
    for name, columns in TABLES.items():
        op.execute(f"CREATE TABLE {name} ({columns})")
