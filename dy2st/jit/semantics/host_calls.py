"""Calls of Python code on run-time values, in the middle of compiled code.

Before:  py_func(lambda a: np.sort(a)[:k], x, out)      # k is a run-time int
After:   host_call(x, k), whose function sets `k` in the lambda's closure, and then calls it
"""

from __future__ import annotations

import contextlib
import functools
import io
import operator
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st._nested import leaves, map_leaves
from dy2st.jit.semantics.surroundings import Surroundings
from dy2st.jit.state.arrays import StagedArray, as_numpy
from dy2st.jit.state.kinds import same
from dy2st.jit.state.places import Closure, Contents, DictEntry, Item, Length, Place, Slot
from dy2st.jit.state.session import Session
from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.eager import materialize
from dy2st.tensor.engine.handle import Handle, untracked
from dy2st.tensor.engine.journal_hooks import not_staging, replaced, staging
from dy2st.tensor.engine.number import Number, NumpyNumber
from dy2st.tensor.functions.random import _state as generator_state
from dy2st.tensor.tensor import Tensor
from dy2st_core.backward import origin
from dy2st_core.ir import Array, Op, Type, Value, Variable, bind_all, context, grad_mode
from dy2st_core.ops.effects import host_call
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.interpreter import run_op

# Calls that set the variables of a closure take turns.
_own_places = threading.RLock()


class _Operand(NamedTuple):
    """Stands in a tree for the value that `make` gives of one array."""

    position: int
    make: Callable[[Any], Any]


class HostFunction:
    """`function(*arguments)`, which is called with the arrays of `operands` on each run.

    `users` are the parts of the user's code that it calls. With `guards_arguments`, a write to a
    tensor among the arguments fails the run, as one to an outside tensor always does.
    """

    def __init__(
        self,
        session: Session,
        name: str,
        function: Callable[..., Any],
        arguments: Sequence[Any],
        users: Sequence[Any],
        guards_arguments: bool = False,
    ) -> None:
        self.__name__, self._function, self._guards_arguments = name, function, guards_arguments
        around = Surroundings(session, [*users, *arguments])
        self._own, self._outside, self._others = around.own, around.outside, around.others
        self._protected = {generator_state, *(x for x in self._others if isinstance(x, Handle))}
        self._owners, self._shared = around.owners(), list[Place]()
        session.host_functions.append(self)
        self._autocast = context.autocast
        self._operands: list[Value] = []
        tree = [[*arguments], [place.get() for place in self._own]]
        self._kept = {id(x) for x in _containers(tree) if _is_shared(session, x)}
        packed: dict[int, Any] = {}

        def pack(thing: Any) -> Any:
            if id(thing) not in packed:
                packed[id(thing)] = self._packed(session, thing)
            return packed[id(thing)]

        self._tree = map_leaves(pack, tree, is_leaf=self._is_leaf)

    def _is_leaf(self, thing: Any) -> bool:
        is_container = isinstance(thing, (list, tuple, dict))
        return isinstance(thing, _Operand) or id(thing) in self._kept or not is_container

    def _packed(self, session: Session, thing: Any) -> Any:
        make: Callable[[Any], Any]
        if isinstance(thing, Tensor):
            value, make = thing._read(), functools.partial(_as_tensor, thing.stop_gradient)
        elif isinstance(thing, StagedArray):
            value, make = thing.tensor._read(), functools.partial(_as_array, thing.surely_scalar())
        elif isinstance(thing, NumpyNumber):
            value, make = thing.value, thing.dtype.type
        elif isinstance(thing, Number):
            value, make = thing.value, operator.methodcaller("item")
        elif isinstance(thing, (np.ndarray, set)) and not session.journal.is_outside(thing):
            return _Operand(-1, functools.partial(_copied, thing.copy()))
        else:
            return thing
        self._operands.append(untracked(value))
        return _Operand(len(self._operands) - 1, make)

    def stage(self, types: Sequence[Type]) -> list[Tensor]:
        operands, self._operands = self._operands, []
        results = bind_all(host_call, *operands, function=self, types=tuple(types))
        return [Tensor._wrap(result) for result in results]

    def note_shared(self, session: Session) -> None:
        """Once the call is staged: the places that it uses, which Python must then leave alone."""
        used = (*session.guards.reads, *session.journal.originals)
        places = (Contents(p.owner) if isinstance(p, (Length, Item)) else p for p in used)
        mutable = (p for p in places if type(p) in (Closure, Contents, DictEntry, Slot))
        self._shared = [*dict.fromkeys(p for p in mutable if id(p.owner) in self._owners)]

    def __call__(self, *arrays: Any, function: Callable[..., Any] | None = None) -> Any:
        made: dict[int, Any] = {}
        shared = {place: place.load() for place in self._shared}

        def unpack(thing: Any) -> Any:
            if type(thing) is _Operand and id(thing) not in made:
                made[id(thing)] = thing.make(arrays[thing.position] if arrays else None)
            return made.get(id(thing), thing)

        with not_staging(), grad_mode(False):
            tree = arguments, values = map_leaves(unpack, self._tree, is_leaf=self._is_leaf)
            given = [x for x in made.values() if isinstance(x, Handle) and self._guards_arguments]
            before_write = functools.partial(_refuse_write, {*self._protected, *given})
            state = (context, "autocast", self._autocast), (staging, "before_write", before_write)
            with replaced(*state), _holding(self._own, values):
                watched: list[Any] = [values, arguments if self._guards_arguments else []]
                before = self._contents(watched)
                result = (function or self._function)(*arguments)
                tree[1][:] = [place.load() for place in self._own]
        changed = [p for p, old in shared.items() if not p.unchanged(old, p.load())]
        for place in changed:
            _put_back(place, shared[place])
        if changed or not same(before, self._contents(watched)):
            raise RuntimeError(f"{self.__name__} changes something that the compiled call uses")
        return result

    def _contents(self, tree: Any) -> list[Any]:
        found = leaves(tree, is_leaf=self._is_leaf)
        is_copy = (np.ndarray, set)
        return [
            Contents(x).load() if isinstance(x, is_copy) and not self._is_shared(x) else x
            for x in found
        ]

    def _is_shared(self, thing: Any) -> bool:
        return any(place.owner is thing for place in self._outside)

    def rehearse(self, session: Session, function: Callable[..., Any]) -> Any:
        """What `function` gives in place of its own, for the values that this call will have."""
        return self._undone(_examples(session, self._operands), function)

    def _undone(self, arrays: Sequence[Any], function: Callable[..., Any] | None = None) -> Any:
        with contextlib.ExitStack() as undo, contextlib.redirect_stdout(io.StringIO()):
            for place in sorted(self._outside, key=lambda place: type(place) is not Contents):
                undo.callback(_put_back, place, place.load())
            for thing in (np.random, random, *self._others):
                _rewind_later(undo, thing)
            undo.enter_context(np.errstate(all="ignore"))
            return self(*arrays, function=function)


def _containers(tree: Any) -> Iterator[Any]:
    if isinstance(tree, (list, tuple, dict)):
        yield tree
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from () if item is tree else _containers(item)


def _is_shared(session: Session, container: Any) -> bool:
    return type(container) is not tuple and session.journal.is_outside(container)


def _as_tensor(stop_gradient: bool, array: Any) -> Tensor:
    value = Array(np.array(array, order="C"))
    tensor = Tensor._wrap(device_dispatch.loaded(value) if devices.in_use else value)
    tensor.stop_gradient = stop_gradient
    return tensor


def _as_array(is_scalar: bool, array: Any) -> Any:
    return as_numpy(Tensor._wrap(Array(np.asarray(array))), is_scalar)


def _copied(original: Any, _: object) -> Any:
    return original.copy()


def _refuse_write(protected: set[Handle], tensor: Handle) -> None:
    if tensor in protected:
        what = "draws dy2st's random numbers" if tensor is generator_state else "changes a tensor"
        raise RuntimeError(f"Python code {what} while compiled code is running")


@contextlib.contextmanager
def _holding(places: Sequence[Place], values: Sequence[Any]) -> Iterator[None]:
    with _own_places if places else contextlib.nullcontext(), contextlib.ExitStack() as undo:
        for place, value in zip(places, values, strict=True):
            undo.callback(place.store, place.load())
            place.store(value)
        yield


def _put_back(place: Place, before: Any) -> None:
    if type(place) is Contents and isinstance(place.owner, dict):
        for key in place.owner.keys() - before:
            del place.owner[key]
    elif not place.unchanged(before, place.load()):
        place.store(before)


def _rewind_later(undo: contextlib.ExitStack, thing: Any) -> None:
    """If it is a source of random numbers."""
    if isinstance(thing, np.random.Generator):
        undo.callback(setattr, thing.bit_generator, "state", thing.bit_generator.state)
    elif thing is np.random or isinstance(thing, np.random.RandomState):
        undo.callback(thing.set_state, thing.get_state(legacy=False))
    elif thing is random or type(thing) is random.Random:
        undo.callback(thing.setstate, thing.getstate())


def _examples(session: Session, values: Sequence[Value]) -> list[Any]:
    """What staged values hold in this call, or in a loop on its first trip."""
    known = session.examples
    given: dict[Value, Any] = {held.staged: held.seen for held in session.inputs.cells.values()}
    reads = session.guards.reads.values()
    given |= {r.number.value: Array(np.asarray(r.value)) for r in reads if r.number is not None}

    def source(value: Value) -> Value:
        while (value := origin(value)) in session.loop_starts:
            value = session.loop_starts[value]
        return value

    def example(value: Value) -> Any:
        if (value := source(value)) not in known:
            known[value] = _data_of(given.get(value, value))
        return known[value]

    ops, frontier = set[Op](), [*values]
    for value in map(source, frontier):
        op = value.producer if isinstance(value, Variable) and value not in known else None
        if op is not None and op not in ops:
            ops.add(op)
            frontier += op.inputs
    with not_staging(), np.errstate(all="ignore"):
        for op in sorted(ops, key=operator.attrgetter("serial")):
            results = run_op(op, [*map(example, op.inputs)], _rehearsed)
            known.update(zip(op.outputs, results, strict=True))
        return [*map(example, values)]


def _data_of(value: Value) -> Any:
    if value.layout is None and not isinstance(value, Variable):
        return devices.to_host(materialize(value).data)
    # The other ranks may not be staging, so a distributed value cannot be gathered.
    shape = [2 if size is None else size for size in value.shape]
    return np.random.default_rng(0).uniform(0.25, 0.75, shape).astype(value.dtype)


def _rehearsed(primitive: Any, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """An op on global values, with no effect."""
    if primitive is host_call:
        return attrs["function"]._undone(operands)
    if "layout" in attrs:
        return operands[0]
    return () if "write" in attrs else primitive.kernel(np, *operands, **attrs)
