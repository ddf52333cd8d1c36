"""One staging of a function: when it applies, its Program, and how to run it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from dy2st.jit.cache.binding import Bindings
from dy2st.jit.cache.claims import Claim
from dy2st.jit.cache.compiled import Builds, Variants
from dy2st.jit.cache.history import History
from dy2st.jit.cache.late_reads import CHANGES_RESULT, LateReads, Written
from dy2st.jit.cache.matching import Matcher, kind_of
from dy2st.jit.cache.outcome import Outcome
from dy2st.jit.cache.replay import Replay
from dy2st.jit.cache.sizes_seen import SizeName
from dy2st.jit.cache.taped import FirstOrder, TapedProgram, unpacked
from dy2st.jit.semantics.host_layers import keeping_contexts
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.kinds import is_constant, same
from dy2st.jit.state.places import Contents, Place
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.journal_hooks import staging
from dy2st_core.backward.freed import not_freed
from dy2st_core.ir import (
    Array,
    Layout,
    ListType,
    Location,
    Program,
    StagingError,
    Type,
    Value,
    Variable,
    fits,
)
from dy2st_core.passes import extract
from dy2st_core.runtime.cuda.devices import CPU
from dy2st_core.sharding import is_sharded


class Miss:
    """Stands for a result when a bound tensor has become another kind of tensor."""


class OverlapError(RuntimeError):
    """A call's tensors share memory in a way that its Program cannot follow. Nothing has run."""


class Kind(NamedTuple):
    """What is checked of an outside tensor."""

    type: Type
    layout: Layout | None
    requires_grad: bool

    def __repr__(self) -> str:
        layout = f" in {self.layout}" if self.layout else ""
        return f"{self.type}{layout}{' with a gradient' * self.requires_grad}"


class Siblings:
    """The stagings of a function for sizes that it needs fixed. Only the last to run has arenas."""

    def __init__(self) -> None:
        self._last: Callable[[], Specialization | None] = lambda: None

    def add(self, staged: Specialization) -> None:
        if staged.siblings is None:
            staged.siblings = self
            self.turn_to(staged)

    def turn_to(self, staged: Specialization) -> None:
        if (last := self._last()) is staged:
            return
        self._last = weakref.ref(staged)
        if last is not None:
            last.variants.release_memory()
            if last.taped is not None:
                last.taped.backward.release_memory()


class Specialization:
    """Made while the session is still active, and before its writes are undone."""

    def __init__(
        self, session: Session, roots: Sequence[Any], result: Any, history: History | None = None
    ) -> None:
        opening = session.inputs.opening
        builds = (
            Builds(history, for_any_size=True, usual=opening.usual) if opening else Builds(history)
        )
        root, outcome = session.root, Outcome(session, result)
        for entry in session.outside_hooks or ():
            entry.require_lasting(session.journal, session.guards)
            if any(held.cell is entry.tensor for held in outcome.cells):
                raise entry.refuse("which the call also changes")
        for host in session.host_functions:
            host.note_shared(session)
        backward = _LaterBackward(session, outcome)
        matcher = Matcher(session, roots, outcome.writes.keys(), session.inputs.varying)
        position, device = matcher.position, session.device()
        resident = matcher.finish(all_per_call=backward.first is not None)
        watched = [form for form, _ in backward.written.left]
        self._leaves = slice(start := len(position) + len(watched), start + len(backward.leaves))
        watched += [*backward.leaves, *(form for form, _ in backward.left)]
        replay = Replay(session, outcome, position, backward.live, resident, watched)
        self.match, self._finish = matcher.match, replay.finish

        params = [*matcher.params, *(h.staged for h in resident if isinstance(h.staged, Variable))]
        results = [root.lift(value) for value in (*replay.results, *replay.updates.values())]
        self.taped = backward.taped(params, results, position, builds)
        if self.taped is not None:
            self.variants = self.taped.forward
        else:
            updated = enumerate(replay.updates, len(replay.results))
            numbers: dict[Value, int] = {param: index for index, param in enumerate(params)}
            updates = {index: numbers[held.staged] for index, held in updated}
            program = extract(root.block, params, results, updates)
            self.variants = Variants(program, len(matcher.params), device, builds)
        self.bindings = Bindings(session, self.variants, resident, replay.updates)
        self._has_lists = any(isinstance(result.type, ListType) for result in results)
        self._overlaps = _Overlaps(session, position, outcome.cells) if outcome.cells else None
        tensors = (held.cell for held in outcome.cells if isinstance(held.cell, Handle))
        self._written: list[Any] = [position.get(id(tensor), tensor) for tensor in tensors]
        read = (p for p in outcome.writes if p in session.guards.reads or isinstance(p, Contents))
        self.claim = Claim.of((held.cell for held in outcome.cells), read, position)

        # Why it may not apply, for the restaging policy
        self.reasons, self.identity_reasons = matcher.reasons, matcher.identity_reasons
        self.int_paths = {r.path for r in session.guards.reads.values() if type(r.value) is int}
        self.written_paths = {session.heap.name_of(place) for place in outcome.writes}
        reads = session.guards.reads.values()
        self.found = {r.path: r.value for r in reads if r.number is None and is_constant(r.value)}
        for key, held in session.inputs.cells.items():
            if node := session.guards.nodes.get(key):
                kind = Kind(held.staged.type, held.staged.layout, held.staged.requires_grad)
                self.found[kind_of(node.path)] = kind
        # The sizes that were opened unasked, and where they have failed a run that eager did not
        self.opened: Sequence[SizeName] = ()
        self._open_paths = opening.paths if opening else set()
        self.failed_at: set[Location | None] = set()
        self.is_withdrawn = False
        self.siblings: Siblings | None = None
        # What it is bound to, for its lifetime
        self.floating = position.keys()  # the ids of what each call gives anew
        fixed = [h.cell for key, h in session.inputs.cells.items() if key not in position]
        self.tensors = [c for c in fixed if isinstance(c, Handle) and not c._follows_device]
        self.passed_in = [cell for cell in self.tensors if session.guards.is_under(cell, roots)]
        # Under an InputSpec, the tensor that was given is more exact than the param.
        seen = {held.staged: held.seen for held in session.inputs.cells.values()}
        self.first_kinds = [(v.type, v.layout) for v in map(seen.get, params, params)]
        ints = {
            r.number.value: r.value for r in reads if r.number is not None and type(r.value) is int
        }
        self.first_ints = {i: ints[param] for i, param in enumerate(params) if param in ints}

        if session.host_layers:
            self.run = functools.partial(keeping_contexts, self.run)  # type: ignore[method-assign]
        if opening is not None:
            self._check_opening(session, results)

    def _check_opening(self, session: Session, results: Sequence[Variable]) -> None:
        """Refuse what would be an error only later, when fixed sizes can no longer stand in."""
        if session.inputs.doubt is not None and is_sharded(self.variants.program):
            # Other ranks may not fail, so such a call cannot run again.
            raise StagingError(session.inputs.doubt[0], "", session.inputs.doubt[1])
        if self.taped and any(isinstance(v.type, ListType) and v.requires_grad for v in results):
            problem = (
                "A list of run-time length leaves the call, and could have no second gradient."
            )
            raise StagingError(problem, "", session.location)

    def covers(self, older: Specialization, reason: str) -> bool:
        """Whether this takes the calls of `older`, which has missed this one for `reason`."""
        if reason in older.identity_reasons:
            is_wider = reason in self._open_paths and reason not in self.identity_reasons
        else:
            is_open = reason in self._open_paths or reason in map(kind_of, self._open_paths)
            is_wider = is_open and older.found.get(reason) != self.found.get(reason)
        shared = self.found.keys() & older.found
        return is_wider and all(_admits(self.found[key], older.found[key]) for key in shared)

    @property
    def program(self) -> Program:
        return self.variants.program if self.taped is None else self.taped.whole

    def run(self, floating: Sequence[Any], values: list[Array]) -> Any:
        """The function's result, or a Miss."""
        if self.siblings is not None:
            self.siblings.turn_to(self)
        if self._overlaps is not None:
            self._overlaps.check(floating)
            if staging.before_write is not None:
                for written in self._written:
                    staging.before_write(floating[written] if type(written) is int else written)
        if self.taped is not None:
            results, op = self.taped.run(values)
            result = self._finish(results, floating := list(floating))
            if op is not None and (leaves := floating[self._leaves]):
                self.taped.reach_leaves(op, leaves)
            if op is not None and self.taped.late is not None:
                op.attrs["seen"] = floating, self.taped.late.look(floating)
            return result
        arrays = [value.data for value in values]
        with self.bindings.lock:
            compiled, binding = self.bindings.only or self.bindings.for_values(values)
            if (binding.changes or binding.run is None) and not binding.refresh(compiled):
                return Miss()
            if compiled.is_sharded:
                bound = [r.cell._value for r in self.bindings.residents if r.index is not None]
                results = compiled.call_sharded(binding.run, values, bound)
            elif compiled.device != CPU:
                results = compiled.wrap(binding.run(*arrays))
        if compiled.device == CPU and not compiled.is_sharded:  # such calls may overlap
            results = compiled.wrap(binding.run(*arrays))
        return self._finish(list(map(unpacked, results)) if self._has_lists else results, floating)


def _admits(wide: Any, narrow: Any) -> bool:
    if type(wide) is Kind and type(narrow) is Kind:
        return fits(narrow.type, wide.type) and narrow[1:] == wide[1:]
    return same(wide, narrow)


class _LaterBackward:
    """The backward pass that may run after the call, if a tensor leaves it with a history."""

    def __init__(self, session: Session, outcome: Outcome) -> None:
        self._session, guards = session, session.guards
        self.live = not_freed(set(outcome.tensors()))
        tracked = [session.root.lift(v) for v in dict.fromkeys(outcome.tensors()) if v in self.live]
        self.first, self._read = None, dict[Place, None]()
        self.written, self._changes_result = Written(False, [], ()), False
        self.leaves = outcome.new_leaves() if tracked else []
        slots = [*outcome.retained, *(form.thing._slot for form in self.leaves)]
        if tracked:
            guards.watched, guards.backward_calls_user = self._read, False
            with session.journal.level():
                self.first = FirstOrder(session.root, tracked, slots)
                self._note_writes(outcome)
            guards.watched = None
        # What it reads of the objects that the call makes and gives out
        self.left = outcome.holding(self._read if guards.backward_calls_user else ())

    def _note_writes(self, outcome: Outcome) -> None:
        journal, made = self._session.journal, outcome.made().keys()
        lasting = [
            p for p in journal.touched() if journal.is_outside(p.owner) or id(p.owner) in made
        ]
        changed = {*journal.changed()}
        for place in (place for place in lasting if place not in changed):
            self._session.guards.watch(place)  # It was given the value that it had.
        left = outcome.holding(lasting)
        self._changes_result = any(type(p) is Held and p in changed for _, p in left)
        left = [(form, place) for form, place in left if type(place) is not Held]
        self.written = Written(not changed.isdisjoint(lasting), left, {*made})

    def taped(
        self,
        params: list[Variable],
        results: list[Variable],
        position: dict[int, int],
        builds: Builds,
    ) -> TapedProgram | None:
        session = self._session
        if self.first is None:
            return None
        device = session.device()
        taped = TapedProgram(session.root, params, results, self.first, device, builds=builds)
        if self._changes_result:
            taped.refusal = (*CHANGES_RESULT, session.location)
        if session.guards.backward_calls_user:
            taped.late = LateReads(session, self._read, position, self.left, self.written)
        return taped


class _Overlaps:
    """A view and its base are separate inputs, so a write to one cannot reach the other."""

    def __init__(
        self, session: Session, position: dict[int, int], written: Collection[Any]
    ) -> None:
        handles = [held for held in session.inputs.cells.values() if isinstance(held.cell, Handle)]
        self._floating = [
            (position[id(h.cell)], h in written) for h in handles if id(h.cell) in position
        ]
        fixed = [(h.cell, h in written) for h in handles if id(h.cell) not in position]
        self._fixed: dict[int, bool] = {}
        self._always = self._add(self._fixed, fixed)

    def check(self, floating: Sequence[Any]) -> None:
        overlap = self._always
        for index, _ in self._floating:
            if floating[index]._view is not None or id(floating[index]) in self._fixed:
                overlap |= self._add({}, [(floating[i], written) for i, written in self._floating])
                break
        if overlap:
            problem = "it changes a tensor in place, and is also given another view of that memory"
            raise OverlapError(problem)

    def _add(self, roots: dict[int, bool], handles: Sequence[tuple[Any, bool]]) -> bool:
        """Whether one of `handles` shares its root with another, and either is written."""
        for handle, written in handles:
            key = id(handle._root)
            earlier = roots.get(key, self._fixed.get(key))
            if earlier is not None and (earlier or written):
                return True
            roots[key] = written
        return False
