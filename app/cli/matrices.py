"""The `basis` commands that really differ from their verbs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd

from cellbasis.api.inputs import as_basis
from cellbasis.api.verbs import Call
from cellbasis.cli import presenters
from cellbasis.cli.output import show_record, show_table
from cellbasis.cli.presenters import FIGURES, Json, Plot, presents, require_suffix, require_table_file, run
from cellbasis.cli.terminal import optional_store, say, say_notes
from cellbasis.core.basis import Basis, NamedBasis
from cellbasis.core.keywords import Meaning
from cellbasis.core.messages import InputError
from cellbasis.core.records import Findings
from cellbasis.output.files import check_destinations, save_table

MatrixFile = Annotated[Path | None, Meaning("A .zip file for the whole matrix, or a table for other tools.")]
SHOWN_ROWS = 20


@presents("basis extend")
def _extend(
    call: Call[Any],
    prior_weight: Annotated[float | None, Meaning("How many studies the parent counts as.")] = None,
    as_json: Json = False,
) -> None:
    weight = {} if prior_weight is None else {"prior_weight": prior_weight}
    parameters = call.given.get("parameters", {}) | weight
    presenters.outcome(Call(call.path, {**call.given, "parameters": parameters}), as_json)


@presents("basis auto-rebuild")
def _auto_rebuild(
    call: Call[bool], on: Annotated[Literal["on", "off"] | None, Meaning("Leave it out to see what is set.")] = None
) -> None:
    say(f"Automatic rebuilds are {'on' if run(call, on=on and on == 'on') else 'off'}.")


@presents("basis status")
def _status(call: Call[pd.DataFrame], as_json: Json = False) -> None:
    table = run(call)
    show_table(table if as_json else table[["name", "promoted", "latest", "stale", "reasons", "next_step"]], as_json)
    say_notes(*table.attrs["notes"])


@presents("basis promote")
def _promote(call: Call[Any], as_json: Json = False) -> None:
    from cellbasis.registry.versions.promotion import RegressionError

    try:
        presenters.outcome(call, as_json)
    except RegressionError as error:
        presenters.show_outcome({"comparison": error.comparison}, as_json)
        raise


@presents("basis diff")
def _diff(call: Call[Findings], as_json: Json = False) -> None:
    found = run(call)
    long = [name for name in ("genes", "values") if len(found.tables[name]) > SHOWN_ROWS and not as_json]
    cut = [f"These are {SHOWN_ROWS} of {len(found.tables[name]):,} {name}; --json gives them all." for name in long]
    heads = {name: found.tables[name].head(SHOWN_ROWS) for name in long}
    show_record(found.tables | heads | {"notes": found.notes if as_json else cut}, as_json)
    say_notes(*() if as_json else found.notes)


@presents("basis show")
def _show_basis(
    call: Call[Any],
    markers: Annotated[bool, Meaning("Give the table of markers instead.")] = False,
    as_json: Json = False,
) -> None:
    """It also takes a matrix's file."""
    from cellbasis.analysis.evaluation.wording import in_points
    from cellbasis.deconv.resolution import resolution_of

    ref, store = call.given["ref"], optional_store()
    if store is None or Path(ref).is_file():
        named = as_basis(ref, store)
        shown = dict(replace(named.describe(), resolution=resolution_of(named.basis)))
    else:
        shown = dict(run(call, accuracy=not markers))
    if markers:
        show_table(shown["markers"], as_json)
    elif as_json:
        show_record(shown, as_json)
    else:
        first = {name: in_points(shown.pop(name, pd.DataFrame())) for name in ("accuracy", "resolution", "influence")}
        show_record(first | {"notes": shown.pop("notes")})
        shown["markers"] = f"{len(shown['markers']):,}, which --markers lists"
        shown["inputs"] = shown.get("inputs", pd.DataFrame()).filter(["kind", "name", "revision"])
        print()
        show_record(shown)


@presents("basis export")
def _export_basis(call: Call[pd.DataFrame], output: MatrixFile = None) -> None:
    from cellbasis.api.versions.export import export

    require_table_file(output, ".zip")
    if output:
        check_destinations([output], [call.given["ref"]])
    store = optional_store()
    values = export(as_basis(call.given["ref"], store), output, store, all_genes="all_genes" in call.given)
    if output is None:
        show_table(values)
    say_notes(*values.attrs["notes"])


@presents("basis calibrate")
def _calibrate(call: Call[Any], output: MatrixFile = None, plot: Plot = None, as_json: Json = False) -> None:
    """With stored inputs, this makes the matrix's next version. It is scored on donors that the fit did not see."""
    from cellbasis.api.versions.calibrate import makes_version

    require_table_file(output, ".zip")
    require_suffix(plot, *FIGURES)
    if output and output.suffix.lower() != ".zip":
        check_destinations([_target_file(output)], call.given.values())
    if output is None and not makes_version(call.given, optional_store()):
        raise InputError(
            "A version can only be made from a stored matrix and a stored cohort. Add them with `cellbasis basis "
            "import` and `cellbasis cohort add --measured`, or write the calibrated matrix to a file with -o FILE.zip."
        )
    made = run(call)
    notes = made.notes + (_write_matrix(made.basis, made.ref, output) if output else [])
    say_notes(*notes)
    if as_json:
        record = {name: value for name, value in made.items() if name not in ("basis", "findings")}
        show_record(record | (made.findings.tables if made.findings else {}) | {"notes": notes}, as_json)
    elif made.findings:
        show_table(made.findings.table)
    if made.findings:
        presenters.draw(made.findings, plot)


def _target_file(table: Path) -> Path:
    return table.with_name(f"{table.name.partition('.')[0]}-target.tsv")


def _write_matrix(basis: Basis, ref: str | None, path: Path) -> list[str]:
    """Beside a plain table go its target quantiles, and a note on how to use it."""
    from cellbasis.api.versions.export import export

    store = optional_store()
    named = as_basis(ref, store) if ref else NamedBasis(path.name, None, basis)
    losses: list[str] = export(named, path, store, all_genes=True).attrs["notes"]
    if path.suffix.lower() == ".zip":
        return [f"Wrote {path}. Deconvolve with it using --basis."]
    needed = f"--protocol {basis.protocol}" + (f" --method {basis.method}" if basis.method else "")
    if basis.target:
        save_table(pd.DataFrame({"target": basis.target}), _target_file(path))
        needed += f" --target {_target_file(path)}"
    return [f"Wrote {path}. Deconvolve with it using {needed}.", *losses]
