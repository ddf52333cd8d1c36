"""A wrong call raises the same clear error eagerly and compiled."""

import re

import pytest

import dy2st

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
    "x.astype('uint32')": (NotImplementedError, "uint32 is not supported"),
    "(x * 1j).max()": (NotImplementedError, "max does not support complex64"),
    "dy2st.amp.auto_cast(dtype='float32')": (ValueError, "'float16' or 'bfloat16'"),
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
