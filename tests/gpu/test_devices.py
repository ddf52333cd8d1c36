"""Choosing devices and moving tensors, over the stand-in for CuPy."""

from __future__ import annotations

import copy
import operator
import pickle
import sys
import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

CPU, GPU, OTHER_GPU = dy2st.CPUPlace(), dy2st.CUDAPlace(0), dy2st.CUDAPlace(1)
ROWS = np.arange(6, dtype="float32").reshape(2, 3)
WAYS_TO_ASK = [
    lambda: dy2st.set_device("gpu"),
    lambda: dy2st.ones([2]).cuda(),
    lambda: dy2st.ones([2]).to("gpu:0"),
    lambda: dy2st.ones([2], device="cuda"),
    lambda: dy2st.to_tensor(1.0, place=GPU),
    lambda: nn.Linear(1, 1).to("gpu"),
]


@pytest.mark.parametrize("ask", WAYS_TO_ASK)
def test_without_cupy_the_error_says_how_to_install_it(ask, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"CuPy, which is not installed.*dy2st\[cuda13\]"):
        ask()
    assert dy2st.get_device() == "cpu" and not dy2st.is_compiled_with_cuda()


@pytest.mark.parametrize(
    ("status", "driver", "message"),
    [
        (35, 0, "NVIDIA driver, which is not installed"),
        (35, 12040, "for CUDA 12.4, which is too old"),
        (100, 13000, "see no GPU"),
        (999, 13000, "CUDA does not start"),
    ],
)
def test_a_missing_driver_or_device_is_named(status, driver, message, stand_in, monkeypatch):
    def fail():
        raise stand_in.cuda.runtime.CUDARuntimeError(status)

    monkeypatch.setattr(stand_in.cuda.runtime, "getDeviceCount", fail)
    monkeypatch.setattr(stand_in.cuda.runtime, "driverGetVersion", lambda: driver)
    with pytest.raises(RuntimeError, match=message):
        dy2st.set_device("gpu")


@pytest.mark.parametrize("name", ["gpu:2", "gpu:-1", "gpu:", "GPU", "cpu:1", "tpu", 0, None])
def test_a_bad_device_is_refused(name, stand_in):
    with pytest.raises(ValueError, match="no gpu:2|not supported"):
        dy2st.set_device(name)


def test_gpu_is_picked_by_local_rank(stand_in, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", "3")
    assert dy2st.set_device("gpu") == OTHER_GPU and dy2st.get_device() == "gpu:1"


def test_new_tensors_are_on_the_current_device(gpu, tmp_path):
    dy2st.save({"x": dy2st.ones([2])}, tmp_path / "state")
    with dy2st.LazyGuard():
        lazy = nn.Linear(2, 2).weight
    made = [dy2st.to_tensor(1), dy2st.to_tensor(ROWS), dy2st.zeros([]), dy2st.arange(3)]
    made += [dy2st.randn([2]), nn.Linear(2, 2).bias, lazy, lazy + 1, copy.deepcopy(made[1])]
    made += [dy2st.load(tmp_path / "state")["x"], pickle.loads(pickle.dumps(made[1]))]
    assert [x.place for x in made] == [GPU] * len(made)
    assert dy2st.ones([2], device="cpu").place == dy2st.from_numpy(ROWS).place == CPU
    assert "place=Place(gpu:0)" in repr(made[1]) and made[1].tolist() == ROWS.tolist()
    assert_array_equal(np.asarray(made[1]), ROWS)


def test_gradients_flow_back_across_devices(stand_in):
    x = dy2st.to_tensor(ROWS, stop_gradient=False)
    there = x.cuda()
    further = (there * there).to("gpu:1", "float64")
    assert (there.place, further.place, further.get_device()) == (GPU, OTHER_GPU, 1)
    assert there.cuda() is there and x.to(further).place == OTHER_GPU
    further.sum().cpu().backward()
    assert x.grad.place == CPU
    assert_array_equal(x.grad.numpy(), 2 * ROWS)


@pytest.mark.parametrize("wrap", [lambda function: function, dy2st.to_static])
@pytest.mark.parametrize(("current", "other"), [("cpu", "gpu:0"), ("gpu:0", "gpu:1")])
def test_mixing_devices_is_an_error(wrap, current, other, stand_in):
    dy2st.set_device(current)
    x = dy2st.ones([2], device=other)
    with pytest.raises(RuntimeError, match=f"tensors on {current} and {other}"):
        wrap(lambda x, y: x + y)(x, dy2st.ones([2]))


@pytest.mark.parametrize(("current", "other"), [("cpu", "gpu"), ("gpu", "cpu"), ("gpu", "gpu:1")])
def test_composite_functions_work_away_from_the_current_device(current, other, stand_in):
    def run(place):
        dy2st.seed(3)
        x = dy2st.to_tensor(ROWS, place=place, stop_gradient=False)
        y = F.dropout(F.pad(dy2st.tril(x), [0, 0, 1, 0]), 0.3) + dy2st.ones_like(x[:, :1])
        y.cumsum(1).mean().backward()
        assert y.place == x.grad.place == x.place == x.new_zeros([1]).place
        return y.numpy(), x.grad.numpy()

    expected = run("cpu")
    dy2st.set_device(current)
    for actual, wanted in zip(run(other), expected, strict=True):
        assert_allclose(actual, wanted, 1e-6)


def test_a_write_in_place_keeps_the_device(cupy):
    x = dy2st.zeros([2, 3], device="gpu")
    for write in (lambda: x.set_value(ROWS), lambda: x.fill_(2), lambda: x.copy_(x.cpu())):
        write()
        assert x.place == GPU


def test_a_compiled_step_follows_its_layer_from_device_to_device(cupy):
    def losses(*places):
        dy2st.seed(0)
        layer = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.2), nn.BatchNorm1D(4), nn.Linear(4, 1))
        optimizer = dy2st.optimizer.SGD(0.1, parameters=layer.parameters())

        @dy2st.to_static
        def step(x):
            loss = layer(x).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        for place in places:
            layer.to(place)
            loss = step(dy2st.to_tensor(ROWS, place=place))
            assert {x.place for x in (loss, *layer.state_dict().values())} == {place}
            yield float(loss)

    expected = list(losses(CPU, CPU, CPU, CPU))
    assert list(losses(CPU, GPU, GPU, CPU)) == pytest.approx(expected, rel=1e-4)


def test_a_compiled_function_sees_its_device_and_cannot_leave_it(cupy):
    scaled = dy2st.to_static(lambda x: x.to(x.place) * (2 if x.is_cuda else 3))
    x = dy2st.ones([1])
    assert [float(scaled(v)) for v in (x, x.cuda(), x)] == [3, 2, 3]
    with pytest.raises(RuntimeError, match="runs on gpu:0, and cannot move a tensor to cpu"):
        dy2st.to_static(lambda x: x.cpu())(x.cuda())


@pytest.mark.parametrize("wrap", [lambda function: function, dy2st.to_static])
def test_a_bad_index_is_raised_at_the_users_line_and_changes_nothing(wrap, gpu):
    table, calls = dy2st.to_tensor(ROWS), dy2st.zeros([2])

    def look_up(index):
        rows = table[index]
        calls.add_(1)
        return rows

    function = wrap(look_up)
    assert_array_equal(function(dy2st.to_tensor([-1, 0])).numpy(), ROWS[::-1])
    with pytest.raises(IndexError, match="index 2 is out of range") as caught:
        function(dy2st.to_tensor([0, 2]))
    assert "rows = table[index]" in [frame.line for frame in traceback.extract_tb(caught.tb)]
    assert calls.tolist() == [1, 1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod])
def test_eager_floor_division_and_remainder_are_numpys(divide, dtype, gpu):
    values = np.array([0.0, 0.1, 0.3, 1, 6, 7.5, 1e4, np.inf, np.nan], dtype)
    x, y = np.meshgrid(*[np.concatenate([values, -values])] * 2)
    with np.errstate(all="ignore"):
        expected = divide(x, y)

    found = divide(dy2st.to_tensor(x), dy2st.to_tensor(y)).numpy()

    assert_array_equal(found, expected, strict=True)
    assert_array_equal(np.signbit(found[found == 0]), np.signbit(expected[found == 0]))


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("find", [dy2st.argmax, dy2st.argmin])
def test_the_position_of_an_extreme_is_that_of_the_first_nan(find, dtype, gpu):
    x = dy2st.to_tensor([[0, np.nan, np.nan, 1], [2, 2, 2, 2], [np.nan, 3, 1, np.nan]], dtype)
    assert [find(x, 1).tolist(), find(x, 0).tolist()] == [[1, 0, 0], [2, 0, 0, 2]]


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("offer", [lambda x: x, dy2st.to_dlpack], ids=["tensor", "capsule"])
def test_dlpack_shares_a_gpu_tensors_memory(offer, dtype, cupy):
    place = dy2st.CUDAPlace(cupy.cuda.runtime.getDeviceCount() - 1)
    x = dy2st.to_tensor(ROWS, dtype, place).T
    shared, copied = dy2st.from_dlpack(offer(x)), dy2st.from_dlpack(offer(x), copy=True)
    assert (shared.place, shared.dtype, shared.tolist()) == (place, x.dtype, ROWS.T.tolist())
    assert cupy.from_dlpack(offer(x)).data.ptr == shared.data_ptr() == x.data_ptr()
    assert (copied.place, copied.tolist()) == (place, x.tolist())
    assert copied.data_ptr() != x.data_ptr()


def test_to_tensor_copies_a_cupy_array_on_its_gpu(cupy):
    array = cupy.asarray(ROWS)
    x, whole, pair = dy2st.to_tensor(array), dy2st.to_tensor(array, "int64"), [array, array]
    on_host, stacked = dy2st.to_tensor(array, place="cpu"), dy2st.to_tensor(pair)
    array[...] = 9
    assert [y.place for y in (x, whole, on_host, stacked)] == [GPU, GPU, CPU, GPU]
    assert x.tolist() == whole.tolist() == on_host.tolist() == stacked[1].tolist() == ROWS.tolist()
    assert whole.dtype == dy2st.int64
    with pytest.raises(TypeError, match="Pass it in as a tensor"):
        dy2st.to_static(lambda x: x + dy2st.to_tensor(array), full_graph=True)(x)


def test_a_negative_zero_keeps_its_sign(gpu):
    zeros = dy2st.to_tensor(-0.0), dy2st.full([2], -0.0), dy2st.ones([2]) * -0.0
    assert all(np.signbit(zero.numpy()).all() for zero in zeros)


def test_a_copy_between_gpus_waits_for_its_source(stand_in):
    x = dy2st.arange(6, device="gpu:0").reshape([2, 3]) * 2
    assert x.T.to("gpu:1").tolist() == [[0, 6], [2, 8], [4, 10]]


def test_a_singular_matrix_raises(gpu):
    with pytest.raises(np.linalg.LinAlgError):
        dy2st.linalg.solve(dy2st.zeros([2, 2]), dy2st.ones([2, 1]))


@pytest.mark.parametrize("may_be_argument", [False, True])
def test_the_host_waits_only_for_what_python_must_know(gpu, stand_in, may_be_argument):
    @dy2st.to_static
    def grow(x, w):
        x = x if may_be_argument else x.clone()
        while x.sum() < 100:
            x = F.relu(x @ w) + 1
        return x

    x, w = dy2st.ones([2, 2]), dy2st.eye(2) * 2
    assert grow(x, w).tolist() == [[31, 31], [31, 31]]
    events = stand_in._arrays.events
    events.clear()
    grow(x, w)
    # Four trips, the test that ends them, and whether the result is the argument itself
    assert (events["wait"], events["product"]) == (5 + may_be_argument, 4)
    assert events["launch"] <= 2 + 2 * 4
