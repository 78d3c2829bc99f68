"""Commands on the store as a whole."""

from pathlib import Path
from typing import Annotated

import typer

from cellbasis.cli import options
from cellbasis.cli.context import store_path, the_store
from cellbasis.cli.output import check_outputs, say, show_outcome, show_record, show_table
from cellbasis.core.options import SQL_SECONDS


def init() -> None:
    """Make an empty store."""
    from cellbasis.api.store import Store

    existed = store_path().exists()
    store = Store.init(store_path())
    say(f"There is a store at {store.path} already; nothing changed." if existed else f"Made the store {store.path}.")


def sql(
    query: Annotated[str, typer.Argument(help="One SELECT statement.")],
    timeout: Annotated[float, typer.Option(help="Seconds before the query is stopped.")] = SQL_SECONDS,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Query the store with SQL, read-only."""
    check_outputs(output)
    show_table(the_store().sql(query, timeout=timeout), as_json, output)


def log(
    subject: Annotated[str | None, typer.Argument(help="Only this dataset, cohort or matrix.")] = None,
    search: Annotated[str | None, typer.Option(help="Only entries that hold these words.")] = None,
    as_json: options.Json = False,
) -> None:
    """Show who changed what and when."""
    show_table(the_store().log(subject, search=search), as_json)


def donor_column(
    header: Annotated[str | None, typer.Argument(help="The column's name. Leave it out to see what is set.")] = None,
) -> None:
    """Say which column of your sample sheets names the donor."""
    chosen = the_store().donor_column(header)
    usual = "a column called donor, subject, patient or participant, with or without id"
    say(f"The donor is in the column {chosen}, or else in {usual}." if chosen else f"The donor is in {usual}.")


def verify(as_json: options.Json = False) -> None:
    """Check that the store is whole and has not been edited.

    Exits 1 on a fault.
    """
    problems = the_store().verify()
    if as_json:
        show_record({"ok": not problems, "problems": problems}, as_json)
    say(*problems, "The store is damaged. Restore it from a backup." if problems else "The store is whole.")
    if problems:
        raise typer.Exit(1)


def backup(file: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    """Copy the store safely, even while others use it."""
    the_store().backup(file)
    say(f"Backed up to {file}, which is itself a store.")


def upgrade() -> None:
    """Bring a store from an older release up to date."""
    before, after = the_store().upgrade()
    say("The store is up to date." if before == after else f"Upgraded the store from schema {before} to {after}.")


def erase(
    samples: Annotated[list[str] | None, typer.Option("--sample", help="A sample; repeatable.")] = None,
    donors: Annotated[list[str] | None, typer.Option("--donor", help="A donor in the sheets; repeatable.")] = None,
    within: Annotated[
        list[str] | None, typer.Option("--in", help="A dataset, cohort or run to erase from; repeatable.")
    ] = None,
    reason: options.Reason = "",
    yes: Annotated[bool, typer.Option("--yes", help="Do it. This cannot be undone.")] = False,
    as_json: options.Json = False,
) -> None:
    """Forget a donor or some samples, for good.

    Without --yes it only shows what it would touch, and exits 2.
    """
    erasure = the_store().erase(samples=samples or (), donors=donors or (), within=within or (), reason=reason, yes=yes)
    if not as_json:
        show_table(erasure.touched)
    show_outcome(erasure, as_json)
    if not erasure.done:
        say("To erase, give the same command with --yes.")
        raise typer.Exit(2)


def import_(
    file: Annotated[Path, typer.Argument(metavar="STORE", help="Their store, which is only read.")],
    prefix: Annotated[str, typer.Option(help="Put this before each of their names that conflicts with yours.")] = "",
    as_json: options.Json = False,
) -> None:
    """Bring in everything from a colleague's store."""
    done = the_store().import_(file, prefix=prefix)
    if done.changed and not as_json:
        show_table(done.imported)
    show_outcome(done, as_json)


import_.__name__ = "import"  # the command takes its function's name, and Python reserves this one
COMMANDS = (init, sql, log, donor_column, verify, backup, upgrade, import_, erase)
