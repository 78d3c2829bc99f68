"""What calibrating `blood` to a cohort's cytometry gains on donors that the calibration never saw.

Each cohort's donors are dealt into five folds. A matrix is calibrated on four, deconvolves the fifth, and
tools/score.py's rule scores all the left-out estimates together. Then SDY420 is learnt from fewer and fewer donors.

    python benchmarks/calibration.py DATA_FOLDER
"""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from cellbasis.analysis.calibration.learning import CytometryModel
from cellbasis.analysis.calibration.parameters import CalibrationParameters
from cellbasis.api.inputs import as_basis, as_cohort
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.donors import donor_column
from cellbasis.core.expression import Cohort, Measured
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run
from cellbasis.ingest.sheets.labels import match_label

BLOOD = as_basis("blood").basis
FOLDS = 5
CURVE_COHORT, CURVE_DONORS, CURVE_DRAWS = "sdy420", (8, 12, 20, 40), 3


def read(folder: Path) -> Cohort:
    """With only the scored gates, if the tree does not know all of its labels."""
    scoring = json.loads((folder / "about.json").read_text(encoding="utf-8"))["scoring"]
    flags = scoring["options"]
    options = {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    measured = pd.read_csv(folder / "measured.tsv", sep="\t", index_col=0, converters={0: str})
    if not all(match_label(label, CellTypeTree.builtin()) for label in measured):
        measured = measured[[label for labels in scoring["classes"].values() for label in labels]]
    sheet = folder / "samples.tsv"
    attached = {"measured": measured.reset_index(), "samples": sheet if sheet.exists() else None}
    return as_cohort(folder / "expression.tsv.gz", **attached, **options)


def donors(cohort: Cohort) -> pd.Series:
    sheet = cohort.expression.samples
    column = donor_column(sheet.columns)
    return sheet[column] if column else sheet.index.to_series()


def estimates(basis: Basis, cohort: Cohort, samples: pd.Index) -> pd.DataFrame:
    return run(cohort.expression.select(samples), basis, Settings(permutations=0)).proportions


def calibrated(cohort: Cohort, samples: pd.Index) -> Basis:
    """What `basis calibrate` makes from these samples, without the time that its own report takes."""
    taught = Cohort(
        cohort.expression.select(samples), Measured(cohort.measured.values.reindex(samples), cohort.measured.cell_types)
    )
    model = CytometryModel(BLOOD, taught, CellTypeTree.builtin(), CalibrationParameters())
    return model.child(model.fit(model.donors.index))


def out_of_fold(cohort: Cohort) -> pd.DataFrame:
    donor = donors(cohort)
    order = np.random.default_rng(0).permutation(donor.unique())
    folds = [donor.isin(order[fold::FOLDS]) for fold in range(min(FOLDS, len(order)))]
    parts = [estimates(calibrated(cohort, donor.index[~fold]), cohort, donor.index[fold]) for fold in folds]
    return pd.concat(parts).fillna(0.0)


def scored(data: Path, folder: Path, table: pd.DataFrame) -> pd.Series:
    """By score.py, on the samples that the table has."""
    scorer = runpy.run_path(str(data.resolve().parent / "tools" / "score.py"))
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch) / folder.name
        home.mkdir()
        (home / "about.json").write_bytes((folder / "about.json").read_bytes())
        measured = scorer["read"](folder / "measured.tsv")
        measured[measured.index.isin(table.index)].to_csv(home / "measured.tsv", sep="\t")
        table.to_csv(home.with_name(f"{folder.name}.tsv"), sep="\t")
        return scorer["score"](home.parent, home.parent).loc["mean"]


def report(label: str, before: pd.Series, after: pd.Series) -> None:
    print(
        f"{label:40} r {before['r']:.3f} → {after['r']:.3f}   RMSE {before['rmse']:.2f} → {after['rmse']:.2f}",
        flush=True,
    )


def main(data: Path) -> None:
    for about in sorted(data.glob("**/cohorts/*/about.json")):
        if "scoring" in json.loads(about.read_bytes()):
            folder, cohort = about.parent, read(about.parent)
            tables = estimates(BLOOD, cohort, cohort.expression.samples.index), out_of_fold(cohort)
            report(
                f"{folder.name}, {donors(cohort).nunique()} donors", *(scored(data, folder, each) for each in tables)
            )
    folder = data / "cohorts" / CURVE_COHORT
    cohort = read(folder)
    uncalibrated = estimates(BLOOD, cohort, cohort.expression.samples.index)
    for count in CURVE_DONORS:
        before, after = [], []
        for seed in range(CURVE_DRAWS):
            order = pd.Index(np.random.default_rng(seed).permutation(uncalibrated.index))
            before.append(scored(data, folder, uncalibrated.loc[order[count:]]))
            after.append(scored(data, folder, estimates(calibrated(cohort, order[:count]), cohort, order[count:])))
        report(f"{CURVE_COHORT}, learnt from {count} donors", pd.DataFrame(before).mean(), pd.DataFrame(after).mean())


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
