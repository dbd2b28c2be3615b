"""The API reference, from the signatures and docstrings in the source."""

import ast
import re
from collections.abc import Iterator
from functools import cache

import nbformat

import wmlib
from experiments.store import ROOT
from wmlib.schemes.catalogue import SCHEMES

MODULES = {
    "Marking and detecting": "schemes.catalogue schemes.base schemes.zero_bit schemes.search schemes.processor "
    "results models sampling corpora records",
    "Messages and rewriting": "schemes.multibit.base schemes.multibit.embedding schemes.rewriting.base",
    "Building a scheme": "keys stats writer placement.carriers placement.hidden placement.rules "
    "placement.induction",
    "Training a placement": "placement.mdp placement.replay placement.features placement.policy placement.reward "
    "placement.ppo placement.training placement.recipes",
    "Measuring": "evaluation.harness evaluation.summary evaluation.metrics evaluation.attacks evaluation.rewriting "
    "evaluation.judge evaluation.quality evaluation.networks evaluation.downstream evaluation.tuning "
    "evaluation.placements",
    "Human studies": "evaluation.study.design evaluation.study.collection evaluation.study.analysis "
    "evaluation.study.planning evaluation.study.correlation",
    "In a notebook": "display.text display.plots display.ratings display.widgets display.form display.exercises "
    "display.style",
}
Definition = ast.FunctionDef | ast.ClassDef


@cache
def public_names() -> set[str]:
    """The names that the manual or the lessons use. The others are wmlib's own business, and may change."""
    pages = [path.read_text() for path in ROOT.glob("docs/*.md") if path.stem != "api"]
    code = [span for page in pages for span in re.findall("`+([^`]+)`+", page)]
    cells = [cell for path in ROOT.glob("notebooks/*.ipynb") for cell in nbformat.read(path, 4).cells]
    code += [cell.source for cell in cells if cell.cell_type == "code"]
    return {name.replace("-", "_") for name in [*re.findall(r"\w+", " ".join(code)), *SCHEMES]} | {
        *wmlib.__all__
    }


def summary(node: Definition | ast.Module) -> str:
    """A docstring's first paragraph."""
    return " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())


def call(node: Definition) -> str:
    """How it is called, without the types. A class shows its `__init__`, or else its fields."""
    if isinstance(node, ast.ClassDef):
        made = [call(part) for part in node.body if getattr(part, "name", "") == "__init__"]
        fields = [part for part in node.body if isinstance(part, ast.AnnAssign)]
        plain = {
            f: f"={ast.unparse(f.value)}" for f in fields if f.value and not isinstance(f.value, ast.Call)
        }
        listed = ", ".join(ast.unparse(f.target) + plain.get(f, "") for f in fields).replace(" _,", " *,")
        is_record = node.decorator_list or "NamedTuple" in map(ast.unparse, node.bases)
        return made[0] if made else f"({listed})" if is_record and fields else ""
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return ""
    for argument in ast.walk(node.args):
        argument.annotation = None
    node.args.args = [argument for argument in node.args.args if argument.arg not in ("self", "cls")]
    return f"({ast.unparse(node.args)})"


def entries(parent: ast.Module | ast.ClassDef, indent: str = "") -> Iterator[str]:
    """A line for each public name, and under a class one for each method that has a docstring."""
    for node in parent.body:
        if (
            isinstance(node, Definition)
            and node.name[0] != "_"
            and (summary(node) if indent else node.name in public_names())
        ):
            yield f"{indent}- `{'.' * bool(indent)}{node.name}{call(node)}` {summary(node)}".rstrip()
            yield from entries(node, "  ") if isinstance(node, ast.ClassDef) else ()


def reference() -> str:
    parts = []
    for title, names in MODULES.items():
        parts.append(f"## {title}")
        for name in names.split():
            module = ast.parse((ROOT / "wmlib" / f"{name.replace('.', '/')}.py").read_text())
            parts += [f"### `wmlib.{name}`", summary(module), "\n".join(entries(module))]
    return "\n\n".join(parts)
