"""Do cell proportions differ between groups, change differently over time, or follow an outcome?"""

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.limma.ebayes import false_discovery_rates
from cellbasis.analysis.stats.mixed import fit_contrasts
from cellbasis.analysis.studies import wording
from cellbasis.analysis.studies.design import Design, StudySamples, select_study
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.model import INTERACTION, MAIN_TERMS, StudyModel, build_model
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.core.errors import InputError
from cellbasis.core.messages import Option

PSEUDO_SHARE = 0.001
"""Added before taking logs. Estimates cannot tell shares this small from zero."""
COMMON_SHARE = 0.002
"""A type is a yardstick for the others if its median share is at least this."""
LOG_RATIO_METHOD = (
    "Each sample's proportions were divided by their median ratio to the cohort's geometric mean, over the types with "
    f"a median share of at least {COMMON_SHARE:.1%}, and taken as log2(x + {PSEUDO_SHARE})."
)


def compare_proportions(estimates: Estimates, design: Design) -> Analysis:
    """`differences` has a row for each cell type and contrast; with a time, `by_time` takes them apart."""
    study = select_study(estimates, design)
    model = build_model(study)
    shares = estimates.proportions.loc[study.samples].dropna(axis=1)
    table = contrast_table(log_ratios(shares) if design.log_ratio else shares, shares, study, model)
    if design.log_ratio:
        table[["p_plain", "q_plain"]] = contrast_table(shares, shares, study, model)[["p", "q"]]
    cautions = {name: why for name, why in estimates.type_cautions().items() if name in shares}
    table["caution"] = [cautions.get(name, "") for name in table["cell_type"]]

    table = table.drop(columns=["variance", *(["r"] if study.group.dtype != float else [])])
    main = table["term"].isin(MAIN_TERMS)
    tables = {"differences": table.drop(columns=["term", "time"])}
    if study.time is not None:
        tables = {"differences": table[main].reset_index(drop=True), "by_time": table[~main].reset_index(drop=True)}
    tables |= study.tables() | {"proportions": shares.rename_axis(index="sample", columns=None).reset_index()}
    notes = [_answer(table[main], study), *wording.caution_notes(cautions), *model.notes, *study.notes]
    if design.log_ratio:
        notes.append("Differences are log2 ratios to the typical cell type; p_plain and q_plain test the shares.")
    return Analysis("comparison", tables, tuple(notes), wording.question(study.design), statistics=_methods(study))


def log_ratios(shares: pd.DataFrame) -> pd.DataFrame:
    """Each type against the sample's typical type, so that one type's rise is not read as the fall of all others.

    A centred log ratio would pass on a part of that rise, and all the noise of the rarest types.
    """
    shares = shares.clip(lower=0)
    logs = np.log(shares.where(shares > 0).loc[:, shares.median() >= COMMON_SHARE])
    if logs.shape[1] < 2:
        raise InputError("Log ratios need two cell types that most samples have. Leave out ", Option("log_ratio"), ".")
    yardstick = np.exp((logs - logs.mean()).median(axis=1).fillna(0))
    return np.log2(shares.div(yardstick, axis=0) + PSEUDO_SHARE)


def contrast_table(
    responses: pd.DataFrame, shares: pd.DataFrame, study: StudySamples, model: StudyModel
) -> pd.DataFrame:
    """q is over the rows of one term. The counts are of subjects, and a type that never varies has no p."""
    fit = fit_contrasts(model.matrix, responses.to_numpy(dtype=float), model.weights, model.subjects)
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
    table = table.iloc[np.lexsort((table.index, pd.factorize(table["term"])[0]))].reset_index(drop=True)
    table["q"] = table.groupby("term")["p"].transform(lambda values: false_discovery_rates(values.to_numpy()))
    return table


def _answer(table: pd.DataFrame, study: StudySamples) -> str:
    found, design = wording.significant_types(table, "difference", study.design.group), study.design
    if study.group.dtype == float:
        nothing, whom = f"follows {design.group}", f"with {design.group}"
    else:
        groups = [wording.named(label, design.group) for label in study.group.cat.categories]
        whom = f"between {wording.and_list(groups)}"
        nothing = f"differs {whom}"
    if not found:
        over_time = f", on average or in its change over {design.time}," if design.time else ""
        return f"No cell type {nothing}{over_time} at q < {SIGNIFICANCE}."
    changes = table.loc[table["term"] == INTERACTION, "q"]
    if len(changes) and not (changes < SIGNIFICANCE).any():
        return f"{found[:-1]}; no type's change over {design.time} differs {whom}."
    return found


def _methods(study: StudySamples) -> str:
    effect = "the change for one SD of the outcome" if study.group.dtype == float else "differences"
    sentences = [
        wording.samples_sentence(study),
        LOG_RATIO_METHOD if study.design.log_ratio else "",
        wording.model_sentence(study, f"Each cell type's {'log ratio' if study.design.log_ratio else 'proportion'}"),
        f"Effect sizes are {effect} over the SD of a sample, with the correction of Hedges (1981).",
        f"{wording.FDR} across cell types{', for each term' if study.design.time else ''}.",
    ]
    return " ".join(filter(None, sentences))
