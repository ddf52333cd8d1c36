"""What LAPACK does to stacks of matrices: solving, determinants and factorisations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.ir import (
    Attr,
    Op,
    Primitive,
    Purity,
    Shape,
    TensorType,
    Value,
    bind,
    bind_all,
    each,
    extents,
    grad_mode,
    literal,
)
from dy2st_core.ir.dtypes import INT32, complex_of, is_complex, real_of
from dy2st_core.ir.rule import Rule
from dy2st_core.ir.types import agree
from dy2st_core.ops import lapack
from dy2st_core.ops.complexes import complex_
from dy2st_core.ops.effects import Failure, check
from dy2st_core.ops.elementwise import abs_, masked, minimum, where
from dy2st_core.ops.products import matmul
from dy2st_core.ops.reductions import argmax, reduce_max, reduce_sum
from dy2st_core.ops.shapes import (
    concat,
    expand_to,
    full,
    iota_of,
    reshape_to,
    size_value,
    sizes_of,
    transpose,
    window,
)

_Grads = Sequence[Value | None]


def _dims(x: TensorType, square: bool = True) -> tuple[Shape, int | None, int | None]:
    if real_of(x.dtype).name not in ("float32", "float64") or len(x.shape) < 2:
        raise TypeError(f"{x} is not a stack of float32, float64 or complex matrices")
    if square and not agree(x.shape[-2:-1], x.shape[-1:]):
        raise ValueError(f"the matrices of {x} are not square")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _by_matrix(*result_ndims: int) -> Callable[..., Rule]:
    """Only the stack is split. Each result has this many dims for each matrix."""

    def sharding(*operands: TensorType, **attrs: Any) -> Rule:
        stack = list(range(len(operands[0].shape) - 2))
        results = [[*stack, *[None] * ndim] for ndim in result_ndims]
        return Rule([[*stack, None, None]] * len(operands), results)

    return sharding


def _t(x: Value) -> Value:
    return bind(transpose, x, perm=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _h(x: Value) -> Value:
    """The adjoint: the conjugate of the transpose."""
    return _t(x.conj())


def _mm(x: Value, y: Value, adjoint_x: bool = False, adjoint_y: bool = False) -> Value:
    x, y = x.conj() if adjoint_x else x, y.conj() if adjoint_y else y
    return bind(matmul, x, y, transpose_x=adjoint_x, transpose_y=adjoint_y)


def _depth(x: Value) -> Value:
    """For each element of a matrix like `x`, how far below the diagonal it lies."""
    sizes = sizes_of(x)[-2:]
    return iota_of(sizes, 0) - iota_of(sizes, 1)


def _row(v: Value) -> Value:
    *batch, size = sizes_of(v)
    return reshape_to(v, [*batch, 1, size])


def _symmetric(x: Value) -> Value:
    return (x + _h(x)) * 0.5


def _or_zeros(grad: Value | None, like: Value) -> Value:
    return full(sizes_of(like), 0, like.dtype) if grad is None else grad


def _solve_type(a: TensorType, b: TensorType) -> TensorType:
    batch, size, _ = _dims(a)
    if a.dtype != b.dtype or not agree((*batch, size), b.shape[:-1]):
        raise ValueError(f"cannot solve a system of type {a} for {b}")
    return b


def _solve_vjp(op: Op[Value], grads: Sequence[Value], wanted: Sequence[bool]) -> _Grads:
    grad_b = bind(solve, _h(op.inputs[0]), grads[0])
    return [-_mm(grad_b, op.outputs[0], False, True) if wanted[0] else None, grad_b]


solve = Primitive(
    "solve",
    infer=_solve_type,
    kernel=lambda xp, a, b: xp.linalg.solve(a, b),
    vjp=_solve_vjp,
    sharding=_by_matrix(2),
    purity=Purity.MAY_FAIL,
)


def _scaled_inverse(scale: Value, x: Value) -> Value:
    """`scale` times the inverse's adjoint, which is the gradient of log |det x|."""
    diagonal = masked(_depth(x).equals(0), reshape_to(scale, [*sizes_of(scale), 1, 1]))
    return bind(solve, _h(x), expand_to(diagonal, sizes_of(x)))


det = Primitive(
    "det",
    infer=lambda x: TensorType(x.dtype, _dims(x)[0]),
    kernel=lambda xp, x: xp.linalg.det(x),
    vjp=each(lambda grad, out, x: _scaled_inverse(grad * out.conj(), x)),
    sharding=_by_matrix(0),
)


def _slogdet_vjp(op: Op[Value], grads: _Grads, wanted: Sequence[bool]) -> _Grads:
    (x,), (sign, size) = op.inputs, op.outputs
    if grads[0] is None or not is_complex(x.dtype):
        return [grads[1] and _scaled_inverse(grads[1].astype(x.dtype), x)]
    # A complex sign turns with the imaginary part of log det x.
    turn = (grads[0] * sign.conj()).imag()
    return [_scaled_inverse(bind(complex_, _or_zeros(grads[1], size), turn), x)]


slogdet = Primitive(
    "slogdet",
    infer=lambda x: [TensorType(dtype, _dims(x)[0]) for dtype in (x.dtype, real_of(x.dtype))],
    kernel=lambda xp, x: [xp.asarray(part) for part in xp.linalg.slogdet(x)],
    vjp=_slogdet_vjp,
    sharding=_by_matrix(0, 0),
    multiple=True,
)


def _cholesky_vjp(grad: Value, out: Value, x: Value) -> Value:
    product, depth = _mm(out, masked(_depth(x) >= 0, grad), True), _depth(x)
    lower = bind(where, depth.equals(0), product * 0.5, masked(depth > 0, product))
    return _symmetric(bind(solve, _h(out), _h(bind(solve, _h(out), lower))))


# `cholesky` and `eigh` read the lower triangle of a Hermitian matrix. Their gradient is Hermitian.
cholesky = Primitive(
    "cholesky",
    infer=lambda x: _solve_type(x, x),
    kernel=lambda xp, x: xp.linalg.cholesky(x),
    vjp=each(_cholesky_vjp),
    sharding=_by_matrix(2),
    purity=Purity.MAY_FAIL,
)


def _over_gaps(x: Value, values: Value) -> Value:
    """Divide each element (i, j) off the diagonal by `values[j] - values[i]`."""
    off, gaps = _depth(x).differs(0), (_row(values) - _t(_row(values))).astype(x.dtype)
    return masked(off, x / bind(where, off, gaps, literal(1, x.dtype)))


def _check_phases(name: str, *pairs: tuple[Value, Value | None]) -> None:
    """Complex vectors are defined up to a phase, and a loss that depends on it has no gradient.

    Each pair has unit columns and their gradient. Columns at one position turn together.
    """
    terms = [basis.conj() * grad for basis, grad in pairs if grad is not None]
    if not terms or not is_complex(terms[0].dtype):
        return
    rank = terms[0].ndim
    with grad_mode(False):
        joined = bind(concat, *terms, axis=rank - 2)
        slopes, sizes = (
            bind(reduce_sum, part, axes=(rank - 2,), keepdim=True)
            for part in (joined.imag(), bind(abs_, joined))
        )
        noise = bind(reduce_max, sizes, axes=(rank - 1,), keepdim=True) * 1e-3 + 1e-7
        turns = bind(reduce_max, bind(abs_, slopes) > noise, axes=(*range(rank),), keepdim=False)
    message = f"The loss depends on the arbitrary phase of a complex vector that {name} gives."
    bind_all(check, ~turns, error=Failure(RuntimeError, message))


def _eigh_vjp(op: Op[Value], grads: _Grads, wanted: Sequence[bool]) -> _Grads:
    values, vectors = op.outputs
    _check_phases("eigh", (vectors, grads[1]))
    left = vectors * _row(_or_zeros(grads[0], values).astype(vectors.dtype))
    if grads[1] is not None:
        left = left + _mm(vectors, _over_gaps(_mm(vectors, grads[1], True), values))
    return [_symmetric(_mm(left, vectors, False, True))]


eigh = Primitive(
    "eigh",
    infer=lambda x: [TensorType(real_of(x.dtype), _dims(x)[0] + x.shape[-1:]), x],
    kernel=lambda xp, x: tuple(xp.linalg.eigh(x)),
    vjp=_eigh_vjp,
    sharding=_by_matrix(1, 2),
    purity=Purity.MAY_FAIL,
    multiple=True,
)


def _factor_types(x: TensorType, full: bool) -> tuple[TensorType, TensorType, TensorType]:
    batch, rows, columns = _dims(x, square=False)
    rank: Any = None if rows is None or columns is None else extents.minimum(rows, columns)
    shapes = (rows, rows if full else rank), (rank,), (columns if full else rank, columns)
    u, s, vh = (TensorType(x.dtype, batch + shape) for shape in shapes)
    return u, s._replace(dtype=real_of(x.dtype)), vh


def _check_reduced(op: Op[Value]) -> None:
    if not op.attrs["full"]:
        return
    rows, columns = sizes_of(op.inputs[0])[-2:]
    error = Failure(
        NotImplementedError,
        f"The full {op.type} of a matrix that is not square has no gradient. Use the reduced one.",
    )
    if isinstance(rows, Value) or isinstance(columns, Value):
        bind_all(check, size_value(rows).equals(size_value(columns)), error=error)
    elif rows != columns:
        raise error()


def _svd_vjp(op: Op[Value], grads: _Grads, wanted: Sequence[bool]) -> _Grads:
    _check_reduced(op)
    (u, s, vh), (grad_u, grad_s, grad_vh) = op.outputs, grads
    v, grad_v = _h(vh), grad_vh and _h(grad_vh)
    _check_phases("svd", (u, grad_u), (v, grad_v))
    grad_s, s = _or_zeros(grad_s, s).astype(u.dtype), s.astype(u.dtype)
    total = _mm(u * _row(grad_s), vh)

    def through(basis: Value, grad: Value) -> Value:
        """What the gradient of one orthonormal factor gives, but for the product with the other."""
        within = _mm(basis, grad, True)
        turned = _mm(basis, _over_gaps(within - _h(within), s * s)) * _row(s)
        if is_complex(s.dtype):  # Each side takes half of a change in the phase between the two.
            own = _depth(within).equals(0) & _row(s).differs(0)
            divisor = bind(where, own, _row(s) * 4, literal(1, s.dtype))
            turned = turned + _mm(basis, masked(own, (within - _h(within)) / divisor))
        rows, columns = sizes_of(basis)[-2:]
        is_known = isinstance(rows, int) and isinstance(columns, int)
        if is_known and rows == columns:
            return turned
        outside, scales = grad - _mm(basis, within), _row(s)
        if not is_known:  # Outside a square basis is only rounding, which a small s would magnify.
            is_tall = size_value(rows).differs(size_value(columns))
            outside = masked(is_tall, outside)
            scales = bind(where, is_tall, scales, literal(1, s.dtype))
        return turned + outside / scales

    if grad_u is not None:
        total = total + _mm(through(u, grad_u), vh)
    if grad_v is not None:
        total = total + _mm(u, through(v, grad_v), False, True)
    return [total]


svd = Primitive(
    "svd",
    infer=_factor_types,
    kernel=lambda xp, x, full: tuple(xp.linalg.svd(x, full)),
    vjp=_svd_vjp,
    sharding=_by_matrix(2, 1, 2),
    purity=Purity.MAY_FAIL,
    multiple=True,
    attributes={"full": Attr.FLAG},
)


def _qr_type(x: TensorType, full: bool) -> list[TensorType]:
    q = _factor_types(x, full)[0]
    return [q, TensorType(x.dtype, x.shape[:-2] + q.shape[-1:] + x.shape[-1:])]


def _qr_vjp(op: Op[Value], grads: _Grads, wanted: Sequence[bool]) -> _Grads:
    _check_reduced(op)
    (x,), (q, r) = op.inputs, op.outputs
    grad_q, grad_r = _or_zeros(grads[0], q), _or_zeros(grads[1], r)
    # The leading square or tall block decides q. The other columns of r are q's product with x's.
    axis, (rows, columns) = x.ndim - 1, sizes_of(x)[-2:]
    rank = r.shape[-2]
    lead = bind(minimum, size_value(rows), size_value(columns)) if rank is None else rank
    x_rest, grad_rest = (window(v, axis, lead, columns - lead) for v in (x, grad_r))
    r, grad_r = window(r, axis, 0, lead), window(grad_r, axis, 0, lead)
    grad_q = grad_q + _mm(x_rest, grad_rest, False, True)
    mixed = _mm(r, grad_r, False, True) - _mm(grad_q, q, True)
    mirrored = bind(where, _depth(mixed) >= 0, mixed, _h(mixed))
    mirrored = _symmetric(mirrored) if is_complex(x.dtype) else mirrored  # for a real diagonal
    grad_lead = _h(bind(solve, r, _h(grad_q + _mm(q, mirrored))))
    return [reshape_to(bind(concat, grad_lead, _mm(q, grad_rest), axis=axis), sizes_of(x))]


def _qr(xp: Any, x: Any, full: bool) -> tuple[Any, ...]:
    return tuple(xp.linalg.qr(x, "complete" if full else "reduced"))


qr = Primitive(
    "qr",
    infer=_qr_type,
    kernel=_qr,
    vjp=_qr_vjp,
    sharding=_by_matrix(2, 2),
    multiple=True,
    attributes={"full": Attr.FLAG},
)


def _triangle(x: Value, upper: bool, unit: bool = False) -> Value:
    """A triangle of `x`, with the diagonal unless that counts as ones."""
    return masked(_depth(x) < 1 - unit if upper else _depth(x) > unit - 1, x)


def _solve_triangular_vjp(op: Op[Value], grads: Sequence[Value], wanted: Sequence[bool]) -> _Grads:
    upper, unit = op.attrs["upper"], op.attrs["unit"]
    grad_b = bind(solve_triangular, _h(op.inputs[0]), grads[0], upper=not upper, unit=unit)
    if not wanted[0]:
        return [None, grad_b]
    return [_triangle(-_mm(grad_b, op.outputs[0], False, True), upper, unit), grad_b]


# It reads one triangle. With `unit`, it takes the diagonal for ones.
solve_triangular = Primitive(
    "solve_triangular",
    infer=lambda a, b, upper, unit: _solve_type(a, b),
    kernel=lapack.solve_triangular,
    vjp=_solve_triangular_vjp,
    sharding=_by_matrix(2),
    purity=Purity.MAY_FAIL,
    attributes={"upper": Attr.FLAG, "unit": Attr.FLAG},
)


def _swapped_type(x: TensorType, pivots: TensorType, undo: bool) -> TensorType:
    if pivots.dtype != INT32 or len(x.shape) < 2 or not pivots.shape:
        raise TypeError(f"{pivots} are no pivots for {x}")
    if not agree(x.shape[:-2], pivots.shape[:-1]):
        raise ValueError(f"{pivots} does not have pivots for each matrix of {x}")
    return x


def _swapping(x: TensorType, pivots: TensorType, undo: bool) -> Rule:
    stack = range(len(x.shape) - 2)
    return Rule([[*stack, None, "n"], [*stack, None]], [[*stack, None, "n"]])


# Swaps each row in turn with the one that its pivot names, counting from 1. Or it undoes that.
swap_rows: Primitive = Primitive(
    "swap_rows",
    infer=_swapped_type,
    kernel=lapack.swap_rows,
    vjp=each(lambda grad, out, x, pivots, undo: bind(swap_rows, grad, pivots, undo=not undo)),
    sharding=_swapping,
    purity=Purity.MAY_FAIL,
    attributes={"undo": Attr.FLAG},
)


def _lu_types(x: TensorType, pivot: bool) -> list[TensorType]:
    steps = _factor_types(x, full=False)[1].shape
    return [x, TensorType(INT32, steps), TensorType(INT32, steps[:-1])]


def _lu_vjp(op: Op[Value], grads: Sequence[Value], wanted: Sequence[bool]) -> _Grads:
    packed, pivots, _ = op.outputs
    (*batch, rows, columns), rank = sizes_of(packed), sizes_of(pivots)[-1]
    down, across = packed.ndim - 2, packed.ndim - 1

    def blocks(x: Value) -> tuple[Value, Value, Value]:
        """The leading square, and what lies to its right and below it. One of those is empty."""
        top, rest = window(x, down, 0, rank), window(x, down, rank, rows - rank)
        right = window(top, across, rank, columns - rank)
        return window(top, across, 0, rank), right, window(rest, across, 0, rank)

    (square, right, below), (grad, grad_right, grad_below) = blocks(packed), blocks(grads[0])

    def under_l(x: Value) -> Value:
        return bind(solve_triangular, _h(square), x, upper=True, unit=True)

    def over_u(x: Value) -> Value:
        return _h(bind(solve_triangular, square, _h(x), upper=True, unit=False))

    # The rest of U is inverse(L) times the rest of the matrix, and likewise the rest of L.
    grad_right, grad_below = under_l(grad_right), over_u(grad_below)
    grad_l = _triangle(grad - _mm(grad_right, right, False, True), False, True)
    grad_u = _triangle(grad - _mm(below, grad_below, True), True)
    through_l = grad_l + _mm(_triangle(square, False, True), grad_l, True)
    through_u = _mm(grad_u, _triangle(square, True), False, True)
    grad = over_u(under_l(bind(where, _depth(square) > 0, through_l, through_u)))
    top = reshape_to(bind(concat, grad, grad_right, axis=across), [*batch, rank, columns])
    whole = bind(concat, top, reshape_to(grad_below, [*batch, rows - rank, columns]), axis=down)
    return [bind(swap_rows, reshape_to(whole, sizes_of(packed)), pivots, undo=True)]


# L below the diagonal and U on and above it, the pivots, and the place of U's first zero pivot.
lu = Primitive(
    "lu",
    infer=_lu_types,
    kernel=lapack.lu,
    vjp=_lu_vjp,
    sharding=_by_matrix(2, 1, 0),
    multiple=True,
    attributes={"pivot": Attr.FLAG},
)


def _eig_types(x: TensorType) -> list[TensorType]:
    dtype = complex_of(x.dtype)
    return [TensorType(dtype, _dims(x)[0] + x.shape[-1:]), TensorType(dtype, x.shape)]


def _eig(xp: Any, x: Any) -> list[Any]:
    return [part.astype(complex_of(x.dtype), copy=False) for part in xp.linalg.eig(x)]


def _before_scaling(grad: Value, vectors: Value) -> Value:
    """Pull `grad` back through LAPACK's scaling: to length 1, with the largest element real."""
    down, zero = vectors.ndim - 2, literal(0, real_of(vectors.dtype))
    along = bind(reduce_sum, vectors.conj() * grad, axes=(down,), keepdim=True)
    real = masked(vectors.imag().equals(0), vectors.real())
    *batch, _, columns = sizes_of(real)
    spare = full([*batch, 1, columns], 0, real.dtype)  # a row to choose, should there be none
    largest = _row(bind(argmax, bind(concat, bind(abs_, real), spare, axis=down), axis=down))
    is_largest = iota_of(sizes_of(vectors)[-2:], 0).equals(largest)
    turn = masked(is_largest, along.imag() / bind(where, is_largest, real, literal(1, real.dtype)))
    return grad - vectors * bind(complex_, along.real(), zero) - bind(complex_, zero, turn)


def _eig_vjp(op: Op[Value], grads: _Grads, wanted: Sequence[bool]) -> _Grads:
    (x,), (values, vectors) = op.inputs, op.outputs
    within = masked(_depth(x).equals(0), _row(_or_zeros(grads[0], values)))
    if grads[1] is not None:
        turned = _mm(vectors, _before_scaling(grads[1], vectors), True)
        within = within + _over_gaps(turned, values.conj())
    grad = bind(solve, _h(vectors), _mm(within, vectors, False, True))
    return [grad if is_complex(x.dtype) else grad.real()]


eig = Primitive(
    "eig",
    infer=_eig_types,
    kernel=_eig,
    vjp=_eig_vjp,
    sharding=_by_matrix(1, 2),
    purity=Purity.MAY_FAIL,
    multiple=True,
)
