"""Nested containers of arrays and plain values, as JSON data that names its arrays.

None, bools, ints, strings, finite floats and lists stand for themselves. Anything else is an
object with one key, which says what it is.
"""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.formats.tensor_file import FormatError
from dy2st_core.ir.dtypes import DType, is_real, kind_of

_KEY_TYPES = (str, int, float, type(None))


def is_storable(dtype: DType) -> bool:
    return dtype.itemsize <= 16 if kind_of(dtype) == "c" else is_real(dtype) and dtype.itemsize <= 8


def flatten(obj: Any, tensor_type: type) -> tuple[Any, dict[str, Any]]:
    """Return the description of `obj`, and its tensors and arrays by name.

    A name is the path of keys, joined by dots, so a flat state dict keeps its own.
    """
    leaves: dict[str, Any] = {}

    def name_for(leaf: Any, path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)) or "tensor"
        while name in leaves or name == "__metadata__":
            name += "#"
        leaves[name] = leaf
        return name

    def leaf_node(value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, tensor_type):
            return {"tensor": name_for(value, path)}
        if isinstance(value, (np.ndarray, np.generic)) and is_storable(value.dtype):
            kind = "array" if isinstance(value, np.ndarray) else "scalar"
            return {kind: name_for(np.asarray(value), path)}
        return None

    return _described(obj, "obj", leaf_node), leaves


def plain_node(value: Any, name: str) -> Any:
    """The description of a value that holds no arrays. NumPy's scalars become Python's."""
    return _described(value, name, lambda *_: None)


def plain_value(node: Any) -> Any:
    """Undo `plain_node`."""
    return unflatten(node, {}, np.asarray) if isinstance(node, (list, dict)) else node


def _described(obj: Any, name: str, leaf_node: Callable[[Any, tuple[Any, ...]], Any]) -> Any:
    def describe(value: Any, path: tuple[Any, ...]) -> Any:
        if node := leaf_node(value, path):
            return node
        value = value.item() if isinstance(value, np.generic) and is_real(value.dtype) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, _KEY_TYPES):
            return value
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, (list, tuple)):
            items = [describe(item, (*path, i)) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            pairs = [[describe(k, path), describe(v, (*path, k))] for k, v in value.items()]
            return {"ordered_dict" if isinstance(value, OrderedDict) else "dict": pairs}
        place = "".join(f"[{key!r}]" for key in path)
        advice = " Save its state_dict()." if hasattr(value, "state_dict") else ""
        raise TypeError(
            f"Cannot save {name}{place}, of type {type(value).__name__}: a file holds tensors, "
            f"numeric arrays, numbers, strings and None, in dicts, lists and tuples.{advice}"
        )

    try:
        return describe(obj, ())
    except RecursionError:
        raise ValueError("Cannot save a container that holds itself.") from None


def unflatten(
    description: Any, arrays: Mapping[str, NDArray[Any]], tensor: Callable[[NDArray[Any]], Any]
) -> Any:
    """Undo `flatten`, making each tensor from its array with `tensor`."""
    unused = dict(arrays)

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return [build(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, body),) = node.items()
        return builders[kind](body)

    builders: dict[str, Callable[[Any], Any]] = {
        "tensor": lambda name: tensor(unused.pop(name)),
        "array": unused.pop,
        "scalar": lambda name: unused.pop(name)[()],
        "float": float,
        "bytes": bytes.fromhex,
        "tuple": lambda items: tuple(map(build, items)),
        "dict": lambda pairs: {build(key): build(value) for key, value in pairs},
        "ordered_dict": lambda pairs: OrderedDict(builders["dict"](pairs)),
    }
    try:
        return build(description)
    except FormatError:
        raise
    except (KeyError, TypeError, ValueError, OverflowError, RecursionError):
        raise FormatError("the description of its contents is damaged") from None
