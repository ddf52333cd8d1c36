"""Declares which dimensions of an argument may change from call to call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dy2st._nested import map_leaves
from dy2st.convert.signatures import signature_of
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype
from dy2st.tensor.engine.size import Size
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import TensorType, fits, show_shape


class InputSpec:
    """The shape and dtype of an argument. A size of None or -1 may differ on every call."""

    def __init__(
        self,
        shape: Sequence[int | None],
        dtype: DTypeLike = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        if not all(
            size is None or (isinstance(size, (int, np.integer)) and size >= -1) for size in shape
        ):
            raise ValueError(f"A shape holds sizes, None or -1, but this one is {list(shape)}.")
        self.shape = tuple(-1 if size is None else int(size) for size in shape)
        self.dtype = as_dtype(dtype)
        self.name = name
        self.stop_gradient = stop_gradient

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """The spec of exactly this tensor's shape and dtype."""
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_numpy(cls, ndarray: np.ndarray[Any, Any], name: str | None = None) -> InputSpec:
        """The spec of exactly this array's shape and dtype."""
        return cls(ndarray.shape, ndarray.dtype, name)

    @classmethod
    def _of(cls, example: Any) -> Any:
        """The spec of a tensor or an array. Anything else stands for itself."""
        is_data = isinstance(example, (Tensor, np.ndarray))
        return cls(example.shape, example.dtype) if is_data else example

    @property
    def _type(self) -> TensorType:
        return TensorType(self.dtype, tuple(None if size < 0 else size for size in self.shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"InputSpec(shape={self.shape}, dtype={self.dtype}, name={self.name!r})"


def map_arguments(function: Callable[[Any], Any], tree: Any) -> Any:
    """Visit what a saved Program takes, in its order. A container of the user's class is a leaf."""
    builtin = (list, tuple, Size, dict)
    return map_leaves(function, tree, is_leaf=lambda x: type(x) not in builtin, sort_keys=True)


def declare_types(
    session: Session,
    specs: Sequence[Any],
    function: Any,
    arguments: Sequence[Any],
    keywords: dict[str, Any],
) -> None:
    """Pair specs with the leading arguments, however they were passed."""
    bound = signature_of(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    for spec, argument in zip(specs, (*bound.args, *bound.kwargs.values()), strict=False):
        _declare(session, spec, argument)


def _declare(session: Session, spec: Any, argument: Any) -> None:
    if isinstance(spec, InputSpec) and isinstance(argument, Tensor):
        actual = argument._value.type
        declared = TensorType(actual.dtype, spec._type.shape)  # another dtype just stages again
        if not fits(actual, declared):
            raise ValueError(
                f"An argument of shape {show_shape(actual.shape)} does not fit {spec}."
            )
        session.inputs.declared_types[id(argument)] = declared
    elif isinstance(spec, Mapping) and isinstance(argument, Mapping):
        for key in spec.keys() & argument.keys():
            _declare(session, spec[key], argument[key])
    elif isinstance(spec, (list, tuple)) and isinstance(argument, (list, tuple)):
        for inner, item in zip(spec, argument, strict=False):
            _declare(session, inner, item)
