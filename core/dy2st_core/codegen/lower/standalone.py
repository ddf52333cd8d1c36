"""Lowers for a target with no NumPy to call back: linear algebra and transforms become routines.

See linalg.h and fourier.h. With Python at hand, LAPACK and pocketfft are quicker at large sizes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.loops.steps import Library, Routine
from dy2st_core.codegen.lower.nodes import Node, Scope, store
from dy2st_core.codegen.lower.program import Lowering
from dy2st_core.codegen.lower.routines import swapped
from dy2st_core.codegen.lower.tensors import guard, reduce
from dy2st_core.ir import Op, Primitive, Program, Type
from dy2st_core.ir.dtypes import BOOL, COMPLEX128, FLOAT64, c_type, is_complex, real_of
from dy2st_core.ir.extents import Size, Sizes, estimate, symbols_of
from dy2st_core.ir.types import sized_type
from dy2st_core.ops import fourier, linalg
from dy2st_core.ops.effects import Failure, check
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.reductions import MIN


class StandaloneLowering(Lowering):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        blocks = [*program.blocks, *(body.block for body in program.bodies)]
        self._used = {result for block in blocks for result in block.results}
        self._used |= {x for block in blocks for op in block.ops for x in op.inputs}

    def _op(self, op: Op, scope: Scope, inputs: list[Node]) -> Sequence[Node]:
        rule = _RULES.get(op.primitive)
        # Which signs the vectors have is LAPACK's own affair, so only the values have a routine.
        if rule is _spectrum and any(
            x.ndim == op.inputs[0].ndim for x in self._used & {*op.outputs}
        ):
            rule = None
        if rule and symbols_of(*(output.shape for output in op.outputs)) <= self._defined:
            return rule(scope, op, *inputs)
        return super()._op(op, scope, inputs)


def _routine(
    scope: Scope,
    library: Library,
    name: str,
    types: Sequence[Type],
    given: Sequence[Buffer],
    numbers: Sizes,
    spare: Sequence[Buffer] = (),
    **rows: Any,
) -> list[Node]:
    """Its results, of these `types`."""
    results = [Node(type, scope) for type in types]
    written = [Buffer(result.type.dtype, result.size) for result in results]
    step = Routine(
        reads=set(given),
        writes={*written, *spare},
        library=library,
        function=f"dy2st_{name}_{library.type}",
        buffers=[*written, *given, *spare],
        numbers=numbers,
        spare=spare,
        origins=[scope.op] if scope.op else [],
        **rows,
    )
    scope.steps.append(step)
    return [Node(type, scope, buffer) for type, buffer in zip(types, written, strict=True)]


# ---- Linear algebra ----


def _by_matrix(
    scope: Scope,
    name: str,
    types: Sequence[Type],
    operands: Sequence[Node],
    numbers: Sizes,
    room: Size | None,
) -> list[Node]:
    """`room` is how many wide elements the routine works in."""
    dtype, (*batch, m, n) = operands[0].type.dtype, operands[0].shape
    spare = [] if room is None else [Buffer(COMPLEX128 if is_complex(dtype) else FLOAT64, room + 1)]
    work = {"count": math.prod(batch), "length": m * n, "cost": 4 + estimate(n) / 4}
    library, given = Library("linalg", c_type(dtype)), [*map(store, operands)]
    return _routine(scope, library, name, types, given, numbers, spare, **work)


def _checked(
    scope: Scope, op: Op, error: Failure, name: str, operands: Sequence[Node], *rest: Any
) -> list[Node]:
    """For a routine that also says of each matrix whether it could be done."""
    batch = operands[0].shape[:-2]
    types = op.outputs[1 if op.primitive is linalg.svd else 0].type, sized_type(BOOL, batch)
    result, holds = _by_matrix(scope, name, types, operands, *rest)
    always = reduce(scope, holds, tuple(range(len(batch))), MIN, ())
    guard(scope, Op(check, (), (), {"error": error}, (), op.location), always)
    return [result]


def _solve(scope: Scope, op: Op, a: Node, b: Node) -> list[Node]:
    n, k = b.shape[-2:]
    how = op.primitive is linalg.solve, op.attrs.get("upper", 0), op.attrs.get("unit", 0)
    error = Failure(np.linalg.LinAlgError, "Singular matrix")
    return _checked(scope, op, error, "solve", [a, b], (n, k, *map(int, how)), n * (n + k))


def _cholesky(scope: Scope, op: Op, x: Node) -> list[Node]:
    n, error = x.shape[-1], Failure(np.linalg.LinAlgError, "Matrix is not positive definite")
    return _checked(scope, op, error, "cholesky", [x], (n,), n * n)


def _swap_rows(scope: Scope, op: Op, x: Node, pivots: Node) -> list[Node]:
    error = Failure(ValueError, "Matrices of n rows take up to n pivots, from 1 to n.")
    numbers = *x.shape[-2:], pivots.shape[-1], int(op.attrs["undo"])
    return _checked(scope, op, error, "swap_rows", [x, pivots], numbers, None)


def _spectrum(scope: Scope, op: Op, x: Node) -> list[Node]:
    (m, n), is_svd = x.shape[-2:], op.primitive is linalg.svd
    error = Failure(np.linalg.LinAlgError, f"{'SVD' if is_svd else 'Eigenvalues'} did not converge")
    name, numbers = ("svdvals", (m, n)) if is_svd else ("eigvalsh", (n,))
    [values] = _checked(scope, op, error, name, [x], numbers, m * (n + 1))
    is_values = (output.ndim < len(x.shape) for output in op.outputs)
    return [values if next(is_values) else scope.lazy(undefined, v.type) for v in op.outputs]


def _determinant(scope: Scope, op: Op, x: Node) -> list[Node]:
    dtype, n = x.type.dtype, x.shape[-1]
    types = [sized_type(each, x.shape[:-2]) for each in (dtype, dtype, real_of(dtype))]
    whole, *in_parts = _by_matrix(scope, "determinant", types, [x], (n,), n * n)
    return [whole] if op.primitive is linalg.det else in_parts


def _lu(scope: Scope, op: Op, x: Node) -> list[Node]:
    types, (m, n) = [output.type for output in op.outputs], x.shape[-2:]
    return _by_matrix(scope, "lu", types, [x], (m, n, int(op.attrs["pivot"])), m * n)


def _qr(scope: Scope, op: Op, x: Node) -> list[Node]:
    types, (m, n) = [output.type for output in op.outputs], x.shape[-2:]
    k: Any = types[0].shape[-1]
    return _by_matrix(scope, "qr", types, [x], (m, n, k), m * (n + k + 1))


# ---- Fourier transforms ----


def _along(scope: Scope, op: Op, x: Node, axis: int, is_outer: bool) -> Node:
    """The outer one of a real transform's axes is that which has only half of the spectrum."""
    rows, made = swapped(scope, x, axis), op.outputs[0]
    *batch, given = rows.shape
    kept: Any = made.shape[axis] if is_outer else given
    dtype = made.dtype if is_outer else x.type.dtype
    n = given if is_complex(dtype) else kept
    kind = 1 if not is_complex(x.type.dtype) else 0 if is_complex(dtype) else 2  # as in fourier.h
    inverse = op.attrs.get("inverse", op.primitive is fourier.irfft)
    library, room = Library("fourier", c_type(real_of(dtype))), sized_type(COMPLEX128, (13 * n,))
    [table] = _routine(scope, library, "fourier_table", [room], [], (n,), length=n, cost=40)
    [result] = _routine(
        scope,
        library,
        "fourier",
        [sized_type(dtype, (*batch, kept))],
        [store(rows), store(table)],
        (n, given, kept, kind, int(inverse), fourier.SCALES.index(op.attrs["scale"])),
        [Buffer(COMPLEX128, 8 * n + 1)],
        count=math.prod(batch),
        length=n,
        cost=3 * estimate(n).bit_length(),
        shared=[store(table)],
    )
    return swapped(scope, result, axis)


def _transform(scope: Scope, op: Op, x: Node, *like: Node) -> list[Node]:
    *inner, last = op.attrs["axes"]
    for axis in (last, *inner) if op.primitive is fourier.rfft else (*inner, last):
        x = _along(scope, op, x, axis, axis == last)
    return [x]


_RULES: dict[Primitive, Callable[..., list[Node]]] = {
    linalg.solve: _solve,
    linalg.solve_triangular: _solve,
    linalg.cholesky: _cholesky,
    linalg.swap_rows: _swap_rows,
    linalg.det: _determinant,
    linalg.slogdet: _determinant,
    linalg.lu: _lu,
    linalg.qr: _qr,
    linalg.svd: _spectrum,
    linalg.eigh: _spectrum,
    **dict.fromkeys((fourier.fft, fourier.rfft, fourier.irfft), _transform),
}
