"""Every benchmark and example, at its real size, lowers for the GPU and compiles for sm_90.

Lowering chooses by size, so a small model says little about a large one. NVRTC optimises
little here, which is four times quicker; the other files compile each kind of kernel in full.
"""

from __future__ import annotations

import re
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from gpu_helpers import NVRTC, benchmark, op, stage

from dy2st_core.codegen import cuda
from dy2st_core.codegen.lower import program as lowering

ROOT = Path(__file__).parents[2]
with (
    mock.patch.object(sys, "dont_write_bytecode", sys.dont_write_bytecode),  # run.py sets it
    mock.patch.object(sys, "path", [str(ROOT / "benchmarks"), *sys.path]),
):  # By its path, since the conformance cases have a module of the same name.
    BENCHMARKS = runpy.run_path(str(ROOT / "benchmarks" / "run.py"))
EVERYDAY = benchmark("everyday").WORKLOADS
# `explain` stops at a script's first compiled call. These are the examples' later ones.
LATER_CALLS = {
    "classify_digits": "to_static(Classifier().eval())(ones([1, 8, 8]))",
    "train_gpt": "to_static(generate)(GPT(4, 64, 4, 0).eval(), ones([CONTEXT], 'int64'))",
}


def case(ranks, script, *options):
    label = " ".join([Path(script).name, *options])
    marks = [pytest.mark.download] if re.search("[_l]gpt2|llama", label) else []
    return pytest.param(ranks, [ROOT / script, *options], id=label, marks=marks)


@pytest.fixture
def compile_first_call(launch, real_cupy, tmp_path):
    def run(ranks, *job):
        options = "--ranks", ranks, "--stage", "cuda"
        source = launch(None, "-m", "dy2st", "explain", *options, *job, seconds=600).stdout
        assert "\nDY_KERNEL " in source
        (tmp_path / "kernels.cu").write_text(source)
        launch(None, NVRTC, "--Ofast-compile=max", "sm_90", tmp_path / "kernels.cu", seconds=600)
        return source

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "job"),
    [
        *(case(1, script) for script in sorted(ROOT.glob("examples/*.py"))),
        case(
            4, "examples/train_gpt.py", "--dp", "2", "--tp", "2", "--zero", "3", "--dropout", ".1"
        ),
        *(
            case(2 if name in BENCHMARKS["SPLIT"] else 1, "tests/gpu/first_step.py", name)
            for names in (*map(BENCHMARKS.get, ("WORKLOADS", "LARGE", "EXAMPLES")), EVERYDAY)
            for name in names
        ),
    ],
)
def test_the_first_compiled_call(ranks, job, compile_first_call, monkeypatch):
    if "distilgpt2" in job:
        monkeypatch.setenv("BENCH_GPT2", "distilbert/distilgpt2")
    source = compile_first_call(ranks, *job)
    if job[0].name == "train_gpt.py":
        assert "scatter_runs" in source


@pytest.mark.slow
@pytest.mark.parametrize("example", LATER_CALLS)
def test_a_later_compiled_call(example, compile_first_call, tmp_path):
    (tmp_path / "later.py").write_text(
        f"import sys\nsys.path.append({str(ROOT / 'examples')!r})\nfrom {example} import *\n"
        f"from dy2st import no_grad, ones, to_static\nwith no_grad(): {LATER_CALLS[example]}"
    )
    compile_first_call(1, tmp_path / "later.py")


def test_a_step_that_only_the_cpu_has_cannot_enter_a_plan(monkeypatch):
    def product(x, y):
        return op("matmul", x, y, transpose_x=True, transpose_y=False, sum_batch=True)

    program = stage(product, *[np.ones([16, 64, 256], "float32")] * 2)
    assert "Product" in [type(step).__name__ for step in cuda.generate(program, 2).steps]

    monkeypatch.setattr(cuda, "CudaLowering", lowering.Lowering)
    with pytest.raises(TypeError, match="gave a Pack, which it lacks"):
        cuda.generate(program, 2)
