"""Complex numbers, as real tensors with a last axis of two, which is how ONNX's DFT takes them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st.onnx import _tensors as t
from dy2st.onnx._elementwise import atan2
from dy2st.onnx._graph import Graph, Size, Wire
from dy2st.onnx._rules import RULES, NoForm
from dy2st_core.ir import REGISTRY, ListType, Op, Primitive, TensorType, Type
from dy2st_core.ir.dtypes import BOOL, FLOAT64, DType, is_complex, real_of
from dy2st_core.ops.fourier import SCALES
from dy2st_core.ops.products import matmul


class _Pair(NamedTuple):
    re: Wire
    im: Wire

    def each(self, change: Callable[[Wire], Wire]) -> _Pair:
        return _Pair(change(self.re), change(self.im))


def real_type(type: Type) -> Type:
    if not is_complex(type.dtype):
        return type
    if isinstance(type, ListType):
        return ListType(real_type(type.element))
    return TensorType(real_of(type.dtype), (*type.shape, 2))


def as_real(array: Any) -> Any:
    return np.stack([array.real, array.imag], -1) if is_complex(array.dtype) else array


def _packed(z: _Pair, rank: int) -> Wire:
    """It remembers its parts. So between complex ops the packing is dead, and is dropped."""
    whole = t.joined(rank, *(t.unsqueezed(part, [rank]) for part in z))
    return dataclasses.replace(whole, parts=z)


def _unpacked(z: Wire, rank: int) -> _Pair:
    g = z.graph
    return _Pair(*(z.parts or (g.op("Gather", z, g.scalar(i), axis=rank) for i in range(2))))


def on_complexes(g: Graph, op: Op, inputs: Sequence[Wire]) -> list[Wire]:
    """The outputs of an op that takes or gives complex numbers."""
    primitive, types = op.primitive, [x.type for x in (*op.inputs, *op.outputs)]
    if primitive in _UNCHANGED or any(isinstance(type, ListType) for type in types):
        attrs = {name: _real_attribute(value) for name, value in op.attrs.items()}
        found = RULES[primitive](g, *inputs, **attrs)
        return found if primitive.multiple else [found]
    operands = [
        _unpacked(wire, x.ndim).each(lambda part, x=x: part.shaped(x.shape))  # type: ignore[misc]
        if is_complex(x.dtype)
        else wire
        for wire, x in zip(inputs, op.inputs, strict=True)
    ]
    if primitive in _LINEAR and op.attrs.get("mode") != "mul":
        sides = ([x[i] if isinstance(x, _Pair) else x for x in operands] for i in range(2))
        result = _Pair(*(RULES[primitive](g, *side, **op.attrs) for side in sides))
    elif primitive in FORMULAS:
        result = FORMULAS[primitive](g, *operands, **op.attrs)
    else:
        raise NoForm("such op for complex numbers")
    if not isinstance(result, _Pair):
        return [result]
    (output,) = op.outputs
    return [_packed(result.each(lambda part: part.astype(real_of(output.dtype))), output.ndim)]


def _real_attribute(value: Any) -> Any:
    if isinstance(value, (TensorType, ListType)):
        return real_type(value)
    return as_real(value) if isinstance(value, np.ndarray) else value


# ---- Arithmetic ----


def _zeros(x: Wire, dtype: DType) -> Wire:
    return t.full(x.graph, t.sizes(x), 0, dtype)


def _complex(g: Graph, x: Wire, y: Wire) -> _Pair:
    return _Pair(g.op("Expand", x, g.op("Shape", y)), g.op("Expand", y, g.op("Shape", x)))


def _cast(g: Graph, z: Wire | _Pair, dtype: DType) -> Wire | _Pair:
    if isinstance(z, Wire):
        return _Pair(z, _zeros(z, real_of(dtype)))
    return ~(z.re.equals(0) & z.im.equals(0)) if dtype == BOOL else z


def _product(times: Callable[[Wire, Wire], Wire], a: _Pair, b: _Pair) -> _Pair:
    return _Pair(times(a.re, b.re) - times(a.im, b.im), times(a.re, b.im) + times(a.im, b.re))


def _scale(g: Graph, z: _Pair) -> Wire:
    """What brings the parts near 1, so that their squares neither overflow nor vanish."""
    larger = g.op("Max", abs(z.re), abs(z.im))
    return t.where(larger.equals(0) | larger.equals(np.inf), 1, larger)


def _abs(g: Graph, z: _Pair) -> Wire:
    re, im = z.each(lambda part: part / _scale(g, z))
    return g.op("Sqrt", re * re + im * im) * _scale(g, z)


def _divide(g: Graph, a: _Pair, b: _Pair) -> _Pair:
    re, im = b.each(lambda part: part / _scale(g, b))
    size = (re * re + im * im) * _scale(g, b)
    return _product(Wire.__mul__, a, _Pair(re, -im)).each(lambda part: part / size)


def _polar(g: Graph, size: Wire, angle: Wire) -> _Pair:
    return _Pair(size * g.op("Cos", angle), size * g.op("Sin", angle))


def _equal(g: Graph, a: _Pair, b: _Pair) -> Wire:
    return a.re.equals(b.re) & a.im.equals(b.im)


# ---- Fourier transforms, in float64: ONNX Runtime loses digits unless the length is 2**n ----


def _swapped(z: _Pair, inverse: bool) -> _Pair:
    """Between two swaps the forward transform is the inverse, which ONNX Runtime rounds worse."""
    return _Pair(z.im, z.re) if inverse else z


def _transform(g: Graph, z: _Pair, axes: Sequence[int], scale: str, inverse: bool) -> _Pair:
    for axis in axes:
        rank = z.re.ndim
        rows = z.each(lambda part: t.moved(part.astype(FLOAT64), axis, rank - 1, rank))  # noqa: B023
        *batch, length = t.sizes(rows.re)
        # With three axes, every opset's default axis is the middle one.
        flat = t.reshaped(_packed(_swapped(rows, inverse), rank), [t.product(batch), length, 2])
        points = g.scalar(length).astype(FLOAT64)
        factor = g.op("Pow", points, -SCALES.index(scale) / 2)
        whole = t.reshaped(g.op("DFT", flat) * factor, [*batch, length, 2])
        parts = (
            t.moved(part, rank - 1, axis, rank)
            for part in _swapped(_unpacked(whole, rank), inverse)
        )
        z = _Pair(*(part.shaped(z.re.shape) for part in parts))
    return z


def _rfft(g: Graph, x: Wire, axes: Sequence[int], scale: str) -> _Pair:
    length: Size = t.size(x, axes[-1])
    kept = length // 2 + 1 if isinstance(length, int) else length / 2 + 1
    spectrum = _transform(g, _Pair(x, _zeros(x, x.dtype)), axes, scale, inverse=False)
    return spectrum.each(lambda part: t.sliced(part, axes[-1], 0, kept))


def _irfft(g: Graph, z: _Pair, like: Wire, axes: Sequence[int], scale: str) -> Wire:
    z, last, length = _transform(g, z, axes[:-1], scale, True), axes[-1], t.size(like, 0)
    shape = [like.shape[0] if axis == last else size for axis, size in enumerate(z.re.shape)]
    positions = t.arange(g, length)
    sources = g.op("Min", positions, length - positions)
    re, im = z.each(lambda part: g.op("Gather", part, sources, axis=last))
    is_mirrored = t.unsqueezed(sources < positions, range(1, len(shape) - last))
    whole = _Pair(re, t.where(is_mirrored, -im, im)).each(lambda part: part.shaped(shape))
    return _transform(g, whole, [last], scale, inverse=True).re


def _named(names: str) -> set[Primitive]:
    return {REGISTRY[name] for name in names.split()}


_UNCHANGED = _named("barrier constant size_of undefined")
_LINEAR = _named(
    "add concat cumsum expand flip gather negative reduce_sum reshape scatter slice subtract "
    "sum_like transpose update_slice where windows"
)
_FORMULAS: dict[str, Callable[..., Any]] = {
    "complex": _complex,
    "real": lambda g, z: z.re,
    "imag": lambda g, z: z.im,
    "conj": lambda g, z: _Pair(z.re, -z.im),
    "cast": _cast,
    "equal": _equal,
    "not_equal": lambda g, a, b: ~_equal(g, a, b),
    "abs": _abs,
    "multiply": lambda g, a, b: _product(Wire.__mul__, a, b),
    "divide": _divide,
    "matmul": lambda g, a, b, **how: _product(lambda x, y: RULES[matmul](g, x, y, **how), a, b),
    "exp": lambda g, z: _polar(g, g.op("Exp", z.re), z.im),
    "log": lambda g, z: _Pair(g.op("Log", _abs(g, z)), atan2(g, z.im, z.re)),
    "sqrt": lambda g, z: _polar(g, g.op("Sqrt", _abs(g, z)), atan2(g, z.im, z.re) / 2),
    "fft": _transform,
    "rfft": _rfft,
    "irfft": _irfft,
}
FORMULAS = {REGISTRY[name]: formula for name, formula in _FORMULAS.items()}
