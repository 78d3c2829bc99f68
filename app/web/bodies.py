"""What requests may say. A file is named only by an upload's id, and any other name only means what the store holds."""

from typing import Annotated, Any, Literal, Self

from fastapi import Depends, Query
from fastapi import Path as InPath
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator
from pydantic_core import PydanticCustomError

from cellbasis.api.inputs import Stored
from cellbasis.core.options import BUILT_IN, Level, Log, Unit
from cellbasis.deconv.protocols import PROTOCOLS
from cellbasis.deconv.solvers import METHODS
from cellbasis.registry.builders import BUILDERS
from cellbasis.web.uploads import Uploads


class _UploadId(str):
    """What `arguments` turns into a path."""


def _one_of(choices: Any) -> Any:
    return Field(json_schema_extra={"enum": list(choices)})


Text = Annotated[str, StringConstraints(max_length=2000)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=300), AfterValidator(Stored)]
Number = Annotated[int, InPath(ge=1, lt=2**31)]
File = Annotated[
    str, StringConstraints(pattern="^[0-9a-f]{32}$"), AfterValidator(_UploadId), Field(description="An upload's id.")
]
Files = Annotated[
    File | Annotated[list[File], Field(min_length=1, max_length=20_000)],
    Field(description="An upload's id; or several, of a quantifier's file for each sample."),
]
Labels = Annotated[dict[Text, Text], Field(description="A cell type for each label; `-` sets one aside.")]
Parameters = dict[Text, bool | int | float | Text | dict[Text, float] | None]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True)

    def arguments(self, uploads: Uploads) -> dict[str, Any]:
        """Keywords for the Python API, with each upload's path in place of its id."""
        given = {name: value for name, value in self if value is not None}
        for name, value in given.items():
            ids = value if isinstance(value, list) else [value]
            if ids and isinstance(ids[0], _UploadId):
                given[name] = uploads.path(ids)
        return given


class Reading(Body):
    unit: Unit | None = None
    log: Log | None = None
    annotation: File | None = None
    exact_genes: bool = False
    gene_table: File | None = None
    sum_by: tuple[Text, ...] = ()


class Inspection(Reading):
    data: Files
    basis: Name = BUILT_IN


class NewRun(Reading):
    data: Files | None = None
    cohort: Name | None = None
    basis: Name = BUILT_IN
    method: Annotated[Text, _one_of(METHODS)] | None = None
    protocol: Annotated[Text, _one_of(PROTOCOLS)] | None = None
    target: File | None = None
    level: Level | None = None
    permutations: Annotated[int, Field(ge=0)] | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    adapt: bool = False
    factors_from: Annotated[int, Field(ge=1)] | None = None
    samples: File | None = None
    name: Name | None = None

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.data is None) == (self.cohort is None):
            raise PydanticCustomError("input", "Give either a file or a stored cohort")
        return self


class NewDataset(Reading):
    data: Files
    name: Name
    samples: File | None = None
    labels: Labels | None = None
    platform: Text | None = None


class NewCohort(NewDataset):
    measured: File | None = None


class Reason(Body):
    reason: Text = ""


class Relabelling(Reason):
    labels: Labels | None = None
    cell_types: Annotated[dict[Text, Text], Field(description="A cell type for each sample.")] | None = None
    samples: File | None = None


class Extension(Body):
    datasets: Annotated[list[Name], Field(description="None selects all, later ones included.")] = []
    cell_types: list[Text] = []
    parameters: Parameters = {}


class Recipe(Extension):
    name: Name
    builder: Annotated[Text, _one_of(BUILDERS)] = "immunostates"
    exclude: list[Name] = []
    platforms: list[Text] = []
    batch: Text | None = None
    genes_from: Name | None = None


class Calibration(Body):
    cohort: Name | None = None
    datasets: list[Name] = []
    matched: Name | None = None
    parameters: Parameters = {}


class Import(Body):
    source: File
    name: Name
    unit: Unit | None = None
    protocol: Annotated[Text, _one_of(PROTOCOLS)] | None = None
    target: File | None = None
    labels: Labels | None = None


class Promotion(Reason):
    alias: Name | None = None
    force: Annotated[bool, Field(description="Promote it even if it is less accurate.")] = False


class Impact(Body):
    basis: Annotated[Name | None, Field(description="By default, what the run's matrix's name means today.")] = None
    group: Annotated[Text | None, Field(description="A two-group column of the sample sheet.")] = None
    samples: File | None = None


class Trace(Body):
    table: File


async def _filters(
    cohort: Text = "",
    sample: Text = "",
    basis: Annotated[Text, Query(description="A name, for all its versions, or name@3.")] = "",
    method: Text = "",
    since: Annotated[Text, Query(description="A date such as 2026-03-31, in UTC.")] = "",
    until: Text = "",
) -> dict[str, str]:
    return filled(cohort=cohort, sample=sample, basis=basis, method=method, since=since, until=until)


def filled(**fields: str) -> dict[str, str]:
    """A search form sends its blank fields too."""
    return {name: text.strip() for name, text in fields.items() if text.strip()}


Filters = Annotated[dict[str, str], Depends(_filters)]
TableFormat = Literal["csv", "xlsx", "tsv", "json", "parquet"]
FigureFormat = Literal["svg", "png"]
