"""A verb is declared once, on its typed function. Its command, route, job and words in the log all come from that."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import import_module
from operator import attrgetter
from os import PathLike
from types import ModuleType, SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from cellbasis.core.keywords import Meaning, spelt_out
from cellbasis.core.progress import Progress
from cellbasis.core.records import Findings

if TYPE_CHECKING:
    from cellbasis.core.results import Deconvolution
    from cellbasis.registry.store.database import Database

SUPPLIED = ("self", "cls", "call", "store", "progress", "record")
"""Parameters that a front end fills in, and does not ask for."""
Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


class StoreHandle:
    """What every verb needs of a store. `Store` is one of these, with the verbs attached."""

    database: "Database"
    progress: Progress
    before_recording: Callable[[Findings], None] | None = None
    """Sees findings before they go on record, and may refuse them."""
    reruns: "dict[int | str, dict[str, Deconvolution]] | None" = None
    """During a review: what has been estimated again, by run or cohort."""


def guarded(store: StoreHandle) -> StoreHandle:
    """The same store, which records nothing if samples are erased from now on. Take it before reading inputs."""
    handle = StoreHandle()
    handle.database, handle.progress = store.database.guarded(), store.progress
    handle.before_recording = store.before_recording
    return handle


@dataclass(frozen=True)
class Section:
    """A group of verbs, such as `store.runs`. One that needs another's verbs makes it: `Bases(self.store)`."""

    store: StoreHandle

    @property
    def database(self) -> "Database":
        return self.store.database


class Stored(str):
    """A name that is only looked up in the store, never taken for a path. In a type, it says that names will do."""


@dataclass(frozen=True)
class Parameter:
    """
    Attributes:
        kinds: The classes that one value may have.
        entries: The type of a mapping's values, if it takes a mapping.
        literals: The only values that its type allows. `meaning.choices` are those that the verb checks itself.
    """

    name: str
    meaning: Meaning
    default: Any
    kinds: frozenset[Any]
    is_list: bool
    entries: Any
    literals: tuple[str, ...]

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def is_file(self) -> bool:
        """Whether it takes a file, and no name of something in the store."""
        return PathLike in self.kinds and Stored not in self.kinds

    @property
    def scalar(self) -> type:
        """What is typed for one value."""
        is_text = bool(self.literals) or not self.kinds.isdisjoint({str, Stored, PathLike})
        return str if is_text else next((kind for kind in (bool, float, int) if kind in self.kinds), str)

    @property
    def is_switch(self) -> bool:
        return self.scalar is bool

    @property
    def is_text(self) -> bool:
        return self.scalar is str

    @property
    def choices(self) -> tuple[str, ...]:
        return self.literals or self.meaning.choices

    @property
    def label(self) -> str:
        return self.meaning.label or self.name.replace("_", " ").capitalize()


def parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Those that a user gives. Each is described by a `Meaning` in its type, or else under `Args` in the docstring."""
    given = {name: part for name, part in inspect.signature(function).parameters.items() if name not in SUPPLIED}
    # The result's type is left out, since it may be imported only when the function runs.
    annotated = SimpleNamespace(__annotations__={name: part.annotation for name, part in given.items()})
    hints = get_type_hints(annotated, inspect.unwrap(function).__globals__, include_extras=True)
    entries = re.findall(r"^    (\w[\w, ]*): (.*(?:\n {8}.*)*)", section(function, "Args"), re.MULTILINE)
    texts = {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}
    return {name: _parameter(name, hints[name], part.default, texts.get(name, "")) for name, part in given.items()}


def section(function: Callable[..., Any], title: str) -> str:
    """What stands under a heading of a docstring."""
    found = re.search(rf"^{title}:\n((?:    .*\n?)+)", inspect.getdoc(function) or "", re.MULTILINE)
    return found[1] if found else ""


def _parameter(name: str, hint: Any, default: Any, text: str) -> Parameter:
    meaning = get_args(hint)[-1] if get_origin(hint) is Annotated else Meaning("")
    members = list(_members(hint))
    items = [
        item for member in members if get_origin(member) in (Sequence, list) for item in _members(*get_args(member))
    ]
    mappings = [get_args(member)[1] for member in members if get_origin(member) in (Mapping, dict)]
    return Parameter(
        name,
        meaning if meaning.text else meaning.with_text(text),
        default,
        kinds=frozenset(get_origin(member) or member for member in (*members, *items)),
        is_list=bool(items),
        entries=mappings[0] if mappings and not items else None,
        literals=tuple(value for member in members if get_origin(member) is Literal for value in get_args(member)),
    )


def _members(hint: Any) -> Iterator[Any]:
    """The types that a union joins."""
    if get_origin(hint) is Annotated:
        yield from _members(get_args(hint)[0])
    elif get_origin(hint) in (Union, UnionType):
        for member in get_args(hint):
            yield from _members(member)
    else:
        yield hint


@dataclass(frozen=True)
class Topic:
    """What the verbs that share a first word act on, with the start of its routes and of its pages."""

    about: str
    noun: str = ""
    routes: str = ""
    pages: str = ""


TOPICS = {
    "dataset": Topic("Sorted-cell datasets.", "dataset", "/datasets", "datasets"),
    "cohort": Topic("Bulk cohorts.", "cohort", "/cohorts", "cohorts"),
    "basis": Topic("Build, update and choose basis matrices.", "matrix", "/bases", "matrices"),
    "runs": Topic("Find, trace and replay past results.", "run", "/runs", "runs"),
    "analysis": Topic("Label and retract recorded analyses.", "analysis", "/analyses", "analyses"),
    "types": Topic("The cell-type tree.", "cell type", "/cell-types", "cell-types"),
    "evaluate": Topic("Test matrices and methods against each other.", "evaluation", "/evaluations", "evaluations"),
    "atlas": Topic("Explore sorted cells: markers, modules, maps, trees."),
    "report": Topic("Write one self-contained HTML file, or its figures."),
    "token": Topic("Named tokens for the service.", "token"),
}


@dataclass(frozen=True)
class Declaration:
    """A verb. In its texts, `{topic}` is the section that has it, and `{routes}` and `{pages}` are that topic's.

    Attributes:
        words: Its command, such as "basis promote".
        path: Where Python has it, such as `store.basis.promote`.
        arguments: The parameters that its command takes by position. Default: those that are required.
        python_only: The parameters that no front end offers.
        get: The route that gives its answer at once, and records nothing. A space parts several.
        doing: Its job's title, where `{}` is the subject. A verb that has one is served by a POST.
        post: That route. Default: the topic's, the first parameter and the last word, as in `/bases/{ref}/promote`.
        did: What the log calls it, where `{}` is the topic's noun.
        logs: The same for any action that it logs under other words than its own.
        label: What the pages call it. Default: its last word and its subject.
        form: The page that offers it. Default: its subject's.
        page: Where its job leads, with fields of its result. Default: its subject's page. Empty stays at the form.
        tell: Makes a record with notes from a bare result, such as a bool, and the keywords that were given.
    """

    words: str
    function: Callable[..., Any] = lambda: None
    path: str = ""
    arguments: str | None = None
    python_only: str = ""
    is_command: bool = True
    get: str = ""
    doing: str = ""
    post: str = ""
    did: str = ""
    logs: Mapping[str, str] = field(default_factory=dict)
    label: str = ""
    form: str = ""
    page: str | None = None
    tell: Callable[..., Mapping[str, Any]] | None = None

    def __call__(self, function: Function) -> Function:
        """Declare a function as this verb."""
        whole: Any = spelt_out(function)
        whole.declaration = replace(self, function=whole)
        return whole  # type: ignore[no-any-return]

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        every = parameters(self.function)
        return {name: part for name, part in every.items() if name not in self.python_only.split()}

    @property
    def about(self) -> str:
        """The docstring, up to its first heading."""
        return (inspect.getdoc(self.function) or "").split("\n\nArgs:")[0].split("\n\nReturns:")[0]

    @property
    def topic(self) -> Topic:
        return TOPICS.get(self.words.split()[0], Topic(""))

    @property
    def action(self) -> str:
        return self.words.split()[-1]

    @property
    def gives(self) -> type:
        """The class of its result, if the signature names one that is loaded."""
        result = inspect.signature(self.function).return_annotation
        result = getattr(result, "__bound__", result)
        return result if isinstance(result, type) else object

    @property
    def needs_store(self) -> bool:
        store = inspect.signature(self.function).parameters.get("store")
        return self.path.startswith("store.") or bool(store and isinstance(store.annotation, type))

    @property
    def routes(self) -> list[tuple[str, str]]:
        """The method and address of each route that serves it."""
        post = self.post or (self.doing and f"{self.topic.routes}/{{{next(iter(self.parameters))}}}/{self.action}")
        return [(method, address) for method, text in (("POST", post), ("GET", self.get)) for address in text.split()]


verb = Declaration
"""As a decorator: `@verb("basis promote", doing="Promoting {}")`."""


def told(*notes: str, **record: Any) -> dict[str, Any]:
    """A record for `Declaration.tell` to give."""
    return {**record, "notes": list(notes)}


def find(path: str) -> Declaration:
    """The verb at a Python path. Only its own module is loaded, unless it is a store's."""
    root, *steps, name = path.split(".")
    if root == "store":
        owner = import_module("cellbasis.api.store").Store
        owner = owner.__annotations__[steps[0]] if steps else owner
    else:
        owner = import_module(".".join([root, *steps]))
    return _placed(getattr(owner, name).declaration, path)


@cache
def store_verbs() -> tuple[Declaration, ...]:
    store = import_module("cellbasis.api.store").Store
    sections = {f"store.{name}": kind for name, kind in store.__annotations__.items()}
    return tuple(found for path, owner in ({"store": store} | sections).items() for found in verbs_of(owner, path))


@cache
def every_verb() -> tuple[Declaration, ...]:
    package = import_module("cellbasis")
    members = [getattr(package, name) for name in package.__all__]
    modules = {
        inspect.getmodule(member) for member in members if inspect.isfunction(member) or inspect.ismodule(member)
    }
    functions = [found for module in modules if module for found in verbs_of(module, module.__name__)]
    return (*sorted(functions, key=attrgetter("path")), *store_verbs())


def verbs_of(owner: type | ModuleType, path: str) -> Iterator[Declaration]:
    """A class's own verbs before those that it inherits; or the verbs that a module defines."""
    for name in dict.fromkeys(name for base in getattr(owner, "__mro__", [owner]) for name in vars(base)):
        member: Any = getattr(owner, name, None)
        if hasattr(member, "declaration") and (isinstance(owner, type) or member.__module__ == path):
            yield _placed(member.declaration, f"{path}.{name}")


def _placed(declared: Declaration, path: str) -> Declaration:
    """A verb that several sections inherit takes the words and the routes of one."""
    words = declared.words.format(topic=path.split(".")[1])
    topic = replace(declared, words=words).topic

    def filled(text: str) -> str:
        return (
            text.replace("{topic}", words.split()[0]).replace("{routes}", topic.routes).replace("{pages}", topic.pages)
        )

    logs = {**declared.logs, words: declared.did}
    return replace(
        declared,
        path=path,
        words=words,
        logs={filled(action): deed.format(topic.noun) for action, deed in logs.items() if deed},
        get=filled(declared.get),
        post=filled(declared.post),
        form=filled(declared.form),
        page=declared.page and filled(declared.page),
    )


@dataclass(frozen=True)
class Call(Generic[Result]):
    """A verb with what a user gave it. It holds nothing open, so it can go to another process."""

    path: str
    given: Mapping[str, Any]

    def __call__(self, store: StoreHandle | None, progress: Progress | None = None, **changes: Any) -> Result:
        declared, given = find(self.path), {**self.given, **changes}
        taken = inspect.signature(declared.function).parameters
        supplied = {"store": store, "progress": progress or (store and store.progress)}
        supplied = {name: value for name, value in supplied.items() if name in taken and (value or name == "store")}
        root, _, below = self.path.partition(".")
        function = attrgetter(below)(store) if root == "store" else declared.function
        result = function(**given, **supplied)
        return declared.tell(result, **given) if declared.tell else result  # type: ignore[return-value]
