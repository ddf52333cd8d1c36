"""Views, in-place ops and `out=`: which tensors see a write."""

import numpy as np
import pytest

import dy2st


def counting(*shape):
    return np.arange(np.prod(shape, dtype=int), dtype="float64").reshape(shape)


@pytest.mark.parametrize(
    "take",
    [
        lambda x: x[1][1:],
        lambda x: x.T[0],
        lambda x: x.reshape([3, 2])[1],
        lambda x: x.swapaxes(0, 1)[::-1, 1],
        lambda x: x[:, None].squeeze(1).ravel()[2:5],
    ],
)
def test_a_view_and_its_base_see_each_others_writes(take):
    x, array = dy2st.to_tensor(counting(2, 3)), counting(2, 3)
    view = take(x)
    view[0] = take(array)[0] = -1
    x.scale_(2)
    assert (x.tolist(), view.tolist()) == ((2 * array).tolist(), (2 * take(array)).tolist())


@pytest.mark.parametrize(
    "expression",
    "x.clone(); x.astype(x.dtype); x.tile([1]); x.sum([]); +x; x**1; p.concat([x]); p.stack([x]);"
    " p.einsum('ij->ij', x); p.add_n([x]); x.roll(0); x.clip(); p.to_tensor(x); x.flip([])".split(
        ";"
    ),
)
def test_a_result_that_is_no_view_can_be_changed_alone(expression):
    x = dy2st.ones([2, 2])
    eval(expression, {"p": dy2st, "x": x}).zero_()
    assert x.tolist() == [[1, 1], [1, 1]]


def test_an_in_place_op_does_not_spoil_what_backward_saved():
    x = dy2st.to_tensor([1.0, 2.0], stop_gradient=False)
    y = x * 1
    squares = y * y
    y[0].multiply_(x[1])
    (squares.sum() + y.sum()).backward()
    assert x.grad.tolist() == [2 + 2, 4 + 1 + 1]


def test_a_leaf_changes_in_place_only_unrecorded_and_stays_a_leaf():
    x = dy2st.to_tensor([1.0, 2.0], stop_gradient=False)
    with pytest.raises(RuntimeError, match="no_grad"):
        x.add_(1)
    x.data.add_(1)
    x.detach()[0] = 5
    with dy2st.no_grad():
        x[1] *= 2
    (x * x).sum().backward()
    assert (x.is_leaf, x.grad.tolist()) == (True, [10, 12])


def test_an_in_place_op_keeps_the_shape_and_dtype():
    with pytest.raises(ValueError, match=r"shape \[2, 3\] in \[3\]"):
        dy2st.ones([3]).add_(dy2st.ones([2, 3]))
    with pytest.raises(TypeError, match="float32 result in a int64"):
        dy2st.arange(3).add_(0.5)
    assert dy2st.ones([3]).add_(dy2st.ones([3], "float64")).dtype == dy2st.float32


def test_out_receives_the_result():
    buffer, other = dy2st.zeros([2, 2]), dy2st.zeros([0])
    dy2st.add(dy2st.ones([2]), 2, out=buffer[1])
    assert dy2st.exp(dy2st.zeros([1]), out=other) is other
    assert (buffer.tolist(), other.tolist()) == ([[0, 0], [3, 3]], [1])


def test_a_long_chain_of_views_still_reads_and_writes_through():
    x = rest = dy2st.arange(2000)
    for _ in range(1998):
        rest = rest[1:].detach()
    rest[0] = -1
    x[-1] = -2
    assert rest.tolist() == x[-2:].tolist() == [-1, -2]


def test_a_view_keeps_its_values_when_its_base_changes_shape_in_place():
    x = dy2st.arange(4).reshape([2, 2]) * 1
    row = x[0]
    x.add_(1).t_()
    assert (row.tolist(), x[0].tolist()) == ([1, 2], [1, 3])
    with pytest.raises(RuntimeError, match="Take the view again"):
        row.zero_()
