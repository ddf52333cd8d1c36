"""What the operators of converted code do while a function is being staged."""

from __future__ import annotations

import builtins
import contextlib
import functools
import importlib
import inspect
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from dy2st.jit.merging import sequences
from dy2st.jit.merging.branches import branch
from dy2st.jit.merging.exits import Exit, Flag
from dy2st.jit.policy import is_user_class
from dy2st.jit.semantics import (
    arithmetic,
    calls,
    containers,
    effects,
    flow,
    items,
    opaque,
    polyfills,
)
from dy2st.jit.semantics.attributes import get_attribute, user_method
from dy2st.jit.semantics.builtin_calls import length, refuse_class_test
from dy2st.jit.semantics.proxy import Proxy
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.semantics.variables import touch_written, variable_place
from dy2st.jit.state.kinds import CONTAINERS, is_constant
from dy2st.jit.state.places import UNSET, Closure, Contents, Length
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import Field, may_be_empty, refuse_staged_text
from dy2st.jit.state.undecided import Conflict, OneOf
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.journal_hooks import replaced, thread_mode
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.size import Size
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.converted.jumps import Return
from dy2st_core.ir import StagingError, Value, constant_of, context
from dy2st_core.ir.dtypes import BOOL

Thunk = Callable[[], Any]
_MOST_NESTED_TESTS = 16


class Stager:
    """Has a method for each of `operators`, and what their parts in other files share."""

    def __init__(self, session: Session) -> None:
        self.session = session

    # Control flow

    def branch(self, test: Flag, then: Thunk, orelse: Thunk) -> Any:
        if isinstance(test, Number):
            return branch(self.session, test.value, then, orelse)
        return then() if test else orelse()

    def pick(self, index: Number, options: Sequence[Any], use: Callable[[Any], Any]) -> Any:
        """`use(options[index])`, for an index that is in range and not negative."""

        def among(start: int, stop: int) -> Any:
            if stop - start == 1:
                return use(options[start])
            middle = (start + stop) // 2
            return self.branch(
                index < middle, lambda: among(start, middle), lambda: among(middle, stop)
            )

        return among(0, len(options))

    def cases(self, value: Any, use: Callable[[Any], Any]) -> Any:
        """`use(value)`, once for each thing that the run may find `value` to be."""
        value = self.session.path.fetch(value)
        if isinstance(value, OneOf):
            return self.pick(value.index, value.options, use)
        if isinstance(value, Maybe):
            held = functools.partial(self.cases, value.item, use)
            return self.branch(Number(value.present), held, lambda: use(None))
        return use(value)

    def _block(self, block: Callable[..., Any] | None) -> Callable[..., Any]:
        def run(*item: Any) -> Any:
            if block is None:
                return None
            if isinstance(block, types.FunctionType):
                touch_written(self.session, block)
            return block(*item)

        return run

    def if_(self, test: Any, then: Thunk, orelse: Thunk | None, /) -> Any:
        holds = self.truth_of(test)
        if isinstance(holds, Number):
            return flow.jump_branch(self, holds, self._block(then), self._block(orelse))
        return self._block(then if holds else orelse)()

    def while_(self, test: Thunk, body: Thunk, orelse: Thunk | None, /) -> Any:
        return flow.while_loop(
            self, self._block(test), self._block(body), orelse and self._block(orelse)
        )

    def for_(self, iterable: Any, body: Callable[[Any], Any], orelse: Thunk | None, /) -> Any:
        return flow.for_loop(self, iterable, self._block(body), orelse and self._block(orelse))

    def run(self, *parts: Thunk) -> Any:
        return flow.run_steps(self, None, map(self._block, parts))

    def resume(self, jump: Any, part: Thunk, /) -> Any:
        return flow.run_steps(self, jump, iter([self._block(part)]))

    def pushed(self, twin: Callable[..., Any], /, *arguments: Any) -> bool:
        streams = self.session.iterators
        consumer, streams.consumer = streams.consumer, None
        if consumer is not None:
            self.call(twin)(consumer, *arguments)
        return consumer is not None

    def result(self, jump: Any, /) -> Any:
        if isinstance(jump, Exit):
            return self.branch(jump.returned, lambda: jump.value, lambda: None)
        return jump.value if isinstance(jump, Return) else None

    def fold(self, iterable: Any, start: Any, combine: Callable[[Any, Any], Any]) -> Any:
        """`functools.reduce` over a sequence whose length the run decides."""
        total = flow.HiddenVariable(self, "the result", start)
        self.for_(iterable, lambda item: total.assign(combine(total.get(), item)), None)
        return self.session.path.settle(total.get())

    def assert_(self, test: Any, message: Thunk | None, /) -> None:
        def fail() -> None:
            raise AssertionError() if message is None else AssertionError(message())

        self.branch(self.not_(test), fail, lambda: None)

    # Truth

    def truth_of(self, value: Any) -> Flag:
        """`bool(value)`, which is a Number if only the run knows it."""
        session = self.session
        if value is True or value is False:
            return value
        if isinstance(value, Conflict) and value.truth is not None:
            return value.truth
        value = session.path.fetch(value)
        if isinstance(value, (Maybe, OneOf)):
            return self.truth_of(self.cases(value, self.truth_of))
        if isinstance(value, Number):
            return self._flag(value.value)
        if (method := user_method(self, value, "__bool__")) is not None:
            return self.truth_of(method())
        if isinstance(value, Tensor):
            if (data := constant_of(value._read())) is not None and data.size == 1:
                return bool(data.item())
            return self._flag(sequences.scalar_of(value, "a condition"))
        if isinstance(value, (list, dict)) and session.journal.is_outside(value):
            original = session.guards.keep_original(value)
            if (
                not original and not Contents(value).get()
            ):  # the common `if self._hooks:` needs no more than this
                session.guards.note(Length(value), 0)
                return False
        is_staged = sequences.has_staged_length(value) or containers.has_optional_keys(
            session, value
        )
        if is_staged or user_method(self, value, "__len__"):
            return self.truth_of(length(self, len, value))
        if may_be_empty(value):
            refuse_staged_text(value)
        return bool(self.whole(value) if isinstance(value, CONTAINERS) else value)

    def _flag(self, scalar: Value) -> Flag:
        predicate = scalar if scalar.dtype == BOOL else scalar.differs(0)
        known = self.session.path.known(predicate)
        return Number(predicate) if known is None else known

    def truth(self, value: Any, /) -> bool:
        holds = self.truth_of(value)
        if isinstance(holds, Number):
            raise StagingError(
                "This condition is a tensor, but the code that it guards cannot become a block: "
                "it yields, jumps out of a `finally` or a generator, or is the filter of a "
                "generator expression.",
                "Give the generator straight to a `for` loop and yield outside any `try` or "
                "`with`, build a list in its place, or move the condition to a function.",
            )
        return holds

    def not_(self, value: Any, /) -> Any:
        holds = self.truth_of(value)
        return Number(~holds.value) if isinstance(holds, Number) else not holds

    def and_(self, value: Any, rest: Thunk, /) -> Any:
        return self._short_circuit(value, rest, stops_on=False)

    def or_(self, value: Any, rest: Thunk, /) -> Any:
        return self._short_circuit(value, rest, stops_on=True)

    def _short_circuit(self, value: Any, rest: Thunk, stops_on: bool) -> Any:
        holds = self.truth_of(value)
        if not isinstance(holds, Number):
            return value if holds is stops_on else rest()

        def stop() -> tuple[Any, Any]:
            is_flag = isinstance(value, Number) and value.python_type is bool
            return (stops_on if is_flag else self.session.path.fetch(value)), stops_on

        def go_on() -> tuple[Any, Any]:
            other = rest()
            return other, self.truth_of(other) if self._has_truth(other) else None

        result, truth = self.branch(holds, *((stop, go_on) if stops_on else (go_on, stop)))
        if type(result) is Conflict and isinstance(truth, (bool, Number)):
            result = Conflict(result.problem, result.advice, result.where)
            result.truth = truth  # operands that cannot be chosen between can still be tested
        return result

    @staticmethod
    def _has_truth(value: Any) -> bool:
        if isinstance(value, Maybe):
            return Stager._has_truth(value.item)
        if isinstance(value, Handle):
            return set(value._peek().shape) <= {1}
        if isinstance(value, Conflict):
            return value.truth is not None
        return not isinstance(value, np.ndarray) and not hasattr(value, "__dict__")

    def any_of(self, values: Iterable[Any]) -> Flag:
        """`any(values)`, which takes no more of them than Python would."""
        remaining = iter(values)
        done = False

        def some(depth: int) -> Flag:
            nonlocal done
            for value in remaining:
                holds = self.truth_of(value)
                if isinstance(holds, Number) and depth < _MOST_NESTED_TESTS:
                    return self.branch(holds, lambda: True, lambda: some(depth + 1))  # type: ignore[no-any-return]
                if holds is not False:
                    return holds
            done = True
            return False

        found = some(0)
        while isinstance(found, Number) and not done:
            found = self.branch(found, lambda: True, lambda: some(1))
        return found

    def if_exp(self, test: Any, then: Thunk, orelse: Thunk, /) -> Any:
        return self.branch(self.truth_of(test), then, orelse)

    def is_(self, left: Any, right: Any, /) -> Any:
        session = self.session
        left, right = session.path.fetch(left), session.path.fetch(right)
        for one, other in ((left, right), (right, left)):
            if isinstance(one, OneOf):
                return self.cases(one, functools.partial(self.is_, other))
            if isinstance(one, Maybe):
                if other is None:
                    return Number(~one.present)
                return self.branch(
                    Number(one.present), functools.partial(self.is_, one.item, other), lambda: False
                )
            if isinstance(other, bool) and bool in session.mixed.classes_of(one):
                refuse_class_test(session, one)
            if isinstance(one, Number) and isinstance(other, (bool, Number)):
                return one == other if one.python_type is bool else one is other
        if left is not right and id(right) in session.aliases.related(left):
            raise StagingError(
                "Whether these are one object is decided at run time, which `is` cannot tell.",
                "Keep a flag of your own in the branch or loop.",
            )
        return left is right

    def is_not(self, left: Any, right: Any, /) -> Any:
        return self.not_(self.is_(left, right))

    def in_(self, item: Any, container: Any, /) -> Any:
        container = self.session.path.use(container)
        return self.cases(item, functools.partial(items.contains, self, container))

    def not_in(self, item: Any, container: Any, /) -> Any:
        return self.not_(self.in_(item, container))

    # Variables

    def scope(self, variables: Thunk, /) -> None:
        for cell in variables.__closure__ or ():
            self.session.journal.born(cell)

    def load(self, value: Any, /) -> Any:
        if isinstance(value, Conflict) and value.truth is not None:
            return value
        return self.session.path.fetch(value)

    def _variable(self, thunk: Thunk) -> Any:
        code = thunk.__code__
        return variable_place(self.session, thunk, (code.co_names or code.co_freevars)[0])

    def outer(self, variable: Thunk, /) -> Any:
        place = self._variable(variable)
        if not isinstance(place, Closure) and place.get() is UNSET and hasattr(builtins, place.key):
            return variable()
        value = self.session.heap.observe(place)
        return variable() if value is UNSET else self.load(value)

    def assign(self, variable: Thunk, value: Any, /) -> Any:
        self.session.journal.write(self._variable(variable), value)
        return value

    def peek(self, variables: Thunk, /) -> None:
        opaque.guard_function(self.session, cast(types.FunctionType, variables))

    def evaluated(self, source: Any, frame: types.FrameType, /) -> Any:
        refuse_staged_text(source)
        code = source
        if not isinstance(source, types.CodeType):
            code = compile(source.lstrip(), "<string>", "exec")
        self.peek(types.FunctionType(code, frame.f_globals))
        own = [frame.f_locals[name] for name in code.co_names if name in frame.f_locals]
        for container in opaque.reach(self.session, own, opaque.ALL_THE_WAY):
            opaque.touch_all(self.session, container)
        return source

    def imported(self, module: str, package: str | None, names: tuple[str, ...], /) -> None:
        for name in names:
            get_attribute(self, importlib.import_module(module, package), name)

    # Objects

    def call(self, function: Any, /) -> Any:
        if isinstance(function, (OneOf, Maybe)):
            return lambda *arguments, **keywords: self.cases(
                function, lambda each: self.call(each)(*arguments, **keywords)
            )
        return calls.resolve(self, self.session.path.use(function))

    def converted(self, function: Any) -> Any:
        """For unconverted code to call back: `function` converts each time it is called."""
        return lambda *arguments, **keywords: self.call(function)(*arguments, **keywords)

    def call_opaque(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(getattr(function, "__self__", None), CONTAINERS):
            arguments = tuple(map(self.session.path.use, arguments))
        return opaque.call_opaque(self.session, function, arguments, keywords)

    def at(self, receiver: Any, /) -> Any:
        return Proxy(self, receiver)

    def binary(self, name: str, left: Any, right: Any) -> Any:
        return arithmetic.binary(self, name, left, right)

    def inplace(self, name: str, target: Any, value: Any, /) -> Any:
        return arithmetic.augmented(self, name, target, value)

    def new(self, container: Any, /) -> Any:
        self.session.journal.born(container)
        return container

    def whole(self, value: Any) -> Any:
        """A value that Python is about to look all through."""
        value = self.session.path.use(value)
        if not is_constant(value) and not isinstance(value, (Handle, Number)):
            if isinstance(value, CONTAINERS) and not isinstance(value, np.ndarray):
                opaque.refuse_undecided(self.session, value)
            opaque.reach(self.session, [value], through_objects=1)
        return value

    def plain(self, value: Any, /) -> Any:
        opaque.refuse_older_iterator(self.session, value)
        refuse_staged_text(value)
        return self.whole(value)

    def unpacked(self, value: Any, before: int, after: int | None, /) -> Any:
        if not (isinstance(value, list) and sequences.has_staged_length(value)):
            return self.plain(value)
        head, middle, tail = self.call(polyfills.unpacked)(value, before, after)
        return [*head, *middle, *tail]

    def field(self, value: Any, conversion: Callable[[Any], str] | None, /) -> Any:
        value = self.session.path.fetch(value)
        if isinstance(value, Maybe) and conversion is None:
            return effects.MaybeField(self, value)
        is_whole = isinstance(value, list) and sequences.has_staged_length(value)
        if conversion is not None or is_whole:
            value = self.call(conversion or str)(value)
        return Field(value if isinstance(value, OneOf) else self.whole(value), self.session.texts)

    def extended(self, display: list[Any], iterable: Any, /) -> list[Any]:
        self.call(display.extend)(iterable)
        return display

    def source(self, iterable: Any) -> Any:
        """What a loop takes its items from: `iterable`, or the generator that stands for it."""
        iterable = self.session.path.use(iterable)
        if containers.has_optional_keys(self.session, iterable):
            iterable = self.call(iterable.keys)()
        if self.session.iterators.pushing and is_user_class(type(iterable)):
            if inspect.isgeneratorfunction(getattr(type(iterable), "__iter__", None)):
                return self.call(iterable.__iter__)()
        return iterable

    def needs_for(self, source: Any) -> bool:
        """Whether only `for_` can take the items of a `source`, since the run decides on them."""
        return sequences.has_staged_length(source) or self.session.iterators.can_push(source)

    def iterate(self, iterable: Any) -> Iterator[Any]:
        """`iter(iterable)`, for a loop that Python runs."""
        iterable = self.session.path.use(iterable)
        if (method := user_method(self, iterable, "__iter__")) is not None:
            iterable = method()
            if (step := user_method(self, iterable, "__next__")) is not None:
                iterable = self.new(iter(lambda: self.call(step)(), UNSET))
        elif not hasattr(type(iterable), "__iter__") and is_user_class(type(iterable)):
            iterable = self.new(self._by_index(iterable))
        opaque.refuse_older_iterator(self.session, iterable)
        refuse_staged_text(iterable)
        if isinstance(iterable, CONTAINERS):  # only its own items are read, not what they hold
            if self.session.journal.is_outside(iterable):
                self.session.guards.note_whole(iterable)
            if not isinstance(iterable, np.ndarray):
                opaque.refuse_undecided(self.session, iterable)
        else:
            self.whole(iterable)
        return self.new(iter(iterable))  # type: ignore[no-any-return]

    def _by_index(self, sequence: Any) -> Iterator[Any]:
        index = 0
        with contextlib.suppress(IndexError):
            while True:
                yield items.get_item(self, sequence, index)
                index += 1

    def for_tensor_code(self, value: Any) -> Any:
        """An argument as dy2st's own functions take it."""
        value = self.session.path.use(value)
        if isinstance(value, Handle):
            if mixed := self.session.mixed.of(value):
                mixed.require_true_shape()
            return value
        if isinstance(value, CONTAINERS) and self.session.journal.is_outside(value):
            self.session.guards.note_whole(value)
        if isinstance(value, (list, deque)) and sequences.has_staged_length(value):
            staged = sequences.as_staged_list(self.session, value)
            if isinstance(staged, StagedRows):
                sequences.refuse_list_use("Making a tensor of tuples or records")
            return staged
        if type(value) in (list, tuple, Size):
            prepared = [self.for_tensor_code(item) for item in value]
            if any(new is not old for new, old in zip(prepared, value, strict=True)):
                return type(value)(prepared)
        elif user_method(self, value, "__iter__") and not callable(value):
            return self.whole(value)
        opaque.refuse_older_iterator(self.session, value)
        return value


def converting(hooks: TensorHooks) -> replaced:
    """Within this, converted code stages into the current builder, as tensor code does."""
    session = hooks.session
    return thread_mode(context.builder, hooks, Stager(session), session.heap.buffer)
