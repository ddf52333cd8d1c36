"""Parts of Python that are written in C, spelt out in Python that can be staged.

This module is converted like the user's code. Its functions take the place of the originals only
where the run decides a list's length or a number.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from dy2st_core.ir import StagingError


def replace(items: list[Any], key: Any, new: list[Any]) -> None:
    """Put `new` in place of one item, or of a slice with no step."""
    if isinstance(key, slice):
        head = [] if key.start is None else items[: key.start]
        stop = len(head) + len(items[key])
    else:
        if not -len(items) <= key < len(items):
            raise IndexError("list index out of range")
        head = items[:key]
        stop = len(head) + 1
    items[:] = head + new + items[stop:]


def pop(items: list[Any], index: int) -> Any:
    item = items[index]
    del items[index]
    return item


def insert(items: list[Any], position: int, item: Any) -> None:
    items[:] = [*items[:position], item, *items[position:]]


def reverse(items: list[Any]) -> None:
    items[:] = items[::-1]


def count(items: list[Any], wanted: Any) -> int:
    return sum(1 for item in items if item == wanted)


def index(items: list[Any], wanted: Any) -> int:
    for position, item in enumerate(items):
        if item == wanted:
            return position
    raise ValueError("the item is not in the list")


def remove(items: list[Any], unwanted: Any) -> None:
    replace(items, index(items, unwanted), [])


def deque_append(items: list[Any], maxlen: int | None, item: Any) -> None:
    items.append(item)
    if maxlen is not None and len(items) > maxlen:
        del items[0]


def deque_appendleft(items: list[Any], maxlen: int | None, item: Any) -> None:
    items[:] = [item, *items][:maxlen]


def deque_extend(items: list[Any], maxlen: int | None, added: Iterable[Any]) -> None:
    for item in added:
        deque_append(items, maxlen, item)


def deque_pop(items: list[Any], _: int | None) -> Any:
    return items.pop()


def deque_popleft(items: list[Any], _: int | None) -> Any:
    return items.pop(0)


def unpacked(items: list[Any], before: int, after: int | None) -> list[Any]:
    """`items`, as the targets before a starred one, that one, and those after it take them."""
    if len(items) != before if after is None else len(items) < before + after:
        raise ValueError("the list has the wrong number of values to unpack")
    head = [items[position] for position in range(before)]
    tail = [items[position] for position in range(-(after or 0), 0)]
    return [head, [] if after is None else items[before : len(items) - after], tail]


def repeated(items: list[Any], times: int) -> list[Any]:
    return [item for _ in range(times) for item in items]


def equal(left: list[Any], right: list[Any]) -> bool:
    if len(left) != len(right):
        return False
    return not left or not right or all(a == b for a, b in zip(left, right, strict=False))


def compare(left: Sequence[Any], right: Sequence[Any], order: Callable[[Any, Any], Any]) -> Any:
    for a, b in zip(left, right, strict=False):
        if a is not b and a != b:
            return order(a, b)
    return order(len(left), len(right))


def any_of(items: list[Any]) -> bool:
    return any(item for item in items)


def all_of(items: list[Any]) -> bool:
    return all(item for item in items)


def reduce(function: Callable[[Any, Any], Any], items: list[Any], *initial: Any) -> Any:
    total = initial[0] if initial else items[0]
    for position in range(0 if initial else 1, len(items)):
        total = function(total, items[position])
    return total


def enumerated(items: Iterable[Any], position: int) -> Iterator[Any]:
    for item in items:
        yield position, item
        position += 1


def mapped(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        yield function(item)


def filtered(test: Callable[[Any], Any] | None, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if item if test is None else test(item):
            yield item


def takewhile(test: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


def cycle(items: Iterable[Any]) -> Iterator[Any]:
    saved = []
    for item in items:
        yield item
        saved.append(item)
    while saved:
        yield from saved


def repeat(object: Any, times: int | None = None) -> Iterator[Any]:
    while times is None:
        yield object
    for _ in range(times):
        yield object


def islice(items: Iterable[Any], stop: int | None) -> Iterator[Any]:
    if stop == 0:
        return
    for taken, item in enumerate(items, 1):
        yield item
        if taken == stop:
            return


class DictView:
    """The keys, values or items of a dict that has some of `candidates()` on some paths only."""

    def __init__(
        self, mapping: Any, part: str, candidates: Callable[[], Any], has: Callable[[Any], Any]
    ) -> None:
        # `has` gives a run-time bool, so code that is not converted refuses rather than guesses.
        self.mapping, self.part, self.candidates, self.has = mapping, part, candidates, has

    def _refuse(self, *_: object) -> NoReturn:
        raise StagingError(
            "Which keys this dict has is decided at run time, but Python needs to know here.",
            "Loop over it with `for`, or give it the same keys on every path.",
        )

    __repr__ = __eq__ = __le__ = __ge__ = __lt__ = __gt__ = __reversed__ = _refuse
    __and__ = __rand__ = __or__ = __ror__ = __sub__ = __rsub__ = _refuse

    def __contains__(self, wanted: Any) -> Any:
        return self.has(wanted) if self.part == "keys" else any(each == wanted for each in self)

    def __len__(self) -> int:
        return sum(self.has(key) for key in self.candidates())

    def __iter__(self) -> Iterator[Any]:
        for key in self.candidates():
            if not self.has(key):
                continue
            if self.part == "keys":
                yield key
            else:
                yield self.mapping[key] if self.part == "values" else (key, self.mapping[key])


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if math.isinf(a) or math.isinf(b):
        return a == b
    return abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)


def hypot(*sides: float) -> float:
    if any(math.isinf(side) for side in sides):
        return math.inf
    longest = max(abs(side) for side in sides)
    if longest == 0 or 1e-150 < longest < 1e150:  # scaling would round, and miss a whole result
        return math.sqrt(sum(side * side for side in sides))
    return longest * math.sqrt(sum((side / longest) ** 2 for side in sides))
