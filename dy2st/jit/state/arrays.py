"""What `numpy()` gives while staging: it acts as the array would, and stages tensor ops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

import dy2st.tensor as tensors
from dy2st._nested import leaves, map_leaves
from dy2st.jit.state.numpy_functions import (
    FUNCTIONS,
    UFUNCS,
    VIEWS,
    apply_ufunc,
    cast,
    refuse,
    supported,
    tried,
)
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.number import Number, NumpyNumber, require
from dy2st.tensor.engine.promotion import constant, unaliased
from dy2st.tensor.functions.arguments import require as require_of_sizes
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import StagingError, Value
from dy2st_core.ir.dtypes import DType, is_differentiable, is_int

_METHODS = "sum prod mean all any max min argmax argmin std var cumsum clip round dot squeeze"
_OPERATORS = """
    add=add sub=subtract mul=multiply truediv=divide floordiv=floor_divide mod=remainder pow=power
    matmul=matmul and=bitwise_and or=bitwise_or xor=bitwise_xor lshift=left_shift rshift=right_shift
"""
_COMPARISONS = "eq=equal ne=not_equal lt=less le=less_equal gt=greater ge=greater_equal"
_UNARY = "neg=negative pos=positive abs=absolute invert=invert"
_NUMBERS = (bool, int, float, complex)


class StagedArray:
    """A NumPy array or scalar whose values only the run knows. Its `tensor` has no history.

    It is a record of its two fields, and so is merged like any other. That makes `is_scalar` a
    run-time bool where a path has computed with a 0-d array, which gives a scalar.
    """

    __slots__ = ("is_scalar", "tensor")
    __array_priority__ = 100  # as an array does, it gives way to a tensor

    def __init__(self, tensor: Tensor, is_scalar: bool | Number = False) -> None:
        self.tensor, self.is_scalar = tensor, is_scalar

    @classmethod
    def of(cls, value: Value) -> StagedArray:
        supported(value.dtype)
        return cls(Tensor._wrap(untracked(value)))

    @classmethod
    def of_table(cls, table: Any) -> StagedArray:
        """A real array, for an index that only the run knows."""
        return cls(_unwritable(_operand(table)))

    def surely_scalar(self) -> bool:
        if isinstance(self.is_scalar, Number):
            raise StagingError(
                "The run decides whether this is a NumPy scalar or a 0-d array, and here they "
                "would act differently.",
                "Take `item()` of it before the branch or loop.",
            )
        return self.is_scalar

    def python_type(self) -> type:
        return self.dtype.type if self.surely_scalar() else np.ndarray

    def number(self) -> NumpyNumber:
        """As an index takes it."""
        if self.ndim:
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return NumpyNumber(self.tensor._read(), self.dtype)

    def for_tensors(self) -> Any:
        """What a tensor function makes of it."""
        return self.number() if self.surely_scalar() else unaliased(self.tensor)

    def member(self, name: str) -> Any:
        """An attribute as the user's code sees it, which is not that of the stand-in's own."""
        return getattr(self, name) if hasattr(np.ndarray, name) else self.__getattr__(name)

    # What an array has

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.ndim

    @property
    def size(self) -> Any:
        return self.tensor.size

    @property
    def T(self) -> Any:
        return self.transpose()

    def item(self, *index: Any) -> Any:
        return self.tensor.item(*leaves(index))

    def tolist(self) -> Any:
        return self.tensor.tolist()

    def copy(self) -> StagedArray:
        return self.astype(self.dtype)

    def astype(self, dtype: Any, *rest: Any, **options: Any) -> StagedArray:
        if rest or options:
            refuse("`astype` with these arguments")
        return StagedArray(unaliased(cast(self.tensor, supported(dtype))), self.is_scalar)

    def transpose(self, *axes: Any) -> Any:
        return np.transpose(self, [*leaves(axes)] if axes and axes[0] is not None else None)

    def reshape(self, *shape: Any, **options: Any) -> StagedArray:
        sizes = [x.number() if isinstance(x, StagedArray) else x for x in leaves(shape)]
        if options or any(type(size) is int and size == 0 for size in sizes):
            refuse("`reshape` with these arguments")
        # Whether NumPy gives a view or a copy depends on strides, which tensors do not have.
        made = tensors.reshape(_unwritable(self.tensor), sizes)
        return StagedArray(made, not sizes and self.is_scalar)

    def ravel(self) -> StagedArray:
        return self.reshape(-1)

    def flatten(self) -> StagedArray:
        return self.copy().reshape(-1).copy()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'numpy.ndarray' object has no attribute {name!r}")
        refuse(f"`.{name}`")

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator[StagedArray]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> StagedArray:
        items = index_of(key)
        found = self.tensor[items]
        is_scalar = not found.ndim and not any(item is Ellipsis for item in items)
        return StagedArray(unaliased(found) if is_scalar else found, is_scalar)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            refuse("A write to a NumPy array")
        if ufunc not in UFUNCS or method != "__call__" or options:
            refuse(f"This call of `{ufunc.__name__}`")
        result = apply_ufunc(ufunc, *map(_operand, inputs))
        return StagedArray(result, not result.ndim)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        if function in (np.shape, np.ndim, np.size, np.ravel, np.reshape) and not keywords:
            member = getattr(arguments[0], function.__name__)
            if callable(member) or len(arguments) == 1:
                return member(*arguments[1:]) if callable(member) else member
        rule = FUNCTIONS.get(function) or VIEWS.get(function)
        if rule is None or not _takes(rule, arguments, keywords):
            refuse(f"This call of `numpy.{function.__name__}`")
        arguments, keywords = map_leaves(_staged_or_plain, ([*arguments], keywords))
        example = tried(function, arguments, keywords)
        if function not in (np.concatenate, np.stack):
            count = {np.where: 3, np.clip: 3, np.dot: 2}.get(function, 1)
            arguments[:count] = [x if x is None else _operand(x) for x in arguments[:count]]
        else:
            arguments[0] = [*map(_operand, arguments[0])]
        with uncast():
            result = rule(dtype := supported(example.dtype), *arguments, **keywords)
        if function in VIEWS:
            return StagedArray(result, not result.ndim and self.is_scalar)
        return StagedArray(unaliased(cast(result, dtype)), isinstance(example, np.generic))

    def __format__(self, spec: str) -> str:
        return self.tensor._text(lambda array: format(array, spec))

    def __str__(self) -> str:
        return self.tensor._text(str)

    def __repr__(self) -> str:
        index = () if self.surely_scalar() else ...
        return self.tensor._text(lambda array: repr(array[index]))

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        refuse("This use")

    __array__ = __bool__ = __int__ = __float__ = __complex__ = __index__ = __round__ = _refuse
    __setitem__ = __contains__ = __reversed__ = __reduce_ex__ = __dlpack__ = __divmod__ = _refuse
    __rdivmod__ = _refuse
    __hash__: Any = _refuse


def as_numpy(tensor: Tensor, is_scalar: bool) -> Any:
    """What a StagedArray stood for, once the run has given its fields."""
    return tensor.numpy()[() if is_scalar else ...]


def _unwritable(tensor: Tensor) -> Tensor:
    vars(tensor._root)["_may_be_shared"] = True
    return tensor


def may_be_shared(tensor: Any) -> bool:
    """Whether NumPy might show a write to it in an array that staging takes for another."""
    return "_may_be_shared" in getattr(tensor, "__dict__", ())


def _takes(rule: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> bool:
    try:
        inspect.signature(rule).bind(None, *arguments, **keywords)
    except TypeError:
        return False
    return bool(arguments)


def _staged_or_plain(value: Any) -> Any:
    return _operand(value) if isinstance(value, (StagedArray, np.ndarray)) else value


def _operand(value: Any) -> Any:
    """A tensor for what has a dtype, and a Python number as it is."""
    if isinstance(value, StagedArray):
        return value.tensor
    if isinstance(value, Tensor):
        return StagedArray.of(value._read()).tensor if value.requires_grad else value
    if type(value) in (*_NUMBERS, Number, NumpyNumber):
        return value
    if isinstance(value, (list, tuple)) and any(map(is_staged, leaves(value))):
        return array_of(value).tensor
    if type(value) is not np.ndarray and not isinstance(value, (np.generic, list, tuple, range)):
        refuse(f"An operand of the class {type(value).__name__}")
    array = np.asarray(value)
    return constant(array, supported(array.dtype))


def is_staged(value: Any) -> bool:
    return isinstance(value, (StagedArray, Tensor, Number))


def array_of(data: Any, dtype: Any = None) -> StagedArray:
    """`np.array(data, dtype)`."""
    if dtype is None:
        items = [_operand(x) if is_staged(x) else x for x in leaves(data)]
        dtype = np.result_type(*(tried(np.asarray, [item], {}) for item in items))
    if isinstance(data, (list, tuple)) and any(map(is_staged, leaves(data))):
        return StagedArray(tensors.stack([array_of(item, dtype).tensor for item in data]))
    return StagedArray(unaliased(cast(_operand(data), supported(dtype))))


def index_of(key: Any) -> tuple[Any, ...]:
    """A key of an array, as the key of its tensor."""
    items = [*map(_index_item, key if isinstance(key, tuple) else (key,))]
    if any(isinstance(item, (Tensor, np.ndarray, list)) for item in items):
        # Beside an array NumPy takes an int for one too, which can move the dims that they give.
        return tuple(_beside_arrays(items))
    return tuple(items)


def _beside_arrays(items: list[Any]) -> list[Any]:
    picks = [i for i, x in enumerate(items) if not isinstance(x, (slice, type(None), type(...)))]
    if picks[-1] - picks[0] < len(picks):
        return items
    is_int = (int, np.integer, Number)
    return [tensors.to_tensor([x]) if isinstance(x, is_int) else x for x in items]


def _index_item(item: Any) -> Any:
    if isinstance(item, slice):
        bounds = item.start, item.stop, item.step
        return slice(*(x.number() if isinstance(x, StagedArray) else x for x in bounds))
    if isinstance(item, StagedArray):
        return item.number() if not item.ndim and is_int(item.dtype) else item.tensor
    if isinstance(item, Tensor) and not is_differentiable(item.dtype):
        # NumPy first asks for `__index__`, which a tensor of one element has.
        if set(item._type.shape) <= {1}:
            return Number(item.astype("int64").reshape([])._read())
        if set(item._type.shape) <= {1, None}:
            require_of_sizes(item.size != 1, IndexError, "one element is an int to NumPy")
    is_listed = isinstance(item, (list, tuple)) and any(map(is_staged, leaves(item)))
    return array_of(item).tensor if is_listed else item


def assigned(value: Any, dtype: DType) -> Tensor:
    """What `array[key] = value` stores."""
    operand = _operand(value)
    if isinstance(operand, Number) and operand.python_type is float and is_int(dtype):
        require(operand.value.equals(operand.value), ValueError, "cannot convert NaN to integer")
    return cast(operand, dtype)


def _operator(ufunc: np.ufunc, swapped: bool = False) -> Callable[..., Any]:
    def method(self: StagedArray, *others: Any) -> Any:
        for other in others:
            if isinstance(other, Tensor):
                refuse("An operator between it and a tensor, in code that is not converted,")
            if ufunc is np.multiply and isinstance(other, (list, tuple, str)) and not self.ndim:
                refuse("Repeating a sequence")
            if ufunc is np.power and self.dtype == bool:
                refuse("`**` of bools")  # NumPy's dtype depends on the exponent's value.
        return self.__array_ufunc__(ufunc, "__call__", *(self, *others)[:: -1 if swapped else 1])

    return method


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: function(self, *arguments, **keywords)


for _pair in (_OPERATORS + _COMPARISONS + " " + _UNARY).split():
    _name, _ufunc = _pair.split("=")
    setattr(StagedArray, f"__{_name}__", _operator(getattr(np, _ufunc)))
    if _pair in _OPERATORS.split():
        setattr(StagedArray, f"__r{_name}__", _operator(getattr(np, _ufunc), swapped=True))
for _name in _METHODS.split():
    setattr(StagedArray, _name, _method(getattr(np, _name)))
