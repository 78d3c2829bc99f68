"""How a table is laid out: which way round it lies, which columns are samples, and which one names the genes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa

from cellbasis.core.biology import table_for
from cellbasis.core.genes import GeneTable, spread
from cellbasis.core.messages import InputError, Note, Weight, listing, of_kind
from cellbasis.core.options import Unit
from cellbasis.ingest.reading.identifiers import (
    FEATURE,
    NUMBERED,
    SUMMARY_ROW,
    are_serial_numbers,
    gene_share,
    share_like,
)
from cellbasis.ingest.text.matrix import Label, Matrix, RawTable, Values, keep_rows
from cellbasis.ingest.text.numbers import classify
from cellbasis.ingest.text.rows import names_identifiers, plain_name

ABOUT_GENES = re.compile(
    r"(gene|transcript|exon|exonic|eff|effective|feature|cds|tx|union|merged)*(length|len|width)(bp|kb)?|genesize"
    r"|chr|chrom|chromosome(name)?|seqnames?|strand|(gene|tx|probe)(start|end)(bp)?|(start|end)position|gccontent"
    r"|percentagegenegccontent|copies|coverage|gi|arrayaddress(id)?|tax(on|onomy)?id"
)
DESCRIPTION = re.compile(r"(gene)?(description|title|biotype|type)")
FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*")
SAMPLE_COLUMN = re.compile(r"(sample|celltype)s?(id|name)?")
EDGE_COLUMNS = 4
"""Columns about the genes lie at either end of a table, so only this many are examined there."""


def _words(pattern: str) -> re.Pattern[str]:
    """Matches these words in a name, however they are joined. A space in the pattern stands for any punctuation."""
    return re.compile(r"(?i)(?<![a-z0-9])(" + pattern.replace(" ", r"[\W_]*") + r")(?![a-z0-9])")


STATISTIC = _words(
    r"base mean\w?|base var|(unshrunk |shrunken )?(log2?|ln) (fc|fold change|ratio)|fold change|lfc se|max cooks"
    r"|(adj(usted)? |diff |detection )?[pqs] val(ues?)?|p adj(ust(ed)?)?|ave expr|test stat"
    r"|detection|bead (stderr|stdev)|(avg )?nbeads|narrays|array stdev|(min|max) signal|diff score"
    r"|conf (lo|hi)|count (variance|uncertainty var|dispersion var)"
)
"""What DESeq2, edgeR, limma, Cufflinks, GenomeStudio and Affymetrix write, alone or with a contrast or a sample."""
MAY_BE_STATISTIC = _words(
    r"fdr|fwer|stat|lr|lfc|fc|log cpm|ci [lr]|se|sd|cv|std(ev|err)?|var(iance)?|dispersion|weight|coef|min|max|rank"
)
"""A sample could be called so. These count only beside a `STATISTIC` of the same contrast."""
LETTER = _words("[tfzb]")
AVERAGE = _words(r"means?|medians?|average|avg(?! signal)")
MEASURES: dict[Unit, re.Pattern[str]] = {
    "tpm": _words(r"tpm|abundance|scaled estimate"),
    "counts": _words(r"(raw |read |expected |est |normali[sz]ed |norm )?counts?|num reads"),
    "fpkm": _words(r"[fr]pkm( uq)?|median length normalized"),
    "cpm": _words(r"cpm"),
    "intensity": _words(r"(avg )?signal|intensity"),
}
"""Where a table has several for each sample, the first is read."""


def sample_columns(raw: RawTable, genes: GeneTable | None, unit: Unit | None) -> Matrix:
    """The table with its samples as values, and the columns that could name its genes as labels."""
    # Where the header holds genes, IDS, MAX and CPM are among them.
    is_turned = len(raw.names) > 8 and gene_share(raw.names, genes) > 0.5
    numeric, textual, ignored = _numbers_and_text(raw, is_turned)
    names, fields = _header(raw, numeric, genes)
    notes = []
    if not is_turned and numeric:
        statistics = _statistics(names)
        ignored += [names[at] for at in sorted(statistics)]
        if len(statistics) == len(names):
            raise InputError(
                f"{raw.name} holds statistics ({listing(ignored)}), and no sample's expression. Give the table of "
                "counts or values that they were computed from."
            )
        names, measure = _one_measure(names, statistics, unit)
        if measure:
            notes.append(Note("measure", "Read each sample's column {measure}.", measure=measure))
    if ignored:
        notes.append(_ignored_note(ignored))
    matrix = raw.parse(list(names), textual)
    described = {field: [cells[at] for at in names] for field, cells in fields.items()}
    samples = pd.DataFrame(described, list(names.values()), dtype=str) if fields else matrix.samples
    return replace(matrix, columns=list(names.values()), samples=samples, notes=(*matrix.notes, *notes))


def _ignored_note(columns: list[str]) -> Note:
    return Note("ignored_columns", "Ignored columns that are not samples: {columns:8}.", Weight.DETAIL, columns=columns)


def _numbers_and_text(raw: RawTable, is_turned: bool) -> tuple[list[int], list[int], list[str]]:
    """The columns of values, those to keep as text, and the names of those that only describe the genes."""
    names, empty = raw.names, raw.missing.all(axis=0)
    # A sample with much text in it must be refused, not ignored, so past the first column a few numbers are enough.
    needed = np.r_[0.5, np.full(len(names) - 1, 0.2)] * (~raw.missing).sum(axis=0)
    is_value = (raw.numbers.sum(axis=0) >= needed) & ~(empty & (np.array(names) == ""))
    plain = [plain_name(name) for name in (names[:1] if is_turned else names)]
    positions = {"start", "end", "stop"} if {"chr", "chrom", "chromosome", "seqnames", "strand"} & set(plain) else ()
    about = [at for at, name in enumerate(plain) if ABOUT_GENES.fullmatch(name) or name in positions]
    # "Sample" is a fine name for a table's only sample.
    ids = [at for at, name in enumerate(plain) if names_identifiers(name) and (name != "sample" or not at)]
    is_value[[*about, *ids, *(at for at, name in enumerate(plain) if DESCRIPTION.fullmatch(name))]] = False
    # The first column names the rows, unless another can and it looks like a sample.
    numbered = len(set(raw.first)) == len(raw.first) and all(cell.strip().isdigit() for cell in raw.first)
    numbered &= len(raw.first) >= 100 or len(names) > len(raw.first)
    leading = int((~empty).argmax())
    if not (~is_value & ~empty).any() or not names[leading] or numbered:
        is_value[leading] = False
    textual = [at for at in np.flatnonzero(~is_value).tolist() if at not in about or at == leading]
    return np.flatnonzero(is_value).tolist(), textual, [names[at] for at in about if at != leading]


def _header(raw: RawTable, numeric: list[int], genes: GeneTable | None) -> tuple[dict[int, str], dict[str, list[str]]]:
    """Each column's name, from a header of one row or several, and the rows that describe the samples."""
    below = [[cell.strip() for cell in text.split("\t")] for _, text in raw.below]
    for (line, _), row in zip(raw.below, below, strict=True):
        if row[0] and not names_identifiers(row[0]) and gene_share(row[:1], genes):
            raise InputError(f"{raw.name}, line {line}: {row[0]} has text in place of numbers. Correct the line.")
    rows = [raw.names, *below]
    measures = next((row for row in rows if _are_measures(row, numeric)), None)
    for row in (*rows, *reversed(raw.above)):
        cells = [row[at] for at in numeric]
        if measures:
            # A merged cell is saved as its text and then empty cells.
            cells = pd.Series(cells).replace("", None).ffill().fillna("").tolist()
            if len(set(cells)) < len(cells):
                cells = [cell and f"{cell} {measures[at]}" for cell, at in zip(cells, numeric, strict=True)]
        if row is not measures and all(cells) and len(set(cells)) == len(cells):
            others = [other for other in rows if other is not row and other is not measures]
            fields = {"group" if not other[0] or names_identifiers(other[0]) else other[0]: other for other in others}
            return dict(zip(numeric, cells, strict=True)), fields
    return {at: raw.names[at] for at in numeric}, {}


def _are_measures(row: list[str], numeric: list[int]) -> bool:
    patterns = (*MEASURES.values(), STATISTIC)
    return all(any(pattern.fullmatch(row[at]) for pattern in patterns) for at in numeric)


def _without(pattern: re.Pattern[str], name: str) -> str | None:
    """What a name holds besides the pattern's words, or None if it does not hold them."""
    found = pattern.search(name)
    return found and f"{name[: found.start()]}{name[found.end() :]}".strip(" ._-:|()[]")


def _statistics(names: dict[int, str]) -> set[int]:
    contrasts = {at: rest for at, name in names.items() if (rest := _without(STATISTIC, name)) is not None}
    is_test = bool(contrasts)
    for at, name in names.items():
        if AVERAGE.search(name) if is_test else AVERAGE.fullmatch(name) and len(names) > 2:
            contrasts[at] = ""
    known = set(contrasts.values())
    found = set(contrasts) | {at for at, name in names.items() if known and _without(MAY_BE_STATISTIC, name) in known}
    # limma's t, F, z and B could be samples or cell types, so they count only in the places where limma puts them.
    letters = {at: _without(LETTER, name) for at, name in names.items()} if is_test else {}
    for at in (at for at, rest in letters.items() if rest in known):
        following = next(after for after in range(at + 1, max(names) + 2) if letters.get(after) not in known)
        ends_limma = "adjpval" in plain_name(names.get(at - 1, "")) and "B" in names[at]
        if (letters[at] and "." in names[at]) or ends_limma or (at - 1 in found and following in found):
            found.add(at)
    return found


def _one_measure(names: dict[int, str], statistics: set[int], unit: Unit | None) -> tuple[dict[int, str], str]:
    """Where each sample has several columns: the one of this unit or else the preferred one, and its word."""
    kept = {at: name for at, name in names.items() if at not in statistics}
    by_word: defaultdict[tuple[Unit, str], dict[int, str]] = defaultdict(dict)
    for at, name in kept.items():
        found = ((kind, word[0]) for kind, pattern in MEASURES.items() if (word := pattern.search(name)))
        if measure := next(found, None):
            by_word[measure][at] = _without(MEASURES[measure[0]], name) or name
    if not by_word:
        return kept, ""
    order = [unit, "counts" if unit == "umi" else None, *MEASURES]
    chosen = min(by_word, key=lambda measure: order.index(measure[0]))
    others = {at: rest for word, rests in by_word.items() if word != chosen for at, rest in rests.items()}
    samples = set(by_word[chosen].values())
    twins = {at for at, name in kept.items() if at not in by_word[chosen] and others.get(at, name) in samples}
    twins |= {at for at, rest in others.items() if rest == kept[at] and chosen[1] in samples}
    if not twins and not any(_without(STATISTIC, names[at]) in samples for at in statistics):
        return kept, ""
    return {at: by_word[chosen].get(at, name) for at, name in kept.items() if at not in twins}, chosen[1]


def arrange(
    matrix: Matrix, genes: GeneTable | None, annotation: pd.Series | None, what: str = "sample"
) -> tuple[Matrix, list[str]]:
    """The matrix with genes in rows, and the labels that name them. `what` is the word for a column in messages."""
    labels = [label for label in matrix.labels if any(label[1])]
    if not labels:
        raise InputError(f"{matrix.name} has no column of gene identifiers. Put them in the first column.")
    known = set() if annotation is None else set(annotation.index.tolist())

    def score(names: list[str]) -> float:
        annotated = np.mean([name.upper() in known for name in spread(names)])
        return float(2 * annotated + max(gene_share(names, genes), share_like(names, FEATURE) / 4))

    # Positions and ranks could pass for Entrez ids.
    scores = [
        0.0 if at and not names_identifiers(name) and share_like(cells, NUMBERED) > 0.5 else score(cells)
        for at, (name, cells) in enumerate(labels)
    ]
    transposed = not matrix.genes_in_rows and _genes_in_columns(matrix, labels, max(scores), score(matrix.columns))
    _require_header(matrix, labels[0][0], score)
    if transposed:
        matrix = _transposed(matrix, labels)
        ids = matrix.labels[0][1]
    else:
        best = next(at for at, value in enumerate(scores) if value >= 0.9 * max(scores))
        best = best if scores[best] >= 0.2 else _first_names(labels)
        ids = labels[best][1]
        if share_like(ids, FRACTION) > 0.5:
            raise InputError(f"{matrix.name} has no column of gene identifiers. Put them in the first column.")
        others = [label for at, label in enumerate(labels) if at != best]
        _require_wide_form(matrix, ids, others)
        matrix = _without_gene_columns(matrix, ids, table_for(ids, genes), [name for name, _ in others])
    matrix, ids = _without_empty_rows(_without_totals(matrix), ids)
    if "" in matrix.columns:
        raise InputError(
            f"{matrix.name} has values with no {what} name. Name that {'row' if transposed else 'column'}."
        )
    if repeated := [name for name, uses in Counter(matrix.columns).items() if uses > 1]:
        raise InputError(f"{matrix.name} has duplicate {what} names: {listing(repeated)}. Give each its own name.")
    return matrix, ids


def _first_names(labels: list[Label]) -> int:
    """The first column that does more than count rows."""
    counters = [
        are_serial_numbers(cells) and plain_name(name) in ("", "x", "index", "unnamed0") for name, cells in labels
    ]
    return next((at for at, counts in enumerate(counters) if not counts and len(set(labels[at][1])) > 1), 0)


def _genes_in_columns(matrix: Matrix, labels: list[Label], in_rows: float, in_columns: float) -> bool:
    rows, columns = matrix.values.shape
    numbered = all(name.isdigit() for name in spread(matrix.columns))
    clear = in_columns >= (0.2 if columns >= 50 else 0.6) and columns >= 8 and (columns > rows or not numbered)
    if clear and in_columns > in_rows:
        return True
    # With made-up gene names, only the header can tell.
    return (
        in_rows < 0.2
        and bool(SAMPLE_COLUMN.fullmatch(plain_name(labels[0][0])))
        and (columns > rows or in_columns > 0.5)
    )


def _require_header(matrix: Matrix, corner: str, score: Callable[[list[str]], float]) -> None:
    if matrix.genes_in_rows or not corner or names_identifiers(corner):
        return
    numbers, missing = classify(pa.array(matrix.columns, pa.string()))
    mostly_numbers = (numbers | missing).mean() > 0.5 and numbers.any()
    is_row = score([corner]) > 0 or SUMMARY_ROW.fullmatch(corner)
    has_fractions = any(re.search("[.,]", name) for name in matrix.columns)
    if (is_row and len(matrix.columns) == 1) or (mostly_numbers and (is_row or has_fractions)):
        raise InputError(f"{matrix.name} has no header: it starts with {corner}'s values. Add a row of sample names.")


def _transposed(matrix: Matrix, labels: list[Label]) -> Matrix:
    named = [at for at, (name, _) in enumerate(labels) if re.fullmatch(r"samples?(id|name)?", plain_name(name))]
    at = named[0] if named else _first_names(labels)
    names = labels[at][1]
    described = {name: cells for other, (name, cells) in enumerate(labels) if other != at and name}
    return replace(
        matrix,
        labels=[("gene", matrix.columns)],
        columns=names,
        values=matrix.values.T,
        samples=pd.DataFrame(described, index=names, dtype=str),
        notes=(*matrix.notes, Note("transposed", "The genes are in the columns, so each row was read as a sample.")),
    )


def _require_wide_form(matrix: Matrix, ids: list[str], others: list[Label]) -> None:
    """Summing the repeats of a gene would merge the samples of a long table."""
    if len(matrix.columns) > 5 or 2 * len(set(ids)) > 1.1 * len(ids):
        return
    for name, cells in others:
        if 1 < len(set(cells)) <= 0.1 * len(cells) and len(set(zip(ids, cells, strict=True))) > 0.9 * len(ids):
            raise InputError(
                f"{matrix.name} is in long form, with a row per gene and {name or 'sample'}. Pivot it to a row per "
                "gene and a column per sample."
            )


def _without_gene_columns(matrix: Matrix, ids: list[str], genes: GeneTable, ignored: list[str]) -> Matrix:
    """Drop unnamed empty columns, and numeric ones that hold row numbers, Entrez ids or lengths under any name."""
    count = len(matrix.columns)
    keep = np.array([bool(name) or not np.isnan(matrix.values[:, at]).all() for at, name in enumerate(matrix.columns)])
    for at in range(count):
        if count > 1 and min(at, count - 1 - at) < EDGE_COLUMNS and _describes_genes(matrix.values[:, at], ids, genes):
            keep[at] = False
    if not keep.any():
        raise InputError(f"{matrix.name} has no column of expression values.")
    ignored = list(filter(None, [*ignored, *compress(matrix.columns, ~keep)]))
    earlier = of_kind(matrix.notes, "ignored_columns")
    ignored += [column for note in earlier for column in note.fields["columns"]]
    notes = (*(note for note in matrix.notes if note not in earlier), *([_ignored_note(ignored)] if ignored else []))
    values = keep_rows(matrix.values.T, keep).T
    return replace(matrix, columns=list(compress(matrix.columns, keep)), values=values, notes=notes)


def _without_totals(matrix: Matrix) -> Matrix:
    """A spreadsheet's sum over the samples is no sample."""
    *samples, last = matrix.columns
    if len(samples) < 2 or not SUMMARY_ROW.fullmatch(last):
        return matrix
    if not np.allclose(matrix.values[:, :-1].sum(axis=1), matrix.values[:, -1], rtol=1e-3, atol=0.01, equal_nan=True):
        return matrix
    notes = (*matrix.notes, Note("total_column", "Ignored {column}, the sum of the samples.", column=last))
    return replace(matrix, columns=samples, values=matrix.values[:, :-1], notes=notes)


def _describes_genes(column: Values, ids: list[str], genes: GeneTable) -> bool:
    rows = np.flatnonzero(~np.isnan(column))
    if len(rows) < 20:
        return False
    if len(rows) == len(column) and column[0] in (0, 1) and (np.diff(column) == 1).all():
        return True
    rows = rows[:: max(1, len(rows) // 300)]
    numbers = column[rows]
    if (numbers < 1).any() or (numbers != np.round(numbers)).any():
        return False
    symbols = genes.resolve(ids[row] for row in rows)
    as_entrez = genes.resolve(f"{number:.0f}" for number in numbers)
    same_gene = [symbol is not None and symbol == other for symbol, other in zip(symbols, as_entrez, strict=True)]
    if np.mean(same_gene) > 0.3:
        return True
    ratios = numbers / genes.lengths_of(symbols)
    return bool(((ratios > 0.8) & (ratios < 1.25)).mean() > 0.6)


def _without_empty_rows(matrix: Matrix, ids: list[str]) -> tuple[Matrix, list[str]]:
    """Drop rows with no name or no value, and a counter's summary rows, which would pass for genes."""
    has_values = ~np.isnan(matrix.values[:, 0])
    if not has_values.all():
        has_values = ~np.isnan(np.fmax.reduce(matrix.values, axis=1))
    named = np.fromiter(map(bool, ids), bool, len(ids))
    summary = np.fromiter(map(SUMMARY_ROW.fullmatch, ids), bool, len(ids))
    notes = []
    if summary.any():
        template = "Dropped the summary rows {rows}."
        notes.append(Note("summary_rows", template, Weight.DETAIL, rows=compress(ids, summary)))
    if unnamed := (has_values & ~named).sum():
        template = "Dropped rows that have no identifier ({count:,})."
        notes.append(Note("unnamed_rows", template, Weight.DETAIL, count=unnamed))
    empty = named & ~has_values & ~summary
    if empty.any():
        template = "Dropped rows that have no values ({count:,}), such as {genes}."
        notes.append(
            Note("empty_rows", template, Weight.DETAIL, count=empty.sum(), genes=list(compress(ids, empty))[:3])
        )
    keep = has_values & named & ~summary
    if not keep.any():
        raise InputError(f"{matrix.name} has no row with both an identifier and values. The table is empty.")
    values = keep_rows(matrix.values, keep)
    return replace(matrix, values=values, notes=(*matrix.notes, *notes)), list(compress(ids, keep))
