"""A folder of quantifier output as one table: which files are samples, what each is called, and what is left out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from cellbasis.core.messages import InputError, Note, Weight, listing
from cellbasis.ingest import limits
from cellbasis.ingest.formats.quantifiers import HTSEQ, QUANTIFIERS, Quantifier
from cellbasis.ingest.formats.tables import is_workbook, sheet_as_text
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File, source_name
from cellbasis.ingest.text.matrix import Matrix, Values, allocate

COMPRESSION = re.compile(r"\.(gz|bz2|xz|zst)$")
RESAVED = re.compile(r"\.(xlsx?|ods|csv)$", re.IGNORECASE)
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
TABLE_SUFFIXES = (*WORKBOOK_SUFFIXES, ".csv", ".tsv", ".txt", ".tab", ".parquet", ".rds", ".numbers")
LOST_SHARE = 0.1
"""A file that lacks genes which make up this much of the other samples, and is as much smaller, was cut short."""


def sample_name(file_name: str, endings: Sequence[str]) -> str:
    """What a file's name holds besides the tool's own ending. Empty for a name like quant.sf."""
    ending = _ending(file_name, endings)
    if ending is None:
        return Path(COMPRESSION.sub("", file_name)).stem
    return _unpacked(file_name).removesuffix(ending[1]).rstrip("._-")


def folder_files(folder: Path) -> list[Path]:
    """Every file in a folder and its subfolders, but for hidden ones and a spreadsheet's lock files."""
    entries = list(islice(folder.rglob("*"), limits.MAX_FOLDER_ENTRIES + 1))
    limits.require_within(source_name(folder), len(entries), limits.MAX_FOLDER_ENTRIES, "files")
    # glob does not follow links to folders, which is how pipelines often gather their samples.
    entries += [path for link in entries if link.is_symlink() and link.is_dir() for path in link.glob("*")]
    return sorted(
        path
        for path in entries
        if (path.is_file() or (path.is_symlink() and not path.exists()))
        and not any(part.startswith((".", "~$")) for part in path.relative_to(folder).parts)
    )


def opened(path: Path) -> File:
    """A sample's file as text, even if it was saved again as a workbook."""
    file = File(path)
    return sheet_as_text(file) if path.suffix.lower() in WORKBOOK_SUFFIXES and is_workbook(file) else file


def find_samples(folder: Path) -> tuple[Quantifier, dict[str, Path], list[Note]]:
    """The tool, each sample's file, and notes on the files that are left out."""
    paths = folder_files(folder)
    recognised = {path: tool_of(path) for path in paths}
    tools = {path: tool for path, tool in recognised.items() if tool}
    tool = _the_tool(source_name(folder), tools)
    # Where a tool wrote both genes and transcripts for a sample, its first ending is the one to read.
    best: dict[tuple[Path, str], Path] = {}
    outputs = [path for path, found in tools.items() if found is tool]
    for path in sorted(outputs, key=lambda path: (_rank(path, tool), _unpacked(path.name) != path.name)):
        best.setdefault((path.parent, sample_name(path.name, tool.endings)), path)
    chosen = sorted(best.values())
    others = sorted(set(paths) - set(outputs))
    _require_every_sample(folder, tool, best, others)

    notes = []
    if twins := [path for path in set(outputs) - set(chosen) if not _is_routine_twin(path, best, tool)]:
        files = [str(path.relative_to(folder)) for path in sorted(twins)]
        notes.append(Note("second_files", "Left out second files of the same samples: {files:10}.", files=files))
    if unread := _other_files(folder, others, best):
        files = [str(path.relative_to(folder)) for path in unread]
        template = "Left out files that are not {tool} output: {files:10}."
        notes.append(Note("other_files", template, tool=tool.name, files=files))
    return tool, dict(zip(_names(folder, chosen, tool), chosen, strict=True)), notes


def tool_of(path: Path) -> Quantifier | None:
    try:
        file = opened(path)
        return next((tool for tool in QUANTIFIERS if tool.recognises(file)), None)
    except InputError:  # it is refused or listed with the other files that are no output
        return None


def _the_tool(name: str, tools: dict[Path, Quantifier]) -> Quantifier:
    found = {tool.name: tool for tool in tools.values()}
    if len(found) == 2:  # any list of names and numbers passes for htseq-count's
        named = [path for path, tool in tools.items() if tool is HTSEQ and _ending(path.name, tool.endings)]
        found = found if named else {key: tool for key, tool in found.items() if tool is not HTSEQ}
    if len(found) != 1:
        content = f"output of several tools ({listing(found)})" if found else "no quantifier output"
        known = listing((tool.name for tool in QUANTIFIERS), len(QUANTIFIERS))
        raise InputError(f"The folder {name} holds {content}. Give a file, or a folder of output from one of {known}.")
    return found.popitem()[1]


def _require_every_sample(
    folder: Path, tool: Quantifier, best: dict[tuple[Path, str], Path], others: list[Path]
) -> None:
    """Refuse a file that is named like the samples' but cannot be read, and a sample's folder that has none."""
    ranks = {_rank(path, tool) for path in best.values()}
    suffixes = {path.suffix for path in best.values()}
    for path in others:
        if _chosen_for(path, best, tool) != path:
            continue
        if _rank(path, tool) < len(tool.endings):
            is_sample = _rank(path, tool) <= max(ranks)
        else:
            is_sample = path.suffix in suffixes and (not path.exists() or not path.stat().st_size)
        if is_sample:
            raise InputError(f"{path.relative_to(folder)} is empty or is not {tool.name} output. Replace or remove it.")
    homes = {parent for parent, _ in best} - {folder}
    if len(homes) < len(best):
        return
    names_in: dict[Path, set[str]] = {}
    for path in others:
        names_in.setdefault(path.parent, set()).add(path.name)
    companions = set.intersection(*(names_in.get(home, set()) for home in homes))
    depths = {len(home.parts) for home in homes}
    for place, names in names_in.items():
        if place not in homes and len(place.parts) in depths and names & companions:
            raise InputError(
                f"{place.relative_to(folder)} looks like a sample's folder, but holds no {tool.name} output. Run that "
                "sample again, or remove its folder."
            )


def _other_files(folder: Path, others: list[Path], best: dict[tuple[Path, str], Path]) -> list[Path]:
    """The files that might have been samples: not logs and the like that lie in a sample's folder or bear its name."""
    parents = [parent for parent, _ in best]
    homes = set(parents) - {folder} if len(set(parents)) == len(parents) else set()
    prefixes = tuple(f"{name}{mark}" for _, name in best if name for mark in "._")

    def is_companion(path: Path) -> bool:
        named_alike = any(part.startswith(prefixes) for part in path.relative_to(folder).parts)
        could_be_table = path.suffix.lower() in TABLE_SUFFIXES and not path.name.endswith("SJ.out.tab")
        return not homes.isdisjoint(path.parents) or (named_alike and not could_be_table)

    unread = [path for path in others if not is_companion(path)]
    return sorted(unread, key=lambda path: path.suffix.lower() not in TABLE_SUFFIXES)


def _names(folder: Path, paths: list[Path], tool: Quantifier) -> list[str]:
    """The first way of naming that tells all the samples apart: by file, by folder, by top folder, or by all."""
    by_file = [sample_name(path.name, tool.endings) for path in paths]
    places = [path.parent.relative_to(folder).parts for path in paths]
    by_folder = [place[-1] if place else folder.resolve().name for place in places]
    by_top_folder = ["".join(place[:1]) for place in places]
    for names in (by_file, by_folder, by_top_folder):
        if all(names) and len(set(names)) == len(names):
            return names
    return [
        "/".join(filter(None, (*place, name))) or path.name
        for place, name, path in zip(places, by_file, paths, strict=True)
    ]


def _chosen_for(path: Path, best: dict[tuple[Path, str], Path], tool: Quantifier) -> Path:
    """The file that is read for this one's sample, or itself if there is none."""
    return best.get((path.parent, sample_name(path.name, tool.endings)), path)


def _is_routine_twin(path: Path, best: dict[tuple[Path, str], Path], tool: Quantifier) -> bool:
    """Such as RSEM's isoforms beside its genes: it has a later one of the tool's endings than the file read."""
    return _rank(_chosen_for(path, best, tool), tool) < _rank(path, tool) < len(tool.endings)


def _unpacked(file_name: str) -> str:
    return RESAVED.sub("", COMPRESSION.sub("", file_name))


def _ending(file_name: str, endings: Sequence[str]) -> tuple[int, str] | None:
    """Which of the tool's endings a name has, and as what: a spreadsheet saves abundance.tsv as abundance.xlsx."""
    name = _unpacked(file_name)
    is_resaved = RESAVED.search(file_name)
    for at, ending in enumerate(endings):
        if name.endswith(ending):
            return at, ending
        shortened = ending.rpartition(".")[0]
        if is_resaved and shortened and name.endswith(shortened):
            return at, shortened
    return None


def _rank(path: Path, tool: Quantifier) -> int:
    ending = _ending(path.name, tool.endings)
    return len(tool.endings) if ending is None else ending[0]


def read_folder(folder: Path, options: ReadOptions) -> tuple[str, Matrix]:
    """The tool's name, and its samples side by side."""
    tool, paths, left_out = find_samples(folder)
    join = _with_any_genes if tool.omits_genes else _with_same_genes
    matrix = join(source_name(folder), _samples(tool, paths, options), len(paths))
    if len(set(matrix.columns)) < len(matrix.columns) == len(paths):  # such as each sample's aligned.bam
        matrix = replace(matrix, columns=list(paths))
    read = Note("files_read", "Read {count:,} {tool} {count:file|files}.", count=len(paths), tool=tool.name)
    return tool.name, replace(matrix, notes=(read, *left_out, *dict.fromkeys(matrix.notes)))


def with_sample_names(matrix: Matrix, name: str) -> Matrix:
    """Columns that the file does not name are called after it."""
    if any(matrix.columns):
        return matrix
    if len(matrix.columns) == 1:
        return replace(matrix, columns=[name])
    columns = [f"{name}_{at + 1}" for at in range(len(matrix.columns))]
    template = "{file} has no header, so its columns were named in order: {samples:3}."
    note = Note("named_in_order", template, file=matrix.name, samples=columns)
    return replace(matrix, columns=columns, notes=(*matrix.notes, note))


def _samples(tool: Quantifier, paths: dict[str, Path], options: ReadOptions) -> Iterator[Matrix]:
    for sample, path in paths.items():
        try:
            yield replace(with_sample_names(tool.read(opened(path), options), sample), name=sample)
        except InputError as error:
            raise InputError(f"Sample {sample}: ", error.message) from error


def _with_same_genes(name: str, samples: Iterator[Matrix], count: int) -> Matrix:
    first = next(samples)
    genes, width = first.labels[0][1], len(first.columns)
    values = allocate(name, len(genes), count * width)
    values[:, :width] = first.values
    columns, notes = list(first.columns), list(first.notes)
    for matrix in samples:
        if len(matrix.columns) != width:
            raise InputError(f"The files in {name} hold different numbers of samples. Join them into one table.")
        rows = _matching_rows(genes, matrix.labels[0][1])
        if rows is None:
            raise InputError(
                f"In {name}, {matrix.name} lists other genes than {first.name}. One file is truncated, or they were "
                "quantified against different references."
            )
        values[:, len(columns) : len(columns) + width] = matrix.values[rows]
        columns += matrix.columns
        notes += matrix.notes
    return replace(first, name=name, columns=columns, values=values, notes=tuple(notes))


def _matching_rows(wanted: list[str], given: list[str]) -> slice | np.ndarray | None:
    if wanted == given:
        return slice(None)
    if sorted(wanted) != sorted(given):
        return None
    rows = np.empty(len(wanted), np.intp)
    rows[np.argsort(wanted, kind="stable")] = np.argsort(given, kind="stable")
    return rows


def _with_any_genes(name: str, samples: Iterator[Matrix], count: int) -> Matrix:
    """Every gene of any file, as zero where a file lacks it. A gene's repeated rows are summed."""
    positions: dict[tuple[str, ...], int] = {}
    parts: list[tuple[np.ndarray, Matrix]] = []
    for matrix in samples:
        keys = zip(*(cells for _, cells in matrix.labels), strict=True)
        rows = np.array([positions.setdefault(key, len(positions)) for key in keys])
        parts.append((rows, replace(matrix, labels=[(label, []) for label, _ in matrix.labels])))
    first = parts[0][1]
    values = allocate(name, len(positions), count)
    listed = np.zeros(values.shape, bool)
    for column, (rows, matrix) in enumerate(parts):
        values[:, column] = np.bincount(rows, matrix.values[:, 0], len(positions))
        listed[rows, column] = True
    columns = [matrix.columns[0] for _, matrix in parts]
    _require_whole(name, columns, values, listed)
    notes = [note for _, matrix in parts for note in matrix.notes]
    if lacking := int((~listed.all(axis=1)).sum()):
        template = "Genes that only some files list ({count:,}) were taken as zero in the others."
        notes.append(Note("unlisted_genes", template, Weight.DETAIL, count=lacking))
    labels = [(label, [key[at] for key in positions]) for at, (label, _) in enumerate(first.labels)]
    return replace(first, name=name, labels=labels, columns=columns, values=values, notes=tuple(notes))


def _require_whole(name: str, samples: list[str], values: Values, listed: np.ndarray) -> None:
    totals = np.nansum(values, axis=0)
    fullest = int(totals.argmax())
    for column in np.flatnonzero(totals < (1 - LOST_SHARE) * totals[fullest]):
        if np.nansum(values[~listed[:, column], fullest]) > LOST_SHARE * totals[fullest]:
            raise InputError(
                f"In {name}, {samples[column]} lacks many of the genes of {samples[fullest]}. Its file is truncated, "
                "or they were quantified against different references."
            )
