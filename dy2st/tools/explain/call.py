"""One call, staged for inspection: nothing is allocated, built, run or cached."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

from dy2st.jit.cache.compiled import CompiledProgram
from dy2st.jit.cache.specialization import Specialization
from dy2st.jit.policy import is_converted
from dy2st.jit.semantics.variables import module_of
from dy2st.jit.state.inputs import Input
from dy2st.jit.state.session import Session
from dy2st.tensor import Parameter
from dy2st_core.analysis.sizes import CallSizes
from dy2st_core.ir import Layout, Shape, Type, Value
from dy2st_core.ir.location import is_own_module
from dy2st_core.ir.types import with_shape
from dy2st_core.pipeline import Compilation
from dy2st_core.sharding.resharding import local_type


class Lowered(NamedTuple):
    """A Program, with the shapes of its leading params, and the Python ints among them."""

    compiled: Compilation
    shapes: Sequence[Shape]
    ints: dict[int, int]

    @property
    def sizes(self) -> CallSizes:
        return CallSizes(self.compiled["sized"], self.shapes, self.ints)


class StagedCall:
    """A Specialization, with what only its session knew."""

    def __init__(self, session: Session, roots: Sequence[Any], result: Any) -> None:
        self._specialization = Specialization(session, roots, result)
        self.location = session.location
        inputs = session.inputs.cells.values()
        self._kinds = self._specialization.first_kinds
        self._ints = self._specialization.first_ints
        self.parameters: list[Value] = [
            h.staged for h in inputs if _is_parameter(self._specialization, h)
        ]
        self.cells = [held.cell for held in inputs]
        self.reached = [(node.path, node.thing) for node in session.guards.nodes.values()]

    @property
    def functions(self) -> list[FunctionType]:
        """The user's functions that staging met, in that order."""
        found = (thing for _, thing in self.reached if isinstance(thing, FunctionType))
        return [f for f in found if is_converted(module_of(f)) and not is_own_module(module_of(f))]

    def follow(self, earlier: Specialization) -> None:
        """Get general code if `earlier`, which would take the call, has met other sizes."""
        own = self._specialization
        types = [type for type, _ in self._kinds[: own.variants.arguments]]
        if earlier.variants.is_for_other_sizes(types):
            for variants in (own.variants, *([own.taped.backward] if own.taped else [])):
                variants.builds = variants.builds._replace(for_any_size=True)

    def lower(self) -> tuple[Lowered, Lowered | None]:
        """The call's Program, and the one that a later backward() through its results runs."""
        variants, taped = self._specialization.variants, self._specialization.taped
        compiled = variants.for_inputs(self._kinds)
        forward = _lowered(compiled, self._kinds, self._ints)
        if taped is None:
            return forward, None
        # General code gives results with open dims, which the sizes of this call settle.
        results, sizes = compiled["sized"].block.results, forward.sizes
        settled = [
            (_settled(type, value.shape, sizes) if layout is None else type, layout)
            for (type, layout), value in zip(compiled.results, results, strict=True)
        ]
        likely = taped.backward_inputs(settled, self._kinds)
        kinds = taped.backward_inputs(compiled.results, self._kinds)
        backward = taped.backward.for_inputs(kinds, [Value(*kind) for kind in likely])
        return forward, _lowered(backward, likely, {})


def _lowered(
    compiled: CompiledProgram, kinds: Sequence[tuple[Type, Layout | None]], ints: dict[int, int]
) -> Lowered:
    shapes = [local_type(type, layout, compiled.rank).shape for type, layout in kinds]
    return Lowered(compiled, shapes, ints)


def _settled(type: Type, symbolic: Shape, sizes: CallSizes) -> Type:
    return with_shape(type, tuple(map(sizes.exact, symbolic)))


def _is_parameter(specialization: Specialization, held: Input) -> bool:
    """A Parameter, or a tensor that serves as one: a leaf that wants a gradient and stays."""
    stays = id(held.cell) not in specialization.floating
    return isinstance(held.cell, Parameter) or (stays and held.seen.sink is not None)
