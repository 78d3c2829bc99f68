"""Tables whose rows are no human genes: naming what they are, and telling when a basis of the same kind suits them."""

import re
from collections.abc import Collection, Iterable

from cellbasis.core.errors import InputError
from cellbasis.core.genes import GeneTable, mouse_only_symbols
from cellbasis.core.messages import Cure, Message, Option

OTHER_SPECIES = re.compile(r"ENS[A-Z]{3}[GT]\d{11}.*")
SAME_SPECIES_CURE = Message(
    "Deconvolve them with a basis of that species. To store them as they are, give ",
    Option("exact_genes"),
    ".",
)


class NotHumanGenesError(InputError):
    """The rows are another species' genes, or probes or transcripts. Matched as typed, they may still suit a basis.

    Attributes:
        identifiers: The rows' names, where the cause is not known to be the species.
    """

    def __init__(self, *parts: str | Cure, identifiers: Iterable[str] = ()) -> None:
        super().__init__(*parts)
        self.identifiers = frozenset(identifiers)

    def suits(self, basis_genes: Collection[str]) -> bool:
        """Whether to read the table again with its identifiers as typed, for a basis of these genes."""
        if self.identifiers and 2 * len(self.identifiers.intersection(basis_genes)) < len(basis_genes):
            return False
        return not are_human_genes(basis_genes)


def are_human_genes(genes: Collection[str]) -> bool:
    """Human symbols are in capitals, and those of mouse and rat are not."""
    known = GeneTable.builtin().match(genes)
    human = sum(gene in known and not (gene[0].isupper() and gene[1:].islower()) for gene in genes)
    return 2 * human > len(genes) and not mouse_symbols(list(genes), known)


def mouse_symbols(ids: list[str], known: dict[str, tuple[str, str]]) -> list[str]:
    """The symbols that only the mouse has, if there are enough to show that these are mouse genes."""
    unknown = [name for name in ids if name not in known]
    if len(unknown) < 0.01 * len(ids):
        return []
    mouse = [name for name in unknown if name.upper() in mouse_only_symbols()]
    if len(mouse) < max(2, 0.01 * len(ids)):
        return []
    # Made-up names hit the odd mouse symbol, but no human ones.
    shared = sum(kind == "symbol" for _, kind in known.values())
    return mouse if len(mouse) + shared > 0.3 * len(ids) else []
