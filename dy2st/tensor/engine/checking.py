"""The tensor checker: stops at the first call, or gradient of one, to make a NaN or an infinity.

It judges whole calls, since a composite such as `sigmoid` may overflow inside and still be right.
So it collects the ops of each call, and looks at what the call returns or writes. Eagerly that
gives an answer at once. While staging it gives a `check` op, and a failed run writes no state.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from dy2st._nested import leaves
from dy2st.tensor.engine import eager
from dy2st.tensor.engine.call_frames import Returns, call_frames, is_update, public_name
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.journal_hooks import replaced, staging
from dy2st.tensor.engine.non_finite import (
    FAULTS,
    Computation,
    can_be_non_finite,
    code_of,
    level_of,
    surely_zero,
    worst,
)
from dy2st.tensor.engine.sharded import global_array
from dy2st_core.backward import Cotangent
from dy2st_core.control import emit_conditional
from dy2st_core.ir import (
    Builder,
    Location,
    Op,
    Primitive,
    StagingError,
    Value,
    bind_all,
    context,
    grad_mode,
    user_location,
)
from dy2st_core.ir.context import set_eager_evaluator, set_watcher
from dy2st_core.ops.effects import check, print_

_SCALING = "GradScaler.scale"
# It comes between a scaler's overflow and the step that is skipped for it.
_CLIPPING = "clip_grad_norm_"


class NonFiniteError(RuntimeError):
    """An op made a NaN or an infinity."""


@dataclass(frozen=True, eq=False)
class _Call:
    """One call by the user, or its gradient, as the ops that it staged or recorded remember it."""

    name: str
    location: Location | None
    phase: str  # forward, backward or update
    is_gradient: bool = False

    def describe(self, code: Any) -> str:
        fault = FAULTS[int(code)]
        where = self.location.excerpt() if self.location else "  Its line is not known."
        if self.phase == "update":
            return (
                f"In the update, `{self.name}` made {fault.partition(' out of')[0]} of a finite "
                f"parameter or state.\n{where}\nEither it overflowed, or a gradient was not "
                "finite: because the data or a weight was not, or because the loss was scaled."
            )
        subject = "the gradient of " * self.is_gradient
        return f"In {self.phase}, {subject}`{self.name}` made {fault}.\n{where}"


@dataclass(eq=False)
class _Running:
    call: _Call
    frame: FrameType
    builder: Builder | None = field(default_factory=lambda: context.builder)
    computation: Computation = field(default_factory=Computation)
    # By id: a tensor that it changes in place, and its first and last values.
    writes: dict[int, tuple[Handle, Value, Value]] = field(default_factory=dict)


class _Thread(threading.local):
    in_backward = False
    expects_overflow = False  # in the backward pass of a loss that a GradScaler has scaled
    is_judging = False

    def __init__(self) -> None:
        self.running: list[_Running] = []
        self.returns = Returns()


_thread = _Thread()


@dataclass(frozen=True)
class Checker:
    """A `Watcher`. Compiled functions are staged once for all that are equal."""

    raises: bool = True
    only: frozenset[str] | None = None
    skipped: frozenset[str] = frozenset()

    @property
    def expects_overflow(self) -> bool:
        return _thread.expects_overflow

    def evaluate(
        self, primitive: Primitive, operands: Sequence[Value], attrs: dict[str, Any]
    ) -> Sequence[Value]:
        outputs = eager.evaluate(primitive, operands, attrs)
        if not _thread.is_judging:
            self.saw(Op(primitive, operands, outputs, attrs))
        return outputs

    def saw(self, op: Op[Any]) -> None:
        if not _thread.is_judging and (running := self._running(op.type)) is not None:
            if running.call.phase != "update":
                running.computation.add(op)
            for recorded in filter(None, (output.op for output in op.outputs)):
                recorded.call = running.call

    def before_write(self, tensor: Handle, value: Value) -> None:
        if _thread.is_judging or not _thread.running or not can_be_non_finite(value):
            return
        running, session = _thread.running[-1], staging.session
        if call_frames(running.frame) is not None:
            return
        if running.builder is context.builder or (session and session.is_outside(tensor)):
            _, first, _ = running.writes.get(id(tensor)) or (tensor, tensor._read(), value)
            if not running.computation.made(first):
                running.writes[id(tensor)] = tensor, first, value

    def _running(self, primitive: str) -> _Running | None:
        """The call that is making an op."""
        stack = _thread.running
        if not _thread.returns.is_listening:
            stack[:] = [running for running in stack if running.call.is_gradient]
        frames = call_frames(stack[-1].frame if stack else None)
        if frames is None:
            return stack[-1]
        if not frames:
            return None
        phase = "backward" if _thread.in_backward else "forward"
        name, phase = public_name(frames) or primitive, "update" if is_update(frames[0]) else phase
        stack.append(running := _Running(_Call(name, user_location(), phase), frames[0]))
        _thread.returns.await_(running.frame, functools.partial(self._returned, running))
        return running

    def _returned(self, running: _Running, result: Any) -> None:
        if running not in _thread.running:
            return
        try:
            if running.builder is context.builder and running.call.name != _SCALING:
                is_update = running.call.phase == "update"
                faults = _faults_of_update(running) if is_update else _faults_of(running, result)
                self._judge(running.call, faults)
        except NonFiniteError:
            for each in reversed(_thread.running):
                for tensor, first, _ in each.writes.values():
                    tensor._write(first)
            raise
        finally:
            _thread.running.remove(running)

    def walk(
        self,
        ops: list[Op[Value]],
        visit: Callable[[Op[Value]], None],
        gradient_of: Callable[[Value], Cotangent | None],
    ) -> None:
        is_scaled = any(op.call is not None and op.call.name == _SCALING for op in ops)
        overflow = (_thread, "expects_overflow", is_scaled or _thread.expects_overflow)
        with replaced((_thread, "in_backward", True), overflow):
            while ops:
                op = ops.pop()
                if op.primitive.pullback:  # What it holds is checked in a walk of its own.
                    visit(op)
                    continue
                group = [op]
                while op.call and ops and ops[-1].call is op.call and not ops[-1].blocks:
                    group.append(ops.pop())
                self._pull_back(group, visit, gradient_of)

    def _pull_back(
        self,
        group: list[Op[Value]],
        visit: Callable[[Op[Value]], None],
        gradient_of: Callable[[Value], Cotangent | None],
    ) -> None:
        first = group[0].call or _Call(group[0].type, group[0].location, "forward")
        running = _Running(_Call(first.name, first.location, "backward", True), sys._getframe())
        operands = dict.fromkeys(v for op in group for v in op.inputs if v.requires_grad)
        _thread.running.append(running)
        try:
            for op in group:
                visit(op)
            reached = filter(None, map(gradient_of, operands))
            gradients = [c.or_zeros() for c in reached if running.computation.made(c.value)]
        finally:
            _thread.running.remove(running)
        self._judge(running.call, _faults_of(running, gradients))

    def _judge(self, call: _Call, faults: Iterable[Value | None]) -> None:
        """`faults` is lazy, so that its ops are not watched themselves."""
        if call.name in self.skipped or not (self.only is None or call.name in self.only):
            return
        builder = context.builder
        located = [(builder, "location", call.location)] if builder else []
        with replaced((_thread, "is_judging", True), *located), grad_mode(False):
            if codes := [*filter(None, faults)]:
                unless_zero(code := worst(codes), code, call.describe, self.raises)


def unless_zero(count: Value, shown: Value, describe: Callable[[Any], str], raises: bool) -> None:
    """Raise or print `describe(shown as an array)`, now or in each run, unless `count` is zero."""

    def error(data: Any) -> NonFiniteError:
        return NonFiniteError(describe(data))

    def report(data: Any) -> None:
        print(describe(data), file=sys.stderr)

    if (builder := context.builder) is None:
        if global_array(eager.materialize(count)) > 0:
            data = global_array(eager.materialize(shown))
            if raises:
                raise error(data)
            report(data)
    elif raises:
        bind_all(check, count <= 0, shown, error=error)
    else:
        arms = Builder(builder), Builder(builder)
        with arms[0]:
            bind_all(print_, shown, write=report)
        emit_conditional(count > 0, arms, [(), ()])


def _faults_of(running: _Running, result: Any) -> Iterable[Value | None]:
    found = [x._read() if isinstance(x, Handle) else x for x in leaves(result)]
    found += [last for _, _, last in running.writes.values()]
    may_overflow = _thread.expects_overflow or running.call.name == _CLIPPING
    for value in dict.fromkeys(x for x in found if isinstance(x, Value)):
        if running.builder is None or getattr(value, "block", None) is running.builder.block:
            yield running.computation.fault_in(value, may_overflow)


def _faults_of_update(running: _Running) -> Iterable[Value]:
    """Nothing excuses these, so a NaN that came with the data ends here too."""
    for tensor, first, _ in running.writes.values():
        if not surely_zero(level := level_of(tensor._read())):
            yield code_of(level, level_of(first))


def set_checker(checker: Checker | None) -> None:
    """For all threads."""
    if staging.session is not None and not staging.session.by_hand:
        raise StagingError(
            "The tensor checker cannot be switched on or off inside a compiled function.",
            "Switch it before the call.",
        )
    set_watcher(checker)
    if context.builder is not None:
        context.builder.watcher = checker
    set_eager_evaluator(eager.evaluate if checker is None else checker.evaluate)
