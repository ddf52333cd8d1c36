"""A compiled function as users hold it: calls, the fallback to eager mode, and use as a method."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from dy2st.jit.cache.claims import turns
from dy2st.jit.cache.compiled import CompiledProgram
from dy2st.jit.cache.function_cache import MOST_SPECIALIZATIONS, Failure, FunctionCache
from dy2st.jit.cache.function_cache import FallbackWarning as FallbackWarning
from dy2st.jit.cache.history import explained
from dy2st.jit.cache.rebuilding import BuildsParametersError
from dy2st.jit.cache.specialization import Miss, OverlapError, Specialization
from dy2st.jit.cache.tracing import definition_of
from dy2st.jit.semantics.stager import converting
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import printed, skipping_output
from dy2st.nn import Layer
from dy2st.nn.parameters import names_so_far, restore_names
from dy2st.tensor import to_tensor
from dy2st.tensor.engine.journal_hooks import interruptible, staging
from dy2st_core.converted import operators
from dy2st_core.ir import Program, StagingError
from dy2st_core.ir.location import is_user_frame, locate
from dy2st_core.runtime.calls import AllocationError, DeviceMemoryError

if TYPE_CHECKING:
    from dy2st.tools.explain.call import StagedCall
    from dy2st.tools.explain.display import DisplayedReport

BOUND_METHODS = "_compiled_methods"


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
        self._cache = FunctionCache(function, input_spec)
        self._refused = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if staging.session is not None:
            return self._call_inline(args, kwargs)
        if Switch.enabled or not self._eager_form:
            finished = turns.finished
            for lease in self._cache.leases:
                staged = lease.get()
                if staged is not None and type(found := staged.match(args, kwargs)) is tuple:
                    if type(result := self._run(staged, found, finished, args, kwargs)) is not Miss:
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
        staged: Specialization,
        found: Any,
        finished: int,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        """`found` is what matched, when `finished` calls had had their turn."""
        already_printed = printed.characters
        try:
            if staged.claim is None:
                return staged.run(*found)

            def in_turn() -> Any:
                now = found if turns.finished == finished else staged.match(args, kwargs)
                return staged.run(*now) if type(now) is tuple else Miss()

            return staged.claim.run(found[0], in_turn)
        except OverlapError as error:
            if not self._eager_form:
                raise
            self._cache.warn_once(FallbackWarning, f"ran eagerly, because {error}.")
            return self._function(*args, **kwargs)
        except Exception as error:
            compiled = staged.variants.last
            if isinstance(error, AllocationError):
                locate(error, definition_of(self._function))
            if not self._eager_form or isinstance(error, DeviceMemoryError):
                raise
            # Other ranks may not have failed, so a sharded call cannot run again on this one.
            if not hasattr(error, "_dy2st_location") or compiled is None or compiled.is_sharded:
                raise
            failure = f"{type(error).__name__} at {error._dy2st_location} ({error})"
            blames_sizes = bool(staged.opened) and not isinstance(error, MemoryError)
            where, why = error._dy2st_location, explained(error)
        # The run has changed nothing. Python can now fail, or recover, exactly as it would have.
        with skipping_output(printed.characters - already_printed):
            if blames_sizes and where in staged.failed_at:
                return self._stage_and_run(args, kwargs, Failure(staged, why, in_run=True))
            result = self._function(*args, **kwargs)
        if blames_sizes:  # Nobody asked for open sizes. The next such call is staged without.
            staged.failed_at.add(where)
        else:
            self._cache.warn_once(
                FallbackWarning, f"ran eagerly, because its compiled code raised {failure}."
            )
        return result

    @interruptible
    def _stage_and_run(
        self, args: Sequence[Any], kwargs: dict[str, Any], failure: Failure | None = None
    ) -> Any:
        if Switch.intercept is not None:
            return Switch.intercept(self, args, kwargs)
        if any(isinstance(value, np.ndarray) for value in (*args, *kwargs.values())):
            return self(*map(as_argument, args), **{k: as_argument(v) for k, v in kwargs.items()})
        stagings, names = self._cache.stagings, names_so_far()
        while True:
            try:
                if self._cache.stagings - stagings > MOST_SPECIALIZATIONS:
                    raise self._cache.unsettled("State")
                staged, found = self._cache.matching(args, kwargs, failure)
            except StagingError as error:
                if isinstance(error, BuildsParametersError) and self._eager_form:
                    restore_names(names)  # so that they are those of eager mode
                    self._cache.note_building(args, kwargs, error)
                    break
                if self._full_graph:
                    raise _without_compiler_frames(error) from error.__cause__
                self._refused = True
                self._cache.warn_once(
                    FallbackWarning, f"runs eagerly, because it cannot be staged:\n{error}"
                )
                return self._function(*args, **kwargs)
            try:
                staged.bindings.build(found[1])  # this takes long, so state is read again after it
            except (StagingError, NotImplementedError, ValueError) as error:
                if not staged.opened:
                    raise
                failure = Failure(staged, explained(error), in_run=False)
                continue
            finished = turns.finished
            if type(found := staged.match(args, kwargs)) is tuple:
                if type(result := self._run(staged, found, finished, args, kwargs)) is not Miss:
                    return result
        return self._function(*args, **kwargs)

    def train(self) -> None:
        """For Paddle's sake. The mode that counts is that of the layers, which each call reads."""
        self._require_mode(training=True)

    def eval(self) -> None:
        """For Paddle's sake, as `train` is."""
        self._require_mode(training=False)

    def _require_mode(self, training: bool) -> None:
        layer = getattr(self._function, "__self__", None)
        if isinstance(layer, Layer) and layer.training != training:
            name = "train" if training else "eval"
            raise RuntimeError(f"This is a method of a layer: call the layer's {name}() instead.")

    # What users can look at

    def explain(self, /, *args: Any, **kwargs: Any) -> DisplayedReport:
        """Report what this call would compute, send and allocate, without running it."""
        from dy2st.tools.explain.display import report_on

        name = getattr(self._function, "__qualname__", type(self._function).__name__)
        try:
            return report_on(name, self._inspect(args, kwargs))
        except StagingError as error:
            raise _without_compiler_frames(error) from error.__cause__

    def _inspect(self, args: Sequence[Any], kwargs: dict[str, Any]) -> StagedCall:
        """Stage as a call would, but cache nothing."""
        from dy2st.tools.explain.call import StagedCall

        if staging.session is not None:
            raise StagingError(
                "A compiled function cannot explain or verify a call.", "Do that outside it."
            )
        args = [as_argument(value) for value in args]
        kwargs = {name: as_argument(value) for name, value in kwargs.items()}
        call, taker = self._cache.preview(args, kwargs, StagedCall)
        if taker is not None:
            call.follow(taker)
        return call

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
        return self._cache.stagings

    @property
    def history(self) -> list[str]:
        """Why it was staged or built: a line for each of the last 200 times, the oldest first."""
        return list(self._cache.history.entries)

    @property
    def main_program(self) -> Program:
        """The Program that was staged last, on global shapes, backward included."""
        return self._cache.newest()[0]

    @property
    def partitioned_program(self) -> Program:
        """This rank's part of `main_program`, with local shapes and collectives."""
        program, variants = self._cache.newest()
        # With open dims, the blocks of a later backward pass are not known until it runs.
        is_open = any(None in param.shape and param.layout for param in program.block.params)
        if (program is variants.program or is_open) and variants.last is not None:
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
