"""Labels and retractions of runs and analyses."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from cellbasis.api.inputs import Reason
from cellbasis.api.verbs import Section, verb
from cellbasis.core.keywords import Meaning
from cellbasis.core.messages import InputError, Note
from cellbasis.core.records import Record
from cellbasis.registry.runs import analyses, runs
from cellbasis.registry.store.schema import evaluation_records, run_records

Number = Annotated[int, Meaning("Its id.")]
PAGE = "{pages}/{number}?done={job}"
LONGEST_LABEL = 200


@dataclass(frozen=True, eq=False, repr=False)
class Labelled(Record):
    """A run or analysis, by its `number`, and in `notes` what became of it."""

    number: int
    notes: list[str]


class Labels(Section):
    """The verbs that runs and analyses share."""

    noun: ClassVar[str] = "analysis"

    @verb("{topic} label", doing="Labelling {}", did="Labelled", page=PAGE)
    def label(self, number: Number, text: str) -> Labelled:
        """Give it a label by which to find it, such as "Figure 2, submitted".

        Args:
            text: The label. An empty one takes it off.

        Returns:
            Its `number`.

        Example:
            >>> store.runs.label(1, "Figure 2, submitted")
        """
        if len(label := " ".join(text.split())) > LONGEST_LABEL:
            raise InputError(f"A label has at most {LONGEST_LABEL} characters. Shorten it.")
        return self._change(number, "label", "is labelled “{text}”" if label else "has no label", label=label)

    @verb("{topic} retract", arguments="number", doing="Retracting {}", did="Retracted", page=PAGE)
    def retract(self, number: Number, reason: Reason) -> Labelled:
        """Take a wrong one out of lists, searches and reviews. It stays on record, and can be reinstated.

        Returns:
            Its `number`.

        Example:
            >>> store.runs.retract(2, "samples swapped")
        """
        if not reason.strip():
            raise InputError("Say why it is retracted.")
        return self._change(number, "retract", "is retracted: {text}", retracted=reason.strip())

    @verb("{topic} reinstate", doing="Reinstating {}", did="Reinstated", page=PAGE)
    def reinstate(self, number: Number) -> Labelled:
        """Take a retraction back.

        Returns:
            Its `number`.

        Example:
            >>> store.runs.reinstate(1)
        """
        return self._change(number, "reinstate", "counts again", retracted="")

    def _change(self, number: int, action: str, state: str, **change: str) -> Labelled:
        is_run = self.noun == "run"
        [(column, text)] = change.items()
        note = Note(action, f"{self.noun.capitalize()} {{number}} {state}.", number=number, text=text)
        with self.database.write() as transaction:
            (runs.row if is_run else analyses.load)(transaction, number)
            transaction.update(run_records if is_run else evaluation_records, {"id": number}, **{column: text or None})
            transaction.log(f"{'runs' if is_run else self.noun} {action}", f"{self.noun} {number}", note)
        return Labelled(number, [note])
