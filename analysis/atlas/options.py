"""The atlas's options."""

from typing import Annotated, Literal, TypedDict

from cellbasis.core.keywords import Meaning

Scale = Literal["tpm", "tpm_tmm"]
AtlasSets = Literal["modules", "coexpression", "markers"]

FOLD_CHANGE = "A marker's log2 fold change is above this."
MAX_Q = "The highest false discovery rate."


class MarkerKeywords(TypedDict, total=False):
    scale: Annotated[Scale, Meaning("Test TPM, or TPM scaled by TMM.", "Scale", "tpm")]
    min_log2_fold_change: Annotated[float, Meaning(FOLD_CHANGE, "Fold change", 2.0)]
    max_q: Annotated[float, Meaning(MAX_Q, "False discovery rate", 0.05)]


class CutKeywords(TypedDict, total=False):
    min_size: Annotated[int, Meaning("The fewest genes in a module.", "Smallest module", 20)]
    deep_split: Annotated[int, Meaning("From 0 to 4; higher gives more and smaller modules.", "Splitting", 1)]


class ModuleKeywords(CutKeywords, total=False):
    min_log2_fold_change: Annotated[float, Meaning(FOLD_CHANGE, "Fold change", 4.0)]
    max_q: Annotated[float, Meaning(MAX_Q, "False discovery rate", 0.005)]


class NetworkKeywords(CutKeywords, total=False):
    power: Annotated[int, Meaning("Correlations are raised to this power.", "Power", 6)]


class HousekeepingKeywords(TypedDict, total=False):
    min_mean: Annotated[float, Meaning("The mean of log2(TPM_TMM + 1) is above this.", "Lowest mean", 5.0)]
    max_sd: Annotated[float, Meaning("Its standard deviation is below this.", "Highest spread", 1.0)]
