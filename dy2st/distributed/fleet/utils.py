"""Trading time for memory: running a function again in backward, instead of saving its work."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from dy2st.autograd.derivatives import without_history
from dy2st.tensor import Tensor, get_rng_state, set_rng_state
from dy2st.tensor.gradients import gradients_of
from dy2st.tensor.handle import untracked
from dy2st.tensor.journal_hooks import converted
from dy2st_core.ir import Op, Value, bind_all, context, grad_mode
from dy2st_core.ops.markers import custom

__all__ = ["recompute"]


def _mapped(function: Callable[[Tensor], Any], item: Any) -> Any:
    """Apply `function` to each tensor in nested lists, tuples and dicts."""
    if isinstance(item, Tensor):
        return function(item)
    if isinstance(item, dict):
        return type(item)({key: _mapped(function, value) for key, value in item.items()})
    if isinstance(item, (list, tuple)):
        parts = [_mapped(function, part) for part in item]
        return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)
    return item


def _values(item: Any) -> list[Value]:
    found: list[Value] = []
    _mapped(lambda x: found.append(x._read()), item)
    return found


def _now() -> int:
    """Return a number below the serial of every op that is still to be recorded."""
    return Op(custom, (), (), {}).serial


def _sources(outputs: Sequence[Value], start: int) -> list[Value]:
    """Return what needs a gradient and was made before the op `start`: arguments and parameters."""
    sources: dict[Value, None] = {}
    seen: set[Op] = set()
    frontier = [value for value in outputs if value.requires_grad]
    while frontier:
        value = frontier.pop()
        if value.op is None or value.op.serial < start:
            sources[value] = None
        elif value.op not in seen:
            seen.add(value.op)
            frontier += [operand for operand in value.op.inputs if operand.requires_grad]
    return list(sources)


@contextlib.contextmanager
def _drawing_from(state: list[Tensor] | None) -> Iterator[None]:
    after = get_rng_state()
    set_rng_state(state or after)
    try:
        yield
    finally:
        if state:
            set_rng_state(after)


def recompute(
    function: Callable[..., Any],
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, and drop its intermediate values until backward.

    Backward calls the function again, with the same random draws if `preserve_rng_state`. Both
    values of `use_reentrant` behave alike. Inside a compiled function this is a plain call.
    """
    if context.builder is not None or not context.grad_enabled:
        return converted(function)(*args, **kwargs)
    state = get_rng_state() if preserve_rng_state else None
    frozen = _mapped(lambda x: Tensor._wrap(x._read()), (args, kwargs))

    def run() -> Any:
        arguments, keywords = _mapped(lambda x: Tensor._wrap(x._read()), frozen)
        return function(*arguments, **keywords)

    start = _now()
    result = run()
    outputs = _values(result)
    sources = _sources(outputs, start)
    tracked = [value.requires_grad for value in outputs]
    if not sources:
        return result

    def vjp(grads: Sequence[Value | None], *_: object) -> list[Value | None]:
        create_graph, start = context.grad_enabled, _now()
        with grad_mode(True), _drawing_from(state):
            again = _values(run())
        if len(again) != len(tracked) or set(_sources(again, start)) != set(sources):
            raise RuntimeError(
                "A recomputed function used other tensors in backward than in forward. "
                "Do not change its parameters between the two."
            )
        roots = [value for value, grad in zip(again, grads, strict=True) if grad is not None]
        seeds = [grad for grad in grads if grad is not None]
        with without_history(sources, requires_grad=True):
            found = gradients_of(roots, seeds, sources, create_graph, create_graph)
        return [entry and entry[0] for entry in found]

    plain = [untracked(value) for value in outputs]
    marked = bind_all(custom, *plain, *sources, count=len(plain), vjp=vjp)
    chosen = iter([m if t else p for m, p, t in zip(marked, plain, tracked, strict=True)])
    return _mapped(lambda _: Tensor._wrap(next(chosen)), result)
