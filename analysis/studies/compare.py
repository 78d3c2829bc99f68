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
from cellbasis.analysis.studies.model import MAIN_TERMS, build_model
from cellbasis.analysis.studies.result import Analysis
from cellbasis.core.messages import InputError

TESTED = ["difference", "low", "high", "effect_size", "p", "q", "df", "r", "variance"]


def compare_proportions(estimates: Estimates, design: Design) -> Analysis:
    """`differences` has a row for each cell type and contrast; with a time, `by_time` takes them apart."""
    study = select_study(estimates, design)
    model = build_model(study)
    gates = Gates(estimates, study)
    table = contrast_table(gates, study)
    if design.log_ratio:
        plain = replace(study, design=replace(study.design, log_ratio=False))
        table[["p_plain", "q_plain"]] = contrast_table(Gates(estimates, plain), plain)[["p", "q"]]
    cautions = estimates.cautions | gates.untested
    table["caution"] = [cautions.get(name, "") for name in table["cell_type"]]

    table = table.drop(columns=["variance", *(["r"] if study.group.dtype != float else [])])
    main = table["term"].isin(MAIN_TERMS)
    tables = {"differences": table.drop(columns=["term", "time"])}
    if study.time is not None:
        tables = {"differences": table[main].reset_index(drop=True), "by_time": table[~main].reset_index(drop=True)}
    shares = gates.shares[gates.asked].rename_axis(index="sample", columns=None)
    tables |= study.tables() | {"proportions": shares.reset_index()}
    answer = wording.answer_note(wording.comparison_answer(table[main], study))
    notes = [answer, *wording.type_notes(table), *model.notes, *study.notes]
    notes += [wording.IN_LOGS] * design.log_ratio
    effect = "the change for one SD of the outcome" if study.group.dtype == float else "differences"
    methods = [
        wording.samples_sentence(study),
        wording.gates_sentence(table, study.design),
        wording.model_sentence(study, "Each cell type"),
        f"Effect sizes are {effect} over the SD of a sample, with the correction of Hedges (1981).",
        wording.fdr_sentence(table),
    ]
    return Analysis("comparison", tables, tuple(notes), wording.question(study.design), statistics=" ".join(methods))


def contrast_table(gates: Gates, study: StudySamples) -> pd.DataFrame:
    """A row for each term, contrast and type. q is over the rows of one term, and the counts are of subjects."""
    shares, keys = gates.shares[gates.asked], ["term", "time", "group", "reference", "cell_type"]
    responses, leakage = gates.responses(study.design)[gates.asked], gates.leakage(build_model(study), study.design)
    table = _tests(responses.fillna(0.0), gates, study, leakage).set_index(keys)
    for present, places in by_gaps(shares.to_numpy().T):
        if present.all():
            continue
        # A subset is tested in the samples that have its parent, if those still answer the question.
        names = shares.columns[places]
        table.loc[table.index.isin(names, "cell_type"), TESTED] = np.nan
        with suppress(InputError):
            table.update(_tests(responses.loc[present, names], gates, study.select(present), leakage).set_index(keys))
    table = table.reset_index("cell_type").reset_index()[["cell_type", *keys[:-1], *table.columns]]
    table.insert(1, "share_of", table["cell_type"].map(gates.share_of))
    table.loc[table["cell_type"].isin(gates.untested), TESTED] = np.nan
    table["q"] = pd.concat([q_values(rows) for _, rows in table.groupby("term")])
    return table


def _tests(responses: pd.DataFrame, gates: Gates, study: StudySamples, leakage: pd.DataFrame) -> pd.DataFrame:
    """A type that never varies has no p. An effect is given as the mean change that it makes in the samples' shares."""
    model, values = build_model(study), responses.to_numpy(dtype=float)
    shares = gates.shares.loc[responses.index, responses.columns]
    fit = fit_contrasts(model.matrix, values, model.weights, model.subjects)
    scatter = values - model.matrix @ np.linalg.lstsq(model.matrix, values)[0]
    systematic = leakage.reindex(index=[each.key for each in model.contrasts], columns=responses.columns)
    fit = replace(fit, error=np.hypot(fit.error, systematic.to_numpy()))
    varies = np.ptp(values, axis=0) > 1e-12
    subjects, parts = pd.factorize(study.subject)[0], []
    for place, contrast in enumerate(model.contrasts):
        members, means = contrast.sides != 0, contrast.sides @ shares.to_numpy(dtype=float)
        effects = fit.estimate[place] + np.outer([0, -1, 1], fit.margin[place])
        midway = (scatter + values[members.any(axis=0)].mean(axis=0))[members.any(axis=0), None]
        up, down = (gates.as_shares(midway + half * effects, responses.columns, study.design) for half in (0.5, -0.5))
        difference, low, high = (up - down).mean(axis=0) * contrast.per_unit
        t = fit.t[place]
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
            "low": low,
            "high": high,
            "effect_size": fit.hedges_g[place],
            "p": fit.p[place],
            "q": np.nan,
            "df": np.where(np.isfinite(t), fit.df[place].round(9), np.nan),
            "r": t / np.sqrt(t**2 + fit.df[place]),
            "variance": fit.hedges_variance[place],
        }
        parts.append(pd.DataFrame(described | {name: np.where(varies, part, np.nan) for name, part in tested.items()}))
    table = pd.concat(parts).astype({"time": "str", "reference": "str", "n_reference": "Int64"})
    return table.iloc[np.lexsort((table.index, pd.factorize(table["term"])[0]))]
