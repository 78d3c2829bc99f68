"""`store.basis`: matrices and their versions."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from cellbasis.api.handle import Section
from cellbasis.api.inputs import as_list, basis_names, read_matrix, stored_basis, tree_of
from cellbasis.api.vocabulary import known_types
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.errors import CellbasisError, InputError
from cellbasis.core.options import Unit
from cellbasis.core.recipe import Step
from cellbasis.core.records import Findings
from cellbasis.ingest.options import Source
from cellbasis.output.files import save_table
from cellbasis.registry.builders import load_builder
from cellbasis.registry.store import lab
from cellbasis.registry.store.names import checked_name
from cellbasis.registry.versions import bases, building, descriptions, versions
from cellbasis.registry.versions.lineage import Holdings

Names = str | Sequence[str]
AUTO_REBUILD = "auto-rebuild"


class Bases(Section):
    def import_(
        self,
        source: Source,
        name: str,
        *,
        unit: Unit | None = None,
        protocol: str | None = None,
        target: "Source | None" = None,
        labels: Any = None,
    ) -> dict[str, Any]:
        """Store a matrix of genes × cell types as the next version of `name`."""
        checked_name(name, "basis")
        basis = read_matrix(source, tree_of(self.store), unit=unit, protocol=protocol, target=target, labels=labels)
        return self._add(name, basis, "import")

    def fetch(self, name: str) -> dict[str, Any]:
        """Download `immunostates`, `abis-seq` or `abis-microarray`, and store it."""
        from cellbasis.ingest.fetch.published import fetch_basis

        basis = fetch_basis(name, tree_of(self.store))
        added = self._add(name, basis, "fetch")
        return added | {"notes": [f"Licence: {basis.licence}", f"Cite: {basis.citation}", *added["notes"]]}

    def build(
        self,
        name: str,
        builder: str = "immunostates",
        *,
        datasets: Names = (),
        exclude: Names = (),
        platforms: Names = (),
        cell_types: Names = (),
        parameters: Mapping[str, Any] | None = None,
        batch: str | None = None,
        genes_from: str | None = None,
    ) -> dict[str, Any]:
        """Build the next version of `name` from these datasets, or from all, later ones included.

        `genes_from` keeps that version's genes and re-estimates only the values. `batch` is a sample-sheet column, or
        `dataset`, to correct with ComBat first.
        """
        load_builder(builder)
        if genes_from and (builder != "immunostates" or cell_types):
            raise InputError("--genes-from keeps a version's genes and cell types, and needs the immunostates builder.")
        step = self._step("reestimate" if genes_from else builder, datasets, cell_types, parameters)
        step = replace(step, exclude=sorted(as_list(exclude)), platforms=as_list(platforms), batch=batch)
        return self._report(building.build(self.database, name, step, genes_from, self.store.progress))

    def extend(
        self, ref: str, datasets: Names = (), *, cell_types: Names = (), parameters: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Make a child of `ref` that also draws on these datasets. `cell_types` are new columns to add."""
        step = self._step("extend", datasets, cell_types, parameters)
        return self._report(building.derive(self.database, ref, step, self.store.progress))

    def calibrate(
        self,
        ref: str,
        cohort: str | None = None,
        *,
        datasets: Names = (),
        matched: str | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Make a child of `ref` that is scaled for mRNA per cell. A new child's record holds the `findings`."""
        step = replace(self._step("calibrate", datasets, (), parameters), cohort=cohort, matched=matched)
        outcome = building.derive(self.database, ref, step, self.store.progress)
        return self._report(outcome) | {"findings": outcome.findings}

    def rebuild(self, name: str) -> dict[str, Any]:
        """Run the latest version's recipe again if its inputs have changed. The bare name keeps its meaning."""
        return self._report(building.rebuild(self.database, name, self.store.progress))

    def status(self) -> pd.DataFrame:
        """For each matrix: its promoted and latest versions, whether the latest is stale, and why."""
        with self.database.read() as transaction:
            return descriptions.status(transaction)

    def auto_rebuild(self, on: bool | None = None) -> bool:
        """Whether stale matrices are rebuilt whenever a dataset changes. Give `on` to set it."""
        if on is not None and on != self.auto_rebuild():
            with self.database.write() as transaction:
                lab.change_setting(transaction, AUTO_REBUILD, on)
        with self.database.read() as transaction:
            return bool(lab.setting(transaction, AUTO_REBUILD))

    def follow_changes(self) -> Sequence[str]:
        """Rebuild what is stale if the lab asked for that, and give notes. A failed rebuild undoes nothing else."""
        stale = self.status().query("stale")["name"]
        if len(stale) and not self.auto_rebuild():
            return [f"{name} is stale. Update it with `cellbasis basis rebuild {name}`." for name in stale]
        notes = []
        for name in stale:
            try:
                notes += self.rebuild(name)["notes"]
            except CellbasisError as error:
                notes.append(f"{name} stays stale, because its rebuild failed: {error}")
        return notes

    def promote(
        self, ref: str, reason: str = "", *, alias: str = versions.CURRENT, force: bool = False
    ) -> dict[str, Any]:
        """Point the bare name, or another alias, at a version. `force` overrides a refusal for lower accuracy."""
        from cellbasis.registry.versions.promotion import promote

        done = promote(self.database, ref, alias, reason, force, self.store.progress)
        pointer = done.version.name + ("" if alias == versions.CURRENT else f"@{alias}")
        outcome = f"{pointer} {'now' if done.moved else 'already'} means {done.version.ref}."
        return {
            "name": done.version.name,
            "version": done.version.number,
            "alias": alias,
            "changed": done.moved,
            "comparison": done.comparison,
            "notes": [*filter(None, [done.verdict]), outcome],
        }

    def diff(self, before: str, after: str) -> Findings:
        """Genes, cell types, values and condition number of two versions, and the datasets that differ between them."""
        with self.database.read() as transaction:
            sides = [descriptions.Entry.read(transaction, ref) for ref in (before, after)]
            holdings = Holdings.read(transaction)
        return descriptions.difference(sides[0], sides[1], holdings)

    def show(self, ref: str) -> dict[str, Any]:
        """A version's recipe, inputs, credits and notes, with the evidence for each marker as `markers`."""
        with self.database.read() as transaction:
            entry = descriptions.Entry.read(transaction, ref)
        return entry.describe()

    def load(self, ref: str) -> NamedBasis:
        """The matrix that `name`, `name@3` or `name@alias` means today."""
        return stored_basis(ref, self.store)

    def export(self, ref: str, path: str | PathLike[str] | None = None) -> pd.DataFrame:
        """A version's values, genes × cell types, also written to `path` if given."""
        values = self.load(ref).basis.values
        if path is not None:
            save_table(values, Path(path))
        return values

    def names(self) -> Sequence[str]:
        """The names that a REF can start with: those stored, the built-in one, and those that can be fetched."""
        return basis_names(self.store)

    def list(self, name: str | None = None) -> pd.DataFrame:
        """Every stored version, or those of one name."""
        with self.database.read() as transaction:
            return descriptions.listed(transaction, name)

    def _step(self, action: str, datasets: Names, cell_types: Names, parameters: Mapping[str, Any] | None) -> Step:
        wanted = known_types(as_list(cell_types), tree_of(self.store))
        return Step(action, sorted(as_list(datasets)), cell_types=wanted, parameters=dict(parameters or {}))

    def _add(self, name: str, basis: Basis, made_by: str) -> dict[str, Any]:
        from cellbasis.analysis.evaluation.fingerprints import fitted_on

        hashed = bases.HashedBasis.of(replace(basis, fitted_on=fitted_on(basis)))  # so that children inherit it
        with self.database.write() as transaction:
            outcome = building.Outcome(*versions.add_given(transaction, name, hashed, made_by))
        return self._report(outcome)

    def _report(self, outcome: building.Outcome) -> dict[str, Any]:
        ref, name = outcome.version.ref, outcome.version.name
        shown = self.show(ref)
        notes = [*shown["notes"], f"Made {ref}."] if outcome.is_new else [f"{ref} is up to date; nothing changed."]
        if not shown["promoted"]:
            notes.append(f"The bare name {name} has not moved. To move it: cellbasis basis promote {shlex.quote(ref)}")
        return {part: shown[part] for part in descriptions.SUMMARY} | {"changed": outcome.is_new, "notes": notes}
