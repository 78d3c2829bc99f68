"""False positives under permuted labels on real cohorts, and recovery of planted changes.

python benchmarks/study_statistics.py [--permutations N] [--only WORD] [--cores N]
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from cellbasis import estimate
from cellbasis.analysis.studies.compare import compare_proportions
from cellbasis.analysis.studies.correct import correct_expression
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.differential import differential_expression
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.genes import affordable_level
from cellbasis.analysis.studies.meta import MetaDesign, meta_analysis
from cellbasis.api.inputs import as_cohort
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.options import Level

TREE = CellTypeTree.builtin()
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
GENES = 600
SEPSIS, VACCINE, VISITS = "blood_gse13015", "pbmc_gse59654", "cmipb_2023_filtered"
VACCINES = ("hoek_gse64655", "pbmc_gse59635", VACCINE)
COLUMNS = {
    "Group_test": "group",
    "responder": "group",
    "infancy_vac": "group",
    "subjectId": "donor",
    "subject_id": "donor",
    "bloodDrawDay": "day",
    "timepoint": "day",
}
USUAL_RNA = {"Neutrophils": 14, "Monocytes": 6, "B-cells": 3, "CD4": 8, "CD8": 5, "NK": 3}
generator = np.random.default_rng(0)


@dataclass(frozen=True)
class Cohort:
    estimates: Estimates
    expression: Expression


@cache
def load(name: str) -> Cohort:
    folder = next(DATA.glob(f"**/cohorts/{name}"))
    expression = as_cohort(folder / "expression.tsv.gz", samples=folder / "samples.tsv").expression.by_gene()
    result = estimate(folder / "expression.tsv.gz", permutations=0)
    sheet = expression.samples.rename(columns=COLUMNS)
    sheet = sheet if "donor" in sheet else sheet.assign(donor=sheet.index)
    types = {column: column for column in result.proportions}
    estimates = Estimates(result.proportions, sheet, result.fit["fit_flags"], types, donor_column="donor")
    return Cohort(estimates, replace(expression, values=expression.values.sample(GENES, random_state=0)))


def with_columns(estimates: Estimates, **columns: object) -> Estimates:
    return replace(estimates, sheet=estimates.sheet.assign(**columns).astype("str"))


def by_donor(name: str) -> Estimates:
    """Groups shuffled between donors, and a skewed outcome drawn for each."""
    estimates = load(name).estimates
    donors, groups = estimates.sheet["donor"], estimates.sheet.groupby("donor")["group"].first()
    shuffled = pd.Series(generator.permutation(groups), groups.index)
    titres = pd.Series(generator.lognormal(0, 0.5, len(groups)), groups.index)
    return with_columns(estimates, group=donors.map(shuffled), titre=donors.map(titres))


def within_donor(name: str, days: tuple[str, ...] = ()) -> Estimates:
    """Each donor's visits shuffled."""
    estimates = load(name).estimates
    sheet = estimates.sheet[estimates.sheet["day"].isin(days)] if days else estimates.sheet
    return with_columns(estimates, day=sheet.groupby("donor")["day"].transform(generator.permutation))


def by_sample(name: str) -> Estimates:
    estimates = load(name).estimates
    return with_columns(estimates, group=generator.permutation(estimates.sheet["group"]), donor=estimates.sheet.index)


def missed_visits(estimates: Estimates) -> Estimates:
    """Twenty donors, who miss a visit in four."""
    donors = generator.choice(estimates.sheet["donor"].unique(), 20, replace=False)
    seen = estimates.sheet["donor"].isin(donors) & (generator.random(len(estimates.sheet)) > 0.25)
    return replace(estimates, proportions=estimates.proportions[seen])


def compared(estimates: Estimates, design: Design, term: str | None = None) -> pd.Series:
    table = compare_proportions(estimates, design).table
    return table["p"] if term is None else table.loc[table["term"] == term, "p"]


def genes(name: str, estimates: Estimates, group: str, by_cell_type: bool = False) -> pd.Series:
    found = differential_expression(load(name).expression, estimates, Design(group), TREE, by_cell_type=by_cell_type)
    return found.table["p"]


def corrected(name: str, level: Level | None = None, keep: tuple[str, ...] = ("group",)) -> pd.Series:
    estimates = by_sample(name)
    summed = estimates.at_level(level, TREE) if level else affordable_level(estimates, len(estimates.sheet), TREE)[0]
    values = correct_expression(load(name).expression, summed, keep)
    values = values[values.std(axis=1) > 1e-9]
    groups = [part for _, part in values.T.groupby(estimates.sheet["group"])]
    return pd.Series(stats.ttest_ind(*groups).pvalue)


def pooled(cohorts: dict[str, Estimates], design: MetaDesign) -> pd.Series:
    return meta_analysis(cohorts, design, {}).table["p"]


def thirds(estimates: Estimates) -> dict[str, Estimates]:
    part = pd.factorize(estimates.sheet["donor"])[0] % 3
    return {
        str(third): replace(
            estimates, proportions=estimates.proportions[part == third], sheet=estimates.sheet[part == third]
        )
        for third in range(3)
    }


DAY_7, INTERACTION = ("0", "7", "d0", "d7"), Design("group", time="day")
NULLS: dict[str, Callable[[], pd.Series]] = {
    "compare, two groups: sepsis": lambda: compared(by_donor(SEPSIS), Design("group")),
    "compare, log ratios: sepsis": lambda: compared(by_donor(SEPSIS), Design("group", log_ratio=True)),
    "compare, continuous: sepsis": lambda: compared(by_donor(SEPSIS), Design("titre")),
    "compare, between donors: vaccine": lambda: compared(by_donor(VACCINE), Design("group", ("day",))),
    "compare, within donors: vaccine": lambda: compared(within_donor(VACCINE), Design("day")),
    "compare, group × time: vaccine": lambda: compared(by_donor(VACCINE), INTERACTION, "group × time"),
    "compare, between donors: visits": lambda: compared(by_donor(VISITS), Design("group")),
    "compare, within donors: visits": lambda: compared(within_donor(VISITS), Design("day")),
    "compare, group × time: visits": lambda: compared(by_donor(VISITS), INTERACTION, "group × time"),
    "compare, log ratios: visits": lambda: compared(within_donor(VISITS), Design("day", log_ratio=True)),
    "compare, continuous: visits": lambda: compared(by_donor(VISITS), Design("titre")),
    "compare, missed visits: visits": lambda: compared(missed_visits(within_donor(VISITS)), Design("day")),
    "meta: three vaccine cohorts": lambda: pooled(
        {name: within_donor(name, DAY_7) for name in VACCINES}, MetaDesign(("day",), ("0",), ("7",))
    ),
    "meta, between donors: visits in thirds": lambda: pooled(thirds(by_sample(VISITS)), MetaDesign(("group",))),
    "meta, within donors: visits in thirds": lambda: pooled(
        thirds(within_donor(VISITS)), MetaDesign(("day",), ("-30",), ("0",))
    ),
    "differential: sepsis": lambda: genes(SEPSIS, by_donor(SEPSIS), "group"),
    "differential, between donors: vaccine": lambda: genes(VACCINE, by_donor(VACCINE), "group"),
    "differential, within donors: vaccine": lambda: genes(VACCINE, within_donor(VACCINE), "day"),
    "differential, between donors: visits": lambda: genes(VISITS, by_donor(VISITS), "group"),
    "differential, within donors: visits": lambda: genes(VISITS, within_donor(VISITS), "day"),
    "by cell type: sepsis": lambda: genes(SEPSIS, by_donor(SEPSIS), "group", True),
    "by cell type: vaccine": lambda: genes(VACCINE, by_donor(VACCINE), "group", True),
    "by cell type: visits": lambda: genes(VISITS, by_donor(VISITS), "group", True),
    "by cell type, within donors: visits": lambda: genes(VISITS, within_donor(VISITS, ("-30", "0")), "day", True),
    "by cell type, within donors: vaccine": lambda: genes(VACCINE, within_donor(VACCINE), "day", True),
    "t-test after correct --keep: vaccine": lambda: corrected(VACCINE),
    "t-test after correct --keep, broad types: vaccine": lambda: corrected(VACCINE, "broad"),
    "t-test after correct alone: vaccine": lambda: corrected(VACCINE, "fine", keep=()),
    "t-test after correct --keep: sepsis": lambda: corrected(SEPSIS),
}


def planted() -> Iterator[str]:
    """Simulated changes added to real cohorts whose labels were shuffled."""
    found, others, plain_others = [], [], []
    for _ in range(20):
        estimates = by_donor(SEPSIS)
        cells = estimates.proportions.copy()
        cells.loc[estimates.sheet["group"] == "Sepsis", "neutrophil"] *= 6
        estimates = replace(estimates, proportions=cells.div(cells.sum(axis=1), axis=0))
        table = compare_proportions(estimates, Design("group", log_ratio=True)).table.set_index("cell_type")
        found.append(table.loc["neutrophil", "q"] < 0.05)
        others.append((table["q"].drop("neutrophil") < 0.05).sum())
        plain_others.append((table["q_plain"].drop("neutrophil") < 0.05).sum())
    yield (
        f"Neutrophils × 6 in sepsis: found in {np.mean(found):.0%}, with {np.mean(others):.1f} other types by log "
        f"ratios and {np.mean(plain_others):.1f} by shares"
    )
    for name, cell_type in ((SEPSIS, "neutrophil"), (VISITS, "monocyte"), (VISITS, "B cell")):
        rows = [_plant_in_type(name, cell_type) for _ in range(10)]
        power, wrong_type, adjusted = np.mean(rows, axis=0)
        yield (
            f"Genes of {cell_type} × 3 in {name}: {power:.0%} found in that type and {wrong_type:.1%} in each other; "
            f"{adjusted:.0%} found without types"
        )


def _plant_in_type(name: str, cell_type: str) -> tuple[float, float, float]:
    """Thirty genes get as much again from one type as they had in all, and three times that in one group."""
    estimates, expression = by_donor(name), load(name).expression
    share = estimates.at_level("broad", TREE).proportions[cell_type]
    case = estimates.sheet["group"] == max(estimates.sheet["group"])
    values = expression.values.astype(float)
    chosen = values[values.mean(axis=1) > values.mean(axis=1).median()].sample(30, random_state=generator).index
    noise = generator.lognormal(0, 0.15, (len(chosen), len(share)))
    values.loc[chosen] += np.outer(values.loc[chosen].mean(axis=1), share / share.mean() * (1 + 2 * case)) * noise
    given = replace(expression, values=values), estimates, Design("group"), TREE
    within = differential_expression(*given, by_cell_type=True).table.query("gene in @chosen")
    hits, right = within["q"] < 0.05, within["cell_type"] == cell_type
    overall = differential_expression(*given).table.query("gene in @chosen")
    return hits[right].mean(), hits[~right].mean(), (overall["q"] < 0.05).mean()


def unequal_groups() -> Iterator[str]:
    """Simulated: mixtures of Linsley's sorted cells, in which the cases only have more neutrophils."""
    folder = DATA / "sorted" / "linsley_gse60424"
    sorts = as_cohort(folder / "expression.tsv.gz", samples=folder / "samples.tsv").expression.by_gene()
    tpm = sorts.tpm()
    donors = [tpm.loc[:, sorts.samples["cell_type"] == name].to_numpy() for name in USUAL_RNA]
    for size, fold in product((40, 120), (2, 4)):
        tables: dict[bool, list[pd.DataFrame]] = {False: [], True: []}
        for _ in range(4):
            case = np.arange(size) % 2
            rna = generator.gamma(list(USUAL_RNA.values()), size=(size, len(donors))).T
            rna[0] *= fold**case
            drawn = (own[:, generator.integers(own.shape[1], size=size)] for own in donors)
            mixed = sum(map(np.multiply, drawn, rna)) * generator.lognormal(0, 0.1, (len(tpm), size))
            values = pd.DataFrame(mixed / mixed.sum(axis=0) * 1e6, tpm.index).add_prefix("s")
            cells = estimate(values, permutations=0).proportions
            sheet = pd.DataFrame({"group": np.where(case, "case", "control")}, cells.index)
            estimates = Estimates(cells, sheet, cell_types={name: name for name in cells})
            given = Expression(values[values.mean(axis=1) > 5], "tpm"), estimates, Design("group"), TREE
            for by_cell_type, found in tables.items():
                found.append(differential_expression(*given, by_cell_type=by_cell_type).table)
        for by_cell_type, found in tables.items():
            rate, hits = (pd.concat(found)["p"] < 0.05).mean(), [int((table["q"] < 0.05).sum()) for table in found]
            yield f"{size} samples, neutrophils × {fold}, {by_cell_type=}: {rate:.1%}, and at q < 0.05 {hits}"


def false_positives(title: str, permutations: int) -> str:
    global generator
    generator = np.random.default_rng(0)
    rates = np.array([(NULLS[title]().dropna() < 0.05).mean() for _ in range(permutations)])
    return f"{title:50} {rates.mean():6.1%} ± {stats.sem(rates):.1%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--permutations", type=int, default=100)
    parser.add_argument("--only", default="", help="Run the tests whose names hold this.")
    parser.add_argument("--cores", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.cores) as pool:
        titles = [title for title in NULLS if arguments.only in title]
        for line in pool.map(partial(false_positives, permutations=arguments.permutations), titles):
            print(line, flush=True)
    if arguments.only in "planted":
        vaccines = {name: load(name).estimates for name in VACCINES}
        for log_ratio in (False, True):
            table = meta_analysis(vaccines, MetaDesign(("day",), log_ratio=log_ratio), {}).table
            print(f"Day 7 against day 0, {log_ratio=}:", table.nsmallest(2, "p").iloc[:, :9].round(4), sep="\n")
        labelled = compared(load(VISITS).estimates, Design("day")).dropna()
        print(f"Visits as labelled: {(labelled < 0.05).sum()} of {len(labelled)} tests", *planted(), sep="\n")
        print(*unequal_groups(), sep="\n")
