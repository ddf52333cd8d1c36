"""Control flow as functions. They work eagerly, under `to_static` and in a hand-built Program."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from dy2st.jit.semantics.stager import converting
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.static import _statements
from dy2st.static.host import py_func
from dy2st.tensor import Tensor
from dy2st.tensor.engine.journal_hooks import passes_arguments_on, staging
from dy2st_core.converted import operators

__all__ = ["case", "cond", "py_func", "switch_case", "while_loop"]

_Arm = Callable[[], Any]


def _run(statement: Callable[..., Any], *arguments: Any) -> Any:
    if staging.session is None:
        return statement(*arguments)
    with converting(cast(TensorHooks, staging.session)):
        return operators.call(statement)(*arguments)


def _nothing() -> None:
    return None


def cond(
    pred: Any,
    true_fn: _Arm | None = None,
    false_fn: _Arm | None = None,
    name: str | None = None,
    return_names: Sequence[str] | None = None,
) -> Any:
    """`true_fn() if pred else false_fn()`. An arm that is left out gives None."""
    return case([(pred, true_fn or _nothing)], false_fn or _nothing)


def case(
    pred_fn_pairs: Sequence[tuple[Any, _Arm]], default: _Arm | None = None, name: str | None = None
) -> Any:
    """Call the first function whose predicate holds; or else `default`, or the last function."""
    pairs = [(pred, function) for pred, function in pred_fn_pairs]
    if not pairs or not all(callable(f) for f in (*(f for _, f in pairs), default or _nothing)):
        raise TypeError("Each arm must be a function, and there must be at least one.")
    return _run(_statements.first_that_holds, pairs, default or pairs.pop()[1])


def switch_case(
    branch_index: Tensor,
    branch_fns: Mapping[int, _Arm] | Sequence[_Arm] | Sequence[tuple[int, _Arm]],
    default: _Arm | None = None,
    name: str | None = None,
) -> Any:
    """Call the function that has this index; or else `default`, or that of the largest index."""
    given: Any = branch_fns.items() if isinstance(branch_fns, Mapping) else branch_fns
    pairs: list[tuple[int, _Arm]] = [
        each if isinstance(each, tuple) else (i, each) for i, each in enumerate(given)
    ]
    if len(arms := dict(pairs)) != len(pairs):
        raise ValueError("switch_case was given two functions for one index.")
    return case([(branch_index == index, arms[index]) for index in sorted(arms)], default)


@passes_arguments_on
def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    is_test: bool = False,
    name: str | None = None,
) -> list[Any]:
    """`loop_vars = body(*loop_vars)` while `cond(*loop_vars)` holds. Returns the last of them."""
    if not isinstance(loop_vars, (list, tuple)) or not loop_vars:
        raise ValueError("while_loop takes a list or a tuple of loop_vars, with at least one.")
    return cast("list[Any]", _run(_statements.loop, cond, body, tuple(loop_vars)))
