"""Tensors meet the arrays of other libraries, and share memory only where promised."""

import copy

import numpy as np

import dy2st
from dy2st import to_tensor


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
