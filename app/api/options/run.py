"""A run's options, said once for Python, the command line and the web app. This module imports nothing heavy."""

from typing import TYPE_CHECKING, Annotated

from cellbasis.core.keywords import Meaning
from cellbasis.core.options import Level
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.ingest.options import ReadKeywords, Source

if TYPE_CHECKING:
    from cellbasis.core.results import Deconvolution


class RunKeywords(ReadKeywords, total=False):
    method: Annotated[
        str | None, Meaning("How each sample is fitted. Default: the matrix's own.", "Method", choices=METHODS)
    ]
    protocol: Annotated[
        str | None,
        Meaning("The steps before and after the fit. Default: the matrix's own.", "Protocol", choices=tuple(PROTOCOLS)),
    ]
    target: Annotated[
        "Source | None",
        Meaning("Target quantiles for arrays under the abis protocol.", "Target quantiles", is_file=True),
    ]
    level: Annotated[Level | None, Meaning("Sum cell types up to this level of the tree.", "Level of detail")]
    immune_only: Annotated[
        bool, Meaning("Give shares of the immune cells alone, and not of all cells.", "Immune cells only", False)
    ]
    permutations: Annotated[
        int | None,
        Meaning("How many shuffled samples each fit is tested against, for fit_p; 0 skips the test.", "Shuffles"),
    ]
    seed: Annotated[int, Meaning("The same seed gives the same shuffles, and so the same fit_p.", "Random seed", 0)]
    adapt: Annotated[
        bool,
        Meaning(
            "Learn platform factors from this cohort (8 samples or more), if that helps.", "Adapt to this cohort", False
        ),
    ]
    factors_from: Annotated[
        "int | Deconvolution | None",
        Meaning("Reuse the platform factors that an adapted run learnt.", "Factors from run", typed_as=int | None),
    ]
    samples: Annotated["Source | None", Meaning("A sample sheet.", "Sample sheet", is_file=True)]
    name: Annotated[str | None, Meaning("What the record calls this input. Default: its file or cohort.", "Run name")]
    threads: Annotated[int | None, Meaning("How many processor cores to use. Default: all.", "Cores")]
