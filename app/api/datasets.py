"""`store.dataset`: sorted-cell datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from cellbasis.api.basis import Bases
from cellbasis.api.handle import Section
from cellbasis.api.inputs import as_list, gene_table_hash, label_map_of, tree_of, with_platform
from cellbasis.core.errors import InputError, NotFoundError
from cellbasis.core.expression import Expression
from cellbasis.core.genes import GeneTable
from cellbasis.core.records import Findings
from cellbasis.core.reference import Reference
from cellbasis.ingest.options import ReadOptions, Source
from cellbasis.ingest.reading.expression import read_expression
from cellbasis.ingest.sheets.labels import label_samples
from cellbasis.ingest.sheets.relabel import relabelled
from cellbasis.ingest.sheets.samples import attach_samples
from cellbasis.registry.data import datasets, snapshots
from cellbasis.registry.store.names import checked_name

LISTED = ["name", "platform", "unit", "n_samples", "n_genes", "n_cell_types", "retired", "created_at", "created_by"]


class Datasets(Section):
    def add(
        self,
        data: Source,
        name: str,
        *,
        samples: "Source | None" = None,
        labels: Any = None,
        platform: str | None = None,
        **read: Any,
    ) -> dict[str, Any]:
        """Store sorted cells. `samples` is a sheet with `sample` and `cell_type`; `labels` a map, as a table or a dict.

        Adding the same content again changes nothing, and gives the record that holds it.
        """
        checked_name(name, "dataset")
        tree = tree_of(self.store)
        self.store.progress("Reading", 0, 1)
        expression = read_expression(data, ReadOptions(**read))
        self.store.progress("Reading", 1, 1)
        if samples is not None:
            expression = attach_samples(expression, samples)
        expression = with_platform(label_samples(expression, tree, label_map_of(labels, tree)), platform)
        held, added = datasets.add(self.database, name, expression, gene_table_hash(read))
        if added:
            notes = [*expression.notes, f"Stored the dataset {name}.", *Bases(self.store).follow_changes()]
        else:
            notes = [f"The store holds this already as {held.name}{' (retired)' * held.retired}; nothing changed."]
        return asdict(held) | {"added": added, "notes": notes}

    def show(self, name: str) -> dict[str, Any]:
        """A dataset's record, with its sample sheet as `samples`."""
        with self.database.read() as transaction:
            held = datasets.record(transaction, name)
            return asdict(held) | {"samples": datasets.sheet(transaction, name, held.revision).reset_index()}

    def load(self, name: str, revision: int | None = None) -> Expression:
        """A dataset's values, with today's labels or those of the revision that an old version used."""
        with self.database.read() as transaction:
            return datasets.load(transaction, name, revision)

    def relabel(
        self,
        name: str,
        *,
        labels: Any = None,
        samples: "Source | None" = None,
        cell_types: Mapping[str, str] | None = None,
        reason: str = "",
    ) -> dict[str, Any]:
        """Change cell types by a label map, by a sheet of some or all samples, or by sample in `cell_types`.

        `-` sets a sample aside. Samples that none of these mentions stay as they are.
        """
        if labels is None and samples is None and not cell_types:
            raise InputError("Say what to change, with --labels, --samples or --set.")
        tree = tree_of(self.store)
        with self.database.read() as transaction:
            before = datasets.record(transaction, name)
            sheet = datasets.sheet(transaction, name, before.revision)
        sheet = relabelled(sheet, tree, label_map_of(labels, tree), samples, cell_types or {})
        with self.database.write() as transaction:
            changed = datasets.relabel(transaction, before, sheet, reason)
        return self._after_change(name, changed, f"Relabelled {name}.")

    def retire(self, name: str, reason: str = "") -> dict[str, Any]:
        """Keep a dataset out of later builds. Versions that used it keep it as their input."""
        with self.database.write() as transaction:
            changed = datasets.set_retired(transaction, name, True, reason)
        return self._after_change(name, changed, f"Retired {name}.")

    def reinstate(self, name: str, reason: str = "") -> dict[str, Any]:
        """Bring a retired dataset back."""
        with self.database.write() as transaction:
            changed = datasets.set_retired(transaction, name, False, reason)
        return self._after_change(name, changed, f"Reinstated {name}.")

    def qc(self, names: str | Sequence[str] = ()) -> Findings:
        """Samples that look like another type, impure sorts, and samples held twice: in these datasets, or in all."""
        from cellbasis.analysis.qc.checks import check

        wanted = snapshots.revisions(self.database, as_list(names))
        every = snapshots.load(self.database, snapshots.revisions(self.database) | wanted, self.store.progress)
        return check(Reference(every, tree_of(self.store)), [*wanted])

    def reference(self, names: str | Sequence[str] = ()) -> Reference:
        """These datasets, or all in use, as builders see them: without samples that are set aside or repeated."""
        loaded = snapshots.load(self.database, snapshots.revisions(self.database, as_list(names)), self.store.progress)
        return Reference(snapshots.without_repeats(loaded)[0], tree_of(self.store))

    def samples(self) -> pd.DataFrame:
        """Every sample of the datasets in use: its dataset, cell type, label, platform, donor, disease and study."""
        with self.database.read() as transaction:
            return datasets.samples_in_use(transaction)

    def gene(self, identifier: str) -> pd.DataFrame:
        """A gene's expression in every sample, by symbol, Ensembl or Entrez id. `attrs["gene"]` is its symbol."""
        symbol = GeneTable.builtin().resolve([identifier.strip()])[0] or identifier.strip()
        with self.database.read() as transaction:
            values = datasets.gene_everywhere(transaction, symbol)
        if values.empty:
            raise NotFoundError(f"No dataset in use holds the gene {symbol!r}.")
        values.attrs["gene"] = symbol
        return values

    def list(self) -> pd.DataFrame:
        """Every dataset, oldest first."""
        with self.database.read() as transaction:
            rows = [
                asdict(held) | {"n_cell_types": len(held.type_counts)}
                for held in datasets.records(transaction).values()
            ]
        return pd.DataFrame(rows, columns=LISTED)

    def _after_change(self, name: str, changed: bool, done: str) -> dict[str, Any]:
        notes = [done, *Bases(self.store).follow_changes()] if changed else ["Nothing changed."]
        with self.database.read() as transaction:
            return asdict(datasets.record(transaction, name)) | {"changed": changed, "notes": notes}
