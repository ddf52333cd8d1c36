"""A compiled function's Specializations: finds the one that applies to a call, or stages it."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dy2st.jit.cache.compiled import Variants
from dy2st.jit.cache.lifetimes import Lease, refers_to
from dy2st.jit.cache.restaging import RestagingPolicy, RestagingWarning
from dy2st.jit.cache.specialization import Specialization
from dy2st.jit.cache.tracing import definition_of, staging_lock, trace
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.state.kinds import is_constant
from dy2st_core.ir import Program, StagingError
from dy2st_core.pipeline import collector_paused
from dy2st_core.runtime import mpi

MOST_SPECIALIZATIONS = 64
_MOST_DISTURBED_STAGINGS = 8


class _Rejected(NamedTuple):
    progress: int  # how many of its guards held
    reason: str
    staged: Specialization
    lease: Lease


class FunctionCache:
    def __init__(self, function: Callable[..., Any], input_spec: Sequence[Any] | None) -> None:
        self._function, self._input_spec = function, input_spec
        self.policy = RestagingPolicy()
        self.leases: list[Lease] = []  # the newest first
        self.stagings = 0
        self.last_signature: Sequence[Any] | None = None  # what `jit.save` falls back on
        self._newest: Variants | None = None  # it outlasts its Specialization, to be looked at
        self._warned: set[type[Warning]] = set()

    def matching(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Specialization, Any]:
        """A Specialization that applies, and what its `match` gives."""
        for _ in range(_MOST_DISTURBED_STAGINGS):
            with staging_lock, mpi.busy(), collector_paused():
                staged, found = self._find_or_stage(args, kwargs)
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

    def _find_or_stage(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Specialization, Any]:
        rejected = []
        for lease in self.leases:  # another thread may have staged it meanwhile
            if (staged := lease.get()) is None:
                continue
            if type(found := staged.match(args, kwargs)) is not tuple:
                rejected.append(_Rejected(found, staged.reasons[found], staged, lease))
            elif (reason := staged.bindings.misfit()) is not None:
                rejected.append(_Rejected(len(staged.reasons), reason, staged, lease))
            else:
                return staged, found
        nearest = max(rejected, key=lambda each: each.progress, default=None)
        if nearest and self.policy.note_miss(nearest.reason, nearest.staged):
            self.warn_once(
                RestagingWarning,
                f"has been staged {self.stagings + 1} times, because this keeps changing: "
                f"{nearest.reason}. Pass a changing value as a tensor, and declare changing sizes "
                "with InputSpec.",
            )
        attempt = functools.partial(trace, self._function, args, kwargs, self._input_spec)
        staged = self.policy.stage(lambda varying: attempt(varying, Specialization))
        if type(found := staged.match(args, kwargs)) is tuple:
            leases = [self._lease(staged, rejected), *(each.lease for each in rejected)]
            self.leases = leases[:MOST_SPECIALIZATIONS]
        self.stagings, self._newest = self.stagings + 1, staged.variants
        self.last_signature = None if kwargs else map_arguments(_spec_or_class, args)
        return staged, found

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


def _spec_or_class(argument: Any) -> Any:
    """What to remember of an argument, which must not keep a model alive."""
    spec = InputSpec._of(argument)
    return spec if isinstance(spec, InputSpec) or is_constant(spec) else type(spec)
