"""A run's methods paragraph, ready for a manuscript."""

from collections.abc import Mapping, Sequence
from typing import Any

from cellbasis.core.basis import Basis
from cellbasis.core.results import Deconvolution

SOLVERS = {
    "lm": "ordinary least squares",
    "nnls": "non-negative least squares",
    "qp": "least squares with non-negative coefficients that sum to one",
    "rlm": "robust regression (Huber loss)",
    "svr": "linear ν-support vector regression (ν = 0.25, 0.5 and 0.75, keeping the best fit)",
    "pert": "PERT (Qiao et al. 2012)",
    "weighted": "a robust fit that weights each gene by its variation in the reference",
}
PROTOCOLS = {
    "standard": "",
    "vallania": " after quantile normalisation of the cohort, following Vallania et al. 2018",
    "abis": ", following Monaco et al. 2019",
}
FIRST_BLOOD_STUDIES = (
    "cellbasis, built from the sorted cells of Abbas et al. 2005, Novershtern et al. 2011, Mabbott et al. 2013, "
    "the FANTOM Consortium 2014, Linsley et al. 2014, Hoek et al. 2015, Ranzani et al. 2015, Corces et al. 2016, "
    "Zheng et al. 2017, Schmiedel et al. 2018, Choi et al. 2019, Monaco et al. 2019, Dill-McFarland et al. 2022 and "
    "the BLUEPRINT consortium (Nadel et al. 2021)"
)
CITATIONS = {"cellbasis, built from the sorted-cell studies that NOTICE.md lists": FIRST_BLOOD_STUDIES}
"""Stores hold release 0.1.0's `blood` for good, and its own citation names no study."""


def methods_paragraph(
    record: Mapping[str, Any], result: Deconvolution, basis: Basis, analyses: Sequence[str] = ()
) -> str:
    """`record` is the run's row of the `runs` view, and `analyses` say what has been done with its estimates."""
    return " ".join([estimation_paragraph(result, basis, record["software"]), *analyses])


def estimation_paragraph(result: Deconvolution, basis: Basis, software: str, samples: int | None = None) -> str:
    """`samples` counts them all, where other cohorts were estimated in the same way."""
    settings, made, (genes, types) = result.settings, result.provenance, basis.values.shape
    version = f"version {made['version']}, " if made["version"] else ""
    method, protocol = str(settings.method), str(settings.protocol)
    sentences = [
        f"Cell proportions in {samples or len(result.fit):,} samples were estimated with {software}, "
        f"using the basis matrix {made['basis']} ({version}{genes:,} genes × {types} cell types, "
        f"SHA-256 {made['basis_hash'][:12]}).",
        basis.citation and f"The matrix is from {CITATIONS.get(basis.citation, basis.citation).rstrip('.')}.",
        f"Samples were fitted by {SOLVERS.get(method, method)} under the {protocol} protocol{PROTOCOLS[protocol]}.",
        result.gene_factors and settings.adapt and "Per-gene platform factors were learnt from the cohort.",
        settings.gene_factors and "Per-gene platform factors from an earlier cohort were applied.",
        "Estimates are absolute fractions, which need not sum to one."
        if result.absolute
        else "Negative estimates were set to zero, and each sample's estimates were rescaled to sum to one.",
        settings.level and f"Cell types were summed to the {settings.level} level.",
        settings.permutations
        and f"The fit was tested against {settings.permutations:,} random mixtures (seed {settings.seed}).",
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)
