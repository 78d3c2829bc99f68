"""A run's options. Each is declared with its words for the header and the methods, which come from what was done."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from cellbasis.core.basis import Basis
from cellbasis.core.keywords import Meaning, declared
from cellbasis.core.messages import of_kind
from cellbasis.core.options import Level
from cellbasis.core.reliability import PRIOR
from cellbasis.core.results import Deconvolution
from cellbasis.deconv.settings import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.report.wording import choice

Words = Callable[[Deconvolution], str | None]
Threads = Annotated[int | None, Meaning("How many processor cores to use. Default: all.", "Cores")]

SOLVERS = {
    "lm": "ordinary least squares",
    "nnls": "non-negative least squares",
    "qp": "least squares with non-negative coefficients that sum to one",
    "rlm": "robust regression (Huber loss)",
    "svr": "linear ν-support vector regression (ν = 0.25, 0.5 and 0.75, keeping the best fit)",
    "pert": "PERT (Qiao et al. 2012)",
    "weighted": "a robust fit that weights each gene by its variation in the reference",
}
PROTOCOL_SOURCES = {
    "vallania": "The cohort was first quantile normalised, under the protocol of Vallania et al. 2018.",
    "abis": "The protocol was that of Monaco et al. 2019.",
}


@dataclass(frozen=True)
class RunOption(Meaning):
    """`header` and `methods` read the result, not the request. They give None where there is nothing to say."""

    header: Words = lambda run: None
    methods: Words = lambda run: None


def _scaling(run: Deconvolution) -> str:
    if run.absolute:
        return "Estimates are absolute fractions, which need not sum to one."
    if run.settings.left_out:
        return f"Estimates are shares of the immune cells alone, leaving out {', '.join(run.settings.left_out)}."
    return "Estimates are non-negative shares, which sum to one in each sample."


class RunKeywords(ReadKeywords, total=False):
    method: Annotated[
        str | None,
        RunOption(
            "How each sample is fitted. Default: the matrix's own.",
            "Method",
            choices=METHODS,
            header=lambda run: choice(run.settings.method, "method"),
            methods=lambda run: f"Samples were fitted by {SOLVERS[str(run.settings.method)]}.",
        ),
    ]
    protocol: Annotated[
        str | None,
        RunOption(
            "The steps before and after the fit. Default: the matrix's own.",
            "Protocol",
            choices=tuple(PROTOCOLS),
            header=lambda run: (
                None if run.settings.protocol == "standard" else choice(run.settings.protocol, "protocol")
            ),
            methods=lambda run: PROTOCOL_SOURCES.get(str(run.settings.protocol)),
        ),
    ]
    target: Annotated[
        Source | None,
        RunOption(
            "Target quantiles for arrays under the abis protocol.",
            "Target quantiles",
            methods=lambda run: "Target quantiles were supplied for the arrays." if run.settings.target else None,
        ),
    ]
    adapt: Annotated[
        bool,
        RunOption(
            "Set the level of subsets by platform factors learnt from this cohort (8 samples or more).",
            "Adapt to this cohort",
            False,
            header=lambda run: "yes" if run.adapted else "asked for, but not done" if run.settings.adapt else None,
            methods=lambda run: "Per-gene platform factors were learnt from the cohort." if run.adapted else None,
        ),
    ]
    factors_from: Annotated[
        int | Deconvolution | None,
        RunOption(
            "Reuse the platform factors that an adapted run learnt.",
            "Factors from run",
            header=lambda run: "those of an earlier cohort" if run.settings.gene_factors else None,
            methods=lambda run: (
                "An earlier cohort's platform factors were used." if run.settings.gene_factors else None
            ),
        ),
    ]
    immune_only: Annotated[
        bool,
        RunOption(
            "Give shares of the immune cells alone, and not of all cells.",
            "Immune cells only",
            False,
            header=lambda run: "yes" if run.settings.left_out else None,
            methods=_scaling,
        ),
    ]
    level: Annotated[
        Level | None,
        RunOption(
            "Sum cell types up to this level of the tree.",
            "Level of detail",
            header=lambda run: choice(run.settings.level, "level") or "Every type in the matrix",
            methods=lambda run: run.settings.level and f"Cell types were summed to the {run.settings.level} level.",
        ),
    ]
    permutations: Annotated[
        int | None,
        RunOption(
            "How many shuffled samples each fit is tested against, for fit_p; 0 skips the test.",
            "Shuffles",
            methods=lambda run: (
                f"Each fit was tested against {run.settings.permutations:,} shuffles of the sample's own values "
                f"(seed {run.settings.seed})."
                if run.settings.permutations
                else None
            ),
        ),
    ]
    seed: Annotated[int, Meaning("The same seed gives the same shuffles, and so the same fit_p.", "Random seed", 0)]
    samples: Annotated[Source | None, Meaning("A sample sheet.", "Sample sheet")]
    name: Annotated[str | None, Meaning("What the record calls this input. Default: its file or cohort.", "Run name")]
    threads: Threads


_WORDED = [meaning for meaning in declared(RunKeywords).values() if isinstance(meaning, RunOption)]


def header(run: Deconvolution) -> dict[str, str]:
    """What a reader must know of how a run was made, by heading."""
    lines = {option.label: option.header(run) for option in _WORDED}
    flagged = f"{run.fit['fit_flags'].ne('').sum():,} of {len(run.fit):,}"
    return (
        {"Matrix": run.basis_ref}
        | {label: text for label, text in lines.items() if text}
        | {"Flagged samples": flagged}
    )


def estimation_paragraph(run: Deconvolution, basis: Basis, software: str, samples: int | None = None) -> str:
    """For a manuscript. `samples` counts them all, where other cohorts were estimated in the same way."""
    made, (genes, types) = run.provenance, basis.values.shape
    version = f"version {made['version']}, " if made["version"] else ""
    sentences = [
        f"Cell proportions in {samples or int(run.proportions.notna().any(axis=1).sum()):,} samples were estimated "
        f"with {software}, using the basis matrix {made['basis']} ({version}{genes:,} genes × {types} cell types, "
        f"SHA-256 {made['basis_hash'][:12]}).",
        basis.citation and f"The matrix is from {basis.citation.rstrip('.')}.",
        *(option.methods(run) for option in _WORDED),
        PRIOR * bool(of_kind(run.notes, "usual_shares")),
    ]
    return " ".join(filter(None, sentences))
