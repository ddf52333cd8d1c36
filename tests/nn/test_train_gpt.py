"""The main job, run as a user runs it."""

import codecs
import collections
import json
import os
import random
import re
import runpy
import subprocess
import sys
import time
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "train_gpt.py"
SMALL = ["--layers", 3, "--width", 16, "--heads", 2, "--batch", 4, "--steps", 20, "--dropout", 0.1]
INTERPRETED = {"DY2ST_BACKEND": "interpreter"}


def read_metrics(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def train(launch, tmp_path):
    def run(ranks, *options, **settings):
        launch(ranks, SCRIPT, "--metrics", "metrics.jsonl", *options, cwd=tmp_path, **settings)
        return read_metrics(tmp_path / "metrics.jsonl")

    return run


@pytest.fixture(scope="module")
def reference(launch, tmp_path_factory):
    """The metrics of one eager process."""
    path = tmp_path_factory.mktemp("reference") / "metrics.jsonl"
    job = launch(None, SCRIPT, *SMALL, "--eager", "--metrics", path)
    # There is no terminal, so no progress bar.
    assert re.fullmatch(r"step 20: loss [\d.]+, [\d,]+ tokens/s\n", job.stderr)
    return read_metrics(path)


def assert_same_run(found, expected):
    assert [line["step"] for line in found] == [line["step"] for line in expected]
    assert [line["blocks_run"] for line in found] == [line["blocks_run"] for line in expected]
    losses = [line["loss"] for line in expected]
    assert [line["loss"] for line in found] == pytest.approx(losses, rel=1e-3)


@pytest.mark.slow
def test_mixed_precision_follows_float32_and_resumes_with_its_scale(train, reference, tmp_path):
    options = (*SMALL, "--amp", "float16", "--zero", 2, "--checkpoint", "saved")
    train(2, *options, "--steps", 10, env=INTERPRETED)
    losses = [line["loss"] for line in train(2, *options, env=INTERPRETED)]
    expected = [line["loss"] for line in reference]
    assert losses != expected and losses == pytest.approx(expected, rel=0.03)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("ranks", "options"),
    [
        (2, "--tp 2"),
        slow(None, ""),
        slow(2, "--dp 2"),
        slow(4, "--dp 2 --tp 2"),
        slow(2, "--tp 2 --eager"),
        pytest.param(2, "--zero 1", marks=pytest.mark.wide),
        pytest.param(2, "--zero 2", marks=pytest.mark.wide),
        slow(2, "--zero 3"),
        slow(2, "--tp 2 --recompute"),
    ],
)
def test_every_mesh_gives_the_losses_of_one_eager_process(train, reference, ranks, options):
    assert_same_run(train(ranks, *SMALL, *options.split()), reference)


@pytest.mark.slow
def test_the_defaults_learn_and_the_gates_keep_going_both_ways(launch, tmp_path):
    job = launch(2, SCRIPT, "--metrics", "metrics.jsonl", cwd=tmp_path, seconds=300)
    lines = read_metrics(tmp_path / "metrics.jsonl")

    assert lines[-1]["loss"] < 0.7 * lines[0]["loss"]
    counts = collections.Counter(line["blocks_run"] for line in lines[-len(lines) // 4 :])
    assert min(counts) >= 1
    assert max(counts.values()) < 0.8 * counts.total()
    assert "tokens/s" in job.stderr
    assert job.stdout.count("Sample:") == 1


@pytest.mark.slow
def test_a_killed_run_resumes_on_another_mesh(train, reference, tmp_path):
    options = [*SMALL, "--checkpoint", "saved", "--save-every", 1]
    command = [sys.executable, SCRIPT, "--metrics", "metrics.jsonl", *options]
    metrics, moments = tmp_path / "metrics.jsonl", random.Random(0)
    metrics.touch()
    for lines in (3, 9):
        settings = {"cwd": tmp_path, "env": os.environ | INTERPRETED, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(list(map(str, command)), **settings) as job:
            deadline = time.monotonic() + 120
            while metrics.read_text().count("\n") < lines and time.monotonic() < deadline:
                assert job.poll() is None
                time.sleep(0.002)
            time.sleep(moments.uniform(0, 0.02))
            job.kill()
    assert len(read_metrics(metrics)) < len(reference)

    lines = train(2, *options, "--zero", 3, env=INTERPRETED)

    assert len(lines) <= len(reference) + 2  # each kill repeats one step at most
    assert_same_run(list({line["step"]: line for line in lines}.values()), reference)
    assert train(None, *options, "--eager") == lines


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dp 2 --tp 2", "needs 4 ranks, but the job has 1"),
        ("--data absent.txt", "absent.txt: No such file"),
        ("--data short.txt", "holds 5 bytes"),
        ("--data latin.txt", "latin.txt is not text in UTF-8 or UTF-16"),
        ("--heads 5", "does not divide"),
    ],
)
def test_bad_options_get_one_clear_line(options, message, tmp_path, monkeypatch):
    (tmp_path / "short.txt").write_text("short")
    (tmp_path / "latin.txt").write_text("Grüße, world\n" * 9, "latin-1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), *options.split()])

    with pytest.raises(SystemExit, match=message):
        runpy.run_path(str(SCRIPT), run_name="__main__")


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (b"", "utf-16-le"),
    ],
)
def test_text_saved_on_windows_reads_the_same(mark, encoding, tmp_path):
    text = "Grüße, world\n" * 9
    (tmp_path / "text").write_bytes(mark + text.replace("\n", "\r\n").encode(encoding))

    assert runpy.run_path(str(SCRIPT))["read_text"](tmp_path / "text").tobytes() == text.encode()
