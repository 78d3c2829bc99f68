"""Tables of cell proportions measured by cytometry, as people type them and as analysers and FlowJo export them."""

import re
from collections.abc import Collection
from dataclasses import astuple, replace

import pandas as pd

from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.expression import Measured, MeasuredColumn
from cellbasis.core.messages import InputError, Note, listing
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.gates import RED_CELL_INDEX, Gate, cell_type_of, is_whole, parse_gate
from cellbasis.ingest.sheets.labels import LabelMap, decide_labels, match_all
from cellbasis.ingest.sheets.samples import STANDARD_COLUMNS, SUMMARY_ROWS, Join, join_samples, read_sheet
from cellbasis.ingest.sheets.shares import CONVENTIONAL, Column, check_tree, shares_of_all_cells
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.rows import plain_name
from cellbasis.ingest.text.text_table import to_numbers

NUMBER = r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?\s*%?"
FLAGS = r"^(?:[-+*#.]{2,}|[-*])$|(?<=\d) ?(?:[HL]{1,2}|[*!R@↑↓]+)$"
"""How analysers mark a value that they could not give, or one outside the normal range."""
STATED = ("percent", "count")
WHITE_CELLS = re.compile(r"(?i)wbc|leu[ck]|white|cd45|total|tlc")
POPULATION_COLUMNS = ("celltype", "population", "populationname", "gate", "parameter", "analyte", "test")


def read_measured(
    source: Source,
    samples: pd.Index,
    tree: CellTypeTree,
    label_map: LabelMap | None = None,
    *,
    measured_before: Collection[str] = (),
) -> Measured:
    """Shares of all cells, as fractions of 1, for those of `samples` that were measured.

    Samples may be in rows or in columns, or the table may be long, with a row for each sample and cell type.
    """
    name = source_name(source)
    join, gates, cells, given = _read_cells(source, samples, tree, label_map)
    columns, unused = _typed(gates, tree, label_map or {})
    numbers = _numbers(cells, columns, name).set_axis([join.names[sample] for sample in given])
    for column in columns:
        column.values = numbers[column.gate.header].loc[samples[samples.isin(numbers.index)]]
    kept = shares_of_all_cells(name, columns, tree, label_map or {})
    if not any(column.values.notna().any() for column in kept.values()):
        raise InputError(
            f"{name} holds no measured proportions. It needs numbers for each sample, under a cell type that no label "
            "map sets aside."
        )
    measured = Measured(
        pd.DataFrame({label: column.values for label, column in kept.items()}).rename_axis("sample"),
        {label: str(column.cell_type) for label, column in kept.items() if column.cell_type != REMAINDER},
    )
    notes = [*join.notes(name), *check_tree(name, measured, tree)]
    absent = samples.difference([*measured.values.dropna(how="all").index, *measured_before], sort=False)
    if len(absent):
        notes.append(Note("unmeasured", "{file} has no measurements for {samples}.", file=name, samples=absent))
    unused_rows = {header: MeasuredColumn(header, None, why) for header, why in unused.items()}
    by_header = unused_rows | {column.gate.header: column.record for column in columns}
    record = tuple(by_header[gate.header] for gate in gates)
    taken = [f"{row.column} as {row.cell_type} ({row.read_as})" for row in record if row.cell_type]
    left_out = [f"{row.column} ({row.read_as})" for row in record if not row.cell_type]
    template = "From {file}, took {taken:60}." + " Left out {left_out:12}." * bool(left_out)
    rows = map(astuple, record)
    notes.append(Note("measured_columns", template, file=name, taken=taken, left_out=left_out, columns=rows))
    return replace(measured, notes=tuple(notes), columns=record)


def _read_cells(
    source: Source, samples: pd.Index, tree: CellTypeTree, label_map: LabelMap | None
) -> tuple[Join, list[Gate], pd.DataFrame, list[str]]:
    """The gates, the text of their values, and the name that the table gives each row's sample."""
    name, table = source_name(source), read_sheet(source, ("sample", "cell_type", "sample id", "sample no"), units=True)
    table = table[~table.iloc[:, 0].map(plain_name).isin(SUMMARY_ROWS) | table.iloc[:, 0].isin(samples)]
    join = join_samples(table, samples)
    across = join_samples(pd.DataFrame({"sample": table.columns[1:]}), samples)
    plain = {plain_name(column): column for column in table}
    unit_columns = [plain[known] for known in ("unit", "units") if known in plain]
    units = table[unit_columns[0]] if unit_columns else ""
    if len(across.names) > len(join.names):
        labels = (table.iloc[:, 0] + " " + units).str.strip()
        rows = table[list(across.names)].assign(label=labels).drop_duplicates()
        if len(repeated := rows["label"][rows["label"].duplicated()]):
            raise InputError(f"{name} has rows that disagree for {listing(repeated)}. Keep one of each.")
        cells = rows.set_index("label").T.rename_axis("sample")
        return across, list(map(parse_gate, cells)), cells, cells.index.tolist()
    population = next((plain[known] for known in POPULATION_COLUMNS if known in plain), None)
    if population and not table[population].str.fullmatch(NUMBER).any():
        rows = join.rows(name, [population, *unit_columns])
        gates, cells = _from_long(rows.assign(unit=units), join.key, population, plain.get("parentname"))
        return join, gates, cells, cells.index.tolist()
    rows = join.rows(name)
    # Text beside the numbers, such as a donor or a date, is no measurement.
    known = decide_labels(rows, tree, label_map)
    headers = [header for header in rows if header != join.key and header not in STANDARD_COLUMNS]
    headers = [header for header in headers if known.get(header) or _has_numbers(rows[header])]
    return join, list(map(parse_gate, headers)), rows[headers], rows[join.key].tolist()


def _from_long(rows: pd.DataFrame, key: str, population: str, parent: str | None) -> tuple[list[Gate], pd.DataFrame]:
    measures = [column for column in rows if column not in (key, *STANDARD_COLUMNS) and _has_numbers(rows[column])]
    measures = [column for column in measures if parse_gate(f"cells {column}").measure in STATED] or measures[-1:]
    gates, cells = {}, dict[str, dict[str, str]]()
    for measure in measures:
        stated = measure if parse_gate(f"cells {measure}").measure != "unstated" else ""
        for row in rows.to_dict("records"):
            gate = parse_gate(f"{row[population]} {stated} {row['unit']}".strip())
            if parent and plain_name(gate.of) == "parent":
                gate = replace(gate, of=row[parent])
            if plain_name(measure) in ("proportion", "fraction"):  # as exported, under the headers that they came with
                gate = replace(gate, measure="unstated")
            gate = replace(gate, header=f"{row[population]} {measure if measures[1:] else row['unit']}".strip())
            gates[gate.header] = gate
            cells.setdefault(gate.header, {})[row[key]] = row[measure]
    return list(gates.values()), pd.DataFrame(cells, dtype=str).fillna("").rename_axis("sample")


def _has_numbers(cells: pd.Series) -> bool:
    return bool(cells.str.replace(FLAGS, "", regex=True).str.fullmatch(NUMBER).any())


def _typed(gates: list[Gate], tree: CellTypeTree, label_map: LabelMap) -> tuple[list[Column], dict[str, str]]:
    """The columns that are cell types, or that others are shares of. For the rest, why they are left out."""
    by_header = decide_labels((gate.header for gate in gates), tree, label_map)
    decided = decide_labels((gate.population for gate in gates), tree, label_map) | by_header
    parents = {gate.path[:end] for gate in gates for end in range(1, len(gate.path))} | {(gate.of,) for gate in gates}
    columns, unused, unknown = [], {}, []
    for gate in gates:
        key = next((key for key in (gate.header, gate.population) if key in decided), None)
        cell_type = decided[key] if key else cell_type_of(gate.path, tree) or cell_type_of((gate.of, *gate.path), tree)
        is_named_total = gate.has_path or gate.measure in STATED or WHITE_CELLS.search(gate.header)
        is_total = (
            "mixture" in tree.path(cell_type)
            if cell_type
            else not key and bool(is_named_total) and all(map(is_whole, gate.path))
        )
        if gate.measure == "other" or (RED_CELL_INDEX.match(gate.header) and gate.measure != "percent"):
            unused[gate.header] = "no cell type"
        elif cell_type or is_total or gate.path in parents:
            columns.append(Column(gate, cell_type, is_total))
        elif key:
            unused[gate.header] = "set aside"
        else:
            unknown.append(gate)
    # An analyser writes dozens of other numbers. Elsewhere, a column may be a cell type that is spelt in a new way.
    is_analyser = any(RED_CELL_INDEX.match(gate.header) for gate in gates)
    are_marked = any(columns) and all(column.gate.measure in STATED for column in columns if not column.is_total)
    if doubtful := [gate.header for gate in unknown if not is_analyser and (gate.measure in STATED or not are_marked)]:
        settled = {column.gate.header: column.cell_type for column in columns if column.cell_type}
        # In the map that this proposes, a type for conventional CD4 T cells would pass for the user's decision.
        settled = {header: name for header, name in settled.items() if not CONVENTIONAL.search(header)}
        match_all([*settled, *doubtful], tree, {**label_map, **settled})
    return columns, unused | {gate.header: "not known as a cell type" for gate in unknown}


def _numbers(cells: pd.DataFrame, columns: list[Column], name: str) -> pd.DataFrame:
    """As they are written. A % sign on a column's numbers says that they are percentages, whatever their size."""
    cells = cells[[column.gate.header for column in columns]].replace(FLAGS, "", regex=True)
    for column in columns:
        if cells[column.gate.header].str.endswith("%").any():
            to_numbers(cells[[column.gate.header]], name)  # refuses numbers that lack the sign
            column.gate, column.is_signed = replace(column.gate, measure="percent"), True
    return to_numbers(cells.replace(r"\s*%$", "", regex=True), name)
