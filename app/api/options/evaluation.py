"""An evaluation's options, said once for Python and the command line. This module imports nothing heavy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, TypeAlias

from cellbasis.core.keywords import Meaning
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.registry.builders import BUILDERS

Sources: TypeAlias = "Source | Sequence[Source] | None"
"""One file or table, or several."""

_TEXTS, _FILES = list[str] | None, list[Path] | None


class SortedKeywords(ReadKeywords, total=False):
    """Where sorted cells come from, and what labels mean. The read options are for cohorts that are files."""

    datasets: Annotated[
        Sources,
        Meaning(
            "Sorted cells, stored or as files. Default: all stored.", "Datasets", typed_as=_TEXTS, flag="--dataset"
        ),
    ]
    dataset_samples: Annotated[
        Sources, Meaning("The sample sheet of each dataset that is a file.", "Their sheets", typed_as=_FILES)
    ]
    labels: Annotated[
        "Source | Mapping[str, str | None] | None",
        Meaning("A label map, for measured types and columns that are not known.", "Label map", is_file=True),
    ]


class GridKeywords(SortedKeywords, total=False):
    """An evaluation runs every matrix with every method and protocol on every cohort."""

    methods: Annotated[
        str | Sequence[str] | None,
        Meaning(
            "One or more. Default: each matrix's own.", "Methods", choices=METHODS, typed_as=_TEXTS, flag="--method"
        ),
    ]
    protocols: Annotated[
        str | Sequence[str] | None,
        Meaning(
            "One or more; standard and abis are with and without rescaling.",
            "Protocols",
            choices=tuple(PROTOCOLS),
            typed_as=_TEXTS,
            flag="--protocol",
        ),
    ]
    measured: Annotated[
        Sources, Meaning("Measured proportions, once or for each cohort.", "Measured proportions", typed_as=_FILES)
    ]
    samples: Annotated[Sources, Meaning("A sample sheet, once or for each cohort.", "Sample sheets", typed_as=_FILES)]
    platforms: Annotated[
        str | Sequence[str] | None,
        Meaning("The platform, once or for each cohort.", "Platforms", typed_as=_TEXTS, flag="--platform"),
    ]
    builder: Annotated[
        str | None, Meaning("Also evaluate a matrix built now from the datasets.", "Builder", choices=tuple(BUILDERS))
    ]
    by_platform: Annotated[
        bool, Meaning("Build one matrix from all platforms and one from each alone.", "By platform", False)
    ]
    parameters: Annotated[
        Mapping[str, object] | None,
        Meaning("The builder's settings, as NAME=VALUE.", "Settings", typed_as=_TEXTS, flag="--set"),
    ]
    target: Annotated[
        "Source | None", Meaning("Target quantiles for matrices that have none.", "Target quantiles", is_file=True)
    ]
    adapt: Annotated[bool, Meaning("Let the weighted method adapt to each cohort.", "Adapt", False)]
    seed: Annotated[int, Meaning("The same seed gives the same intervals and p-values.", "Random seed", 0)]
    threads: Annotated[int | None, Meaning("How many processor cores to use. Default: all.", "Cores")]
