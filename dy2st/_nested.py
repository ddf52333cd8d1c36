"""Walks nested lists, tuples and mappings. Anything else is a leaf, and so is what `is_leaf` picks.

With `sort_keys`, equal mappings are visited in one order, however they were filled.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

_Test: TypeAlias = Callable[[Any], bool] | None
_CONTAINERS = (list, tuple, Mapping)


def listed(value: Any) -> list[Any]:
    """The items of a list or a tuple, or else `value` alone."""
    return list(value) if isinstance(value, (list, tuple)) else [value]


def leaves(tree: Any, *, is_leaf: _Test = None, sort_keys: bool = False) -> Iterator[Any]:
    """The leaves, in the order in which `map_leaves` visits them."""
    if not isinstance(tree, _CONTAINERS) or (is_leaf and is_leaf(tree)):
        yield tree
        return
    if isinstance(tree, Mapping):
        tree = [tree[key] for key in (sorted(tree, key=repr) if sort_keys else tree)]
    for item in tree:
        yield from leaves(item, is_leaf=is_leaf, sort_keys=sort_keys)


def map_leaves(
    function: Callable[[Any], Any],
    tree: Any,
    *,
    is_leaf: _Test = None,
    sort_keys: bool = False,
    plain: bool = False,
) -> Any:
    """A copy with `function(leaf)` for each leaf. Dicts keep the order of their keys.

    Lists, tuples and dicts keep their classes, unless `plain` asks for lists and dicts alone.
    """
    if not isinstance(tree, _CONTAINERS) or (is_leaf and is_leaf(tree)):
        return function(tree)
    options: dict[str, Any] = {"is_leaf": is_leaf, "sort_keys": sort_keys, "plain": plain}
    if isinstance(tree, Mapping):
        # A copy, since a subclass such as defaultdict cannot be built from its items.
        mapped = copy.copy(tree) if isinstance(tree, dict) and not plain else dict.fromkeys(tree)
        for key in sorted(tree, key=repr) if sort_keys else tree:
            mapped[key] = map_leaves(function, tree[key], **options)
        return mapped
    items = [map_leaves(function, item, **options) for item in tree]
    return items if plain else getattr(tree, "_make", type(tree))(items)
