"""Every generated kernel gives what its NumPy kernel gives."""

from __future__ import annotations

import itertools
import math

import numpy as np
import pytest
from native_helpers import assert_same, check, compile_program, matmul, op, stage, total
from primitive_samples import SAMPLES, Sample, edges, smooth

from dy2st_core.ir import REGISTRY, Value, bind_all
from dy2st_core.runtime.interpreter import interpret

NAMES = sorted(SAMPLES)
BATCHES = 4


def check_samples(samples: list[tuple[str, Sample]]) -> None:
    """All in one Program, since a build costs far more than a kernel does."""

    def function(*params: Value) -> list[Value]:
        remaining, results = iter(params), []
        for name, sample in samples:
            operands = itertools.islice(remaining, len(sample.arrays))
            results += bind_all(REGISTRY[name], *operands, **sample.attrs)
        return results

    arrays = [array for _, sample in samples for array in sample.arrays]
    results = iter(compile_program(stage(function, *arrays), len(arrays)).bind([])(*arrays))
    for name, sample in samples:
        with np.errstate(all="ignore"):
            expected = REGISTRY[name].kernel(np, *sample.arrays, **sample.attrs)
        for wanted in map(np.asarray, expected if REGISTRY[name].multiple else [expected]):
            tolerance = 5e-7 if wanted.dtype == np.float32 else 1e-14
            assert_same(next(results), wanted, tolerance, f"{name} on {sample}")


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_primitive_on_empty_scalar_broadcast_and_strided_operands(batch: int) -> None:
    check_samples([(name, sample) for name in NAMES[batch::BATCHES] for sample in smooth(name)])


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_primitive_on_nan_infinity_and_every_dtype(batch: int) -> None:
    check_samples([(name, sample) for name in NAMES[batch::BATCHES] for sample in edges(name)])


def test_own_functions_are_within_three_ulp_over_all_floats() -> None:
    x = np.arange(0, 2**32, 40_009).astype("uint32").view("float32")
    x = np.concatenate([x, np.float32([np.inf, -np.inf, 0.0, -0.0, 1, -1])])
    exact = {"exp": np.exp, "log": np.log, "log1p": np.log1p, "tanh": np.tanh}
    exact["erf"] = np.vectorize(math.erf)
    program = stage(lambda x: [op(name, x) for name in exact], x)
    for (name, function), actual in zip(
        exact.items(), compile_program(program, 1).bind([])(x), strict=True
    ):
        with np.errstate(all="ignore"):
            wanted = function(x.astype("float64"))
            rounded = wanted.astype("float32")
        special = ~np.isfinite(rounded) | (wanted == 0)
        assert_same(actual[special], rounded[special], note=name)
        assert (np.signbit(actual) == np.signbit(wanted))[wanted == 0].all(), name
        errors = abs(actual[~special] - wanted[~special]) / np.spacing(abs(rounded[~special]))
        assert errors.max() <= 3, name


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_library_functions_match_numpy_in_whole_vectors_too(dtype: str) -> None:
    bits = np.random.default_rng(0).integers(0, 256, 4000 * np.dtype(dtype).itemsize, "uint8")
    anything = bits.view(dtype)[~np.isnan(bits.view(dtype))]
    special = np.tile([np.inf, -np.inf, np.nan, 0.0, -0.0, 1, -1, 0.5], 4)
    x = np.concatenate([special, np.linspace(-30, 30, 4000), anything]).astype(dtype)
    y = np.concatenate([np.sort(special), x[len(special) :][::-1]]).astype(dtype)
    names = "exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh".split()

    def functions(x, y):
        return [*(op(name, x) for name in names), op("pow", x, y), op("atan2", x, y)]

    found = compile_program(stage(functions, x, y), 2).bind([])(x, y)
    wide = x.astype("float64"), y.astype("float64")
    limits = np.finfo(dtype)
    for actual, wanted in zip(found, interpret(stage(functions, *wide), wide), strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(actual, wanted.astype(dtype), 8 * limits.eps, limits.tiny)


def test_arithmetic_rounds_exactly_as_numpy_does() -> None:
    x, y = np.random.default_rng(0).standard_normal((2, 1001), "float32")
    check(stage(lambda x, y: [x * y + x, op("sqrt", x * x - y * y) / y], x, y), x, y)


@pytest.mark.parametrize("length", [7, 16, 37, 130])
def test_a_nan_in_any_lane_reaches_the_reduction(length: int) -> None:
    x = np.random.default_rng(0).integers(-9, 9, (length + 1, length)).astype("float32")
    np.fill_diagonal(x, np.nan)

    def function(x: Value) -> list[Value]:
        names = ("reduce_max", "reduce_min", "reduce_sum")
        return [total(x, 1, name=name) for name in names] + [op("argmax", x, axis=1)]

    check(stage(function, x), x)


def test_a_long_float32_sum_does_not_drift() -> None:
    x = np.full(3_000_001, 0.1, "float32")
    [actual] = compile_program(stage(total, x), 1).bind([])(x)
    assert actual == pytest.approx(x.sum(dtype="float64"), rel=1e-6)


def test_half_floats_are_rounded_after_each_op_of_one_kernel() -> None:
    x = np.float32([[1.5, 2049, 7e4], [0.1, -3, 5]])

    def function(x: Value) -> list[Value]:
        half = op("transpose", (x + 1).astype(np.dtype("float16")), perm=(1, 0))
        return [half * half, (half + 1).astype(x.dtype) * 2]

    assert check(stage(function, x), x).kernel_count == 1


PRODUCTS = [
    *[(1, 300, 131), (1, 700, 600), (70, 33, 1), (2, 50, 70), (5, 2, 3), (7, 17, 10)],
    *[
        (13, 300, 17),
        (50, 5, 200),
        (64, 260, 257),
        (301, 270, 70),
        (200, 90, 260),
        (3, 1, 4),
        (21, 2001, 35),
        (5, 601, 900),
    ],
]


def check_products(dtype: str) -> None:
    random = np.random.default_rng(0)
    flags, arrays = [], []
    for (m, k, n), flip_x, flip_y in itertools.product(PRODUCTS, (False, True), (False, True)):
        flags.append((flip_x, flip_y))
        shapes = (k, m) if flip_x else (m, k), (n, k) if flip_y else (k, n)
        arrays += [random.integers(-4, 5, shape).astype(dtype) for shape in shapes]

    def function(*params: Value) -> list[Value]:
        return [matmul(params[2 * i], params[2 * i + 1], *flips) for i, flips in enumerate(flags)]

    check(stage(function, *arrays), *arrays)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_of_odd_sizes_in_every_orientation(dtype: str) -> None:
    check_products(dtype)


def test_the_padding_of_a_narrow_panel_keeps_infinity_from_spreading() -> None:
    x, y = np.ones((9, 5), "float32"), np.ones((5, 67), "float32")
    x[2, 1], y[3, 66] = np.inf, np.nan
    check(stage(matmul, x, y), x, y)
