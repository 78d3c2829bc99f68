"""What an analysis of a study gives back."""

from dataclasses import dataclass

from cellbasis.core.messages import Weight, as_note
from cellbasis.core.records import Findings

SIGNIFICANCE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Findings):
    """Findings that open with their answer. Like all findings, they have `table`, `tables` and `notes`.

    Attributes:
        question: What was asked, in a few words.
        estimation: How the proportions were estimated, for a manuscript. Empty if they came from a file.
        statistics: How they were analysed.
        analysis_id: Its number in the store, if it was recorded.
    """

    question: str = ""
    estimation: str = ""
    statistics: str = ""
    analysis_id: int | None = None

    @property
    def answer(self) -> str:
        """The result in plain words."""
        return max(self.notes, key=lambda note: as_note(note).weight == Weight.ANSWER)

    @property
    def methods(self) -> str:
        """The methods paragraph."""
        return f"{self.estimation} {self.statistics}".strip()
