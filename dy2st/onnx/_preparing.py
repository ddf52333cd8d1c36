"""Simplifies a staged Program for export, and puts standard ops in the place of their parts.

Before:  t = transpose(x);  y = matmul(windows(t), w);  z = stands_for(y, x, w);  size_of(t, 0)
After:   z = standard_op(x, w);  size_of(x, 0)

A size is read where it first arose. Otherwise parts would be computed only for their shapes.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2st.onnx._graph import Graph
from dy2st.onnx._standard import has_standard_form, kept_axes
from dy2st_core.ir import (
    SIZE,
    Block,
    Builder,
    ListType,
    Op,
    Primitive,
    Program,
    Purity,
    Type,
    Variable,
    grad_mode,
)
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.attention import attention
from dy2st_core.ops.convolution import windows
from dy2st_core.ops.effects import Failure, check
from dy2st_core.ops.elementwise import add, bitwise_or, equal, floor_divide, maximum
from dy2st_core.ops.indexing import check_index, gather, scatter
from dy2st_core.ops.products import matmul
from dy2st_core.ops.search import argsort
from dy2st_core.ops.shapes import concat, expand, flip, size_of, slice_, transpose, update_slice
from dy2st_core.ops.standard import standard_op, stands_for
from dy2st_core.passes import drop_unseen_results, merge_conditionals, remove_dead_code
from dy2st_core.passes.rewrite import made_by
from dy2st_core.passes.simplify import Simplifier


class _Axis(NamedTuple):
    of: Variable
    axis: int


_Dim = int | _Axis | Variable  # the last is a scalar that holds the size


class Prepared(NamedTuple):
    program: Program
    # For each open dim of each result: the param and axis that it surely equals, or else None.
    sources: list[list[tuple[int, int] | None]]


def prepare(program: Program, graph: Graph) -> Prepared:
    types = [param.type for param in program.block.params]
    program = remove_dead_code(_Preparer(graph).program(program, types))
    checker = _Checker(graph)  # only now, since a check would keep dead code alive
    program = checker.program(drop_unseen_results(merge_conditionals(program)), types)
    places = {
        _Axis(param, axis): (position, axis)
        for position, param in enumerate(program.block.params)
        for axis in range(param.ndim)
    }
    sources = [
        [places.get(dim) if isinstance(dim, _Axis) else None for dim in checker.dims(result)]
        for result in program.block.results
    ]
    return Prepared(remove_dead_code(program), sources)


class _Preparer(Simplifier):
    def __init__(self, graph: Graph) -> None:
        super().__init__(shared=())
        self._graph = graph
        self._dims: dict[Variable, list[_Dim | None]] = {}

    def block(self, block: Block, operands: Sequence[Variable]) -> list[Variable]:
        ops, live = [], set(block.results)
        covered, line = 0, None  # A copy that `recompute` made of a mark may lack what it covers.
        for op in reversed(block.ops):
            is_needed = op.purity > Purity.PURE
            if op.primitive is stands_for and self._has_form(op.attrs, *op.inputs):
                attrs = {**op.attrs, "type": op.outputs[0].type}
                if "covers" in attrs:
                    covered, line = attrs.pop("covers"), op.location
                op = Op(standard_op, op.inputs[1:], op.outputs, attrs, (), op.location)
            elif op.location != line:
                covered = 0
            elif is_needed and covered:
                covered, is_needed = covered - 1, False
            if is_needed or not live.isdisjoint(op.outputs):
                live.update(op.inputs)
                ops.append(op)
        return super().block(Block(block.params, ops[::-1], block.results), operands)

    def _has_form(self, attrs: Any, parts: Variable, *operands: Variable) -> bool:
        return has_standard_form(self._graph, attrs["kind"], parts, operands)

    def plain(self, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
        if op.primitive.composed is None:
            return super().plain(op, inputs)
        with Builder() as builder, grad_mode(False):
            builder.location = op.location
            params = [builder.param(x.type) for x in inputs]
            block = builder.close(op.primitive.composed(*params, **op.attrs))
        results = self.block(block, inputs)
        if op.primitive is attention and not op.attrs["drops"]:
            attrs = {"kind": "attention", **{name: op.attrs[name] for name in ("causal", "masked")}}
            if self._has_form(attrs, results[0], *inputs):
                results[0] = self.make(standard_op, *inputs, type=results[0].type, **attrs)
        return results

    def emit(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        attrs: dict[str, Any],
        types: Sequence[Type],
    ) -> Sequence[Variable]:
        if primitive is size_of:
            dim = self.dims(inputs[0])[attrs["axis"]]
            if isinstance(dim, Variable):
                return [dim]
            if isinstance(dim, _Axis):
                inputs, attrs = [dim.of], {"axis": dim.axis}
        if primitive is equal and inputs[0] is inputs[1] and inputs[0].type == SIZE:
            return [self.constant(True)]
        outputs = super().emit(primitive, inputs, attrs, types)
        if len(types) == 1 and not isinstance(types[0], ListType) and not types[0].is_static:
            if found := self._passed_on(primitive, inputs, attrs):
                self._dims.setdefault(outputs[0], found)
        return outputs

    def dims(self, x: Variable) -> list[_Dim]:
        found = self._dims.get(x) or [None] * x.ndim
        return [
            size if isinstance(size, int) else _Axis(x, axis) if dim is None else dim
            for axis, (size, dim) in enumerate(zip(x.shape, found, strict=True))
        ]

    def _size(self, dim: _Dim) -> Variable:
        if isinstance(dim, _Axis):
            return self.make(size_of, dim.of, axis=dim.axis)
        return dim if isinstance(dim, Variable) else self.constant(dim, INT64)

    def _count(self, dim: _Dim, taps: int, step: int, gap: int) -> Variable:
        """How many windows fit."""
        starts = self.make(add, self._size(dim), self._size(step - (taps - 1) * gap - 1))
        return self.make(floor_divide, self.make(maximum, starts, self._size(0)), self._size(step))

    def _passed_on(
        self, primitive: Primitive, inputs: Sequence[Variable], attrs: dict[str, Any]
    ) -> list[Any]:
        """The result's dims, with None for those that are its own."""
        if None in attrs.get("shape", ()):
            sizes = map(_source, inputs[len(inputs) - attrs["shape"].count(None) :])
            return [next(sizes) if size is None else size for size in attrs["shape"]]
        if not inputs or any(isinstance(x.type, ListType) for x in inputs):
            return []
        first, *others = map(self.dims, inputs)
        if primitive is standard_op:
            return [None if at is None else first[at] for at in kept_axes(rank=len(first), **attrs)]
        if primitive.c:
            return _broadcast(first, *others)
        if primitive.scans or primitive in (argsort, check_index, flip, scatter, update_slice):
            return first
        if primitive.reduces:
            dims = [1 if axis in attrs["axes"] else dim for axis, dim in enumerate(first)]
            return [d for i, d in enumerate(dims) if attrs["keepdim"] or i not in attrs["axes"]]
        if primitive is transpose:
            return [first[axis] for axis in attrs["perm"]]
        if primitive is slice_:
            return [None if cut else dim for dim, cut in zip(first, attrs["bounds"], strict=True)]
        if primitive is concat:
            lengths = (self._size(dims[attrs["axis"]]) for dims in (first, *others))
            total = functools.reduce(functools.partial(self.make, add), lengths)
            return [total if axis == attrs["axis"] else dim for axis, dim in enumerate(first)]
        if primitive is gather:
            axis = attrs["axis"]
            return [*first[:axis], *others[0][attrs["batch"] :], *first[axis + 1 :]]
        if primitive is windows:
            sweeps = zip(
                first[1:], attrs["kernel"], attrs["strides"], attrs["dilations"], strict=False
            )
            return [first[0], *itertools.starmap(self._count, sweeps), *attrs["kernel"], first[-1]]
        if primitive is matmul and not attrs.get("sum_batch"):
            rows = first[-1 if attrs["transpose_x"] else -2]
            columns = others[0][-2 if attrs["transpose_y"] else -1]
            return [*_broadcast(first[:-2], others[0][:-2]), rows, columns]
        return []


class _Checker(_Preparer):
    """Checks the sizes that NumPy would refuse and ONNX Runtime accept, unless they are proved."""

    def plain(self, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
        if op.primitive is concat:  # It does not look at the shape of an empty part.
            for axis, column in enumerate(zip(*map(self.dims, inputs), strict=True)):
                first, *others = dict.fromkeys(column)
                for dim in others if axis != op.attrs["axis"] else ():
                    self._require(f"the tensors to join differ on axis {axis}", dim, first)
        if op.primitive is expand:  # It would also stretch a size of 1 in `shape`.
            own, shape = self.dims(inputs[0]), op.attrs["shape"]
            wanted = self._passed_on(expand, inputs, op.attrs) if None in shape else list(shape)
            if own == wanted:
                return inputs[:1]
            for dim, target in zip(own[::-1], wanted[::-1], strict=False):
                if dim not in (1, target):
                    self._require("a size other than 1 cannot be expanded", dim, 1, target)
        return super().plain(op, inputs)

    def _require(self, problem: str, dim: _Dim, *allowed: _Dim) -> None:
        tests = (self.make(equal, self._size(dim), self._size(other)) for other in allowed)
        holds = functools.reduce(functools.partial(self.make, bitwise_or), tests)
        self.emit(check, [holds], {"error": Failure(ValueError, problem)}, ())


def _source(size: Variable) -> _Dim:
    op = made_by(size, size_of)
    return _Axis(op.inputs[0], op.attrs["axis"]) if op else size


def _broadcast(*shapes: Sequence[_Dim]) -> list[_Dim | None]:
    rank = max(map(len, shapes))
    columns = zip(*([*[1] * (rank - len(shape)), *shape] for shape in shapes), strict=True)
    stretched = (set(column) - {1} for column in columns)
    return [dims.pop() if len(dims) == 1 else None for dims in stretched]
