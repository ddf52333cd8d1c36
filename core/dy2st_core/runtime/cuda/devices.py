"""Finding GPUs, and moving arrays. A device is a GPU's index, or CPU."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import locate
from dy2st_core.ops.lists import Stack, stack_of
from dy2st_core.runtime.calls import DeviceMemoryError
from dy2st_core.runtime.mpi import launcher

CPU = -1
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100  # cudaError_t

# Until a GPU has been asked for, every array is NumPy's, and nothing needs to look.
in_use = False


def count() -> int:
    """How many GPUs there are. With none, the error says what is missing."""
    try:
        import cupy
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        raise RuntimeError(
            f"The GPU needs CuPy, which {problem}. Install it with "
            "`pip install 'dy2st[cuda13]'`, or 'dy2st[cuda12]' if nvidia-smi shows CUDA 12."
        ) from error
    try:
        found = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise RuntimeError(_driver_problem(cupy.cuda.runtime.driverGetVersion())) from error
        if error.status != _NO_DEVICE:
            raise RuntimeError(f"CUDA does not start ({error}). Check nvidia-smi.") from error
        found = 0
    if not found:
        raise RuntimeError(
            "CuPy and the NVIDIA driver are installed, but they see no GPU. Check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES; a container needs `--gpus all`."
        )
    return int(found)


def _driver_problem(version: int) -> str:
    if not version:
        return (
            "The GPU needs the NVIDIA driver, which is not installed. Install it from your "
            "distribution or from nvidia.com/drivers; a container needs `--gpus all`."
        )
    return (
        f"The NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, which is too old "
        "for this CuPy. Update the driver, or install the CuPy that matches it."
    )


def claim(index: int | None) -> int:
    """Check that this GPU exists. With no index, the ranks of one host take its GPUs in turn."""
    global in_use
    found = count()
    if index is None:
        index = launcher.local_rank() % found
    if index >= found:
        raise ValueError(f"There is no gpu:{index}: the last GPU here is gpu:{found - 1}.")
    in_use = True
    return index


@contextlib.contextmanager
def using(device: int) -> Iterator[None]:
    """Make it the current GPU. CuPy's error for a full one, which names the size, becomes ours."""
    import cupy

    try:
        with cupy.cuda.Device(device):
            yield
    except cupy.cuda.memory.OutOfMemoryError as error:
        ours = DeviceMemoryError(f"{name_of(device)} is full. {error}")
        raise locate(ours, getattr(error, "_dy2st_location", None)) from error


def name_of(device: int) -> str:
    return "cpu" if device == CPU else f"gpu:{device}"


def device_of(array: Any) -> int:
    if array is None or isinstance(array, (np.ndarray, np.generic)):
        return CPU
    return array.device.id  # type: ignore[no-any-return]


def to_host(array: Any) -> Any:
    return transfer(array, CPU)


def are_true(flags: Sequence[Any]) -> list[bool]:
    """Whether each array is all true. Those of one GPU cost one wait."""
    device = max(map(device_of, flags), default=CPU)
    if device == CPU or any(device_of(flag) != device for flag in flags):
        return [bool(flag.all()) for flag in flags]
    import cupy

    with using(device):
        each = [(flag if flag.size == 1 else flag.all()).reshape(1) for flag in flags]
        return cupy.concatenate(each).get().tolist()  # type: ignore[no-any-return]


def transfer(array: Any, device: int) -> Any:
    """An array or a run-time list on `device`: itself, if it is an array that is there already."""
    if isinstance(array, Stack):
        return stack_of(transfer(element, device) for element in array.elements())
    source = device_of(array)
    if source == device or array is None:
        return array
    if device == CPU:
        return array.get()
    import cupy

    if source == CPU:
        with using(device):
            return upload(array)
    # Neither GPU's stream waits for the other's, and the source may be overwritten at once.
    with using(source):
        array = contiguous(array)
        cupy.cuda.get_current_stream().synchronize()
    with using(device):
        moved = array.copy()
        cupy.cuda.get_current_stream().synchronize()
    return moved


def upload(array: Any, blocking: bool = False) -> Any:
    """A host array's C-contiguous copy on the current GPU."""
    import cupy

    if not array.ndim and array == 0 and any(array.tobytes()):  # CuPy would turn -0.0 into 0.0.
        return upload(array.reshape(1), blocking).reshape(()).copy()
    return cupy.asarray(array, order="C", blocking=blocking)


def contiguous(array: Any) -> Any:
    return array if array.flags.c_contiguous else array.copy()


def as_operand(array: Any, device: int) -> Any:
    """`transfer`, for what will only be read. Literals recur, so each is sent once."""
    if isinstance(array, np.ndarray) and not array.ndim and device != CPU:
        return _scalar(array.dtype, array.tobytes(), device)
    return transfer(array, device)


@functools.lru_cache(1024)
def _scalar(dtype: np.dtype[Any], content: bytes, device: int) -> Any:
    return transfer(np.frombuffer(content, dtype).reshape(()), device)


def private_copy(array: Any, device: int) -> Any:
    """A C-contiguous copy on the GPU `device`, which nothing else holds."""
    if device_of(array) != device:
        return transfer(array, device)
    with using(device):
        return array.copy()
