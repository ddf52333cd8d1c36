"""Diagonals and triangles."""

from __future__ import annotations

from collections.abc import Sequence

from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.promotion import as_tensor, promoted
from dy2st.tensor.functions.arguments import (
    IntLike,
    Size,
    api,
    as_size,
    larger,
    shown,
    smaller,
    surely,
)
from dy2st.tensor.functions.creation import as_shape, zeros
from dy2st.tensor.functions.indexing import updated
from dy2st.tensor.functions.joining import concat
from dy2st.tensor.functions.logic import where
from dy2st.tensor.functions.reductions import index_dtype
from dy2st.tensor.functions.shape_helpers import flattened, positions, reshaped
from dy2st.tensor.functions.shapes import atleast_2d, moveaxis, view_of
from dy2st.tensor.tensor import Tensor

FUNCTIONS_AND_METHODS = """
    diag diag_embed diagflat diagonal diagonal_scatter trace tril tril_ triu triu_ vander
"""
FUNCTIONS = "block_diag tril_indices triu_indices"
METHODS = "fill_diagonal_"
LINALG = "diagonal"
WITHOUT_ALIASES = "block_diag diag_embed fill_diagonal tril_indices triu_indices"


def _heights(sizes: Sequence[Size]) -> Tensor:
    """For each element of a matrix, how far above the diagonal it lies."""
    return positions(sizes, 1) - positions(sizes, 0)


def _matrices(name: str, x: Tensor) -> Tensor:
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"{name} needs at least 2 dims, but got the shape {shown(x)}.")
    return x


def tril(x: Tensor, diagonal: IntLike = 0, name: str | None = None) -> Tensor:
    """Zero the elements above a diagonal of the last two dims."""
    x = _matrices("tril", x)
    return where(_heights(x.shape[-2:]) <= as_size(diagonal), x, False)


def triu(x: Tensor, diagonal: IntLike = 0, name: str | None = None) -> Tensor:
    """Zero the elements below a diagonal of the last two dims."""
    x = _matrices("triu", x)
    return where(_heights(x.shape[-2:]) >= as_size(diagonal), x, False)


def tril_indices(
    row: int, col: int | None, offset: IntLike = 0, dtype: DTypeLike = "int64"
) -> Tensor:
    """Return the rows and the columns of a matrix's lower triangle, with the shape [2, n]."""
    heights = _heights(as_shape([row, row if col is None else col]))
    return as_tensor((heights <= as_size(offset)).nonzero().T, index_dtype(dtype))


def triu_indices(
    row: int, col: int | None = None, offset: IntLike = 0, dtype: DTypeLike = "int64"
) -> Tensor:
    """Return the rows and the columns of a matrix's upper triangle, with the shape [2, n]."""
    heights = _heights(as_shape([row, row if col is None else col]))
    return as_tensor((heights >= as_size(offset)).nonzero().T, index_dtype(dtype))


def _diagonal_key(x: Tensor, offset: Size) -> tuple[object, Tensor, Tensor]:
    down, right = larger(-offset, 0), larger(offset, 0)
    rows, columns = x.shape[-2:]
    steps = positions([larger(smaller(rows - down, columns - right), 0)], 0)
    return ..., steps + down, steps + right


def diagonal(
    x: Tensor, offset: IntLike = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """Return a view of the diagonal of two dims, as a new last dim."""
    x = moveaxis(_matrices("diagonal", x), [axis1, axis2], [-2, -1])
    key = _diagonal_key(x, as_size(offset))
    return view_of(
        x,
        lambda base: Tensor._wrap(base)[key]._read(),
        lambda base, new: updated(Tensor._wrap(base), key, Tensor._wrap(new))._read(),
    )


def diagonal_scatter(
    x: Tensor,
    y: Tensor,
    offset: IntLike = 0,
    axis1: int = 0,
    axis2: int = 1,
    name: str | None = None,
) -> Tensor:
    """Return a copy of `x` with `y` on a diagonal."""
    x = moveaxis(_matrices("diagonal_scatter", x), [axis1, axis2], [-2, -1])
    return moveaxis(updated(x, _diagonal_key(x, as_size(offset)), y), [-2, -1], [axis1, axis2])


def fill_diagonal(
    x: Tensor, value: float, offset: IntLike = 0, wrap: bool = False, name: str | None = None
) -> Tensor:
    """Set a diagonal to `value`. With `wrap`, it starts again below itself in a tall matrix."""
    sizes = _matrices("fill_diagonal_", x).shape
    rows = positions(sizes, 0) % (sizes[1] + 1) if wrap and x.ndim == 2 else positions(sizes, 0)
    chosen = positions(sizes, x.ndim - 1) == rows + offset
    for axis in range(1, x.ndim - 1):
        chosen = chosen & (positions(sizes, axis) == rows)
    return x.masked_fill(chosen, value)


def trace(
    x: Tensor, offset: IntLike = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """Return the sum of a diagonal."""
    line = diagonal(x, offset, axis1, axis2)
    return line.sum(-1, line.dtype)


def _on_diagonal(x: Tensor, offset: Size, elsewhere: float) -> Tensor:
    *batch, length = x.shape
    gaps = larger(offset, 0), larger(-offset, 0)
    before, after = ([] if surely(n == 0) else [zeros([*batch, n], x.dtype)] for n in gaps)
    size, columns = length + abs(offset), concat([*before, x, *after], -1) if before + after else x
    chosen = _heights([size, size]) == offset
    return where(chosen, reshaped(columns, [*batch, 1, size]), as_tensor(elsewhere, x.dtype))


def diag(
    x: Tensor, offset: IntLike = 0, padding_value: float = 0, name: str | None = None
) -> Tensor:
    """Return a matrix with the vector `x` on a diagonal, or the diagonal of the matrix `x`."""
    x, above = as_tensor(x), as_size(offset)
    if x.ndim > 2:
        raise ValueError(f"diag takes a vector or a matrix, not the shape {shown(x)}.")
    if x.ndim == 2:
        return x[_diagonal_key(x, above)]
    return _on_diagonal(flattened(x), above, padding_value)


def diagflat(x: Tensor, offset: IntLike = 0, name: str | None = None) -> Tensor:
    """Return a matrix with the elements of `x` on a diagonal."""
    return diag(flattened(as_tensor(x)), offset)


def diag_embed(input: Tensor, offset: IntLike = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices, in `dim1` and `dim2`, that have the last dim of `input` on a diagonal."""
    x = as_tensor(input)
    if not x.ndim:
        raise ValueError("diag_embed needs at least one dim.")
    return moveaxis(_on_diagonal(x, as_size(offset), 0), [-2, -1], [dim1, dim2])


def block_diag(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """Return a matrix with the inputs along its diagonal, and zeros elsewhere."""
    blocks = [atleast_2d(block) for block in promoted(*inputs)]
    if any(block.ndim > 2 for block in blocks):
        raise ValueError(f"block_diag takes matrices, not {', '.join(map(shown, blocks))}.")
    return concat(
        [
            concat([a if a is b else zeros([a.shape[0], b.shape[1]], a.dtype) for b in blocks], 1)
            for a in blocks
        ]
    )


@api
@in_float32
def vander(
    x: Tensor, n: int | None = None, increasing: bool = False, name: str | None = None
) -> Tensor:
    """Return the Vandermonde matrix, whose columns are `n` powers of a vector."""
    x = as_tensor(x)
    if x.ndim != 1:
        raise ValueError(f"vander takes a vector, not the shape {shown(x)}.")
    powers = positions(as_shape([x.shape[0] if n is None else n]), 0)
    return x.unsqueeze(1) ** as_tensor(powers if increasing else powers.flip(0), x.dtype)
