"""The commands that really differ from their verbs. Those of `basis` are in `matrices`."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from cellbasis.api.inputs import CohortInput, tree_of
from cellbasis.api.verbs import Call
from cellbasis.cli import presenters
from cellbasis.cli.output import show_record, show_table
from cellbasis.cli.presenters import Json, Output, Plot, presents, require_suffix, require_table_file, run
from cellbasis.cli.terminal import bars, optional_store, say, say_notes, store_path, the_store
from cellbasis.core.keywords import Meaning
from cellbasis.core.messages import InputError, of_kind
from cellbasis.core.records import Findings
from cellbasis.core.results import Deconvolution
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.samples import read_sheet
from cellbasis.output.files import save_bytes

NEWICK = (".nwk", ".newick", ".tre", ".tree")


@presents("init")
def _init(call: Call[Any]) -> None:
    from cellbasis.api.store import Store

    existed = store_path().exists()
    path = Store.init(store_path()).path
    say(f"There is a store at {path} already; nothing changed." if existed else f"Made the store {path}.")


@presents("deconvolve")
def _deconvolve(
    call: Call[Deconvolution],
    data: Annotated[
        Sequence[CohortInput], Meaning("Tables of genes × samples, quantifiers' folders or stored cohorts.")
    ],
    output: Output = None,
    intervals: Annotated[Path | None, Meaning("Write each estimate's interval to this file.")] = None,
    strict: Annotated[bool, Meaning("Exit with 1 if any sample is flagged.")] = False,
    as_json: Json = False,
) -> None:
    from cellbasis.api.deconvolution import several, stacked

    require_table_file(output)
    require_table_file(intervals)
    tables, ranges, is_flagged = {}, {}, False
    for name, source in several(data, call.given).items():
        say(*[f"{name}:"] * (len(data) > 1))
        result = run(call, data=source)
        tables[name], is_flagged = _announced(result, as_json), is_flagged or bool(result.warnings)
        if result.intervals is not None:
            ranges[name] = result.intervals
        elif intervals:
            say(f"The method {result.settings.method} gives no intervals, so {intervals} was not written.")
    show_table(stacked(tables) if len(data) > 1 else tables[name], as_json, output)
    if intervals and ranges:
        show_table(stacked(ranges) if len(data) > 1 else ranges[name], output=intervals)
    if strict and is_flagged:
        raise typer.Exit(1)


@presents("runs repeat")
def _repeat(call: Call[Deconvolution], output: Output = None, as_json: Json = False) -> None:
    require_table_file(output)
    show_table(_announced(run(call), as_json), as_json, output)


def _announced(result: Deconvolution, as_json: bool) -> pd.DataFrame:
    """Say how a run was made, and give its table."""
    made, settings, table = result.provenance, result.settings, result.table()
    kept = f"Recorded as run {made['run_id']}." if "run_id" in made else "The run was not recorded: there is no store."
    say_notes(*table.attrs["notes"])
    say(f"Basis {result.basis_ref}, method {settings.method}, protocol {settings.protocol}. {kept}")
    origin = {"run_id": made.get("run_id"), "basis": made["basis"], "version": made["version"]}
    return table.assign(**origin) if as_json else table


@presents("runs export")
def _export_run(
    call: Call[pd.DataFrame],
    output: Annotated[Path | None, Meaning("A table's file, .xlsx for the supplement, or .zip for the bundle.")] = None,
    bundle: Annotated[bool, Meaning("Write the bundle, whatever the file is called.")] = False,
    intervals: Annotated[bool, Meaning("Write the intervals instead.")] = False,
    as_json: Json = False,
) -> None:
    if bundle:
        if output is None:
            raise InputError("Name the bundle's file with -o.")
        save_bytes(the_store().runs.bundle(call.given["run"]), output)
    elif intervals:
        result = the_store().runs.result(call.given["run"])
        if result.intervals is None:
            raise InputError(f"That run has no intervals: the method {result.settings.method} gives none.")
        show_table(result.intervals, as_json, output)
    else:
        table = run(call, path=output)
        say_notes(*of_kind(table.attrs["notes"], "retracted"))
        if output is None:
            show_table(table, as_json)


@presents("runs replay")
def _replay(
    call: Call[Any],
    run: Annotated[int | str, Meaning("A run's id, or a bundle from `runs export`.")],
    as_json: Json = False,
) -> None:
    """Exits 1 if there is one."""
    from cellbasis.api.history.runs import replay

    report = presenters.run(call, run=run) if isinstance(run, int) else replay(run, progress=bars)
    show_record(report, as_json)
    if not report.reproduced:
        raise typer.Exit(1)


@presents("verify")
def _verify(call: Call[Mapping[str, Any]], as_json: Json = False) -> None:
    """Exits 1 on a fault."""
    found = run(call)
    if as_json:
        show_record({"ok": found["is_whole"], "problems": found["problems"]}, as_json)
    say(*found["notes"])
    if not found["is_whole"]:
        raise typer.Exit(1)


@presents("token add")
def _add_token(call: Call[str], as_json: Json = False) -> None:
    secret, name = run(call), call.given["name"]
    say(f"Made a token for {name}. The store keeps only its hash, so copy it now.")
    if as_json:
        show_record({"name": name, "read_only": "read_only" in call.given, "token": secret}, as_json)
    else:
        print(secret)


@presents("types list")
def _list_types(call: Call[pd.DataFrame], as_json: Json = False) -> None:
    from cellbasis.ingest.sheets.labels import tree_table

    show_table(tree_table(tree_of(optional_store())), as_json)


@presents("dataset add", "cohort add")
def _add(
    call: Call[Any],
    data: Annotated[Source | None, Meaning("A file, a table of genes × samples, or an export.")] = None,
    name: Annotated[str | None, Meaning("What the store calls it.")] = None,
    manifest: Annotated[
        Source | None, Meaning("Add many: a table of name, file and any option. Paths start at it.")
    ] = None,
    as_json: Json = False,
) -> None:
    from cellbasis.api.data.manifests import ManifestError

    if manifest is None and data and name is not None:
        return presenters.outcome(Call(call.path, {**call.given, "data": data, "name": name}), as_json)
    if manifest is None or data or name or call.given.keys() - {"labels"}:
        raise InputError("Give either a file and --name, or --manifest with every option but --labels as a column.")
    try:
        added = run(Call[pd.DataFrame](f"{call.path}_manifest", call.given), manifest=manifest)
    except ManifestError as error:
        say(*str(error).splitlines())
        raise InputError(
            _to_complete(error.manifest, error.proposal, Path(str(manifest)), call.given.get("labels"))
        ) from error
    show_table(added if as_json else added.drop(columns="notes"), as_json)
    say(*(f"{row.name}: {row.notes}" for row in added.itertuples() if row.added and not as_json))
    return say_notes(*added.attrs["notes"])


def _to_complete(manifest: pd.DataFrame, proposal: pd.DataFrame, path: Path, labels: str | None) -> str:
    """Write both beside the manifest, where its paths hold, and say what to do."""
    if not os.access(path.parent, os.W_OK):
        return (
            f"Correct {path}, and give the same command again. Its folder is read-only, so nothing was written there."
        )
    stem = path.name.partition(".")[0]
    files = {"--manifest": presenters.write_to_complete(manifest, stem, "todo", path.parent), "--labels": labels}
    if len(proposal):
        earlier = [read_sheet(labels, ("label", "cell_type")).query("cell_type != ''")] if labels else []
        files["--labels"] = presenters.write_to_complete(pd.concat([proposal, *earlier]), stem, "labels", path.parent)
    options = " ".join(f"{flag} {shlex.quote(str(file))}" for flag, file in files.items() if file)
    return f"Complete {'these files' if len(proposal) else 'the new manifest'}, then add the rest with {options}"


@presents("dataset export", "cohort export")
def _export_samples(
    call: Call[pd.DataFrame],
    output: Annotated[Path, Meaning("A .zip; or a .tsv, .csv, .xlsx or .parquet, with sheets beside it.")],
) -> None:
    require_table_file(output, ".zip")
    run(call, path=output)
    beside = "" if output.suffix.lower() == ".zip" else " Its sheets and unit are in the files beside it."
    say(f"Exported {call.given['name']} to {output}.{beside}")


@presents("atlas tree")
def _tree(
    call: Call[Findings],
    newick: Annotated[Path | None, Meaning("Write the tree in Newick format, as -o FILE.nwk does.")] = None,
    output: Annotated[Path | None, Meaning("Write to this table, or this .nwk file.")] = None,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    from cellbasis.analysis.atlas import tree

    if output and output.suffix.lower() in NEWICK and not newick:
        newick, output = output, None
    require_suffix(newick, *NEWICK, ".txt", "")
    found = presenters.findings(call, None, output, plot, as_json)
    if newick:
        save_bytes(tree.newick(found.table).encode(), newick)


@presents("atlas report")
def _atlas_report(call: Call[str], output: Annotated[Path, Meaning("The HTML file to write.")]) -> None:
    require_suffix(output, ".html", ".htm", "")
    save_bytes(run(call).encode(), output)
    say(f"Wrote {output}.")
