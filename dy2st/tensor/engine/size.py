"""The list that `Tensor.shape` gives."""

from __future__ import annotations

import math
from typing import Any

_list_item = list.__getitem__


class Size(list[Any]):
    """A list of sizes that also equals, and joins with, a tuple, as Paddle's does."""

    __slots__ = ()

    def numel(self) -> Any:
        """Return the number of elements of a tensor of this shape."""
        return math.prod(self)

    def __eq__(self, other: object) -> bool:
        return list.__eq__(self, list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return list.__ne__(self, list(other) if isinstance(other, tuple) else other)

    def __getitem__(self, key: Any) -> Any:
        return Size(_list_item(self, key)) if type(key) is slice else _list_item(self, key)

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other)) if isinstance(other, (list, tuple)) else NotImplemented

    def __radd__(self, other: Any) -> Size:
        # Taking a list too would keep `sizes += x.shape` from extending `sizes` in place.
        return Size((*other, *self)) if isinstance(other, tuple) else NotImplemented
