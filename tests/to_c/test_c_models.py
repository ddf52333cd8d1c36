"""Whole models as C: against eager, on another CPU, under the sanitizers, and as libraries."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from built import STRICT, Built, make

import dy2st
import dy2st.nn.functional as F
from dy2st import fft, linalg, nn
from dy2st.static import InputSpec
from dy2st_core.codegen import tuning

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
QUICK = "CFLAGS=-O0 -Werror"
numbers = np.random.default_rng(0)


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def exported(folder, function, specs, *settings, launcher=(), **options):
    specs = [spec if isinstance(spec, InputSpec) else InputSpec(spec) for spec in specs]
    dy2st.standalone.export(function, folder, specs, threads=[2], **options)
    return Built(folder, *settings or [QUICK], "run", launcher=launcher)


def test_nms_on_its_example_and_on_other_sizes(module, tmp_path):
    work = module("everyday").make_nms()
    function = module("with_paddle_api").eager_step(dy2st, work)[0]
    program = exported(tmp_path, function, [[None, 4], [None, 20]], example=work.batches[0])

    for anchors, (boxes, scores) in zip((8400, 3000, 500, 61), work.batches, strict=True):
        program.check(function, boxes[:anchors], scores[:anchors])
    assert "cannot join an empty list" in program.failure(boxes, scores * 0)


def test_beam(module, tmp_path):
    work = module("everyday").make_beam()
    function, specs, _ = module("with_paddle_api").eager_step(dy2st, work)
    program = exported(tmp_path, function, specs)

    for batch in work.batches[1:]:
        program.check(function, *batch)


def test_resnet_infer(module, tmp_path):
    everyday = module("everyday")
    work = module("workload").Workload(everyday.resnet_logits)
    everyday.add_resnet(work, 16, 10)
    work.batches = [(work.normal(1, 3, 64, 64),), (work.normal(2, 3, 45, 70),)]
    function, specs, _ = module("with_paddle_api").eager_step(dy2st, work)
    program = exported(tmp_path, function, specs)

    for batch in (*work.batches, [work.normal(3, 3, 7, 9)]):
        program.check(function, *batch, tolerance=1e-4)


@pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs a cross compiler and qemu",
)
def test_the_early_exit_classifier_on_arm(module, tmp_path):
    dy2st.seed(0)
    net = module("classify_digits").Classifier().eval()
    settings = "CC=aarch64-linux-gnu-gcc", "LDFLAGS=-static", QUICK
    program = exported(tmp_path, net, [[1, None, None]], *settings, launcher=["qemu-aarch64"])

    exits = set()
    for height, width, scale in (8, 8, 1), (8, 8, 300), (9, 8, 1), (9, 9, 300):
        image = numbers.normal(size=(1, height, width)).astype("float32") * scale
        program.check(net, image)
        exits.add(bool(net(dy2st.to_tensor(image))[1]))
    assert exits == {False, True}


def test_llama_in_bfloat16_draws_eagers_tokens(module, tmp_path):
    example = module("generate_llama")
    config = {"hidden_size": 16, "vocab_size": 40, "num_hidden_layers": 1, "head_dim": 4}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24}
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 100.0, "eos_token_id": [3]}
    dy2st.seed(1)
    model = example.Llama(config).to(dtype="bfloat16")
    reply = example.generator_of(model, 8).compiled.dygraph_function
    example.export(model, 8, tmp_path)
    program = Built(tmp_path, QUICK, "run")

    for seed, length, temperature in (0, 1, 0), (-5, 9, 0.8), (2**40, 3, 2):
        prompt, *settings = np.arange(4, 4 + length), np.int64(8), *np.float32([temperature, 0.9])
        dy2st.seed(seed)
        wanted = reply(dy2st.to_tensor(prompt), length, *map(dy2st.to_tensor, settings))
        assert wanted and program(prompt, *settings, options=["--seed", seed])[0].tolist() == wanted


def test_linear_algebra_and_transforms(tmp_path):
    def function(a, x):
        positive, z = a @ a.mT + dy2st.eye(a.shape[-1]), dy2st.complex(x, x.flip(0))
        factors = linalg.cholesky(positive), linalg.qr(x), linalg.qr(z), linalg.lu(x)
        solved = linalg.inv(a), linalg.triangular_solve(a, a), linalg.det(a), linalg.slogdet(a)
        values = linalg.eigvalsh(positive), linalg.svdvals(x), linalg.svdvals(z)
        spectra = fft.rfft2(x), fft.ifft(z, norm="ortho"), fft.irfft(z, x.shape[0] + 3)
        return factors, solved, values, spectra

    specs = InputSpec([2, None, None], "float64"), InputSpec([None, None], "float64")
    program = exported(tmp_path, function, specs)

    for n, rows, columns in (1, 1, 1), (4, 12, 5), (9, 7, 134), (3, 67, 2):
        a, x = numbers.normal(size=(2, n, n)), numbers.normal(size=(rows, columns))
        program.check(function, a, x, tolerance=1e-9)
    assert "LinAlgError: Singular matrix" in program.failure(a * 0, x)


def training():
    dy2st.seed(0)
    # A bias before a norm has only rounding for a gradient, which Adam would magnify.
    first = nn.Linear(3, 8, bias_attr=False)
    model = nn.Sequential(first, nn.BatchNorm1D(8), nn.Dropout(), nn.Linear(8, 2))
    optimizer = dy2st.optimizer.AdamW(0.05, epsilon=1e-3, parameters=model.parameters())

    def step(x, labels):
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return model, step, [InputSpec([None, 3]), InputSpec([None], "int64")]


def test_a_training_step_goes_on_from_run_to_run_and_its_weights_come_back(tmp_path):
    model, step, specs = training()
    program = exported(tmp_path, step, specs, f"CFLAGS={STRICT} -O0")
    in_place = ["--save-weights", tmp_path / "weights.safetensors"]

    for rows in (5, 2, 30):
        batch = numbers.normal(size=(rows, 3)).astype("float32"), numbers.integers(2, size=rows)
        program.check(step, *batch, options=in_place)

    trained = dy2st.load(tmp_path / "weights.safetensors")
    for name, value in model.state_dict().items():
        np.testing.assert_allclose(trained[name], value, atol=1e-4, err_msg=name)


class Settle(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(64, 64, bias_attr=False)

    def forward(self, x, count):
        for _ in range(count):
            x = self.inner(x).tanh()
        return x


def test_two_models_link_together_and_instances_run_in_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "WORK_BETWEEN_POLLS", 1000)
    settling = Settle(), [InputSpec([None, 64]), InputSpec([], "int64")]
    flags = "-O0", "-fsanitize=thread", "-Werror"
    for name, (function, specs) in {"settle": settling, "step": training()[1:]}.items():
        dy2st.standalone.export(function, tmp_path / name, specs, name=name, threads=[2])
        make(tmp_path / name, f"CFLAGS={' '.join(flags)}", f"lib{name}.a")
    shutil.copy(Path(__file__).with_name("two_models.c"), tmp_path)
    objects = sorted(tmp_path.rglob("*.o"))  # all of them, so that no name can be in both
    command = ["cc", *flags, "two_models.c", *objects, "-lm", "-pthread"]
    subprocess.run(command, cwd=tmp_path, check=True)

    done = subprocess.run(["./a.out"], cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    before, after = tmp_path / "step" / "weights.safetensors", tmp_path / "unchanged.safetensors"
    assert before.read_bytes() == after.read_bytes()


def test_the_commands_of_the_manual_work(tmp_path):
    page = (ROOT / "docs" / "deploying.md").read_text("utf-8")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    code = {kind: "\n".join(text for of, text in blocks if of == kind) for kind, _ in blocks}
    (tmp_path / "page.py").write_text(code["python"])
    (tmp_path / "main.c").write_text(code["c"])
    script = f'dy2st() {{ "$PYTHON" -m dy2st "$@"; }}\n"$PYTHON" page.py\n{code["sh"]}'
    settings = {**os.environ, "PYTHON": sys.executable, "CFLAGS": "-O0"}

    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=settings, capture_output=True, text=True
    )

    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert re.search(r"^\d values$", done.stdout, re.MULTILINE)
    found = np.load(tmp_path / "out" / "0.npy"), np.load(tmp_path / "out" / "1.npy")
    assert found[0].max(initial=0) <= 1 and found[1] > 0
    assert (tmp_path / "refine" / "libmodel.so").exists()
