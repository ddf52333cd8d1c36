"""Layers that hold layers or parameters in order, or by name."""

from __future__ import annotations

import itertools
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, ClassVar, Generic, Self, TypeVar

from dy2st.nn._holders import note_replacement
from dy2st.nn.layer._tree import LayerTree
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Parameter

__all__ = ["LayerDict", "LayerList", "ParameterDict", "ParameterList", "Sequential"]

_Item = TypeVar("_Item")


def as_subscripted(path: str) -> str:
    """The way to an item as a user writes it: `blocks[0]` for `blocks._nn_items[0]`."""
    return path.replace("._nn_items", "")


class _Container(Layer, Generic[_Item]):
    """Items are kept apart from the attributes, so that one may be named "keys" or "0".

    `_nn_items` is the one tuple that a loop reads, so it costs a compiled call a single guard.
    """

    _nn_kind: ClassVar[type] = LayerTree
    _nn_by_name: Mapping[str, _Item] = {}
    _nn_items: tuple[_Item, ...] = ()

    def _nn_replace(self, by_name: dict[str, _Item]) -> None:
        for item in by_name.values():
            if item is not None and not isinstance(item, self._nn_kind):
                raise TypeError(f"{type(self).__name__} cannot hold a {type(item).__name__}.")
        before = self._nn_by_name
        self._nn_by_name, self._nn_items = by_name, tuple(by_name.values())
        if self._nn_kind is Parameter:
            for name, item in by_name.items():
                note_replacement(before.get(name), item)

    def _nn_members(self) -> Mapping[str, Any]:
        return {**vars(self), **self._nn_by_name}

    def __getattr__(self, name: str) -> Any:
        if name in self._nn_by_name:
            return self._nn_by_name[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        is_item = name in self._nn_by_name and not hasattr(Layer, name)
        if is_item or isinstance(value, self._nn_kind):
            self._nn_replace({**self._nn_by_name, name: value})
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if name in self._nn_by_name:
            self._nn_replace({key: item for key, item in self._nn_by_name.items() if key != name})
        else:
            super().__delattr__(name)

    def __len__(self) -> int:
        return len(self._nn_items)


class _List(_Container[_Item]):
    def _nn_renumber(self, items: Iterable[_Item]) -> None:
        self._nn_replace({str(position): item for position, item in enumerate(items)})

    def __iter__(self) -> Iterator[_Item]:
        return iter(self._nn_items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._nn_sliced(index)
        return self._nn_by_name[index] if isinstance(index, str) else self._nn_items[index]

    def _nn_sliced(self, index: slice) -> Any:
        raise NotImplementedError

    def _nn_name_at(self, index: int | str) -> str:
        return index if isinstance(index, str) else list(self._nn_by_name)[index]

    def __setitem__(self, index: int | str, item: _Item) -> None:
        self._nn_replace({**self._nn_by_name, self._nn_name_at(index): item})

    def __delitem__(self, index: int | slice) -> None:
        items = list(self._nn_items)
        del items[index]
        self._nn_renumber(items)

    def append(self, item: _Item, /) -> Self:
        """Add an item at the end."""
        names = map(str, itertools.count(len(self._nn_items)))
        self[next(name for name in names if name not in self._nn_by_name)] = item
        return self

    def extend(self, items: Iterable[_Item], /) -> Self:
        """Add items at the end."""
        for item in items:
            self.append(item)
        return self

    def __iadd__(self, items: Iterable[_Item]) -> Self:
        return self.extend(items)

    def insert(self, index: int, item: _Item, /) -> Self:
        """Add an item before position `index`; items are then named by position."""
        self._nn_renumber((*self._nn_items[:index], item, *self._nn_items[index:]))
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove the item at a position, and return it."""
        item = self[key]
        del self[key]
        return item


class Sequential(_List[Layer]):
    """Layers, or `(name, layer)` pairs, each of which is called on the result of the last."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            layers = tuple(layers[0].items())
        numbered = enumerate(layers)
        pairs: list[Any] = [x if isinstance(x, (tuple, list)) else (str(i), x) for i, x in numbered]
        if any(len(pair) != 2 or not isinstance(pair[0], str) for pair in pairs):
            raise TypeError("Sequential takes layers or (name, layer) pairs. Unpack a list with *.")
        if len(dict(pairs)) != len(pairs):
            raise ValueError(f"Sequential got a name twice: {[name for name, _ in pairs]}.")
        self._nn_replace(dict(pairs))

    def _nn_sliced(self, index: slice) -> Sequential:
        return Sequential(*self._nn_items[index])

    def __delitem__(self, index: int | slice | str) -> None:
        names = list(self._nn_by_name)
        for name in names[index] if isinstance(index, slice) else [self._nn_name_at(index)]:
            delattr(self, name)

    def forward(self, input: Any) -> Any:
        for layer in self._nn_items:
            input = layer(input)
        return input


class LayerList(_List[Layer]):
    """A list of layers, whose parameters its owner sees."""

    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        self._nn_renumber(() if sublayers is None else sublayers)

    def _nn_sliced(self, index: slice) -> LayerList:
        return LayerList(self._nn_items[index])


class ParameterList(_List[Parameter]):
    """A list of parameters that its owner sees."""

    _nn_kind = Parameter

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        self._nn_renumber(() if parameters is None else parameters)

    def _nn_sliced(self, index: slice) -> ParameterList:
        return ParameterList(self._nn_items[index])


_Pairs = Mapping[str, _Item] | Iterable[tuple[str, _Item]]


class _Dict(_Container[_Item]):
    def __iter__(self) -> Iterator[str]:
        return iter(self._nn_by_name)

    def __contains__(self, key: object) -> bool:
        return key in self._nn_by_name

    def __getitem__(self, key: str) -> _Item:
        return self._nn_by_name[key]

    def __setitem__(self, key: str, item: _Item) -> None:
        self.update({key: item})

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def keys(self) -> KeysView[str]:
        """The names, in order of insertion."""
        return self._nn_by_name.keys()

    def values(self) -> ValuesView[_Item]:
        """The items, in order of insertion."""
        return self._nn_by_name.values()

    def items(self) -> ItemsView[str, _Item]:
        """The `(name, item)` pairs, in order of insertion."""
        return self._nn_by_name.items()

    def update(self, items: _Pairs[_Item] | _Dict[_Item], /) -> None:
        """Add or replace items, given as a dict or as pairs."""
        added = dict(items.items() if isinstance(items, (Mapping, _Dict)) else items)
        if not all(isinstance(key, str) for key in added):
            raise TypeError(f"The keys of a {type(self).__name__} must be strings.")
        self._nn_replace({**self._nn_by_name, **added})

    def pop(self, key: str) -> _Item:
        """Remove an item, and return it."""
        item = self._nn_by_name[key]
        delattr(self, key)
        return item

    def clear(self) -> None:
        """Remove all items."""
        self._nn_replace({})


class LayerDict(_Dict[Layer]):
    """A dict of layers, whose parameters its owner sees."""

    def __init__(self, sublayers: _Pairs[Layer] | None = None) -> None:
        super().__init__()
        self.update({} if sublayers is None else sublayers)


class ParameterDict(_Dict[Parameter]):
    """A dict of parameters that its owner sees."""

    _nn_kind = Parameter

    def __init__(self, parameters: _Pairs[Parameter] | None = None) -> None:
        super().__init__()
        self.update({} if parameters is None else parameters)
