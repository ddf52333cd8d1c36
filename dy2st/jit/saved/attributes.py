"""Types and op attributes as JSON.

Attributes reach generated code, so a file can give only what each primitive declares: ints in
range, bools, and members of fixed tables. The only text of a file that gets through is that of
messages, which stays data.
"""

from __future__ import annotations

import builtins
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from dy2st.formats.tensor_file import FormatError
from dy2st.jit.state.messages import STREAMS, Pieces, Printing, Raising
from dy2st.tensor.engine.placeholders import Field
from dy2st_core.ir import Attr, ListType, Primitive, TensorType, Type
from dy2st_core.ir.dtypes import SUPPORTED, DType, named
from dy2st_core.ops.effects import Failure

_T = TypeVar("_T")
_MOST_ELEMENTS = 2**48
_MOST_AXES = 32
_HUGE_WIDTH = re.compile(r"\d{6}")


def expect(value: Any, kind: type[_T], what: str) -> _T:
    if type(value) is not kind:
        raise FormatError(f"{what} is not of type {kind.__name__}")
    return value


def _count(value: Any) -> int:
    if not 0 <= expect(value, int, "a size or an axis") < _MOST_ELEMENTS:
        raise FormatError(f"the size or axis {value} is out of range")
    return value  # type: ignore[no-any-return]


def _optional(read: Callable[[Any], _T]) -> Callable[[Any], _T | None]:
    return lambda value: None if value is None else read(value)


def _each(read: Callable[[Any], _T]) -> Callable[[Any], tuple[_T, ...]]:
    def read_all(values: Any) -> tuple[_T, ...]:
        if len(expect(values, list, "a shape")) > _MOST_AXES:
            raise FormatError("a tensor has too many axes")
        return tuple(map(read, values))

    return read_all


def _one_of(table: Mapping[str, _T]) -> Callable[[Any], _T]:
    def read(name: Any) -> _T:
        if expect(name, str, "a name") not in table:
            raise FormatError(f"{name[:40]!r} is not one of {', '.join(table)}"[:200])
        return table[name]

    return read


def _shape(sizes: Any) -> tuple[int | None, ...]:
    shape, elements = _each(_optional(_count))(sizes), 1
    for size in shape:
        elements = _count(elements * (size or 1))
    return shape


def _dtype(data: Any) -> DType:
    return named(_choice(SUPPORTED, data))


def read_type(data: Any) -> Type:
    if "list" in expect(data, dict, "a type"):
        return ListType(read_type(data["list"]))
    return TensorType(_dtype(data["dtype"]), _shape(data["shape"]))


def write_type(type: Type) -> Any:
    if isinstance(type, ListType):
        return {"list": write_type(type.element)}
    return {"dtype": type.dtype.name, "shape": list(type.shape)}


_ERRORS = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception)
    if not issubclass(kind, (UnicodeError, BaseExceptionGroup))  # these take more than a message
}


def _pieces(data: Any) -> Pieces:
    def field(kind: Any, spec: Any) -> Field:
        if _HUGE_WIDTH.search(expect(spec, str, "a format")):
            raise FormatError("a format is too wide")
        return Field(_choice(("number", "percent", "tensor", "numbers"), kind), spec)

    return tuple(p if type(p) is str else field(*p) for p in expect(data, list, "a message"))


def _choice(choices: Iterable[str], name: Any) -> str:
    return _one_of({choice: choice for choice in choices})(name)


def _builtin_base(kind: type, otherwise: type) -> str:
    return next((k for k in kind.__mro__ if _ERRORS.get(k.__name__) is k), otherwise).__name__


def _failure(data: Any) -> Failure | Raising:
    kind = _one_of(_ERRORS)(data["kind"])
    if "pieces" in data:
        return Raising(_pieces(data["pieces"]), kind)
    return Failure(kind, expect(data["message"], str, "a message"))


def read_printing(data: Any) -> Printing:
    category = _one_of({n: k for n, k in _ERRORS.items() if issubclass(k, Warning)})
    return Printing(
        _pieces(data["pieces"]),
        _choice(STREAMS, data["stream"]),
        category(data["category"]),
        expect(data["logger"], str, "a logger's name"),
        _count(data["level"]),
    )


def write_printing(printing: Printing) -> Any:
    category = _builtin_base(printing.category, UserWarning)
    return vars(printing) | {"pieces": _listed(printing.pieces), "category": category}


def _listed(pieces: Pieces) -> list[Any]:
    return [piece if isinstance(piece, str) else [piece.kind, piece.spec] for piece in pieces]


_READERS: dict[Attr, Callable[[Any], Any]] = {
    Attr.FLAG: lambda value: expect(value, bool, "a flag"),
    Attr.COUNT: _count,
    Attr.COUNTS: _each(_count),
    Attr.AXIS: _optional(_count),
    Attr.SHAPE: _shape,
    Attr.BOUNDS: _each(_optional(_each(_count))),
    Attr.DTYPE: _dtype,
    Attr.TYPE: read_type,
    Attr.ERROR: _failure,
}


def read_attribute(primitive: Primitive, name: str, data: Any) -> Any:
    kind = _one_of(primitive.attributes)(name)
    return _READERS[kind](data) if isinstance(kind, Attr) else _choice(kind, data)


def write_attribute(kind: Attr | tuple[str, ...], value: Any) -> Any:
    if kind is Attr.TYPE:
        return write_type(value)
    if kind is Attr.ERROR:
        base = {"kind": _builtin_base(value.kind, RuntimeError)}
        if isinstance(value, Raising):
            return base | {"pieces": _listed(value.pieces)}
        return base | {"message": value.message}
    if isinstance(value, (tuple, list)):
        return [write_attribute(kind, item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value.name if isinstance(value, np.dtype) else value
