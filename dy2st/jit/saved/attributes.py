"""Types and op attributes as JSON.

Attributes reach generated code, so a file can give only what each primitive declares: ints in
range, bools, and members of fixed tables. No text of a file gets through.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from dy2st.formats.tensor_file import FormatError
from dy2st_core.ir import Attr, ListType, Primitive, TensorType, Type
from dy2st_core.ir.dtypes import SUPPORTED, DType, named
from dy2st_core.ops.effects import Failure

_T = TypeVar("_T")
_MOST_ELEMENTS = 2**48
_MOST_AXES = 32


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
    return named(_one_of({name: name for name in SUPPORTED})(data))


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


def _failure(data: Any) -> Failure:
    return Failure(_one_of(_ERRORS)(data["kind"]), expect(data["message"], str, "a message"))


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
    return (_READERS[kind] if isinstance(kind, Attr) else _one_of({c: c for c in kind}))(data)


def write_attribute(kind: Attr | tuple[str, ...], value: Any) -> Any:
    if kind is Attr.TYPE:
        return write_type(value)
    if kind is Attr.ERROR:
        failure: Failure = getattr(value, "failure", value)
        base = next((k for k in failure.kind.__mro__ if _ERRORS.get(k.__name__) is k), RuntimeError)
        return {"kind": base.__name__, "message": failure.message}
    if isinstance(value, (tuple, list)):
        return [write_attribute(kind, item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value.name if isinstance(value, np.dtype) else value
