"""Long programs and long loops stage once, and run in bounded memory."""

import runpy

import pytest
from against_eager import BACKENDS, approximately, observe

import dy2st


def define(source, folder):
    (folder / "model.py").write_text(source)
    return runpy.run_path(str(folder / "model.py"))["f"]


@pytest.mark.parametrize(
    "body",
    [
        "".join(
            f"    if x.sum() > {i % 7 - 3}.3:\n        x = x * 0.99 - 0.1\n" for i in range(200)
        ),
        "".join(f"    if x.sum() < {i}.3:\n        return x * {i}\n" for i in range(200)),
        "    if x.sum() < 0:\n        y = x\n"
        + "".join(f"    elif x.sum() < {i}.3:\n        y = x * {i}\n" for i in range(100))
        + "    else:\n        y = -x\n    x = y\n",
        "    n = (x[0] > 0).astype('int64') + 1\n    count = 0\n"
        + "".join("    " * depth + "for _ in range(n):\n" for depth in range(1, 6))
        + "    " * 6
        + "x, count = x * 0.99, count + 1\n    x = x + count\n",
    ],
    ids=["200 ifs", "200 guard clauses", "100 elifs", "loops 5 deep"],
)
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_large_program_stages_once(body, backend, tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    function = define(f"def f(x):\n{body}    return x\n", tmp_path)
    compiled = dy2st.to_static(function)
    inputs = [[value, 0.5 * value] for value in (-1.0, 5.0, 50.0, 500.0)]

    assert observe(compiled, inputs) == approximately(observe(function, inputs), rel=1e-4)
    assert compiled.get_traced_count() == 1


@pytest.mark.slow
def test_a_python_loop_that_unrolls_too_far_says_how_to_make_it_a_tensor_loop():
    @dy2st.to_static
    def f(x):
        for _ in range(10**9):
            x = x * 0.5 + 1
        return x

    with pytest.raises(dy2st.jit.StagingError, match=r"(?s)for _ in range\(10\*\*9\)") as caught:
        f(dy2st.to_tensor(1.0))

    assert "to_tensor" in str(caught.value)


def test_a_long_differentiated_loop_needs_memory_in_proportion_to_its_trips(launch, tmp_path):
    (tmp_path / "job.py").write_text(
        """
import resource
import dy2st

@dy2st.to_static
def f(x, n):
    y = x
    for _ in range(n):
        y = dy2st.sin(y) * 1e-5 + y
    return y

def peak_after(trips):
    x = dy2st.to_tensor([0.0] * 16, dtype="float64", stop_gradient=False)
    f(x, dy2st.to_tensor(trips)).sum().backward()
    assert abs(float(x.grad[0]) - (1 + 1e-5) ** trips) < 1e-9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

start = peak_after(10)
print((peak_after(100_000) - start) / 100_000)
"""
    )

    bytes_per_trip = float(launch(None, tmp_path / "job.py").stdout)

    assert bytes_per_trip < 2000  # one residual of 128 bytes, and its bookkeeping
