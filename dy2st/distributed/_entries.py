"""A state dict as a checkpoint describes it: a node for each path through its containers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dy2st._nested import leaves
from dy2st.formats.tree import plain_node
from dy2st.tensor import Tensor
from dy2st_core.ir.dtypes import is_real

# One key, which says what is there: "tensor" or "array" and the name of its data; "value" and a
# state file's node; "dict" and the nodes of its keys; or "list" or "tuple" and its length.
Node: TypeAlias = dict[str, Any]
Data: TypeAlias = Tensor | NDArray[Any]

ROOT = ""


def path_of(parent: str, name: object) -> str:
    """Escaped, so that two entries never share a path."""
    return f"{parent}/{str(name).replace('%', '%25').replace('/', '%2F')}"


def key_of(path: str) -> str:
    """The path as errors and shards give it."""
    return path.removeprefix("/")


def names_in(value: Any) -> Iterable[Any] | None:
    """The keys or indices of a container that is saved item by item; None for anything else."""
    if isinstance(value, Mapping):
        return list(value)
    holds_data = isinstance(value, (list, tuple)) and any(
        isinstance(leaf, (Tensor, np.ndarray)) for leaf in leaves(value)
    )
    return range(len(value)) if holds_data else None


def describe(state: Mapping[Any, Any]) -> tuple[dict[str, Node], dict[str, Data]]:
    """The nodes of all but the tensors and arrays, and those themselves, by path."""
    nodes: dict[str, Node] = {}
    data: dict[str, Data] = {}

    def visit(value: Any, path: str) -> None:
        if path in nodes or path in data:
            raise ValueError(f"Two entries of the state dict are both called {key_of(path)!r}.")
        if isinstance(value, np.ndarray) and (not is_real(value.dtype) or value.itemsize > 8):
            raise TypeError(f"Cannot save {key_of(path)!r}: it is an array of {value.dtype}.")
        if isinstance(value, (Tensor, np.ndarray)):
            data[path] = value
        elif (names := names_in(value)) is None:
            nodes[path] = {"value": plain_node(value, repr(key_of(path)))}
        else:
            if isinstance(value, Mapping):
                nodes[path] = {"dict": [_key_node(name) for name in names]}
            else:
                nodes[path] = {"list" if isinstance(value, list) else "tuple": len(value)}
            for name in names:
                visit(value[name], path_of(path, name))

    visit(state, ROOT)
    return nodes, data


def _key_node(name: object) -> Any:
    """A key that would not come back with the same text is stored as that text."""
    if type(name) is tuple and all(type(part) in (int, str) for part in name):
        return plain_node(name, "a key")
    if isinstance(name, np.integer):
        return int(name)
    is_plain = type(name) in (str, int, float, bool, bytes, type(None))
    return plain_node(name, "a key") if is_plain else str(name)
