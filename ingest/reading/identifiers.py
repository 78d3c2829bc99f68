"""What a table's row names are, and the gene that each one means."""

import datetime
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cellbasis.core.biology import table_for
from cellbasis.core.genes import GeneTable, spread
from cellbasis.core.messages import InputError, Note, Option, Weight, listing
from cellbasis.ingest.options import OTHER_SPECIES_CURE
from cellbasis.ingest.text.rows import plain_name

PROBE = re.compile(r"(?i).+_(at|st)|ILMN_\d+|A_\d+_P\d+|(TC|PSR)\w{8,}\.(hg|mm)\.\d|PH_hs_\d+|GI_\d+-\w")
TRANSCRIPT = re.compile(r"ENS[A-Z]*T\d{11}.*|[NX][MR]_\d+.*|uc\d{3}[a-z]{3}\.\d+")
ENSEMBL_GENE = re.compile(r"ENS[A-Z]{3}G\d{11}.*")
"""Of any species but ours, whose ids have no letters for it."""
RAT_GENE = re.compile(r"RT1-\w+|RGD\d{7}|AABR\d{8}.*")
NUMBERED = re.compile(r"\d+(\.0)?")
METHYLATION_SITE = re.compile(r"cg\d{8}.*")
FEATURE = re.compile(
    "|".join(f"(?:{kind.pattern.removeprefix('(?i)')})" for kind in (PROBE, TRANSCRIPT, METHYLATION_SITE, ENSEMBL_GENE))
)
SUMMARY_ROW = re.compile(
    r"(?i)_*(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)|(grand )?totals?|sum"
)
GENE_COLUMNS = (
    r"(gene|hgnc|hugo)?symbols?|externalgenename",
    r"geneassignment",
    r"genes?|ilmngene",
    r"ensembl(gene)?(id)?(version)?|geneid|genestableid(version)?",
    r"entrez(gene)?(id)?|ncbigeneid",
    r"genenames?|orf",
)
"""Names of the columns that give a gene, the most trusted first."""

_MAY_BE_DATE = re.compile(r"X?\d|[MSD][a-z]{2}[-. ]\d")
_MONTHS = {"mar": 3, "mrz": 3, "mär": 3, "sep": 9, "oct": 10, "okt": 10, "dec": 12, "dez": 12, "déc": 12}
_DATED_GENES = {
    **{(3, day): f"MARCH{day}" for day in range(3, 12)},
    **{(9, day): f"SEPT{day}" for day in range(1, 15)},
    (9, 15): "SEP15",
    (10, 4): "OCT4",
    (12, 1): "DEC1",
}
"""1-Mar and 2-Mar are absent: each may be a MARC or a MARCH gene."""


@dataclass(frozen=True)
class Naming:
    """
    Attributes:
        genes: The name for each row, or empty text for a row to drop.
        symbols: The symbol of each row's gene, where it is a known one.
        kinds: How many rows were named by each kind of identifier.
    """

    genes: list[str]
    symbols: list[str | None]
    kinds: dict[str, int]
    notes: tuple[Note, ...]


def gene_columns(names: Sequence[str]) -> list[int]:
    """The positions of the columns that give a gene, in the order of `GENE_COLUMNS`."""
    plain = [plain_name(name) for name in names]
    return [at for pattern in GENE_COLUMNS for at, name in enumerate(plain) if re.fullmatch(pattern, name)]


def share_like(names: list[str], pattern: re.Pattern[str]) -> float:
    sample = spread(names)
    return sum(bool(pattern.fullmatch(name)) for name in sample) / max(1, len(sample))


def are_serial_numbers(names: list[str]) -> bool:
    """Whether these count rows or features. Entrez ids leave gaps."""
    if not all(name.isascii() and name.isdigit() and len(name) < 12 for name in names):
        return False
    numbers = set(map(int, names))
    return len(numbers) > 0.9 * (max(numbers) - min(numbers))


def are_features(names: list[str]) -> bool:
    """Whether these are probes, transcripts or an unknown species' ids, which can only be matched as typed."""
    return share_like(names, FEATURE) + share_like(names, NUMBERED) > 0.5 and gene_share(names, None) < 0.75


def gene_share(names: list[str], genes: GeneTable | None) -> float:
    """The share of the names that clearly name a gene. Aliases do not count, since S1 and P2 are among them."""
    if are_serial_numbers(names):
        return 0.0
    sample = spread(names)
    found = table_for(names, genes).match(sample)
    return sum(name in found and found[name][1] != "aliases" for name in sample) / len(sample)


def repair_dates(ids: list[str], genes: GeneTable) -> tuple[list[str], list[Note]]:
    """Undo what spreadsheets do to MARCH3 and SEPT9. Returns the ids, with doubtful ones emptied, and notes."""
    if share_like(ids, NUMBERED) > 0.5:
        return ids, []
    candidates = {name: _possible_days(name) for name in filter(_MAY_BE_DATE.match, ids)}
    dates = {name: days for name, days in candidates.items() if days}
    for name in genes.match(name for name in dates if name.isdigit()):
        del dates[name]
    repairs = {}
    for name, days in dates.items():
        meanings = [_DATED_GENES.get(day, "") for day in days if day in _DATED_GENES or day in ((3, 1), (3, 2))]
        if meanings:
            repairs[name] = meanings[0] if len(meanings) == 1 else ""
    notes = []
    if mended := sorted(f"{name} to {gene}" for name, gene in repairs.items() if gene):
        template = "Repaired symbols that a spreadsheet made into dates: {genes}."
        notes.append(Note("dates_repaired", template, Weight.DETAIL, genes=mended))
    if dropped := sorted(name for name, gene in repairs.items() if not gene):
        template = "Dropped {dates}: a spreadsheet made these dates, and each could be either of two genes."
        notes.append(Note("dates_dropped", template, Weight.DETAIL, dates=dropped))
    return [repairs.get(name, name) for name in ids], notes


def _possible_days(name: str) -> set[tuple[int, int]]:
    """The (month, day) pairs that the text could be."""
    month = f"({'|'.join(_MONTHS)})[a-z]*\\.?"
    if found := re.fullmatch(rf"x?(\d\d?)(?:[-./ ]|\. ){month}(?:[-/ ]\d{{2,4}})?", name.lower()):
        return {(_MONTHS[found[2]], int(found[1]))}
    if found := re.fullmatch(r"(Mar|Sep|Dec)[-. ](\d\d?)", name):
        return {(_MONTHS[found[1].lower()], int(found[2]))}
    if found := re.fullmatch(r"\d{4}[-/](\d\d?)[-/](\d\d?)(?:[ T]00:00:00)?", name):
        return {(int(found[1]), int(found[2]))}
    if found := re.fullmatch(r"(\d\d?)[-./](\d\d?)[-./]\d{2,4}", name):
        return {(int(found[1]), int(found[2])), (int(found[2]), int(found[1]))}
    if re.fullmatch(r"3[7-9]\d{3}|4\d{4}", name):  # a date shown as its serial number
        date = datetime.date(1899, 12, 30) + datetime.timedelta(int(name))
        return {(date.month, date.day)}
    return set()


def annotate(name: str, ids: list[str], annotation: pd.Series) -> tuple[list[str], Note]:
    """Each probe's or transcript's gene, or empty text, and a note."""
    genes = dict(zip(annotation.index.tolist(), annotation.tolist(), strict=True))
    if share_like(ids, TRANSCRIPT) > 0.5:
        genes = {_unversioned(key): gene for key, gene in genes.items()} | genes
        mapped = [genes.get(key.upper(), genes.get(_unversioned(key.upper()))) for key in ids]
    else:
        mapped = [genes.get(key.upper()) for key in ids]
    known = len(ids) - mapped.count(None)
    if known < 0.2 * min(len(ids), len(genes)) or not any(mapped):
        raise InputError(
            f"The annotation covers only {known:,} of the {len(ids):,} ids in {name}, such as {listing(ids[:3])}. "
            "Give the annotation of this platform or transcriptome."
        )
    kept = sum(map(bool, mapped))
    template = "The annotation gave a gene for {kept:,} rows; dropped {dropped:,} that have none, or several."
    note = Note("annotated", template, Weight.DETAIL, kept=kept, dropped=len(ids) - kept)
    return [gene or "" for gene in mapped], note


def _unversioned(transcript: str) -> str:
    return re.split(r"[.|]", transcript, maxsplit=1)[0]


def resolve(name: str, ids: list[str], genes: GeneTable, platform: str | None) -> Naming:
    """Today's symbols, with ids that name no known gene kept as typed. Refuses what is not genes."""
    ids, notes = repair_dates(ids, genes)
    found = genes.match(filter(None, ids))
    given = list(filter(None, ids))
    if given:
        _require_genes(name, given, found, platform)
    # R tells the repeats of a row name apart as MS4A1, MS4A1.1 and so on.
    for unknown in set(given) - found.keys():
        stem, _, number = unknown.rpartition(".")
        if number.isdigit() and stem in found:
            found[unknown] = found[stem]
    kinds = Counter(found[key][1] if key in found else "unknown" for key in given)
    if renamed := kinds["previous"] + kinds["aliases"]:
        template = "Renamed previous symbols and aliases ({count:,}) to today's symbols."
        notes.append(Note("genes_renamed", template, Weight.DETAIL, count=renamed))
    if kinds["unknown"]:
        template = "Kept identifiers that name no known gene ({count:,}) as typed, such as {genes}."
        examples = [key for key in given if key not in found][:3]
        notes.append(Note("genes_unknown", template, Weight.DETAIL, count=kinds["unknown"], genes=examples))
    symbols = [found[key][0] if key in found else None for key in ids]
    names = [symbol or key for key, symbol in zip(ids, symbols, strict=True)]
    return Naming(names, symbols, dict(kinds.most_common()), tuple(notes))


def _require_genes(name: str, ids: list[str], found: dict[str, tuple[str, str]], platform: str | None) -> None:
    unknown = [key for key in ids if key not in found]
    examples = listing((unknown or ids)[:3])
    mostly_unknown = len(unknown) > len(ids) / 2
    if mostly_unknown and share_like(unknown, METHYLATION_SITE) > 0.5:
        raise InputError(f"{name} holds methylation sites, such as {examples}, not gene expression.")
    if mostly_unknown and share_like(unknown, ENSEMBL_GENE) > 0.5:
        raise InputError(f"{name} holds Ensembl ids of no known species, such as {examples}. ", OTHER_SPECIES_CURE)
    if mostly_unknown and share_like(unknown, TRANSCRIPT) > 0.5:
        raise InputError(
            f"{name} lists transcripts, such as {examples}. Give a transcript-to-gene table with ",
            Option("annotation"),
            ".",
        )
    numbered = share_like(ids, NUMBERED) > 0.9
    are_probes = mostly_unknown and share_like(unknown, PROBE) > 0.5
    if are_probes or (numbered and (len(unknown) > 0.45 * len(ids) or are_serial_numbers(ids))):
        kind = "probe ids or another species' Entrez ids" if numbered else "probe ids"
        raise InputError(
            f"{name} lists {kind}, such as {examples}. Give the annotation of {platform or 'its platform'} with ",
            Option("annotation"),
            ", or match them as they are with ",
            Option("exact_genes"),
            ".",
        )
    if len(rat := list(filter(RAT_GENE.fullmatch, unknown))) > 1:  # most of its other symbols are the mouse's too
        raise InputError(f"{name} holds rat genes, such as {listing(rat[:3])}. ", OTHER_SPECIES_CURE)
