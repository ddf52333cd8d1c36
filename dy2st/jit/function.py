"""A compiled function: its cache of stagings, and what it does when none applies."""

from __future__ import annotations

import copy
import functools
import types
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2st.jit.entries.entry import Entry, Miss
from dy2st.jit.entries.lowering import Lowered
from dy2st.jit.entries.tracing import definition_of, staging_lock, trace
from dy2st.jit.input_spec import InputSpec, map_leaves
from dy2st.jit.semantics.stager import Stager
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import printed, skipping_output
from dy2st.tensor import to_tensor
from dy2st.tensor.journal_hooks import staging
from dy2st_core.converted import operators
from dy2st_core.ir import Program, StagingError
from dy2st_core.ir.location import is_user_frame
from dy2st_core.runtime import mpi
from dy2st_core.runtime.executor import collector_paused

if TYPE_CHECKING:
    from dy2st.jit.explain.report import Report

MOST_ENTRIES = 64
_STAGINGS_TO_WARN_AT = 8
# How often a value may change before it is an input. An int is often a size, and best left fixed.
_CHANGES_ALLOWED = 1
_INT_CHANGES_ALLOWED = 3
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
        self._entries: list[Entry] = []
        self._last: Entry | None = None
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
            for entry in self._entries:
                found = entry.match(args, kwargs)
                if (
                    type(found) is tuple
                    and type(result := self._run(entry, found, args, kwargs)) is not Miss
                ):
                    return result
            if not self._refused:
                return self._stage_and_run(args, kwargs)
        return self._function(*args, **kwargs)

    def _call_inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        stager: Any = operators.active.stager or Stager(staging.session)  # type: ignore[arg-type]
        with stager.active():
            return stager.call(self)(*args, **kwargs)

    def _inlined(self, session: Session) -> Callable[..., Any]:
        """While a caller is staged, this is just one of its callees."""
        if session.journal.is_outside(self):
            session.guards.adopt(self._function, "self.forward")
        return self._function

    def _run(
        self, entry: Entry, found: tuple[Any, Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        already_printed = printed.characters
        try:
            return entry.run(*found)
        except Exception as error:
            lowered = entry.lowerings.last
            if not self._eager_form:
                raise
            # Other ranks may not have failed, so a sharded call cannot run again on this one.
            if not hasattr(error, "_dy2st_location") or lowered is None or lowered.is_sharded:
                raise
            failure = f"{type(error).__name__} at {error._dy2st_location} ({error})"
        # The run has changed nothing. Python can now fail, or recover, exactly as it would have.
        with skipping_output(printed.characters - already_printed):
            result = self._function(*args, **kwargs)
        self._warn(FallbackWarning, f"ran eagerly, because its compiled code raised {failure}.")
        return result

    def _stage_and_run(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if Switch.intercept is not None:
            return Switch.intercept(self, args, kwargs)
        if any(isinstance(value, np.ndarray) for value in (*args, *kwargs.values())):
            return self(*map(as_argument, args), **{k: as_argument(v) for k, v in kwargs.items()})
        try:
            entry, found = self._entry_for(args, kwargs)
        except StagingError as error:
            if self._full_graph:
                raise _without_compiler_frames(error) from error.__cause__
            self._refused = True
            self._warn(FallbackWarning, f"runs eagerly, because it cannot be staged:\n{error}")
        else:
            return self._run(entry, found, args, kwargs)
        return self._function(*args, **kwargs)

    def _entry_for(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Entry, tuple[Any, Any]]:
        with staging_lock, mpi.busy(), collector_paused():
            nearest: tuple[int, str, Entry] | None = None
            for entry in self._entries:  # another thread may have staged it meanwhile
                found = entry.match(args, kwargs)
                reason = entry.misfit() if type(found) is tuple else entry.reasons[found]
                if reason is None:
                    return entry, found
                progress = len(entry.reasons) if type(found) is tuple else found
                if nearest is None or progress > nearest[0]:
                    nearest = progress, reason, entry
            if nearest is not None:
                self._note_change(*nearest[1:])
            entry = self._last = self._trace(args, kwargs)
            self._entries = [entry, *self._entries[: MOST_ENTRIES - 1]]
            self._stagings += 1
            self._last_signature = None if kwargs else map_leaves(InputSpec._of, args)
            found = entry.match(args, kwargs)
            if type(found) is not tuple:
                raise StagingError(
                    f"Staging changed `{entry.reasons[found]}`, in code that it cannot follow.",
                    "Change it outside the compiled function.",
                    definition_of(self._function),
                )
            return entry, found

    def _note_change(self, reason: str, entry: Entry) -> None:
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

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Entry:
        suspects = self._varying - self._constant
        attempts = [suspects, *(suspects - {path} for path in sorted(suspects)), set()]
        for varying in attempts[: len(suspects) + (len(suspects) > 1)]:
            try:
                entry = trace(self._function, args, kwargs, self._input_spec, varying, Entry)
            except Exception:  # the function may need one of them as a Python number
                continue
            self._constant |= suspects - varying
            return entry
        entry = trace(self._function, args, kwargs, self._input_spec, (), Entry)
        self._constant |= suspects
        return entry

    def _warn(self, kind: type[Warning], message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            where = definition_of(self._function)
            name = getattr(self._function, "__qualname__", "The function")
            warnings.warn_explicit(f"{name} {message}", kind, *(where[:2] if where else ("?", 0)))

    # What users can look at

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """Report what this call would compute, send and allocate, without running it."""
        from dy2st.jit.explain.call import stage_call
        from dy2st.jit.explain.report import report_on

        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        try:
            return report_on(name, stage_call(self, args, kwargs))
        except StagingError as error:
            raise _without_compiler_frames(error) from error.__cause__

    @property
    def code(self) -> str:
        """The converted source."""
        from dy2st import convert  # late, so that a saved Program runs without gast

        function: Any = getattr(self._function, "__func__", self._function)
        return convert.converted_source(function)

    @property
    def dygraph_function(self) -> Callable[..., Any]:
        """The eager function."""
        return self._function

    def get_traced_count(self) -> int:
        """How many times the function has been staged."""
        return self._stagings

    def _last_entry(self) -> Entry:
        if self._last is None:
            raise RuntimeError("There is no Program yet: call the compiled function first.")
        return self._last

    @property
    def main_program(self) -> Program:
        """The Program that was staged last, on global shapes, backward included."""
        return self._last_entry().program

    @property
    def partitioned_program(self) -> Program:
        """This rank's part of `main_program`, with local shapes and collectives."""
        entry = self._last_entry()
        if entry.program is entry.lowerings.program and entry.lowerings.last is not None:
            return entry.lowerings.last.partitioned
        return Lowered(entry.program, 0).partitioned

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
