"""Whole jobs on the GPU executor, over the emulator or on a device, give the CPU's numbers."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

import pytest
from gpu_helpers import NVRTC

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
SMALL = "--layers 2 --width 16 --heads 2 --batch 2 --dropout 0.1".split()
STEPS = 4
ON_DEVICE = bool(os.environ.get("DEVICE"))


@pytest.fixture(scope="module")
def train(launch, tmp_path_factory):
    def run(ranks, *options, env=None, steps=STEPS, size=SMALL):
        metrics = tmp_path_factory.mktemp("gpt") / "metrics"
        options = (*size, "--steps", steps, "--metrics", metrics, *options)
        done = launch(ranks, HERE / "short_gpt.py", *options, env=env, seconds=600)
        return [json.loads(line) for line in metrics.read_text().splitlines()], done.stdout

    return run


@pytest.fixture(scope="module")
def on_cpu(train):
    lines, sample = train(None)
    assert {line["blocks_run"] for line in lines} == {1, 2}, "both arms must be taken"
    return roughly(lines, sample)


def roughly(lines, sample):
    return [{**line, "loss": pytest.approx(line["loss"], rel=1e-5)} for line in lines], sample


def test_the_main_job_at_its_default_size_gives_the_losses_of_the_cpu(train, with_gpu):
    expected = roughly(*train(None, size=()))
    assert train(None, "--device", "gpu", env=with_gpu, size=()) == expected


@pytest.mark.parametrize("options", [[], ["--eager"]], ids=["compiled", "eager"])
def test_the_main_job_gives_the_losses_and_the_sample_of_the_cpu(options, train, on_cpu, with_gpu):
    assert train(None, "--device", "gpu", *options, env=with_gpu) == on_cpu


def test_graphs_give_two_ranks_the_losses_and_the_sample_of_the_cpu(train, on_cpu, with_gpu):
    env = {**with_gpu, "DY2ST_CUDA_GRAPHS": "1", "PYTHONWARNINGS": "error:dy2st launches kernels"}
    assert train(2, "--device", "gpu", "--tp", "2", env=env) == on_cpu


@pytest.mark.parametrize("options", ["--dp 2", "--tp 2", "--zero 3"])
def test_two_ranks_give_the_losses_and_the_sample_of_the_cpu(options, train, on_cpu, with_gpu):
    assert train(2, "--device", "gpu", *options.split(), env=with_gpu) == on_cpu


@pytest.mark.skipif(not ON_DEVICE, reason="the emulator would take minutes")
@pytest.mark.parametrize(("example", "length"), [("neural_ode", 20), ("classify_digits", 2)])
def test_the_other_examples_learn_as_on_the_cpu(example, length, launch):
    def losses(device):
        job = HERE.parents[1] / "examples" / f"{example}.py", "--device", device
        option = "--steps" if example == "neural_ode" else "--epochs"
        printed = launch(None, *job, option, length, seconds=600).stdout
        return list(map(float, re.findall(r"loss ([\d.]+)", printed)))

    first, last = losses("cpu")
    assert losses("gpu") == pytest.approx([first, last], rel=0.05)


def test_float16_with_a_scaler_stays_near_the_float32_of_the_cpu(train, with_gpu):
    found, _ = train(None, "--device", "gpu", "--amp", "float16", env=with_gpu)
    expected, _ = train(None, "--eager")
    assert [line["loss"] for line in found] == pytest.approx(
        [x["loss"] for x in expected], rel=1e-2
    )


def test_a_checkpoint_of_the_gpu_resumes_there(train, on_cpu, with_gpu, tmp_path):
    options = "--device", "gpu", "--checkpoint", tmp_path
    first, _ = train(None, *options, env=with_gpu, steps=2)
    rest, _ = train(None, *options, env=with_gpu)
    assert first + rest == on_cpu[0]


def test_the_step_and_the_sampler_compile_for_sm_90(train, launch, with_gpu, real_cupy, tmp_path):
    train(None, "--device", "gpu", env={**with_gpu, "KEEP_CUDA_SOURCES": str(tmp_path)}, steps=1)
    sources = list(tmp_path.glob("*.cu"))
    assert len(sources) >= 2
    launch(None, NVRTC, "sm_90", *sources, seconds=600)


@pytest.mark.skipif(ON_DEVICE, reason="it counts the stand-in's events")
def test_collectives_are_staged_unless_device_pointers_are_asked_for(launch, with_gpu):
    launch(3, HERE / "job_collectives.py", env=with_gpu)


def test_two_ranks_share_their_builds_among_batches_of_any_size(launch, with_gpu):
    launch(2, HERE / "job_open_dims.py", env=with_gpu, seconds=600)
