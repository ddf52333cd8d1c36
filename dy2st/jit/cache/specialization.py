"""One staging of a function: when it applies, its Program, and how to run it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from dy2st.jit.cache.binding import Binding, residents_of
from dy2st.jit.cache.claims import Claim
from dy2st.jit.cache.compiled import CompiledProgram, Variants
from dy2st.jit.cache.late_reads import LateReads
from dy2st.jit.cache.matching import Matcher, kind_of
from dy2st.jit.cache.outcome import Outcome
from dy2st.jit.cache.replay import Replay
from dy2st.jit.cache.taped import FirstOrder, TapedProgram, unpacked, writing_nothing_outside
from dy2st.jit.state.places import Contents, Place
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import Handle
from dy2st_core.backward.freed import not_freed
from dy2st_core.ir import Array, ListType, Program, StagingError, Variable
from dy2st_core.passes import extract
from dy2st_core.runtime.cuda.devices import CPU
from dy2st_core.runtime.executable import Executable


class Miss:
    """Stands for a result when a bound tensor has become another kind of tensor."""


class Specialization:
    """Made while the session is still active, and before its writes are undone."""

    def __init__(self, session: Session, roots: Sequence[Any], result: Any) -> None:
        root = session.root
        outcome = Outcome(session, result)
        live = not_freed(set(outcome.tensors()))
        tracked = [root.lift(value) for value in dict.fromkeys(outcome.tensors()) if value in live]
        first, watched = None, dict[Place, None]()
        if tracked:
            session.guards.watched, session.guards.backward_calls_user = watched, False
            with writing_nothing_outside(session):
                first = FirstOrder(root, tracked, outcome.retained)
                changes_result = outcome.holding(session.journal.changed())
            session.guards.watched = None
        matcher = Matcher(session, roots, outcome.writes.keys(), session.inputs.varying)
        device = session.device()
        resident = matcher.finish(all_per_call=first is not None)
        left = outcome.holding(watched if session.guards.backward_calls_user else ())
        replay = Replay(session, outcome, matcher.position, live, resident, [f for f, _ in left])
        self.match, self.reasons, self._finish = matcher.match, matcher.reasons, replay.finish
        self.int_paths = {r.path for r in session.guards.reads.values() if type(r.value) is int}
        self.written_paths = {session.heap.name_of(place) for place in outcome.writes}

        params = [*matcher.params, *(h.staged for h in resident if isinstance(h.staged, Variable))]
        # Under an InputSpec, the tensor that was given is more exact than the param.
        seen = {held.staged: held.seen for held in session.inputs.cells.values()}
        self.first_kinds = [(v.type, v.layout) for v in map(seen.get, params, params)]
        self.floating = matcher.position.keys()  # the ids of what each call gives anew
        results = [root.lift(value) for value in (*replay.results, *replay.updates.values())]
        self._taped: TapedProgram | None = None
        if first is not None:
            if any(leaf in first.backward.reached for leaf in replay.new_leaves):
                raise StagingError(
                    "A tensor that requires a gradient is made inside the compiled function and "
                    "outlives the call, where backward() could not reach it.",
                    "Make it outside, and pass it in.",
                    session.location,
                )
            self._taped = TapedProgram(root, params, results, first, device)
            self.variants = self._taped.forward
            if changes_result:
                self._taped.refusal = (
                    "A hook or a PyLayer's backward changes something that the compiled function "
                    "has returned or stored, which a compiled backward pass cannot do.",
                    "Use retain_grads(), or call backward() inside the compiled function.",
                    session.location,
                )
            if session.guards.backward_calls_user:
                self._taped.late = LateReads(session, watched, matcher.position, left)
        else:
            position = {param: index for index, param in enumerate(params)}
            updated = enumerate(replay.updates, len(replay.results))
            updates = {index: position[held.staged] for index, held in updated}  # type: ignore[index]
            self.variants = Variants(
                extract(root.block, params, results, updates), len(matcher.params), device
            )
        self._has_lists = any(isinstance(result.type, ListType) for result in results)
        self._is_static = all(param.type.is_static for param in params)
        self._residents = residents_of(resident, replay.updates, device)
        self._names = {
            id(h.cell): session.heap.name_of(session.inputs.held(h.cell)) for h in resident
        }
        self._bindings: weakref.WeakKeyDictionary[CompiledProgram, Binding] = (
            weakref.WeakKeyDictionary()
        )
        self._only: tuple[CompiledProgram, Binding] | None = None
        self._lock = threading.RLock()
        read = (p for p in outcome.writes if p in session.guards.reads or isinstance(p, Contents))
        self.claim = Claim.of((held.cell for held in outcome.cells), read, matcher.position)
        self.identity_reasons = matcher.identity_reasons
        fixed = [h.cell for key, h in session.inputs.cells.items() if key not in matcher.position]
        self.tensors = [
            cell for cell in fixed if isinstance(cell, Handle) and not cell._follows_device
        ]
        self.passed_in = [cell for cell in self.tensors if session.guards.is_under(cell, roots)]
        self._overlaps = (
            _Overlaps(session, matcher.position, outcome.cells) if outcome.cells else None
        )

    @property
    def program(self) -> Program:
        return self.variants.program if self._taped is None else self._taped.whole

    def misfit(self) -> str | None:
        """Which bound tensor, if any, keeps this entry from applying."""
        cell = next((resident.cell for resident in self._residents if not resident.fits()), None)
        return None if cell is None else kind_of(self._names[id(cell)])

    def run(self, floating: Sequence[Any], values: list[Array]) -> Any:
        """The function's result, or a Miss."""
        if self._overlaps is not None:
            self._overlaps.check(floating)
        if self._taped is not None:
            results, op = self._taped.run(values)
            result = self._finish(results, floating := list(floating))
            if op is not None and self._taped.late is not None:
                op.attrs["seen"] = floating, self._taped.late.look(floating)
            return result
        arrays = [value.data for value in values]
        with self._lock:
            compiled, binding = self._only or self._prepare(values)
            if binding.changes or binding.run is None:
                if not binding.refresh(lambda: compiled.executable):
                    return Miss()
            if compiled.is_sharded:
                bound = [r.cell._value for r in self._residents if r.index is not None]
                results = compiled.call_sharded(binding.run, values, bound)
            elif compiled.device != CPU:
                results = compiled.wrap(binding.run(*arrays))
        if compiled.device == CPU and not compiled.is_sharded:  # such calls may overlap
            results = compiled.wrap(binding.run(*arrays))
        return self._finish(list(map(unpacked, results)) if self._has_lists else results, floating)

    def build(self, values: list[Array]) -> Executable:
        """Do the slow part of a first run."""
        with self._lock:
            return self.variants.for_values(values).executable

    def _prepare(self, values: list[Array]) -> tuple[CompiledProgram, Binding]:
        compiled = self.variants.for_values(values)
        if compiled not in self._bindings:
            self._bindings[compiled] = Binding(self._residents)
        if self._is_static:
            self._only = compiled, self._bindings[compiled]
        return compiled, self._bindings[compiled]


class _Overlaps:
    """A view and its base are separate inputs, so a write to one cannot reach the other."""

    def __init__(
        self, session: Session, position: dict[int, int], written: Collection[Any]
    ) -> None:
        self._location = session.location
        handles = [held for held in session.inputs.cells.values() if isinstance(held.cell, Handle)]
        self._floating = [
            (position[id(h.cell)], h in written) for h in handles if id(h.cell) in position
        ]
        fixed = [(h.cell, h in written) for h in handles if id(h.cell) not in position]
        self._fixed: dict[int, bool] = {}
        self._add(self._fixed, fixed)

    def check(self, floating: Sequence[Any]) -> None:
        for index, _ in self._floating:
            if (
                floating[index]._view is not None
                or self._fixed.get(id(floating[index])) is not None
            ):
                self._add({}, [(floating[i], written) for i, written in self._floating])
                return

    def _add(self, roots: dict[int, bool], handles: Sequence[tuple[Any, bool]]) -> None:
        for handle, written in handles:
            key = id(handle._root)
            earlier = roots.get(key, self._fixed.get(key))
            if earlier is not None and (earlier or written):
                raise StagingError(
                    "The compiled function changes a tensor in place, and also uses another view "
                    "of the same memory that was taken outside it.",
                    "Pass a clone, or take the view inside the function.",
                    self._location,
                )
            roots[key] = written
