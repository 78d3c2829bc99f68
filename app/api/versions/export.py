"""Writing a matrix to a file, with or without a store."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from cellbasis.api.inputs import tree_of
from cellbasis.api.verbs import StoreHandle
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.messages import Note
from cellbasis.ingest.atomic import is_stream
from cellbasis.output.files import COMPRESSORS, save_bytes, save_files, table_suffixes
from cellbasis.output.table_formats import r_matrix, table_bytes
from cellbasis.registry.versions import matrix_file
from cellbasis.registry.versions.supplied import loses_in_a_table


def packed(named: NamedBasis, store: StoreHandle | None) -> bytes:
    """The whole matrix as a zip file, with its lineage if it is a stored version."""
    if store is None or named.version is None:
        return matrix_file.pack(named, pd.DataFrame(), [])
    from cellbasis.registry.versions import descriptions

    chain = store.database.look_up(descriptions.ancestors, named.ref)
    records = [{"ref": version.ref, "recipe": asdict(version.recipe), "inputs": version.inputs} for version in chain]
    return matrix_file.pack(named, descriptions.lineage_table(chain), records)


def export(named: NamedBasis, path: Path | None, store: StoreHandle | None, *, all_genes: bool = False) -> pd.DataFrame:
    """The table, with notes in `attrs`. A `.zip` path gets the whole matrix, and any other a table and credits."""
    notes: list[str]
    if path is not None and path.suffix.lower() == ".zip":
        save_bytes(packed(named, store), path)
        values, notes = named.basis.values.copy(), []
    else:
        values, notes = plain_table(named, all_genes)
        notes += [
            *_scored(named, values, store),
            *(Note("credit", "{text}", text=text) for text in named.basis.credits),
        ]
        if path is not None:
            format, compression = table_suffixes(path)
            files = {path: COMPRESSORS[compression](table_file(named, values, format))}
            if named.basis.credits and not is_stream(path):
                files[path.with_name(f"{path.name}.credits.txt")] = "\n\n".join([*notes, ""]).encode()
            save_files(files)
    values.attrs["notes"] = notes
    return values


def plain_table(named: NamedBasis, all_genes: bool = False) -> tuple[pd.DataFrame, list[str]]:
    """The values for other tools, and a note on what they lack."""
    from cellbasis.registry.builders.weighted.markers import signature

    basis, is_weighted = named.basis, named.basis.method == "weighted"
    values = (signature(basis) if is_weighted and not all_genes else basis.values).copy()
    text = "This table has {genes:,} of the {total:,} genes of {basis}, chosen for plain regression. It"
    text = text if len(values) < len(basis.values) else "This table has every gene of {basis}, but"
    text += " lacks the {lost}, so estimates from it can be much less accurate. A .zip file keeps the whole matrix."
    lost = "weights and method" if is_weighted else "method and protocol"
    note = Note("plain_table", text, genes=len(values), total=len(basis.values), basis=named.ref, lost=lost)
    return values, [note] if loses_in_a_table(basis) else []


def table_file(named: NamedBasis, values: pd.DataFrame, format: str) -> bytes:
    return r_matrix(values, [named.ref, *named.basis.credits]) if format == ".rds" else table_bytes(values, format)


def _scored(named: NamedBasis, values: pd.DataFrame, store: StoreHandle | None) -> list[Note]:
    """The table's accuracy as another tool would have it, then the whole matrix's."""
    if store is None or not loses_in_a_table(named.basis):
        return []
    from cellbasis.analysis.evaluation.versions import accuracy_note, by_cohort
    from cellbasis.registry.versions.promotion import benchmarks

    tree, every = tree_of(store), list(benchmarks(store.database, [named], store.progress))
    fair = [benchmark for benchmark in every if not benchmark.flatters(named)]
    table = Basis(values, named.basis.unit, named.basis.cell_types, method="svr")
    matrices = {"this table, under ν-SVR,": table, "the whole matrix": named.basis} if every else {}
    notes = [accuracy_note(subject, by_cohort(basis, fair or every, tree), tree) for subject, basis in matrices.items()]
    if every and not fair:
        notes.append(Note("flattered", "Those cohorts shaped the matrix, so both figures are flattered."))
    return notes
