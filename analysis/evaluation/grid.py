"""Run every matrix with every method and protocol on every cohort. A run that fails is reported, not fatal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort
from cellbasis.core.messages import InputError, Message, Note, Weight
from cellbasis.core.progress import Progress, silent
from cellbasis.core.records import Findings
from cellbasis.core.results import Deconvolution, Settings
from cellbasis.deconv.runner import run
from cellbasis.deconv.settings import completed

SETUP = ["basis", "method", "protocol"]
KEYS = [*SETUP, "cohort"]


@dataclass(frozen=True, eq=False)
class Trial:
    """One run of the grid."""

    basis: str
    method: str
    protocol: str
    cohort: str
    result: Deconvolution

    @property
    def key(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in KEYS}


@dataclass(frozen=True, eq=False)
class Grid:
    """What to evaluate.

    Attributes:
        bases: Matrices by name, with their genes named as the cohorts' are.
        methods, protocols: Empty for each matrix's own.
        adapt: Whether the weighted method learns platform factors from each cohort.
    """

    bases: Mapping[str, Basis]
    cohorts: Mapping[str, Cohort]
    methods: Sequence[str] = ()
    protocols: Sequence[str] = ()
    tree: CellTypeTree = field(default_factory=CellTypeTree.builtin)
    seed: int = 0
    threads: int | None = None
    progress: Progress = silent
    adapt: bool = False

    def run(self, permutations: int = 0) -> tuple[list[Trial], list[dict[str, str]]]:
        """The runs that finished, and the key and `reason` of each that did not."""
        if not self.cohorts or not self.bases:
            raise InputError("An evaluation needs a matrix and a cohort. Name at least one of each.")
        methods, protocols = (dict.fromkeys(names) or (None,) for names in (self.methods, self.protocols))
        # Settings are checked first, since a mistyped method is no fault of one run.
        setups = [
            (name, completed(Settings(method, protocol, permutations, self.seed), basis))
            for (name, basis), method, protocol in product(self.bases.items(), methods, protocols)
        ]
        trials, skipped = [], []
        for done, (cohort, (name, settings)) in enumerate(product(self.cohorts, setups), start=1):
            key = dict(zip(KEYS, (name, str(settings.method), str(settings.protocol), cohort), strict=True))
            settings = replace(settings, adapt=self.adapt and settings.method == "weighted")
            try:
                result = run(self.cohorts[cohort].expression, self.bases[name], settings, threads=self.threads)
                trials.append(Trial(**key, result=result))
            except InputError as error:
                skipped.append(key | {"reason": error.message})
            self.progress("Evaluating", done, len(setups) * len(self.cohorts))
        require_any(trials, skipped)
        return trials, skipped


def require_any(trials: Sequence[object], skipped: list[dict[str, str]]) -> None:
    if not trials:
        first = skipped[0]
        raise InputError(f"Nothing could be evaluated. {first['basis']} on {first['cohort']}: ", first["reason"])


def fits(trials: Sequence[Trial]) -> pd.DataFrame:
    """A row for each trial and sample that was fitted, with `fit_r` and `fit_p`."""
    parts = [trial.result.fit[["fit_r", "fit_p"]].reset_index().assign(**trial.key) for trial in trials]
    return pd.concat(parts, ignore_index=True).dropna(subset="fit_r")[[*KEYS, "sample", "fit_r", "fit_p"]]


def report(kind: str, tables: dict[str, pd.DataFrame], skipped: list[dict[str, str]], notes: Sequence[str]) -> Findings:
    """The findings, with a table and notes on the trials that did not run."""
    if not skipped:
        return Findings(kind, tables, tuple(notes))
    methods: dict[tuple[str, str, str], dict[str, None]] = {}
    for row in skipped:
        methods.setdefault((row["basis"], row["cohort"], row["reason"]), {})[row["method"]] = None
    text = "Skipped {basis} on {cohort} ({methods:7}). {reason}"
    reasons = [
        Note("skipped", text, Weight.WARNING, basis=basis, cohort=cohort, methods=list(names), reason=reason)
        for (basis, cohort, reason), names in methods.items()
    ]
    table = pd.DataFrame([row | {"reason": facts(row["reason"])} for row in skipped])
    return Findings(kind, tables | {"skipped": table}, (*notes, *reasons))


def facts(text: str) -> str:
    """The sentences before the first cure, which are what can be stored."""
    if not (isinstance(text, Message) and text.cures):
        return str.__str__(text)
    lead = "".join(map(str, text.parts[: text.parts.index(text.cures[0])]))
    return "".join(lead.rpartition(". ")[:2]).strip()
