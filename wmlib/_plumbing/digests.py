"""Digests that change when a value does, or any code that it would run. Saved work is filed under them.

A pickle holds the code of what is written in a notebook, but only the name of what is imported. So the modules that
it names are digested too. The pickle is only ever hashed: it is neither stored nor loaded.

"The user's" code is whatever is not installed: a notebook's cells, and modules that lie beside it.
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
DIGITS = 32  # hexadecimal digits in a digest


def digest(value: object) -> str:
    """A digest of a value, the user's code that it reaches, all of wmlib's, and the versions of its libraries.

    Args:
        value: Anything that can be pickled. It may also hold keys, lambdas and modules.
    """
    digester = _Digester()
    value_digest = digester.digest(value)
    versions = _library_versions(digester)
    # wmlib may have been edited since it was imported, and a module that loads lazily would show the edit.
    everything = (value_digest, _users_code(digester), versions, _SOURCE_AS_IMPORTED, _wmlib_source())
    return _short_hash(repr(everything).encode())


def editions(part: object) -> dict[str, str]:
    """Digests of a part's "code" and "values". wmlib's own parts have none, so as to outlast an upgrade.

    Args:
        part: Something that a training run is given, such as its reward.
    """
    digester = _Digester()
    value_digest = None
    with suppress(TypeError, PicklingError):  # it may hold an open file, and then its code must do
        value_digest = digester.digest(part)
    is_users = "__main__" in digester.modules or _users_modules(digester) or isinstance(part, partial)
    if not is_users:
        return {}
    digests = {"code": _users_code(digester)}
    if value_digest is not None:
        digests["values"] = value_digest
    return digests


class _Digester(Pickler):
    """A pickler that notes the modules and the user's functions that it meets. It serves for one value."""

    def __init__(self) -> None:
        self.pickled = io.BytesIO()
        super().__init__(self.pickled, recurse=True)
        self.modules: set[str] = set()
        self.functions: list[FunctionType] = []

    def digest(self, value: object) -> str:
        """A digest of the value's pickle."""
        self.dump(value)
        return _short_hash(self.pickled.getvalue())

    def persistent_id(self, thing: Any) -> object:
        """Pickle's hook, called for every object: what to pickle in its place, or None for the thing itself."""
        if isinstance(thing, Key):
            return _stand_in(thing)
        if isinstance(thing, LazyImportType):
            return self.persistent_id(thing.resolve()) or repr(thing)
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
            return thing.__name__
        definition = thing if isinstance(thing, type | FunctionType) else type(thing)
        module = definition.__module__ or ""
        self.modules.add(module)
        if isinstance(thing, FunctionType) and (module == "__main__" or _users_file(module)):
            self.functions.append(thing)
        return None


def _stand_in(key: Key) -> object:
    """What tells a key from every other, since a key itself refuses to be pickled."""
    if type(key) is Key:
        return str(key.seeds(torch.zeros(1), "digest").item())
    # No one seed would do for a subclass: if it multiplies its secret by a token, all its keys agree at 0.
    return type(key), key.__getstate__()


def _short_hash(content: bytes) -> str:
    """The start of the content's SHA-256."""
    return hashlib.sha256(content).hexdigest()[:DIGITS]


def _library_versions(digester: _Digester) -> list[str | None]:
    """The version of torch and of each other package that a digester has met."""
    packages = {module.partition(".")[0] for module in digester.modules}
    packages.add("torch")
    packages.discard("__main__")
    loaded = [sys.modules[name] for name in sorted(packages) if name in sys.modules]
    return [vars(package).get("__version__") for package in loaded]


def _users_code(digester: _Digester) -> str:
    """A digest of all the user's code that a digester has met."""
    functions = [function.__code__ for function in digester.functions]
    modules = []
    for name, file in sorted(_users_modules(digester).items()):
        modules.append((name, file.read_bytes(), list(_as_loaded(name))))
    return _Digester().digest((functions, modules))


def _users_modules(digester: _Digester) -> dict[str, Path]:
    """The user's modules that a digester has met, and those that they import in turn, each with its file."""
    waiting = list(digester.modules)
    for function in digester.functions:
        waiting += function.__code__.co_names  # among these is any module that it imports when it runs
    found: dict[str, Path] = {}
    while waiting:
        name = waiting.pop()
        if name in found:
            continue
        if file := _users_file(name):
            found[name] = file
            waiting += _imports(name, file)
    return found


def _users_file(name: str) -> Path | None:
    """The source of the module with this name, if there is one and the user wrote it."""
    location = _module_location(name)
    if name == "__main__" or not location or not location.endswith(".py"):
        return None
    file = Path(location)
    is_installed = any(file.is_relative_to(folder) for folder in INSTALLED)
    if is_installed or not file.exists():
        return None
    return file


def _module_location(name: str) -> str | None:
    """The file that a module was loaded from, or would be. This imports nothing."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    location = None
    folders = None  # at first, those of sys.path
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        location = spec.origin
        folders = list(spec.submodule_search_locations or ())
    return location


def _imports(name: str, file: Path) -> Iterator[str]:
    """The full names of all that a module imports, of which some may be no modules."""
    package = name if file.stem == "__init__" else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name
        elif isinstance(node, ast.ImportFrom):
            is_relative = node.level > 0
            if is_relative and not package:  # it could only fail
                continue
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield source
            for alias in node.names:
                yield f"{source}.{alias.name}"


def _as_loaded(name: str) -> Iterator[object]:
    """A module's code and constants as they are in memory, where an edit to its file may not have arrived."""
    if name not in sys.modules:
        return
    for label, value in sorted(vars(sys.modules[name]).items()):
        is_class_defined_here = isinstance(value, type) and value.__module__ == name
        members = vars(value).values() if is_class_defined_here else [value]
        for member in members:
            if inspect.isfunction(member) and member.__module__ == name:
                yield inspect.unwrap(member).__code__
            elif isinstance(member, int | float | str) and not label.startswith("__"):
                yield label, member


def _wmlib_source() -> bytes:
    """A digest of all of wmlib's source files, as they are now."""
    sources = [path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))]
    return hashlib.sha256(b"".join(sources)).digest()


_SOURCE_AS_IMPORTED = _wmlib_source()
