"""Values during lowering, and the loop nests that compute them.

A node is *stored* in a buffer, or else it is *lazy*, and each user inlines it. To build a nest, we
ask the node for its element at an index. A view passes the question on with another index, an
elementwise op asks its operands, and a stored node answers with a load. So views become strides,
and chains of elementwise ops become one expression.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops import indices
from dy2st_core.codegen.loops.nests import (
    Access,
    Buffer,
    Compute,
    Expr,
    Home,
    Literal,
    Load,
    Nest,
    Position,
    Runs,
    Step,
    Store,
    cuts_of,
    is_many,
    strides_on,
)
from dy2st_core.codegen.loops.steps import Declare, SetSizes, View
from dy2st_core.ir import Monoid, Op, Primitive, Type
from dy2st_core.ir.affine import Affine, Index, broadcast
from dy2st_core.ir.dtypes import (
    FLOAT32,
    INT64,
    DType,
    c_type,
    computed_in,
    is_complex,
    is_half,
)
from dy2st_core.ir.extents import Extent, Size, Sizes, estimate, is_symbolic
from dy2st_core.ir.types import count_elements, sized_type
from dy2st_core.ops.casting import truncated_type
from dy2st_core.ops.elementwise import cast
from dy2st_core.ops.extents import resized
from dy2st_core.ops.indexing import gather
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import constant, flip, iota, reshape, transpose

_CLAMP = "dy_minimum(dy_maximum({x}, (i64)0), {y})"
_PAIRED = 4  # about as many real ops as a complex one takes


@dataclass(eq=False)
class Scope:
    """The steps of one block."""

    parent: Scope | None = None
    is_loop: bool = False
    steps: list[Step] = field(default_factory=list)
    op: Op | None = None  # the one being lowered
    packed: dict[Any, Buffer] = field(default_factory=dict)
    threads: int = 1  # that will share its kernels
    is_prologue: bool = False  # its steps read only weights, and run only when those have changed

    def inner(self, is_loop: bool = False) -> Scope:
        return Scope(self, is_loop, threads=self.threads)

    def lazy(self, primitive: Primitive, type: Type, *inputs: Node, **attrs: Any) -> Node:
        """A node that is not stored. A lazy `constant` fills its shape with one value."""
        length = 1 + sum(node.length for node in inputs if node.buffer is None)
        home = _prologue_for(primitive, type, inputs) or self
        return Node(type, home, None, primitive, inputs, attrs, length, self.op)

    def literal(self, value: Any, dtype: DType, shape: Sizes = ()) -> Node:
        return self.lazy(constant, sized_type(dtype, shape), value=value)

    def apply(self, primitive: Primitive, *operands: Node) -> Node:
        """An elementwise primitive, applied."""
        return self.lazy(primitive, primitive.infer(*(node.type for node in operands)), *operands)

    def define(self, symbol: Any, value: Node) -> None:
        """Give the Extent that is one `symbol` the value of a scalar."""
        source = value.attrs["value"] if value.primitive is constant else store(value)
        reads = {source} if isinstance(source, Buffer) else set()
        self.steps.append(SetSizes(reads, set(), {symbol.atoms[0]: source}))

    def constant(self, data: Any) -> Node:
        buffer = Buffer(data.dtype, data.size, Home.CONSTANT, data=data)
        return Node(sized_type(data.dtype, data.shape), self, buffer)


@dataclass(eq=False, slots=True)
class Node:
    type: Type
    scope: Scope
    buffer: Buffer | None = None
    primitive: Primitive | None = None
    inputs: Sequence[Node] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    length: int = 1  # how many ops a user would inline
    op: Op | None = None
    repeats: bool = False  # each user computes it anew, even one that needs it stored

    @property
    def shape(self) -> Sizes:
        return self.type.shape  # type: ignore[return-value]  # asked only of static tensors

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    @property
    def is_view(self) -> bool:
        is_lazy = self.buffer is None and not self.repeats
        return is_lazy and self.primitive is not None and self.primitive.is_view

    @property
    def base(self) -> Node:
        """What this is a view of."""
        node = self
        while node.is_view:
            node = node.inputs[0]
        return node

    @property
    def whole_buffer(self) -> Buffer | None:
        """The one that already holds its elements in order, under whatever shape."""
        if self.buffer is None and (self.primitive is reshape or _is_renamed(self)):
            return self.inputs[0].whole_buffer
        return self.buffer

    def for_one_user(self) -> Node:
        """A copy that can be stored while this stays lazy, if it is one that repeats."""
        if not self.base.repeats or self.base.buffer is not None:
            return self
        inputs = self.inputs if self.repeats else [self.inputs[0].for_one_user()]
        return replace(self, inputs=inputs)


class NestBuilder:
    """Collects one loop nest over the elements of `shape`, which is not empty."""

    def __init__(self, shape: Sizes) -> None:
        self.size = math.prod(shape)
        self.index = indices.every(shape)
        self._possible_cuts = set(indices.contiguous(shape))
        self._cuts: set[Size] = set()
        self._known: dict[tuple[Node, Index], Expr] = {}
        self._loads: list[Load] = []
        self._origins: list[Op] = []
        self._cost = 0.0

    def element(self, node: Node, index: Index) -> Expr:
        """The expression for `node[index]`."""
        found = self._known.get((node, index))
        if found is None:
            found = self._known[node, index] = self._element(node, index)
        return found

    def selecting(self, positions: Node, index: Index, x: Sizes, axis: int, batch: int) -> Index:
        """The index into a tensor of shape `x` that gather and scatter reach from `index`."""
        stop = axis + len(positions.shape) - batch
        position = self.element(positions, index[:batch] + index[axis:stop])
        clamped = Compute(INT64, _CLAMP, (position, Literal(INT64, x[axis] - 1)))
        return (*index[:axis], Affine(0, (), ((clamped, 1),)), *index[stop:])

    def finish(
        self, scope: Scope, target: Buffer, at: Affine, value: Expr, combine: Monoid | None = None
    ) -> Nest:
        """Add the nest that stores `value` at each point to `scope`."""
        store = Store(Access(target, at.offset, self._runs(at)), value, combine, at.indirect)
        nest = Nest(
            reads={load.access.buffer for load in self._loads},
            writes={target},
            size=self.size,
            stores=[store],
            loads=self._loads,
            cuts=frozenset(self._cuts),
            cost=self._cost + target.dtype.itemsize * tuning.CYCLES_PER_BYTE,
            length=len(self._known),
            origins=self._origins,
        )
        scope.steps.append(nest)
        return nest

    def _runs(self, position: Affine) -> Runs:
        runs = indices.runs_of(position.terms, self.size)
        self._cuts |= cuts_of(runs)
        return runs

    def _load(self, buffer: Buffer, position: Affine) -> Load:
        load = Load(Access(buffer, position.offset, self._runs(position)), position.indirect)
        self._loads.append(load)
        step = load.access.runs[-1][1] if load.access.runs else 0
        if abs(estimate(step)) > 1:
            self._cost += tuning.STRIDED_CYCLES
        elif step:
            self._cost += buffer.dtype.itemsize * tuning.CYCLES_PER_BYTE
        return load

    def _element(self, node: Node, index: Index) -> Expr:
        primitive, attrs = node.primitive, node.attrs
        if primitive in (constant, undefined):
            return Literal(node.type.dtype, attrs.get("value", 0))
        if node.buffer is not None:
            return self._load(node.buffer, indices.flatten(index, node.shape))
        assert primitive is not None
        if node.op is not None:
            self._origins.append(node.op)
        if primitive is iota:
            axis = attrs["axis"]
            position = indices.flatten(index, node.shape) if axis is None else index[axis]
            return Position(position.offset, self._runs(position), position.indirect)
        x = node.inputs[0]
        if primitive is reshape:
            position = indices.flatten(index, node.shape)
            if x.buffer is None and x.size == 1:
                return self.element(x, indices.every(x.shape))
            if x.buffer is None:
                inner = indices.unflatten(position, x.shape, self._possible_cuts)
                if inner is None and indices.long_dims(node.shape) == indices.long_dims(x.shape):
                    inner = indices.squeezed_to(index, node.shape, x.shape)
                if inner is not None:
                    return self.element(x, inner)
            return self._load(store(x), position)
        if _is_renamed(node) and _is_in_memory(x):
            return self._load(store(x), indices.flatten(index, node.shape))
        if primitive is gather:
            return self.element(x, self.selecting(node.inputs[1], index, x.shape, **attrs))
        if primitive.index is not None:
            return self.element(x, primitive.index(index, x.shape, **attrs))
        operands = [self.element(v, broadcast(index, v.shape)) for v in node.inputs]
        if is_many(node.size):
            quicker = primitive.float32_cycles if computed_in(node.type.dtype) == FLOAT32 else None
            self._cost += (quicker or primitive.cycles) * (
                _PAIRED if is_complex(x.type.dtype) else 1
            )
        whole = truncated_type(x.type.dtype, node.type.dtype) if primitive is cast else None
        if whole is not None:
            template = f"DY_TRUNCATE({whole.itemsize * 8}, {{x}})"
            operands = [Compute(whole, template, operands)]
        template = primitive.c or ""
        paired = next(filter(is_complex, (node.type.dtype, x.type.dtype)), None)
        if paired is not None and primitive is not cast:  # see complex_functions.h
            arguments = ", ".join(("{x}", "{y}", "{z}")[: len(operands)])
            template = f"dy_{primitive.name}_{c_type(paired)}({arguments})"
        if is_half(node.type.dtype) and (primitive.computes or primitive is cast):
            # After each op, and not only before a store, so that fusing changes no bit.
            template = f"dy_round_{c_type(node.type.dtype)}({template})"
        return Compute(node.type.dtype, template, operands)


def _prologue_for(primitive: Primitive, type: Type, inputs: Sequence[Node]) -> Scope | None:
    """The prologue, if this is a view or a formula of weights, and is no larger than they."""
    varying = [x for x in inputs if x.primitive is not constant or is_symbolic(x.attrs["value"])]
    if not varying or not all(x.scope.is_prologue for x in varying) or type.is_symbolic:
        return None
    most = max(estimate(x.size) * x.type.dtype.itemsize for x in varying)
    is_plain = primitive.c or primitive in (reshape, transpose, flip)
    is_small = count_elements(type.shape) * type.dtype.itemsize <= most
    return varying[0].scope if is_plain and is_small else None


def _is_renamed(node: Node) -> bool:
    return node.primitive is resized and not node.attrs["stretched"]


def _is_in_memory(node: Node) -> bool:
    """Whether it is a stored node under other shapes."""
    while node.buffer is None and (node.primitive is reshape or _is_renamed(node)):
        node = node.inputs[0]
    return node.buffer is not None


def compute(node: Node, scope: Scope) -> Buffer:
    """A new buffer, filled with the node's elements by a step of `scope`."""
    buffer = Buffer(node.type.dtype, node.size)
    if buffer.size == 0:
        scope.steps.append(Declare(set(), {buffer}))
        return buffer
    nest = NestBuilder(node.shape)
    value = nest.element(node, nest.index)
    made = nest.finish(scope, buffer, indices.flatten(nest.index, node.shape), value)
    made.waits = node.base.repeats
    return buffer


def store(node: Node) -> Buffer:
    """The buffer that holds the node's elements in row-major order, made if there is none."""
    if node.buffer is not None:
        return node.buffer
    if (
        node.primitive is constant
        and node.size == 1
        and not isinstance(node.attrs["value"], Extent)
    ):
        data = np.asarray(node.attrs["value"], node.type.dtype)
        node.buffer = Buffer(data.dtype, 1, Home.CONSTANT, data=data)
    elif node.primitive is reshape or _is_in_memory(node):
        node.buffer = store(node.inputs[0])
    else:
        access = _access(node)
        node.buffer = access.buffer if access and access.is_whole else compute(node, node.scope)
    return node.buffer


def view(node: Node) -> View:
    """The node as strides on a buffer, with no copy where that can be."""
    if node.is_view and node.size and not _is_in_memory(node):
        if estimate(node.base.size) <= estimate(node.size):
            store(node.base)
        access = _access(node)
        if access and not access.is_whole and (strides := strides_on(access.runs, node.shape)):
            return View(node.type, access.buffer, access.offset, strides)
    return View(node.type, store(node))


def _access(node: Node) -> Access | None:
    if node.base.buffer is None or node.size == 0:
        return None
    nest = NestBuilder(node.shape)
    element = nest.element(node, nest.index)
    return element.access if isinstance(element, Load) else None
