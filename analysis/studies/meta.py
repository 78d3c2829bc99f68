"""One contrast, pooled over cohorts whose sheets may name their columns and groups differently."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.pooling import Pooled, pool_effects
from cellbasis.analysis.studies import wording
from cellbasis.analysis.studies.compare import contrast_table
from cellbasis.analysis.studies.design import INDEPENDENT, Design, StudySamples, Testing, select_study
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.gates import Gates, q_values
from cellbasis.analysis.studies.result import SIGNIFICANCE, Analysis
from cellbasis.analysis.studies.sheet import (
    CONTROLS,
    column_name,
    find_label,
    in_order,
    is_baseline,
    label_key,
    sheet_column,
)
from cellbasis.core.keywords import only
from cellbasis.core.messages import InputError, Note, Option, as_note, listing

Sample = tuple[str, str]
LEAST_PAIRED_DF = 3
"""Below this, a t statistic has no finite variance."""
POOLED = ["effect_size", "low", "high", "p"]
AGAINST = re.compile(r"\s+(?:against|versus|vs\.?)\s+", re.IGNORECASE)
DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class MetaDesign(Testing):
    """A `Design` in which each column and label may go by several names. `NAME=value` is for one cohort alone."""

    group: tuple[str, ...]
    reference: tuple[str, ...] = ()
    case: tuple[str, ...] = ()
    subject: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    contrast: str | None = None


def meta_analysis(cohorts: Mapping[str, Estimates], design: MetaDesign, repeats: Mapping[Sample, Sample]) -> Analysis:
    """`pooled` has a row for each cell type, `cohorts` each cohort's effect, and `leave_one_out` the rest's.

    `repeats` gives the original of each sample that an earlier cohort, or the same one, already holds.
    """
    sheets = {name: estimates.sheet for name, estimates in cohorts.items()}
    columns = {name: find_column(name, sheets[name], choices_for(name, design.group, cohorts)) for name in cohorts}
    labels = contrast_labels(sheets, columns, design.reference, design.case)
    case, reference = _joint_contrast(labels, columns, design.contrast)
    studies, effects, notes, counted = {}, [], [], set[Sample]()
    for name, estimates in cohorts.items():
        groups = _two_groups(sheet_column(estimates.sheet, columns[name]), *labels[name])
        originals = pd.Series([repeats.get((name, sample), (name, sample)) for sample in groups.index], groups.index)
        twice = originals.isin(counted) | originals.duplicated()
        if twice.any():
            holders = wording.and_list(dict.fromkeys(holder for holder, _ in originals[twice]))
            which = ["all its samples"] if twice.all() else groups.index[twice]
            text = "{cohort}: left out, as already counted in {holders}: {samples}."
            notes.append(Note("counted_twice", text, cohort=name, holders=holders, samples=which))
        try:
            study, table = _cohort_effects(name, estimates, groups[~twice], design, cohorts)
        except InputError as error:
            if not twice.any():
                raise InputError(f"{name}: ", error.message) from None
            text = "{cohort}: its other samples are too few to compare, and were left out."
            notes += [Note("too_few", text, cohort=name)] * (not twice.all())
            continue
        studies[name] = study
        counted |= set(originals[study.samples])
        effects.append(table)
        for note in study.notes:
            notes.append(Note("of_cohort", "{cohort}: {note}", as_note(note).weight, cohort=name, note=note))
    if len(studies) < 2:
        raise InputError(" ".join(["Pooling takes two cohorts with samples of their own.", *notes, "Name another."]))

    by_cohort = pd.concat(effects, ignore_index=True)
    cautions = {name: why for cohort in studies for name, why in cohorts[cohort].cautions.items()}
    tables = _pooled(by_cohort, cautions, case, reference)
    for part in ("samples", "left_out"):
        stacked = pd.concat({name: study.tables()[part] for name, study in studies.items()}, names=["cohort", None])
        tables[part] = stacked.reset_index("cohort").reset_index(drop=True)
    contrasts = [f"{name}, {' against '.join(study.group.cat.categories[::-1])}" for name, study in studies.items()]
    pooled, column = tables["pooled"], columns[next(iter(studies))]
    question = f"{wording.named(case, column)} against {wording.named(reference, column)} over {len(studies)} cohorts"
    n_case, n_reference = by_cohort.groupby("cohort")[["n_group", "n_reference"]].max().sum()
    paired = sum(study.is_paired for study in studies.values())
    who = f"Pooled: {question} (n = {n_case:,} and {n_reference:,}; paired in {paired or 'none'} of them)."
    notes = [
        wording.answer_note(f"{who} {wording.findings_sentences(pooled, 'effect_size', design, column)}"),
        *_robustness_notes(pooled),
        *wording.type_notes(pooled),
        *[wording.IN_LOGS] * design.log_ratio,
        Note("contrasts", "In each cohort: {contrasts}.", contrasts="; ".join(contrasts)),
        *notes,
    ]
    question += f", where {wording.conditions(design)}" * bool(design.where)
    return Analysis("meta", tables, tuple(notes), question, statistics=_methods(studies, design, pooled))


def _joint_contrast(
    labels: Mapping[str, tuple[list[str], list[str]]], columns: Mapping[str, str], named: str | None
) -> tuple[str, str]:
    """What to call the case and the reference. Cohorts that seem to ask different questions are refused."""
    if named is not None:
        if len(sides := AGAINST.split(named.strip())) != 2:
            raise InputError(f"Write the contrast {named!r} as CASE against REFERENCE.")
        return sides[0], sides[1]

    def kind(label: str) -> str:
        return "a control" if label_key(label) in CONTROLS else "the start" if _is_start(label) else label_key(label)

    references, cases = ({kind(each): each for pair in [*labels.values()][::-1] for each in pair[at]} for at in (0, 1))
    numbers = {tuple(DIGITS.findall(label_key(pair[1][0]))) for pair in labels.values()} - {()}
    is_unrelated = min(len(references), len(cases), len({name.casefold() for name in columns.values()})) > 1
    mixes_times = len({kind(pair[0][0]) == "the start" for pair in labels.values()}) > 1
    if references.keys() & cases.keys() or len(numbers) > 1 or is_unrelated or mixes_times:
        each = "; ".join(f"{name} has {columns[name]} {b[0]} against {a[0]}" for name, (a, b) in labels.items())
        refusal = f"These are not the same contrast: {each}. If they do belong together, name it with "
        raise InputError(refusal, Option("contrast", "CASE against REFERENCE"), ".")
    return " or ".join([*cases.values()][::-1]), " or ".join([*references.values()][::-1])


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
        **only(Testing, vars(design)) | {"where": tuple(choices_for(name, design.where, cohorts))},
    )
    sheet = estimates.sheet.loc[groups.index].assign(**{one.group: groups.astype("str")})
    study = select_study(replace(estimates, proportions=estimates.proportions.loc[groups.index], sheet=sheet), one)
    gates = Gates(estimates, study)
    table = contrast_table(gates, study)
    # With so few subjects the gain from pairing is known too poorly to earn the cohort any weight. So is the SD, which
    # may be tiny by luck: the g that this inflates gets the variance of an SD on those few degrees of freedom.
    sizes = table[["n_group", "n_reference"]].astype(float)
    unpaired = (1 / sizes).sum(axis=1) + table["effect_size"] ** 2 / (2 * table["df"])
    table["variance"] = table["variance"].clip(lower=unpaired.where(table["df"] < LEAST_PAIRED_DF))
    # A cohort's interval and p are those of the effect that is pooled.
    alone = {place: vars(_pool(table.loc[[place]])) for place in table["effect_size"].dropna().index}
    table[POOLED] = pd.DataFrame.from_dict(alone, "index", columns=POOLED).astype(float)
    table = table[["cell_type", "share_of", *table.loc[:, "group":"difference"], *POOLED, "variance", "df"]]
    table.insert(1, "cohort", name)
    return study, table.assign(caution=[gates.untested.get(each, "") for each in table["cell_type"]])


def _pooled(by_cohort: pd.DataFrame, cautions: Mapping[str, str], case: str, reference: str) -> dict[str, pd.DataFrame]:
    """A cohort that cannot tell a type has no effect size for it, and one cohort alone gives no pooled p."""
    rows, without, weights = [], [], pd.Series(np.nan, by_cohort.index)
    for name, effects in by_cohort.groupby("cell_type", sort=False):
        row = {"cell_type": name, "share_of": effects["share_of"].iloc[0], "group": case, "reference": reference}
        untested, effects = effects["caution"].max(), effects.dropna(subset="effect_size")
        row["n_cohorts"] = len(effects)
        if len(effects) > 1:
            pooled = _pool(effects)
            weights[effects.index] = pooled.weights
            row |= vars(pooled) | {"difference": effects["difference"] @ np.array(pooled.weights)}
            others = {cohort: vars(_pool(effects.drop(place))) for place, cohort in effects["cohort"].items()}
            without += [{"cell_type": name, "cohort": cohort} | rest for cohort, rest in others.items()]
            row["p_leave_one_out"] = max(rest["p"] for rest in others.values())
        rows.append(row | {"caution": untested * (len(effects) < 2) or cautions.get(name, "")})
    numbers = [*POOLED, "q", "difference", "tau2", "i2", "p_heterogeneity", "p_leave_one_out"]
    described = ["cell_type", "share_of", "group", "reference", "n_cohorts"]
    table = pd.DataFrame(rows).reindex(columns=[*described, *numbers, "caution"])
    table["q"] = q_values(table)
    return {
        "pooled": table,
        "cohorts": by_cohort.assign(weight=weights),
        "leave_one_out": pd.DataFrame(without, columns=["cell_type", "cohort", *POOLED, "i2"]),
    }


def _pool(effects: pd.DataFrame) -> Pooled:
    return pool_effects(effects["effect_size"].to_numpy(), effects["variance"].to_numpy())


def _robustness_notes(pooled: pd.DataFrame) -> list[Note]:
    found = pooled[pooled["q"] < SIGNIFICANCE]
    doubts = {
        "fragile": ("Without one of the cohorts, p is above 0.05 for", found[found["p_leave_one_out"] >= SIGNIFICANCE]),
        "heterogeneous": ("The cohorts disagree beyond chance on", pooled[pooled["p_heterogeneity"] < SIGNIFICANCE]),
    }
    return [
        Note(kind, text + " {types:12}.", types=rows["cell_type"]) for kind, (text, rows) in doubts.items() if len(rows)
    ]


def _methods(studies: Mapping[str, StudySamples], design: MetaDesign, pooled: pd.DataFrame) -> str:
    samples = sum(len(study.samples) for study in studies.values())
    repeated = sum(bool(study.design.subject) for study in studies.values())
    covariates = dict.fromkeys(name for study in studies.values() for name in study.design.covariates)
    adjusted = f", adjusted for {wording.and_list(covariates)}" if covariates else ""
    sentences = [
        f"The meta-analysis used {samples:,} samples in {len(studies)} cohorts, each sample once.",
        wording.gates_sentence(pooled, design),
        f"In each cohort, each cell type's difference was expressed as Hedges' g (Hedges 1981){adjusted}.",
        repeated
        and f"In the {wording.counted(repeated, 'cohort')} with repeated measures, g and its variance came from a "
        "linear mixed model with a random intercept for each subject, with the total SD as the denominator.",
        "Effects were pooled in a random-effects model fitted by REML, with Cochran's Q and the I² of Higgins and "
        "Thompson (2002) for heterogeneity, and again with each cohort left out.",
        wording.fdr_sentence(pooled),
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)


def choices_for(cohort: str, given: Sequence[str], cohorts: Collection[str]) -> list[str]:
    """Those of `given` that apply to a cohort. `NAME=value` is for that cohort alone, and overrides the others."""
    own = [text.partition("=")[2] for text in given if "=" in text and text.partition("=")[0] == cohort]
    return own or [text for text in given if "=" not in text or text.partition("=")[0] not in cohorts]


def find_column(cohort: str, sheet: pd.DataFrame, names: Sequence[str], option: str = "group") -> str:
    """The first of `names` that the sheet has."""
    for name in names:
        if found := column_name(sheet, name):
            return found
    raise InputError(
        f"The sheet of {cohort} has no column {' or '.join(map(repr, names))}. "
        f"It has: {listing(sheet.columns, 12) or 'none'}. Name its column with another ",
        Option(option),
        ".",
    )


def contrast_labels(
    sheets: Mapping[str, pd.DataFrame], columns: Mapping[str, str], reference: Sequence[str], case: Sequence[str]
) -> dict[str, tuple[list[str], list[str]]]:
    """Each cohort's labels for the reference and for the case.

    The reference defaults to a control or baseline, else the first label that all cohorts share. The case defaults to
    the only other label that they share, or that each has.
    """
    labels = {name: in_order(sheet_column(sheet, columns[name]).dropna()) for name, sheet in sheets.items()}
    references, cases = {}, {}
    for name, present in labels.items():
        wanted = choices_for(name, case, sheets)
        cases[name] = _matching(name, present, wanted, "case") if wanted else []
        wanted = choices_for(name, reference, sheets)
        rest = [label for label in present if label not in cases[name]]
        usual = [*filter(_is_start, rest), *_shared(rest, labels)][:1]
        references[name] = _matching(name, rest, wanted, "reference") if wanted else usual
        if not references[name]:
            raise _unclear("The reference group", labels, "reference")
    others = {name: [label for label in labels[name] if label not in references[name]] for name in labels}
    undecided = {name: rest for name, rest in others.items() if not cases[name]}
    for name, rest in undecided.items():
        cases[name] = _shared(rest, undecided) or (rest if _one_contrast(undecided) else [])
        if len(cases[name]) != 1:
            raise _unclear("The group to compare with the reference", others, "case")
    return {name: (references[name], cases[name]) for name in labels}


def _matching(cohort: str, present: list[str], wanted: Sequence[str], option: str) -> list[str]:
    found = [label for label in present if find_label(label, wanted)]
    if not found and option == "reference" and any(map(_is_start, wanted)):
        found = [label for label in present if _is_start(label)][:1]
    if not found:
        raise InputError(
            f"{cohort} has no group {' or '.join(map(repr, wanted))}. It has: {listing(present, 12) or 'none'}. "
            "Give its label with another ",
            Option(option),
            ".",
        )
    return found


def _is_start(label: str) -> bool:
    return is_baseline(label) or label_key(label) == "0"


def _one_contrast(others: Mapping[str, list[str]]) -> bool:
    """Each cohort has one group besides its reference. Their names may differ, but day 7 is not day 28."""
    numbers = {tuple(DIGITS.findall(label_key(label))) for rest in others.values() for label in rest} - {()}
    return all(len(rest) == 1 for rest in others.values()) and len(numbers) <= 1


def _shared(present: list[str], labels: Mapping[str, list[str]]) -> list[str]:
    return [label for label in present if all(find_label(label, theirs) for theirs in labels.values())]


def _unclear(what: str, labels: Mapping[str, list[str]], option: str) -> InputError:
    described = "; ".join(f"{name} has {listing(present, 8) or 'none'}" for name, present in labels.items())
    return InputError(f"{what} is not clear: {described}. Give each cohort's label with ", Option(option), ".")
