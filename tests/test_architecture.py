"""Rules of the house that no single module can check."""

import ast
import graphlib
import re

import grimp
import pytest

from support import ROOT

FOLDERS = ("app", "analysis", "core", "deconv", "ingest", "registry")
SOURCES = {
    path.relative_to(ROOT).as_posix(): ast.parse(path.read_text(encoding="utf-8"))
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
}
SHELL_WORDING = re.compile(r"(?<![\w(-])--[a-z]{2}|`cellbasis [a-z]")
# Other tools' options, which users see in those tools.
FOREIGN_FLAGS = re.compile(r"--additional-attr")


def texts(tree):
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    declared_flags = {node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "flag"}
    exempt = docstrings | declared_flags
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in exempt)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_only_the_command_line_speaks_of_flags_and_commands():
    found = [
        (name, text)
        for name, tree in SOURCES.items()
        if not name.startswith("app/cli/")
        for text in texts(tree)
        if SHELL_WORDING.search(FOREIGN_FLAGS.sub("", text))
    ]
    assert found == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph("cellbasis", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(imports) > len(SOURCES) / 2
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as circle:
        pytest.fail(" -> ".join(circle.args[1]))
