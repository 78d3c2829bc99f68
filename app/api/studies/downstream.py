"""Comparing proportions between groups, and testing or correcting genes given the proportions."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, Unpack, cast

import pandas as pd

from cellbasis.analysis.studies.compare import compare_proportions
from cellbasis.analysis.studies.design import Design
from cellbasis.analysis.studies.estimates import Estimates
from cellbasis.analysis.studies.result import Analysis
from cellbasis.api.design import CorrectionKeywords, DesignKeywords, DifferentialKeywords
from cellbasis.api.inputs import as_cohort, as_list, is_stored_cohort, tree_of
from cellbasis.api.recording import Recorder
from cellbasis.api.studies.study_inputs import (
    EstimateSource,
    RecordedRun,
    added_cells,
    design_of,
    load_estimates,
    load_run,
    prepared,
    run_input,
)
from cellbasis.api.verbs import StoreHandle, verb
from cellbasis.core.expression import Expression
from cellbasis.core.keywords import only, spelt_out
from cellbasis.core.messages import InputError
from cellbasis.core.reliability import PRIOR
from cellbasis.ingest.options import ReadKeywords, Source


@spelt_out
def compare(
    estimates: EstimateSource,
    group: str,
    covariates: str | Sequence[str] = (),
    *,
    store: StoreHandle | None = None,
    record: bool = True,
    **options: Unpack[DesignKeywords],
) -> pd.DataFrame:
    """Test each cell type's proportion between groups, over time, or against a continuous outcome.

    Args:
        estimates: A run's id, which brings its own sample sheet, or a table from `deconvolve`.
        group: The sheet's column of groups, or of a number such as age.
        store: Holds the run, and records the analysis of it.

    Returns:
        A row for each cell type and contrast, with `share_of`, `difference`, `p` and `q`. Its `attrs` hold the
        `notes`, the first of which is the answer, the `methods` paragraph and the `analysis_id`.

    Example:
        >>> cellbasis.compare(1, "responder", time="day", subject="donor", store=store)
    """
    found = comparison(estimates, group, covariates, store=store, record=record, **options)
    table = found.table.copy()
    table.attrs = {name: getattr(found, name) for name in ("kind", "methods", "analysis_id")}
    table.attrs["notes"] = list(found.notes)
    return table


@verb(
    "compare",
    arguments="estimates",
    get="/runs/{run}/groups",
    doing="Comparing the groups of {}",
    post="/runs/{run}/groups",
    page="analyses/{analysis_id}",
    form="history",
)
def comparison(
    estimates: EstimateSource,
    group: str,
    covariates: str | Sequence[str] = (),
    *,
    store: StoreHandle | None = None,
    record: bool = True,
    **options: Unpack[DesignKeywords],
) -> Analysis:
    """Test whether cell proportions differ between groups.

    Broad types are tested as shares of all cells, and subsets as shares of their parent. Donors who gave several
    samples are allowed for, and flagged samples are left out.

    Args:
        estimates: A run's id, which brings its own sample sheet, or a table from `deconvolve`.
        group: The sheet's column of groups, or of a number such as age.
        store: Holds the run, and records the analysis of it.

    Returns:
        The tables `differences`, `samples`, `proportions` and `left_out`, and with a time `by_time`.

    Example:
        >>> cellbasis.figures(cellbasis.comparison(1, "disease", store=store))["groups"].savefig("groups.pdf")
    """
    design = design_of(options, group=group, covariates=covariates)
    recorder = Recorder(store if record else None)
    loaded, run = load_estimates(estimates, store)
    used = prepared(loaded, store, options)
    found = compare_proportions(used, design)
    if run is None or store is None:
        return replace(found, estimation=PRIOR * used.has_prior)
    found, settings = replace(found, estimation=run.estimation), _settings(run, design, options.get("level"))
    return recorder.analysis(found, settings, {"sheet": added_cells(used, run.sheet, design.columns)})


@verb(
    "differential",
    arguments="data",
    doing="Testing the genes of {}",
    post="/runs/{run}/differential",
    page="analyses/{analysis_id}",
    form="history",
)
def differential(
    data: "Source | int",
    estimates: EstimateSource,
    group: str,
    covariates: str | Sequence[str] = (),
    *,
    by_cell_type: bool = False,
    store: StoreHandle | None = None,
    record: bool = True,
    **options: Unpack[DifferentialKeywords],
) -> Analysis:
    """Test genes between groups, allowing for the cells.

    Args:
        data: A file, a table of genes × samples, a stored cohort's name, or a run's id for that run's input.
        estimates: The proportions of those samples: a run's id, or a table from `deconvolve`.
        group: The sheet's column of groups, or of a number such as age.
        by_cell_type: Estimate each broad type's expression in each group, and test within types.
        store: Holds the run, and records the analysis of it.

    Returns:
        The table `genes`, with `gene`, `log2_fold_change`, its `low` and `high`, `p` and `q`. By cell type it also has
        `cell_type`, and the table `cell_types` says where the cohort is too small to tell.

    Example:
        >>> cellbasis.differential("sepsis", 1, "disease", store=store).table.head()
    """
    from cellbasis.analysis.studies.differential import differential_expression

    design, level = design_of(options, group=group, covariates=covariates), options.get("level")
    recorder = Recorder(store if record else None)
    if isinstance(data, int):
        sheet = load_run(data, store).sheet
        expression = replace(run_input(data, cast(StoreHandle, store)), samples=sheet)
    else:
        expression = as_cohort(data, store, **only(ReadKeywords, options)).expression
    loaded, run = _estimates_of(expression, estimates, store)
    used = prepared(loaded, store, {**options, "level": None})
    found = differential_expression(expression, used, design, tree_of(store), level, by_cell_type)
    found = replace(found, notes=(*found.notes, *expression.notes))
    if run is None or store is None:
        return found
    found = replace(found, estimation=run.estimation)
    if not record:
        return found
    settings = _settings(run, design, level) | {"by_cell_type": by_cell_type}
    if isinstance(data, str) and is_stored_cohort(data, store):
        settings["cohorts"] = [str(data)]
    else:
        settings["genes_of_run"] = expression.values.shape == run_input(run.number, store).values.shape
    return recorder.analysis(found, settings, {"sheet": added_cells(used, loaded.sheet, design.columns)})


@verb("correct", arguments="data")
def correct(
    data: Source,
    estimates: EstimateSource,
    *,
    keep: str | Sequence[str] = (),
    store: StoreHandle | None = None,
    **options: Unpack[CorrectionKeywords],
) -> pd.DataFrame:
    """Take the effect of cell proportions out of expression. To test genes, `differential` has more power.

    Args:
        data: A file, a table of genes × samples, or a stored cohort's name.
        estimates: The proportions of those samples: a run's id, or a table from `deconvolve`.
        keep: Columns of the sheet whose effects stay in. The scatter is then widened, so that tests stay honest.
        store: Holds the run or the cohort.

    Returns:
        Genes × samples on a log2 scale, as if every sample had the mean proportions. Its `attrs` hold the notes.

    Example:
        >>> cellbasis.correct("sepsis", 1, keep="disease", store=store)
    """
    from cellbasis.analysis.studies.correct import correct_expression
    from cellbasis.analysis.studies.genes import affordable_level

    expression = as_cohort(data, store, **only(ReadKeywords, options)).expression
    used = prepared(_estimates_of(expression, estimates, store)[0], store, options)
    summed: Sequence[str] = []
    if keep and not options.get("level"):
        samples = used.proportions.dropna(how="all").index.intersection(expression.values.columns)
        used, summed = affordable_level(used, len(samples), tree_of(store))
    table = correct_expression(expression, used, as_list(keep), options.get("keep_flagged", False))
    table.attrs["notes"] += [*summed, *expression.notes]
    return table


def _estimates_of(
    expression: Expression, source: EstimateSource, store: StoreHandle | None
) -> tuple[Estimates, RecordedRun | None]:
    """With the expression's own sheet filled in. A run of other samples that only share their names is refused."""
    from cellbasis.analysis.studies.overlap import namesakes_agree

    estimates, run = load_estimates(source, store, assessed=False)
    shared = estimates.proportions.index.intersection(expression.values.columns)
    if run and store and len(shared) and not namesakes_agree(run_input(run.number, store), expression):
        raise InputError(
            f"Run {run.number} was made from other samples, which only share their names with these. "
            "Give a run of this expression, or the run's exported table if the samples are the same."
        )
    return estimates.with_sheet(expression.samples), run


def _settings(run: RecordedRun, design: Design, level: str | None) -> dict[str, Any]:
    made = {"basis": run.result.basis_ref, "basis_hash": run.basis_hash}
    return {"runs": [run.number], **made, "level": level, "design": asdict(design)}
