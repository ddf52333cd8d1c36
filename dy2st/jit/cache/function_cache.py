"""A compiled function's Specializations: finds the one that applies to a call, or stages it."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeVar

from dy2st.jit.cache.compiled import Variants
from dy2st.jit.cache.history import History, cited, shortened
from dy2st.jit.cache.lifetimes import Lease, refers_to
from dy2st.jit.cache.opening import SizePolicy
from dy2st.jit.cache.restaging import RestagingPolicy, RestagingWarning
from dy2st.jit.cache.sizes_seen import SizeName, SizesSeen
from dy2st.jit.cache.specialization import Siblings, Specialization
from dy2st.jit.cache.tracing import definition_of, staging_lock, trace
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.state.inputs import Opening
from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.session import Session
from dy2st_core.ir import Program, StagingError
from dy2st_core.pipeline import collector_paused
from dy2st_core.runtime import mpi
from dy2st_core.sharding import is_joint

MOST_SPECIALIZATIONS = 64
_MOST_DISTURBED_STAGINGS = 8
_MOST_BUILDING_CALLS = 4  # in a row, before a warning
_SPECIAL_SIZES = (0, 1)  # at which an op may do something else, as `squeeze` does
_FAILED = "a size at which the code for open sizes fails"
_Made = TypeVar("_Made")


class FallbackWarning(UserWarning):
    """A call of a compiled function ran eagerly."""


class _Call(NamedTuple):
    args: Sequence[Any]
    kwargs: dict[str, Any]


class Failure(NamedTuple):
    """A staging on sizes that were opened unasked could not be built, or has failed `in_run`."""

    staged: Specialization
    why: str
    in_run: bool


class _Rejected(NamedTuple):
    progress: int  # how many of its guards held
    reason: str
    staged: Specialization
    lease: Lease


class FunctionCache:
    def __init__(self, function: Callable[..., Any], input_spec: Sequence[Any] | None) -> None:
        self._function, self._input_spec = function, input_spec
        self.policy, self._sizes, self.history = RestagingPolicy(), SizePolicy(), History()
        self.leases: list[Lease] = []  # the newest first
        self._siblings = Siblings()
        self.stagings = self._building_calls = 0
        self.last_signature: Sequence[Any] | None = None  # what `jit.save` falls back on
        self._newest: Variants | None = None  # it outlasts its Specialization, to be looked at
        self._warned: set[type[Warning]] = set()

    def matching(
        self, args: Sequence[Any], kwargs: dict[str, Any], failure: Failure | None = None
    ) -> tuple[Specialization, Any]:
        """A Specialization that applies and has not had the `failure`, and what `match` gives."""
        for _ in range(_MOST_DISTURBED_STAGINGS):
            with staging_lock, mpi.busy(), collector_paused():
                staged, found = self._find_or_stage(_Call(args, kwargs), failure)
            if type(found) is tuple:
                return staged, found
            # What staging has just read is another value already.
            if (reason := staged.reasons[found]) in staged.written_paths:
                self.policy.varying.add(reason)  # its own write was buffered, so a thread did that
            elif threading.active_count() == 1:
                break
        raise self.unsettled(f"`{reason}`")

    def unsettled(self, what: str) -> StagingError:
        return StagingError(
            f"{what} changed while the function was staged, in another thread or in code that "
            "staging cannot follow.",
            "Change it outside the compiled function, or keep it in a tensor.",
            definition_of(self._function),
        )

    def _find_or_stage(self, call: _Call, failure: Failure | None) -> tuple[Specialization, Any]:
        rejected = []
        for lease in self.leases:  # another thread may have staged it meanwhile
            if (staged := lease.get()) is None:
                continue
            if type(found := staged.match(*call)) is not tuple:
                rejected.append(_Rejected(found, staged.reasons[found], staged, lease))
            elif (reason := staged.bindings.misfit()) is not None:
                rejected.append(_Rejected(len(staged.reasons), reason, staged, lease))
            elif failure is not None and staged is failure.staged:
                rejected.append(_Rejected(len(staged.reasons), _FAILED, staged, lease))
            else:
                return staged, found
        nearest = max(rejected, key=lambda each: each.progress, default=None)
        keeps_changing = nearest and self.policy.note_miss(nearest.reason, nearest.staged)
        fixed, seen = self.policy.stage(lambda varying: self._stage_fixed(call, varying))
        is_wider = self._sizes.learn(seen)
        but_for = () if failure is None else self._give_way(failure, seen)
        attempt = functools.partial(self._stage_open, call, seen)
        boldly = seen.is_joint or (is_wider and _is_general(nearest))
        staged = self._sizes.stage(seen, attempt, boldly, but_for) or fixed
        if nearest is not None and (but_for or self._sizes.obstacles(seen)):
            self._siblings.add(nearest.staged)
            self._siblings.add(staged)

        why = self._why(nearest, failure, fixed, staged, seen)
        self.history.note("staging", why)
        if keeps_changing and nearest and not staged.covers(nearest.staged, nearest.reason):
            self.warn_once(
                RestagingWarning,
                f"has been staged {self.stagings + 1} times, because this keeps changing: "
                f"{nearest.reason}. This time, {why} Pass a changing value as a tensor. The "
                "function's `history` has each reason.",
            )
        if type(found := staged.match(*call)) is tuple:
            rejected = [r for r in rejected if not self._is_outdated(r, staged)]
            leases = [self._lease(staged, rejected), *(each.lease for each in rejected)]
            self.leases = leases[:MOST_SPECIALIZATIONS]
        self.stagings, self._newest = self.stagings + 1, staged.variants
        self.last_signature, self._building_calls = _signature(call), 0
        return staged, found

    def note_building(self, args: Sequence[Any], kwargs: Any, error: StagingError) -> None:
        """This call makes parameters, and so runs eagerly."""
        self.history.note("eager call", f"it makes a parameter at {cited(error.location)}.")
        self.last_signature = _signature(_Call(args, kwargs))
        self._building_calls += 1
        if self._building_calls == _MOST_BUILDING_CALLS:
            self.warn_once(FallbackWarning, f"keeps running eagerly:\n{error}")

    def _stage_fixed(
        self, call: _Call, varying: Collection[str]
    ) -> tuple[Specialization, SizesSeen]:
        def finish(session: Session, roots: Any, result: Any) -> tuple[Specialization, SizesSeen]:
            staged = Specialization(session, roots, result, self.history)
            return staged, SizesSeen(session, staged.floating, is_joint(staged.variants.program))

        return trace(self._function, *call, self._input_spec, varying, finish, prepare=_replayed)

    def _stage_open(self, call: _Call, seen: SizesSeen, names: list[SizeName]) -> Specialization:
        finish = functools.partial(Specialization, history=self.history)
        staged = self._trace(call, finish, seen.opening(set(names), self.policy.changed()))
        staged.opened = names
        return staged

    def _trace(self, call: _Call, finish: Callable[..., _Made], opening: Opening | None) -> _Made:
        return trace(
            self._function,
            *call,
            self._input_spec,
            self.policy.inputs(),
            finish,
            opening,
            _replayed,
        )

    def _give_way(self, failure: Failure, seen: SizesSeen) -> Collection[int]:
        """The sizes to leave fixed this once; or none, if those that failed are fixed for good."""
        opened = failure.staged.opened
        if failure.in_run and any(seen.values.get(name) in _SPECIAL_SIZES for name in opened):
            return _SPECIAL_SIZES
        self._sizes.fix(opened, f"because of {failure.why}")
        failure.staged.is_withdrawn = True
        return ()

    @staticmethod
    def _is_outdated(older: _Rejected, staged: Specialization) -> bool:
        return older.staged.is_withdrawn or staged.covers(older.staged, older.reason)

    def _why(
        self,
        nearest: _Rejected | None,
        failure: Failure | None,
        fixed: Specialization,
        staged: Specialization,
        seen: SizesSeen,
    ) -> str:
        if failure is not None:
            parts = [f"the code for open sizes failed at {failure.why}."]
        elif nearest is None:
            parts = ["no earlier staging is left." if self.stagings else "the first call."]
        else:
            before, now = (
                each.found.get(nearest.reason, UNSET) for each in (nearest.staged, fixed)
            )
            old = "" if before is UNSET else f" from {shortened(repr(before))}"
            new = "" if now is UNSET else f" to {shortened(repr(now))}"
            how = "was replaced" if nearest.reason in nearest.staged.identity_reasons else "changed"
            parts = [f"{nearest.reason} {how}{old}{new}."]
        if staged.opened:
            parts.append(f"Open: {_listed(staged.opened)}.")
        for why, names in self._sizes.obstacles(seen).items():
            parts.append(f"Fixed: {_listed(names)}, {why}.")
        return " ".join(parts)

    def preview(
        self, args: Sequence[Any], kwargs: dict[str, Any], keep: Callable[..., _Made]
    ) -> tuple[_Made, Specialization | None]:
        """Stage as a call would, but give `keep(session, roots, result)` and remember nothing.

        Also gives the Specialization that would take the call, if there is one.
        """
        call = _Call(args, kwargs)
        with staging_lock, mpi.busy():
            alive = [staged for lease in self.leases if (staged := lease.get())]
            taker = next((each for each in alive if type(each.match(*call)) is tuple), None)
            if not self.stagings or (taker is not None and not taker.opened):
                return self._trace(call, keep, None), taker
            _, seen = self._stage_fixed(call, self.policy.inputs())
            sizes, staged = self._sizes.copy(), taker
            is_wider = sizes.learn(seen)
            if taker is None:
                boldly = seen.is_joint or (is_wider and any(each.opened for each in alive))
                staged = sizes.stage(seen, functools.partial(self._stage_open, call, seen), boldly)
            opening = seen.opening(set(staged.opened), self.policy.changed()) if staged else None
            return self._trace(call, keep, opening), taker

    def _lease(self, staged: Specialization, rejected: Sequence[_Rejected]) -> Lease:
        """It lasts no longer than the models that are passed in, or are seen to be replaced."""
        lease, own = Lease(staged), set(staged.tensors)
        # Otherwise arguments that outlive the function would keep it and its own model alive.
        if staged.passed_in and not refers_to(self._function, self):
            lease.hand_to(staged.passed_in)
        for _, reason, older, earlier in reversed(rejected):
            if reason in older.identity_reasons:
                earlier.hand_to(tensor for tensor in older.tensors if tensor not in own)
                lease.hand_to(own.difference(older.tensors))
        return lease

    def newest(self) -> tuple[Program, Variants]:
        if self._newest is None:
            raise RuntimeError("There is no Program yet: call the compiled function first.")
        staged = self.leases[0].get() if self.leases else None
        is_alive = staged is not None and staged.variants is self._newest
        return staged.program if staged and is_alive else self._newest.program, self._newest

    def warn_once(self, kind: type[Warning], message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            where = definition_of(self._function)
            name = getattr(self._function, "__qualname__", "The function")
            warnings.warn_explicit(f"{name} {message}", kind, *(where[:2] if where else ("?", 0)))


def _is_general(nearest: _Rejected | None) -> bool:
    last = nearest and nearest.staged.variants.last
    return bool(nearest and nearest.staged.opened or last and last.is_general)


def _listed(names: Sequence[SizeName]) -> str:
    return shortened(", ".join(map(str, names)))


def _replayed(session: Session) -> None:
    session.outside_hooks = []


def _signature(call: _Call) -> Sequence[Any] | None:
    return None if call.kwargs else map_arguments(_spec_or_class, call.args)


def _spec_or_class(argument: Any) -> Any:
    """What to remember of an argument, which must not keep a model alive."""
    spec = InputSpec._of(argument)
    return spec if isinstance(spec, InputSpec) or is_constant(spec) else type(spec)
