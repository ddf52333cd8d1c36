"""Run-time lists, which also hold the residuals of loops.

A list is a persistent stack, so pushing and popping copy nothing and it stays a value. The
gradient of a list is a list lined up with it from the top. It may be shorter and have holes: what
is missing is zero, so the empty list is the zero gradient. Ops named `*_like` read such lists.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from dy2st_core.ir import (
    SIZE,
    Attr,
    ListType,
    Op,
    Primitive,
    Purity,
    TensorType,
    Type,
    Value,
    bind,
    bind_all,
    each,
    join,
)
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.shapes import full, sizes_of


class Stack(NamedTuple):
    top: Any
    rest: Any
    size: int
    jump: Any = None  # further down than `rest`, by skew-binary steps: a search takes log time

    def push(self, element: Any) -> Stack:
        near = self.jump
        far = None if near is None else near.jump
        is_even = far is not None and self.size - near.size == near.size - far.size
        return Stack(element, self, self.size + 1, far if is_even else self)

    def below(self, count: int) -> Stack:
        """What is left without so many elements."""
        size = max(self.size - count, 0)
        while self.size > size:
            self = self.jump if self.jump is not None and self.jump.size >= size else self.rest
        return self

    def from_top(self) -> Iterator[Any]:
        while self.size:
            yield self.top
            self = self.rest

    def elements(self) -> list[Any]:
        return list(self.from_top())[::-1]


EMPTY = Stack(None, None, 0)


def stack_of(elements: Iterable[Any], below: Stack = EMPTY) -> Stack:
    for element in elements:
        below = below.push(element)
    return below


def zeros_like(value: Value) -> Value:
    """The zero gradient of a tensor or a list."""
    if isinstance(value.type, ListType):
        return bind(list_new, element=value.type.element)
    return full(sizes_of(value), 0, value.dtype)


def _indexed(items: Type, *numbers: Type) -> ListType:
    """`items`. Generated code reads it as an address, and each of the `numbers` as an int64."""
    if not isinstance(items, ListType) or any(number != SIZE for number in numbers):
        raise TypeError(f"a list op does not take {', '.join(map(str, (items, *numbers)))}")
    return items


def _check_alike(first: Type, second: Type) -> None:
    """Generated code compares the sizes of elements, and relies on their dtype and rank."""
    _joined_type(first, second)


def _like_type(items: ListType, like: Type) -> Type:
    _check_alike(items.element, like)
    return like


def _or_zeros(xp: Any, element: Any, like: Any) -> Any:
    if element is not None:
        return element
    return EMPTY if isinstance(like, Stack) else xp.zeros_like(like)


list_new = Primitive(
    "list_new",
    infer=lambda element: ListType(element),
    kernel=lambda xp, element: EMPTY,
    attributes={"element": Attr.TYPE},
    is_source=True,
)

list_full = Primitive(
    "list_full",
    infer=lambda length, x: _indexed(ListType(x), length),
    kernel=lambda xp, length, x: stack_of([x] * int(length)),
)

list_len = Primitive(
    "list_len",
    infer=lambda items: _indexed(items) and SIZE,
    kernel=lambda xp, items: xp.asarray(items.size, INT64),
    list_roles=("e", "n"),
)


def _joined_type(first: Type, second: Type) -> Type:
    joined = join(first, second)
    if joined is None:
        raise TypeError(f"a run-time list cannot hold both {first} and {second}")
    return joined


list_push = Primitive(
    "list_push",
    infer=lambda items, x: ListType(_joined_type(items.element, x)),
    kernel=lambda xp, items, x: items.push(x),
    vjp=lambda op, grads, wanted: bind_all(list_pop_like, grads[0], op.inputs[1]),
    list_roles=("ee", "e"),
)


def _pop(xp: Any, items: Stack) -> tuple[Stack, Any]:
    if not items.size:
        raise IndexError("pop from empty list")
    return items.rest, items.top


def _pop_vjp(op: Op[Value], grads: Sequence[Value | None], wanted: Sequence[bool]) -> list[Value]:
    pairs = zip(grads, op.outputs, strict=True)
    return [bind(list_push, *(zeros_like(out) if grad is None else grad for grad, out in pairs))]


# (the rest, the top). Pure, so that an unused residual is dropped: callers check the length.
list_pop = Primitive(
    "list_pop",
    infer=lambda items: (items, items.element),
    kernel=_pop,
    vjp=_pop_vjp,
    multiple=True,
    list_roles=("e", "ee"),
)

list_pop_like: Primitive = Primitive(
    "list_pop_like",
    infer=lambda items, like: (items, _like_type(items, like)),
    kernel=lambda xp, items, like: (items.rest or EMPTY, _or_zeros(xp, items.top, like)),
    vjp=_pop_vjp,
    multiple=True,
    list_roles=("ee", "ee"),
    shape_only=(1,),
)


def _at_depth(items: Stack, depth: int) -> Any:
    return items.below(max(depth, 0)).top


def _get(xp: Any, items: Stack, index: Any) -> Any:
    if not -items.size <= index < items.size:
        raise IndexError("list index out of range")
    return _at_depth(items, items.size - 1 - int(index) % items.size)


def depth_of(items: Value, index: Value) -> Value:
    """How far below the top the element at an index that is in range lies."""
    size = bind(list_len, items)
    return size - 1 - index % size


list_get = Primitive(
    "list_get",
    infer=lambda items, index: _indexed(items, index).element,
    kernel=_get,
    vjp=each(lambda grad, out, items, index: bind(list_single, grad, depth_of(items, index))),
    purity=Purity.MAY_FAIL,
    list_roles=("en", "e"),
)

# A gradient list that is zero but for `x`, at `depth` below the top.
list_single: Primitive = Primitive(
    "list_single",
    infer=lambda x, depth: _indexed(ListType(x), depth),
    kernel=lambda xp, x, depth: stack_of([x] + [None] * int(depth)),
    vjp=each(lambda grad, out, x, depth: bind(list_get_like, grad, depth, x)),
    list_roles=("en", "e"),
)

list_get_like: Primitive = Primitive(
    "list_get_like",
    infer=lambda items, depth, like: _like_type(_indexed(items, depth), like),
    kernel=lambda xp, items, depth, like: _or_zeros(xp, _at_depth(items, int(depth)), like),
    vjp=each(lambda grad, out, items, depth, like: bind(list_single, grad, depth)),
    list_roles=("ene", "e"),
    shape_only=(2,),
)


def _erase(xp: Any, items: Stack, depth: Any) -> Stack:
    if not 0 <= depth < items.size:
        return items
    above = [*itertools.islice(items.from_top(), int(depth))]
    return stack_of([None, *above[::-1]], items.below(int(depth) + 1))


# With a hole at `depth`.
list_erase: Primitive = Primitive(
    "list_erase",
    infer=_indexed,
    kernel=_erase,
    vjp=each(lambda grad, out, items, depth: bind(list_erase, grad, depth)),
    list_roles=("en", "e"),
)

# Without its first element. A gradient may be shorter, so it serves for both lists.
list_drop = Primitive(
    "list_drop",
    infer=_indexed,
    kernel=lambda xp, items: stack_of(items.elements()[1:]),
    vjp=each(lambda grad, out, items: grad),
    list_roles=("e", "e"),
)


def replaced(items: Value, depth: Value, x: Value) -> Value:
    """The list with `x` at `depth` below the top."""
    return bind(list_add, bind(list_erase, items, depth), bind(list_single, x, depth))


def _add(xp: Any, first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if not isinstance(first, Stack):
        return xp.asarray(first + second)
    sums = []
    while first.size and second.size:
        sums.append(_add(xp, first.top, second.top))
        first, second = first.rest, second.rest
    return stack_of(reversed(sums), first if first.size else second)


list_add = Primitive(
    "list_add",
    infer=lambda first, second: _joined_type(_indexed(first), second),
    kernel=_add,
    vjp=lambda op, grads, wanted: [grads[0], grads[0]],
    list_roles=("ee", "e"),
)


_JOINING = {"axis": Attr.AXIS, "stack": Attr.FLAG}


def _join_type(items: Type, axis: int, stack: bool) -> TensorType:
    if isinstance(_indexed(items).element, ListType) or not 0 <= axis < len(items.shape) + stack:
        raise ValueError(f"cannot join a {items} along axis {axis}")
    after = items.shape[axis:] if stack else items.shape[axis + 1 :]
    return TensorType(items.dtype, (*items.shape[:axis], None, *after))


def _join(xp: Any, items: Stack, axis: int, stack: bool) -> Any:
    if not items.size:
        raise ValueError("cannot join an empty list of tensors")
    return (xp.stack if stack else xp.concatenate)(items.elements(), axis)


# `stack` or `concat` of a list's elements.
list_join = Primitive(
    "list_join",
    infer=_join_type,
    kernel=_join,
    vjp=each(lambda grad, out, items, **how: bind(list_split_like, grad, items, **how)),
    purity=Purity.MAY_FAIL,
    list_roles=("e", "j"),
    attributes=_JOINING,
)


def _split_like(xp: Any, joined: Any, like: Stack, axis: int, stack: bool) -> Stack:
    pieces, start = EMPTY, 0
    for element in like.elements():
        stop = start + (1 if stack else element.shape[axis])
        piece = joined[(*[slice(None)] * axis, slice(start, stop))]
        pieces, start = pieces.push(piece.reshape(element.shape)), stop
    return pieces


def _split_type(joined: TensorType, like: ListType, axis: int, stack: bool) -> ListType:
    _check_alike(joined, _join_type(like, axis, stack))
    return like


list_split_like: Primitive = Primitive(
    "list_split_like",
    infer=_split_type,
    kernel=_split_like,
    vjp=each(lambda grad, out, joined, like, **how: bind(list_join_like, grad, like, **how)),
    list_roles=("je", "e"),
    attributes=_JOINING,
)


def _join_like(xp: Any, items: Stack, like: Stack, axis: int, stack: bool) -> Any:
    own = itertools.chain(items.from_top(), itertools.repeat(None))
    filled = [_or_zeros(xp, x, model) for model, x in zip(like.from_top(), own, strict=False)]
    return _join(xp, stack_of(filled[::-1]), axis, stack)


list_join_like: Primitive = Primitive(
    "list_join_like",
    infer=lambda items, like, axis, stack: _join_type(
        _like_type(ListType(items), like), axis, stack
    ),
    kernel=_join_like,
    vjp=each(lambda grad, out, items, like, **how: bind(list_split_like, grad, like, **how)),
    list_roles=("ee", "j"),
    attributes=_JOINING,
)
