"""Pooling one contrast over runs or cohorts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Unpack

import pandas as pd

from cellbasis.analysis.studies.design import Testing
from cellbasis.analysis.studies.impact import rerun
from cellbasis.analysis.studies.meta import MetaDesign, meta_analysis
from cellbasis.analysis.studies.overlap import repeated_samples
from cellbasis.analysis.studies.result import Analysis
from cellbasis.analysis.studies.wording import and_list, answer_note
from cellbasis.api.design import TestingKeywords
from cellbasis.api.inputs import BasisSource, Names, as_basis, as_cohort, tree_of
from cellbasis.api.recording import Recorder
from cellbasis.api.run_options import estimation_paragraph
from cellbasis.api.studies.study_inputs import (
    RecordedRun,
    added_cells,
    cautions_of,
    design_of,
    estimates_of,
    load_run,
    prepared,
    run_input,
)
from cellbasis.api.verbs import Stored, StoreHandle, verb
from cellbasis.core.basis import NamedBasis
from cellbasis.core.biology import one_species, recognise_species, species_named
from cellbasis.core.expression import Expression
from cellbasis.core.keywords import as_texts, only
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.options import Level
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.ingest.options import Source
from cellbasis.registry import software


@dataclass(frozen=True, eq=False)
class _Member:
    """A run, or a stored cohort that has yet to be estimated."""

    given: int | str
    name: str
    expression: Expression
    sheet: pd.DataFrame
    run: RecordedRun | None = None


@verb("meta", arguments="runs", doing="Pooling {}", post="/meta", page="analyses/{analysis_id}", form="meta")
def meta(
    runs: Sequence[int | str],
    group: Names,
    covariates: Names = (),
    *,
    store: StoreHandle,
    reference: Names | None = None,
    case: Names = (),
    subject: Names = (),
    categorical: Names = (),
    basis: "BasisSource | None" = None,
    samples: "Source | Sequence[Source | None] | None" = None,
    level: Level | None = None,
    contrast: str | None = None,
    keep_flagged: bool = False,
    record: bool = True,
    **options: Unpack[TestingKeywords],
) -> Analysis:
    """Pool a difference between groups over several cohorts. All get one matrix, and no sample counts twice.

    Where sheets name a column or a group differently, give every name. `"hoek=day"` holds for that cohort alone.

    Args:
        runs: Run ids, or stored cohorts' names.
        group: The sheets' column of groups.
        covariates: Columns to adjust for in each cohort.
        store: Holds the runs, and records the analysis.
        reference: The group to compare with. Default: a control or baseline, else the first that all cohorts have.
        case: The group to compare. Default: the only other one that all cohorts have.
        subject: The column of people who gave several samples. Default: each sheet's donor column.
        categorical: Covariates whose numbers are names.
        basis: The matrix for all. Default: the runs' own if they share one, else today's version of the newest's.
        samples: A sheet to add to all the runs' own, or one for each.
        level: Sum cell types up to this level of the tree.
        contrast: A name for cohorts' unlike contrasts, such as "disease against health". Without it they are refused.
        keep_flagged: Use flagged samples too.
        record: Whether to record the analysis.

    Returns:
        `pooled`, with `cell_type`, `share_of`, `effect_size`, `p` and `q`; `cohorts`; and `leave_one_out`.

    Example:
        >>> cellbasis.meta([1, 2, 3], ["day", "visit"], reference="0", case="7", store=store).answer
    """
    recorder = Recorder(store if record else None)
    members = members_of([runs] if isinstance(runs, str | int) else list(runs), store)
    sheets = list(samples) if isinstance(samples, list | tuple) else [samples]
    if len(sheets) not in (1, len(members)):
        raise InputError("Give one sheet for all the cohorts, or one for each, with ", Option("samples"), ".")
    given = {"group": group, "reference": () if reference is None else reference, "case": case, "subject": subject}
    given |= {"covariates": covariates, "categorical": categorical, "where": as_texts(options.get("where"))}
    names = {option: _scoped(texts, members) for option, texts in given.items()}
    testing = only(Testing, vars(design_of(options, group="", keep_flagged=keep_flagged)))
    design = MetaDesign(**testing | names, contrast=contrast)

    named = _common_basis(members, store) if basis is None else as_basis(basis, store)
    results, redone = _results(members, named, store)
    # A review reads no caution, so it is spared the assessment on the store's cohorts.
    cohorts, cautions = {}, cautions_of(named.basis, store if store.reruns is None else None)
    for member, result, sheet in zip(members, results, sheets * (len(members) // len(sheets)), strict=True):
        estimates = estimates_of(result, named.basis, member.sheet, member.run.notes if member.run else (), cautions)
        cohorts[member.name] = prepared(estimates, store, {"samples": sheet, "level": level})
    inputs = {member.name: member.expression for member in members}
    found = meta_analysis(cohorts, design, repeated_samples(inputs))
    text = "Every cohort's proportions are from {basis}" + "; estimated for this analysis: {redone:12}" * bool(redone)
    answer, *notes = found.notes
    if changed := [member.name for member in members if member.run and member.name in redone]:
        answer = answer_note(f"Estimated again, with {named.ref} and one method: {and_list(changed, None)}. {answer}")
    found = replace(
        found,
        notes=(answer, *notes, Note("one_basis", f"{text}.", basis=named.ref, redone=redone)),
        estimation=estimation_paragraph(results[0], named.basis, software(), sum(len(r.fit) for r in results)),
    )
    settings = {
        "runs": [member.given for member in members if member.run],
        "cohorts": [member.given for member in members if not member.run],
        "basis": named.ref,
        "basis_hash": named.basis.content_hash,
        "cell_types": cohorts[members[0].name].cell_types,
        "level": level,
        "design": asdict(design),
    }
    named_columns = (*design.group, *design.subject, *design.covariates, *design.categorical)
    columns = [text.rpartition("=")[2] for text in named_columns]
    columns += [text.split("=")[-2] for text in design.where]
    added = [added_cells(cohorts[m.name], m.sheet, columns).assign(cohort=m.name) for m in members]
    return recorder.analysis(found, settings, {"sheet": pd.concat(added, ignore_index=True)})


def members_of(runs: list[int | str], store: StoreHandle) -> list[_Member]:
    """Each under the name that the tables of a meta-analysis give it."""
    if len(runs) < 2 or len(set(runs)) < len(runs):
        raise InputError("Pooling takes two or more different runs or cohorts. Name each once.")
    members = []
    for given in runs:
        if isinstance(given, Integral | int):
            run = load_run(int(given), store)
            name, expression = run.result.provenance["cohort"], run_input(run.number, store)
            members.append(_Member(run.number, name, expression, run.sheet, run))
        else:
            expression = as_cohort(Stored(given), store).expression
            members.append(_Member(given, given, expression, expression.samples))
    uses = Counter(member.name for member in members)
    return [replace(m, name=f"{m.name} (run {m.given})") if m.run and uses[m.name] > 1 else m for m in members]


def _scoped(texts: Names, members: Sequence[_Member]) -> tuple[str, ...]:
    """`2=day` is for run 2, which the analysis knows by its name."""
    names = {str(member.given): member.name for member in members}
    parts = [text.partition("=") for text in as_texts(texts)]
    return tuple(names.get(scope, scope) + sign + value if sign else scope for scope, sign, value in parts)


def _common_basis(members: Sequence[_Member], store: StoreHandle) -> NamedBasis:
    species = one_species({member.name: recognise_species(member.expression.values.index) for member in members})
    runs = sorted((member.run for member in members if member.run), key=lambda run: -run.number)
    if not runs:
        return as_basis(Stored(species_named(species).matrix), store)
    made = runs[0].result.provenance
    if made["version"] and any(run.basis_hash != made["basis_hash"] for run in runs):
        return as_basis(Stored(made["basis"]), store)
    return NamedBasis(made["basis"], made["version"], runs[0].basis)


def _results(
    members: Sequence[_Member], named: NamedBasis, store: StoreHandle
) -> tuple[list[Deconvolution], list[str]]:
    """Every member under one matrix, method, protocol and level, and the names of those that had to be estimated."""

    def choices(run: RecordedRun) -> tuple[str | None, str | None, Level | None]:
        return run.result.settings.method, run.result.settings.protocol, run.result.settings.level

    runs = [member.run for member in members if member.run]
    fitting = [run for run in runs if run.basis_hash == named.basis.content_hash]
    model = max(fitting or runs, key=lambda run: run.number, default=None)
    method, protocol, level = choices(model) if model else (None, None, None)
    level = level if all(run.result.settings.level == level for run in runs) else None
    results, redone = [], []
    for member in members:
        if member.run and member.run in fitting and choices(member.run) == (method, protocol, level):
            results.append(member.run.result)
            continue
        exact_genes = bool(member.run and member.run.result.settings.exact_genes)
        settings = Settings(method, protocol, level=level, exact_genes=exact_genes)
        old = model.basis if model else named.basis
        done = {} if store.reruns is None else store.reruns.setdefault(member.given, {})
        try:
            result = rerun(member.expression, old, settings, named.basis, tree_of(store), store.progress, done)
        except InputError as error:
            raise InputError(f"{member.name} cannot be estimated with {named.ref}: ", error.message) from None
        provenance = {"basis": named.name, "version": named.version, "basis_hash": named.basis.content_hash}
        results.append(replace(result, provenance=provenance))
        redone.append(member.name)
    return results, redone
