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

import cellbasis
from cellbasis.api.inputs import as_basis, as_cohort
from cellbasis.core.basis import Basis
from cellbasis.core.donors import donor_column
from cellbasis.core.expression import Cohort, Measured
from cellbasis.core.results import Settings
from cellbasis.deconv.runner import run

FOLDS = 5
CURVE_COHORT, CURVE_DONORS, CURVE_DRAWS = "sdy420", (8, 12, 20, 40), 3


def read(folder: Path) -> Cohort:
    flags = json.loads((folder / "about.json").read_text(encoding="utf-8"))["scoring"]["options"]
    options = {flag.removeprefix("--"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}
    sheet = folder / "samples.tsv"
    files = {"measured": folder / "measured.tsv", "samples": sheet if sheet.exists() else None}
    return as_cohort(folder / "expression.tsv.gz", **files, **options)


def donors(cohort: Cohort) -> pd.Series:
    sheet = cohort.expression.samples
    column = donor_column(sheet.columns)
    return sheet[column] if column else sheet.index.to_series()


def estimates(basis: Basis, cohort: Cohort, samples: pd.Index) -> pd.DataFrame:
    return run(cohort.expression.select(samples), basis, Settings(permutations=0)).proportions


def calibrated(cohort: Cohort, samples: pd.Index) -> Basis:
    measured = Measured(cohort.measured.values.reindex(samples), cohort.measured.cell_types)
    return cellbasis.calibrate("blood", Cohort(cohort.expression.select(samples), measured)).basis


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


def main(data: Path) -> None:
    blood, rows = as_basis("blood").basis, {}
    abouts = data.glob("**/cohorts/*/about.json")
    folders = [about.parent for about in abouts if "scoring" in json.loads(about.read_bytes())]
    for folder in sorted(folders):
        cohort = read(folder)
        before, after = estimates(blood, cohort, cohort.expression.samples.index), out_of_fold(cohort)
        rows[folder.name, donors(cohort).nunique()] = pd.concat(
            {"before": scored(data, folder, before), "after": scored(data, folder, after)}
        )
    print(pd.DataFrame(rows).T.rename_axis(["cohort", "donors"]).round(3).to_string())

    folder, rows = data / "cohorts" / CURVE_COHORT, {}
    cohort = read(folder)
    for count in CURVE_DONORS:
        draws = []
        for seed in range(CURVE_DRAWS):
            order = pd.Index(np.random.default_rng(seed).permutation(cohort.expression.samples.index))
            matrices = {"before": blood, "after": calibrated(cohort, order[:count])}
            draws.append(
                pd.concat(
                    {
                        stage: scored(data, folder, estimates(basis, cohort, order[count:]))
                        for stage, basis in matrices.items()
                    }
                )
            )
        rows[count] = pd.concat(draws, axis=1).mean(axis=1)
    print(f"\n{CURVE_COHORT}, on its other donors:\n{pd.DataFrame(rows).T.rename_axis('donors').round(3).to_string()}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
