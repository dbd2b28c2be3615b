"""Digests that change when a value does, or any code that it would run. Saved work is filed under them.

A pickle holds the code of what is written in a notebook, but only the name of what is imported. So the modules that
it names are digested too. The pickle is only ever hashed: it is neither stored nor loaded.
"""

import ast
import hashlib
import inspect
import io
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from pickle import PicklingError
from site import getsitepackages, getusersitepackages
from types import FunctionType, LazyImportType, ModuleType
from typing import Any

import torch
from datasets.utils.py_utils import Pickler  # which, unlike Python's, gives the same bytes in every process

from wmlib.keys import Key

PACKAGE = Path(__file__).parents[1]
INSTALLED = [str(PACKAGE), sysconfig.get_path("stdlib"), *getsitepackages(), getusersitepackages()]


def _own_file(name: str) -> Path | None:
    """The source of a module that the user wrote, as against one that is installed."""
    file, search = getattr(sys.modules.get(name), "__file__", None), None
    if name not in sys.modules:  # a function may import it only when it runs
        for part in name.split("."):
            if not (spec := PathFinder.find_spec(part, search)):
                return None
            file, search = spec.origin, [*(spec.submodule_search_locations or ())]
    is_own = file and file.endswith(".py") and not any(map(Path(file).is_relative_to, INSTALLED))
    return Path(file) if file and is_own and name != "__main__" and Path(file).exists() else None


def _imports(name: str, file: Path) -> Iterator[str]:
    """The names of all that a module imports, of which some may be no modules."""
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (source, *(f"{source}.{alias.name}" for alias in node.names))


def _as_loaded(name: str) -> Iterator[object]:
    """A module's code and constants as they are in memory, where an edit to its file may not have arrived."""
    for label, value in sorted(vars(sys.modules[name]).items()) if name in sys.modules else ():
        is_own_class = isinstance(value, type) and value.__module__ == name
        for member in vars(value).values() if is_own_class else [value]:
            if inspect.isfunction(member) and member.__module__ == name:
                yield inspect.unwrap(member).__code__
            elif isinstance(member, int | float | str) and not label.startswith("__"):
                yield label, member


class _Digester(Pickler):
    """Notes the modules that it meets, and stands something harmless in for a key."""

    def __init__(self) -> None:
        self.pickled = io.BytesIO()
        super().__init__(self.pickled, recurse=True)
        self.modules, self.functions = set[str](), list[FunctionType]()

    def digest(self, value: object) -> str:
        self.dump(value)
        return hashlib.sha256(self.pickled.getvalue()).hexdigest()[:32]

    def persistent_id(self, thing: Any) -> str | None:
        if isinstance(thing, Key):
            return str(thing.seeds(torch.zeros(1), "digest").item())
        if isinstance(thing, LazyImportType):
            return self.persistent_id(thing.resolve()) or repr(thing)
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
            return thing.__name__
        owner = thing if isinstance(thing, type | FunctionType) else type(thing)
        self.modules.add(owner.__module__ or "")
        if isinstance(thing, FunctionType) and (
            thing.__module__ == "__main__" or _own_file(thing.__module__ or "")
        ):
            self.functions.append(thing)
        return None


def _own_modules(met: _Digester) -> dict[str, Path]:
    """The user's modules that a digester has met, and those that they import in turn."""
    waiting = [*met.modules, *(name for function in met.functions for name in function.__code__.co_names)]
    own = dict[str, Path]()
    while waiting:
        if (name := waiting.pop()) not in own and (file := _own_file(name)):
            own[name] = file
            waiting += _imports(name, file)
    return own


def _own_code(met: _Digester) -> str:
    """A digest of all the user's code that a digester has met."""
    modules = [
        (name, file.read_bytes(), [*_as_loaded(name)]) for name, file in sorted(_own_modules(met).items())
    ]
    return _Digester().digest(([function.__code__ for function in met.functions], modules))


def _source() -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))).digest()


_AS_IMPORTED = _source()


def digest(value: object) -> str:
    """Of a value, the user's code that it reaches, all of wmlib's, and the versions of its libraries."""
    values = (met := _Digester()).digest(value)
    libraries = sorted({"torch", *(name.partition(".")[0] for name in met.modules)} - {"__main__"})
    versions = [vars(sys.modules[name]).get("__version__") for name in libraries if name in sys.modules]
    everything = (values, _own_code(met), versions, _AS_IMPORTED, _source())
    return hashlib.sha256(repr(everything).encode()).hexdigest()[:32]


def editions(part: object) -> dict[str, str]:
    """Digests of a part's "code" and "values". wmlib's own parts have none, so as to outlast an upgrade."""
    met, found = _Digester(), {}
    with suppress(TypeError, PicklingError):  # it may hold an open file, and then its code must do
        found["values"] = met.digest(part)
    is_own = "__main__" in met.modules or _own_modules(met) or isinstance(part, partial)
    return {"code": _own_code(met)} | found if is_own else {}
