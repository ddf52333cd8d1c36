"""The real GPU executor runs whole jobs over the emulator, and gives the CPU's numbers."""

from __future__ import annotations

import json
from pathlib import Path

import pytest
from gpu_helpers import NVRTC

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
SMALL = "--layers 2 --width 16 --heads 2 --batch 2 --dropout 0.1".split()
STEPS = 4


@pytest.fixture(scope="module")
def train(launch, tmp_path_factory):
    def run(ranks, *options, env=None, steps=STEPS):
        metrics = tmp_path_factory.mktemp("gpt") / "metrics"
        options = (*SMALL, "--steps", steps, "--metrics", metrics, *options)
        done = launch(ranks, HERE / "short_gpt.py", *options, env=env, seconds=600)
        return [json.loads(line) for line in metrics.read_text().splitlines()], done.stdout

    return run


@pytest.fixture(scope="module")
def on_cpu(train):
    lines, sample = train(None)
    assert {line["blocks_run"] for line in lines} == {1, 2}, "both arms must be taken"
    return [{**line, "loss": pytest.approx(line["loss"], rel=1e-5)} for line in lines], sample


@pytest.mark.parametrize(
    ("ranks", "options"),
    [(None, ""), (None, "--eager"), (2, "--dp 2"), (2, "--tp 2"), (2, "--zero 3")],
)
def test_the_main_job_gives_the_losses_and_the_sample_of_the_cpu(
    ranks, options, train, on_cpu, emulated
):
    assert train(ranks, "--device", "gpu", *options.split(), env=emulated) == on_cpu


def test_a_checkpoint_of_the_gpu_resumes_there(train, on_cpu, emulated, tmp_path):
    options = "--device", "gpu", "--checkpoint", tmp_path
    first, _ = train(None, *options, env=emulated, steps=2)
    rest, _ = train(None, *options, env=emulated)
    assert first + rest == on_cpu[0]


def test_the_step_and_the_sampler_compile_for_sm_90(train, launch, emulated, real_cupy, tmp_path):
    train(None, "--device", "gpu", env={**emulated, "KEEP_CUDA_SOURCES": str(tmp_path)}, steps=1)
    sources = list(tmp_path.glob("*.cu"))
    assert len(sources) >= 2
    launch(None, NVRTC, "sm_90", *sources, seconds=600)


@pytest.mark.parametrize(("ranks", "options"), [(1, []), (4, ["--dp", "2", "--tp", "2"])])
def test_the_step_compiles_for_sm_90_at_full_size(ranks, options, launch, real_cupy, tmp_path):
    job = HERE.parents[1] / "examples" / "train_gpt.py", *options
    done = launch(None, "-m", "dy2st", "explain", "--ranks", ranks, "--stage", "cuda", *job)
    assert "DY_KERNEL scatter_" in done.stdout
    (tmp_path / "step.cu").write_text(done.stdout)
    launch(None, NVRTC, "sm_90", tmp_path / "step.cu", seconds=600)


def test_collectives_are_staged_unless_device_pointers_are_asked_for(launch, emulated):
    launch(2, HERE / "job_collectives.py", env=emulated)
