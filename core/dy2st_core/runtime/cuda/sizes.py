"""The values of symbolic sizes on the host, and the device memory that depends on them."""

from __future__ import annotations

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from dy2st_core.ir.dtypes import UINT8, DType
from dy2st_core.ir.extents import EVALUATE, Atom, Formula, Size, factors, symbols_of
from dy2st_core.runtime.callbacks import no_memory
from dy2st_core.runtime.calls import DeviceMemoryError

NO_SIZE = -(2**63)  # what an overflow gives, and all that follows from it, as on the CPU
_MOST_BYTES = 2**62


class SizeValues(dict[Atom | Size, int]):
    """A size is worked out when it is first asked for, and kept until a symbol in it changes."""

    def __init__(self) -> None:
        self._users: defaultdict[Atom, set[Atom | Size]] = defaultdict(set)

    def define(self, symbol: Atom, value: int) -> None:
        if self.get(symbol) != value:
            for user in self._users[symbol]:
                self.pop(user, None)
            self[symbol] = value

    def __missing__(self, key: Atom | Size) -> int:
        if not isinstance(key, Atom):
            coefficient, atoms = factors(key)
            value = self._folded(operator.mul, [*map(self.__getitem__, atoms), coefficient, 1])
        elif key.formula is Formula.SYMBOL:
            raise KeyError(f"the size {key} is read before it is set")
        else:
            values = [*map(self.__getitem__, key.operands)]
            apply = EVALUATE[key.formula]
            value = self._folded(apply, values) if values[1:] else _checked(apply, *values)
        for symbol in key.symbols if isinstance(key, Atom) else symbols_of(key):
            self._users[symbol].add(key)
        self[key] = value
        return value

    @staticmethod
    def _folded(apply: Callable[..., int], values: Iterable[int]) -> int:
        return functools.reduce(functools.partial(_checked, apply), values)


def _checked(apply: Callable[..., int], *operands: int) -> int:
    value = NO_SIZE if NO_SIZE in operands else apply(*operands)
    return value if NO_SIZE < value < -NO_SIZE else NO_SIZE


class Slot:
    """Device memory for buffers of symbolic sizes. It only grows, and is kept from call to call."""

    def __init__(self) -> None:
        self.release()

    def release(self) -> None:
        """Leave the memory to the arrays that are views of it."""
        self._replace(_allocate(0))

    def reserve(self, wanted: int) -> None:
        """Keeps the content. If there is no such memory, it raises and is as it was."""
        if 0 <= wanted <= self.bytes:
            return
        if not 0 <= wanted < _MOST_BYTES:
            raise no_memory(wanted)
        try:  # What grows a little at a time is moved only a logarithmic number of times.
            memory = _allocate(max(wanted, self.bytes + self.bytes // 2))
        except MemoryError:
            memory = _allocate(wanted)
        if self.bytes:
            memory.data.copy_from_device_async(self._memory.data, self.bytes)
        self._replace(memory)

    def array(self, dtype: DType) -> Any:
        """All of it, as elements of `dtype`."""
        if (array := self._arrays.get(dtype)) is None:
            import cupy

            shape = (self.bytes // dtype.itemsize,)
            array = self._arrays[dtype] = cupy.ndarray(shape, dtype, self._memory.data)
        return array

    def _replace(self, memory: Any) -> None:
        self._memory, self.bytes = memory, int(memory.size)
        self._arrays: dict[DType, Any] = {}


def _allocate(count: int) -> Any:
    return allocate((count,), UINT8)


def allocate(shape: Any, dtype: DType) -> Any:
    import cupy

    try:
        return cupy.empty(shape, dtype)
    except MemoryError as error:
        wanted, where = math.prod(shape) * dtype.itemsize, cupy.cuda.runtime.getDevice()
        raise DeviceMemoryError(
            f"Unable to allocate {wanted} bytes on gpu:{where} for a compiled function. Use a "
            "smaller batch, `recompute` or half precision, or free other tensors."
        ) from error
