"""A reader for the pickles that PaddlePaddle writes, which can build data and nothing else.

`pickle.Unpickler` with a list of allowed names would still hand a file's bytes to NumPy's
`__setstate__`, and allocate whatever a length field asks for. So this runs the opcodes itself,
and each name that a file may mention stands for a function below.
"""

from __future__ import annotations

import math
import pickletools
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.tensor_file import FormatError, bytes_left
from dy2st_core.ir.dtypes import BOOL, named

_LITERALS = re.compile(r"(SHORT_)?BIN(INT[12]?|FLOAT|STRING|UNICODE8?|BYTES8?)|LONG[14]|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NAME_TABLE, _SPLIT_TABLE = "StructuredToParameterName@@", "UnpackBigParamInfor@@"
_PLAIN = (str, bytes, int, float, type(None))


@dataclass
class _Pending:
    """An array or dtype, which a pickle first makes and then fills."""

    value: Any = None


@dataclass(frozen=True)
class _Global:
    call: Callable[..., Any]


class _Bounded:
    """A stream that is never asked for more than it has, since a read allocates first."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._size = stream, bytes_left(stream)
        self.readline = stream.readline

    def read(self, count: int) -> bytes:
        return self._stream.read(min(count, self._size))


def read_pickle(
    stream: IO[bytes], alone: bool, leaf: Callable[[NDArray[Any]], Any], keep_name_table: bool
) -> Any:
    """Return the plain containers and values in `stream`, with `leaf` of each array.

    If `alone`, nothing may come after them.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # A damaged name may hold a bad escape.
            return _resolve(_Machine().run(stream, alone), leaf, keep_name_table)
    except FormatError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as e:
        raise FormatError(f"it is truncated or damaged ({str(e)[:200]})") from None


def _refusal(what: str) -> FormatError:
    return FormatError(
        f"it is a pickle that holds more than arrays and plain containers ({what[:200]}), "
        "and loading that could run code"
    )


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}

    def run(self, stream: IO[bytes], alone: bool) -> Any:
        for opcode, argument, _ in pickletools.genops(_Bounded(stream)):  # type: ignore[arg-type]
            self.step(opcode.name, argument)
        if (alone and stream.read(1)) or self.outer:
            raise ValueError("the pickle ends too early")
        (result,) = self.stack
        return result

    def since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self.outer.pop()
        return items

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def push(self, value: Any) -> None:
        self.stack.append(value)

    def step(self, name: str, argument: Any) -> None:
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self.outer.append(self.stack)
                self.stack = []
            case "MEMOIZE":
                self.memo[len(self.memo)] = self.stack[-1]
            case "BINPUT" | "LONG_BINPUT":
                self.memo[argument] = self.stack[-1]
            case "BINGET" | "LONG_BINGET":
                self.push(self.memo[argument])
            case "EMPTY_LIST":
                self.push([])
            case "EMPTY_DICT":
                self.push({})
            case "TUPLE":
                self.push(tuple(self.since_mark()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                self.push(tuple(self.pop(int(name[-1]))))
            case "APPEND" | "APPENDS":
                items = self.pop(1) if name == "APPEND" else self.since_mark()
                list.extend(self.stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self.pop(2) if name == "SETITEM" else self.since_mark()
                _set_items(self.stack[-1], items)
            case "GLOBAL":
                self.push(_look_up(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                self.push(_look_up(*self.pop(2)))
            case "REDUCE":
                function, arguments = self.pop(2)
                self.push(function.call(*arguments))
            case "BUILD":
                state = self.stack.pop()
                _fill(self.stack[-1], state)
            case _ if name in _CONSTANTS:
                self.push(_CONSTANTS[name])
            case _ if _LITERALS.fullmatch(name):
                self.push(argument)
            case _:
                raise _refusal(f"the opcode {name}")


def _set_items(target: Any, items: list[Any]) -> None:
    if not isinstance(target, dict):
        raise TypeError("items are set on something other than a dict")
    for key, value in zip(items[::2], items[1::2], strict=True):
        # Hashing a deeply nested tuple would overflow the C stack.
        if not all(isinstance(part, _PLAIN) for part in (key if type(key) is tuple else (key,))):
            raise _refusal("a key that is not a plain value")
        target[key] = value


def _dtype(code: str, *_flags: Any) -> _Pending:
    if not re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16", code):
        raise _refusal(f"an array of dtype {code!r}")
    return _Pending(np.dtype(code))


def _array(data: Any, dtype: _Pending, shape: tuple[int, ...], order: Any = "C") -> NDArray[Any]:
    if isinstance(data, str):  # Python 2's bytes, as in CIFAR, which are read as Latin-1
        data = data.encode("latin1")
    if not isinstance(dtype.value, np.dtype) or not isinstance(data, (bytes, bytearray)):
        raise TypeError("an array has no dtype or no data")
    if len(shape) > 64 or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise ValueError("an array has an impossible shape")
    if math.prod(shape) * dtype.value.itemsize != len(data):
        raise ValueError("an array's shape does not match its data")
    array = np.frombuffer(data, dtype.value).reshape(shape, order=order)
    if array.dtype == BOOL:  # Kernels take a bool for 0 or 1.
        return np.asarray(array.view(np.uint8) != 0)
    return np.asarray(array, array.dtype.newbyteorder("="))


def _fill(target: Any, state: Any) -> None:
    if not isinstance(target, _Pending):
        raise _refusal("an object with attributes")
    if isinstance(target.value, np.dtype):
        target.value = target.value.newbyteorder(">" if state[1] == ">" else "<")
    else:
        _, shape, dtype, fortran, data = state
        target.value = _array(data, dtype, shape, "F" if fortran else "C")


def _latin1(text: str, encoding: str) -> bytes:
    """Protocol 2 has no bytes, and spells them as text."""
    if encoding != "latin1":
        raise _refusal("a text codec")
    return text.encode("latin1")


def _named_tensor(pair: tuple[str, _Pending]) -> _Pending:
    """Outside a state dict, Paddle pickles a tensor as a call of `tuple((name, array))`."""
    _, array = pair
    if not isinstance(array, _Pending):
        raise TypeError("a tensor has no array")
    return array


_GLOBALS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": lambda: OrderedDict(),
    "builtins.tuple": _named_tensor,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": _latin1,
    "numpy.dtype": _dtype,
    "numpy.ndarray": lambda: _Pending(),
    "numpy._core.multiarray._reconstruct": lambda *_: _Pending(),
    "numpy._core.multiarray.scalar": lambda dtype, data: _array(data, dtype, ())[()],
    "numpy._core.numeric._frombuffer": lambda *state: _Pending(_array(*state)),
}


def _look_up(module: Any, name: Any) -> _Global:
    if not (isinstance(module, str) and isinstance(name, str)):
        raise TypeError("a name is not a string")
    module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
    if f"{module}.{name}" not in _GLOBALS:
        raise _refusal(repr(f"{module}.{name}"))
    return _Global(_GLOBALS[f"{module}.{name}"])


def _resolve(root: Any, leaf: Callable[[NDArray[Any]], Any], keep_name_table: bool) -> Any:
    """Put each array in the place of its `_Pending`. What is shared is visited once."""
    done: dict[int, Any] = {}

    def resolve(value: Any) -> Any:
        if isinstance(value, (*_PLAIN, np.generic)):
            return value
        if id(value) in done:
            return done[id(value)]
        if isinstance(value, _Pending) and isinstance(array := value.value, np.ndarray):
            # uint16 is Paddle's way to store bfloat16.
            made = leaf(array.view(named("bfloat16")) if array.dtype == np.uint16 else array)
            value.value = None  # The leaf is a copy, so the file's bytes can go one by one.
        elif isinstance(value, dict):
            if _SPLIT_TABLE in value:
                raise FormatError("it holds a tensor in pieces. Save it with protocol=4")
            made = type(value)((key, resolve(item)) for key, item in value.items())
            if not keep_name_table:
                made.pop(_NAME_TABLE, None)
        elif isinstance(value, (list, tuple)):
            made = type(value)(map(resolve, value))
        else:
            raise _refusal("a class, a function or an unfinished array")
        return done.setdefault(id(value), made)

    return resolve(root)
