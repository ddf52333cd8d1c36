"""`numpy()` of a staged tensor gives what NumPy gives, in class, dtype and value, or is refused."""

import math

import numpy as np
import pytest
from against_eager import BACKENDS, marked_line

import dy2st
from dy2st.jit import StagingError

pytestmark = pytest.mark.filterwarnings("error::dy2st.jit.FallbackWarning")
TABLE = np.arange(24, dtype="float32").reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, (list, tuple)):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, str):
        assert found == expected
    else:
        found, expected = np.asarray(found), np.asarray(expected)
        np.testing.assert_allclose(found, expected, rtol=2e-6, strict=True)


def check(function, *calls):
    compiled = dy2st.to_static(function)
    for arguments in calls:
        tensors = [dy2st.to_tensor(each) for each in arguments]
        assert_same(compiled(*tensors), function(*tensors))
    return compiled


def expressions(x):
    a = x.numpy()
    first, count = a[0, 1], int(a[0, 1])
    operators = [a + 1, 2.5 * a, a / 2, a // 2, a % 2, a**2, 2**a, abs(a), a > 300, a @ a.T]
    scalars = [first, first + 1, first * 0.5, first + a, np.float32(first), a[0, 1, ...], a + count]
    mixed = [a * np.float64(2), TABLE[0, :2, :3] - a, np.add(count, a), a + [1, 2, 3], np.sqrt(a)]
    totals = [a.sum(0), a.mean(), a.max(1, keepdims=True), a.argmin(), a.std(), np.all(a), a.prod()]
    shaped = [a.reshape(-1, 2), a.ravel(), a[:, None].squeeze(), np.expand_dims(a, (0, -1)), a.T]
    picked = [a[a > 2], a[:, [2, 0]], a[::-1, 1:], a[None][0, :, [0, 1]], a[:, a.argmin()]]
    joined = [np.concatenate([a, TABLE[0, :1, :3]]), np.stack([a, a], 1), np.array([first, 1.5])]
    others = [np.where(a > 2, a, 0), a.clip(2, 4), a.cumsum(1), a.astype("float64"), np.asarray(x)]
    python = [a.tolist(), first.item(), float(first), math.sqrt(first), len(a), a.shape, 2 in a]
    classes = [isinstance(a, np.ndarray), isinstance(first, float), f"{first:.1f} {a}", repr(first)]
    classes += [np.isscalar(first), np.isscalar(a)]
    tensors = [x * first, x + a, dy2st.to_tensor(first), dy2st.to_tensor([first, first]), a - x]
    groups = operators, scalars, mixed, totals, shaped, picked, joined, others, python, classes
    return [*groups, tensors, [row.min() for row in a], min(first, a[1, 0])]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_expressions_have_numpys_classes_dtypes_and_values(dtype, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    values = np.array([[1, 2, 3], [4, 5, 6]], dtype)
    check(expressions, [values], [values + 1])


def test_an_array_steers_branches_loops_and_indices_at_any_size():
    def steered(x, counts):
        total, left = np.float32(0) + x.numpy()[0], counts.sum().numpy()
        for value in x.numpy():
            if value > 1 and counts.numpy()[0]:
                total = total + value
        while left > 0:
            x, left = x + left, left - 1
        for index in range(counts.numpy()[1]):
            x = x * [2, 3, 5][counts.numpy()[0]] + x[index]
        return total, left, x[: counts.numpy()[1]], {0: "a", 1: "b"}[counts.numpy()[0]]

    calls = (
        ([1.0, 2.0], [0, 0]),
        ([1.0, 2.0, 3.0], [1, 2]),
        ([5.0] * 4, [1, 1]),
        ([2.0] * 5, [0, 3]),
    )
    assert check(steered, *calls).get_traced_count() == 2


def test_a_write_reaches_the_arrays_views_and_not_the_tensor():
    def edited(x):
        a = x.numpy()
        row, alias, corner = a[0], a, a[0, 0]
        if x.sum() > 0:
            a[a < 2] = 7
        alias += 1
        corner += 1
        return x, a, row, corner

    check(edited, [[[1.0, 2.0], [3.0, 4.0]]], [[[-1.0, -2.0], [3.0, -4.0]]])


def test_a_table_takes_tensors_as_numpy_does_and_is_read_again_when_it_changes():
    table = TABLE.copy()

    def looked_up(one, many):
        return table[one], table[0, :, many], table[one.reshape([1]), one, 2], table[:, : int(one)]

    compiled = check(looked_up, [1, [3, -1]], [0, [0, 2]])
    table *= 2
    arguments = dy2st.to_tensor(1), dy2st.to_tensor([0, 1])
    assert_same(compiled(*arguments), looked_up(*arguments))
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(dy2st.to_tensor(2), arguments[1])


def sorts(x):
    return np.sort(x.numpy())  # here


def fills_a_real_array(x):
    found = np.zeros(2)
    found[0] = x.numpy()[0]  # here


def writes_through_a_reshape(x):
    a = x.numpy()
    a.reshape(-1, 1)[0] = 0  # here
    return a


def writes_to_a_row_of_a_table(x):
    TABLE[x.argmax()][0] = 1  # here


def needs_a_dtype_that_tensors_lack(x):
    return x.numpy().astype("uint8").sum()  # here


@pytest.mark.parametrize(
    "function",
    [
        sorts,
        fills_a_real_array,
        writes_through_a_reshape,
        writes_to_a_row_of_a_table,
        needs_a_dtype_that_tensors_lack,
    ],
)
def test_the_rest_is_refused_at_its_line(function):
    with pytest.raises(StagingError, match=f"line {marked_line(function)},"):
        dy2st.to_static(function)(dy2st.to_tensor([1.0, 2.0]))


def test_unlike_operands_of_and_and_or_keep_their_truth_through_branches_and_loops():
    def tested(x, n):
        found = x.sum() and x.max() > 1 or n.reshape([1])
        if x[0] < 0:
            found = n and x[1]
        goes_on, trips = True, 0
        while goes_on:
            trips += 1
            goes_on = (n - trips) and x.min() > -2 and trips < 4
        unset = x.numpy()[0] > 0 and x[1] > 0 and None
        return 1 if found else 0, not found, trips, bool(unset or x.numpy()[1] and n)

    check(
        tested,
        *([x, n] for x in ([1.0, 2.0], [0.0, 0.0], [-1.0, 0.0], [-3.0, 1.0]) for n in (0, 2)),
    )


def test_a_matrix_of_run_time_size_is_filled_in_a_loop():
    def stretched(x, durations):
        counts, start = np.pad(durations.numpy(), (0, 1), constant_values=1), 0
        matrix = np.zeros([np.sum(counts), dy2st.shape(x)[0]])
        for column in range(durations.numel()):
            matrix[start : start + counts[column], column] = 1
            start += counts[column]
        return dy2st.to_tensor(matrix, x.dtype) @ x, start

    check(stretched, [[1.0, 2.0], [2, 1]], [[3.0, 4.0], [0, 3]])
