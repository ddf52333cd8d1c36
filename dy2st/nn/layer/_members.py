"""A layer's members of one kind, as the dict that Paddle keeps them in."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, KeysView, MutableMapping, ValuesView
from typing import TypeVar

_Member = TypeVar("_Member")


class Members(MutableMapping[str, _Member]):
    """What `owner` held when asked. Setting or deleting an entry does so to its attribute."""

    def __init__(self, owner: object, found: dict[str, _Member]) -> None:
        self._owner, self._found = owner, found

    def __getitem__(self, name: str) -> _Member:
        return self._found[name]

    def __setitem__(self, name: str, member: _Member) -> None:
        setattr(self._owner, name, member)
        self._found[name] = member

    def __delitem__(self, name: str) -> None:
        del self._found[name]
        delattr(self._owner, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __repr__(self) -> str:
        return repr(self._found)

    # A dict's own views, which unlike the inherited ones can be reversed.
    def keys(self) -> KeysView[str]:
        return self._found.keys()

    def values(self) -> ValuesView[_Member]:
        return self._found.values()

    def items(self) -> ItemsView[str, _Member]:
        return self._found.items()
