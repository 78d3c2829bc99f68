"""A sample sheet for a GEO series, with a cell type wherever the records leave no doubt."""

import re

import pandas as pd

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.ingest.sheets.labels import match_label, named_types

CELL_TYPE = re.compile(r"(sorted |primary )?cells?( ?(sub)?(types?|sets?|populations?))?|(sub)?population|subset")
CELL_LINE = re.compile(r"cell ?line( name)?")
NO_CELL_LINE = re.compile(r"-*|no|none|n/?a|not applicable|primary.*", re.IGNORECASE)
GENERAL = ("source_name", "tissue")
STANDARD = {
    "donor": re.compile(r"(donor|subject|individual|patient|participant)( ?(id|number|code))?"),
    "disease": re.compile(r"disease( ?(state|status))?|diagnosis"),
}


def propose_sheet(samples: pd.DataFrame, series: str, tree: CellTypeTree) -> pd.DataFrame:
    """`cell_type` is a name in the tree or, where none is certain, GEO's own words. `proposed` says which."""
    keys = {column: re.sub(r"[\W_]+", " ", column).strip() for column in samples}
    specific = [column for column, key in keys.items() if CELL_TYPE.fullmatch(key)]
    general = [column for column in GENERAL if column in samples]
    lines = [column for column, key in keys.items() if CELL_LINE.fullmatch(key)]
    proposals = [
        ("cell line", "yes")
        if any(_is_cell_line(text, tree) for text in _texts(row, lines))
        else _propose(_texts(row, specific), _texts(row, general), row.get("title", ""), tree)
        for row in samples.to_dict("records")
    ]
    sheet = pd.DataFrame(proposals, samples.index, ["cell_type", "proposed"])
    for name, pattern in STANDARD.items():
        if source := next((column for column, key in keys.items() if pattern.fullmatch(key)), None):
            sheet[name] = samples[source]
    sheet = sheet.assign(study=series, gsm=samples.index)
    rest = samples.drop(columns=list(STANDARD), errors="ignore")
    return sheet.join(rest.rename(columns={column: f"{column} (GEO)" for column in sheet}))


def _texts(row: dict[str, str], columns: list[str]) -> list[str]:
    return [row[column] for column in columns if row[column]]


def _propose(specific: list[str], general: list[str], title: str, tree: CellTypeTree) -> tuple[str, str]:
    types = {text: match_label(text, tree) for text in (*specific, *general)}
    found = {name for name in types.values() if name}
    # Blood or PBMC beside other cells is only where they came from.
    found = {name for name in found if "mixture" not in tree.path(name)} or found & {"PBMC"} or found
    # A title may narrow a type, but is no proof of one: M1 is as often a patient as a macrophage.
    titled = match_label(title, tree)
    if titled and found and all(tree.covers(name, titled) for name in found):
        found.add(titled)
    narrowest = next((name for name in found if all(tree.covers(other, name) for other in found)), None)
    if unread := [text for text in specific if types[text] is None]:
        return unread[0], "no"
    if narrowest is None:
        disputed = [text for text, name in types.items() if name in found]
        return " or ".join(disputed) or next(iter(types), ""), "no"
    # Without a field for the cell type, the source may be the starting material of a sort or a culture.
    others = [text for text in (*general, title) if not specific and _speaks_of_others(text, narrowest, tree)]
    if others:
        return f"{narrowest} or {others[0]}", "no"
    return narrowest, "yes"


def _is_cell_line(text: str, tree: CellTypeTree) -> bool:
    """Submitters also use the field for primary cells."""
    name = match_label(text, tree)
    return not NO_CELL_LINE.fullmatch(text) and name in (None, "cell line")


def _speaks_of_others(text: str, name: str, tree: CellTypeTree) -> bool:
    matched = match_label(text, tree)
    named = [matched] if matched else named_types(text, tree)
    named = [other for other in named if "mixture" not in tree.path(other)]
    return any(not tree.covers(other, name) and not tree.covers(name, other) for other in named)
