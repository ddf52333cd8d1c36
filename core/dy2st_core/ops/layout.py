"""Ops that change where a value lives, and never what it is."""

from __future__ import annotations

from dy2st_core.ir import Layout, Primitive, Value, bind, each


def align(cotangent: Value, layout: Layout | None) -> Value:
    """Lay a gradient out to suit a value that has `layout`."""
    return cotangent


# Layout None gives a plain tensor, whole on every rank.
reshard = Primitive(
    "reshard",
    infer=lambda x, layout: x,
    kernel=lambda xp, x, layout: x,
    vjp=each(lambda grad, out, x, layout: bind(reshard, grad, layout=x.layout)),
)
