"""The batched matrix product."""

from __future__ import annotations

from typing import Any

from dy2st_core.ir import (
    Attr,
    Op,
    Primitive,
    TensorType,
    Value,
    bind,
    broadcast_shapes,
    each,
    holomorphic,
    show_shape,
)
from dy2st_core.ir.dtypes import BOOL
from dy2st_core.ir.rule import Rule, broadcast_into
from dy2st_core.ir.types import agree, count_elements
from dy2st_core.ops.shapes import unbroadcast
from dy2st_core.ops.summation import accurate_sum


def _matmul_type(
    x: TensorType, y: TensorType, transpose_x: bool, transpose_y: bool, sum_batch: bool = False
) -> TensorType:
    if x.dtype != y.dtype or x.dtype == BOOL or not len(x.shape) == len(y.shape) >= 2:
        raise TypeError(f"matmul does not take {x} and {y}")
    rows, inner = x.shape[:-3:-1] if transpose_x else x.shape[-2:]
    depth, columns = y.shape[:-3:-1] if transpose_y else y.shape[-2:]
    if not agree((inner,), (depth,)):
        raise ValueError(
            f"cannot multiply matrices of shapes {show_shape(x.shape)} and {show_shape(y.shape)}: "
            f"the inner sizes are {inner} and {depth}"
        )
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return TensorType(x.dtype, (*((1,) * len(batch) if sum_batch else batch), rows, columns))


def _matmul(
    xp: Any, x: Any, y: Any, transpose_x: bool, transpose_y: bool, sum_batch: bool = False
) -> Any:
    x = x.swapaxes(-1, -2) if transpose_x else x
    y = y.swapaxes(-1, -2) if transpose_y else y
    if x.ndim == 2:
        return x @ y
    batch = tuple(range(x.ndim - 2))
    if sum_batch:
        if x.shape[:-2] != y.shape[:-2]:
            return accurate_sum(xp, x @ y, batch, True)
        total = xp.tensordot(x, y, ((*batch, x.ndim - 1), (*batch, x.ndim - 2)))
        return total.reshape((1,) * len(batch) + total.shape)
    if x.size and y.shape[:-2] == (1,) * len(batch):  # one large product beats many small ones
        product = x.reshape(-1, x.shape[-1]) @ y.reshape(y.shape[-2:])
        return product.reshape(*x.shape[:-1], y.shape[-1])
    return x @ y


def _gradient(operand: Value, a: Value, b: Value, transpose_a: bool, transpose_b: bool) -> Value:
    flags = {"transpose_x": transpose_a, "transpose_y": transpose_b}
    if set(operand.shape[:-2]) == {1} and {*a.shape[:-2], *b.shape[:-2]} != {1}:
        return bind(matmul, a, b, **flags, sum_batch=True)
    return unbroadcast(bind(matmul, a, b, **flags), operand)


def _grad_x(
    grad: Value, out: Value, x: Value, y: Value, transpose_x: bool, transpose_y: bool, **_: bool
) -> Value:
    if transpose_x:
        return _gradient(x, y, grad, transpose_y, True)
    return _gradient(x, grad, y, False, not transpose_y)


def _grad_y(
    grad: Value, out: Value, x: Value, y: Value, transpose_x: bool, transpose_y: bool, **_: bool
) -> Value:
    if transpose_y:
        return _gradient(y, grad, x, True, transpose_x)
    return _gradient(y, x, grad, not transpose_x, False)


def _matmul_sharding(
    x: TensorType, y: TensorType, transpose_x: bool, transpose_y: bool, sum_batch: bool = False
) -> Rule:
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    left = [*broadcast_into(x.shape[:-2], batch), *("km" if transpose_x else "mk")]
    right = [*broadcast_into(y.shape[:-2], batch), *("nk" if transpose_y else "kn")]
    leading = [None if sum_batch else axis for axis in range(len(batch))]
    return Rule([left, right], [[*leading, "m", "n"]], linear=[[0], [1]])


def _matmul_flops(op: Op) -> int:
    depth = op.inputs[0].shape[-2 if op.attrs["transpose_x"] else -1]
    return 2 * count_elements((*op.outputs[0].shape, depth))


# Operands have one rank, and their batch dimensions broadcast. With `sum_batch` the products are
# added up and the batch dimensions become 1, so a shared weight's gradient is one product.
matmul = Primitive(
    "matmul",
    infer=_matmul_type,
    kernel=_matmul,
    computes=True,
    vjp=holomorphic(each(_grad_x, _grad_y)),
    sharding=_matmul_sharding,
    attributes=dict.fromkeys(("transpose_x", "transpose_y", "sum_batch"), Attr.FLAG),
    flops=_matmul_flops,
)
