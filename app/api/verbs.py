"""A verb is declared once, on its typed function. Its command, route, job and words in the log all come from that."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import import_module
from operator import attrgetter
from types import ModuleType
from typing import Any, Generic, TypeVar

from cellbasis.api.handle import StoreHandle
from cellbasis.api.parameters import Parameter, parameters
from cellbasis.core.keywords import spelt_out
from cellbasis.core.progress import Progress

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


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
