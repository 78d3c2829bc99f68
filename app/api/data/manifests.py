"""Adding many datasets or cohorts from one table, which has a row for each and a column for any option."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from cellbasis.api.verbs import Parameter
from cellbasis.core.messages import CellbasisError, Cure, InputError, Option, in_python, listing, worded
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.labels import UnknownLabelsError
from cellbasis.ingest.text.text_table import read_text_table

PROBLEM = "problem"
ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}

Row = dict[str, Any]


class ManifestError(InputError):
    """Some rows could not be added. The others were.

    Attributes:
        problems: The `name` and `problem` of each.
        manifest: The one given, with those problems, and an empty column for each option that would cure one.
        proposal: A label map to complete, with the labels of all rows that are not known. It may have no rows.
    """

    def __init__(self, manifest: pd.DataFrame, proposal: pd.DataFrame) -> None:
        self.problems = manifest.loc[manifest[PROBLEM] != "", ["name", PROBLEM]].reset_index(drop=True)
        self.manifest, self.proposal = manifest, proposal
        lines = "".join(f"\n{name}: {problem}" for name, problem in self.problems.to_numpy())
        stored = len(manifest) - len(self.problems)
        super().__init__(f"The store holds {stored} of the {len(manifest)} rows. These were not added:{lines}")


def add_rows(
    source: Source,
    files: Mapping[str, Path] | None,
    options: Mapping[str, Parameter],
    add: Callable[[Row], Row | list[CellbasisError]],
) -> pd.DataFrame:
    """What `add` gave for each row. It takes the row's keywords, and gives what it did or all that was wrong."""
    table = _read(source, options)
    folder = Path() if isinstance(source, pd.DataFrame) else Path(source).parent
    done, problems, proposals = [], [], [pd.DataFrame(columns=["label", "cell_type", "suggestions", "used_in"])]
    for row in table.to_dict("records"):
        keywords, errors = {}, list[CellbasisError]()
        for column, text in row.items():
            try:
                keywords[str(column)] = _value(options[str(column)], text, folder, files)
            except InputError as error:
                errors.append(error)
        outcome = errors or add({name: value for name, value in keywords.items() if value is not None})
        if isinstance(outcome, dict):
            done.append(outcome)
        else:
            errors = outcome
        problems.append(" ".join(map(_in_a_manifest, errors)))
        for found in errors:
            if isinstance(found, UnknownLabelsError):
                proposals.append(found.proposal[found.proposal["cell_type"] == ""].assign(used_in=row["name"]))
            else:
                wanted = [cure.name for cure in found.cures if isinstance(cure, Option) and cure.name in options]
                table = table.assign(**{name: "" for name in wanted if name not in table})
    if any(problems):
        by_label = pd.concat(proposals).groupby(["label", "cell_type", "suggestions"], sort=False, as_index=False)
        raise ManifestError(table.assign(**{PROBLEM: problems}), by_label.agg({"used_in": ", ".join}))
    return pd.DataFrame(done)


def _read(source: Source, options: Mapping[str, Parameter]) -> pd.DataFrame:
    table = read_text_table(source, expected=("name", "file"), pad=True).reset_index(drop=True)
    table = table.rename(columns=lambda header: "_".join(header.lower().replace("-", " ").split()))
    table = table.rename(columns={"license": "licence"}).drop(columns=PROBLEM, errors="ignore")
    if not {"name", "file"} <= set(table.columns) or not table.columns.is_unique:
        raise InputError(f"A manifest needs the columns name and file, and none twice. This has {listing(table, 20)}.")
    if strange := [column for column in table if column not in options]:
        raise InputError(f"A manifest cannot have {listing(strange)}. Its columns may be: {listing(options, 30)}.")
    return table


def _value(option: Parameter, text: str, folder: Path, files: Mapping[str, Path] | None) -> Any:
    if not text:
        if option.is_required:
            raise InputError("It has no file." if option.is_file else "It has no name.")
        return None
    if option.is_file:
        return _file(text, folder, files)
    if option.is_switch:
        with suppress(KeyError):
            return ANSWERS[text.lower()]
        raise InputError(f"Write yes or no under {option.name}, not {text!r}.")
    return [part.strip() for part in text.split(",")] if option.is_list else text


def _file(text: str, folder: Path, files: Mapping[str, Path] | None) -> Path:
    """With `files`, a path is only ever a key of theirs, so a manifest from elsewhere can name nothing on this disk."""
    path = PurePosixPath(text.replace("\\", "/"))
    if files is None:
        with suppress(OSError, ValueError):
            if (folder / path).exists():
                return folder / path
        raise InputError(f"There is no file {text}. Paths start at the manifest's folder.")
    alike = [key for key in files if PurePosixPath(key).parts[-len(path.parts) :] == path.parts]
    nearest = [key for key in alike if key.count("/") == min(other.count("/") for other in alike)]
    if len(nearest) != 1:
        raise InputError(f"{'Several' if nearest else 'None'} of the files that were given could be {text}.")
    return files[nearest[0]]


def _in_a_manifest(error: CellbasisError) -> str:
    def column(cure: Cure) -> str:
        return f"the column {cure.name}" if isinstance(cure, Option) else in_python(cure)

    if isinstance(error, UnknownLabelsError):
        unknown = error.proposal.loc[error.proposal["cell_type"] == "", "label"]
        return f"These labels need a cell type: {listing(unknown)}."
    return worded(error.message, column)
