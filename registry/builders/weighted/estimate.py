"""What the studies say of every gene, and the matrix that some of those genes make."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from cellbasis.core.messages import InputError, Note, Weight, listing
from cellbasis.core.options import Unit
from cellbasis.deconv.parallel import one_blas_thread
from cellbasis.deconv.solvers.weighted import layers
from cellbasis.registry.builders.weighted.columns import Selection, mrna_factors
from cellbasis.registry.builders.weighted.consensus import Consensus, with_gaps_filled
from cellbasis.registry.builders.weighted.panel import Panel
from cellbasis.registry.builders.weighted.parameters import MODEL, WeightedParameters

STUDY_COUNTS = "study_counts"
"""A layer of genes × cell types: about how many studies lie behind each value. Only extending reads it."""

PARENT = "(parent)"


class Estimate:
    """
    Attributes:
        values: Genes × columns, in about transcripts per million.
        evidence: Like `values`: about how many studies measured each. Where it is 0, the value is a prediction.
        uncertainty: Like `values`: the variance of the natural log of the consensus itself.
        usual_rna: Each column's share of the RNA in a usual sample of blood.
        _support: Columns × profiles: what each sorted profile says of each column.
        _study_weights: What each study counts for in what platforms do.
    """

    def __init__(
        self, selection: Selection, genes: pd.Index, fit: WeightedParameters, parent_weight: float = 1.0
    ) -> None:
        columns, self.tree = selection.columns, selection.tree
        if len(genes) < len(columns):
            raise InputError(
                f"The datasets share only {len(genes)} genes, too few for {len(columns)} cell types. "
                "Check that their genes are named alike, or leave out those that hold few genes."
            )
        with one_blas_thread("weighted builder"):  # the products are small, and threads would only wait on each other
            self.panel = panel = Panel(selection, genes)
            sampled = np.array(panel.cell_types)[panel.weights.any(axis=1)]
            if empty := [column for column in columns if column not in sampled]:
                raise InputError(
                    f"The samples of {listing(empty)} have no values for the genes that the datasets share. "
                    "Add another dataset, or leave the type out."
                )
            self.consensus = consensus = Consensus(panel, fit)
            scaled = consensus.values * consensus.column_scales(panel, parent_weight)[:, None]
            evidence = consensus.evidence.astype(float)
            values = with_gaps_filled(scaled, evidence > 0, columns, self.tree)
        self.values, self.evidence = (pd.DataFrame(table.T, genes, columns) for table in (values, evidence))
        self.unit: Unit = "intensity" if all(study.on_arrays for study in panel.studies) else "tpm"
        rna = self.tree.usual_mixture(columns) * mrna_factors(columns, self.tree, {})[0].to_numpy()
        self.usual_rna = rna / rna.sum()
        self._support = consensus.shares.T * (consensus.weights * ~panel.mixtures)
        # A parent's effects set it apart from the new data, and a lone type's are partly its own.
        own = consensus.weights / np.where(panel.on_arrays, MODEL.array_weight, 1) * ~(panel.of_parent | panel.alone)
        self._study_weights = np.maximum.reduceat(own, panel.starts)
        self._study_variance = self._between_studies()
        self.uncertainty = self._study_variance / (evidence.T + MODEL.least_studies)

    def type_cv(self, genes: pd.Index) -> pd.DataFrame:
        """The SD of each value, as a multiple of that value plus 1."""
        rows = self.values.index.get_indexer(genes)
        variance = self._study_variance[rows] + self._between_donors(rows) + self.uncertainty[rows]
        values, is_gap = self.values.to_numpy()[rows], self.evidence.to_numpy()[rows] == 0
        of_gaps = is_gap * MODEL.gap_sd * values.max(axis=1, keepdims=True) / (values + 1)
        return pd.DataFrame(np.sqrt(variance + of_gaps**2), genes, self.values.columns)

    def between_platforms(self, genes: pd.Index) -> pd.DataFrame:
        """By gene, the SD of the log factor that a new platform puts on it: `sequencing_sd` and `array_sd`."""
        rows, panel, consensus = self.values.index.get_indexer(genes), self.panel, self.consensus
        # Genes that sorted cells fail to explain in real blood come from red cells, platelets or the sorting itself.
        in_blood, weights = np.ix_(panel.mixtures, rows), consensus.weights[panel.mixtures]
        squares = weights @ (panel.weights[in_blood] * consensus.errors[in_blood] ** 2)
        unexplained = MODEL.mixture_weight * squares / np.maximum(weights @ panel.weights[in_blood], 1)
        effects, on_arrays = consensus.effects[:, rows], np.array([study.on_arrays for study in panel.studies])
        sequencing = _moderated(effects, self._study_weights * ~on_arrays) + unexplained
        # The consensus is a mean over platforms, so it is off by as much again if there was only one.
        studies = np.maximum.reduceat(panel.weights[:, rows] * consensus.weights[:, None], panel.starts).sum(axis=0)
        sequencing *= 1 + 1 / np.maximum(studies, MODEL.least_studies)
        array = sequencing + _moderated(effects, self._study_weights * on_arrays)
        return np.sqrt(pd.DataFrame({"sequencing_sd": sequencing, "array_sd": array}, genes, dtype=float))

    def left_out(self, genes: pd.Index) -> dict[str, pd.DataFrame]:
        """For each column that several studies sorted, genes × those studies: each one's values over the rest's.

        A profile draws the consensus towards itself by its share of the evidence, so its errors are scaled up by that.
        """
        rows, panel = self.values.index.get_indexer(genes), self.panel
        weights, found = panel.weights[:, rows] * self.consensus.weights[:, None], {}
        by_name = genes.argsort()  # as the examination has them, which spares it aligning each table
        for column, is_sort in zip(self.values.columns, (panel.labelled == 1).T & ~panel.alone, strict=True):
            own = np.flatnonzero(is_sort & weights.any(axis=1))
            studies = own[np.argsort(-weights[own].sum(axis=1), kind="stable")]
            studies = studies[~panel.of_parent[studies]]
            if len(own) > 1 and len(studies):
                freedom = 1 - weights[studies] / (weights[own].sum(axis=0) + 1e-9)
                errors = self.consensus.errors[np.ix_(studies, rows)] * (weights[studies] > 0)
                ratios = np.exp(errors / np.maximum(freedom, 2 * MODEL.least_freedom))
                found[column] = pd.DataFrame(ratios.T[by_name], genes[by_name])
        return found

    def axes(self, genes: pd.Index) -> np.ndarray:
        """Axes × genes: the patterns in which platforms shift many genes together, one for each study."""
        rows = self.values.index.get_indexer(genes)
        shares = self._study_weights / max(self._study_weights.sum(), 1)  # so that together they make up the covariance
        effects = np.nan_to_num(self.consensus.effects[:, rows])
        of_studies: np.ndarray = MODEL.axis_length * np.sqrt(shares)[:, None] * effects
        if self.panel.for_tissue:
            return of_studies
        levels = np.log(self.values.to_numpy()[rows] @ self.usual_rna + MODEL.offset)
        return np.vstack([of_studies, MODEL.compression_sd * (levels - levels.mean())])

    def scaled(
        self, values: pd.DataFrame, type_cv: pd.DataFrame, markers: pd.DataFrame, factors: pd.Series
    ) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        """The matrix of the genes in `type_cv`, and its layers by gene, per cell and not per transcript."""
        genes = type_cv.index
        chosen, rest, evidence = values.loc[genes], values.drop(genes), self.evidence.loc[genes]
        others = {"typical": np.median(rest.to_numpy(), axis=1), "highest": rest.to_numpy().max(axis=1)}
        # Weak markers come in modules that move together, so they count for less.
        fold = markers.groupby("gene")["log2_fold_change"].max().reindex(genes).fillna(MODEL.usual_log2_fold)
        discount = np.sqrt(MODEL.usual_log2_fold / fold.clip(lower=MODEL.least_log2_fold))
        return _per_cell(chosen, evidence > 0, factors), {
            STUDY_COUNTS: evidence.round(2),
            layers.TYPE_SD: (chosen + 1) * type_cv * factors,
            layers.GENES: self.between_platforms(genes).assign(floor=MODEL.noise_floor, discount=discount),
            layers.OTHER_GENES: pd.DataFrame(others, rest.index),
        }

    def influence(self, genes: pd.Index, datasets: Collection[str]) -> pd.DataFrame:
        """A row for each dataset, the most influential first.

        `agreement` runs from 0 to 1, and is the part of its weight that a dataset keeps once it has been compared with
        the rest. `weight` is how many studies each of its profiles then counts as, and `share` its part in the evidence
        for the matrix's values. A dataset that was left out has no profiles.
        """
        panel, consensus = self.panel, self.consensus
        weights = panel.weights[:, self.values.index.get_indexer(genes)] * consensus.weights[:, None]
        evidence = panel.labelled * ~panel.mixtures[:, None] * weights.mean(axis=1, keepdims=True)
        profiles = pd.DataFrame(
            {
                "dataset": [panel.studies[place].dataset for place in panel.study],
                "profiles": 1,
                "agreement": consensus.agreement.astype(float),
                "weight": weights.max(axis=1).astype(float),
                "share": (evidence / np.maximum(evidence.sum(axis=0), 1e-9)).mean(axis=1).astype(float),
            }
        )[~panel.mixtures]
        table = profiles.groupby("dataset").agg(
            {"profiles": "sum", "agreement": "mean", "weight": "mean", "share": "sum"}
        )
        table = table.reindex(table.index.union(list(datasets)), fill_value=0).rename_axis("dataset")
        return table.sort_values("share", ascending=False, kind="stable").round(3).reset_index()

    def weaknesses(self, markers: pd.DataFrame, columns: Sequence[str]) -> list[Note]:
        """Notes on what weakens these columns, and on the profiles that lost most of their weight."""
        notes = []
        counts = markers["cell_type"].value_counts().reindex(columns, fill_value=0)
        if len(few := counts.index[counts < MODEL.few_markers]):
            text = "Fewer than {least} genes mark {types}. Expect poor estimates of them."
            notes.append(Note("few_markers", text, Weight.WARNING, least=MODEL.few_markers, types=few))
        if apart := [column for column in self._unlinked() if column in columns]:
            text = "No study compares {types} with the other types, so their markers may be those of a platform."
            notes.append(Note("unlinked_types", text, Weight.WARNING, types=apart))
        panel = self.panel
        discordant = [
            f"{panel.cell_types[row]} of {panel.studies[panel.study[row]].name}"
            for row in np.flatnonzero(self.consensus.agreement < MODEL.discordant)
        ]
        if discordant:
            text = "These disagree with the other studies, and count for little or nothing: {profiles:10}."
            notes.append(Note("discordant_profiles", text, profiles=discordant))
        return notes

    def _unlinked(self) -> list[str]:
        """The columns outside the largest group that a chain of studies joins."""
        columns = self.values.columns
        together = np.array([columns.isin(study.profiles.columns) for study in self.panel.studies], dtype=float)
        linked = together.T @ together > 0
        for _ in range(len(columns).bit_length()):
            linked = linked @ linked
        unlinked: list[str] = columns[~linked[linked.sum(axis=1).argmax()]].tolist()
        return unlinked

    def _between_studies(self) -> np.ndarray:
        """Genes × columns: the variance of a value's natural log between studies, the platform's part aside."""
        panel, errors = self.panel, self.consensus.errors
        squares = np.hstack([self._support @ (panel.weights[:, part] * errors[:, part] ** 2) for part in panel.blocks])
        # A study of one type has errors only where a gene is on or off, so it cannot vouch for the rest.
        studies = MODEL.error_freedom * ((self._support * ~panel.alone) @ panel.weights)
        return np.transpose((squares + MODEL.type_studies * MODEL.type_variance) / (studies + MODEL.type_studies))

    def _between_donors(self, rows: np.ndarray) -> np.ndarray:
        """The genes at these positions × columns: the variance of a value's natural log between replicates."""
        panel = self.panel
        own = np.vstack(
            [each.donor_variance(kept[rows]) for each, kept in zip(panel.studies, panel.positions, strict=True)]
        )
        # Replicates share their platform, so a study of one type shows this as well as any.
        support = self._support / np.where(panel.alone, MODEL.lone_weight, 1)
        replicated = panel.weights[:, rows] * ~np.isnan(own)
        total = support @ (replicated * np.nan_to_num(own)) + MODEL.type_studies * MODEL.donor_variance
        return np.transpose(total / (support @ replicated + MODEL.type_studies))


def axes_layer(axes: np.ndarray, genes: pd.Index, count: int) -> pd.DataFrame:
    """The first `count` principal components of axes × genes."""
    variances, directions = np.linalg.eigh(axes.astype(float) @ axes.T)
    leading = directions[:, variances > 1e-6][:, ::-1][:, :count].T @ axes
    leading *= np.where(leading.sum(axis=1, keepdims=True) < 0, -1, 1)
    return pd.DataFrame(leading.T, genes, [f"axis {place + 1}" for place in range(len(leading))])


def _per_cell(values: pd.DataFrame, measured: pd.DataFrame, factors: pd.Series) -> pd.DataFrame:
    """A value that no study measured must not look like a marker, so it stays below the gene's highest measured one.

    It was predicted from the cells that express the gene, and a larger cell is not taken to hold more of it than they.
    """
    scaled = values * factors
    known = scaled.where(measured, 0.0)
    of_source = factors[known.idxmax(axis=1)].to_numpy()[:, None]
    predicted = values * np.minimum(factors[values.columns].to_numpy(), of_source)
    ceiling = MODEL.gap_ceiling * known.max(axis=1).where(measured.any(axis=1))
    return scaled.where(measured, predicted.clip(upper=ceiling, axis=0))


def _moderated(effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = weights @ np.nan_to_num(effects) ** 2 + MODEL.platform_studies * MODEL.platform_variance
    variance: np.ndarray = total / (weights @ ~np.isnan(effects) + MODEL.platform_studies)
    return variance
