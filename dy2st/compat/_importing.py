"""The modules under `paddle`, each of which takes its names from dy2st.

They are modules of their own, so what a script sets on one stays out of dy2st.
"""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.util
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from dy2st.compat._table import MODULES

_Lookup = Callable[[], Any]
_PACKAGES = {row.rsplit(".", cuts)[0] for row in MODULES for cuts in range(row.count(".") + 1)}


def _lacks(name: str) -> str:
    return f"dy2st stands in for Paddle here, and does not have `{name}`."


def _own(path: str) -> ModuleType:
    return importlib.import_module(f"dy2st.{path}".rstrip("."))


def _is_own(path: str) -> bool:
    """Whether dy2st has a module at this public path. The packages around it are imported."""
    parent, _, name = path.rpartition(".")
    if not path or name.startswith("_") or path == "compat":
        return not path
    is_inside = _is_own(parent) and hasattr(_own(parent), "__path__")
    return is_inside and importlib.util.find_spec(f"dy2st.{path}") is not None


def _exists(path: str) -> bool:
    return path in _PACKAGES or _is_own(path)


def _absent(module: str, name: str) -> type:
    """A class that can be imported, subclassed and tested for, but not called."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(_lacks(f"{module}.{name}"))

    return type(name, (), {"__new__": refuse, "__module__": module})


def _member(home: str, name: str) -> Any:
    return functools.reduce(getattr, name.split("."), _own(home))


def _public(module: ModuleType) -> list[str]:
    def is_defined_here(member: Any) -> bool:
        return str(getattr(member, "__module__", "")).startswith("dy2st")

    if hasattr(module, "__all__"):
        return list(module.__all__)
    return [name for name, x in vars(module).items() if name[0] != "_" and is_defined_here(x)]


@functools.cache
def names_of(path: str) -> dict[str, _Lookup]:
    """How to get each name of the module `paddle.<path>`. See `_table` for the notation."""
    found: dict[str, _Lookup] = {}
    home = ""
    words = MODULES.get(path, "").split()
    for word in [f"{path}:", "*", *words] if _is_own(path) else words:
        if word.endswith(":"):
            home = word[:-1]
        elif word == "*":
            found |= {name: functools.partial(_member, home, name) for name in _public(_own(home))}
        elif word.startswith("@"):
            found |= names_of(word[1:])
        elif word.startswith("!"):
            found[word[1:]] = functools.partial(_absent, f"paddle.{path}".rstrip("."), word[1:])
        elif ">" in word:
            name, _, target = word.partition(">")
            found[name] = functools.partial(importlib.import_module, f"paddle.{target}".rstrip("."))
        else:
            name, _, original = word.partition("=")
            found[name] = functools.partial(_member, home, original or name)
    if not path:
        del found["compat"]  # Paddle's module of that name is another thing
    return found


class StandIn(ModuleType):
    """A module of Paddle's."""

    def __getattr__(self, name: str) -> Any:
        path, full_name = self.__name__.partition(".")[2], f"{self.__name__}.{name}"
        names = names_of(path)
        if name == "__all__":
            return [name for name in names if name[0] != "_"]
        if name in names:
            member = names[name]()
        elif _exists(full_name.partition(".")[2]):
            member = importlib.import_module(full_name)
        else:
            raise AttributeError(_lacks(full_name), name=name, obj=self)
        if isinstance(member, ModuleType) and not isinstance(member, StandIn):
            member = importlib.import_module("paddle" + member.__name__.removeprefix("dy2st"))
        vars(self)[name] = member
        return member

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing `fleet.recompute`, the module, must not hide the function of that name.
        is_submodule = isinstance(value, StandIn) and value.__name__ == f"{self.__name__}.{name}"
        if not (is_submodule and name in names_of(self.__name__.partition(".")[2])):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *self.__all__})


class Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Answers for `paddle` and all below it, so that an installed Paddle is never reached."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, inside = fullname.partition(".")
        if package != "paddle":
            return None
        if not _exists(inside):
            # With no `name`, which would let `from paddle import x` put its own words in place.
            raise ModuleNotFoundError(_lacks(fullname))
        return ModuleSpec(fullname, self, origin="dy2st", is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StandIn(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Fill it, since code reads a module's `__dict__`. Submodules wait to be asked for."""
        path = module.__name__.partition(".")[2]
        for name in names_of(path):
            if not _exists(f"{path}.{name}".lstrip(".")):
                getattr(module, name)
