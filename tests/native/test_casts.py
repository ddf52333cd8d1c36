"""Floats become the same integers everywhere, and integers wrap: C would leave both open."""

import itertools
import math

import numpy as np
import pytest

import dy2st
from dy2st_core.ops import casting

INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
SIZES = [0.0, 0.5, 2.9, 127.5, 128, 300, 40_000, 2**31 - 128, 2**31, 3e9, 2**62, 2**63, 1e30]
EDGES = [math.nan, math.inf, -math.inf, *SIZES, *(-size for size in SIZES)]


def by_the_rule(number, dtype):
    limit = 2**63 if dtype == "int64" else 2**31
    whole = int(number) if abs(number) < limit else -limit
    return np.int64(whole).astype(dtype)


def floats(dtype, length):
    with np.errstate(over="ignore"):
        return np.resize(np.array(EDGES, dtype), length)


def casts(*tensors):
    return [x.astype(dtype) for x in tensors for dtype in INTEGERS]


def check_casts(function):
    kinds = [("float32", 3), ("float32", 157), ("float64", 157), ("float16", 29)]
    arrays = list(itertools.starmap(floats, kinds))
    found = function(*map(dy2st.to_tensor, arrays))
    for (array, dtype), result in zip(itertools.product(arrays, INTEGERS), found, strict=True):
        assert result.tolist() == [by_the_rule(number, dtype) for number in array.tolist()]


@pytest.mark.parametrize("mode", [lambda f: f, dy2st.to_static])
def test_a_float_that_does_not_fit_becomes_the_least_integer_and_then_wraps(mode):
    check_casts(mode(casts))


def test_a_processor_that_saturates_is_held_to_the_rule(monkeypatch):
    monkeypatch.setattr(casting, "_PROCESSOR_FOLLOWS_THE_RULE", False)
    check_casts(casts)
    assert dy2st.to_tensor(EDGES, "int8").tolist() == [by_the_rule(x, "int8") for x in EDGES]


def assert_same_bits_when_compiled(function, *arrays):
    tensors = [dy2st.to_tensor(array) for array in arrays]
    pairs = zip(dy2st.to_static(function)(*tensors), function(*tensors), strict=True)
    for index, (compiled, eager) in enumerate(pairs):
        compiled, eager = compiled.numpy(), eager.numpy()
        np.testing.assert_array_equal(compiled, eager, f"result {index}", strict=True)
        assert (np.signbit(compiled) == np.signbit(eager))[eager == 0].all(), f"result {index}"


def test_the_compiler_does_not_see_through_a_cast_and_back():
    def function(x, y):
        sources = [x, y, x[0], y[1], y[17], dy2st.full([70], math.nan), dy2st.full([], -1e30)]
        return [each.astype(dtype).astype(each.dtype) for each in sources for dtype in INTEGERS]

    assert_same_bits_when_compiled(function, floats("float32", 70), floats("float64", 70))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_overflow_shifts_and_division_are_as_in_eager_mode(dtype):
    least, most, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    edges = np.array([least, least + 1, -2, -1, 0, 1, 2, 7, bits - 1, bits, 65, most]).astype(dtype)

    def function(x, y):
        wrapping = [x + y, x - y, x * y, -x, abs(x), x**y, x + 1 > x, x * 2 // 2, abs(x) < 0]
        divisor = dy2st.where(y == 0, x | 1, y)
        divided = [x // divisor, x % divisor]
        return [*wrapping, *divided, x << y, x >> y, x.sign(), (x * y).astype("float32")]

    assert_same_bits_when_compiled(function, np.repeat(edges, 12), np.tile(edges, 12))


def test_rounding_to_decimals_is_as_in_eager_mode():
    near_halves = np.concatenate([np.arange(-2005, 2005, 10) / 1000, np.arange(-95, 99, 10), EDGES])

    def function(*tensors):
        places = (-300, -20, -1, 0, 1, 2, 9, 45, 300)
        return [dy2st.round(x, decimals) for x in tensors for decimals in places]

    whole = np.array([-(2**63), -25, -15, 14, 15, 2**62 + 1])
    assert_same_bits_when_compiled(function, near_halves, near_halves.astype("float32"), whole)
