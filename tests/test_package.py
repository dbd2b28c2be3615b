"""The package's shape, as docs/architecture.md describes it."""

import ast
import graphlib
import inspect
import json
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import resolve_name
from operator import attrgetter
from pathlib import Path

import pytest

import wmlib
from experiments.report import api

PACKAGE = Path(wmlib.__file__).parent
ROOT = PACKAGE.parent
LAYERS = ["core", "placement", "schemes", "evaluation", "display", "cli"]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in sorted(PACKAGE.rglob("*.py"))}
PUBLIC_PACKAGES = [
    name for name, path in FILES.items() if path.stem == "__init__" and not re.search(r"\._|\.cli", name)
]


def imported(source, package):
    """Every wmlib module that some source imports: in any form, lazily, or only for a type checker."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            children = (f"{parent}.{alias.name}" for alias in node.names)
            names |= {child if child in FILES else parent for child in children}
    return names & FILES.keys()


IMPORTS = {
    name: imported(path.read_text(), module_name(path.parent / "__init__.py")) for name, path in FILES.items()
}


def layer(name):
    top = name.split(".")[1:2]
    return LAYERS.index(top[0]) if top and top[0] in LAYERS else 0


def test_every_form_of_import_is_seen():
    source = """
import os, wmlib.display.text
lazy from wmlib import keys
from ..evaluation import harness
def later():
    from wmlib.stats import Null
"""
    expected = {"wmlib.display.text", "wmlib.keys", "wmlib.evaluation.harness", "wmlib.stats"}
    assert imported(source, "wmlib.schemes") == expected


def test_the_root_has_at_most_ten_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 10


def test_imports_point_one_way():
    upwards = [(name, other) for name in FILES for other in IMPORTS[name] if layer(other) > layer(name)]
    assert [pair for pair in upwards if pair[0] != "wmlib"] == []


def test_there_is_no_import_cycle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(FILES)  # a cycle is an error


def test_no_class_is_more_than_four_deep():
    depths = {}
    for name in FILES:
        for value in list(vars(import_module(name)).values()):
            if isinstance(value, type) and value.__module__ == name:
                depths[value] = sum(base.__module__.startswith("wmlib") for base in value.__mro__)
    assert depths[wmlib.MessageScheme] == 3
    assert [cls for cls, depth in depths.items() if depth > 4] == []


@pytest.mark.parametrize("name", PUBLIC_PACKAGES)
def test_every_public_name_loads_and_is_described(name):
    package = import_module(name)
    for public in package.__all__:
        value = getattr(package, public)
        assert inspect.ismodule(value) == (f"{name}.{public}" in FILES), f"{public} hides a module"
        if inspect.isfunction(value) or inspect.isclass(value):
            assert value.__doc__, public


def test_importing_wmlib_loads_no_torch_and_yet_reaches_every_package():
    code = """
import sys, wmlib
assert "torch" not in sys.modules
wmlib.display.show_tokens, wmlib.evaluation.compare, wmlib.evaluation.study.analyse, wmlib.placement.train
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_every_name_that_a_release_documented_is_where_it_was():
    released = json.loads((Path(__file__).parent / "released-api.json").read_text())
    for module, names in released.items():
        for name in names:
            assert attrgetter(name)(import_module(module)) is not None


def test_the_lessons_import_only_public_names():
    for lesson in (ROOT / "notebooks").glob("*.ipynb"):
        cells = json.loads(lesson.read_text())["cells"]
        source = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("wmlib"):
                public = getattr(import_module(node.module), "__all__", [])
                names = {
                    alias.name for alias in node.names if f"{node.module}.{alias.name}" not in api.PACKAGES
                }
                assert names <= set(public), (lesson.name, node.module)
