"""The data that claims are tested on, and what a test gives."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from cellbasis.api.inputs import as_cohort, read_named_matrix
from cellbasis.core.basis import Basis
from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.expression import Cohort
from cellbasis.core.records import Findings
from cellbasis.report.figures import figures

TREE = CellTypeTree.builtin()
S13 = "monaco_s13_rnaseq"
SEQUENCED = ("finotello_gse107572", "hoek_gse64655", "newman_gse127813")
ARRAYED = ("newman_gse65133", "sdy420")
READ_OPTIONS = {
    "TPM": {"unit": "tpm", "log": "none"},
    "counts": {"unit": "counts", "log": "none"},
    "linear intensity": {"unit": "intensity", "log": "none"},
    "log2 intensity": {"unit": "intensity", "log": "2"},
    "log10 intensity": {"unit": "intensity", "log": "10"},
}


@dataclass(frozen=True)
class Claim:
    text: str
    paper: str
    ours: str
    test: str
    holds: bool


@dataclass
class Data:
    """A data folder, and the figures that have been drawn from it."""

    folder: Path
    image_folder: Path
    images: dict[str, str] = field(default_factory=dict)
    _cohorts: dict[str, Cohort] = field(default_factory=dict)

    def cohort(self, name: str) -> Cohort:
        if name not in self._cohorts:
            home = self.folder / "cohorts" / name
            about = json.loads((home / "about.json").read_text(encoding="utf-8"))
            unit, platform = (about[part].split(" (")[0] for part in ("unit", "platform"))
            files = {part: path for part in ("measured", "samples") if (path := home / f"{part}.tsv").exists()}
            cohort = as_cohort(home / "expression.tsv.gz", **files, **READ_OPTIONS[unit])
            platform = "RNA-seq" if "RNA-seq" in platform else platform
            self._cohorts[name] = replace(cohort, expression=replace(cohort.expression, platform=platform))
        return self._cohorts[name]

    def cohorts(self, *names: str) -> dict[str, Cohort]:
        return {name: self.cohort(name) for name in names}

    def matrix(self, name: str, unit: str, protocol: str = "standard", target: str | None = None) -> Basis:
        home = self.folder / "signatures"
        quantiles = target and home / target
        return read_named_matrix(home / f"{name}.tsv", None, unit=unit, protocol=protocol, target=quantiles).basis

    def draw(self, findings: Findings, figure: str, name: str, caption: str) -> None:
        self.image_folder.mkdir(exist_ok=True)
        figures(findings)[figure].savefig(self.image_folder / f"papers-{name}.png", dpi=80)
        self.images[f"papers-{name}.png"] = caption


def listed(values: "pd.Series | Mapping[str, float]", form: str = ".2f") -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())
