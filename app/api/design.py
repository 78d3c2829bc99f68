"""A study's design, said once for every front end. This module imports nothing heavy."""

from collections.abc import Sequence
from typing import Annotated, TypedDict

from cellbasis.core.keywords import Conditions, Meaning
from cellbasis.core.options import Level, Scale
from cellbasis.ingest.options import ReadKeywords, Source


class EstimateKeywords(TypedDict, total=False):
    """Which estimates an analysis uses."""

    samples: Annotated[Source | None, Meaning("A sample sheet, to add to the run's.", "Sample sheet")]
    level: Annotated[Level | None, Meaning("Sum cell types up to this level of the tree.", "Level of detail")]
    labels: Annotated[
        Source | dict[str, str | None] | None,
        Meaning("The cell type of each column of a table: label and cell_type.", "Label map"),
    ]
    keep_flagged: Annotated[bool, Meaning("Use flagged samples too.", "Keep flagged samples", False)]


class WhereKeywords(TypedDict, total=False):
    where: Annotated[
        Conditions, Meaning("Only the samples with this value in a sheet's column, such as day=7.", "Only where", ())
    ]


class ModelKeywords(EstimateKeywords, WhereKeywords, total=False):
    subject: Annotated[
        str | None,
        Meaning(
            "The column of people who gave several samples. Default: the donor column. "
            "Give 'sample' if all samples are independent.",
            "Donor",
        ),
    ]
    time: Annotated[
        str | None, Meaning("The column of visits, to test time and whether groups change differently.", "Time")
    ]
    reference: Annotated[
        str | None, Meaning("The group to compare with. Default: a control or baseline, else the first.", "Reference")
    ]
    case: Annotated[str | None, Meaning("The one group to compare with it. Default: each of the others.", "Case")]
    continuous: Annotated[
        bool, Meaning("Test a trend with the group column's numbers, however few they are.", "Continuous", False)
    ]
    categorical: Annotated[
        Sequence[str], Meaning("A column whose numbers are names, as a batch's are.", "Numbers as names", ())
    ]


class TestingKeywords(WhereKeywords, total=False):
    cell_types: Annotated[
        Sequence[str], Meaning("Test only this type or class, with q over those asked for.", "Only these types", ())
    ]
    ratios: Annotated[
        Sequence[str], Meaning("Test one type or class over another, such as neutrophil/lymphocyte.", "Ratios", ())
    ]
    scale: Annotated[Scale, Meaning("Test shares as log odds, or as they are.", "Scale of the test", "logit")]
    log_ratio: Annotated[
        bool, Meaning("Test each type's ratio to the typical type, since shares sum to 1.", "Log ratios", False)
    ]
    all_cells: Annotated[
        bool, Meaning("Test subsets as shares of all cells, and not of their parent.", "Subsets of all cells", False)
    ]


class DesignKeywords(ModelKeywords, TestingKeywords, total=False):
    pass


class CorrectionKeywords(EstimateKeywords, ReadKeywords, total=False):
    pass


class DifferentialKeywords(ModelKeywords, ReadKeywords, total=False):
    pass
