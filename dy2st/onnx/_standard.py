"""ONNX's own ops for convolution, pooling, norms and the like. See ops/standard.py."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from dy2st.onnx import _tensors as t
from dy2st.onnx._graph import Graph, Wire
from dy2st.onnx._rules import Rule, rule
from dy2st_core.ir import TensorType, Variable, constant_of
from dy2st_core.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT64, computed_in, is_float
from dy2st_core.ops.attention import named

_OPSETS = {"gelu": 20, "rms_norm": 23}  # that brought these
_ATTENTION_OPSET = 23
_Counts = Sequence[int]

# The operands that become attributes, or must be scalars
_NUMBERS = {
    **dict.fromkeys(
        ("batch_norm", "instance_norm", "layer_norm", "rms_norm", "leaky_relu", "elu"), (1,)
    ),
    **dict.fromkeys(("clip", "hardsigmoid"), (1, 2)),
}
_IN_FLOAT16 = ("conv", "conv_transpose", "max_pool", "relu")  # Others are widened, as eagerly.


def kept_axes(kind: str, rank: int, type: TensorType, **attrs: Any) -> list[int | None]:
    """For each axis of the result, that of the first operand which is as long, if any."""
    if kind == "mean":
        kept = [None if axis in attrs["axes"] else axis for axis in range(rank)]
        return kept if len(type.shape) == rank else [axis for axis in kept if axis is not None]
    if "output" in attrs:
        return [1 - attrs["axis"], None] if attrs["output"] else [0, 1, None]
    if "strides" in attrs or kind == "resize":
        return [0, *[None] * (rank - 1)]
    return [*range(rank - 1), None if kind == "attention" else rank - 1]


def has_standard_form(g: Graph, kind: str, result: Variable, operands: Sequence[Variable]) -> bool:
    """If not, the parts are exported. Runtimes have hardly any of these ops for float64."""
    if computed_in(result.dtype) != FLOAT32 or not is_float(operands[0].dtype):
        return False
    numbers = [constant_of(operands[position]) for position in _NUMBERS.get(kind, ())]
    if any(number is None or number.shape for number in numbers):
        return False
    if kind == "clip":  # With its limits crossed, Clip gives the upper one.
        return bool(numbers[0] <= numbers[1])  # type: ignore[operator]
    return kind not in _OPSETS or g.uses_opset(_OPSETS[kind])


@rule("standard_op")
def _standard_op(g: Graph, *operands: Wire, kind: str, type: TensorType, **attrs: Any) -> Wire:
    dtype = FLOAT16 if type.dtype == FLOAT16 and kind in _IN_FLOAT16 else FLOAT32
    x, *rest = (
        float(x.data) if position in _NUMBERS.get(kind, ()) else _operand(x, dtype)
        for position, x in enumerate(operands)
    )
    assert isinstance(x, Wire)
    if kind == "mean":
        attrs["keepdim"] = len(type.shape) == x.ndim
    if "channels" not in attrs:
        return FORMS[kind](g, x, *rest, **attrs)
    channels = attrs.pop("channels")
    result = FORMS[kind](g, t.moved(x, channels, 1, x.ndim), *rest, **attrs)
    return t.moved(result, 1, channels, x.ndim)


def _operand(x: Wire, dtype: Any) -> Wire:
    if not is_float(x.dtype):
        return x
    if x.data is not None and not x.ndim:
        return x.graph.constant(x.data, dtype)
    return x.astype(dtype)


def _node(kind: str, *numbers: str) -> Rule:
    """`numbers` name the attributes that the operands after the first become."""

    def apply(g: Graph, x: Wire, *rest: Any, **attrs: Any) -> Wire:
        attrs |= dict(zip(numbers, rest, strict=False))
        return g.op(kind, x, *rest[len(numbers) :], **attrs)

    return apply


def _require_room(kind: str, x: Wire, weight: Wire | None = None, **attrs: Any) -> None:
    """ONNX Runtime gives one window, or none, where the input is a little too small."""
    kernel = attrs["kernel"] if weight is None else t.sizes(weight)[2:]
    for axis, taps in enumerate(kernel):
        span = (taps - 1) * attrs.get("dilations", [1] * len(kernel))[axis] + 1
        least = span - sum(attrs["pads"][2 * axis : 2 * axis + 2])
        if isinstance(least, Wire) or (x.shape[2 + axis] is None and least > 1):
            holds = x.graph.scalar(t.size(x, 2 + axis)) >= least
            x.graph.require(holds, f"ValueError: spatial axis {axis} is too short for this {kind}")


def _on_windows(kind: str, **renamed: str) -> Rule:
    def apply(g: Graph, *operands: Wire, pads: _Counts, **attrs: Any) -> Wire:
        if kind != "ConvTranspose":
            _require_room(kind, *operands[:2], pads=pads, **attrs)
        attrs = {renamed.get(name, name): value for name, value in attrs.items()}
        return g.op(kind, *operands, pads=[*pads[::2], *pads[1::2]], **attrs)

    return apply


def _mean(g: Graph, x: Wire, axes: _Counts, keepdim: bool) -> Wire:
    if list(axes) != list(range(2, x.ndim)) or x.ndim > 5 or x.shape[1] is None:
        return g.op("ReduceMean", x, axes, keepdims=int(keepdim))
    pooled = g.op("GlobalAveragePool", x)
    return pooled if keepdim else g.op("Squeeze", pooled, axes)


def _resize(g: Graph, x: Wire, *targets: Wire, mode: str, grid: str) -> Wire:
    attrs: Any = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": "floor"}
    if targets[0].dtype == INT64:
        sizes = [n if n.data is None else int(n.data) for n in targets]
        return g.op("Resize", x, None, None, [*t.sizes(x)[:2], *sizes], **attrs)
    factors = g.constant([1, 1, *(factor.data for factor in targets)], FLOAT32)
    return g.op("Resize", x, None, factors, **attrs)


def _attention(g: Graph, *operands: Wire, causal: bool, masked: bool) -> Wire:
    q, k, v, scale, mask, _ = named(operands, masked)
    *rows, _ = t.sizes(q)
    queries, keys = rows[-1], t.size(k, k.ndim - 2)
    is_whole = g.uses_opset(_ATTENTION_OPSET)
    if causal and (mask is not None or not is_whole):
        earlier = t.arange(g, keys) <= t.arange(g, queries, 0, 2)
        shape = [1] * q.ndim if mask is None else mask.shape
        mask = earlier if mask is None else t.where(earlier, mask, _hidden(mask))
        mask, causal = mask.shaped([*shape[:-2], q.shape[-2], k.shape[-2]]), False
    if is_whole:
        out = _whole_attention(g, q, k, v, scale, mask, causal)
    else:
        scores = g.op("MatMul", q * scale, t.moved(k, k.ndim - 1, k.ndim - 2, k.ndim))
        if mask is not None:
            scores = t.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + mask
        out = g.op("MatMul", g.op("Softmax", scores, axis=-1), v)
    if not masked or mask is None:
        return out
    visible = mask if mask.dtype == BOOL else ~mask.equals(-math.inf)
    return t.where(t.any_of(visible, [q.ndim - 1], keepdim=True), out, 0)  # if it sees no key


def _hidden(mask: Wire) -> Any:
    return False if mask.dtype == BOOL else -math.inf


def _whole_attention(
    g: Graph, q: Wire, k: Wire, v: Wire, scale: Wire, mask: Wire | None, causal: bool
) -> Wire:
    *rows, _ = t.sizes(q)
    factor = float(scale.data) if scale.data is not None and scale.data > 0 else 1.0
    if scale.data is None or scale.data <= 0:
        q = (q * scale).shaped(q.shape)
    if mask is not None:  # ONNX Runtime stretches only its batch and heads.
        heads = rows[1:-1] if set(mask.shape[1:-2]) != {1} else mask.shape[1:-2]
        mask = t.expanded(mask, [t.size(mask, 0), *heads, rows[-1], t.size(k, k.ndim - 2)])
    operands = [x if x is None else _ungrouped(x) for x in (q, k, v, mask)]
    out = g.op("Attention", *operands, scale=factor, is_causal=int(causal))
    return out if q.ndim == 4 else t.reshaped(out, [*rows, t.size(v, 4)])


def _ungrouped(x: Wire) -> Wire:
    """With heads and their groups on one axis."""
    if x.ndim == 4:
        return x
    batch, heads, group, *rest = t.sizes(x)
    return t.reshaped(x, [batch, t.product([heads, group]), *rest])


def _recurrent(kind: str, gates: _Counts, **fixed: Any) -> Rule:
    """`gates` has the position among ours of each of ONNX's."""

    def apply(g: Graph, x: Wire, *operands: Wire, axis: int, reverse: bool, output: int) -> Wire:
        width: Any = operands[1].shape[1]
        of_x, of_h, *biases = (
            t.joined(0, *(t.sliced(weight, 0, at * width, (at + 1) * width) for at in gates))
            for weight in operands[:4]
        )
        given = (of_x, of_h, t.joined(0, *biases), *operands[4:])
        names = [t.unsqueezed(each, [0]).name for each in given]
        if x.shape[axis] is None:
            g.require(g.scalar(t.size(x, axis)) > 0, "ValueError: the input has no time steps")
        inputs = [t.moved(x, axis, 0, 3).name, *names[:3], "", *names[3:]]
        attrs = {"hidden_size": width, "direction": "reverse" if reverse else "forward", **fixed}
        result = g.node(kind, inputs, [FLOAT32] * (len(operands) - 3), attrs)[output]
        if output:
            return g.op("Squeeze", result, [0])
        return t.moved(g.op("Squeeze", result, [1]), 0, axis, 3)

    return apply


FORMS: dict[str, Callable[..., Wire]] = {
    "conv": _on_windows("Conv", groups="group"),
    "conv_transpose": _on_windows("ConvTranspose", groups="group", extras="output_padding"),
    "max_pool": _on_windows("MaxPool", kernel="kernel_shape"),
    "avg_pool": _on_windows("AveragePool", kernel="kernel_shape", counts_pads="count_include_pad"),
    "mean": _mean,
    "batch_norm": _node("BatchNormalization", "epsilon"),
    "instance_norm": _node("InstanceNormalization", "epsilon"),
    "layer_norm": _node("LayerNormalization", "epsilon"),
    "rms_norm": _node("RMSNormalization", "epsilon"),
    "resize": _resize,
    "softmax": _node("Softmax"),
    "log_softmax": _node("LogSoftmax"),
    "gelu": lambda g, x, approximate: g.op("Gelu", x, approximate=("none", "tanh")[approximate]),
    "relu": _node("Relu"),
    "sigmoid": _node("Sigmoid"),
    "prelu": _node("PRelu"),
    "leaky_relu": _node("LeakyRelu", "alpha"),
    "elu": _node("Elu", "alpha"),
    "clip": lambda g, x, least, most: g.op("Clip", x, least, most),
    "hardsigmoid": _node("HardSigmoid", "alpha", "beta"),
    "hardswish": _node("HardSwish"),
    "attention": _attention,
    "lstm": _recurrent("LSTM", gates=(0, 3, 1, 2)),
    "gru": _recurrent("GRU", gates=(1, 0, 2), linear_before_reset=1),
    "tanh_rnn": _recurrent("RNN", gates=(0,)),
    "relu_rnn": _recurrent("RNN", gates=(0,), activations=["Relu"]),
}
