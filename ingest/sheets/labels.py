"""From the labels that people type to the cell-type tree. Only what is unambiguous is accepted."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import lru_cache

import pandas as pd

from cellbasis.core.celltypes import LIST_TYPES, SORTED_ROOT, CellTypeTree
from cellbasis.core.expression import Expression
from cellbasis.core.messages import InputError, Option, Verb, listing
from cellbasis.ingest.options import Source
from cellbasis.ingest.sheets.samples import folded, read_sheet

LETTERS = str.maketrans({"α": " alpha ", "β": " beta ", "γ": " gamma ", "δ": " delta "} | dict.fromkeys("−–‐‑", "-"))

MARKER = r"cd45r[ao0]|cd62l|cd(?:1c|11[bc]|66b)|cd\d+|c[cx]c?r\d|bdca\d|crth2|foxp3|fcgr3a|glya|igd"
SIGNS = {
    "high": r"\+\+|[ ._-]?(?:high|hi|bright)(?![abd-z])",
    "low": r"[ ._-]?(?:low|lo|dim)(?![abd-z])",
    "+": r" ?\+|[ ._-]?(?:positive|pos)(?![abd-z])| ?\(\+\)",
    # R writes both `CD16+ cells` and `CD16- cells` as `CD16..cells`, and a spaced dash may only part two markers.
    "?": r"(?<!cd4)(?<!cd8)\.(?:\.|$)| - (?=cd)",
    "-": r"[ ._-]?(?:negative|neg)(?![abd-z])| ?\(-\)|-| -(?! )| -$",
}
SIGNED_MARKER = re.compile(f"({MARKER})(?:{'|'.join(f'({pattern})' for pattern in SIGNS.values())})?")

PHRASES = {
    r"\b(?:donor|subject|replicate|rep|sample|pool|individual) ?(?:[a-z]?\d+)\b": "",
    r"\b(?:donor|subject|replicate|rep|sample|pool|individual|control|volunteer) [a-z]$": "",
    r"\b(?:day|d) ?\d+\b|\b\d+ ?(?:h|hrs?|hours?|d|days?)\b": "cultured",
    r"\b(?:ex vivo|homo sapiens|(?:positive|negative)(?:ly)? select(?:ed|ion))\b": "",
    r"\bperipheral blood mononuclear\b": "pbmc",
    r"\b(blood|marrow|pbmcs?) derived\b": r"\1",
    r"\bblood plasma\b(?! cell)": "serum",
    r"\bnatural killer\b": "nk",
    r"\bnk (?:cell )?t\b": "nkt",
    r"\bnon (classical|switched|vd2)\b": r"non\1",
    r"\bclass (switched)\b": r"\1",
    r"\bv (?:delta )?([12])\b": r"vd\1",
    r"\bv gamma 9 ?v delta 2\b": "vd2",
    r"\b(?:t helper|th) (?:type )?(\d+)\b": r"th\1",
    r"\bt regs?\b": "treg",
    r"\b(il|thp|hl|im) (\d+)\b": r"\1\2",
    r"\bifn (?:gamma|g)\b": "ifng",
    r"\blow density\b": "ld",
    r"\beffector memory ra\b": "temra",
    r"\bmo dcs?\b": "modc",
    r"\b(and )+": "and ",
}

PARTS = r"naive|nve|memory|mem|cytotoxic|regulatory|helper|activated|resting|other|plasma|mast|cells?|nkt|nk|t|b"
"""Words that people run together, as in `NveB` and `CD4Tcell`."""

FILLERS = frozenset(
    """cell cel human primary peripheral sorted purified isolated enriched fresh freshly facs macs total pan healthy
    normal control donor volunteer subject adult unstimulated untreated circulating collected obtained from of the
    population subset fraction proportion percent percentage pct rna tcr umbilical""".split()  # noqa: SIM905
)

SPELLINGS = {
    "activated": "act active stimulated",
    "alpha beta": "alphabeta",
    "basophil": "baso",
    "blood": "pb",
    "bone marrow": "bm",
    "central memory": "cm tcm",
    "centre": "center",
    "conventional": "conv",
    "conventional t": "tconv",
    "dendritic": "dc dend",
    "effector": "eff",
    "effector memory": "em tem",
    "eosinophil": "eo eos eosino eosinophill",
    "follicular helper t": "tfh",
    "gamma delta": "gd gammadelta gdtcr tcrgd",
    "gamma delta t": "tgd gdt",
    "granulocyte": "gran",
    "helper t": "th",
    "hematopoietic": "haematopoietic hemopoietic haemopoietic",
    "leukemia": "leukaemia leukemic leukaemic",
    "leukocyte": "leucocyte",
    "macrophage": "macro",
    "memory": "mem",
    "monocyte": "mono",
    "monocyte derived dendritic": "modc mddc",
    "monocyte derived macrophage": "mdm",
    "naive": "nve",
    "neutrophil": "neu neut neutro",
    "nonswitched": "unswitched",
    "plasmacytoid dendritic": "pdc",
    "pmn": "polymorphonuclear",
    "regulatory t": "treg",
    "terminal effector": "te temra emra",
    "tumor": "tumour",
    "uncharacterized": "uncharacterised",
}
STANDARD = {variant: words.split() for words, variants in SPELLINGS.items() for variant in variants.split()}


def label_words(text: str) -> frozenset[str]:
    """`Naïve CD4-positive T-cells` gives `naive`, `cd4+` and `t`. Words that are not known are kept as they are."""
    text = unicodedata.normalize("NFKD", text).casefold().translate(LETTERS)
    text = "".join(letter for letter in text if not unicodedata.combining(letter))
    text = re.sub(r"\b(cd|bdca)[ -](?=\d)", r"\1", text)
    words = {_signed(marker) for marker in SIGNED_MARKER.finditer(text)}
    # Between markers a slash may mean "and" or "or", so it stays a word.
    text = re.sub(r"[+/&]|(?<=nk)[,;](?= ?t\b)", " and ", re.sub(r"\+\)", ")", SIGNED_MARKER.sub(" ", text)))
    text = " ".join(re.findall(r"[^\W_]+|[?!<>~≠]|-$", text))
    for pattern, replacement in PHRASES.items():
        text = re.sub(pattern, replacement, text)
    for token in text.split():
        for part in re.findall(PARTS, token) if re.fullmatch(f"(?:{PARTS}){{1,5}}", token) else [token]:
            word = part if part in STANDARD or len(part) < 3 else re.sub(r"(?<!s)s$", "", part)
            words.update(STANDARD.get(word, [word]))
    return frozenset(words - FILLERS)


def _signed(marker: re.Match[str]) -> str:
    sign = next((sign for sign, found in zip(SIGNS, marker.groups()[1:], strict=True) if found), "+")
    name = marker[1].replace("cd45r0", "cd45ro")
    return name + sign


LabelMap = Mapping[str, str | None]
"""Each label's cell type, or None for a label that is set aside."""

SET_ASIDE = "-"
LONGEST_LABEL = 300
MOST_SUGGESTIONS = 3

CLUSTER_NUMBER = re.compile(r"(?<=[a-z]{3})[ ._-](?:(?:type|cluster)[ ._-]?)?\d\d?[a-c]?$", re.IGNORECASE)
"""Single-cell studies number the clusters of one type, as in `Fibroblasts_2`."""

NARROWER_BESIDE_PARENT = {"th": "polarised helper T cell"}
"""`Th` is all CD4 T cells in IRIS. Beside a column for those, as in Monaco's tables, it is Th1, Th2 and Th17."""

ONLY_AS_WRITTEN = ("effector CD4+ T cells", "effector CD8+ T cells")
"""xCell's names for terminal effectors. Elsewhere "effector" can mean any cell that is activated, or is no Treg."""


class UnknownLabelsError(InputError):
    """Some labels name no cell type for certain.

    Attributes:
        proposal: A label map to edit: `label`, `cell_type` (empty where unknown) and `suggestions`.
    """

    def __init__(self, proposal: pd.DataFrame) -> None:
        self.proposal = proposal
        unknown = proposal[proposal["cell_type"] == ""]
        described = [
            f"{label[:80]!r}" + (f" (perhaps {suggestions.replace('; ', ' or ')})" if suggestions else "")
            for label, suggestions in zip(unknown["label"], unknown["suggestions"], strict=True)
        ]
        super().__init__(
            f"These labels are not known cell types: {listing(described, 12)}. Give each a type in a label map (",
            Option("labels"),
            f"), or {SET_ASIDE} to set it aside. ",
            LIST_TYPES,
            " shows the types.",
        )

    def __reduce__(self) -> tuple[type, tuple[pd.DataFrame]]:
        return type(self), (self.proposal,)


@dataclass(frozen=True)
class _Name:
    """One way to name a type: every word of `needed`, and any others of `allowed`."""

    cell_type: str
    needed: frozenset[str]
    allowed: frozenset[str]


def match_label(text: str, tree: CellTypeTree) -> str | None:
    """The type that a label names, if every word of it is true of that type and no other type fits as well."""
    if text in tree:
        return text
    if found := _spellings(tree).get(folded(text)):
        return found
    if len(text) > LONGEST_LABEL:
        return None
    return _named_by(label_words(text), tree) or _named_by(label_words(CLUSTER_NUMBER.sub("", text)), tree)


def _named_by(words: frozenset[str], tree: CellTypeTree) -> str | None:
    fitting = [name for name in _names(tree) if name.needed <= words <= name.allowed]
    most = max((len(name.needed) for name in fitting), default=0)
    types = {name.cell_type for name in fitting if len(name.needed) == most}
    return next((name for name in types if all(tree.covers(other, name) for other in sorted(types))), None)


def named_types(text: str, tree: CellTypeTree) -> list[str]:
    """Every type whose name is somewhere in the text, whatever else the text says."""
    words = label_words(text[:LONGEST_LABEL])
    return list(dict.fromkeys(name.cell_type for name in _names(tree) if name.needed <= words))


def suggest(text: str, tree: CellTypeTree) -> list[str]:
    """Types that a label may mean, likeliest first, allowing for typing errors."""
    names = _names(tree)
    known = {word for name in names for word in name.needed}
    spelt = sorted(word for word in known if word.isalpha())
    words = set(label_words(text[:LONGEST_LABEL]))
    words |= {close for word in words - known for close in get_close_matches(word, spelt, n=1, cutoff=0.8)}
    named = [name for name in names if name.needed <= words]
    partly = [name for name in names if words and words <= name.needed]
    named.sort(key=lambda name: (tree.can_be_column(name.cell_type), -len(words & name.allowed), -len(name.needed)))
    return list(dict.fromkeys(name.cell_type for name in named + partly))[:MOST_SUGGESTIONS]


def known_types(texts: Iterable[str], tree: CellTypeTree) -> list[str]:
    """The tree's name for each cell type that a caller typed."""
    names = []
    for text in texts:
        name = match_label(text, tree)
        if name is None:
            close = suggest(text, tree)
            hint = f"Did you mean {listing(close, 3)}? " if close else ""
            raise InputError(f"{text!r} is not a known cell type. {hint}See ", LIST_TYPES, ".")
        names.append(name)
    return names


def tree_table(tree: CellTypeTree) -> pd.DataFrame:
    """The types that a label can name, with their synonyms."""
    return pd.DataFrame(
        {
            "cell_type": name,
            "parent": node.parent,
            "sorted": tree.can_be_column(name),
            "broad": tree.at_level(name, "broad"),
            "lineage": tree.at_level(name, "lineage"),
            "synonyms": "; ".join(node.synonyms),
        }
        for name, node in tree.types.items()
    )


def match_columns(columns: Iterable[str], tree: CellTypeTree, label_map: LabelMap | None = None) -> dict[str, str]:
    """The type of each column of a matrix that has one."""
    return {label: name for label, name in decide_labels(columns, tree, label_map).items() if name is not None}


def match_all(labels: Iterable[str], tree: CellTypeTree, label_map: LabelMap | None = None) -> dict[str, str | None]:
    """The type of every label, or None where it is set aside. Raises `UnknownLabelsError` if any is neither."""
    labels = list(dict.fromkeys(labels))
    decided = decide_labels(labels, tree, label_map)
    if len(decided) == len(labels):
        return decided
    rows = [
        (label, decided[label] or SET_ASIDE, "") if label in decided else (label, "", "; ".join(suggest(label, tree)))
        for label in sorted(labels, key=decided.__contains__)
    ]
    raise UnknownLabelsError(pd.DataFrame(rows, columns=["label", "cell_type", "suggestions"]))


def read_label_map(source: "Source | LabelMap", tree: CellTypeTree) -> dict[str, str | None]:
    """A table of `label` and `cell_type`, or a dict. A row with no cell type decides nothing."""
    if isinstance(source, Mapping):
        rows = [(str(label), SET_ASIDE if given is None else str(given)) for label, given in source.items()]
    else:
        table = read_sheet(source, expected=("label", "cell_type"))
        if not {"label", "cell_type"} <= set(table.columns):
            raise InputError(f"A label map needs the columns label and cell_type; this one has {listing(table)}.")
        rows = [row for row in zip(table["label"], table["cell_type"], strict=True) if all(row)]
    types = {given: match_label(given, tree) for _, given in rows}
    if unknown := [given for given, name in types.items() if name is None and not _sets_aside(given)]:
        close = suggest(unknown[0], tree)
        hint = f" Perhaps {' or '.join(close)}?" if close else ""
        raise InputError(
            f"The label map gives cell types that are not known: {listing(map(repr, unknown))}.{hint} See ",
            LIST_TYPES,
            ", or add your own with ",
            Verb("types add"),
            ".",
        )
    label_map: dict[str, str | None] = {}
    for label, given in rows:
        if label_map.setdefault(label, types[given]) != types[given]:
            raise InputError(f"The label map gives {label!r} two different cell types. Keep one of its rows.")
    return label_map


def label_samples(expression: Expression, tree: CellTypeTree, label_map: LabelMap | None = None) -> Expression:
    """Keep each sample's given `cell_type` as its `label`, and put the tree's name in its place."""
    samples = expression.samples
    if "cell_type" not in samples:
        raise InputError(
            "The samples have no cell types. Give a sample sheet (",
            Option("samples"),
            ") with the columns sample and cell_type.",
        )
    labels = samples["cell_type"].fillna("").astype(str).str.strip()
    if len(blank := labels.index[labels == ""]):
        raise InputError(
            f"These samples have no cell type: {listing(blank)}. "
            f"Fill in their cell_type in the sample sheet, or write {SET_ASIDE} to set a sample aside."
        )
    types = labels.map(match_all(labels, tree, label_map)).astype("str")
    if "label" in samples and not samples["label"].eq(labels).all():
        samples = samples.rename(columns={"label": "sheet_label"})
    return replace(expression, samples=samples.assign(label=labels, cell_type=types))


def mapped_labels(labels: Collection[str], label_map: LabelMap) -> dict[str, str | None]:
    """The labels that a map settles. Letter case is ignored only for a row of the map that names no label exactly."""
    loosely = {folded(label): cell_type for label, cell_type in label_map.items() if label not in labels}
    found = {label: loosely[folded(label)] for label in labels if folded(label) in loosely}
    return found | {label: cell_type for label, cell_type in label_map.items() if label in labels}


def decide_labels(labels: Iterable[str], tree: CellTypeTree, label_map: LabelMap | None) -> dict[str, str | None]:
    """The labels that the map or the tree settles."""
    matched = {label: match_label(label, tree) for label in labels}
    mapped, decided = mapped_labels(matched, label_map or {}), dict[str, str | None]()
    for label, name in matched.items():
        key = folded(label)
        if label in mapped:
            decided[label] = mapped[label]
        elif _sets_aside(label):
            decided[label] = None
        elif key in NARROWER_BESIDE_PARENT and any(matched[o] == name and folded(o) != key for o in matched):
            decided[label] = NARROWER_BESIDE_PARENT[key]
        elif name is not None:
            decided[label] = name
    return decided


def _sets_aside(text: str) -> bool:
    """Spreadsheets turn a lone hyphen into a dash, or put an apostrophe before it."""
    return text.strip().removeprefix("'") in (SET_ASIDE, "–", "—")


@lru_cache(maxsize=8)
def _spellings(tree: CellTypeTree) -> dict[str, str]:
    """Names and synonyms as they are written. A name beats a synonym, and a lab's synonym beats a built-in one."""
    synonyms = {folded(text): node.name for node in tree.types.values() for text in node.synonyms}
    return synonyms | {folded(name): name for name in tree.types}


@lru_cache(maxsize=8)
def _names(tree: CellTypeTree) -> list[_Name]:
    stated = {
        node.name: frozenset().union(*map(label_words, (node.name, *node.traits))) for node in tree.types.values()
    }
    names = []
    for node in tree.types.values():
        implied = frozenset().union(*(stated[step] for step in tree.path(node.name)))
        if node.name != SORTED_ROOT:
            texts = [text for text in (node.name, *node.synonyms) if text not in ONLY_AS_WRITTEN]
            spellings = filter(None, map(label_words, texts))
            names += [_Name(node.name, words, words | implied) for words in spellings]
    return names
