"""What the studies say of every gene, and the matrix that some of those genes make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import InputError, listing
from cellbasis.deconv.parallel import one_blas_thread
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted import priors, variation
from cellbasis.registry.builders.weighted.completion import column_scales, with_gaps_filled
from cellbasis.registry.builders.weighted.consensus import Consensus, fit_consensus
from cellbasis.registry.builders.weighted.markers import OFFSET, choose_markers, discounts
from cellbasis.registry.builders.weighted.panel import Panel
from cellbasis.registry.builders.weighted.studies import Study

STUDY_COUNTS = "study_counts"
"""A layer of genes × cell types: about how many studies lie behind each value. Only extending reads it."""

LEAST_EVIDENCE = 0.3
LEAST_MEASURED = 0.7
"""A marker is measured in this share of the columns, or in columns that hold this share of a usual sample's RNA."""
LEAST_FREEDOM = 0.3
GAP_SD = 0.3
"""Of a value that no study measured, as a share of the gene's highest value."""
FLOOR = 10.0
"""In about transcripts per million. Below it, sampling, genomic DNA and the pipeline move a value most."""
COMPRESSION_SD = 0.1
"""Of the power to which a platform raises all levels. Arrays have less than 1, which would inflate rare types."""


@dataclass(frozen=True, eq=False)
class Estimate:
    """
    Attributes:
        values: Genes × columns, in about transcripts per million.
        evidence: Like `values`: about how many studies measured each. Where it is 0, the value is a prediction.
    """

    values: pd.DataFrame
    evidence: pd.DataFrame
    panel: Panel
    consensus: Consensus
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
        parent_weight: float = 1.0,
    ) -> Self:
        if len(genes) < len(columns):
            raise InputError(
                f"The datasets share only {len(genes)} genes, too few for {len(columns)} cell types. "
                "Check that their genes are named alike, or leave out those that hold few genes."
            )
        with one_blas_thread("weighted builder"):  # the products are small, and threads would only wait on each other
            panel = Panel.of(studies, genes, columns, tree)
            sampled = np.array(panel.cell_types)[panel.weights.any(axis=1)]
            if empty := [column for column in columns if column not in sampled]:
                raise InputError(
                    f"The samples of {listing(empty)} have no values for the genes that the datasets share. "
                    "Add another dataset, or leave the type out."
                )
            consensus = fit_consensus(panel, study_effects=study_effects, impurities=impurities)
            scaled = consensus.values * column_scales(panel, consensus, parent_weight)[:, None]
            evidence = consensus.evidence.astype(float)
            values = with_gaps_filled(scaled, evidence > 0, columns, tree)
        by_gene, counts = (pd.DataFrame(table.T, genes, list(columns)) for table in (values, evidence))
        return cls(by_gene, counts, panel, consensus, tree)

    @cached_property
    def usual_rna(self) -> np.ndarray:
        """Each column's share of the RNA in a usual sample of blood."""
        columns = list(self.values.columns)
        rna = self.tree.usual_mixture(columns) * priors.mrna_factors(columns, self.tree, {})[0].to_numpy()
        shares: np.ndarray = rna / rna.sum()
        return shares

    @cached_property
    def _between_studies(self) -> np.ndarray:
        return variation.between_studies(self.panel, self.consensus).T

    @cached_property
    def _uncertainty(self) -> np.ndarray:
        """Genes × columns: the variance of the natural log of the consensus itself."""
        variance: np.ndarray = self._between_studies / (self.evidence.to_numpy() + LEAST_EVIDENCE)
        return variance

    def markers(
        self,
        count: int,
        values: pd.DataFrame | None = None,
        *,
        rare: np.ndarray | None = None,
        ceiling: pd.Series | None = None,
        despite_gaps: np.ndarray | bool = False,
    ) -> pd.DataFrame:
        """Up to `count` genes for each contrast, from among `values` and judged on them, if they are given.

        Genes that too few columns have measured are passed over, except those in `despite_gaps`.
        """
        values = self.values if values is None else values
        rare = priors.is_rare(list(values.columns), self.tree) if rare is None else rare
        rows = self.values.index.get_indexer(values.index)
        evidence = self.evidence.to_numpy()[rows]
        known = np.maximum((evidence > 0).mean(axis=1), (evidence > 0) @ self.usual_rna) >= LEAST_MEASURED
        known |= despite_gaps
        variance = self._uncertainty[rows[known]]
        usual_rna = None if self.panel.of_tissue or ceiling is not None else self.usual_rna
        return choose_markers(values[known], variance, evidence[known], rare, self.tree, count, ceiling, usual_rna)

    def type_cv(self, genes: pd.Index) -> pd.DataFrame:
        """The SD of each value, as a multiple of that value plus 1."""
        rows = self.values.index.get_indexer(genes)
        donors = variation.between_donors(self.panel, self.consensus, rows).T
        variance = self._between_studies[rows] + donors + self._uncertainty[rows]
        values = self.values.to_numpy()[rows]
        of_gaps = (self.evidence.to_numpy()[rows] == 0) * GAP_SD * values.max(axis=1, keepdims=True) / (values + 1)
        return pd.DataFrame(np.sqrt(variance + of_gaps**2), genes, self.values.columns)

    def by_gene(self, genes: pd.Index, markers: pd.DataFrame) -> pd.DataFrame:
        rows = self.values.index.get_indexer(genes)
        sequencing, array = variation.between_platforms(self.panel, self.consensus, rows)
        return pd.DataFrame(
            {
                "sequencing_sd": np.sqrt(sequencing, dtype=float),
                "array_sd": np.sqrt(array, dtype=float),
                "floor": FLOOR,
                "discount": discounts(markers).reindex(genes, fill_value=1.0),
            },
            genes,
        )

    def left_out(self, genes: pd.Index) -> dict[str, pd.DataFrame]:
        """For each column that several studies sorted, genes × those studies: each one's values over the rest's.

        A profile draws the consensus towards itself by its share of the evidence, so its errors are scaled up by that.
        """
        rows, panel = self.values.index.get_indexer(genes), self.panel
        weights, found = panel.weights[:, rows] * self.consensus.trust[:, None], {}
        for column, is_sort in zip(self.values.columns, (panel.labelled == 1).T, strict=True):
            own = np.flatnonzero(is_sort & weights.any(axis=1))
            studies = own[np.argsort(-weights[own].sum(axis=1), kind="stable")]
            studies = studies[~panel.of_parent[studies]]
            if len(own) > 1 and len(studies):
                freedom = 1 - weights[studies] / (weights[own].sum(axis=0) + 1e-9)
                errors = self.consensus.errors[np.ix_(studies, rows)] * (weights[studies] > 0)
                found[column] = pd.DataFrame(np.exp(errors / np.maximum(freedom, LEAST_FREEDOM)).T, genes)
        return found

    def axes(self, genes: pd.Index) -> np.ndarray:
        """Axes × genes: the patterns in which platforms shift many genes together, one for each study."""
        rows = self.values.index.get_indexer(genes)
        of_studies = variation.platform_axes(self.panel, self.consensus, rows)
        if self.panel.of_tissue:
            return of_studies
        levels = np.log(self.values.to_numpy()[rows] @ self.usual_rna + OFFSET)
        return np.vstack([of_studies, COMPRESSION_SD * (levels - levels.mean())])


def axes_layer(axes: np.ndarray, genes: pd.Index, count: int) -> pd.DataFrame:
    leading = variation.leading_axes(axes, count)
    return pd.DataFrame(leading.T, genes, [f"axis {place + 1}" for place in range(len(leading))])


def scaled_tables(
    values: pd.DataFrame, type_cv: pd.DataFrame, by_gene: pd.DataFrame, factors: pd.Series
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The matrix of the genes in `type_cv`, and its layers by gene, per cell and not per transcript."""
    chosen, rest = values.loc[type_cv.index], values.drop(type_cv.index)
    others = {"typical": np.median(rest.to_numpy(), axis=1), "highest": rest.to_numpy().max(axis=1)}
    return chosen * factors, {
        layers.TYPE_SD: (chosen + 1) * type_cv * factors,
        layers.GENES: by_gene,
        layers.OTHER_GENES: pd.DataFrame(others, rest.index),
    }
