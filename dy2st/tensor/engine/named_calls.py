"""Composites that stage as one `call` op, whose body is staged once for each signature."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar

from dy2st.tensor.engine.composites import composite
from dy2st.tensor.engine.dtypes import default_float
from dy2st.tensor.engine.journal_hooks import replaced, staging, thread_mode
from dy2st.tensor.engine.signatures import call_on_stand_ins, describe
from dy2st.tensor.tensor import Tensor
from dy2st_core.control import current_builder, emit_call
from dy2st_core.ir import Block, Body, Builder, Value, context, user_location

_P = ParamSpec("_P")
_R = TypeVar("_R")


def named_call(name: str, in_place: bool = False) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """`composite`, for a function that is worth a name in the Program.

    It gives one tensor; or, if `in_place`, a tuple: the next values of its leading tensors.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        eager = composite(function)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if staging.session is None:
                return eager(*args, **kwargs)
            outer = current_builder()
            # A body's ops cite the user's line, so each line has bodies of its own.
            location = outer.location or user_location()
            modes = context.grad_enabled, default_float(), context.autocast
            parts: list[Any] = [function, location, *modes, *kwargs]
            values: list[Value] = []
            if describe((*args, *kwargs.values()), parts, values, sharded=True):
                if (signature := tuple(parts)) not in outer.memo:
                    builder = Builder(propagate=outer.propagate)
                    builder.location = location
                    params = (builder.param(v.type, v.layout, v.requires_grad) for v in values)
                    block = _staged(builder, function, args, kwargs, map(Tensor._wrap, params))
                    outer.memo[signature] = Body(name, block, in_place, in_place) if block else None
                if (body := outer.memo[signature]) is not None:
                    tensors = tuple(map(Tensor._wrap, emit_call(body, values)))
                    return tensors if in_place else tensors[0]
            return function(*args, **kwargs)

        return call

    return decorate


def _staged(
    builder: Builder,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    stand_ins: Iterator[Tensor],
) -> Block | None:
    """The block of `function`, if it can be a body."""
    try:
        with thread_mode(builder), replaced((context, "refusals", None)):
            result = call_on_stand_ins(function, args, kwargs, stand_ins)
            tensors = result if type(result) is tuple else [result]
            block = builder.close([tensor._read() for tensor in tensors])
    except Exception:  # It needs a tensor's values; or the call is wrong, and will now say so.
        return None
    return block if block.is_plain else None
