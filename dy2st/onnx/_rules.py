"""The table from a primitive to its nodes, and the primitives that have none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from dy2st_core.ir import REGISTRY, Primitive

# (graph, *wires, **attrs) -> a wire, or one for each result. The operands' shapes are known. If
# the primitive `computes`, they come `widened`, and the result is cast back.
Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[Primitive, Rule] = {}
AS_STORED: set[Primitive] = set()  # whose rules widen for themselves, where they need to


class NoForm(Exception):
    """What an op is asked to do has no ONNX form. The text follows "ONNX has no"."""


def rule(*names: str, as_stored: bool = False) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        for name in names:
            RULES[REGISTRY[name]] = function
            AS_STORED.update([REGISTRY[name]] * as_stored)
        return function

    return register


def _refused(names: str, lack: str) -> dict[Primitive, str]:
    return dict.fromkeys(map(REGISTRY.__getitem__, names.split()), lack)


REFUSALS = {
    **_refused("host_call", "calls of Python"),
    **_refused(
        "cholesky eig eigh lu qr slogdet solve solve_triangular svd swap_rows",
        "op that factorises a matrix or solves a system",
    ),
    **_refused(
        "align_gradient all_gather all_reduce all_to_all broadcast check_schedule exchange "
        "first_copy from_local offer reduce_scatter reshard to_local",
        "ranks",
    ),
}
