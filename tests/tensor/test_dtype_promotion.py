"""Which dtype comes of two, and that nothing is lost on the way."""

import pytest

import dy2st
from dy2st import to_tensor


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (([2], "int64"), ([2], "float32"), "float32"),
        (([2], "bool"), ([2], "float64"), "float64"),
        (([2], "int32"), ([2], "int64"), "int64"),
        (([2], "uint8"), ([2], "int8"), "int16"),
        (([2], "float16"), ([2], "float32"), "float32"),
        (([2], "float32"), ([], "float64"), "float32"),
        (([2], "int64"), ([], "float64"), "float64"),
        (([], "float32"), ([], "float64"), "float64"),
    ],
)
def test_two_dtypes_meet_in_one(left, right, result):
    a, b = dy2st.ones(*left), dy2st.ones(*right)
    assert (a + b).dtype == (b * a).dtype == result


def test_comparisons_do_not_round_or_wrap_integers():
    assert to_tensor(2**24 + 1) > float(2**24)
    assert to_tensor([200], "uint8") < 300
    assert to_tensor([1], "int32") != to_tensor(2**32 + 1)


def test_float16_sums_do_not_overflow_on_the_way():
    assert float(dy2st.full([4096], 100, "float16").mean()) == 100
