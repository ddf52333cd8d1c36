"""A compiled function: its cache of stagings, and what it does when none applies."""

from __future__ import annotations

import copy
import functools
import threading
import types
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dy2st.jit.cache.claims import turns
from dy2st.jit.cache.compiled import CompiledProgram, Variants
from dy2st.jit.cache.lifetimes import Lease, refers_to
from dy2st.jit.cache.specialization import Miss, Specialization
from dy2st.jit.cache.tracing import definition_of, staging_lock, trace
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.semantics.stager import converting
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import printed, skipping_output
from dy2st.tensor import to_tensor
from dy2st.tensor.engine.journal_hooks import interruptible, staging
from dy2st_core.converted import operators
from dy2st_core.ir import Program, StagingError
from dy2st_core.ir.location import is_user_frame
from dy2st_core.pipeline import collector_paused
from dy2st_core.runtime import mpi

if TYPE_CHECKING:
    from dy2st.tools.explain.display import DisplayedReport

MOST_ENTRIES = 64
_STAGINGS_TO_WARN_AT = 8
# How often a value may change before it is an input. An int is often a size, and best left fixed.
_CHANGES_ALLOWED = 1
_INT_CHANGES_ALLOWED = 3
_MOST_DISTURBED_STAGINGS = 8
BOUND_METHODS = "_compiled_methods"


class FallbackWarning(UserWarning):
    """A call of a compiled function ran eagerly."""


class RestagingWarning(UserWarning):
    """A function keeps being staged again."""


class Switch:
    enabled = True
    # Takes the place of every call that has to stage. `dy2st explain` sets it.
    intercept: Callable[[StaticFunction, Sequence[Any], dict[str, Any]], Any] | None = None


class StaticFunction:
    """What `to_static` gives. Each call runs a cached Program, or stages a new one."""

    def __init__(
        self,
        function: Callable[..., Any],
        input_spec: Sequence[Any] | None = None,
        full_graph: bool = True,
        eager_form: bool = True,
    ) -> None:
        """Without `eager_form`, `function` can only be staged, never run."""
        functools.update_wrapper(self, function, updated=())
        self._function, self._input_spec, self._full_graph = function, input_spec, full_graph
        self._eager_form = eager_form
        self._last_signature: Sequence[Any] | None = None  # what `jit.save` falls back on
        self._leases: list[Lease] = []  # the newest first
        self._newest: Variants | None = None  # it outlasts its Specialization, to be looked at
        self._stagings = 0
        self._changes: Counter[str] = Counter()
        self._varying: set[str] = set()
        self._constant: set[str] = set()  # these vary, but Python needs their values
        self._refused = False
        self._warned: set[type[Warning]] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if staging.session is not None:
            return self._call_inline(args, kwargs)
        if Switch.enabled or not self._eager_form:
            finished = turns.finished
            for lease in self._leases:
                entry = lease.entry()
                if entry is not None and type(found := entry.match(args, kwargs)) is tuple:
                    if type(result := self._run(entry, found, finished, args, kwargs)) is not Miss:
                        return result
            if not self._refused:
                return self._stage_and_run(args, kwargs)
        return self._function(*args, **kwargs)

    def _call_inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        with converting(cast(TensorHooks, staging.session)):
            return operators.call(self)(*args, **kwargs)

    def _inlined(self, session: Session) -> Callable[..., Any]:
        """While a caller is staged, this is just one of its callees."""
        if session.journal.is_outside(self):
            session.guards.adopt(self._function, "self.forward")
        return self._function

    def _run(
        self,
        entry: Specialization,
        found: Any,
        finished: int,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        """`found` is what matched, when `finished` calls had had their turn."""
        already_printed = printed.characters
        try:
            if entry.claim is None:
                return entry.run(*found)

            def in_turn() -> Any:
                now = found if turns.finished == finished else entry.match(args, kwargs)
                return entry.run(*now) if type(now) is tuple else Miss()

            return entry.claim.run(found[0], in_turn)
        except Exception as error:
            compiled = entry.variants.last
            if not self._eager_form:
                raise
            # Other ranks may not have failed, so a sharded call cannot run again on this one.
            if not hasattr(error, "_dy2st_location") or compiled is None or compiled.is_sharded:
                raise
            failure = f"{type(error).__name__} at {error._dy2st_location} ({error})"
        # The run has changed nothing. Python can now fail, or recover, exactly as it would have.
        with skipping_output(printed.characters - already_printed):
            result = self._function(*args, **kwargs)
        self._warn(FallbackWarning, f"ran eagerly, because its compiled code raised {failure}.")
        return result

    @interruptible
    def _stage_and_run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if Switch.intercept is not None:
            return Switch.intercept(self, args, kwargs)
        if any(isinstance(value, np.ndarray) for value in (*args, *kwargs.values())):
            return self(*map(as_argument, args), **{k: as_argument(v) for k, v in kwargs.items()})
        stagings = self._stagings
        while True:
            try:
                if self._stagings - stagings > MOST_ENTRIES:
                    raise self._unsettled("State")
                entry, found = self._matching_entry(args, kwargs)
            except StagingError as error:
                if self._full_graph:
                    raise _without_compiler_frames(error) from error.__cause__
                self._refused = True
                self._warn(FallbackWarning, f"runs eagerly, because it cannot be staged:\n{error}")
                return self._function(*args, **kwargs)
            entry.build(found[1])  # this takes long, so state is read again after it
            finished = turns.finished
            if type(found := entry.match(args, kwargs)) is tuple:
                if type(result := self._run(entry, found, finished, args, kwargs)) is not Miss:
                    return result

    def _matching_entry(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Specialization, Any]:
        for _ in range(_MOST_DISTURBED_STAGINGS):
            entry, found = self._entry_for(args, kwargs)
            if type(found) is tuple:
                return entry, found
            # What staging has just read is another value already.
            if (reason := entry.reasons[found]) in entry.written_paths:
                self._varying.add(reason)  # its own write is only a draft, so a thread did that
            elif threading.active_count() == 1:
                break
        raise self._unsettled(f"`{reason}`")

    def _unsettled(self, what: str) -> StagingError:
        return StagingError(
            f"{what} changed while the function was staged, in another thread or in code that "
            "staging cannot follow.",
            "Change it outside the compiled function, or keep it in a tensor.",
            definition_of(self._function),
        )

    def _entry_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Specialization, Any]:
        """A Specialization, and what its `match` gives."""
        with staging_lock, mpi.busy(), collector_paused():
            missed: list[tuple[int, str, Specialization, Lease]] = []
            for lease in self._leases:  # another thread may have staged it meanwhile
                if (entry := lease.entry()) is None:
                    continue
                found = entry.match(args, kwargs)
                reason = entry.misfit() if type(found) is tuple else entry.reasons[found]
                if reason is None:
                    return entry, found
                missed.append(
                    (len(entry.reasons) if type(found) is tuple else found, reason, entry, lease)
                )
            if missed:
                self._note_change(*max(missed, key=lambda miss: miss[0])[1:3])
            entry = self._trace(args, kwargs)
            if type(found := entry.match(args, kwargs)) is tuple:
                leases = [self._lease(entry, missed), *(lease for *_, lease in missed)]
                self._leases = leases[:MOST_ENTRIES]
            self._stagings, self._newest = self._stagings + 1, entry.variants
            self._last_signature = None if kwargs else map_arguments(_spec_or_class, args)
            return entry, found

    def _lease(
        self, entry: Specialization, missed: Sequence[tuple[int, str, Specialization, Lease]]
    ) -> Lease:
        """Entries last no longer than the models that are passed in, or are seen to be replaced."""
        lease, own = Lease(entry), set(entry.tensors)
        # Otherwise arguments that outlive the function would keep it and its own model alive.
        if entry.passed_in and not refers_to(self._function, self):
            lease.hand_to(entry.passed_in)
        for _, reason, older, earlier in reversed(missed):
            if reason in older.identity_reasons:
                earlier.hand_to(tensor for tensor in older.tensors if tensor not in own)
                lease.hand_to(own.difference(older.tensors))
        return lease

    def _note_change(self, reason: str, entry: Specialization) -> None:
        self._changes[reason] += 1
        allowed = _INT_CHANGES_ALLOWED if reason in entry.int_paths else _CHANGES_ALLOWED
        if reason in entry.written_paths or self._changes[reason] > allowed:
            self._varying.add(reason)
        if self._changes[reason] == _STAGINGS_TO_WARN_AT:
            self._warn(
                RestagingWarning,
                f"has been staged {self._stagings + 1} times, because this keeps changing: "
                f"{reason}. Pass a changing value as a tensor, and declare changing sizes with "
                "InputSpec.",
            )

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Specialization:
        suspects = self._varying - self._constant
        attempts = [suspects, *(suspects - {path} for path in sorted(suspects)), set()]
        for varying in attempts[: len(suspects) + (len(suspects) > 1)]:
            try:
                entry = trace(
                    self._function, args, kwargs, self._input_spec, varying, Specialization
                )
            except Exception:  # the function may need one of them as a Python number
                continue
            self._constant |= suspects - varying
            return entry
        entry = trace(self._function, args, kwargs, self._input_spec, (), Specialization)
        self._constant |= suspects
        return entry

    def _warn(self, kind: type[Warning], message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            where = definition_of(self._function)
            name = getattr(self._function, "__qualname__", "The function")
            warnings.warn_explicit(f"{name} {message}", kind, *(where[:2] if where else ("?", 0)))

    # What users can look at

    def explain(self, /, *args: Any, **kwargs: Any) -> DisplayedReport:
        """Report what this call would compute, send and allocate, without running it."""
        from dy2st.tools.explain.call import StagedCall
        from dy2st.tools.explain.display import report_on

        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        try:
            return report_on(name, self._inspect(args, kwargs, StagedCall))
        except StagingError as error:
            raise _without_compiler_frames(error) from error.__cause__

    def _inspect(
        self, args: Sequence[Any], kwargs: dict[str, Any], keep: Callable[..., Any]
    ) -> Any:
        """Stage as a call would, with `keep` in the place of Specialization, and leave the cache alone."""
        if staging.session is not None:
            raise StagingError(
                "A compiled function cannot explain or verify a call.", "Do that outside it."
            )
        args = [as_argument(value) for value in args]
        kwargs = {name: as_argument(value) for name, value in kwargs.items()}
        varying = self._varying - self._constant
        with staging_lock, mpi.busy():
            return trace(self._function, args, kwargs, self._input_spec, varying, keep)

    @property
    def code(self) -> str:
        """The source with its control flow converted, as `dy2st convert` shows it."""
        return self._source(full=False)

    @property
    def full_code(self) -> str:
        """The source with all its instrumentation, which is what staging runs."""
        return self._source(full=True)

    def _source(self, *, full: bool) -> str:
        from dy2st import convert  # late, so that a saved Program runs without gast

        function: Any = getattr(self._function, "__func__", self._function)
        return convert.converted_source(function, full=full)

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The eager function."""
        return self._function

    def get_traced_count(self) -> int:
        """How many times the function has been staged."""
        return self._stagings

    def _last_staging(self) -> tuple[Program, Variants]:
        if self._newest is None:
            raise RuntimeError("There is no Program yet: call the compiled function first.")
        entry = self._leases[0].entry() if self._leases else None
        is_alive = entry is not None and entry.variants is self._newest
        return entry.program if entry and is_alive else self._newest.program, self._newest

    @property
    def main_program(self) -> Program:
        """The Program that was staged last, on global shapes, backward included."""
        return self._last_staging()[0]

    @property
    def partitioned_program(self) -> Program:
        """This rank's part of `main_program`, with local shapes and collectives."""
        program, variants = self._last_staging()
        if program is variants.program and variants.last is not None:
            return variants.last["partitioned"]
        return CompiledProgram(program, 0)["partitioned"]

    # As a method

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None or not isinstance(self._function, types.FunctionType):
            return self
        if staging.session is not None or not hasattr(instance, "__dict__"):
            return types.MethodType(self, instance)
        methods = vars(instance).setdefault(BOUND_METHODS, {})
        key = self._function.__qualname__
        if key not in methods or methods[key]._function.__self__ is not instance:
            bound = self._like(types.MethodType(self._function, instance))
            methods = vars(instance)[BOUND_METHODS] = {**methods, key: bound}
        return methods[key]

    def _like(self, function: Callable[..., Any]) -> StaticFunction:
        return StaticFunction(function, self._input_spec, self._full_graph, self._eager_form)

    def __deepcopy__(self, memo: dict[int, Any]) -> StaticFunction:
        if not isinstance(self._function, types.MethodType):
            return self
        return self._like(copy.deepcopy(self._function, memo))

    def __reduce__(self) -> Any:
        if not isinstance(self._function, types.MethodType):
            return self._function.__qualname__
        method = self._function
        options = self._input_spec, self._full_graph, self._eager_form
        return _restored, (method.__self__, method.__name__, *options)


def _restored(instance: Any, name: str, *options: Any) -> StaticFunction:
    function = getattr(type(instance), name)
    function = function._function if isinstance(function, StaticFunction) else function
    return StaticFunction(types.MethodType(function, instance), *options)


def _spec_or_class(argument: Any) -> Any:
    """What to remember of an argument, which must not keep a model alive."""
    spec = InputSpec._of(argument)
    return spec if isinstance(spec, InputSpec) or is_constant(spec) else type(spec)


def as_argument(value: Any) -> Any:
    return to_tensor(value) if isinstance(value, np.ndarray) else value


def _without_compiler_frames(error: StagingError) -> StagingError:
    """Leave only the user's frames in a refusal's traceback."""
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries += [entry] if is_user_frame(entry.tb_frame) else []
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        kept = types.TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(kept)
