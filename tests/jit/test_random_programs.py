"""Random programs give the same values, gradients, state and output, eager or compiled.

For a longer search, set FUZZ_PROGRAMS to their number and FUZZ_SEED to any integer, and choose a
backend with `-k interpreter` or `-k native`.
"""

import contextlib
import io
import os
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, note, seed, settings
from hypothesis import strategies as st
from random_programs import PRELUDE, programs

import dy2st

CALLS = [
    ([0.9, 0.4, -0.2], [0.3, -0.7, 0.6], 2),
    ([-0.8, -0.5, 0.1], [0.2, 0.9, 0.5], 0),
    ([0.1, -0.9, 0.55], [-0.6, -0.35, -0.15], 3),
    ([0.5, 0.75, 0.3], [0.85, -0.1, 0.45], 1),
]


def observe(module, compile, whole_step):
    """Train on each of CALLS, compiling the program or the whole step, and list what is seen."""
    box = module["Box"]()
    optimizer = dy2st.optimizer.Momentum(0.05, 0.9, parameters=box.parameters())
    program = module["program"] if whole_step else compile(module["program"])

    def step(x, y, n):
        out, k = program(box, x, y, n)
        out = out * 1.0  # it may be a parameter itself, which the optimizer is about to change
        (out * y + x).sum().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)
        return out, k

    run = compile(step) if whole_step else step
    seen = {}
    for call, (x, y, n) in enumerate(CALLS):
        x, y = (dy2st.to_tensor(v, dtype="float64", stop_gradient=False) for v in (x, y))
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            out, k = run(x, y, dy2st.to_tensor(n))
        # The next call must not reach back into this one's graph.
        box.last, box.table["kept"] = box.last.detach(), box.table["kept"].detach()
        tensors = {"out": out, "x.grad": x.grad, "y.grad": y.grad, "last": box.last}
        tensors |= box.table | dict(box.state_dict())
        values = {name: tensor.numpy().copy() for name, tensor in tensors.items()}
        values |= {"k": int(k), "count": int(box.count)}
        values["printed"] = [int(word) for word in printed.getvalue().split()]
        seen |= {f"{name} after call {call}": value for name, value in values.items()}
    return seen


def check(source, whole_step):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(PRELUDE + source)
        module = runpy.run_path(str(path))
        expected = observe(module, lambda function: function, whole_step)
        got = observe(module, dy2st.jit.to_static, whole_step)
    for name, value in expected.items():
        assert np.shape(got[name]) == np.shape(value), name
        np.testing.assert_allclose(got[name], value, rtol=1e-7, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(("backend", "count"), [("interpreter", 30), ("native", 5)])
def test_random_programs_agree_with_eager(backend, count, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)

    @seed(int(os.environ.get("FUZZ_SEED", 0)))
    @settings(
        max_examples=int(os.environ.get("FUZZ_PROGRAMS", count)),
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(), st.booleans())
    def agrees(source, whole_step):
        note(source)
        check(source, whole_step)

    agrees()
