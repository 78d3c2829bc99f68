"""What labs do with proportions: compare them between groups, and take their effect out of expression."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from cellbasis.core.errors import InputError, listing
from cellbasis.core.expression import Expression

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?")
CONTROLS = ("healthy", "control", "controls", "healthy control", "healthy controls", "normal", "ctrl", "hc")
"""Names that mark the group to compare against, or a healthy donor."""
SPARE_SAMPLES = 3
"""Residual degrees of freedom below which a correction would leave next to nothing of the data."""


def compare_groups(
    proportions: pd.DataFrame,
    samples: pd.DataFrame,
    group: str,
    covariates: Sequence[str] = (),
    *,
    reference: str | None = None,
    categorical: Collection[str] = (),
) -> pd.DataFrame:
    """Fit proportion = group + covariates by least squares: a row for each cell type and each group but the reference.

    `difference` is the group less the reference, `effect_size` is that over the residual SD with Hedges' correction
    (Hedges' g when there are no covariates), and `q` is Benjamini and Hochberg's over all rows. A type that never
    varies has no p. The reference defaults to a group named like a control, or else to the first by name.
    `attrs["notes"]` says which samples were left out and how each covariate was read.
    """
    from statsmodels.regression.linear_model import OLS
    from statsmodels.stats.multitest import multipletests

    covariates = list(dict.fromkeys([*covariates, *categorical]))
    labels = sheet_column(samples, group).reindex(proportions.index)
    terms = {name: _covariate(samples, name, name in categorical).reindex(proportions.index) for name in covariates}
    usable = pd.concat([labels, *terms.values(), proportions], axis=1).notna().all(axis=1)
    notes = [f"{name} was read as {_kind(term)}." for name, term in terms.items()]
    if not usable.all():
        notes.append(f"Left out for want of a group, covariate or estimate: {listing(usable.index[~usable])}.")
    labels = labels[usable]
    reference, others = _groups(labels, group, reference)
    indicators = [(labels == name).to_numpy(dtype=float) for name in others]
    design = np.column_stack([np.ones(len(labels)), *indicators, *(_encode(term[usable]) for term in terms.values())])
    rank = np.linalg.matrix_rank(design)
    if len(labels) <= rank:
        raise InputError(f"{len(labels)} samples are too few for {design.shape[1]} terms. Use fewer covariates.")
    adjusters = np.delete(design, range(1, len(others) + 1), axis=1)
    if rank - np.linalg.matrix_rank(adjusters) < len(others):
        raise InputError(
            f"The covariates ({listing(covariates)}) fix each sample's {group}, so their effects cannot be told "
            "apart. Leave out the one that follows the groups."
        )

    rows = []
    for cell_type, values in proportions[usable].items():
        fit = OLS(values.to_numpy(dtype=float), design).fit()
        spread = np.sqrt(fit.scale)
        for place, name in enumerate(others, start=1):
            row = {"cell_type": cell_type, "group": name, "reference": reference}
            row |= {"n_group": (labels == name).sum(), "n_reference": (labels == reference).sum()}
            row |= {"mean_group": values[labels == name].mean(), "mean_reference": values[labels == reference].mean()}
            row["difference"] = fit.params[place] if np.ptp(values) > 1e-12 else 0.0
            if np.ptp(values) > 1e-12 and spread > 0:
                row["low"], row["high"] = fit.conf_int()[place]
                row["effect_size"] = fit.params[place] / spread * (1 - 3 / (4 * fit.df_resid - 1))
                row["p"] = fit.pvalues[place]
            rows.append(row)
    described = ["cell_type", "group", "reference", "n_group", "n_reference", "mean_group", "mean_reference"]
    table = pd.DataFrame(rows).reindex(columns=[*described, "difference", "low", "high", "effect_size", "p", "q"])
    if (tested := table["p"].notna()).any():
        table.loc[tested, "q"] = multipletests(table.loc[tested, "p"], method="fdr_bh")[1]
    table.attrs["notes"] = notes
    return table


def correct_expression(expression: Expression, proportions: pd.DataFrame, keep: Sequence[str] = ()) -> pd.DataFrame:
    """Genes × samples on a log2 scale, as if every sample had the cohort's mean proportions.

    For each gene, fit log2 y = a + Kc + (P − mean P) b by least squares, and return log2 y − (P − mean P) b. K holds
    the sample-sheet columns in `keep`, whose effects stay in the data even where they go along with the proportions.
    RNA-seq becomes log2(TPM + 1). A gene is fitted on the samples that have it, and is empty if those are too few.
    """
    terms = [_covariate(expression.samples, name, False) for name in keep]
    usable = pd.concat([proportions.reindex(expression.values.columns), *terms], axis=1).notna().all(axis=1)
    if not usable.any():
        raise InputError("No sample of the expression table has proportions and every kept column. Check the names.")
    samples = usable.index[usable]
    cells = proportions.loc[samples].to_numpy(dtype=float)
    kept = np.column_stack([np.ones(len(samples)), *(_encode(term[samples]) for term in terms)])
    # Shares that sum to 1 hold one direction fewer than they have columns, and rounding must not bring it back.
    left, sizes, _ = np.linalg.svd(cells - cells.mean(axis=0), full_matrices=False)
    mixing = left[:, sizes > 1e-4 * np.sqrt(len(samples))]
    design = np.column_stack([kept, mixing])
    if len(samples) < (needed := design.shape[1] + SPARE_SAMPLES):
        raise InputError(
            f"Correcting for {cells.shape[1]} cell types takes more samples than {len(samples)}, or nothing of the "
            "data is left. Use fewer types, as with --level lineage."
        )
    if np.linalg.matrix_rank(design) < np.linalg.matrix_rank(kept) + mixing.shape[1]:
        raise InputError(f"The proportions follow {listing(keep)} exactly, so their effects cannot be told apart.")

    expression = expression.select(samples).by_gene()
    linear = expression.values if expression.unit is None else expression.tpm()
    offset = 0.0 if expression.unit == "intensity" and linear.min(axis=None) > 0 else 1.0
    values = np.log2(linear.to_numpy(dtype=float).clip(min=0) + offset)
    patterns: dict[bytes, list[int]] = {}
    for row, present in enumerate(np.isfinite(values)):
        patterns.setdefault(present.tobytes(), []).append(row)
    for pattern, rows in patterns.items():
        present = np.frombuffer(pattern, dtype=bool)
        if present.sum() < needed:
            values[rows] = np.nan
        else:
            slopes = values[rows][:, present] @ np.linalg.pinv(design[present])[kept.shape[1] :].T
            values[rows] -= slopes @ mixing.T
    table = pd.DataFrame(values, index=linear.index.rename("gene"), columns=samples.rename(None))
    table.attrs["notes"] = ["Values are on a log2 scale."]
    if not usable.all():
        table.attrs["notes"].append(
            f"Left out for want of proportions or a kept value: {listing(usable.index[~usable])}."
        )
    return table


def sheet_column(samples: pd.DataFrame, name: str) -> pd.Series:
    """A column of a sample sheet as text. Letter case makes no second group: the commonest spelling stands for all."""
    found = [name] if name in samples else [own for own in samples if str(own).casefold() == name.casefold()]
    if not found:
        cure = f"It has: {listing(samples.columns, 12)}." if len(samples.columns) else "Give a sheet with --samples."
        raise InputError(f"The sample sheet has no column {name!r}. {cure}")
    text = samples[found[0]].astype("str").str.strip()
    folded = text.str.casefold()
    spellings = {own.casefold(): own for own in text.value_counts().sort_index().sort_values(kind="stable").index}
    return folded.map(spellings).astype("str").mask(folded.isin(MISSING))


def _covariate(samples: pd.DataFrame, name: str, categorical: bool) -> pd.Series:
    text = sheet_column(samples, name)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    strays = text[text.notna() & ~np.isfinite(numbers)]
    if categorical or 2 * len(strays) >= text.count():
        return text
    if len(strays):
        raise InputError(
            f"The column {name!r} holds numbers, but also {listing(map(repr, strays.unique()))}. "
            "Empty those cells, or name the column with --categorical."
        )
    return numbers


def _kind(term: pd.Series) -> str:
    return "a number" if term.dtype == float else f"{term.nunique()} categories"


def _encode(term: pd.Series) -> np.ndarray:
    if term.dtype == float:
        return np.asarray((term - term.mean()) / (term.std() or 1.0))
    return np.asarray(pd.get_dummies(term, drop_first=True), dtype=float)


def _groups(labels: pd.Series, group: str, reference: str | None) -> tuple[str, list[str]]:
    sizes = labels.value_counts().sort_index()
    if len(sizes) < 2:
        raise InputError(
            f"Comparing takes two groups, but the usable samples' {group} is {listing(sizes.index) or 'empty'}."
        )
    if (sizes < 2).any():
        raise InputError(
            f"Each group of {group!r} needs at least two samples, but {listing(sizes.index[sizes < 2])} have one. "
            "Name a column of groups, or empty those cells."
        )
    wanted = CONTROLS if reference is None else (reference.strip().casefold(),)
    named = [name for name in sizes.index if name.casefold() in wanted]
    if reference is not None and not named:
        raise InputError(f"There is no group {reference!r} in {group!r}. Choose from {listing(sizes.index, 12)}.")
    chosen = (named or sizes.index)[0]
    return chosen, [name for name in sizes.index if name != chosen]
