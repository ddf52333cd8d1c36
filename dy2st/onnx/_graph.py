"""Builds ONNX graphs from Python expressions. It knows nothing of primitives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dy2st_core.ir import Primitive, Shape
from dy2st_core.ir.dtypes import BOOL, INT64, DType, rounded

LEAST_OPSET = 18
_MOST_LOCAL_ELEMENTS = 64  # A larger constant is stored once, in the outermost graph.

_COMPARISONS = {"Equal", "Less", "LessOrEqual", "IsNaN"}
_COUNTS = {"ArgMax", "ArgMin", "NonZero", "SequenceLength", "Shape", "Size"}
_LISTS = {"SequenceErase", "SequenceInsert"}


class Origin(NamedTuple):
    """The op of the Program that gave a wire."""

    primitive: Primitive
    operands: Sequence[Wire]
    attrs: dict[str, Any]


def _operator(kind: str, on_bools: str = "", swapped: bool = False) -> Callable[[Wire, Any], Wire]:
    def apply(x: Wire, y: Any) -> Wire:
        chosen = on_bools if on_bools and x.dtype == BOOL else kind
        return x.graph.op(chosen, *((y, x) if swapped else (x, y)))

    return apply


@dataclass(frozen=True, eq=False)
class Wire:
    """A tensor or a sequence in a graph. Its operators are ONNX's, so `/` truncates integers."""

    graph: Graph
    name: str
    dtype: DType
    is_list: bool = False
    known_shape: Shape | None = None  # what stands for a variable of the Program has one
    data: Any = None  # of a constant
    origin: Origin | None = None
    parts: Sequence[Wire] = ()  # the real and the imaginary one, if it was packed from those

    __add__ = __radd__ = _operator("Add")
    __mul__ = __rmul__ = _operator("Mul")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __lt__, __gt__ = _operator("Less"), _operator("Less", swapped=True)
    __le__, __ge__ = _operator("LessOrEqual"), _operator("LessOrEqual", swapped=True)
    __and__, __or__ = _operator("BitwiseAnd", "And"), _operator("BitwiseOr", "Or")
    __xor__ = _operator("BitwiseXor", "Xor")
    equals = _operator("Equal")

    def __neg__(self) -> Wire:
        return self.graph.op("Neg", self)

    def __abs__(self) -> Wire:
        return self.graph.op("Abs", self)

    def __invert__(self) -> Wire:
        return self.graph.op("Not" if self.dtype == BOOL else "BitwiseNot", self)

    def __bool__(self) -> bool:
        raise TypeError("only the run knows this")

    @property
    def shape(self) -> Shape:
        assert self.known_shape is not None
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def shaped(self, shape: Iterable[int | None]) -> Wire:
        return replace(self, known_shape=tuple(shape))

    def astype(self, dtype: DType) -> Wire:
        if dtype == self.dtype:
            return self
        cast = self.graph.op("Cast", self, dtype=dtype, to=dtype)
        return replace(cast, known_shape=self.known_shape)

    def made_by(self, primitive: Primitive) -> Origin | None:
        return self.origin if self.origin and self.origin.primitive is primitive else None


Size: TypeAlias = "int | Wire"


class Node(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    attrs: dict[str, Any]
    note: str  # A runtime's errors quote it, as part of the node's name.


@dataclass(eq=False)
class Scope:
    """One graph: the model's, an arm or a loop's body. It may read the wires of those around it."""

    parent: Scope | None = None
    reached: Callable[[], Wire] | None = None  # true whenever it runs, but not a constant
    inputs: list[Wire] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    declared: list[Wire] = field(default_factory=list)  # whose shapes ONNX could not infer
    known: dict[Hashable, Any] = field(default_factory=dict)
    token: Wire | None = None  # an int64 zero, which exists once its checks so far have passed

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0


class Graph:
    def __init__(self, reserved: Iterable[str] = (), most_opset: int | None = None) -> None:
        self.scope = self.root = Scope()
        self.opset, self._most_opset = most_opset or LEAST_OPSET, most_opset
        self.line = ""  # the user's, for the nodes that come next
        self._names, self._numbers = set(reserved), itertools.count()

    def uses_opset(self, version: int) -> bool:
        """Whether the file may have this version. If so, it now has at least that."""
        if self._most_opset is not None and version > self._most_opset:
            return False
        self.opset = max(self.opset, version)
        return True

    def wire(self, dtype: DType, is_list: bool = False, shape: Shape | None = None) -> Wire:
        while (name := f"v{next(self._numbers)}") in self._names:
            pass
        return Wire(self, name, dtype, is_list, shape)

    # ---- Nodes ----

    def constant(self, value: Any, dtype: DType | None = None) -> Wire:
        data = np.asarray(value) if dtype is None else rounded(value, dtype)
        # Shape inference sees only the constants of a node's own graph.
        is_small = data.size <= _MOST_LOCAL_ELEMENTS
        home = self.scope if is_small else self.root
        key = data.dtype, data.shape, data.tobytes() if is_small else id(data)
        if key not in home.known:
            home.known[key] = replace(self.wire(data.dtype, shape=data.shape), data=data)
            home.constants[home.known[key].name] = data
        return home.known[key]  # type: ignore[no-any-return]

    def op(self, kind: str, /, *operands: Any, dtype: DType | None = None, **attrs: Any) -> Wire:
        """A node with one output. A number takes the first wire's dtype, and a list is int64."""
        like = next((x.dtype for x in operands if isinstance(x, Wire)), INT64)
        if dtype is None:
            dtype = BOOL if kind in _COMPARISONS else INT64 if kind in _COUNTS else like
        inputs = ["" if x is None else self._operand(x, like).name for x in operands]
        return self.node(kind, inputs, [dtype], attrs)[0]

    def node(self, kind: str, inputs: list[str], dtypes: list[DType], attrs: Any) -> list[Wire]:
        """Its outputs; or those of an equal node, if there is one in reach."""
        key = kind, *inputs, repr(attrs)
        scope: Scope | None = self.scope
        while scope is not None and key not in scope.known:
            scope = scope.parent
        if scope is not None:
            return scope.known[key]  # type: ignore[no-any-return]
        outputs = self.scope.known[key] = [self.wire(dtype, kind in _LISTS) for dtype in dtypes]
        self.add(kind, inputs, outputs, attrs)
        return outputs

    def _operand(self, x: Any, dtype: DType) -> Wire:
        if isinstance(x, (list, tuple)):
            return self.vector(x)
        return x if isinstance(x, Wire) else self.constant(x, dtype)

    def add(
        self, kind: str, inputs: Iterable[str], outputs: Sequence[Wire], attrs: Any, note: str = ""
    ) -> None:
        names = [output.name for output in outputs]
        self.scope.nodes.append(Node(kind, list(inputs), names, attrs, note or self.line))

    def vector(self, sizes: Iterable[Size]) -> Wire:
        parts = []
        for is_known, run in itertools.groupby(sizes, lambda size: not isinstance(size, Wire)):
            if is_known:
                parts.append(self.constant(list(run), INT64))
            else:
                parts += [self.op("Unsqueeze", size, [0]) for size in run]
        if len(parts) < 2:
            return parts[0] if parts else self.constant([], INT64)
        return self.op("Concat", *parts, axis=0)

    def scalar(self, size: Size) -> Wire:
        return self._operand(size, INT64)

    # ---- Checks ----

    def require(self, holds: Wire, error: str) -> Wire:
        """Fail the run unless the scalar `holds`. Gives a token.

        ONNX has no assertion, but an index out of range is an error. The results wait for the
        token, so that no runtime takes the node for dead.
        """
        fails = ~holds
        if self.scope.reached:  # A runtime would meet a constant failure as it loads the file.
            fails = fails & self.scope.reached()
        token, inputs = self.wire(INT64), [self.vector([0]).name, fails.astype(INT64).name]
        self.add("Gather", inputs, [token], {}, f"{self.line}: {error}")
        self._wait_for(token)
        return token

    def _wait_for(self, token: Wire) -> None:
        self.scope.token = token if self.scope.token is None else self.scope.token + token

    def once_checked(self, predicate: Wire) -> Wire:
        """So that no loop starts on values which a check is about to refuse."""
        return predicate if self.scope.token is None else predicate & self.scope.token.equals(0)

    # ---- Control flow ----

    def branch(self, predicate: Wire, *arms: Callable[[], Sequence[Wire]]) -> list[Wire]:
        outer, line = self.scope, self.line

        def reached(holds: bool) -> Wire:
            own = predicate if holds else ~predicate
            return own & outer.reached() if outer.reached else own

        scopes = Scope(outer, lambda: reached(True)), Scope(outer, lambda: reached(False))
        for self.scope, arm in zip(scopes, arms, strict=True):
            self.scope.outputs = list(arm())
        checks = any(scope.token is not None for scope in scopes)
        for self.scope in scopes:
            token = [self.scalar(0 if self.scope.token is None else self.scope.token)]
            self.close([*self.scope.outputs, *token[:checks]])
        self.scope, self.line = outer, line
        outputs = [self.wire(x.dtype, x.is_list) for x in scopes[0].outputs]
        attrs = {"then_branch": scopes[0], "else_branch": scopes[1]}
        self.add("If", [predicate.name], outputs, attrs)
        if checks:
            self._wait_for(outputs.pop())
        return outputs

    def choose(self, predicate: Wire, then: Callable[[], Wire], other: Callable[[], Wire]) -> Wire:
        return self.branch(predicate, lambda: [then()], lambda: [other()])[0]

    def loop(
        self, enter: Wire, starts: Sequence[Wire], body: Callable[..., Sequence[Wire]]
    ) -> list[Wire]:
        """`body(*carried)` gives whether to go on, and their next values.

        Their shapes stay as `starts` declare them.
        """
        return self._loop("", enter, starts, lambda trip, going, *carried: body(*carried))

    def repeat(
        self, trips: Size, starts: Sequence[Wire], body: Callable[..., Sequence[Wire]]
    ) -> list[Wire]:
        """`body(trip, *carried)` gives their next values."""
        most, enter = self.scalar(trips).name, self.constant(True)
        return self._loop(most, enter, starts, lambda trip, going, *x: [going, *body(trip, *x)])

    def _loop(
        self, most: str, enter: Wire, starts: Sequence[Wire], body: Callable[..., Sequence[Wire]]
    ) -> list[Wire]:
        outer, line, starts = self.scope, self.line, list(starts)
        trip, going = self.wire(INT64, shape=()), self.wire(BOOL, shape=())
        carried = [self.wire(x.dtype, x.is_list, x.known_shape) for x in starts]
        inner = self.scope = Scope(outer, lambda: going, [trip, going, *carried])
        ends = list(body(*inner.inputs))
        if inner.token is not None:
            inner.inputs.append(self.wire(INT64, shape=()))
            ends.append(inner.inputs[-1] + inner.token)
        self.close(ends)
        self.scope, self.line = outer, line
        starts += [] if inner.token is None else [self.scalar(0)]
        outputs = [self.wire(x.dtype, x.is_list, x.known_shape) for x in starts]
        self.add("Loop", [most, enter.name, *(x.name for x in starts)], outputs, {"body": inner})
        if inner.token is not None:
            self._wait_for(outputs.pop())
        return outputs

    def close(self, results: Sequence[Wire]) -> None:
        """Each output of a graph must come from a node of its own."""
        own = {name for node in self.scope.nodes for name in node.outputs}
        self.scope.outputs = []
        for result in results:
            output = Wire(self, result.name, result.dtype, result.is_list)
            if result.name not in own:
                output = self.wire(result.dtype, result.is_list)
                self.add("Identity", [result.name], [output], {})
            own.discard(result.name)
            self.scope.outputs.append(output)
