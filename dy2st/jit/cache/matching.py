"""Turns the reads of one staging into one flat function that checks them.

Most outside objects are *fixed*: checked by identity, and their tensors bound once. Arguments, and
whatever is found to be replaced between calls, *float*: they are checked by type and contents, and
their tensors are passed on each call.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Collection, Sequence
from types import MethodType
from typing import Any

import numpy as np

from dy2st.jit.cache.source import Source
from dy2st.jit.state.guards import GuardNode, Read
from dy2st.jit.state.inputs import Input, devices_of
from dy2st.jit.state.kinds import is_constant, is_plain_instance, is_record, same
from dy2st.jit.state.places import Attributes, Contents, Length, Place
from dy2st.jit.state.session import Session
from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.handle import Cell, Handle, as_leaf
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Array, Type, Value, Variable, context
from dy2st_core.runtime.borrowing import can_be_bound
from dy2st_core.runtime.cuda import devices

_INT_LIMIT = 2**63


class Matcher:
    """`match(args, kwargs)` gives (floating objects, per-call values), or an index in `reasons`."""

    def __init__(
        self,
        session: Session,
        roots: Sequence[Any],
        written: Collection[Place],
        varying: Collection[str],
    ) -> None:
        self._session, self._source = session, Source()
        self.reasons: list[str] = ["an entry that it read, which is now missing"]
        self.identity_reasons: set[str] = set()  # those that say an object has been replaced
        self.params: list[Variable] = []  # one for each per-call value
        self._values: list[str] = []
        self._placed: list[str] = []  # those that have a say in the device
        self._floating: dict[int, str] = {id(roots[0]): "args", id(roots[1]): "kwargs"}
        self._distinct: list[str] = []
        self._check(
            f"{self._source.name(context)}.grad_enabled is not {context.grad_enabled}", "no_grad"
        )
        name = self._source.name
        self._check(f"{name(context)}.autocast is not {name(context.autocast)}", "auto_cast")
        watcher = session.root.watcher
        test = f"(w := {name(context)}.watcher) != {name(watcher)}"
        if watcher is not None:
            test += f" or w.expects_overflow is not {watcher.expects_overflow}"
        self._check(test, "the tensor checker")
        for read in session.guards.reads.values():
            self._check_read(
                read, read.place in written or read.path in varying, read.path in varying
            )
        self._float_gradients()
        self.position = {key: index for index, key in enumerate(self._floating)}

    def finish(self, all_per_call: bool, read_only: bool = False) -> list[Input]:
        """Write `match`. Returns the inputs that are left to be bound once."""
        source, resident = self._source, []
        for key, held in self._session.inputs.cells.items():
            cell = held.cell
            keeps_shape = held.staged.type.is_static and not getattr(cell, "_view", None)
            stays = keeps_shape and can_be_bound(getattr(held.seen, "data", None))
            if key in self._floating or all_per_call or not stays:
                self._check_cell(held, self._floating.get(key) or source.name(cell))
            else:
                resident.append(held)
        self._check_device(resident)
        if self._distinct and not read_only:
            fixed = (
                self._session.guards.nodes.keys() | self._session.inputs.cells.keys()
            ) - self._floating.keys()
            ids = ", ".join(f"id({name})" for name in self._distinct)
            test = f"len({{{ids}}} - {source.name(fixed)}) != {len(self._distinct)}"
            self._check(test, "which of its tensors and containers are one and the same")
        floating, values = ", ".join(self._floating.values()), ", ".join(self._values)
        source.lines.append(f"return ({floating}), [{values}]")
        body = [f"    {line}" for line in source.lines]
        source.lines[:] = [
            "try:",
            *body,
            "except (KeyError, IndexError, ValueError):",
            "    return 0",
        ]
        self.match = source.function("args, kwargs")
        return resident

    def _check(self, differs: str, reason: str) -> None:
        self._source.lines.append(f"if {differs}: return {len(self.reasons)}")
        self.reasons.append(reason)

    def _check_device(self, resident: Sequence[Input]) -> None:
        """Bound tensors are checked when they change; the others, once there is a GPU."""
        name, session = self._source.name, self._session
        runs_there = functools.partial(_runs_on, session.device(), devices_of(resident))
        test = f"{name(devices)}.in_use and not {name(runs_there)}([{', '.join(self._placed)}])"
        self._check(test, "the device of its tensors")

    def _check_read(self, read: Read, replaced: bool, varies: bool) -> None:
        source, value, place = self._source, read.value, read.place
        name = source.name
        # Each thread has other attributes on a thread-local object.
        in_floating = id(place.owner) in self._floating or isinstance(place.owner, threading.local)
        if isinstance(place, Attributes) and not in_floating:
            return
        found = place.code(self._floating.get(id(place.owner)) or name(place.owner), name, value)
        node = self._session.guards.nodes.get(id(value))
        if read.number is not None:
            self._pass_number(read, source.assign(found))
        elif isinstance(place, Length):
            self._check(f"{found} != {value}", read.path)
        elif is_constant(value) or isinstance(place, Contents) or isinstance(value, MethodType):
            self._check(
                f"(v := {found}) is not {name(value)} and not {name(same)}(v, {name(value)})",
                read.path,
            )
        elif id(value) in self._floating:
            self._check(f"{found} is not {self._floating[id(value)]}", read.path)
        elif (
            node and node.source is read and (in_floating or replaced) and _can_float(node, varies)
        ):
            self._floating[id(value)] = variable = source.assign(found)
            if not isinstance(place, Attributes):
                self._check(f"type({variable}) is not {name(type(value))}", read.path)
                self._distinct += [] if isinstance(value, tuple) else [variable]
        else:
            self._check(f"{found} is not {name(value)}", read.path)
            self.identity_reasons.add(read.path)

    def _pass_number(self, read: Read, variable: str) -> None:
        assert read.number is not None and isinstance(read.number.value, Variable)
        name, param = self._source.name, read.number.value
        too_big = f" or abs({variable}) >= {_INT_LIMIT}" if type(read.value) is int else ""
        self._check(f"type({variable}) is not {name(type(read.value))}{too_big}", read.path)
        self._values.append(f"{name(Array)}({name(np.asarray)}({variable}), {name(param.type)})")
        self.params.append(param)

    def _float_gradients(self) -> None:
        """A floating tensor's gradient goes with it."""
        for key, variable in list(self._floating.items()):
            handle = self._session.guards.nodes[key].thing
            if not isinstance(handle, Handle) or handle._slot is None:
                continue
            for part in ("value", "present", "hooks"):
                thing = getattr(handle._slot, part)
                if id(thing) in self._session.inputs.cells:
                    self._floating[id(thing)] = self._source.assign(
                        f"{variable}._grad_slot().{part}"
                    )
                elif id(thing) in self._session.guards.nodes:
                    hooks = self._source.name(list(thing))
                    self._check(f"{variable}._grad_slot().hooks != {hooks}", "a tensor's hooks")

    def _check_cell(self, held: Input, cell: str) -> None:
        source, name, staged = self._source, self._source.name, held.staged
        reason = self._session.heap.name_of(self._session.inputs.held(held.cell))
        if not isinstance(staged, Variable):
            self._check(f"not {name(same)}({cell}._value, {name(staged)})", reason)
            return
        value = source.assign(f"{cell}._read()")
        tests = [
            *self._misfits(value, staged.type),
            f"{value}.layout != {name(staged.layout)}",
            f"{value}.requires_grad is not {staged.requires_grad}",
        ]
        if _leaf_matters(self._session, held):
            tests.append(f"({value}.sink is None) is not {held.seen.sink is None}")
        self._check(" or ".join(tests), kind_of(reason))
        if held.cell._follows_device:
            value = f"{name(device_dispatch.on_host)}({value})"
        else:
            self._placed.append(value)
        self._values.append(value)
        self.params.append(staged)
        if held.as_leaf is not None:
            self._values.append(f"{name(as_leaf)}({value}, {cell}._grad_slot())")
            self.params.append(held.as_leaf)

    def _misfits(self, value: str, wanted: Type) -> list[str]:
        """Tests of which one holds unless `value` fits the type."""
        name = self._source.name
        if wanted.is_static:
            return [f"{value}.type != {name(wanted)}"]
        return [
            f"{value}.type.dtype != {name(wanted.dtype)}",
            f"len(shape := {value}.type.shape) != {len(wanted.shape)}",
            *(f"shape[{axis}] != {n}" for axis, n in enumerate(wanted.shape) if n is not None),
        ]


def _runs_on(device: int, bound: set[int], values: Sequence[Value]) -> bool:
    return (bound | device_dispatch.locations(values) or {device_dispatch.current}) == {device}


def kind_of(tensor: str) -> str:
    return f"the shape, dtype, layout or stop_gradient of {tensor}"


def _can_float(node: GuardNode, varies: bool) -> bool:
    thing = node.thing
    if node.pinned:
        return False
    if isinstance(thing, Handle):
        return varies or type(thing) is Tensor
    return is_record(thing) or (varies and is_plain_instance(thing) and not callable(thing))


def _leaf_matters(session: Session, held: Input) -> bool:
    """Being a leaf decides where backward ends, and whether a write in place is allowed."""
    slot = getattr(held.cell, "_slot", None)
    gathers = slot is not None and id(slot.value) in session.inputs.cells
    return held.seen.requires_grad and (gathers or held.current is not held.staged)


def still_fits(cell: Cell, seen: Value) -> bool:
    """Whether a fixed cell holds the kind of value that it held while staging."""
    now = cell._value
    return (now.type, now.layout, now.requires_grad) == (seen.type, seen.layout, seen.requires_grad)
