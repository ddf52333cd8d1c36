"""A compiled function on a GPU can call NumPy."""

import numpy as np
import pytest

import dy2st


@pytest.mark.slow
@pytest.mark.filterwarnings("error::dy2st.jit.FallbackWarning")
def test_py_func_takes_and_gives_tensors_on_the_gpu(gpu):
    def ordered(x):
        return dy2st.static.py_func(np.sort, x * 2, dy2st.zeros_like(x)) + 1

    compiled = dy2st.to_static(ordered)
    for function, first in ((ordered, 3.0), (compiled, 4.0), (compiled, 5.0), (compiled, 6.0)):
        found = function(dy2st.to_tensor([first, 1.0], place="gpu"))
        assert found.is_cuda and found.tolist() == [3.0, 2 * first + 1]
