"""The documented views. They hold no data, so every upgrade ends by making them again, as they stand here."""

TODAY = "sample_sets s JOIN sample_set_revisions r ON r.set_id = s.id AND r.revision = s.revision"
LETTERS = r"regexp_replace(lower({}), '[^\pL\pN]', '', 'g')"
DONOR_HEADERS = ", ".join(
    f"list_position(headers, '{word}{ending}')"
    for word in ("donor", "subject", "patient", "participant")
    for ending in ("", "id")
)


def _texts(document: str, part: str, shape: str = '["VARCHAR"]') -> str:
    return f"from_json(json_extract({document}, '{part}'), '{shape}')"


def _sheet_rows(kind: str) -> str:
    """A row per sample of today's sheets, with its filled `cells` as a map."""
    return f"""
        SELECT name, retired, platform, matrix_id, position, sample, texts[donor_at] AS donor,
            CASE reasons[sample] WHEN '' THEN 'no reason given' ELSE reasons[sample] END AS reason,
            map_from_entries(list_filter(list_zip(columns, texts), lambda cell: cell[2] IS NOT NULL)) AS cells
        FROM (
            SELECT name, retired, platform, matrix_id, columns, reasons, unnest(names) AS sample,
                generate_subscripts(names, 1) AS position, unnest(rows) AS texts,
                coalesce(list_position(headers, preferred), {DONOR_HEADERS}) AS donor_at
            FROM (
                SELECT s.name, s.retired, r.platform, r.matrix_id, {_texts("r.sheet", "$.index")} AS names,
                    {_texts("r.sheet", "$.columns")} AS columns, {_texts("r.sheet", "$.data", '[["VARCHAR"]]')} AS rows,
                    list_transform(columns, lambda header: {LETTERS.format("header")}) AS headers,
                    from_json(r.set_aside, '"MAP(VARCHAR, VARCHAR)"') AS reasons,
                    coalesce((
                        SELECT {LETTERS.format("json_extract_string(value, '$')")} FROM store_settings
                        WHERE name = 'donor-column'
                    ), 'donor') AS preferred
                FROM {TODAY} WHERE s.kind = '{kind}'
            )
        )"""


CELL_TYPE = "CASE WHEN reason IS NULL THEN cells['cell_type'] END AS cell_type"
VIEWS = {
    "datasets": f"""
        SELECT s.name, r.platform, m.unit, len(m.samples) AS n_samples, m.n_genes, s.retired, s.revision,
            m.content_hash, s.created_at, s.created_by
        FROM {TODAY} JOIN matrices m ON m.id = r.matrix_id WHERE s.kind = 'dataset'""",
    "samples": f"""
        SELECT name AS dataset, sample, {CELL_TYPE}, cells['label'] AS label,
            coalesce(cells['platform'], platform) AS platform, donor, cells['disease'] AS disease,
            cells['study'] AS study,
            to_json(map_from_entries(list_filter(
                map_entries(cells), lambda cell: cell.key NOT IN ('label', 'cell_type')
            )))::VARCHAR AS attributes,
            retired, reason AS set_aside
        FROM ({_sheet_rows("dataset")})""",
    "expression": f"""
        SELECT e.dataset, t.sample, t.cell_type, e.gene, e.value, e.unit
        FROM (
            SELECT s.name AS dataset, m.unit, g.gene, unnest(g.amounts) AS value,
                generate_subscripts(g.amounts, 1) AS position
            FROM {TODAY} JOIN single_rows g ON g.matrix_id = r.matrix_id JOIN matrices m ON m.id = r.matrix_id
            WHERE s.kind = 'dataset'
        ) e JOIN (
            SELECT name AS dataset, position, sample, {CELL_TYPE} FROM ({_sheet_rows("dataset")})
        ) t USING (dataset, position)
        WHERE NOT isnan(e.value)""",
    "cohorts": f"""
        SELECT s.name, r.platform, m.unit, len(m.samples) AS n_samples, m.n_genes, r.measured IS NOT NULL AS measured,
            s.revision, r.sheet_hash AS content_hash, s.created_at, s.created_by, s.retired
        FROM {TODAY} JOIN matrices m ON m.id = r.matrix_id WHERE s.kind = 'cohort'""",
    "cohort_samples": f"""
        SELECT name AS cohort, sample, donor, to_json(cells)::VARCHAR AS attributes, reason AS set_aside
        FROM ({_sheet_rows("cohort")})""",
    # Labels of one type are parts of it, and add up only where all were measured.
    "measured": f"""
        SELECT cohort, sample, cell_types[label] AS cell_type, sum(share) AS proportion
        FROM (
            SELECT cohort, cell_types, sample, unnest(labels) AS label, unnest(shares) AS share
            FROM (
                SELECT s.name AS cohort, {_texts("r.measured", "$.values.columns")} AS labels,
                    {_texts("r.measured", "$.cell_types", '"MAP(VARCHAR, VARCHAR)"')} AS cell_types,
                    unnest({_texts("r.measured", "$.values.index")}) AS sample,
                    unnest({_texts("r.measured", "$.values.data", '[["DOUBLE"]]')}) AS shares
                FROM {TODAY} WHERE s.kind = 'cohort'
            )
        )
        WHERE cell_types[label] IS NOT NULL GROUP BY ALL HAVING count(share) = count(*)""",
    "basis_versions": """
        SELECT v.name, v.number AS version, a.number = v.number AS promoted, v.parent, v.made_by,
            len(b.genes) AS n_genes, len(b.cell_types) AS n_cell_types, b.content_hash, v.recipe, v.inputs,
            v.software, v.created_at, v.created_by
        FROM version_records v JOIN bases b ON b.id = v.basis_id
        JOIN aliases a ON a.name = v.name AND a.alias = 'current'""",
    "basis_values": """
        SELECT basis, version, gene, unnest(cell_types) AS cell_type,
            unnest(amounts) AS value
        FROM (
            SELECT v.name AS basis, v.number AS version, b.cell_types, unnest(b.genes) AS gene,
                unnest(b.amounts) AS amounts
            FROM version_records v JOIN bases b ON b.id = v.basis_id
        )""",
    "cell_type_totals": """
        SELECT r.id AS run_id, r.cohort, s.sample, r.basis, r.version, r.method, t.cell_type,
            list_sum(list_select(s.proportions, list_transform(t.summed, lambda position: position + 1))) AS proportion,
            s.fit_flags, r.stored_cohort
        FROM run_records r JOIN bases b ON b.id = r.basis_id
        JOIN (SELECT *, unnest(cell_types) AS cell_type, unnest(positions) AS summed FROM type_sums) t
            ON t.basis_hash = b.content_hash AND t.run_columns = r.cell_types
        JOIN run_samples s ON s.run_id = r.id WHERE r.retracted IS NULL""",
    "runs": """
        SELECT r.id AS run_id, r.cohort, r.basis, r.version, r.method, r.protocol, r.n_samples, r.absolute, r.settings,
            b.content_hash AS basis_hash, m.content_hash AS input_hash, r.software, r.created_at, r.created_by,
            r.stored_cohort, r.n_erased, r.label, r.retracted
        FROM run_records r JOIN bases b ON b.id = r.basis_id JOIN matrices m ON m.id = r.matrix_id""",
    "estimates": """
        SELECT r.id AS run_id, r.cohort, s.sample, r.basis, r.version, r.method, unnest(r.cell_types) AS cell_type,
            unnest(s.proportions) AS proportion
        FROM run_samples s JOIN run_records r ON r.id = s.run_id WHERE r.retracted IS NULL""",
    "fits": "SELECT run_id, sample, fit_r, fit_rmse, fit_p, fit_flags FROM run_samples",
}
