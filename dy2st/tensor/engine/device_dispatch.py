"""Which device each value is on, and which one runs each eager op.

An op runs where its operands are. A 0-d host array, such as a literal, goes with any device. What
is made from nothing is made on the current device; but a composite function must work wherever its
arguments are, so until the user's call that made such a temporary returns, it follows them.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from dy2st.tensor.engine import sharded
from dy2st.tensor.engine.journal_hooks import staging
from dy2st_core.ir import Array, Primitive, StagingError, Type, Value, bind_all, context
from dy2st_core.ir.location import is_user_frame
from dy2st_core.ops.markers import custom
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.cuda.devices import CPU, device_of, name_of, transfer

current = CPU
_temporaries: dict[int, tuple[object, weakref.ref[Any]]] = {}  # by the id of the data


def location(value: Value) -> int | None:
    """The device that holds a value, or None if it goes with any."""
    if type(value) is not Array or value.data is None:
        return None
    if isinstance(value.data, np.ndarray):
        return CPU if value.type.shape else None
    return device_of(value.data)


def locations(values: Iterable[Value]) -> set[int]:
    return {found for value in values if (found := location(value)) is not None}


def where_is(value: Value) -> int:
    """The device that a user is told. All of a compiled function runs on one."""
    if type(value) is Array and staging.session is None:
        return device_of(value.data)
    return current if staging.session is None else staging.session.device()


def mixing(what: str, found: Iterable[int]) -> str:
    listing = " and ".join(map(name_of, sorted(found)))
    return f"{what} got tensors on {listing}. Bring them to one device with .to(device)."


def _user_call() -> object:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_frame(frame):
        frame = frame.f_back
    return frame and (id(frame), frame.f_code, frame.f_lasti)


def _mark_temporary(data: Any) -> None:
    key, forget = id(data), _temporaries.pop
    _temporaries[key] = _user_call(), weakref.ref(data, lambda _: forget(key, None))


def _is_temporary(value: Array) -> bool:
    made = None if value.requires_grad else _temporaries.get(id(value.data))
    return made is not None and made[0] == _user_call()


def fresh(value: Array, scalars_too: bool = False) -> Array:
    """Put host data that was just made on the current device, as a temporary."""
    if context.builder is not None or value.data is None or not (value.type.shape or scalars_too):
        return value
    value = value.with_data(transfer(value.data, current))
    _mark_temporary(value.data)
    return value


def loaded(value: Array) -> Array:
    """Put host data that was read from a file on the current device."""
    return value.with_data(transfer(value.data, current))


def moved(value: Value, device: int) -> Value:
    """The value on `device`. Its gradient goes back to where it came from."""
    if type(value) is not Array:
        if staging.session is not None and (found := staging.session.device()) != device:
            raise StagingError(
                f"This compiled function runs on {name_of(found)}, and cannot move a tensor to "
                f"{name_of(device)}.",
                "Move its arguments before the call, or its results after it.",
            )
        return value
    source = device_of(value.data)
    if source == device or context.builder is not None:
        return value
    copy = value.with_data(transfer(value.data, device))
    if not (value.requires_grad and context.grad_enabled):
        return copy

    def move_back(grads: Sequence[Value], *_: object) -> list[Value]:
        return [moved(grads[0], source)]

    return bind_all(custom, copy, value, count=1, vjp=move_back)[0]


def beside(value: Value, other: Value) -> Value:
    """`value`, on the device of `other` if that has one."""
    found = location(other) if devices.in_use else None
    return value if found is None else moved(value, found)


def on_host(value: Value) -> Value:
    return moved(value, CPU) if devices.in_use and type(value) is Array else value


def evaluate(
    primitive: Primitive, operands: Sequence[Array], attrs: dict[str, Any], types: Sequence[Type]
) -> tuple[Sequence[Array], list[Array]]:
    """Run one op once a GPU is in use. Returns the operands for the tape, and the outputs."""
    if primitive.is_identity:
        return operands, [operand.untracked() for operand in operands[: len(types)]]
    fixed = locations(operand for operand in operands if not _is_temporary(operand))
    if len(fixed) > 1:
        raise RuntimeError(mixing(f"The op {primitive}", fixed))
    default = current if any(type.shape for type in types) else CPU
    device = max(fixed or locations(operands) or {default})
    operands = [
        x if location(x) in (None, device) else x.with_data(transfer(x.data, device))
        for x in operands
    ]
    arrays = [devices.as_operand(operand.data, device) for operand in operands]
    if device == CPU:
        outputs = _run(primitive, operands, arrays, attrs, types, None)
    else:
        # Late: it loads the code generator, which eager work on a CPU never needs.
        from dy2st_core.runtime.cuda.kernels import run_kernel

        with devices.using(device):
            outputs = _run(primitive, operands, arrays, attrs, types, run_kernel)
    for output in () if fixed else outputs:
        _mark_temporary(output.data)
    return operands, outputs


@np.errstate(all="ignore")
def _run(
    primitive: Primitive,
    operands: Sequence[Array],
    arrays: Sequence[Any],
    attrs: dict[str, Any],
    types: Sequence[Type],
    kernels: Any,
) -> list[Array]:
    if "layout" in attrs or any(operand.layout for operand in operands):
        blocks = [x.with_data(data) for data, x in zip(arrays, operands, strict=True)]
        return sharded.evaluate(primitive, blocks, attrs, types, kernels)
    assert primitive.kernel is not None
    result = (
        kernels(primitive, arrays, attrs) if kernels else primitive.kernel(np, *arrays, **attrs)
    )
    results = result if primitive.multiple else [result]
    return [Array(data if kernels else np.asarray(data)) for data in results]
