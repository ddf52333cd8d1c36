"""Outside tensors: bound to compiled code once, and looked at again only when they change."""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from dy2st.jit.cache.compiled import CompiledProgram, Variants
from dy2st.jit.cache.matching import kind_of, still_fits
from dy2st.jit.state.inputs import Input
from dy2st.jit.state.kinds import same
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.device_dispatch import location
from dy2st.tensor.engine.handle import Cell
from dy2st_core.ir import Array, Value, Variable, Zero
from dy2st_core.runtime.borrowing import can_be_bound
from dy2st_core.runtime.cpu.memory import aligned_copy
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.executable import Executable


class _Changes(set[int]):
    """The ids of the cells that have changed. Cells hold this, and so keep nothing else alive."""

    def cell_changed(self, cell: Cell) -> None:
        self.add(id(cell))


def _stop_watching(cells: list[weakref.ref[Cell]], changes: _Changes) -> None:
    for reference in cells:
        if (cell := reference()) is not None:
            cell._watchers = [watcher for watcher in cell._watchers if watcher is not changes]


class Resident:
    """What a compiled call needs of a fixed cell. It holds on to none of the cell's old data."""

    def __init__(self, held: Input, index: int | None, updated: bool, device: int) -> None:
        self.cell, self.index, self.updated, self.device = held.cell, index, updated, device
        self.seen = held.staged if index is None else Value(held.seen.type, held.seen.layout)
        self.seen.requires_grad = held.seen.requires_grad

    def fits(self) -> bool:
        if self.index is None:
            return same(self.cell._value, self.seen)
        if devices.in_use and not self.cell._follows_device:
            if location(self.cell._value) not in (None, self.device):
                return False
        return still_fits(self.cell, self.seen) and can_be_bound(
            getattr(self.cell._value, "data", None)
        )

    def array(self) -> Any:
        cell = self.cell
        value = cell._value if isinstance(cell._value, Array) else cell._read()
        assert isinstance(value, Array)
        away = devices.in_use and devices.device_of(value.data) != self.device
        if away and not self.updated and not value.shape:
            return devices.as_operand(value.data, self.device)
        if away or (self.updated and not cell._owned) or not value.data.flags.c_contiguous:
            private = copy.copy(value)
            if self.device == devices.CPU:
                private.data = aligned_copy(devices.to_host(value.data))
            else:
                private.data = devices.private_copy(value.data, self.device)
            cell._write(private)
            cell._owned, value = True, private
        return value.data


class Binding:
    def __init__(self, residents: Sequence[Resident]) -> None:
        self._residents = {id(resident.cell): resident for resident in residents}
        self.changes = _Changes(self._residents)
        self.run: Any = None
        cells = [
            weakref.ref(resident.cell) for resident in residents
        ]  # a cell may own the Specialization
        for cell in (resident.cell for resident in residents):
            cell._watchers = [*cell._watchers, self.changes]
        weakref.finalize(self, _stop_watching, cells, self.changes).atexit = False

    def refresh(self, compiled: CompiledProgram) -> bool:
        """Bind the cells that have changed, if they hold the kinds of value that were staged."""
        while self.changes or self.run is None:
            changed = [self._residents[key] for key in list(self.changes)]
            if not all(resident.fits() for resident in changed):
                return False
            built = compiled.executable
            try:
                # First, so that a write by another thread meanwhile is noticed.
                self.changes.difference_update(id(resident.cell) for resident in changed)
                self._bind(built, changed)
            except BaseException:
                self.changes.update(self._residents)
                raise
        return True

    def _bind(self, executable: Executable, changed: Sequence[Resident]) -> None:
        if self.run is None:
            params = [r for r in self._residents.values() if r.index is not None]
            self.run = executable.bind([resident.array() for resident in params])
            return
        for resident in changed:
            if resident.index is not None:
                self.run.rebind(resident.index, resident.array())


class Bindings:
    """The fixed cells of one Specialization, and their Binding to each of its compiled variants."""

    def __init__(
        self,
        session: Session,
        variants: Variants,
        inputs: Sequence[Input],
        updated: Collection[Input],
    ) -> None:
        self._variants, device = variants, variants.device
        params = [held for held in inputs if isinstance(held.staged, Variable)]
        self.residents = [Resident(h, i, h in updated, device) for i, h in enumerate(params)]
        # A cell that held zeros with no buffer is no param, and only has to go on holding them.
        zeros = (held for held in inputs if isinstance(held.staged, Zero))
        self.residents += [Resident(held, None, False, device) for held in zeros]
        self._names = {
            id(h.cell): session.heap.name_of(session.inputs.held(h.cell)) for h in inputs
        }
        self._made = weakref.WeakKeyDictionary[CompiledProgram, Binding]()
        self.only: tuple[CompiledProgram, Binding] | None = None  # if it serves every call
        self._is_static = all(param.type.is_static for param in variants.program.block.params)
        self.lock = threading.RLock()

    def misfit(self) -> str | None:
        """Which cell, if any, no longer holds the kind of value that was staged."""
        cell = next((resident.cell for resident in self.residents if not resident.fits()), None)
        return None if cell is None else kind_of(self._names[id(cell)])

    def build(self, values: list[Array]) -> Executable:
        """Do the slow part of a first run."""
        with self.lock:
            return self._variants.for_values(values).executable

    def for_values(self, values: list[Array]) -> tuple[CompiledProgram, Binding]:
        compiled = self._variants.for_values(values)
        if compiled not in self._made:
            self._made[compiled] = Binding(self.residents)
        if self._is_static or compiled.is_general:
            self.only = compiled, self._made[compiled]
        return compiled, self._made[compiled]
