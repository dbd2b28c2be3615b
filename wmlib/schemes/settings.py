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
KEY = ...  # stands in the key's place among a scheme's arguments


def _paths(settings: Mapping[str, Any]) -> dict[str, Path]:
    """Those of the settings that may be paths."""
    return {name: Path(settings[name]) for name in PATHS if isinstance(settings.get(name), str | Path)}


def anchored(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The `settings` with their paths made absolute, so that they mean the same from any folder."""
    result = dict(settings)
    for name, path in _paths(settings).items():
        if path.exists():  # and is no Hub name
            result[name] = str(path.absolute())
    return result


def ways_from(file: str | Path, settings: Mapping[str, Any]) -> dict[str, str]:
    """The way from a `file` to each path in its `settings`, which still holds when a whole project has moved."""
    folder = Path(file).absolute().parent
    ways = {}
    for name, path in _paths(settings).items():
        if path.is_absolute():
            with suppress(ValueError):  # there is no way from one Windows drive to another
                ways[name] = Path(os.path.relpath(path, folder)).as_posix()
    return ways


def relocated(file: str | Path, settings: Mapping[str, Any], ways: Mapping[str, str]) -> dict[str, Any]:
    """A `file`'s `settings`, with each path where it is now: by one of its `ways`, as saved, or beside it."""
    folder = Path(file).parent
    result = dict(settings)
    for name, path in _paths(settings).items():
        places = [path, folder / path]
        if name in ways:
            places.insert(0, (folder / ways[name]).resolve())
        if existing := [place for place in places if place.exists()]:
            result[name] = str(existing[0])
    return result


class Missing(NamedTuple):
    """Stands in for a placement that could not be loaded. Detecting needs none."""

    why: str

    def __call__(self, state: object) -> NoReturn:
        raise ValueError(f"this scheme can detect, but not mark: {self.why}")


class Arguments(NamedTuple):
    """What a scheme's class was called with."""

    positional: tuple[Any, ...]
    named: dict[str, Any]

    def without(self, key: object) -> Arguments:
        """The same with `KEY` for the argument that is called "key", or else for the first that is this `key`."""
        if "key" in self.named:
            return Arguments(self.positional, self.named | {"key": KEY})
        for index, value in enumerate(self.positional):
            if value is key:
                return Arguments((*self.positional[:index], KEY, *self.positional[index + 1 :]), self.named)
        for name, value in self.named.items():
            if value is key:
                return Arguments(self.positional, self.named | {name: KEY})
        return Arguments((), {})  # the key was derived from some argument, so none is safe to keep

    def described(self, scheme: object) -> dict[str, Any]:
        """The arguments of this `scheme`, as JSON can hold them. `rebuilt` is the way back."""
        if not any(value is KEY for value in (*self.positional, *self.named.values())):
            raise ValueError(
                f"to be saved, {type(scheme).__name__} must hand its key to Scheme.__init__ unchanged"
            )
        # What is code must be passed again by name, so a positional argument needs one: its parameter's, or
        # failing that (it may have gone into *args) that of the attribute which holds it.
        signature = inspect.signature(type(scheme).__init__)
        parameters = signature.bind(scheme, *self.positional, **self.named).arguments
        names = {id(value): name for name, value in (vars(scheme) | parameters | self.named).items()}
        positional = [
            _described(value, names.get(id(value), f"part{index}"))
            for index, value in enumerate(self.positional)
        ]
        named = {name: _described(value, name) for name, value in self.named.items()}
        return {"positional": positional, "named": named}


def descendants(base: type) -> Iterator[type]:
    """Every class derived from `base`, with the latest definition of a name last."""
    children: list[type] = base.__subclasses__()
    for derived in children:
        yield derived
        yield from descendants(derived)


def _parts() -> dict[str, type]:
    """The carriers and the ready-made placements, by name."""
    classes = [member for _, member in inspect.getmembers(rules, inspect.isclass)]
    placements = [one for one in classes if is_dataclass(one) and one.__module__ == rules.__name__]
    return {part.__qualname__: part for part in [*placements, *descendants(Carrier)]}


def _is_plain(value: object) -> bool:
    """Whether JSON can hold it."""
    if isinstance(value, list | tuple):
        return all(_is_plain(item) for item in value)
    return value is None or isinstance(value, Real | str | Path)


def _is_plain_part(value: object) -> bool:
    """Whether it is a carrier or a placement that its class and its fields make again."""
    if _parts().get(type(value).__qualname__) is not type(value):
        return False
    fields = vars(value)
    return (is_dataclass(value) or not fields) and _is_plain(list(fields.values()))


def _described(value: Any, name: str) -> dict[str, Any]:
    if value is KEY:
        return {"is": "key"}
    if name == "tokenizer" or isinstance(value, Tokenizer):
        return {"is": "tokenizer"}
    if _is_plain(value):
        return {"is": "value", "value": value}
    if _is_plain_part(value):
        return {"is": "part", "name": name, "class": type(value).__qualname__, "fields": vars(value)}
    return {"is": "code", "name": name}


def rebuilt(argument: dict[str, Any], given: Mapping[str, Any]) -> Any:
    """An `argument` from its description. `given` has the key, the tokenizer, and whatever is code."""
    kind = argument["is"]
    name = argument.get("name", kind)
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
