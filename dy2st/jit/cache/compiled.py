"""A staged Program's compilations, one for each set of input types and layouts that it meets."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from dy2st.tensor.engine.sharded import known_type
from dy2st_core.ir import Array, Layout, ListType, Program, Type, Value
from dy2st_core.passes import remove_dead_code, specialize
from dy2st_core.pipeline import Compilation
from dy2st_core.runtime import timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.cuda.devices import CPU
from dy2st_core.sharding import is_sharded

_MOST_SPECIALISATIONS = 64


class CompiledProgram(Compilation):
    """One Program for one set of input types and layouts, called on Arrays."""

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
        inputs = [*values, *residents]
        fingerprints = self.checker.admit(inputs)
        results = self.wrap(run(*[value.data for value in values]))
        self.checker.mark(inputs, results, fingerprints)
        return results

    @functools.cached_property
    def _wrapping(self) -> tuple[list[Type], list[Layout | None], list[int]]:
        """The results' types and layouts, and which of them have sizes that only a run tells."""
        types = [type for type, _ in self.results]
        unknown = [i for i, t in enumerate(types) if not (isinstance(t, ListType) or t.is_static)]
        return types, [layout for _, layout in self.results], unknown

    def wrap(self, arrays: Sequence[Any]) -> list[Array]:
        types, layouts, unknown = self._wrapping
        values = list(map(Array, arrays, types, layouts))
        for index in unknown:
            values[index].type = known_type(types[index], arrays[index], layouts[index])
        return values


class Variants:
    """A Program's compilations for the layouts of its per-call params, and for their sizes.

    The first sizes that come get code of their own. Once others come, code for any replaces it.
    """

    def __init__(self, program: Program, arguments: int, device: int = CPU) -> None:
        self.program, self.arguments, self.device = program, arguments, device
        # By layouts: the types that it is for, or None if it is for any.
        self._made: dict[Any, tuple[Any, CompiledProgram]] = {}
        self.last: CompiledProgram | None = None

    def for_values(self, values: Sequence[Value]) -> CompiledProgram:
        return self.for_inputs([(value.type, value.layout) for value in values])

    def for_inputs(
        self, inputs: Sequence[tuple[Type, Layout | None]], values: Sequence[Value] = ()
    ) -> CompiledProgram:
        """`values` show the sizes that are likely where the types of the `inputs` have none."""
        types, layouts = [type for type, _ in inputs], tuple(layout for _, layout in inputs)
        is_per_shape = any(layouts) or self._is_sharded
        key = tuple(inputs) if is_per_shape else layouts
        if key not in self._made or self._made[key][0] not in (None, types):
            if len(self._made) >= _MOST_SPECIALISATIONS:
                del self._made[next(iter(self._made))]
            likely = [type.shape for type in [value.type for value in values] or types]
            is_general = key in self._made
            if is_general:
                inputs = [*zip((p.type for p in self.program.block.params), layouts, strict=False)]
            program = self._specialised(inputs)
            is_open = not all(None not in param.shape for param in program.block.params)
            made = CompiledProgram(program, self.arguments, self.device, likely=likely * is_open)
            self._made[key] = None if is_general else types, made
        self.last = self._made[key][1]
        return self.last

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
