"""Gathers the public functions from the modules that define them.

A module lists each of its public names once, in one of these strings:

    FUNCTIONS_AND_METHODS   as `dy2st.abs(x)` and as `x.abs()`
    FUNCTIONS               in `dy2st` alone
    METHODS                 on Tensor alone

LINALG lists those that are in `dy2st.linalg`. `cat=concat` is a second name. `abs_`, unless the
module defines it, is `abs` done in place. Type checkers read stubs, which `make generated` writes.

In a module that has the list WITHOUT_ALIASES, every other public function gets `api` here: it takes
`out=` and PyTorch's keywords. One that is wrapped already, as by `composite`, is left as it is.
Last, each function that computes is put under `amp.auto_cast`.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from dy2st.tensor.engine import dtypes, places, printing
from dy2st.tensor.engine.autocast import autocasting
from dy2st.tensor.engine.autocast_lists import UNWRAPPED_FAMILIES
from dy2st.tensor.functions.arguments import api
from dy2st.tensor.functions.inplace import in_place
from dy2st.tensor.functions.operators import Operators
from dy2st.tensor.tensor import Tensor

_FAMILIES = """
    arithmetic backward contraction creation decompositions devices gathering inplace joining logic
    matrices memory norms operators pointwise products random reductions scattering search shapes
    special statistics
    complexes subspaces
"""
_MODULES = [
    *(importlib.import_module(f"dy2st.tensor.functions.{name}") for name in _FAMILIES.split()),
    *(dtypes, places, printing),
]
FUNCTIONS = ("FUNCTIONS_AND_METHODS", "FUNCTIONS")
METHODS = ("FUNCTIONS_AND_METHODS", "METHODS")
LINALG = ("LINALG",)


def entries(lists: tuple[str, ...]) -> Iterator[tuple[str, ModuleType, str]]:
    """Yield each name in these lists, its module, and what it is called there."""
    for module in _MODULES:
        for entry in " ".join(vars(module).get(listed, "") for listed in lists).split():
            name, _, original = entry.partition("=")
            yield name, module, original or name


@functools.cache
def _function(module: ModuleType, name: str) -> Any:
    if name.endswith("_") and name not in vars(module):
        return _autocasting(in_place(_function(module, name[:-1])), module, name)
    function = getattr(module, name)
    if name not in vars(module).get("WITHOUT_ALIASES", name).split():
        function = function if hasattr(function, "__wrapped__") else api(function)
    function = _autocasting(function, module, name)
    setattr(module, name, function)  # where pickle looks for it
    return function


def _autocasting(function: Any, module: ModuleType, name: str) -> Any:
    family = module.__name__.rpartition(".")[2]
    is_wrapped = inspect.isroutine(function) and family not in UNWRAPPED_FAMILIES
    return autocasting(function, name, family) if is_wrapped else function


def gathered(lists: tuple[str, ...]) -> dict[str, Any]:
    """Return the functions in these lists, by name."""
    return {name: _function(module, original) for name, module, original in entries(lists)}


def install_methods() -> None:
    """Give Tensor its methods. They need the class first, so it cannot inherit them."""
    for name, member in {**vars(Operators), **gathered(METHODS)}.items():
        if callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)


def keep_old_pickles_loading() -> None:
    """A pickle from 0.1.0 names the modules of that time, as for `self.act = dy2st.tanh`."""
    for family in _FAMILIES.split():
        sys.modules[f"dy2st.tensor.{family}"] = sys.modules[f"dy2st.tensor.functions.{family}"]
    sys.modules["dy2st.tensor.device"] = places
