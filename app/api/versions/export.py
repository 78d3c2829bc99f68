"""Writing a matrix to a file, with or without a store."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from cellbasis.api.handle import StoreHandle
from cellbasis.core.basis import NamedBasis
from cellbasis.output.files import save_bytes, save_table
from cellbasis.registry.versions import matrix_file
from cellbasis.registry.versions.supplied import loses_in_a_table


def packed(named: NamedBasis, store: StoreHandle | None) -> bytes:
    """The whole matrix as a zip file, with its lineage if it is a stored version."""
    if store is None or named.version is None:
        return matrix_file.pack(named, pd.DataFrame(), [])
    from cellbasis.registry.versions import descriptions

    with store.database.read() as transaction:
        chain = descriptions.ancestors(transaction, named.ref)
    records = [{"ref": version.ref, "recipe": asdict(version.recipe), "inputs": version.inputs} for version in chain]
    return matrix_file.pack(named, descriptions.lineage_table(chain), records)


def export(named: NamedBasis, path: Path | None, store: StoreHandle | None) -> pd.DataFrame:
    """The values, with notes in `attrs`. A `.zip` path gets the whole matrix, and any other the values alone."""
    values, notes = named.basis.values.copy(), []
    if path is not None and path.suffix.lower() == ".zip":
        save_bytes(packed(named, store), path)
    else:
        if path is not None:
            save_table(values, path)
        if loses_in_a_table(named.basis):
            lost = "weights and method" if named.basis.method == "weighted" else "method and protocol"
            notes.append(
                f"A plain table suits other tools, but lacks the {lost} of {named.ref}, so estimates from it can "
                "be much less accurate. To keep the whole matrix, write it to a .zip file."
            )
    values.attrs["notes"] = notes
    return values
