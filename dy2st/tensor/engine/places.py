"""The names of devices, and moving tensors between them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.handle import Handle, as_leaf
from dy2st.tensor.engine.journal_hooks import staging
from dy2st_core.ir import Array, Value, grad_mode
from dy2st_core.runtime.cuda import devices

FUNCTIONS = "CPUPlace CUDAPlace"

_Tensor = TypeVar("_Tensor", bound=Handle)
_NAME = re.compile(r"(cpu)(?::0)?|(?:gpu|cuda)(?::([0-9]+))?")


@dataclass(frozen=True)
class CPUPlace:
    """The host's memory."""

    def __repr__(self) -> str:
        return "Place(cpu)"

    def is_cpu_place(self) -> bool:
        """Whether this is the host."""
        return True

    def is_gpu_place(self) -> bool:
        """Whether this is a GPU."""
        return False


@dataclass(frozen=True)
class CUDAPlace:
    """The memory of the GPU with this index."""

    index: int = 0

    def __post_init__(self) -> None:
        if type(self.index) is not int or self.index < 0:
            raise ValueError(f"A GPU's index is an int from 0 up, not {self.index!r}.")

    def __repr__(self) -> str:
        return f"Place(gpu:{self.index})"

    def is_cpu_place(self) -> bool:
        """Whether this is the host."""
        return False

    def is_gpu_place(self) -> bool:
        """Whether this is a GPU."""
        return True

    def gpu_device_id(self) -> int:
        """The index of the GPU."""
        return self.index


Place: TypeAlias = CPUPlace | CUDAPlace
Device: TypeAlias = Place | str | None

CPU = CPUPlace()


def resolve(device: object) -> int:
    """The index of the GPU that `device` names, which must exist; or -1 for the CPU."""
    if isinstance(device, (CPUPlace, CUDAPlace)):
        return devices.claim(device.index) if isinstance(device, CUDAPlace) else devices.CPU
    match = _NAME.fullmatch(device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"The device {device!r} is not supported. Use 'cpu', 'gpu' or 'gpu:N'.")
    if match[1]:
        return devices.CPU
    if match[2] is None and device_dispatch.current != devices.CPU:
        return device_dispatch.current
    return devices.claim(None if match[2] is None else int(match[2]))


def check_device(device: object, pin_memory: bool = False) -> None:
    """Raise unless `device` exists, or is None for the default."""
    if device is not None:
        resolve(device)
    if pin_memory:
        raise NotImplementedError("Tensors in pinned memory are not supported.")


def is_current(device: object) -> bool:
    return resolve(device) == device_dispatch.current


def place_of(x: Handle) -> Place:
    value = x._peek()  # First, so that a function being staged counts `x` among its inputs.
    index = device_dispatch.where_is(value)
    return CPU if index == devices.CPU else CUDAPlace(index)


def to_device(x: _Tensor, device: object) -> _Tensor:
    """`x` itself if it is on `device`; or a copy there, through which gradients flow."""
    index, value = resolve(device), x._read()
    result = device_dispatch.moved(value, index)
    return x if result is value else x._wrap(result)


def move_in_place(tensors: Iterable[Handle], device: object) -> None:
    """Bring these tensors and their gradients to `device`. A leaf stays a leaf."""
    index = resolve(device)
    with grad_mode(False):
        for x in tensors if devices.in_use else ():
            value = x._read()
            if (result := device_dispatch.moved(value, index)) is not value:
                x._write(result if value.sink is None else as_leaf(result, value.sink))
            if x._slot is not None and staging.session is None:
                x._slot.value._write(device_dispatch.moved(x._slot.value._peek(), index))
                x._slot.present._write(device_dispatch.on_host(x._slot.present._peek()))


def placed(value: Value, device: object) -> Value:
    """A value that was just made, on `device`; or with None, on the current one if on none yet."""
    if device is not None:
        return device_dispatch.moved(value, resolve(device))
    if type(value) is not Array or device_dispatch.location(value) is not None:
        return value
    return value if value.requires_grad else device_dispatch.fresh(value, scalars_too=True)
