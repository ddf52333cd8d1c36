"""Random programs give the same values, gradients, state and output, eager or compiled.

`make fuzz` runs them on new seeds.
"""

import contextlib
import io
import runpy
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from random_programs import PRELUDE, program_for

import dy2st

CALLS = [
    ([0.9, 0.4, -0.2], [0.3, -0.7, 0.6], 2),
    ([-0.8, -0.5, 0.1], [0.2, 0.9, 0.5], 0),
    ([0.1, -0.9, 0.55], [-0.6, -0.35, -0.15], 3),
    ([0.5, 0.75, 0.3], [0.85, -0.1, 0.45], 1),
]
RATES = [0.25, 0.25, 0.0, 0.0]


def train(module, compile, whole_step):
    """Train on each of CALLS, compiling the program or the whole step, and list what is seen."""
    dy2st.seed(0)
    box = module["Box"]()
    optimizer = dy2st.optimizer.Momentum(0.05, 0.9, parameters=box.parameters(), weight_decay=0.1)
    program = module["program"] if whole_step else compile(module["program"])

    def step(x, y, n):
        out, k, other, marks = program(box, x, y, n)
        box.mask[0] = x[0].detach()  # hooks read these two
        box.gain = 0.75
        out = out * 1.0  # it may be a parameter itself, which the optimizer is about to change
        other = other * 1.0 if whole_step else other
        (out * y + x).sum().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return out, k, other, marks

    run = compile(step) if whole_step else step
    seen = {}
    for call, (x, y, n) in enumerate(CALLS):
        x, y = (dy2st.to_tensor(v, dtype="float64", stop_gradient=False) for v in (x, y))
        box.gain, box.rate = 1.0, RATES[call]
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            out, k, other, marks = run(x, y, dy2st.to_tensor(n))
        known = (x, box.w, box.v, box.last, box.table["kept"])
        values = {"k": int(k), "count": int(box.count), "is": [other is t for t in known]}
        values["stop_gradient"] = [t.stop_gradient for t in (out, other, box.last)]
        values["marks"] = [(len(key), mark, type(mark) is int) for key, mark in marks.items()]
        values["printed"] = [int(word) for word in printed.getvalue().split()]
        # The next call must not reach back into this one's graph.
        box.last, box.table["kept"] = box.last.detach(), box.table["kept"].detach()
        tensors = {"out": out, "other": other, "x.grad": x.grad, "y.grad": y.grad, "last": box.last}
        tensors |= box.table | dict(box.state_dict()) | {"draw": dy2st.rand([])}
        values |= {name: tensor.numpy().copy() for name, tensor in tensors.items()}
        seen |= {f"{name} after call {call}": value for name, value in values.items()}
    return seen


def check(seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(PRELUDE + program_for(seed))
        module = runpy.run_path(str(path))
        expected = train(module, lambda function: function, seed % 2)
        with warnings.catch_warnings(action="error", category=dy2st.jit.FallbackWarning):
            got = train(module, dy2st.jit.to_static, seed % 2)
    for name, value in expected.items():
        assert np.shape(got[name]) == np.shape(value), name
        np.testing.assert_allclose(got[name], value, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    ("backend", "seeds"), [("interpreter", range(30)), ("native", range(30, 35))]
)
def test_random_programs_agree_with_eager(backend, seeds, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    for seed in seeds:
        print("seed", seed)
        check(seed)
