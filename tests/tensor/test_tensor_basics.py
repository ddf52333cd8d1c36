"""Dtypes, errors, edge values, and how tensors meet Python and other libraries."""

import copy
import math
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import dy2st
from dy2st import to_tensor

INF, NAN = math.inf, math.nan


def test_logsumexp_of_infinities_is_infinite():
    assert to_tensor([[-INF, -INF], [INF, 0]]).logsumexp(1).tolist() == [-INF, INF]


def test_prod_has_a_finite_gradient_at_zeros():
    x = to_tensor([[2.0, 0, 3], [0, 0, 3]], stop_gradient=False)
    x.prod(1).backward()
    assert x.grad.tolist() == [[0, 6, 0], [0, 0, 0]]


def test_argmax_finds_a_nan():
    x = to_tensor([1, NAN, 5])
    assert [int(x.argmax()), int(x.argmin())] == [1, 1]


def test_the_mean_of_integers_and_booleans_is_a_float():
    means = [to_tensor([1, 2]).mean(), to_tensor([True, False]).mean()]
    assert [(x.dtype, x.item()) for x in means] == [("float32", 1.5), ("float32", 0.5)]


def test_the_default_norm_over_two_axes_is_frobenius():
    assert float(dy2st.linalg.norm(to_tensor([[3.0, 0], [0, 4]]), axis=[0, 1])) == 5


def test_matmul_differentiates_batches_of_unlike_ranks():
    a, b = (dy2st.ones(shape, requires_grad=True) for shape in ([2, 1, 2, 3], [3, 3, 2]))
    (a @ b).backward()
    assert (a.grad.unique().tolist(), b.grad.unique().tolist()) == ([6], [4])


def test_flatten_has_a_second_derivative():
    x = to_tensor([[1.0, 2.0]], stop_gradient=False)
    (slope,) = dy2st.grad(x.flatten() ** 3, x, create_graph=True)
    assert dy2st.grad(slope, x)[0].tolist() == [[6, 12]]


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


def test_logarithms_of_whole_powers_are_whole():
    assert (2 ** dy2st.arange(60)).log2().tolist() == list(range(60))
    assert (10 ** dy2st.arange(10)).log10().tolist() == list(range(10))


@pytest.mark.parametrize("name", ["asinh", "acosh", "atanh", "lgamma"])
def test_composite_functions_are_precise_over_their_range(name):
    points = {
        "acosh": [1, 1 + 1e-9, 1e200],
        "atanh": [1e-12, -0.999999],
        "lgamma": [1e-9, -7.5, 1e9],
    }
    values = points.get(name, [0, 1e-12, -3, -1e200])
    found = getattr(dy2st, name)(to_tensor(values, "float64")).tolist()
    assert found == pytest.approx([getattr(math, name)(x) for x in values], rel=1e-12, abs=0)


def test_sigmoid_is_flat_far_from_zero():
    x = to_tensor([-200.0, 200.0], stop_gradient=False)
    x.sigmoid().backward()
    assert (x.sigmoid().tolist(), x.grad.tolist()) == ([0, 1], [0, 0])


MISUSES = {
    "x + dy2st.ones([2])": (ValueError, "[2, 3] and [2]"),
    "x @ x": (ValueError, "[2, 3] and [2, 3]"),
    "x.reshape([4, -1])": (ValueError, "[2, 3] to [4, -1]"),
    "x.sum(2)": (ValueError, "axis 2 is out of range for the shape [2, 3]"),
    "x.split(2, 1)": (ValueError, "[2, 3] into 2 equal pieces"),
    "dy2st.stack([x, x.T])": (ValueError, "[2, 3], [3, 2]"),
    "dy2st.einsum('ij,jk', x, x)": (ValueError, "[2, 3] and [2, 3] disagree on 'j'"),
    "x[:0].max()": (ValueError, "[0, 3]"),
    "x.max(dim=1)": (TypeError, "'dim'"),
    "x.topk(4)": (ValueError, "[2, 3]"),
    "x[0, 3]": (IndexError, "index 3 is out of range for axis 1 of [2, 3]"),
    "x[x[0] > 0]": (IndexError, "mask of shape [3]"),
    "x[x.long() * 5]": (IndexError, "index 5 is out of range"),
    "x.take_along_axis(x.long() * -4, 1)": (IndexError, "index -4 is out of range"),
    "x[x]": (IndexError, "not float32"),
    "x.long() // (x - x).long()": (ZeroDivisionError, "by zero"),
    "dy2st.linalg.inv(x.T @ x)": (ValueError, "Singular"),
    "x.astype(dy2st.bfloat16)": (NotImplementedError, "bfloat16 is not supported"),
    "dy2st.to_tensor(1j)": (NotImplementedError, "complex128 is not supported"),
    "dy2st.amp.auto_cast()": (NotImplementedError, "auto_cast is not supported"),
    "x.to('xpu:0')": (ValueError, "'xpu:0' is not supported"),
    "dy2st.set_device('npu')": (ValueError, "'npu' is not supported"),
    "dy2st.zeros([1], layout=1)": (TypeError, "'layout'"),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("expression", MISUSES)
def test_misuse_raises_alike_in_both_modes(expression, compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    path, scope = tmp_path / "misuse.py", {"dy2st": dy2st, "__name__": "misuse"}
    path.write_text(f"def attempt(x):\n    return {expression}\n")
    exec(compile(path.read_text(), str(path), "exec"), scope)
    kind, message = MISUSES[expression]
    with pytest.raises(kind, match=re.escape(message)):
        (dy2st.to_static(scope["attempt"]) if compiled else scope["attempt"])(dy2st.ones([2, 3]))


def test_numpy_sees_a_tensor_without_a_copy_and_cannot_change_it():
    x = to_tensor([1.0, 2.0])
    seen = np.asarray(x)
    assert seen.ctypes.data == x.data_ptr() and not seen.flags.writeable
    x.numpy()[0] = np.array(x)[0] = 9
    x[1] = 5
    assert (x.tolist(), seen.tolist()) == ([1, 5], [1, 2])


def test_dlpack_shares_memory_in_both_directions():
    array = np.arange(6.0).reshape(2, 3).T
    x = dy2st.from_dlpack(array)
    copies = [x.clone(), to_tensor(x), copy.deepcopy(x), dy2st.from_dlpack(array, copy=True)]
    array[0, 0] = 7
    assert [float(t[0, 0]) for t in (x, *copies)] == [7, 0, 0, 0, 0]
    assert np.shares_memory(np.from_dlpack(x), array)
    zeros = dy2st.zeros([2, 2])
    assert dy2st.from_dlpack(dy2st.to_dlpack(zeros)).data_ptr() == zeros.data_ptr()


def test_numpy_arrays_are_operands_on_either_side():
    x, array = dy2st.ones([2]), np.array([1, 2], "float32")
    results = [array * x, x - array, dy2st.exp(array - array), array > x, array @ x]
    assert all(isinstance(result, dy2st.Tensor) for result in results)
    assert [result.tolist() for result in results] == [[1, 2], [0, -1], [1, 1], [False, True], 3]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(duplicate):
    original = dy2st.Parameter(to_tensor([1.0, 2.0]), name="w")
    original.note = ["kept"]
    twin, again = duplicate([original, original])
    (twin * twin).backward()
    twin.set_value([0.0, 0.0])
    assert (type(twin), twin.note, twin is again) == (dy2st.Parameter, ["kept"], True)
    assert re.fullmatch(r"w_deepcopy_\d+" if duplicate is copy.deepcopy else "w", twin.name)
    assert (twin.grad.tolist(), original.grad, original.tolist()) == ([2, 4], None, [1, 2])


def test_repr_shows_the_type_and_the_values():
    assert repr(dy2st.arange(4.0).reshape([2, 2])) == (
        "Tensor(shape=[2, 2], dtype=float32, place=Place(cpu), stop_gradient=True,\n"
        "       [[0., 1.],\n"
        "        [2., 3.]])"
    )


def test_eager_mode_needs_no_converter_and_loads_no_mpi_or_cupy():
    script = """
import sys
sys.modules["gast"] = sys.modules["astor"] = None
import dy2st
layer = dy2st.nn.Linear(2, 1)
layer(dy2st.ones([2])).backward()
dy2st.optimizer.SGD(parameters=layer.parameters()).step()
assert not {"mpi4py", "cupy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
