"""Products go to cuBLAS as they lie in memory, and give NumPy's results."""

from __future__ import annotations

import sys

import numpy as np
import pytest

import dy2st
from dy2st_core.runtime.cuda import blas

# Each is applied to two [2, 3, 6, 6] arrays.
IN_PLACE = [
    lambda x, y: x[0, 0, :4] @ y[0, 0, :, :5],
    lambda x, y: x[0, 0, :, 1:5].T @ y[0, 1, 1:4].T,
    lambda x, y: x[0, 0, ::2, :5] @ y[1, 2, :5, 2:3],
    lambda x, y: x[0, :, 2:3, 1].T @ y[1, :, 0],
    lambda x, y: x @ y.swapaxes(-1, -2),
    lambda x, y: x @ y[1, 1, :, :2],
    lambda x, y: x[0, 0, :5] @ y,
    lambda x, y: x[:, :1, :2] @ y[:1, :, :, 1:],
    lambda x, y: x[:, :, :4].swapaxes(0, 1) @ y.swapaxes(0, 1),
]
COPIED = [
    lambda x, y: x[0, 0, ::2, ::2] @ y[0, 0, ::-2],
    lambda x, y: x[::-1] @ y[..., ::3],
    lambda x, y: x[0, :, :1, ::2] @ y[0, 0, :3],
    lambda x, y: x.reshape([6, 6, 2, 3]).swapaxes(0, 1) @ y.reshape([6, 6, 3, 2]),
    lambda x, y: x[..., :0] @ y[..., :0, :],
]


def operands(dtype):
    """Small integers, whose products are exact in every type."""
    x, y, z = np.random.default_rng(0).integers(-2, 3, (3, 2, 3, 6, 6))
    arrays = (x + 1j * z, y - 1j * x) if "complex" in dtype else (x, y)
    return arrays, [dy2st.to_tensor(array).astype(dtype) for array in arrays]


def assert_products(found, cases, arrays, dtype):
    for number, (result, case) in enumerate(zip(found, cases, strict=True)):
        assert result.dtype == getattr(dy2st, dtype)
        wide = result.astype("complex128").numpy()
        np.testing.assert_array_equal(wide, case(*arrays), f"case {number}")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", "float32 float64 float16 bfloat16 complex64 complex128".split())
def test_any_layout_gives_the_product(gpu, dtype):
    def products(x, y):
        return [case(x, y) for case in IN_PLACE + COPIED]

    arrays, tensors = operands(dtype)
    for function in (products, dy2st.to_static(products, full_graph=True)):
        assert_products(function(*tensors), IN_PLACE + COPIED, arrays, dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_transposes_slices_and_half_floats_need_no_kernel(gpu, dtype):
    compiled = dy2st.to_static(lambda x, y: [case(x, y) for case in IN_PLACE], full_graph=True)
    plan = compiled.explain(*operands(dtype)[1]).gpu
    assert (plan.launches, plan.copies) == (0, 0)
    assert plan.products == len(IN_PLACE) + 2  # No one stride walks the last two batches.


@pytest.mark.slow
def test_run_time_sizes_may_be_one_or_none(gpu):
    def products(x, y):
        return x @ y, y.swapaxes(1, 2) @ x.swapaxes(1, 2), x[:, 1:, 1:] @ y[:, 1:, ::2]

    specs = [dy2st.static.InputSpec([None] * 3, "float32")] * 2
    compiled, numbers = dy2st.to_static(products, specs, full_graph=True), np.random.default_rng(0)
    for sizes in [(2, 3, 4, 5), *np.ndindex(3, 3, 3, 3)]:
        batch, m, k, n = sizes
        x, y = (numbers.integers(-2, 3, (batch, *s)).astype("float32") for s in ((m, k), (k, n)))
        found = compiled(dy2st.to_tensor(x), dy2st.to_tensor(y))
        for result, expected in zip(found, products(x, y), strict=True):
            np.testing.assert_array_equal(result.numpy(), expected, str(sizes), strict=True)


def test_half_floats_are_summed_in_float32(gpu):
    x, y = (dy2st.ones(shape, "bfloat16") for shape in ([2, 1024], [1024, 2]))
    for function in (dy2st.matmul, dy2st.to_static(lambda x, y: x @ y)):
        assert function(x, y).tolist() == [[1024] * 2] * 2  # bfloat16 itself would stop at 256


def test_tf32_is_off_unless_it_is_asked_for(gpu, monkeypatch):
    fine = 1 + 2**-15
    x, y = dy2st.full([256, 256], fine), dy2st.eye(256)
    for function in (dy2st.matmul, dy2st.to_static(lambda x, y: x @ y)):
        monkeypatch.delenv("DY2ST_TF32", raising=False)
        assert function(x, y).numpy().min() == fine
        monkeypatch.setenv("DY2ST_TF32", "1")
        assert function(x, y).numpy().max() == 1
    assert (x.astype("float64") @ y.astype("float64")).numpy().min() == fine


@pytest.fixture
def without_nvmath(gpu):
    blas.blas_for.cache_clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "nvmath.bindings", None)
        yield
    blas.blas_for.cache_clear()


def test_cupy_alone_is_enough(without_nvmath, monkeypatch):
    arrays, tensors = operands("float32")
    assert_products([case(*tensors) for case in IN_PLACE], IN_PLACE, arrays, "float32")

    monkeypatch.setenv("DY2ST_CUDA_GRAPHS", "1")
    with pytest.raises(RuntimeError, match="needs cuda-core and nvmath-python"):
        dy2st.to_static(lambda x, y: x @ y)(*tensors)
