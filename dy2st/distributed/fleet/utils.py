"""Trading time for memory: running a function again in backward, instead of saving its work."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from dy2st._nested import leaves, map_leaves
from dy2st.autograd.derivatives import without_history
from dy2st.tensor import Tensor
from dy2st.tensor.engine.gradients import gradients_of
from dy2st.tensor.engine.handle import Handle, untracked
from dy2st.tensor.engine.journal_hooks import converted, passes_arguments_on, replaced, staging
from dy2st_core.backward.recomputing import enclose, ops_since
from dy2st_core.ir import Op, Segment, Value, bind_all, context, grad_mode
from dy2st_core.ops.markers import custom

__all__ = ["recompute"]


def _cannot_be_rebuilt(container: Any) -> bool:
    return not isinstance(container, (list, tuple, dict))


def _mapped(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """Apply `function` to each tensor."""
    return map_leaves(
        lambda x: function(x) if isinstance(x, Tensor) else x, tree, is_leaf=_cannot_be_rebuilt
    )


def _values(tree: Any) -> list[Value]:
    return [x._read() for x in leaves(tree, is_leaf=_cannot_be_rebuilt) if isinstance(x, Tensor)]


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


class _Overwritten:
    """The tensors that a call changes in place, such as running statistics, and what they held."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[weakref.ref[Handle], Value]] = {}

    def run(self, call: Callable[[], Any]) -> Any:
        outer = staging.before_write

        def note(tensor: Handle) -> None:
            if outer is not None:
                outer(tensor)
            known = self._before.get(id(tensor))
            if known is None or known[0]() is not tensor:
                self._before[id(tensor)] = weakref.ref(tensor), tensor._read()

        with replaced((staging, "before_write", note)):
            result = call()
        self._before = {key: item for key, item in self._before.items() if item[0]() is not None}
        return result

    def run_again(self, call: Callable[[], Any]) -> Any:
        """`call()` on what those tensors held at first. It leaves them as they are now."""
        found = ((reference(), before) for reference, before in self._before.values())
        alive = [(tensor, before, tensor._read()) for tensor, before in found if tensor is not None]
        try:
            for tensor, before, _ in alive:
                tensor._write(before)
            with replaced((staging, "before_write", None)):
                return call()
        finally:
            for tensor, _, now in alive:
                tensor._write(now)


@passes_arguments_on
def recompute(
    function: Callable[..., Any],
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, and drop its intermediate values until backward.

    Backward computes them again, with the same random draws and casts. Tensors that the function
    changes in place, as batch norm does, change once. Eagerly it is called twice; compiled, its ops
    are repeated. `preserve_rng_state` and `use_reentrant` change nothing.
    """
    start = _now()
    if (builder := context.builder) is not None:
        result = converted(function)(*args, **kwargs)
        enclose(ops_since(builder.block, start), Segment())
        return result
    if not context.grad_enabled:
        return function(*args, **kwargs)
    overwritten = _Overwritten()
    frozen = _mapped(lambda x: Tensor._wrap(x._read()), (args, kwargs))
    casting = context, "autocast", context.autocast

    def run() -> Any:
        arguments, keywords = _mapped(lambda x: Tensor._wrap(x._read()), frozen)
        with replaced(casting):
            return function(*arguments, **keywords)

    result = overwritten.run(run)
    outputs = _values(result)
    sources = _sources(outputs, start)
    tracked = [value.requires_grad for value in outputs]
    if not sources:
        return result

    def vjp(grads: Sequence[Value | None], *_: object) -> list[Value | None]:
        create_graph, start = context.grad_enabled, _now()
        with grad_mode(True):
            again = _values(overwritten.run_again(run))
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
