"""Where tensors live, which is on the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NoReturn, TypeAlias


@dataclass(frozen=True)
class CPUPlace:
    """The host's memory."""

    def __repr__(self) -> str:
        return "Place(cpu)"

    def is_cpu_place(self) -> bool:
        return True

    def is_gpu_place(self) -> bool:
        return False


Device: TypeAlias = CPUPlace | str | None

CPU = CPUPlace()


def check_device(device: object, pin_memory: bool = False) -> None:
    """Raise unless `device` is the CPU, or None for the default."""
    if device is not None and device not in ("cpu", "cpu:0", CPU):
        _refuse(device)
    if pin_memory:
        raise NotImplementedError("Pinned memory is not supported: dy2st runs on the CPU.")


def _refuse(device: object) -> NoReturn:
    raise NotImplementedError(
        f"The device {device!r} is not supported: dy2st runs on the CPU. Use 'cpu'."
    )


def CUDAPlace(index: int = 0) -> NoReturn:
    """Refuse: there is no GPU backend."""
    _refuse(f"gpu:{index}")


def set_device(device: CPUPlace | str) -> CPUPlace:
    """Choose the device of new tensors. Only "cpu" is supported."""
    check_device(device)
    return CPU


def get_device(input: object = None) -> str | int:
    """Return the current device's name, or for a tensor its device's index: -1 for the CPU."""
    return "cpu" if input is None else -1


def is_compiled_with_cuda() -> bool:
    """Return False: there is no GPU backend."""
    return False
