"""`cellbasis types`."""

from typing import Annotated

import typer

from cellbasis.cli import options
from cellbasis.cli.context import optional_store, the_store
from cellbasis.cli.output import say, show_table

app = options.group("The cell-type tree.")


@app.command("list")
def list_types(as_json: options.Json = False) -> None:
    """List every cell type, with what it rolls up to."""
    from cellbasis.api.inputs import tree_of
    from cellbasis.api.vocabulary import tree_table

    show_table(tree_table(tree_of(optional_store())), as_json)


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="The new type.")],
    parent: Annotated[str, typer.Option(help="The type that it is a subset of.")],
    synonym: Annotated[list[str] | None, typer.Option(help="Another label for it; repeatable.")] = None,
) -> None:
    """Add a cell type of the lab's own."""
    is_new = the_store().types.add(name, parent, synonym or ())
    say(f"Added the cell type {name}." if is_new else f"The tree has {name} already; nothing changed.")
