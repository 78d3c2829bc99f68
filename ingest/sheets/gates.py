"""What a column of cytometry says it holds, in the words of blood analysers, FlowJo, FACSDiva and people."""

import re
from dataclasses import dataclass, replace
from typing import Literal

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.ingest.sheets.labels import label_words, match_label

Measure = Literal["percent", "count", "unstated", "other"]

FLOWJO = re.compile(r"(?i)(?P<path>.*?)\s*(?:\||,(?=\s*(?:freq|count|median|mean|geo)))\s*(?P<statistic>[^|]+)")
PERCENT = re.compile(r"(?i)%|(?<![a-z])(?:percent(?:age)?s?|pct|perc)(?![a-z])|/ ?100(?= ?[a-z])")
SHARE = re.compile(r"(?i)(?<![a-z])(?:freq(?:uency)?\.?|fraction|proportion|share|relative|rel)(?![a-z])")
COUNT = re.compile(r"(?i)# ?events|#|(?<![a-z])(?:abs(?:olute)?|counts?|cnt|number|(?<!all )events)(?![a-z])")
TEN_TO = r"(?:[x×*] ?)?10 ?(?:\^|\*{1,2}|e)? ?"
COUNT_UNITS = {
    rf"{TEN_TO}[9⁹] ?/ ?l|(?-i:G)/l|/ ?nl": 1000.0,
    rf"(?:{TEN_TO}[3³]|k|thou\w*)(?: ?cells)? ?/ ?(?:[uµμ]l|mm3|mcl)": 1000.0,
    rf"{TEN_TO}[6⁶](?: ?cells)? ?/ ?ml": 1000.0,
    rf"{TEN_TO}[2²] ?/ ?[uµμ]l": 100.0,
    rf"{TEN_TO}[6⁶] ?/ ?l|(?:/ ?|per )(?:[uµμ]l|mm[3³]|mcl|cumm)": 1.0,
    r"(?:/ ?|per )ml": 0.001,
}
"""In cells per microlitre."""
OF = re.compile(r"(?i)(?<![a-z])(?:of|in|within|among)(?![a-z])")
NOT_CELLS = re.compile(
    r"(?i)(?<![a-z])(?:(?:geo)?mean|median|g?mfi|r?cv|r?sd|std ?dev|percentile|ratio|[npm]lr)(?![a-z])"
    r"|^[#%]?(?:luc|mxd|mid|nrbc|ret(?:ic)?|uwbc|wbcp)(?![a-z])"
)
"""Statistics of a gate, and analysers' classes that are no one cell type."""
RED_CELL_INDEX = re.compile(r"(?i)(?:hgb|hb|ha?emoglobin|hct|ha?ematocrit|mcv|mchc?|rdw|mpv|plt)(?![a-z])")
WHOLE_WORDS = label_words(
    "all events live alive living viable viability single singlets intact clean time fsc ssc a h w non no debris "
    "doublets dead ld dump and cd45+ cd45 leukocytes white blood whole wbc wbcb tlc pbmc mononuclear nucleated tumor "
    "tissue sample -"
)
"""Gates that only clean the events up, or hold every white cell, are named in these words."""
ABBREVIATIONS = {
    "neutrophil": "ne anc segs",
    "lymphocyte": "ly lym alc",
    "monocyte": "amc",
    "eosinophil": "aec",
    "basophil": "ba bas",
    "granulocyte": "gr gra",
    "immature neutrophil": "ig",
    "NK cell": "cd16+56+ cd16+cd56+ cd16/56+ cd3-cd16+cd56+ cd3-cd16/56+",
}
SPELT_OUT = {short: name for name, shorts in ABBREVIATIONS.items() for short in shorts.split()}


@dataclass(frozen=True)
class Gate:
    """A column's header, understood.

    Attributes:
        path: The gates that lead to its cells, the widest first. Only FlowJo gives more than the last.
        of: What it is a share of, where the header says.
        per_microlitre: What one unit of a count stands for, where the header says.
    """

    header: str
    path: tuple[str, ...]
    measure: Measure
    of: str = ""
    per_microlitre: float | None = None
    has_path: bool = False

    @property
    def population(self) -> str:
        return "/".join(self.path)


def parse_gate(header: str) -> Gate:
    if flowjo := FLOWJO.fullmatch(header):
        path = tuple(re.sub(r"^Q\d+: ?", "", gate.strip()) for gate in flowjo["path"].split("/") if gate.strip())
        gate = parse_gate(f"cells {flowjo['statistic']}")
        if gate.measure != "unstated" or gate.of:
            return replace(
                gate, header=header, path=path, measure="percent" if gate.of else gate.measure, has_path=True
            )
    if NOT_CELLS.search(header):
        return Gate(header, (header,), "other")
    unit = next((unit for unit in COUNT_UNITS if re.search(unit, header, re.IGNORECASE)), None)
    text = re.sub(unit, " ", header, flags=re.IGNORECASE) if unit else header
    is_count = unit or COUNT.search(text) or re.fullmatch("(?i)a[nlme]c", _trimmed(text))
    measure: Measure = "percent" if PERCENT.search(text) else "count" if is_count else "unstated"
    # In `CD4 (% lymphocytes)` and `% CD4 of T cells` alike, what is counted comes first.
    marked = OF.sub("\0", SHARE.sub("\0", PERCENT.sub("\0", COUNT.sub(" ", text))))
    population, *others = list(filter(None, map(_trimmed, marked.split("\0")))) or [""]
    return Gate(header, (population,), measure, " ".join(others), COUNT_UNITS.get(unit or ""))


def _trimmed(text: str) -> str:
    """Without the brackets and joints that taking a word out has left."""
    text = re.sub(r"\(\s*(cells)?\s*\)|\[\s*(cells)?\s*]", "", text).strip(" _:,")
    text = text.strip("()[] _:,") if text.count("(") + text.count("[") != text.count(")") + text.count("]") else text
    return re.sub(r"^\.+|(?<![\d.])\.+$", "", text).strip()


def is_whole(name: str) -> bool:
    """Whether a gate holds all the cells."""
    return label_words(name) <= WHOLE_WORDS and not re.search(r"(?i)^(dead|debris|doublets|tumou?r)( cells)?$", name)


def cell_type_of(path: tuple[str, ...], tree: CellTypeTree) -> str | None:
    """Each gate narrows the type of those above it: `CD4+`, then `Naive`, is a naive CD4 T cell."""
    found: str | None = None
    gates = [gate for gate in path if not is_whole(gate)]
    for end, gate in enumerate(gates, 1):
        above = found if found != "lymphocyte" else None
        texts = [
            *(" ".join(gates[start:end]) for start in range(end - 1)),
            *([f"{above} {gate}"] if above else []),
            gate,
        ]
        types = (SPELT_OUT.get(text.casefold().replace(" ", "")) or match_label(text, tree) for text in texts)
        found = next((name for name in types if name and (above is None or tree.covers(above, name))), None)
    return found
