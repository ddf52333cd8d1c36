"""Reductions, scans and products."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2st.onnx import _tensors as t
from dy2st.onnx._elementwise import log1p
from dy2st.onnx._graph import Graph, Wire
from dy2st.onnx._rules import NoForm, rule
from dy2st_core.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, INT64, highest, is_float, is_int, lowest
from dy2st_core.ops.elementwise import cast
from dy2st_core.ops.shapes import reshape

_Axes = Sequence[int]

# ---- Scans ----


def _by_doubling(
    g: Graph, axis: int, join: Callable[..., Sequence[Wire]], *parts: Wire
) -> list[Wire]:
    """A scan in log n trips. `join(*earlier, *later)` combines two spans."""
    length = t.size(parts[0], axis)

    def step(reach: Wire, *spans: Wire) -> list[Wire]:
        earlier = [t.sliced(span, axis, 0, -reach) for span in spans]
        new = join(*earlier, *(t.sliced(span, axis, reach) for span in spans))
        pairs = zip(spans, new, strict=True)
        ends = [t.joined(axis, t.sliced(span, axis, 0, reach), rest) for span, rest in pairs]
        return [reach * 2 < length, reach * 2, *ends]

    return g.loop(g.scalar(length) > 1, [g.scalar(1), *parts], step)[1:]


def _doubled(x: Wire) -> Wire:
    """As eagerly, running totals are kept in 64 bits."""
    return x.astype(FLOAT64 if is_float(x.dtype) else INT64)


@rule("cumsum")
def _cumsum(g: Graph, x: Wire, axis: int, reverse: bool = False) -> Wire:
    return g.op("CumSum", _doubled(x), g.scalar(axis), reverse=int(reverse))


@rule("cumprod")
def _cumprod(g: Graph, x: Wire, axis: int, reverse: bool = False) -> Wire:
    turned = [axis] * reverse
    (products,) = _by_doubling(g, axis, lambda a, b: [a * b], t.flipped(_doubled(x), *turned))
    return t.flipped(products, *turned)


@rule("discounted_sum")
def _discounted_sum(g: Graph, x: Wire, factors: Wire, axis: int, reverse: bool) -> Wire:
    def join(total: Wire, factor: Wire, later_total: Wire, later_factor: Wire) -> list[Wire]:
        return [later_total + later_factor * total, factor * later_factor]

    terms, links = (t.flipped(_doubled(part), *[axis] * reverse) for part in (x, factors))
    if not reverse:
        links = t.joined(axis, t.sliced(links, axis, 0, 1), t.sliced(links, axis, 0, -1))
    return t.flipped(_by_doubling(g, axis, join, terms, links)[0], *[axis] * reverse)


@rule("logcumsumexp")
def _logcumsumexp(g: Graph, x: Wire, axis: int) -> Wire:
    def join(a: Wire, b: Wire) -> list[Wire]:
        return [g.op("Max", a, b) + log1p(g, g.op("Exp", t.where(a.equals(b), 0, -abs(a - b))))]

    return _by_doubling(g, axis, join, _doubled(x))[0]


@rule("running_best")
def _running_best(g: Graph, x: Wire, axis: int, largest: bool) -> Wire:
    def join(a: Wire, a_at: Wire, b: Wire, b_at: Wire) -> list[Wire]:
        wins = b >= a if largest else b <= a
        wins = wins | t.is_nan(b) if is_float(x.dtype) else wins
        return [t.where(wins, b, a), t.where(wins, b_at, a_at)]

    places = t.expanded(t.arange(g, t.size(x, axis), axis, x.ndim), t.sizes(x))
    return _by_doubling(g, axis, join, x, places)[1]


# ---- Reductions ----


def _by_scan(scan: Callable[..., Wire], identity: int, x: Wire, axes: _Axes, keepdim: bool) -> Wire:
    """For integers, which ONNX Runtime would reduce in float64."""
    g, sizes = x.graph, t.sizes(x)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    outer = [sizes[axis] for axis in kept]
    rows = t.reshaped(t.transposed(x, [*axes, *kept]), [t.product(sizes[i] for i in axes), *outer])
    totals = scan(g, t.joined(0, t.full(g, [1, *outer], identity, x.dtype), rows), 0)
    return t.unsqueezed(g.op("Gather", totals, g.scalar(-1)), axes if keepdim else ())


@rule("reduce_sum", as_stored=True)
def _reduce_sum(g: Graph, x: Wire, axes: _Axes, keepdim: bool) -> Wire:
    if not axes:
        return x
    source = origin.operands[0] if (origin := x.made_by(cast)) else x
    if is_int(x.dtype) and source.dtype.itemsize > 2:
        return _by_scan(_cumsum, 0, x, axes, keepdim)
    terms = t.widened(x) if is_float(x.dtype) else x.astype(INT64)
    return g.op("ReduceSum", terms, axes, keepdims=int(keepdim))


@rule("reduce_prod")
def _reduce_prod(g: Graph, x: Wire, axes: _Axes, keepdim: bool) -> Wire:
    if axes and not is_float(x.dtype):
        return _by_scan(_cumprod, 1, x, axes, keepdim)
    return g.op("ReduceProd", x, axes, keepdims=int(keepdim)) if axes else x


def _extreme(kind: str, identity: Callable[..., Any]) -> Callable[..., Wire]:
    def reduce(g: Graph, x: Wire, axes: _Axes, keepdim: bool) -> Wire:
        if not axes:
            return x
        wide = t.widened(x)
        best = g.op(f"Reduce{kind}", wide, axes, keepdims=int(keepdim))
        if is_float(x.dtype):
            return t.where(t.any_of(t.is_nan(wide), axes, keepdim), math.nan, best)
        # With no elements it gives the wide dtype's identity.
        return best if wide is x else g.op(kind, best, int(identity(x.dtype)))

    return reduce


rule("reduce_max", as_stored=True)(_extreme("Max", lowest))
rule("reduce_min", as_stored=True)(_extreme("Min", highest))


def _position(kind: str) -> Callable[..., Wire]:
    def find(g: Graph, x: Wire, axis: int) -> Wire:
        if x.shape[axis] is None:
            g.require(g.scalar(t.size(x, axis)) > 0, "ValueError: there is no element to choose")
        best = g.op(kind, x, axis=axis, keepdims=0)
        if not is_float(x.dtype):
            return best
        nans = t.is_nan(x)
        first_nan = g.op("ArgMax", t.widened(nans), axis=axis, keepdims=0)
        return t.where(t.any_of(nans, [axis]), first_nan, best)

    return find


rule("argmax")(_position("ArgMax"))
rule("argmin")(_position("ArgMin"))

# ---- Matrices ----


def _matrix(x: Wire) -> Wire:
    """Without leading ones, since runtimes pack a weight only if it has two axes."""
    origin = x.made_by(reshape)
    if origin and None not in x.shape and origin.operands[0].shape == x.shape[-2:]:
        return origin.operands[0]
    return x


@rule("matmul", as_stored=True)
def _matmul(
    g: Graph, x: Wire, y: Wire, transpose_x: bool, transpose_y: bool, sum_batch: bool = False
) -> Wire:
    batch, operands = range(x.ndim - 2), []
    for operand, is_turned in ((x, transpose_x), (_matrix(y), transpose_y)):
        rank = operand.ndim
        operand = operand if operand.dtype == FLOAT16 and not sum_batch else t.widened(operand)
        operands.append(t.moved(operand, rank - 1, rank - 2, rank) if is_turned else operand)
    product = g.op("MatMul", *operands)
    if not sum_batch:
        return product
    return _reduce_sum(g, product.shaped([None] * x.ndim), list(batch), keepdim=True)


@rule("det")
def _det(g: Graph, x: Wire) -> Wire:
    if x.dtype != FLOAT32:
        raise NoForm(f"runtime with a determinant of {x.dtype}")
    return g.op("Det", x)
