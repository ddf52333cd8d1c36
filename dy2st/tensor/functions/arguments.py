"""Reading the arguments that are not operands: axes, sizes, shapes and keywords."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Callable, Container, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from dy2st.tensor.engine import number
from dy2st.tensor.engine.number import Number, number_value
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Primitive, Purity, Shape, Value, Variable, bind, constant_of, show_shape
from dy2st_core.ir.dtypes import is_int
from dy2st_core.ops import elementwise

Size: TypeAlias = int | Number  # A Number is known only at run time.
Scalar: TypeAlias = float | Number | np.number[Any]
Operand: TypeAlias = Tensor | Scalar | complex | NDArray[Any]
IntLike: TypeAlias = int | Number | Tensor | np.integer[Any]
ShapeLike: TypeAlias = Sequence[IntLike] | IntLike | NDArray[Any]
Axes: TypeAlias = int | Sequence[int | Tensor] | Tensor | None

_P = ParamSpec("_P")
_R = TypeVar("_R")
_T = TypeVar("_T")

# Paddle 3 also takes PyTorch's names for its parameters.
ALIASES = {
    "input": "x",
    "tensors": "x",
    "other": "y",
    "exponent": "y",
    "dim": "axis",
    "dims": "axis",
    "size": "shape",
    "start_dim": "start_axis",
    "end_dim": "stop_axis",
    "steps": "num",
    "end": "stop",
    "x1": "x",
    "x2": "y",
    "eps": "epsilon",
    "target": "label",
    "return_indices": "return_mask",
}


def api(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let a public function also take `out=`, and the keywords `input`, `other` and `dim`.

    Functions such as `max` and `split`, whose namesakes in PyTorch mean something else, go without.
    """
    code = inspect.unwrap(function).__code__
    own = frozenset(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        if not kwargs or own.issuperset(kwargs):
            return function(*args, **kwargs)
        out = None if "out" in own else kwargs.pop("out", None)
        return into(out, function(*args, **without_aliases(kwargs, own)))

    return public


def without_aliases(kwargs: dict[str, Any], own: Container[str]) -> dict[str, Any]:
    """Rename, in place, PyTorch's keywords to the parameters in `own` that they stand for."""
    for alias in list(kwargs):
        if alias not in own and (name := ALIASES.get(alias, alias)) in own:
            if name in kwargs:
                raise TypeError(f"Give {name} or {alias}, not both.")
            kwargs[name] = kwargs.pop(alias)
    return kwargs


def named(function: _R, name: str, doc: str) -> _R:
    """Give a function that another has made its public name and docstring."""
    function.__name__ = function.__qualname__ = name  # type: ignore[attr-defined]
    function.__doc__ = doc
    return function


def variant(
    name: str,
    family: Callable[Concatenate[_T, _P], _R],
    first: _T,
    doc: str,
    wrap: Callable[[Any], Any] = api,
    **defaults: object,
) -> Callable[_P, _R]:
    """Return `family` with its first argument given, other `defaults`, and `wrap` around it.

    Unlike a `partial`, it has a name, a docstring and a signature, also in a wrong call's error.
    """
    code, own = family.__code__.replace(co_name=name, co_qualname=name), family.__defaults__ or ()
    optional = code.co_varnames[code.co_argcount - len(own) : code.co_argcount]
    function = types.FunctionType(
        code, family.__globals__, name, (*map(defaults.get, optional, own),)
    )
    function.__kwdefaults__ = family.__kwdefaults__
    function.__annotations__ = family.__annotations__
    return wrap(types.MethodType(named(function, name, doc), first))  # type: ignore[no-any-return]


def into(out: Any, result: _R) -> _R:
    """Return `result`; or, given `out`, a tensor or a tuple of them, store it there instead."""
    if out is None:
        return result
    if isinstance(out, Tensor) and isinstance(result, Tensor):
        if (out.dtype, known_shape(out)) == (result.dtype, known_shape(result)):
            out._assign(result._read())
        else:
            out._replace(result._read())
    elif isinstance(out, (list, tuple)) and isinstance(result, (list, tuple)):
        for target, part in zip(out, result, strict=True):
            into(target, part)
    else:
        raise TypeError("out must be a tensor, or a tuple of them for several results.")
    return out  # type: ignore[no-any-return]


def known_shape(x: Tensor) -> Shape:
    """Return the shape, with None for each size that only the run knows."""
    return x._peek().type.shape


def shown(x: Operand) -> str:
    """Return the shape for an error message, with `?` for each size that only the run knows."""
    return show_shape(known_shape(x) if isinstance(x, Tensor) else np.shape(x))


def check_choice(name: str, value: _R, choices: Sequence[object]) -> _R:
    """Return `value` if it is one of `choices`."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def require(holds: object, error: type[Exception], message: str | Callable[[], str]) -> None:
    """Raise `error(message)` unless `holds`: now if that is known, and else at run time.

    A message that takes time to make can be given as a function.
    """
    if isinstance(holds, (Number, Tensor)):
        value = holds.value if isinstance(holds, Number) else holds._read()
        number.require(value, error, message if isinstance(message, str) else message())
    elif not holds:
        raise error(message if isinstance(message, str) else message())


def surely(holds: object) -> bool:
    """Whether a comparison of sizes is known to hold, whatever the run finds."""
    return not isinstance(holds, Number) and bool(holds)


def both(*verdicts: Any) -> Any:
    """`all`, for verdicts that the run may decide."""
    staged = [verdict for verdict in verdicts if isinstance(verdict, Number)]
    rest = all(verdict for verdict in verdicts if not isinstance(verdict, Number))
    return functools.reduce(operator.and_, staged) if staged and rest else rest


def same_sizes(first: Sequence[Size], second: Sequence[Size]) -> Any:
    """Whether two shapes are equal, which the run may decide."""
    return len(first) == len(second) and both(*map(operator.eq, first, second))


def _folded(value: Value, depth: int = 6) -> Any:
    """Return the data of a value that a few ops compute from constants, as `shape(x)[0] // 2`."""
    known = constant_of(value)
    if known is not None or not isinstance(value, Variable) or not depth:
        return known
    op = value.producer
    if op is None or op.primitive.multiple or op.primitive.purity != Purity.PURE or value.layout:
        return None
    if op.primitive.kernel is None or not op.inputs:
        return None
    operands = []
    for operand in op.inputs:
        operands.append(_folded(operand, depth - 1))
        if operands[-1] is None:
            return None
    with np.errstate(all="ignore"):
        return op.primitive.kernel(np, *operands, **op.attrs)


def as_size(size: Any) -> Size:
    """Return an int, or a Number if only the run knows it."""
    if type(size) is int:
        return size
    if isinstance(size, Tensor):
        if not is_int(size.dtype) or set(known_shape(size)) - {1, None}:
            raise TypeError(f"Expected an integer, not a tensor of type {size._type}.")
        size = size.item()
    if not isinstance(size, Number):
        return operator.index(size)
    if size.python_type is float:
        raise TypeError("'float' object cannot be interpreted as an integer")
    known = _folded(size.value)
    return +size if known is None else int(known)


def as_int(value: Any) -> int:
    """Return an integer that must be known while staging, such as an axis."""
    return operator.index(value if type(value) is int else as_size(value))


def as_sizes(shape: Any) -> list[Size]:
    """Read a sequence of sizes, a vector of them, or a single one."""
    if isinstance(shape, (list, tuple, range)):
        return [size if type(size) is int else as_size(size) for size in shape]
    if isinstance(shape, (Tensor, np.ndarray)) and shape.ndim:
        return [as_size(size) for size in shape]
    return [as_size(shape)]


def spread(first: Any, rest: Sequence[Any]) -> list[Size]:
    """Read sizes given as one sequence, or as separate arguments. A trailing name is dropped."""
    if rest and (rest[-1] is None or isinstance(rest[-1], str)):
        rest = rest[:-1]
    return as_sizes([first, *rest] if rest else first)


def as_axis(axis: Any, x: Tensor, added: int = 0) -> int:
    """Return a non-negative axis of `x` with `added` more dims. A 0-d tensor has the axis 0."""
    index, rank = as_int(axis), len(known_shape(x)) + added or 1
    if not -rank <= index < rank:
        raise ValueError(f"The axis {index} is out of range for the shape {shown(x)}.")
    return index % rank


def as_axes(axes: Any, x: Tensor) -> tuple[int, ...]:
    """Return sorted, non-negative axes of `x`. None and an empty list stand for all of them."""
    rank = len(known_shape(x))
    if type(axes) is int and -rank <= axes < rank:
        return (axes % rank,)
    listed = [] if axes is None else [as_axis(axis, x) for axis in as_sizes(axes)]
    if len(set(listed)) < len(listed):
        raise ValueError(f"The axes {axes} repeat one of the shape {shown(x)}.")
    return tuple(sorted(listed) if listed and rank else range(rank))


def product(sizes: Sequence[Size]) -> Size:
    """Multiply sizes, with as few staged ops as can be."""
    known = functools.reduce(operator.mul, (n for n in sizes if isinstance(n, int)), 1)
    staged = [size.value for size in sizes if isinstance(size, Number)]
    if not staged or known == 0:
        return known
    total = functools.reduce(operator.mul, staged)
    return Number(total if known == 1 else total * known)


def _pick(primitive: Primitive, a: Any, b: Any) -> Number:
    left, right = number_value(a), number_value(b)
    assert left is not None and right is not None
    dtype = number.widest(left.dtype, right.dtype)
    return Number(bind(primitive, left.astype(dtype), right.astype(dtype)))


def larger(a: Size, b: Size) -> Size:
    staged = isinstance(a, Number) or isinstance(b, Number)
    return _pick(elementwise.maximum, a, b) if staged else max(a, b)


def smaller(a: Size, b: Size) -> Size:
    staged = isinstance(a, Number) or isinstance(b, Number)
    return _pick(elementwise.minimum, a, b) if staged else min(a, b)


def compiled(sizes: Sequence[Size]) -> list[int | Value]:
    """Return sizes as the primitives' helpers take them."""
    return [size.value if isinstance(size, Number) else size for size in sizes]
