"""Linear algebra, under the names of `paddle.linalg`."""

from dy2st.tensor.functions.decompositions import (
    cholesky,
    cholesky_inverse,
    cholesky_solve,
    det,
    eigh,
    eigvalsh,
    inv,
    lstsq,
    matrix_exp,
    matrix_power,
    matrix_rank,
    multi_dot,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
    triangular_solve,
)
from dy2st.tensor.functions.matrices import diagonal
from dy2st.tensor.functions.norms import cond, matrix_norm, norm, vector_norm
from dy2st.tensor.functions.products import cross, matmul, vecdot
from dy2st.tensor.functions.shapes import matrix_transpose
from dy2st.tensor.functions.statistics import corrcoef, cov

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "cond",
    "corrcoef",
    "cov",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "triangular_solve",
    "vecdot",
    "vector_norm",
]
