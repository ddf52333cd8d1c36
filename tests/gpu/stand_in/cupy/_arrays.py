"""Device arrays, which are NumPy arrays behind a wall. They allow no more than CuPy's do."""

import ctypes
import functools
from types import SimpleNamespace

import numpy as np

from cupy import _dlpack, _streams

events, current = _streams.events, _streams.current
FRESH_BYTE = 0xCB  # fills new memory, so that reading it shows


class MemoryPointer:
    def __init__(self, memory, offset, device_id):
        self._memory, self._offset, self.device_id = memory, offset, device_id

    @property
    def ptr(self):
        if not self._memory.size:
            return 0  # as in CuPy, so a kernel that touches it crashes
        _streams.register(self._memory)
        return self._memory.ctypes.data + self._offset

    def __add__(self, offset):
        assert self._memory.size or not offset
        return MemoryPointer(self._memory, self._offset + offset, self.device_id)

    def copy_from_device_async(self, src, size):
        target, source = (p._memory[p._offset : p._offset + size] for p in (self, src))
        assert target.size == source.size == size, "the copy leaves its allocation"
        assert not np.shares_memory(target, source), "CUDA's copies may not overlap"
        ends = self.ptr, src.ptr
        _streams.submit("copy", lambda: ctypes.memmove(*ends, size), ends)

    def memset_async(self, value, size):
        _streams.check_allocated(start := self.ptr, size)
        _streams.submit("copy", lambda: ctypes.memset(start, value, size), [start])


def unwrap(value):
    if isinstance(value, ndarray):
        if value.device.id != current.device:
            raise ValueError(f"The array is on GPU {value.device.id}, which is not the current one")
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, (list, tuple)):
        return type(value)(map(unwrap, value))
    return value


def wrap(value):
    if isinstance(value, tuple):
        return tuple(map(wrap, value))
    if not isinstance(value, (np.ndarray, np.generic)):
        return value
    if np.asarray(value).base is None:
        _streams.allocating(value.nbytes)
    array = object.__new__(ndarray)
    array._host, array.device = np.asarray(value), SimpleNamespace(id=current.device)
    return array


def lifted(function, *keywords, most=None):
    """`function` on device arrays, with only these keywords and `most` positional arguments."""

    def call(*args, **kwargs):
        if kwargs.keys() - set(keywords) or len(args) > (most or len(args)):
            raise TypeError(f"CuPy's {function.__name__} does not take these: {args} {kwargs}")
        try:
            with np.errstate(all="ignore"):
                return wrap(function(*unwrap(args), **{k: unwrap(v) for k, v in kwargs.items()}))
        except MemoryError as error:
            raise _streams.OutOfMemoryError(error) from None

    call.keywords = keywords
    return call


def _wrapped_around(shape, key):
    """CuPy wraps an index array that is out of range."""
    key = key if isinstance(key, tuple) else (key,)
    at = next((i for i, part in enumerate(key) if part is ...), len(key))
    whole = [slice(None)] * (len(shape) - sum(part is not None and part is not ... for part in key))
    sizes, parts = iter(shape), []
    for part in (*key[:at], *whole, *key[at + 1 :]):
        size = 0 if part is None else next(sizes)
        parts.append(part % size if isinstance(part, np.ndarray) and size else part)
    return (*parts, ...)  # so that one element is an array too


def _position_of(extreme, x, axis):
    """CuPy's threads each take a stride of the line, and then combine in a tree, the far half
    first. Of two NaNs the left one stays, which need not be the earlier."""
    ranks = np.arange(x.shape[axis]) % 512
    ranks = sum((ranks >> bit & 1) << 8 - bit for bit in range(9))
    is_nan = np.moveaxis(x != x, axis, -1)
    return np.where(is_nan.any(-1), np.where(is_nan, ranks, 512).argmin(-1), extreme(x, axis))


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.device = SimpleNamespace(id=current.device)
        if memptr is None:
            size = int(np.prod(shape)) * np.dtype(dtype).itemsize
            _streams.allocating(size)
            memptr = MemoryPointer(np.full(size, FRESH_BYTE, np.uint8), 0, current.device)
        assert memptr.device_id == current.device
        self._host = np.ndarray(shape, dtype, memptr._memory, memptr._offset, strides)

    shape, dtype, ndim, size, nbytes, itemsize, strides, flags = (
        property(lambda self, name=name: getattr(self._host, name))
        for name in "shape dtype ndim size nbytes itemsize strides flags".split()
    )

    real, imag = (
        property(
            lambda self, name=name: wrap(getattr(unwrap(self), name)),
            lambda self, part, name=name: setattr(unwrap(self), name, unwrap(part)),
        )
        for name in ("real", "imag")
    )

    @property
    def base(self):
        return None if self._host.base is None else wrap(self._host.base)

    @functools.cached_property
    def data(self):
        owner = self._host
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        memory = owner.ravel("K").view(np.uint8)
        offset = self._host.ctypes.data - memory.ctypes.data if self.size else 0
        return MemoryPointer(memory, offset, self.device.id)

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def get(self, *, out=None, blocking=True):
        _streams.forbid("copy to the host")
        if blocking:
            _streams.wait()
        if out is None:
            return self._host.copy()
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        if blocking:
            out[...] = self._host
        else:  # it arrives only when the stream is synchronised
            out.reshape(-1).view(np.uint8)[...] = FRESH_BYTE
            content = self._host if _streams.running else self._host.copy()
            _streams.in_flight.append((out, content))
        return out

    def copy(self):
        """To the current GPU, on a stream that does not wait for those of any other."""
        is_ready = self.flags.c_contiguous and self.device.id not in _streams.busy
        assert self.device.id == current.device or is_ready, "it may not have been written yet"
        return wrap(self._host.copy())

    def view(self, dtype=None):
        view = wrap(self._host.view(dtype or self.dtype))
        view.device = self.device  # It runs no kernel, so any GPU may be current.
        return view

    def item(self):
        return self.get().item()

    def tobytes(self):
        return self.get().tobytes()

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __getitem__(self, key):
        return wrap(unwrap(self)[_wrapped_around(self.shape, unwrap(key))])

    def __setitem__(self, key, value):
        _streams.forbid("op of CuPy's")
        unwrap(self)[_wrapped_around(self.shape, unwrap(key))] = unwrap(value)

    def take(self, indices, axis=None):
        return wrap(unwrap(self).take(unwrap(indices), axis, mode="wrap"))

    @property
    def __cuda_array_interface__(self):
        return {**self._host.__array_interface__, "version": 3}

    def __dlpack__(self, **options):
        return _dlpack.exported(self._host, self.device.id, **options)

    def __dlpack_device__(self):
        return 2, self.device.id


METHODS = {
    **dict.fromkeys(("sum", "prod", "max", "min", "any", "all"), ("keepdims",)),
    **dict.fromkeys("reshape transpose swapaxes cumsum cumprod".split(), ()),
    "astype": ("copy",),
}
OPERATORS = (
    "add radd sub rsub mul rmul and or xor rshift matmul lt le gt ge eq ne abs neg invert"
).split()
for _name, _keywords in METHODS.items():
    setattr(ndarray, _name, lifted(getattr(np.ndarray, _name), *_keywords))
for _name in ("argmax", "argmin"):
    setattr(ndarray, _name, lifted(functools.partial(_position_of, getattr(np, _name))))
for _name in OPERATORS:
    setattr(ndarray, f"__{_name}__", lifted(getattr(np.ndarray, f"__{_name}__")))
