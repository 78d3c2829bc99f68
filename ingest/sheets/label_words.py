"""A free-text cell label as a set of standard words, so that spelling, order and punctuation do not matter."""

import re
import unicodedata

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
