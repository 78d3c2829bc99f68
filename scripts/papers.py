"""Write docs/validation/papers.md: each claim of the two papers that the data can test, beside our figure.

Usage: python scripts/papers.py DATA_FOLDER
"""

import sys
from pathlib import Path

from claims import monaco, vallania
from claims.evidence import Claim, Data

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAPERS = {
    "Vallania et al. 2018 (immunoStates), Nature Communications 9:4735": vallania,
    "Monaco et al. 2019 (ABIS), Cell Reports 26:1627": monaco,
}


def table(claims: list[Claim]) -> list[str]:
    rows = [(c.text, c.paper, c.ours, c.test, "Agrees" if c.holds else "**Disagrees**") for c in claims]
    header = [("Claim", "The paper", "Here", "Agrees if", "Verdict"), ("---",) * 5]
    return [f"| {' | '.join(row)} |" for row in header + rows]


def page(data: Data) -> str:
    sections, every = [], []
    for title, paper in PAPERS.items():
        data.images.clear()
        claims = list(paper.claims(data))
        every += claims
        sections += [f"## {title}", "", paper.SETTING, "", *table(claims), ""]
        sections += [line for name, caption in data.images.items() for line in (f"![{caption}](../images/{name})", "")]
        sections += ["### Not tested", "", *(f"- {text}" for text in paper.UNTESTED), ""]
    opening = [
        "<!-- Written by `python scripts/papers.py DATA_FOLDER`; change the script, not this page. -->",
        "",
        "# The two papers, tested",
        "",
        "`python scripts/papers.py DATA_FOLDER` computes every figure and verdict here. The cohorts are few and small,",
        "and mostly not the papers' own, so a disagreement limits a claim and does not refute it. The thresholds",
        'under "Agrees if" are ours wherever a paper gives none. RMSE is in percentage points.',
        "[Evaluating matrices](../evaluation.md) defines the statistics.",
        "",
        f"Of {len(every)} claims, {sum(claim.holds for claim in every)} agree with our figures.",
        "",
    ]
    return "\n".join(opening + sections)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    (DOCS / "validation" / "papers.md").write_text(page(Data(Path(sys.argv[1]), DOCS / "images")), encoding="utf-8")
