"""Code for any size: it gives eager's results, is built once, and does the work that it must."""

import re

import numpy as np
import pytest

import dy2st
from dy2st.static import InputSpec
from dy2st_core.runtime.cpu import frame


@pytest.fixture
def built(monkeypatch):
    """The C of each Program that is loaded."""
    sources, load = [], frame.load_driver

    def noting(tables):
        sources.append("\n".join(tables.units))
        return load(tables)

    monkeypatch.setattr(frame, "load_driver", noting)
    return sources


def opened(function, *shapes):
    return dy2st.to_static(function, input_spec=[*map(InputSpec, shapes)], full_graph=True)


def assert_as_eager(compiled, function, *inputs, rtol=1e-5):
    found, expected = compiled(*inputs).numpy(), function(*inputs).numpy()
    np.testing.assert_allclose(found, expected, rtol, 1e-6, strict=True)


def test_a_size_that_broadcasts_in_a_later_call_costs_one_more_build(built):
    def gradient(x, y):
        y = y.detach().requires_grad_()
        return dy2st.grad((x * y).tanh().sum(), y)[0]

    compiled = opened(gradient, [None, None], [None, None])
    for rows, columns in [(3, 4), (5, 6), (7, 2)]:
        assert_as_eager(compiled, gradient, *dy2st.randn([2, rows, columns]))
    assert len(built) == 2
    for first, second in [([5, 6], [1, 6]), ([1, 6], [5, 1]), ([0, 3], [1, 3]), ([4, 4], [4, 4])]:
        assert_as_eager(compiled, gradient, dy2st.randn(first), dy2st.randn(second))
    assert len(built) == 3


def test_a_wrong_guess_neither_updates_nor_prints_twice(capsys):
    calls = dy2st.zeros([])

    def counted(x):
        calls.add_(dy2st.ones([]))
        print("called")
        return x[x > 0] + x[x < 0]

    compiled = dy2st.to_static(counted, full_graph=True)
    assert compiled(dy2st.to_tensor([1.0, -2, 3, -4])).tolist() == [-1, -1]
    assert compiled(dy2st.to_tensor([1.0, -2, 3, 0])).tolist() == [-1, 1]
    assert (float(calls), capsys.readouterr().out) == (2, "called\n" * 2)


def test_a_slice_keeps_its_length_until_it_meets_the_end(built):
    def rows(table, i):
        return table[i : i + 1] @ table.T

    compiled, table = dy2st.to_static(rows, full_graph=True), dy2st.randn([40, 32])
    assert_as_eager(compiled, rows, table, dy2st.to_tensor(3))
    assert re.search(r"dy2st_matmul_f32\(&strides, (1|high - low), 40, 32,", built[0])
    assert "DY_RESERVE" not in built[0]
    for start in (40, -1, -3, 99, -99):
        assert_as_eager(compiled, rows, table, dy2st.to_tensor(start))
    assert len(built) == 2


def test_a_context_window_that_is_not_yet_full_costs_no_further_build(built):
    def extended(tokens, trips):
        for _ in range(trips):
            tokens = dy2st.concat([tokens, tokens[-8:].mean(keepdim=True)])
        return tokens

    compiled = dy2st.to_static(extended, full_graph=True)
    assert_as_eager(compiled, extended, dy2st.randn([3]), dy2st.to_tensor(12))
    assert len(built) == 1


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_cache_grows_in_place_along_any_axis(axis, built):
    def extended(cache, trips):
        for trip in range(trips):
            row = cache.index_select(dy2st.to_tensor([0]), axis) + trip
            if row.sum() > 1e9:
                break
            cache = dy2st.concat([cache, row], axis)
        return cache

    compiled, start = dy2st.to_static(extended, full_graph=True), dy2st.randn([2, 3, 4])
    for trips in (0, 1, 70):
        assert_as_eager(compiled, extended, start, dy2st.to_tensor(trips))
    [loop] = re.findall(r"(?s)  while \(.*?DY_POLL", built[0])
    assert re.search(r"dy2st_widen\((\S+), \1,", loop)
    assert not re.search(r"memcpy\(f->slots", loop)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_sum_is_accurate_at_sizes_far_above_those_it_was_built_for(axis):
    compiled = opened(lambda x: x.sum(axis), [None, None])
    for size in (2, 3):
        compiled(dy2st.ones([size, size]))
    x = dy2st.full([500_000, 9] if axis == 0 else [3, 2_000_000], 0.1)
    np.testing.assert_allclose(compiled(x).numpy(), x.numpy().sum(axis, np.float64), rtol=1e-6)


def test_a_long_chain_of_slices_compiles():
    def trimmed(x):
        for _ in range(16):
            x = x[1:] + x[:-1] / 8
        return x

    compiled = opened(trimmed, [None])
    for size in (50, 60, 17, 16, 7):
        assert_as_eager(compiled, trimmed, dy2st.rand([size]))


def test_a_result_with_no_elements_keeps_its_open_size():
    compiled = opened(lambda x: x[:, :0] * x.sum(), [None, 3])
    assert [compiled(dy2st.ones([rows, 3])).shape for rows in (4, 5)] == [[4, 0], [5, 0]]


def _sliced(rows):
    return rows[1:]


def _shortened(rows):
    del rows[:1]
    return rows


def _replaced(rows):
    rows[1] = None
    return rows


@pytest.mark.parametrize("edit", [_sliced, _shortened, _replaced])
def test_a_list_that_cannot_be_staged_is_not_taken_for_one_item(edit):
    def count(x):
        return len(edit([[x[i, j] for j in range(x.shape[1])] for i in range(x.shape[0])]))

    compiled, inputs = dy2st.to_static(count), [dy2st.ones([n, n]) for n in (2, 3, 4)]
    assert [*map(compiled, inputs)] == [*map(count, inputs)]
    with pytest.raises(dy2st.StagingError, match="is a list of 0 before a trip"):
        opened(count, [None, None])(inputs[0])
