"""NumPy's everyday functions on wires, which the rules are written in."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from dy2st.onnx._graph import Graph, Size, Wire
from dy2st_core.ir.dtypes import BOOL, INT32, INT64, DType, computed_in, is_bfloat16, is_float

END = 2**63 - 1  # of any axis, for Slice


def widened(x: Wire) -> Wire:
    """In int32, int64, float32 or float64. Runtimes have few kernels for other dtypes."""
    return x.astype(computed_in(x.dtype) if is_float(x.dtype) or x.dtype == INT64 else INT32)


def size(x: Wire, axis: int) -> Size:
    if x.known_shape is not None and (known := x.shape[axis]) is not None:
        return known
    return x.graph.op("Gather", x.graph.op("Shape", x), x.graph.scalar(axis))


def sizes(x: Wire) -> list[Size]:
    return [size(x, axis) for axis in range(x.ndim)]


def product(factors: Iterable[Size]) -> Size:
    factors = [n for n in factors if isinstance(n, Wire) or n != 1]
    return functools.reduce(operator.mul, factors) if factors else 1


def smaller(g: Graph, a: Size, b: Size) -> Size:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else g.op("Min", a, b)


def _known(shape: Iterable[Size]) -> list[int | None]:
    return [None if isinstance(n, Wire) else n for n in shape]


def reshaped(x: Wire, shape: Sequence[Size]) -> Wire:
    return x.graph.op("Reshape", x, list(shape), allowzero=1).shaped(_known(shape))


def expanded(x: Wire, shape: Sequence[Size]) -> Wire:
    wide = widened(x) if is_bfloat16(x.dtype) else x
    return x.graph.op("Expand", wide, list(shape)).astype(x.dtype).shaped(_known(shape))


def full(g: Graph, shape: Sequence[Size], value: Any, dtype: DType) -> Wire:
    return expanded(g.constant(value, dtype), shape)


def arange(g: Graph, count: Size, axis: int = 0, rank: int = 1) -> Wire:
    """Positions along `axis`, which broadcast against a tensor of that `rank`."""
    line = g.op("Range", 0, count, 1)
    return unsqueezed(line, range(1, rank - axis))


def unsqueezed(x: Wire, axes: Iterable[int]) -> Wire:
    return x.graph.op("Unsqueeze", x, listed) if (listed := list(axes)) else x


def transposed(x: Wire, perm: Iterable[int]) -> Wire:
    perm = list(perm)
    if perm == sorted(perm):
        return x
    result = x.graph.op("Transpose", x, perm=perm)
    return result if x.known_shape is None else result.shaped(x.shape[axis] for axis in perm)


def moved(x: Wire, source: int, target: int, rank: int) -> Wire:
    """With the axis `source` at `target`."""
    perm = [axis for axis in range(rank) if axis != source]
    return transposed(x, [*perm[:target], source, *perm[target:]])


def sliced(x: Wire, axis: int, start: Size, stop: Size = END) -> Wire:
    return x.graph.op("Slice", x, [start], [stop], [axis])


def flipped(x: Wire, *axes: int) -> Wire:
    count = len(axes)
    return x.graph.op("Slice", x, [-1] * count, [-END] * count, axes, [-1] * count) if axes else x


def joined(axis: int, *parts: Wire) -> Wire:
    return parts[0].graph.op("Concat", *parts, axis=axis)


def where(condition: Wire, x: Any, y: Any) -> Wire:
    """One of `x` and `y` may be a number."""
    g, dtype = condition.graph, (x if isinstance(x, Wire) else y).dtype
    a, b = (side if isinstance(side, Wire) else g.constant(side, dtype) for side in (x, y))
    if dtype == BOOL:
        return (condition & a) | (~condition & b)
    a, b = widened(a), widened(b)
    return g.op("Where", condition, a, b, dtype=a.dtype).astype(dtype)


def is_nan(x: Wire) -> Wire:
    return x.graph.op("IsNaN", x)


def any_of(mask: Wire, axes: Sequence[int] | None = None, keepdim: bool = False) -> Wire:
    """By a sum, which all runtimes agree on if it has no terms."""
    return mask.graph.op("ReduceSum", mask.astype(INT32), axes, keepdims=int(keepdim)) > 0
