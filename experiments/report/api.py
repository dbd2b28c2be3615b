"""The API reference: every name in each public package's `__all__`, with its signature and summary."""

import ast
import inspect
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

PACKAGES = [
    "wmlib",
    "wmlib.keys",
    "wmlib.stats",
    "wmlib.writer",
    "wmlib.sampling",
    "wmlib.corpora",
    "wmlib.text",
    "wmlib.models",
    "wmlib.placement",
    "wmlib.schemes",
    "wmlib.schemes.multibit",
    "wmlib.schemes.rewriting",
    "wmlib.evaluation",
    "wmlib.evaluation.study",
    "wmlib.display",
]
Definition = ast.FunctionDef | ast.ClassDef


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


def entry(name: str, value: object) -> Iterator[str]:
    """A line for a function or a class, and under a class one for each public method that has a docstring."""
    (node,) = ast.parse(inspect.getsource(value)).body
    yield f"- `{name}{call(node)}` {summary(node)}".rstrip()
    for method in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(method, ast.FunctionDef) and not method.name.startswith("_") and summary(method):
            yield f"  - `.{method.name}{call(method)}` {summary(method)}"


def section(module: ModuleType, level: str) -> Iterator[str]:
    """The paragraphs on a package, and then those on each module that it exports whole."""
    lines, constants, modules = [], [], []
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            modules.append(value)
        elif inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value)):
            lines += entry(name, value)
        else:
            constants.append(f"`{name}`")
    yield f"{level} `{module.__name__}`"
    yield summary(ast.parse(inspect.getsource(module)))
    if lines:
        yield "\n".join(lines)
    if constants:
        yield f"Constants and types: {', '.join(constants)}."
    for inner in modules:
        if inner.__name__ not in PACKAGES:
            yield from section(inner, "###")


def reference() -> str:
    return "\n\n".join([*section(import_module(name), "##") for name in PACKAGES])
