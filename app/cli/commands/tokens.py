"""`cellbasis token`."""

from typing import Annotated

import typer

from cellbasis.cli import options
from cellbasis.cli.context import the_store
from cellbasis.cli.output import say, show_record, show_table

app = options.group("Named tokens for the service.")

Name = Annotated[str, typer.Argument(help="Who holds the token. The log records this name.")]


@app.command()
def add(
    name: Name,
    read_only: Annotated[bool, typer.Option("--read-only", help="It can look, but not submit or change.")] = False,
    as_json: options.Json = False,
) -> None:
    """Make a token, and print it this once."""
    secret = the_store().tokens.add(name, read_only=read_only)
    say(f"Made a token for {name}. The store keeps only its hash, so copy it now.")
    if as_json:
        show_record({"name": name, "read_only": read_only, "token": secret}, as_json)
    else:
        print(secret)


@app.command("list")
def list_(as_json: options.Json = False) -> None:
    """Show the tokens' names and rights."""
    show_table(the_store().tokens.list(), as_json)


@app.command()
def revoke(name: Name) -> None:
    """Shut a token out, from running servers too."""
    the_store().tokens.revoke(name)
    say(f"Revoked the token of {name}.")
