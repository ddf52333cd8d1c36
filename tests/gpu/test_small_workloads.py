"""The benchmarks and examples, made small, give on the GPU what they give eagerly on the CPU.

test_gpu_runtime.py has those of models.py whose waits it counts.
"""

from __future__ import annotations

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu_helpers import benchmark

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::dy2st.jit.FallbackWarning")]

SMALL = {"LAYERS": 1, "VOCAB": 64, "EXPERTS": 3, "NEW_TOKENS": 3, "RESNET_STRIDES": [2]}
# What is kept of a batch. Sizes that varied between batches still do.
CUTS = {
    "moe": lambda x, labels: (x[:24], labels[:24]),
    "ragged": lambda tokens, labels: (tokens[:2, ::8], labels[:2]),
    "sample": lambda *batch: batch,
    "beam": lambda *batch: batch,
    "nms": lambda boxes, scores: (boxes[:400], scores[:400]),
    "gnn": lambda x, edges, labels: (x[::50], edges[:, ::100] // 50, labels[::50]),
    "lstm": lambda tokens, tags: (tokens[:2, ::12], tags[:2, ::12]),
    "resnet": lambda x, labels: (x[:2, :, :16, :16], labels[:2]),
    "resnet-infer": lambda x: (x[:, :, :16, :16],),
    "attention": lambda x, target: (x[:, :20], target[:, :20]),
    "pinn": lambda x, t: (x[:260], t[:260]),
}


@pytest.mark.parametrize("name", benchmark("everyday").WORKLOADS)
def test_two_steps(name, cupy, monkeypatch):
    everyday, adapter = benchmark("everyday"), benchmark("with_paddle_api")
    for constant, value in SMALL.items():
        monkeypatch.setattr(everyday, constant, value)
    work = everyday.WORKLOADS[name]()
    work.batches = [[*map(np.ascontiguousarray, CUTS[name](*batch))] for batch in work.batches[:2]]

    expected = [*map(adapter.build("dy2st-eager", work, "cpu"), range(2))]
    found = [*map(adapter.build("dy2st", work, "gpu"), range(2))]

    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-3, 1e-5)


@pytest.mark.parametrize(("name", "tolerance"), [("mlp", 1e-4), ("gpt2", 2**-7)])
def test_two_steps_of_a_model(name, tolerance, cupy, monkeypatch):
    models, adapter = benchmark("models"), benchmark("with_paddle_api")
    for constant, value in {"LAYERS": 1, "WIDTH": 64, "TOKENS": 5, "VOCAB": 17}.items():
        monkeypatch.setattr(models, f"GPT2_{constant}", value)

    expected = [*map(adapter.build("dy2st-eager", models.workload(name), "cpu"), range(2))]
    found = [*map(adapter.build("dy2st", models.workload(name), "gpu"), range(2))]

    np.testing.assert_allclose(found, expected, tolerance)


@pytest.mark.parametrize(
    "job", ["neural_ode --steps 2", "mixture_of_experts --steps 2", "classify_digits --epochs 2"]
)
def test_an_example(job, cupy, monkeypatch, capsys):
    name, *options = job.split()
    if name == "classify_digits":
        from sklearn import datasets

        digits = datasets.load_digits()
        digits.update(images=digits.images[:40], target=digits.target[:40])
        monkeypatch.setattr(datasets, "load_digits", lambda: digits)

    def losses(device):
        script = str(Path(__file__).parents[2] / "examples" / f"{name}.py")
        monkeypatch.setattr(sys, "argv", [script, *options, "--device", device])
        runpy.run_path(script, run_name="__main__")
        return [*map(float, re.findall(r"loss ([\d.]+)", capsys.readouterr().out))]

    expected = losses("cpu")
    assert expected and losses("gpu") == pytest.approx(expected, rel=1e-3)
