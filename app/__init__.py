"""Versioned basis matrices and immune-cell deconvolution.

`deconvolve` works on tables and files alone; `Store` is the handle on a lab's database.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cellbasis.analysis.evaluation.versions import VersionComparison as VersionComparison
    from cellbasis.analysis.studies.result import Analysis as Analysis
    from cellbasis.api import atlas as atlas
    from cellbasis.api import evaluate as evaluate
    from cellbasis.api.data.cohorts import CohortChange as CohortChange
    from cellbasis.api.data.cohorts import CohortDetails as CohortDetails
    from cellbasis.api.data.datasets import DatasetChange as DatasetChange
    from cellbasis.api.data.datasets import DatasetDetails as DatasetDetails
    from cellbasis.api.data.maintenance import Change as Change
    from cellbasis.api.data.upkeep import Erasure as Erasure
    from cellbasis.api.data.upkeep import Imported as Imported
    from cellbasis.api.deconvolution import deconvolve as deconvolve
    from cellbasis.api.deconvolution import estimate as estimate
    from cellbasis.api.drawing import figures as figures
    from cellbasis.api.files import fetch as fetch
    from cellbasis.api.files import geo as geo
    from cellbasis.api.files import inspect as inspect
    from cellbasis.api.history.replay import replay as replay
    from cellbasis.api.history.runs import RunDescription as RunDescription
    from cellbasis.api.reports import Report as Report
    from cellbasis.api.store import Store as Store
    from cellbasis.api.studies.downstream import compare as compare
    from cellbasis.api.studies.downstream import comparison as comparison
    from cellbasis.api.studies.downstream import correct as correct
    from cellbasis.api.studies.downstream import differential as differential
    from cellbasis.api.studies.meta import meta as meta
    from cellbasis.api.versions.calibrate import CalibratedMatrix as CalibratedMatrix
    from cellbasis.api.versions.calibrate import calibrate as calibrate
    from cellbasis.api.versions.calibrate import merges as merges
    from cellbasis.api.versions.making import CalibratedVersion as CalibratedVersion
    from cellbasis.api.versions.making import NewVersion as NewVersion
    from cellbasis.core.basis import Basis as Basis
    from cellbasis.core.basis import BasisDescription as BasisDescription
    from cellbasis.core.basis import NamedBasis as NamedBasis
    from cellbasis.core.errors import CellbasisError as CellbasisError
    from cellbasis.core.errors import ConflictError as ConflictError
    from cellbasis.core.errors import DownloadError as DownloadError
    from cellbasis.core.errors import InputError as InputError
    from cellbasis.core.errors import NotFoundError as NotFoundError
    from cellbasis.core.errors import StoreError as StoreError
    from cellbasis.core.expression import Cohort as Cohort
    from cellbasis.core.expression import Expression as Expression
    from cellbasis.core.expression import Measured as Measured
    from cellbasis.core.messages import Option as Option
    from cellbasis.core.messages import Verb as Verb
    from cellbasis.core.records import Findings as Findings
    from cellbasis.core.results import Deconvolution as Deconvolution
    from cellbasis.core.results import Settings as Settings
    from cellbasis.ingest.fetch.geo_series import GeoSeries as GeoSeries
    from cellbasis.ingest.reading.inspection import TableReport as TableReport
    from cellbasis.ingest.sheets.labels import UnknownLabelsError as UnknownLabelsError
    from cellbasis.registry.data.gene_lookup import UnknownGeneError as UnknownGeneError
    from cellbasis.registry.data.importing.conflicts import ImportConflictError as ImportConflictError
    from cellbasis.registry.runs.queries import SearchChoices as SearchChoices
    from cellbasis.registry.runs.replay import Replay as Replay
    from cellbasis.registry.versions.descriptions import VersionDescription as VersionDescription
    from cellbasis.registry.versions.promotion import Promotion as Promotion
    from cellbasis.registry.versions.promotion import RegressionError as RegressionError

# Names load on first use, so that the command line starts without pandas.
_HOMES = {
    "deconvolve": "api.deconvolution",
    "estimate": "api.deconvolution",
    "inspect": "api.files",
    "figures": "api.drawing",
    "compare": "api.studies.downstream",
    "comparison": "api.studies.downstream",
    "meta": "api.studies.meta",
    "differential": "api.studies.downstream",
    "correct": "api.studies.downstream",
    "replay": "api.history.replay",
    "calibrate": "api.versions.calibrate",
    "merges": "api.versions.calibrate",
    "fetch": "api.files",
    "geo": "api.files",
    "Store": "api.store",
    "atlas": "api",
    "evaluate": "api",
    "Deconvolution": "core.results",
    "Settings": "core.results",
    "Findings": "core.records",
    "Analysis": "analysis.studies.result",
    "Report": "api.reports",
    "Basis": "core.basis",
    "NamedBasis": "core.basis",
    "Expression": "core.expression",
    "Cohort": "core.expression",
    "Measured": "core.expression",
    "RunDescription": "api.history.runs",
    "Replay": "registry.runs.replay",
    "SearchChoices": "registry.runs.queries",
    "NewVersion": "api.versions.making",
    "CalibratedVersion": "api.versions.making",
    "CalibratedMatrix": "api.versions.calibrate",
    "VersionDescription": "registry.versions.descriptions",
    "BasisDescription": "core.basis",
    "VersionComparison": "analysis.evaluation.versions",
    "Promotion": "registry.versions.promotion",
    "DatasetChange": "api.data.datasets",
    "DatasetDetails": "api.data.datasets",
    "CohortChange": "api.data.cohorts",
    "CohortDetails": "api.data.cohorts",
    "Option": "core.messages",
    "Verb": "core.messages",
    "CellbasisError": "core.errors",
    "InputError": "core.errors",
    "NotFoundError": "core.errors",
    "ConflictError": "core.errors",
    "StoreError": "core.errors",
    "DownloadError": "core.errors",
    "RegressionError": "registry.versions.promotion",
    "TableReport": "ingest.reading.inspection",
    "Erasure": "api.data.upkeep",
    "Imported": "api.data.upkeep",
    "Change": "api.data.maintenance",
    "ImportConflictError": "registry.data.importing.conflicts",
    "UnknownGeneError": "registry.data.gene_lookup",
    "UnknownLabelsError": "ingest.sheets.labels",
    "GeoSeries": "ingest.fetch.geo_series",
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'cellbasis' has no attribute {name!r}")
        if _HOMES[name] == "api":
            return import_module(f"cellbasis.api.{name}")
        return getattr(import_module(f"cellbasis.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
