"""What the studies say of every gene, and the matrix that some of those genes make."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.core.reference import Reference
from cellbasis.deconv.parallel import one_blas_thread
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.consensus import Consensus, fit_consensus
from cellbasis.registry.builders.weighted.markers import choose_markers, discounts
from cellbasis.registry.builders.weighted.panel import BLOOD_MIXTURES, Panel
from cellbasis.registry.builders.weighted.priors import is_rare
from cellbasis.registry.builders.weighted.studies import Study
from cellbasis.registry.builders.weighted.variation import Variation, measure_variation

FLOOR = 10.0
"""In about transcripts per million. Below it, sampling, genomic DNA and the pipeline move a value most."""
FEW_MARKERS = 5


def held_types(reference: Reference) -> set[str]:
    return {name for data in reference.datasets.values() for name in data.samples["cell_type"].dropna().unique()}


def with_mixtures(homes: Mapping[str, str], columns: Collection[str], reference: Reference) -> dict[str, str]:
    """`homes`, and as themselves the samples that mix several columns: broad sorts, and unsorted blood."""
    tree = reference.tree
    return dict(homes) | {
        name: name
        for name in held_types(reference) - set(homes)
        if name in BLOOD_MIXTURES or (tree.is_sorted(name) and any(_holds(name, column, tree) for column in columns))
    }


def _holds(broad: str, column: str, tree: CellTypeTree) -> bool:
    # Sorts of B cells leave out plasma cells, which have lost CD20.
    return tree.covers(broad, column) and (tree.covers("plasma cell", broad) or not tree.covers("plasma cell", column))


@dataclass(frozen=True, eq=False)
class Estimate:
    """
    Attributes:
        values: Genes × columns, on the scale of the studies, with equal totals.
    """

    values: pd.DataFrame
    panel: Panel
    consensus: Consensus
    variation: Variation
    tree: CellTypeTree

    @classmethod
    def of(
        cls,
        studies: Sequence[Study],
        genes: pd.Index,
        columns: Sequence[str],
        tree: CellTypeTree,
        *,
        study_effects: bool = True,
        impurities: bool = True,
    ) -> Self:
        if len(genes) < len(columns):
            raise InputError(
                f"The datasets share only {len(genes)} genes, too few for {len(columns)} cell types. "
                "Check that their genes are named alike, or leave out those that hold few genes."
            )
        panel = Panel.of(studies, genes)
        holds = np.array(
            [
                [
                    column == own if own in columns else own in BLOOD_MIXTURES or _holds(own, column, tree)
                    for own in panel.cell_types
                ]
                for column in columns
            ]
        )
        measured = np.array(panel.cell_types)[panel.weights.any(axis=0)]
        if empty := [column for column in columns if column not in measured]:
            raise InputError(
                f"The samples of {listing(empty)} have no values for the genes that the datasets share. "
                "Add another dataset, or leave the type out."
            )
        with one_blas_thread("weighted builder"):  # the products are small, and threads would only wait on each other
            consensus = fit_consensus(panel, holds, study_effects=study_effects, impurities=impurities)
        values = pd.DataFrame(consensus.values, genes, list(columns))
        values *= values.sum().mean() / values.sum()
        return cls(values, panel, consensus, measure_variation(panel, consensus), tree)

    def markers(self, count: int, values: pd.DataFrame | None = None) -> pd.DataFrame:
        """Up to `count` genes for each contrast, judged on `values` if they are given."""
        rare = is_rare(self.values.columns)
        judged = self.values if values is None else values
        return choose_markers(judged, self.variation.of_consensus, self.consensus.evidence, rare, self.tree, count)

    def type_cv(self) -> pd.DataFrame:
        """The SD of each value, as a multiple of that value plus 1."""
        variance = self.variation.of_type + self.variation.of_consensus
        return pd.DataFrame(np.sqrt(variance), self.values.index, self.values.columns)

    def by_gene(self, markers: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "sequencing_sd": np.sqrt(self.variation.sequencing),
                "array_sd": np.sqrt(self.variation.array),
                "floor": FLOOR,
                "discount": discounts(markers),
            },
            self.values.index,
        )

    def notes(self, markers: pd.DataFrame, columns: Sequence[str]) -> list[str]:
        """What weakens these columns."""
        notes = []
        counts = markers["cell_type"].value_counts().reindex(columns, fill_value=0)
        if len(few := counts.index[counts < FEW_MARKERS]):
            notes.append(f"Fewer than {FEW_MARKERS} genes mark {listing(few)}. Expect poor estimates of them.")
        every = self.values.columns
        together = np.array([every.isin(study.profiles.columns) for study in self.panel.studies], dtype=int)
        _, island = connected_components(together.T @ together)
        if len(apart := every[(island != np.bincount(island).argmax()) & every.isin(columns)]):
            notes.append(
                f"No study compares {listing(apart)} with the other types, so their markers may be those of a "
                "platform. Add a dataset that holds them beside another type."
            )
        return notes


def scaled_tables(
    values: pd.DataFrame, type_cv: pd.DataFrame, by_gene: pd.DataFrame, genes: pd.Index, factors: pd.Series
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The matrix of `genes` and its layers by gene, per cell and not per transcript."""
    rest = values.drop(genes)
    return values.loc[genes] * factors, {
        layers.TYPE_SD: ((values + 1) * type_cv).loc[genes] * factors,
        layers.GENES: by_gene.loc[genes],
        layers.OTHER_GENES: pd.DataFrame({"typical": rest.median(axis=1), "highest": rest.max(axis=1)}),
    }
