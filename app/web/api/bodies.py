"""What requests may say. A file is named only by an upload's id, and any other name only means what the store holds."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from fastapi import Path as InPath
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, create_model

from cellbasis.api.inputs import Stored
from cellbasis.core.keywords import Meaning, declared
from cellbasis.ingest.options import ReadKeywords
from cellbasis.web.uploads.dropped import require_one_input, sheet_among
from cellbasis.web.uploads.folder import Uploads


class _UploadId(str):
    """What `arguments` turns into a path."""


def one_of(choices: Any) -> Any:
    """For the description alone: the verb's own refusal names the choices."""
    return Field(json_schema_extra={"enum": list(choices)})


Text = Annotated[str, StringConstraints(max_length=2000)]
Name = Annotated[str, StringConstraints(min_length=1, max_length=300), AfterValidator(Stored)]
Number = Annotated[int, InPath(ge=1, lt=2**31)]
RunId = Annotated[int, Field(ge=1, lt=2**31)]
File = Annotated[
    str, StringConstraints(pattern="^[0-9a-f]{32}$"), AfterValidator(_UploadId), Field(description="An upload's id.")
]
Files = Annotated[
    File | Annotated[list[File], Field(min_length=1, max_length=20_000)],
    Field(description="An upload's id; or several, of a quantifier's file for each sample, or with the sample sheet."),
]
Labels = Annotated[dict[Text, Text], Field(description="A cell type for each label; `-` sets one aside.")]
Parameters = dict[Text, bool | int | float | Text | dict[Text, float] | None]
TableFormat = Literal["csv", "xlsx", "tsv", "json", "parquet"]
FigureFormat = Literal["svg", "png", "pdf"]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True)

    def arguments(self, uploads: Uploads) -> dict[str, Any]:
        """Keywords for the Python API, with each upload's path in place of its id."""
        given = {name: value for name, value in self if value is not None}
        given |= {name: uploads.path(value) for name, value in given.items() if isinstance(value, _UploadId)}
        if isinstance(given.get("data"), list):
            files = [uploads.path(upload) for upload in given["data"]]
            if sheet := sheet_among(files):
                files.remove(sheet)
                given.setdefault("samples", sheet)
            require_one_input(files)
            given["data"] = uploads.gathered(files)
        return given


def body_of(group: Any, without: Sequence[str] = ()) -> Any:
    """A body with a field for each option of a group from `core.keywords`, to derive others from."""
    fields: dict[str, Any] = {
        name: (_sent_as(kind, meaning), Field(meaning.default, description=meaning.text))
        for name, (kind, meaning) in declared(group).items()
        if name not in without
    }
    return create_model(f"{group.__name__}Body", __base__=Body, **fields)


def _sent_as(kind: Any, meaning: Meaning) -> Any:
    kind = meaning.typed_as or kind
    kinds = {kind, *get_args(kind)}
    if meaning.is_file:
        return File | None
    if is_list(kind, meaning):
        return tuple[Text, ...] | None
    if meaning.choices:
        return Annotated[Text, one_of(meaning.choices)] | None
    if str in kinds:
        return Name | None
    if int in kinds:
        return Annotated[int, Field(ge=0, lt=2**63)] | None
    return kind


def is_list(kind: Any, meaning: Meaning) -> bool:
    kind = meaning.typed_as or kind
    return not {kind, *get_args(kind)}.isdisjoint({Sequence[str], list[str]})


ReadBody = body_of(ReadKeywords)


class ReasonBody(Body):
    reason: Annotated[Text, Field(description="Why, for the log.")] = ""


class RenameBody(Body):
    new: Name
