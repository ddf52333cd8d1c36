"""A staged Program's compilations, one for each set of input types and layouts that it meets."""

from __future__ import annotations

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st.jit.cache.history import History, cited, shortened
from dy2st.jit.cache.open_shards import opened, traffic_limit
from dy2st.tensor.engine.sharded import known_type
from dy2st_core.ir import Array, Layout, ListType, Program, TensorType, Type, Value
from dy2st_core.ir.dtypes import UINT8
from dy2st_core.ir.extents import evaluate, evaluated
from dy2st_core.passes import remove_dead_code, specialize
from dy2st_core.passes.assumptions import Assumptions
from dy2st_core.pipeline import Compilation, collector_paused
from dy2st_core.runtime import mpi, timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.cuda.devices import CPU
from dy2st_core.runtime.executable import Executable
from dy2st_core.sharding import is_sharded
from dy2st_core.sharding.open_dims import traffic

_MOST_SPECIALISATIONS = 64
_MOST_REMEMBERED_SIZES = 1024
_MOST_REFUSALS = 4  # after which no more general code is sought for some layouts
_LAYOUT = operator.attrgetter("layout")


class Builds(NamedTuple):
    """How a Program is to be built, and where that is told."""

    history: History | None = None
    event: str = "build"
    for_any_size: bool = False  # from the first, since its sizes are known to vary
    # For a size of the first call, the larger one that came before it. A last batch is often small.
    usual: Mapping[int | None, int] = {}

    @property
    def may_guess(self) -> bool:
        """Not once a guess was wrong: code for more sizes would only be built twice too."""
        is_burnt = self.history is not None and self.event in self.history.wrongly_guessed
        return not (self.for_any_size and is_burnt)

    def of_backward(self) -> Builds:
        return self._replace(event="backward build")

    def note(self, why: str) -> None:
        if self.history is not None:
            self.history.note(self.event, why)

    def note_wrong_guess(self, guess: Exception) -> None:
        if self.history is not None:
            self.history.wrongly_guessed.add(self.event)
        where = cited(getattr(guess, "_dy2st_location", None))
        self.note(
            f"with no guesses about sizes. At {where}, sizes that broadcast were not as guessed, "
            "or a slice was cut short."
        )


class CompiledProgram(Compilation):
    """One Program for one set of input types and layouts, called on Arrays."""

    builds, purpose = Builds(), ""
    is_general = False  # whether it takes all the sizes that the staged Program does

    @functools.cached_property
    def executable(self) -> Executable:
        self.on_wrong_guess = self.builds.note_wrong_guess
        made = super().executable
        self.builds.note(self.purpose)
        return made

    @functools.cached_property
    def _unbound(self) -> Any:
        return self.executable.bind(())

    def call(self, values: Sequence[Array]) -> list[Array]:
        """Run a Program whose every param is given on each call."""
        if self.is_sharded:
            return self.call_sharded(self._unbound, values, ())
        return self.wrap(self._unbound(*[value.data for value in values]))

    def call_sharded(
        self, run: BoundCall, values: Sequence[Array], residents: Sequence[Any]
    ) -> list[Array]:
        """Call `run`, to which `residents` are bound, once the ranks agree on all its inputs."""
        if timeline.recording is not None:  # Built after the meeting, it would count as waiting.
            run.build_timed(timeline.recording)
        given = [*self._carriers(values), *values]
        inputs = [*given, *residents]
        fingerprints = self.checker.admit(inputs)
        arrays = run(*[value.data for value in given])
        results = [
            Array(array, known_type(type, array, layout), layout)
            for array, (type, layout) in zip(arrays, self.results_for(values), strict=True)
        ]
        self.checker.mark(inputs, results, fingerprints)
        return results

    @functools.cached_property
    def _wrapping(self) -> tuple[list[Type], list[Layout | None], list[int]]:
        """The results' types and layouts, and which of them have sizes that only a run tells."""
        types = [type for type, _ in self.results]
        unknown = [i for i, t in enumerate(types) if not (isinstance(t, ListType) or t.is_static)]
        return types, [layout for _, layout in self.results], unknown

    def _carriers(self, values: Sequence[Value]) -> list[Array]:
        return []

    def results_for(self, values: Sequence[Value]) -> list[tuple[Type, Layout | None]]:
        return self.results

    def wrap(self, arrays: Sequence[Any]) -> list[Array]:
        types, layouts, unknown = self._wrapping
        values = list(map(Array, arrays, types, layouts))
        for index in unknown:
            values[index].type = TensorType(types[index].dtype, arrays[index].shape)
        return values


class _Sized(NamedTuple):
    carriers: list[Array]
    results: list[tuple[Type, Layout | None]]


class OpenShardedProgram(CompiledProgram):
    """A sharded Program with open dims, for all the sizes that meet its assumptions."""

    def __init__(
        self,
        staged: Program,
        arguments: int,
        device: int,
        general: Program,
        assumptions: Assumptions,
        sent: int,
    ) -> None:
        super().__init__(general, len(assumptions.symbols) + arguments, device, stage="simplified")
        self._made["staged"], self._assumptions = staged, assumptions
        self._sizes: dict[tuple[int, ...], _Sized] = {}
        self._compared = sent  # its most traffic that was found to be near specialised code's

    def serves(self, types: Sequence[Type], values: Sequence[Value]) -> bool:
        """What is cheapest to move depends on the sizes, so traffic is compared when it doubles."""
        if (given := self._assumptions.read(values)) in self._sizes:
            return True
        if (known := self._assumptions.solve(given)) is None:
            return False
        sent = traffic(self["completed"], lambda size: evaluate(size, known))
        if sent > 2 * self._compared:
            with mpi.busy(), collector_paused():
                if sent > traffic_limit(self["staged"], types):
                    return False
            self._compared = sent
        return True

    def _sized(self, values: Sequence[Value]) -> _Sized:
        given = self._assumptions.read(values)
        if (found := self._sizes.get(given)) is None:
            known = self._assumptions.solve(given)
            assert known is not None  # it `serves` the call
            shapes = ((known[symbol], 0) for symbol in self._assumptions.symbols)
            results = [(evaluated(type, known), layout) for type, layout in self.results]
            if len(self._sizes) >= _MOST_REMEMBERED_SIZES:
                self._sizes.clear()
            found = _Sized([Array(np.empty(shape, UINT8)) for shape in shapes], results)
            self._sizes[given] = found
        return found

    def _carriers(self, values: Sequence[Value]) -> list[Array]:
        return self._sized(values).carriers

    def results_for(self, values: Sequence[Value]) -> list[tuple[Type, Layout | None]]:
        return self._sized(values).results


class Variants:
    """A Program's compilations for the layouts of its per-call params, and for their sizes.

    The first sizes that come get code of their own. Once others come, code for any replaces it.
    """

    def __init__(
        self, program: Program, arguments: int, device: int = CPU, builds: Builds | None = None
    ) -> None:
        self.program, self.arguments, self.device = program, arguments, device
        self.builds = builds or Builds()
        # By layouts: the types that it is for, or None if it is for any.
        self._made: dict[Any, tuple[Any, CompiledProgram]] = {}
        self._open: defaultdict[Any, list[OpenShardedProgram]] = defaultdict(list)
        self._refusals: Counter[Any] = Counter()
        self._latest: tuple[CompiledProgram | None, tuple[Layout | None, ...]] = None, ()

    @property
    def last(self) -> CompiledProgram | None:
        return self._latest[0]

    @functools.cached_property
    def has_run_time_sizes(self) -> bool:
        made = (value for op in self.program.all_ops() for value in op.outputs)
        return any(None in value.shape for value in (*self.program.block.params, *made))

    def release_memory(self) -> None:
        general = itertools.chain(*self._open.values())
        for made in [*(made for _, made in list(self._made.values())), *general]:
            if "executable" in vars(made):
                made.executable.release_memory()

    def is_for_other_sizes(self, types: Sequence[Type]) -> bool:
        """Whether a call on these `types` would get general code."""
        return any(made != types for made, _ in self._made.values())

    def for_values(self, values: Sequence[Value]) -> CompiledProgram:
        last, layouts = self._latest
        if last is not None and last.is_general and tuple(map(_LAYOUT, values)) == layouts:
            return last
        return self.for_inputs([(value.type, value.layout) for value in values], values)

    def for_inputs(
        self, inputs: Sequence[tuple[Type, Layout | None]], values: Sequence[Value] = ()
    ) -> CompiledProgram:
        """`values` show the sizes that are likely where the types of the `inputs` have none."""
        types, layouts = [type for type, _ in inputs], tuple(layout for _, layout in inputs)
        is_per_shape = any(layouts) or self._is_sharded
        key = tuple(inputs) if is_per_shape else layouts
        is_call = bool(values) and isinstance(values[0], Array)  # and no report on one
        if is_per_shape and is_call and key not in self._made:
            if (general := self._open_sharded(types, layouts, values)) is not None:
                self._latest = general, layouts
                return general
        if key not in self._made or self._made[key][0] not in (None, types):
            if len(self._made) >= _MOST_SPECIALISATIONS:
                del self._made[next(iter(self._made))]
            likely = [type.shape for type in [value.type for value in values] or types]
            is_general = not is_per_shape and (key in self._made or self.builds.for_any_size)
            if is_general:
                inputs = [*zip((p.type for p in self.program.block.params), layouts, strict=False)]
            program = self._specialised(inputs)
            is_open = not all(None not in param.shape for param in program.block.params)
            likely = [
                tuple(self.builds.usual.get(n, n) for n in shape) for shape in likely
            ] * is_open
            made = CompiledProgram(
                program, self.arguments, self.device, likely=likely, guesses=self.builds.may_guess
            )
            made.builds, made.is_general = self.builds, is_general
            made.purpose = self._purpose(program, is_general)
            self._made[key] = None if is_general else types, made
        self._latest = (found := self._made[key][1]), layouts
        return found

    def _purpose(self, program: Program, is_general: bool) -> str:
        pairs = zip(self.program.block.params, program.block.params, strict=True)
        shown = [
            f"{old.label}: {new.type}" for old, new in pairs if old.label and None in old.shape
        ]
        inputs = f", with {shortened(', '.join(shown))}" if shown else ""
        if is_general:
            return f"for any sizes{inputs}."
        return f"for {'new' if self._made else 'the first'} sizes{inputs}."

    def _open_sharded(
        self, types: list[Type], layouts: tuple[Layout | None, ...], values: Sequence[Value]
    ) -> CompiledProgram | None:
        """It is general from the first call, so ranks that were staged at other times run alike."""
        for made in self._open[layouts]:
            if made.serves(types, values):
                return made
        params = self.program.block.params
        is_open = any(param.type != type for param, type in zip(params, types, strict=False))
        if not is_open or self._refusals[layouts] >= _MOST_REFUSALS:
            return None
        program = self._specialised([*zip((p.type for p in params), layouts, strict=False)])
        with mpi.busy(), collector_paused():
            found = opened(program, types, values)
        if found is None:
            self._refusals[layouts] += 1
            return None
        made = OpenShardedProgram(program, self.arguments, self.device, *found)
        made.builds, made.purpose = self.builds, self._purpose(program, is_general=True)
        if earlier := self._open[layouts][1 - _MOST_SPECIALISATIONS :]:
            made.purpose += (
                " They divide among the ranks, or broadcast, in another way than before."
            )
        self._open[layouts] = [*earlier, made]
        return made

    @functools.cached_property
    def _is_sharded(self) -> bool:
        return is_sharded(self.program)

    def _specialised(self, inputs: Sequence[tuple[Type, Layout | None]]) -> Program:
        program, params = self.program, self.program.block.params
        inputs = [*inputs, *((param.type, param.layout) for param in params[len(inputs) :])]
        if any(param.layout != layout for param, (_, layout) in zip(params, inputs, strict=True)):
            program = remove_dead_code(program)
            for param, (_, layout) in zip(program.block.params, inputs, strict=True):
                param.layout = layout
        types = [type for type, _ in inputs]
        return program if types == [param.type for param in params] else specialize(program, types)
