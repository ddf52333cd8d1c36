"""Making views, such that a view of a view of a view costs no more to read than the first."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from dy2st.tensor.engine.handle import Handle, ViewOrigin
from dy2st_core.ir import Value, grad_mode

_Handle = TypeVar("_Handle", bound=Handle)

# Reading a view reads each view that it came from, so a loop of `x = x[1:]` would slow down and
# then overflow the stack. Past this depth a view hangs from the root instead.
_DEEPEST = 16


class Link(NamedTuple):
    take: Callable[[Value], Value]
    put: Callable[[Value, Value], Value]
    grad_enabled: bool


class Chain(list[Link]):
    """The way from a root to a view, which is followed in a loop and not by recursion."""

    def _values(self, root: Value) -> list[Value]:
        values = [root]
        for link in self:
            with grad_mode(link.grad_enabled):
                values.append(link.take(values[-1]))
        return values

    def take(self, root: Value) -> Value:
        return self._values(root)[-1]

    def put(self, root: Value, part: Value) -> Value:
        for link, whole in zip(self[::-1], self._values(root)[-2::-1], strict=True):
            part = link.put(whole, part)
        return part


def viewing(
    kind: type[_Handle],
    base: Handle,
    take: Callable[[Value], Value],
    put: Callable[[Value, Value], Value],
) -> _Handle:
    """Return `take(base)`, such that a write to either shows in the other."""
    result = kind._viewing(base, take, put)
    if base._view is None:
        return result
    path: list[ViewOrigin] = []
    root: Handle = result
    detached = False
    while root._view is not None and root._follows_base():
        path.append(root._view)
        detached = detached or getattr(root, "_detached", False)
        root = root._view.base
    if len(path) > _DEEPEST:
        chain = Chain()
        for view in reversed(path):
            earlier = getattr(view.take, "__self__", None)
            link = Link(view.take, view.put, view.grad_enabled)
            chain += earlier if isinstance(earlier, Chain) else [link]
        result._view = ViewOrigin(root, chain.take, chain.put, root._read(), path[0].grad_enabled)
        vars(result)["_detached"] = detached
    return result
