"""Settings as JSON: the paths that they hold, and the arguments of a reader's own scheme.

A file only ever picks among classes that the program has already defined. Nothing is imported or run from it.
"""

import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from wmlib.models.tokenizer import Tokenizer
from wmlib.placement import rules
from wmlib.placement.carriers import Carrier

PATHS = ("tokenizer", "policy", "weights", "model", "proxy")  # settings that may name a file or a folder


def anchored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with their paths made absolute, so that they mean the same from any folder."""
    paths = {name: settings[name] for name in PATHS if isinstance(settings.get(name), str | Path)}
    return {**settings} | {
        name: str(Path(path).absolute()) for name, path in paths.items() if Path(path).exists()
    }


def beside(settings: Mapping[str, Any], file: str | Path) -> dict[str, str]:
    """The way to each path from a settings `file`, which still holds when a whole project has moved."""
    ways = {}
    for name in PATHS:
        if isinstance(path := settings.get(name), str) and Path(path).is_absolute():
            with suppress(ValueError):  # there is no way from one Windows drive to another
                ways[name] = Path(os.path.relpath(path, Path(file).absolute().parent)).as_posix()
    return ways


def found(settings: Mapping[str, Any], ways: Mapping[str, str], file: str | Path) -> dict[str, Any]:
    """The settings with each path where it is now: by its way from the `file`, as saved, or beside it."""
    folder, here = Path(file).parent, {**settings}
    for name in PATHS:
        if isinstance(path := settings.get(name), str):
            places = [(folder / ways[name]).resolve()] if name in ways else []
            here[name] = next((str(p) for p in [*places, Path(path), folder / path] if p.exists()), path)
    return here


class Missing(NamedTuple):
    """Stands in for a placement that could not be loaded. Detecting needs none."""

    why: str

    def __call__(self, state: object) -> NoReturn:
        raise ValueError(f"this scheme can detect, but not mark: {self.why}")


class Arguments(NamedTuple):
    """What a scheme's class was called with. The key's place holds `...`."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def without(self, key: object) -> Arguments:
        """The same less the key, which is the argument called so, or else the first that is it."""
        if "key" in self.named:
            return Arguments(self.positional, self.named | {"key": ...})
        values = [*self.positional, *self.named.values()]
        at = next((i for i, value in enumerate(values) if value is key), None)
        if at is None:  # the key was derived from some argument, so none is safe to keep
            return Arguments((), {})
        values[at] = ...
        return Arguments(
            tuple(values[: len(self.positional)]), dict(zip(self.named, values[len(self.positional) :]))
        )

    def described(self, scheme: object) -> dict[str, Any]:
        if not any(value is ... for value in (*self.positional, *self.named.values())):
            raise ValueError(
                f"to be saved, {type(scheme).__name__} must hand its key to Scheme.__init__ unchanged"
            )
        called = (
            inspect.signature(type(scheme).__init__).bind(scheme, *self.positional, **self.named).arguments
        )
        names = {id(value): name for name, value in (vars(scheme) | called | self.named).items()}
        return {
            "positional": [
                _described(value, names.get(id(value), f"part{i}")) for i, value in enumerate(self.positional)
            ],
            "named": {name: _described(value, name) for name, value in self.named.items()},
        }


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, Real | str | Path)


def descendants[Base](base: type[Base]) -> Iterator[type[Base]]:
    """Every class derived from `base`, with the latest definition of a name last."""
    for derived in base.__subclasses__():
        yield derived
        yield from descendants(derived)


def _parts() -> dict[str, type]:
    """The carriers and the ready-made placements, by name."""
    placements = [
        one for one in vars(rules).values() if is_dataclass(one) and one.__module__ == rules.__name__
    ]
    return {one.__qualname__: one for one in [*placements, *descendants(Carrier)]}  # type: ignore[type-abstract,union-attr,misc]


def _described(value: Any, name: str) -> dict[str, Any]:
    if value is ...:
        return {"is": "key"}
    if name == "tokenizer" or isinstance(value, Tokenizer):
        return {"is": "tokenizer"}
    if _is_plain(value):
        return {"is": "value", "value": value}
    is_known = _parts().get(type(value).__qualname__) is type(value)
    if is_known and (is_dataclass(value) or not vars(value)) and _is_plain([*vars(value).values()]):
        return {"is": "part", "name": name, "class": type(value).__qualname__, "fields": vars(value)}
    return {"is": "code", "name": name}


def rebuilt(argument: dict[str, Any], given: Mapping[str, Any]) -> Any:
    """An argument from its description. `given` has the key, the tokenizer, and what is code."""
    kind, name = argument["is"], argument.get("name", argument["is"])
    if kind == "value":
        return argument["value"]
    if name in given:
        return given[name]
    if kind == "part" and argument["class"] in _parts():
        return _parts()[argument["class"]](**argument["fields"])
    advice = f"its {name} is code, which no file holds: pass {name}= to load_scheme"
    if name == "placement":
        return Missing(advice)
    raise ValueError(f"this scheme cannot be loaded as it is, for {advice}")
