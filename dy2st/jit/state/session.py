"""The state of one staging. Each part has a module of its own, and a Session puts them together."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Collection
from typing import Any

from dy2st.jit.state.aliases import Aliases
from dy2st.jit.state.guards import Guards
from dy2st.jit.state.heap import Heap
from dy2st.jit.state.histories import Histories
from dy2st.jit.state.identities import Identities
from dy2st.jit.state.inputs import Inputs, devices_of
from dy2st.jit.state.iterators import Iterators
from dy2st.jit.state.journal import Journal
from dy2st.jit.state.key_orders import KeyOrders
from dy2st.jit.state.mixed import MixedValues
from dy2st.jit.state.outside_hooks import OutsideHook
from dy2st.jit.state.path_condition import PathCondition
from dy2st.jit.state.text import Texts
from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.journal_hooks import thread_mode
from dy2st_core.ir import Builder, Location, StagingError, Value, context
from dy2st_core.runtime.cuda import devices
from dy2st_core.sharding import propagate


class grad_mode_kept:
    """Each op's recording and precision are fixed, so the run can have no say in them."""

    def __init__(self, within: str) -> None:
        self._within, self._before = within, context.grad_enabled
        self._autocast = context.autocast

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: object, *_: object) -> None:
        found, context.grad_enabled = context.grad_enabled, self._before
        autocast, context.autocast = context.autocast, self._autocast
        if failure is None and found != self._before:
            raise StagingError(
                f"Gradients are switched on or off inside {self._within}, and not switched back.",
                "Use `with dy2st.no_grad():` around whole statements.",
            )
        if failure is None and autocast is not self._autocast:
            raise StagingError(
                f"auto_cast is entered or left inside {self._within}, and not switched back.",
                "Use `with dy2st.amp.auto_cast():` around whole statements.",
            )


class Session:
    """`varying` has the paths of the outside Python numbers that are to be inputs."""

    def __init__(
        self,
        varying: Collection[str] = (),
        root: Builder | None = None,
        location: Location | None = None,
        iterators: Iterators | None = None,
    ) -> None:
        self.location = location  # of the function, for errors with no better line
        self.guesser: Callable[[int, bool], bool] | None = None  # see saved/cases.py
        self.stages_failures = False  # whether some path is known to raise
        self.loop_memory: Any = None  # of the innermost loop being staged; see merging/memory.py
        self.py_layer: type | None = None  # whose method is being staged
        self.host_layers: set[type] = set()  # the PyLayers that are left to Python
        self.host_functions: list[Any] = []  # all calls of Python; see semantics/host_calls.py
        # To rehearse those: what a loop's params start from, and the data of staged values
        self.loop_starts: dict[Value, Value] = {}
        self.examples: dict[Value, Any] = {}
        self.outside_hooks: list[OutsideHook] | None = None  # None if no run will replay them
        self.guards = Guards()
        self.journal = Journal(self.guards.is_outside)
        self.aliases = Aliases(self.journal.is_outside)
        self.path = PathCondition(self.aliases)
        self.iterators = iterators or Iterators()
        self.texts = Texts()
        # What eager mode would know of a value, and here the run decides
        self.identities = Identities(self.journal)
        self.histories = Histories()
        self.key_orders = KeyOrders(self.journal)
        self.mixed = MixedValues(self.journal, self.texts)
        self._begin(root or Builder(propagate=propagate), varying)

    def _begin(self, root: Builder, varying: Collection[str]) -> None:
        self.root = root
        self.inputs = Inputs(root, self.guards, self.journal, varying)
        self.heap = Heap(self.guards, self.journal, self.aliases, self.inputs)

    def continued(self, varying: Collection[str] = ()) -> Session:
        """A session that adds to the same block and knows the same objects, but has no inputs."""
        session = copy.copy(self)
        session._begin(Builder(propagate=self.root.propagate, block=self.root.block), varying)
        session.outside_hooks = None
        session.inputs.declared_types = self.inputs.declared_types
        return session

    def device(self) -> int:
        """Where the function runs, to judge by the tensors that it has read so far."""
        found = devices_of(self.inputs.cells.values()) if devices.in_use else set()
        if len(found) > 1:
            problem = device_dispatch.mixing("The compiled function", found)
            raise StagingError(problem, "", self.location)
        return found.pop() if found else device_dispatch.current

    def region(self, builder: Builder) -> contextlib.ExitStack:
        """Stage an arm or a loop body. Its writes are undone, and what it learnt is forgotten."""
        stack = contextlib.ExitStack()
        stack.enter_context(self.path.scope())
        stack.enter_context(builder)
        stack.enter_context(self.journal.level())
        stack.enter_context(grad_mode_kept("a branch or loop on a tensor"))
        return stack

    def roll_back(self) -> None:
        """Undo all that staging has written. It can be done again, if it was interrupted."""
        with thread_mode(buffer=self.heap.buffer):
            self.journal.unwind(0)
        self.heap.buffer.discard()
        self.loop_starts.clear()
        self.examples.clear()
