"""One contrast, pooled over cohorts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.limma.ebayes import false_discovery_rates
from cellbasis.analysis.stats.pooling import Pooled, pool_effects
from cellbasis.analysis.studies import wording
from cellbasis.analysis.studies.compare import LOG_RATIO_METHOD, contrast_table, log_ratios
from cellbasis.analysis.studies.design import INDEPENDENT, Design, StudySamples, select_study
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.meta_labels import choices_for, contrast_labels, find_column
from cellbasis.analysis.studies.model import build_model
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.analysis.studies.sheet import sheet_column
from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Message

Sample = tuple[str, str]
LEAST_PAIRED_DF = 3
"""Below this, a t statistic has no finite variance."""
POOLED = ["effect_size", "low", "high", "p"]


@dataclass(frozen=True)
class MetaDesign:
    """A `Design` in which each column and label may go by several names. `NAME=value` is for one cohort alone."""

    group: tuple[str, ...]
    reference: tuple[str, ...] = ()
    case: tuple[str, ...] = ()
    subject: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    log_ratio: bool = False
    keep_flagged: bool = False


def meta_analysis(cohorts: Mapping[str, Estimates], design: MetaDesign, repeats: Mapping[Sample, Sample]) -> Analysis:
    """`pooled` has a row for each cell type, `cohorts` each cohort's effect, and `leave_one_out` the rest's.

    `repeats` gives the original of each sample that an earlier cohort, or the same one, already holds.
    """
    sheets = {name: estimates.sheet for name, estimates in cohorts.items()}
    columns = {name: find_column(name, sheets[name], choices_for(name, design.group, cohorts)) for name in cohorts}
    labels = contrast_labels(sheets, columns, design.reference, design.case)
    studies, effects, notes, counted = {}, [], [], set[Sample]()
    for name, estimates in cohorts.items():
        groups = _two_groups(sheet_column(estimates.sheet, columns[name]), *labels[name])
        originals = pd.Series([repeats.get((name, sample), (name, sample)) for sample in groups.index], groups.index)
        twice = originals.isin(counted) | originals.duplicated()
        if twice.any():
            holders = wording.and_list(dict.fromkeys(holder for holder, _ in originals[twice]))
            which = "all its samples" if twice.all() else listing(groups.index[twice])
            notes.append(f"{name}: left out, as already counted in {holders}: {which}.")
        try:
            study, table = _cohort_effects(name, estimates, groups[~twice], design, cohorts)
        except InputError as error:
            if not twice.any():
                raise InputError(f"{name}: ", error.message) from None
            notes += [] if twice.all() else [f"{name}: its other samples are too few to compare, and were left out."]
            continue
        studies[name] = study
        counted |= set(originals[study.samples])
        effects.append(table)
        notes += [Message(f"{name}: ", note) for note in study.notes]
    if len(studies) < 2:
        raise InputError(" ".join(["Pooling takes two cohorts with samples of their own.", *notes, "Name another."]))

    by_cohort = pd.concat(effects, ignore_index=True)
    cautions = {name: why for cohort in studies for name, why in cohorts[cohort].type_cautions().items()}
    tables = _pooled(by_cohort, cautions)
    for part in ("samples", "left_out"):
        stacked = pd.concat({name: study.tables()[part] for name, study in studies.items()}, names=["cohort", None])
        tables[part] = stacked.reset_index("cohort").reset_index(drop=True)
    contrasts = [f"{name}, {' against '.join(study.group.cat.categories[::-1])}" for name, study in studies.items()]
    pooled, column = tables["pooled"], columns[next(iter(studies))]
    case, reference = (wording.named(by_cohort[side].iloc[0], column) for side in ("group", "reference"))
    nothing = f"No cell type differs between {case} and {reference} at q < {SIGNIFICANCE}{_closest(pooled, column)}."
    found = wording.significant_types(pooled, "effect_size", column) or nothing
    notes = [
        f"Over {len(studies)} cohorts, {found[0].lower()}{found[1:]}",
        *_robustness_notes(pooled),
        *wording.caution_notes(dict(zip(pooled["cell_type"], pooled["caution"], strict=True))),
        f"Pooled: {'; '.join(contrasts)}.",
        *notes,
    ]
    question = f"{case} against {reference} over {len(studies)} cohorts"
    return Analysis("meta", tables, tuple(notes), question, statistics=_methods(studies, design))


def _two_groups(labels: pd.Series, reference: list[str], case: list[str]) -> pd.Series:
    """The samples of the contrast, each under the first of its side's labels."""
    sides = dict.fromkeys(reference, reference[0]) | dict.fromkeys(case, case[0])
    return labels.map(sides).dropna().astype(pd.CategoricalDtype([reference[0], case[0]]))


def _cohort_effects(
    name: str, estimates: Estimates, groups: pd.Series, design: MetaDesign, cohorts: Mapping[str, Estimates]
) -> tuple[StudySamples, pd.DataFrame]:
    subjects = choices_for(name, design.subject, cohorts)
    subject = INDEPENDENT if subjects == [INDEPENDENT] else None
    if subjects and not subject:
        subject = find_column(name, estimates.sheet, [*subjects, *filter(None, [estimates.donor_column])], "subject")
    one = Design(
        str(groups.name),
        tuple(choices_for(name, design.covariates, cohorts)),
        subject,
        reference=groups.cat.categories[0],
        categorical=tuple(choices_for(name, design.categorical, cohorts)),
        keep_flagged=design.keep_flagged,
    )
    sheet = estimates.sheet.loc[groups.index].assign(**{one.group: groups.astype("str")})
    study = select_study(replace(estimates, proportions=estimates.proportions.loc[groups.index], sheet=sheet), one)
    shares = estimates.proportions.loc[study.samples].dropna(axis=1)
    table = contrast_table(log_ratios(shares) if design.log_ratio else shares, shares, study, build_model(study))
    # With so few subjects the gain from pairing is known too poorly to earn the cohort any weight.
    sizes = table[["n_group", "n_reference"]].astype(float)
    unpaired = (1 / sizes).sum(axis=1) + table["effect_size"] ** 2 / (2 * sizes.sum(axis=1))
    table["variance"] = table["variance"].clip(lower=unpaired.where(table["df"] < LEAST_PAIRED_DF))
    described = ["cell_type", "group", "reference", "n_group", "n_reference", "mean_group", "mean_reference"]
    table = table[[*described, "difference", "effect_size", "variance", "df", "p"]]
    table.insert(1, "cohort", name)
    return study, table


def _pooled(by_cohort: pd.DataFrame, cautions: Mapping[str, str]) -> dict[str, pd.DataFrame]:
    """A cohort in which a type never varies has no effect size for it, and one cohort alone gives no pooled p."""
    rows, without, weights = [], [], pd.Series(np.nan, by_cohort.index)
    first = by_cohort.iloc[0]
    for name, effects in by_cohort.groupby("cell_type", sort=False):
        effects = effects.dropna(subset="effect_size")
        row = {"cell_type": name, "group": first["group"], "reference": first["reference"], "n_cohorts": len(effects)}
        if len(effects) > 1:
            pooled = _pool(effects)
            weights[effects.index] = pooled.weights
            row |= vars(pooled) | {"difference": effects["difference"] @ np.array(pooled.weights)}
            others = {cohort: vars(_pool(effects.drop(place))) for place, cohort in effects["cohort"].items()}
            without += [{"cell_type": name, "cohort": cohort} | rest for cohort, rest in others.items()]
            row["p_leave_one_out"] = max(rest["p"] for rest in others.values())
        rows.append(row | {"caution": cautions.get(name, "")})
    numbers = [*POOLED, "q", "difference", "tau2", "i2", "p_heterogeneity", "p_leave_one_out"]
    table = pd.DataFrame(rows).reindex(columns=["cell_type", "group", "reference", "n_cohorts", *numbers, "caution"])
    table["q"] = false_discovery_rates(table["p"].to_numpy())
    return {
        "pooled": table,
        "cohorts": by_cohort.assign(weight=weights),
        "leave_one_out": pd.DataFrame(without, columns=["cell_type", "cohort", *POOLED, "i2"]),
    }


def _pool(effects: pd.DataFrame) -> Pooled:
    return pool_effects(effects["effect_size"].to_numpy(), effects["variance"].to_numpy())


def _closest(pooled: pd.DataFrame, column: str) -> str:
    if not (pooled["p"] < SIGNIFICANCE).any():
        return ""
    row = pooled.loc[pooled["p"].idxmin()]
    how = wording.direction(row, row["effect_size"], column)
    return f"; the closest is {row['cell_type']}, {how} (p = {row['p']:.2g}, q = {row['q']:.2g})"


def _robustness_notes(pooled: pd.DataFrame) -> list[str]:
    found = pooled[pooled["q"] < SIGNIFICANCE]
    doubts = {
        "Without one of the cohorts, p is above 0.05 for": found[found["p_leave_one_out"] >= SIGNIFICANCE],
        "The cohorts disagree beyond chance on": pooled[pooled["p_heterogeneity"] < SIGNIFICANCE],
        "Not pooled, since fewer than two cohorts show any variation:": pooled[pooled["n_cohorts"] < 2],
    }
    return [f"{text} {wording.and_list(rows['cell_type'], 12)}." for text, rows in doubts.items() if len(rows)]


def _methods(studies: Mapping[str, StudySamples], design: MetaDesign) -> str:
    samples = sum(len(study.samples) for study in studies.values())
    repeated = sum(bool(study.design.subject) for study in studies.values())
    covariates = dict.fromkeys(name for study in studies.values() for name in study.design.covariates)
    adjusted = f", adjusted for {wording.and_list(covariates)}" if covariates else ""
    sentences = [
        f"The meta-analysis used {samples:,} samples in {len(studies)} cohorts, each sample once.",
        design.log_ratio and LOG_RATIO_METHOD,
        f"In each cohort, each cell type's difference was expressed as Hedges' g (Hedges 1981){adjusted}.",
        repeated
        and f"In the {wording.counted(repeated, 'cohort')} with repeated measures, g and its variance came from a "
        "linear mixed model with a random intercept for each subject, with the total SD as the denominator.",
        "Effects were pooled in a random-effects model fitted by REML, with Cochran's Q and I² for heterogeneity, "
        "and again with each cohort left out.",
        f"{wording.FDR} across cell types.",
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)
