"""Does a matrix still tell blood from solid tissue in disease? Figure 2 of Vallania et al. (2018)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, roc_curve

from cellbasis.analysis.evaluation.grid import SETUP, Grid, fits, report
from cellbasis.analysis.studies.sheet import CONTROLS, sheet_column
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.core.records import Findings

BLOOD = re.compile(r"\b(blood(?! vessel)|pbmcs?|leu[kc]ocytes?|buffy coat)\b")
HEALTHY = (*CONTROLS, "none", "no", "false", "0")


@dataclass(frozen=True)
class SheetMeaning:
    """Where the sample sheets say what each sample is.

    Attributes:
        blood, healthy: The values that mean so. Empty for the usual words; any other value means solid, or diseased.
    """

    tissue_column: str = "tissue"
    disease_column: str = "disease"
    blood: Sequence[str] = ()
    healthy: Sequence[str] = ()


def evaluate_disease_bias(grid: Grid, meaning: SheetMeaning, permutations: int) -> Findings:
    """The AUROC with which the significance of the fit tells blood from solid tissue, healthy and diseased apart.

    `auroc` ranks samples by `fit_p`, as the paper does. Every good fit ties at the smallest p that the permutations
    allow, so `auroc_fit_r` ranks them by `fit_r`, which has no such floor.
    """
    if permutations < 1:
        raise InputError(
            "Disease bias is judged by the p-value of the fit, so ", Option("permutations"), " must be at least 1."
        )
    described, notes = _describe(grid, meaning)
    if not (described.groupby("state")["blood"].nunique() == 2).any():
        raise InputError(
            f"Neither the healthy nor the diseased samples hold both blood and solid tissue. {' '.join(notes)} "
            "Add a cohort, or say which values are meant with ",
            Option("blood"),
            " and ",
            Option("healthy"),
            ".",
        )
    trials, skipped = grid.run(permutations)
    samples = fits(trials).join(described, on=["cohort", "sample"], how="inner").reset_index(drop=True)
    rows, curves = [], []
    for values, fitted in samples.groupby([*SETUP, "state"], sort=False):
        key = dict(zip([*SETUP, "state"], values, strict=True))
        blood = fitted["blood"]
        if blood.nunique() < 2:
            notes.append(f"{key['basis']} has no AUROC for {key['state']} samples: only one kind of tissue was fitted.")
            continue
        rows.append(
            key
            | {"n_blood": blood.sum(), "n_solid": (~blood).sum()}
            | {"auroc": roc_auc_score(blood, -fitted["fit_p"]), "auroc_fit_r": roc_auc_score(blood, fitted["fit_r"])}
            | {"blood_fit": fitted["fit_r"][blood].median(), "solid_fit": fitted["fit_r"][~blood].median()}
        )
        false, true, _ = roc_curve(blood, -fitted["fit_p"])
        curves.append(pd.DataFrame(key | {"false_positive_rate": false, "true_positive_rate": true}))
    if not rows:
        raise InputError("No matrix ran on both blood and solid tissue. ", *(row["reason"] for row in skipped[:1]))
    table = pd.DataFrame(rows)
    tables = {
        "auroc": table,
        "matrices": table.groupby(["basis", "state"], sort=False)[["auroc", "auroc_fit_r"]].mean().reset_index(),
        "curves": pd.concat(curves, ignore_index=True),
        "samples": samples,
    }
    return report("disease-bias", tables, skipped, list(dict.fromkeys(notes)))


def _describe(grid: Grid, meaning: SheetMeaning) -> tuple[pd.DataFrame, list[str]]:
    """`blood` and `state` by cohort and sample, with notes that show how the sheets were read."""
    sheets = {}
    for name, cohort in grid.cohorts.items():
        columns = {"tissue": meaning.tissue_column, "disease": meaning.disease_column}
        try:
            sheets[name] = pd.DataFrame({k: sheet_column(cohort.expression.samples, v) for k, v in columns.items()})
        except InputError as error:
            raise InputError(f"Disease bias needs each sample's tissue and disease. {name}: ", error.message) from None
    every = pd.concat(sheets)
    sheet = every.dropna()
    tissue, disease = (sheet[column].str.casefold() for column in ("tissue", "disease"))
    blood = tissue.map(lambda text: bool(BLOOD.search(text.replace("_", " ")))).astype(bool)
    if meaning.blood:
        blood = tissue.isin([value.casefold() for value in meaning.blood])
    healthy = disease.isin([value.casefold() for value in meaning.healthy or HEALTHY])
    readings = {
        "blood": sheet["tissue"][blood],
        "solid tissue": sheet["tissue"][~blood],
        "healthy": sheet["disease"][healthy],
        "diseased": sheet["disease"][~healthy],
    }
    notes = [f"Read as {kind}: {listing(values.unique(), 12) or 'nothing'}." for kind, values in readings.items()]
    if len(sheet) < len(every):
        notes.append(f"Left out {len(every) - len(sheet):,} samples whose tissue or disease is not given.")
    return pd.DataFrame({"blood": blood, "state": np.where(healthy, "healthy", "diseased")}), notes
