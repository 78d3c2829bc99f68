"""Which columns of a table are samples, and what each is called. The others describe the genes, or are statistics."""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.genes import GeneTable
from cellbasis.core.messages import InputError, Note, Weight, listing
from cellbasis.core.options import Unit
from cellbasis.ingest.reading.identifiers import gene_share
from cellbasis.ingest.text.matrix import Matrix, RawTable
from cellbasis.ingest.text.rows import names_identifiers, plain_name

ABOUT_GENES = re.compile(
    r"(gene|transcript|exon|exonic|eff|effective|feature|cds|tx|union|merged)*(length|len|width)(bp|kb)?|genesize"
    r"|chr|chrom|chromosome(name)?|seqnames?|strand|(gene|tx|probe)(start|end)(bp)?|(start|end)position|gccontent"
    r"|percentagegenegccontent|copies|coverage|gi|arrayaddress(id)?|tax(on|onomy)?id"
)
DESCRIPTION = re.compile(r"(gene)?(description|title|biotype|type)")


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
        notes.append(ignored_note(ignored))
    matrix = raw.parse(list(names), textual)
    described = {field: [cells[at] for at in names] for field, cells in fields.items()}
    samples = pd.DataFrame(described, list(names.values()), dtype=str) if fields else matrix.samples
    return replace(matrix, columns=list(names.values()), samples=samples, notes=(*matrix.notes, *notes))


def ignored_note(columns: list[str]) -> Note:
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
