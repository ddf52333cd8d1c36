"""LU, eigenvectors, reflections and low ranks, against SciPy and finite differences."""

import numpy as np
import pytest
import scipy.linalg

import dy2st
from dy2st import linalg
from dy2st.static import InputSpec


def drawn(*shape, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return (real + 1j * imaginary if "complex" in dtype else real).astype(dtype)


def assert_close(found, expected, tolerance=1e-9):
    np.testing.assert_allclose(found.numpy(), expected, rtol=tolerance, atol=tolerance)


DTYPES = pytest.mark.parametrize("dtype", ["float64", "complex128"])


@DTYPES
@pytest.mark.parametrize("shape", [(4, 4), (2, 5, 3), (2, 1, 3, 5), (0, 2, 2), (3, 0)])
@pytest.mark.parametrize("pivot", [True, False])
def test_the_factors_of_lu_multiply_to_the_matrix(shape, dtype, pivot):
    x = drawn(*shape, dtype=dtype)
    order, lower, upper = linalg.lu_unpack(*linalg.lu(dy2st.to_tensor(x), pivot))

    assert_close(order @ lower @ upper, x)
    if pivot and x.size:
        for found, expected in zip((order, lower, upper), scipy.linalg.lu(x), strict=True):
            assert_close(found, expected)


def test_lu_counts_pivots_and_the_first_zero_from_one():
    x = dy2st.to_tensor([[[1.0, 2.0], [2.0, 4.0]], [[4.0, 2.0], [2.0, 4.0]]])
    packed, pivots, infos = x.lu(get_infos=True)

    assert packed.tolist() == [[[2, 4], [0.5, 0]], [[4, 2], [0.5, 3]]]
    assert (pivots.tolist(), infos.tolist()) == ([[2, 2], [1, 2]], [2, 0])
    assert pivots.dtype == infos.dtype == dy2st.int32


@DTYPES
@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("trans", "NTC")
def test_lu_solve_solves_and_broadcasts(size, dtype, trans):
    a, b = drawn(2, size, size, dtype=dtype), drawn(3, 1, size, 2, dtype=dtype)
    system = {"N": a, "T": a.mT, "C": a.mT.conj()}[trans]
    found = linalg.lu_solve(dy2st.to_tensor(b), *linalg.lu(dy2st.to_tensor(a)), trans)

    assert_close(found, np.linalg.solve(system, b))


@pytest.mark.parametrize(
    ("pivots", "error", "message"),
    [
        ([0, 1], ValueError, "from 1 to 2"),
        ([1, 3], ValueError, "from 1 to 2"),
        ([1], ValueError, "pivots of shape"),
        ([1.0, 2.0], TypeError, "integer pivots"),
    ],
)
def test_wrong_pivots_are_refused(pivots, error, message):
    with pytest.raises(error, match=message):
        linalg.lu_solve(dy2st.ones([2, 1]), dy2st.eye(2), dy2st.to_tensor(pivots))


@pytest.mark.parametrize("size", [2, 40])
def test_a_singular_system_raises(size):
    with pytest.raises(ValueError, match="Singular"):
        linalg.lu_solve(dy2st.ones([size, 1]), *linalg.lu(dy2st.ones([size, size])))


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_eig_gives_complex_eigenpairs_even_if_all_are_real(dtype):
    x = np.stack([drawn(4, 4, dtype=dtype), np.diag([1, 2, 3, 4]).astype(dtype)])
    values, vectors = linalg.eig(dy2st.to_tensor(x))

    assert values.dtype == linalg.eigvals(dy2st.to_tensor(x[1])).dtype == dy2st.complex64
    assert_close(vectors * values.unsqueeze(-2), x @ vectors.numpy(), 1e-5)


@DTYPES
def test_reflections_make_the_q_of_lapack(dtype):
    x, y = drawn(5, 3, dtype=dtype), drawn(5, 5, dtype=dtype)
    q, reflections = scipy.linalg.qr(x)[0], scipy.linalg.qr(x, mode="raw")[0]
    packed, tau, other = map(dy2st.to_tensor, (*reflections, y))

    assert_close(linalg.householder_product(packed, tau), q[:, :3])
    for transpose, factor in ((False, q), (True, q.T.conj())):
        assert_close(linalg.ormqr(packed, tau, other, True, transpose), factor @ y)
        assert_close(linalg.ormqr(packed, tau, other, False, transpose), y @ factor)


def test_a_low_rank_is_found_exactly():
    x = drawn(2, 30, 3) @ drawn(3, 20) + 5
    u, s, v = linalg.svd_lowrank(dy2st.to_tensor(x))
    centred = x - x.mean(-2, keepdims=True)

    assert_close(u * s.unsqueeze(-2) @ v.mT, x)
    assert_close(linalg.pca_lowrank(dy2st.to_tensor(x), 3)[1], np.linalg.svdvals(centred)[:, :3])


def everything(x):
    """A loss that sees every element of each factor, and the phase of each eigenvector."""
    square = x.mT[..., 1:, :] @ x[..., :-1]
    parts = [*linalg.lu_unpack(*linalg.lu(x))[1:], *linalg.eig(square)]
    parts.append(linalg.lu_solve(square * square, *linalg.lu(square), "C"))
    parts.append(linalg.householder_product(square, x[..., 0, 1:]))
    return sum(((part * (1 + 2j)).real() + 1).sin().mean() for part in parts)


def slope_of(x):
    x = x.detach().requires_grad_()
    return dy2st.grad(everything(x), x)[0]


@DTYPES
@pytest.mark.parametrize("shape", [(5, 4), (2, 3, 4)])
def test_gradients_match_finite_differences(shape, dtype):
    x, step = drawn(*shape, dtype=dtype), 1e-7 * drawn(*shape, dtype=dtype, seed=1)
    up, down = (float(everything(dy2st.to_tensor(moved))) for moved in (x + step, x - step))
    rise = np.vdot(slope_of(dy2st.to_tensor(x)).numpy(), step).real

    assert rise == pytest.approx((up - down) / 2, rel=1e-5)


@pytest.mark.slow
def test_one_compiled_gradient_serves_tall_square_and_wide_matrices():
    compiled = dy2st.to_static(slope_of, [InputSpec([None, None], "float64")])
    for shape in [(5, 4), (4, 4), (3, 4)]:
        x = dy2st.to_tensor(drawn(*shape))
        assert_close(compiled(x), slope_of(x).numpy(), 1e-7)
    assert compiled.get_traced_count() == 1
