"""Sample sheets: tables that describe samples, joined to them by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from cellbasis.core.donors import donor_column
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Note, Weight, listing
from cellbasis.ingest.options import Source
from cellbasis.ingest.text.files import source_name
from cellbasis.ingest.text.rows import plain_name
from cellbasis.ingest.text.text_table import read_text_table

STANDARD_COLUMNS = ("sample", "cell_type", "label", "donor", "disease", "study", "tissue", "platform", "gsm")
"""Columns that the program looks for, however their headers are written. Others keep their spelling."""
SUMMARY_ROWS = ("total", "totals", "grandtotal", "sum", "mean", "average", "median", "sd")
SDRF_HEADER = re.compile(r"(?i)(?:characteristics|factor ?value|comment|parameter ?value) ?\[(.+)]")
RUN_COLUMNS = re.compile(r"(ena)?run(accession|s)?|(scan|assay|hybridization)name|arraydatafile|fastq.*|protocolref")
"""Archives and pipelines have a row for each run or file, and not for each sample."""
UNIT = re.compile(r"%|/ ?[uµμndm]?[lL]\b")

SET_ASIDE_COLUMN = "set_aside"
NO_REASON = "no reason given"
NO_CELL_TYPE = "its label has no cell type"
IN_USE = ("", "no", "false", "0", NO_CELL_TYPE)


@dataclass(frozen=True, eq=False)
class Join:
    """How a table's rows meet an expression table's samples: `names` gives the sample for each cell of `key`."""

    table: pd.DataFrame
    samples: pd.Index
    key: str
    names: dict[str, str]

    def rows(self, name: str, within: Sequence[str] = ()) -> pd.DataFrame:
        """The rows of known samples: one each, or one for each value of the columns `within`."""
        if not self.names:
            given = listing(self.unmatched, 3) or "no names"
            raise InputError(
                f"{name} names none of the samples. It has {given}, and the expression "
                f"table has {listing(self.samples, 3)}. Put the table's sample names in a column called sample."
            )
        rows = self.table[self.table[self.key].isin(self.names)].drop_duplicates()
        if len(repeated := rows.loc[rows.duplicated([self.key, *within]), self.key].unique()):
            raise InputError(f"{name} has duplicate rows that disagree, for {listing(repeated)}. Keep one for each.")
        return rows

    @property
    def unmatched(self) -> list[str]:
        return [given for given in self.table[self.key].unique() if given and given not in self.names]

    def notes(self, name: str) -> list[Note]:
        notes = list(self.table.attrs.get("notes", ()))
        if self.key not in ("sample", ""):
            template = "Sample names were taken from the column '{column}' of {file}."
            notes.append(Note("sample_column", template, Weight.DETAIL, column=self.key, file=name))
        if respelt := [f"{given} as {sample}" for given, sample in self.names.items() if given != sample]:
            template = "Sample names in {file} were matched despite their spelling: {samples:3}."
            notes.append(Note("samples_respelt", template, file=name, samples=respelt))
        if self.unmatched:
            template = "{file} names samples that the expression table lacks: {samples}."
            notes.append(Note("samples_unmatched", template, file=name, samples=self.unmatched))
        return notes


def attach_samples(expression: Expression, sheet: Source) -> Expression:
    """Add a sheet's columns to those that the samples already have. Where both give a value, the sheet's wins."""
    from_file = expression.samples
    table, notes = sheet_for(from_file.index, sheet, whole=True)
    table = table.reindex(from_file.index)
    # A cell type that the user has emptied must not fall back on the file's.
    shared = [column for column in table if column in from_file and column != "cell_type"]
    table[shared] = table[shared].fillna(from_file[shared])
    samples = pd.concat([table, from_file.drop(columns=table.columns, errors="ignore")], axis=1)
    return replace(expression, samples=samples, notes=(*expression.notes, *notes))


def sheet_for(samples: pd.Index, sheet: Source, *, whole: bool = False) -> tuple[pd.DataFrame, list[Note]]:
    """A sheet's rows by sample, and notes. A `whole` one is meant to have a row for every sample."""
    name = source_name(sheet)
    join, dropped = _without_run_columns(join_samples(read_sheet(sheet), samples))
    rows, notes = join.rows(name), join.notes(name)
    if dropped:
        template = "{file} has several rows for a sample. Left out the columns in which they differ: {columns}."
        notes.append(Note("run_columns", template, file=name, columns=dropped))
    table = rows.set_axis(rows[join.key].map(join.names)).drop(columns=join.key)
    table = table.rename(columns={"sample": "sheet_sample"}).rename_axis("sample")
    absent = samples.difference(table.index, sort=False)
    if whole and len(absent):
        if "cell_type" in table:
            spare = f" Its rows for {listing(join.unmatched)} match no sample." if join.unmatched else ""
            raise InputError(
                f"{name} has no row for the samples {listing(absent)}.{spare} "
                "Give every sample a row; a cell_type of - sets it aside."
            )
        notes.append(Note("samples_absent", "{file} has no row for the samples {samples}.", file=name, samples=absent))
    return table.replace("", None).astype("str"), notes


def _without_run_columns(join: Join) -> tuple[Join, list[str]]:
    """A sample's runs may differ in anything but what the sample is."""
    rows = join.table[join.table[join.key].isin(join.names)]
    most = rows.groupby(join.key).nunique().max()
    differing = [column for column in most.index[most > 1] if column not in STANDARD_COLUMNS]
    if not any(RUN_COLUMNS.fullmatch(plain_name(column)) for column in differing):
        return join, []
    return replace(join, table=join.table.drop(columns=differing)), differing


def read_sheet(source: Source, expected: Sequence[str] = ("sample", "cell_type"), units: bool = False) -> pd.DataFrame:
    """A table of text, with the standard spelling for the headers that have one.

    With `units`, a row of them below the header is joined to it.
    """
    table = read_text_table(source, expected=(*expected, "source name"), pad=True, repeats=True)
    headers, first = list(table.columns), table.iloc[0]
    if units and first.str.contains(UNIT).any() and not first.str.fullmatch(r"[\d.,]+ ?%?").any():
        headers = [f"{header} {unit}".strip() for header, unit in zip(headers, first, strict=True)]
        table = table.iloc[1:]
    is_archive = any(SDRF_HEADER.match(header) or plain_name(header) == "biosample" for header in headers)
    standard = {plain_name(name): name for name in STANDARD_COLUMNS}
    columns: dict[str, pd.Series] = {}
    for header, (_, cells) in zip(headers, table.items(), strict=True):
        name = SDRF_HEADER.sub(r"\1", header).strip()
        name = name if standard.get(plain_name(name)) in headers else standard.get(plain_name(name), name)
        if name in columns and not is_archive:
            raise InputError(
                f"{source_name(source)} has two columns for {name!r}. Keep one, or give each its own name."
            )
        if name not in columns or not cells.equals(columns[name]):
            columns[f"{name} ({len(columns) + 1})" if name in columns else name] = cells
    people = [name for name in columns if plain_name(name) in ("individual", "submittedsubjectid")]
    if is_archive and people and donor_column(columns) is None:
        columns["donor"] = columns[people[0]]
    sheet = pd.DataFrame(columns)
    sheet.attrs = table.attrs
    return sheet


def join_samples(table: pd.DataFrame, samples: pd.Index) -> Join:
    """By the `sample` column or, if that names none of the samples, by the column that names the most."""
    if "sample" in table and (names := match_samples(table["sample"].tolist(), samples)):
        return Join(table, samples, "sample", names)
    joins = [Join(table, samples, column, match_samples(table[column].tolist(), samples)) for column in table]
    return max(joins, key=lambda join: (len(join.names), join.key == "sample"))


def match_samples(given: Sequence[str], samples: pd.Index) -> dict[str, str]:
    """The sample that each given name means. A name that is not exact must fit one sample, and be alone in that."""
    found: dict[str, str] = {}
    spellings: tuple[Callable[[str], str], ...] = (str, folded, _as_saved, _as_acquired)
    for spell in spellings:
        taken = set(found.values())
        free = _unique_by(spell, [sample for sample in samples if sample not in taken])
        pending = _unique_by(spell, [name for name in dict.fromkeys(given) if name and name not in found])
        found |= {name: free[key] for key, name in pending.items() if key in free}
    files = [name for name in dict.fromkeys(given) if name not in found and name.casefold().endswith(".fcs")]
    left = [sample for sample in samples if sample not in found.values()] if files else []
    return found | _named_in_files(files, left)


def _named_in_files(files: list[str], samples: list[str]) -> dict[str, str]:
    """A cytometer puts the date, the panel and more around a sample's name. A bare number could be any of those."""
    words = {sample: f".{_as_saved(sample)}.".replace("_", ".") for sample in samples if not sample.isdecimal()}
    inside = {
        file: [name for name in words if words[name] in f".{_as_saved(file)}".replace("_", ".")] for file in files
    }
    uses = Counter(sample for found in inside.values() for sample in found)
    return {file: found[0] for file, found in inside.items() if len(found) == 1 and uses[found[0]] == 1}


def folded(text: str) -> str:
    """Text without its differences of letter case, spacing and the way accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _unique_by(spell: Callable[[str], str], names: list[str]) -> dict[str, str]:
    keys = [spell(name) for name in names]
    uses = Counter(keys)
    return {key: name for key, name in zip(keys, names, strict=True) if uses[key] == 1}


def _as_saved(name: str) -> str:
    """R saves the header `17-002` as `X17.002`, and a spreadsheet saves `001` as `1`."""
    name = re.sub(r"^x(?=\d)", "", re.sub(r"\W", ".", folded(name)))
    return name.lstrip("0") if name.isdecimal() else name


def _as_acquired(name: str) -> str:
    """FlowJo lists `s1` as `s1.fcs` or `1: s1.fcs`, and FACSDiva saves it as `Specimen_001_s1_002.fcs`."""
    found = re.fullmatch(r"(?:\d+: )?(?:specimen_\d+_(.+?)(?:_\d{3})?|(.+))\.fcs", folded(name))
    return _as_saved(found[1] or found[2] if found else name)


def with_reasons(sheet: pd.DataFrame, set_aside: Mapping[str, str], *, is_sorted: bool) -> pd.DataFrame:
    """The sheet with a last column that holds text for every sample that is left out."""
    reasons = pd.Series({sample: reason or NO_REASON for sample, reason in set_aside.items()}, dtype=str)
    reasons = reasons.reindex(sheet.index)
    if is_sorted:
        reasons = reasons.mask(reasons.isna() & sheet["cell_type"].isna(), NO_CELL_TYPE)
    return sheet.assign(**{SET_ASIDE_COLUMN: reasons})


def split_reasons(given: pd.DataFrame, set_aside: Mapping[str, str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """A sheet without that column, and `set_aside` as the column changes it. A sheet without it changes nothing."""
    if SET_ASIDE_COLUMN not in given:
        return given, dict(set_aside)
    reasons = {sample: reason for sample, reason in set_aside.items() if sample not in given.index}
    for sample, text in given[SET_ASIDE_COLUMN].dropna().items():
        if text.casefold() not in IN_USE:
            reasons[sample] = "" if text == NO_REASON else text
    return given.drop(columns=SET_ASIDE_COLUMN), reasons
