"""Do cell proportions differ between groups, change differently over time, or follow an outcome?"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.mixed import fit_contrasts
from cellbasis.analysis.studies import wording
from cellbasis.analysis.studies.design import Design, StudySamples, select_study
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.gates import Gates, q_values
from cellbasis.analysis.studies.genes import by_gaps
from cellbasis.analysis.studies.model import INTERACTION, MAIN_TERMS, build_model
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.core.errors import InputError
from cellbasis.core.notes import Note, Weight

TESTED = ["difference", "low", "high", "effect_size", "p", "q", "df", "r", "variance"]


def compare_proportions(estimates: Estimates, design: Design) -> Analysis:
    """`differences` has a row for each cell type and contrast; with a time, `by_time` takes them apart."""
    study = select_study(estimates, design)
    model = build_model(study)
    gates = Gates.of(estimates, study)
    table = contrast_table(gates, study, design.log_ratio)
    if design.log_ratio:
        plain = Gates.of(estimates, replace(study, design=replace(study.design, log_ratio=False)))
        table[["p_plain", "q_plain"]] = contrast_table(plain, study, False)[["p", "q"]]
    cautions = estimates.cautions | gates.untested
    table["caution"] = [cautions.get(name, "") for name in table["cell_type"]]

    table = table.drop(columns=["variance", *(["r"] if study.group.dtype != float else [])])
    main = table["term"].isin(MAIN_TERMS)
    tables = {"differences": table.drop(columns=["term", "time"])}
    if study.time is not None:
        tables = {"differences": table[main].reset_index(drop=True), "by_time": table[~main].reset_index(drop=True)}
    tables |= study.tables() | {"proportions": gates.shares.rename_axis(index="sample", columns=None).reset_index()}
    answer = Note("answer", "{text}", Weight.ANSWER, text=_answer(table[main], study))
    notes = [answer, *wording.type_notes(table), *model.notes, *study.notes]
    if design.log_ratio:
        text = "Differences are log2 ratios, to the typical type or the rest of the parent. p_plain tests the shares."
        notes.append(Note("log_ratios", text))
    methods = _methods(study, table)
    return Analysis("comparison", tables, tuple(notes), wording.question(study.design), statistics=methods)


def contrast_table(gates: Gates, study: StudySamples, log_ratio: bool) -> pd.DataFrame:
    """A row for each term, contrast and type. q is over the rows of one term, and the counts are of subjects."""
    shares, keys = gates.shares, ["term", "time", "group", "reference", "cell_type"]
    responses = gates.log_ratios() if log_ratio else shares
    leakage = gates.leakage(build_model(study), log_ratio)
    table = _tests(responses.fillna(0.0), shares, study, leakage).set_index(keys)
    for present, places in by_gaps(shares.to_numpy().T):
        if present.all():
            continue
        # A subset is tested in the samples that have its parent, if those still answer the question.
        names = shares.columns[places]
        table.loc[table.index.isin(names, "cell_type"), TESTED] = np.nan
        with suppress(InputError):
            found = _tests(responses.loc[present, names], shares.loc[present, names], study.select(present), leakage)
            table.update(found.set_index(keys))
    table = table.reset_index("cell_type").reset_index()[["cell_type", *keys[:-1], *table.columns]]
    table.insert(1, "share_of", table["cell_type"].map(gates.share_of))
    table.loc[table["cell_type"].isin(gates.untested), TESTED] = np.nan
    table["q"] = pd.concat([q_values(rows) for _, rows in table.groupby("term")])
    return table


def _tests(responses: pd.DataFrame, shares: pd.DataFrame, study: StudySamples, leakage: pd.DataFrame) -> pd.DataFrame:
    """A type that never varies has no p."""
    model = build_model(study)
    fit = fit_contrasts(model.matrix, responses.to_numpy(dtype=float), model.weights, model.subjects)
    systematic = leakage.reindex(index=[each.key for each in model.contrasts], columns=responses.columns)
    fit = replace(fit, error=np.hypot(fit.error, systematic.to_numpy()))
    varies = np.ptp(responses.to_numpy(dtype=float), axis=0) > 1e-12
    margin, p, effect_size, variance = fit.margin, fit.p, fit.hedges_g, fit.hedges_variance
    subjects, parts = pd.factorize(study.subject)[0], []
    for place, contrast in enumerate(model.contrasts):
        difference, t = fit.estimate[place] * contrast.per_unit, fit.estimate[place] / fit.error[place]
        members, means = contrast.sides != 0, contrast.sides @ shares.to_numpy(dtype=float)
        described = {
            "cell_type": responses.columns,
            **{part: getattr(contrast, part) for part in ("term", "time", "group", "reference")},
            "n_group": len(np.unique(subjects[members[0]])),
            "n_reference": len(np.unique(subjects[members[1]])) if contrast.reference else np.nan,
            "mean_group": means[0],
            "mean_reference": means[1] if contrast.reference else np.nan,
            "difference": np.where(varies, difference, 0.0),
        }
        tested = {
            "low": difference - margin[place] * contrast.per_unit,
            "high": difference + margin[place] * contrast.per_unit,
            "effect_size": effect_size[place],
            "p": p[place],
            "q": np.nan,
            "df": np.where(np.isfinite(t), fit.df[place].round(9), np.nan),
            "r": t / np.sqrt(t**2 + fit.df[place]),
            "variance": variance[place],
        }
        parts.append(pd.DataFrame(described | {name: np.where(varies, part, np.nan) for name, part in tested.items()}))
    table = pd.concat(parts).astype({"time": "str", "reference": "str", "n_reference": "Int64"})
    return table.iloc[np.lexsort((table.index, pd.factorize(table["term"])[0]))]


def _answer(table: pd.DataFrame, study: StudySamples) -> str:
    found, design = wording.significant_types(table, "difference", study.design.group), study.design
    if study.group.dtype == float:
        nothing, whom = f"follows {design.group}", f"with {design.group}"
    else:
        groups = [wording.named(label, design.group) for label in study.group.cat.categories]
        whom = f"between {wording.and_list(groups)}"
        nothing = f"differs {whom}"
    if table["p"].isna().all():
        return "No cell type could be tested."
    if not found:
        over_time = f", on average or in its change over {design.time}," if design.time else ""
        return f"No cell type {nothing}{over_time} at q < {SIGNIFICANCE}."
    changes = table.loc[table["term"] == INTERACTION, "q"]
    if len(changes) and not (changes < SIGNIFICANCE).any():
        return f"{found[:-1]}; no type's change over {design.time} differs {whom}."
    return found


def _methods(study: StudySamples, table: pd.DataFrame) -> str:
    effect = "the change for one SD of the outcome" if study.group.dtype == float else "differences"
    sentences = [
        wording.samples_sentence(study),
        wording.gates_sentence(table, study.design.log_ratio),
        wording.model_sentence(study, f"Each cell type's {'log ratio' if study.design.log_ratio else 'share'}"),
        f"Effect sizes are {effect} over the SD of a sample, with the correction of Hedges (1981).",
        wording.fdr_sentence(table),
    ]
    return " ".join(sentences)
