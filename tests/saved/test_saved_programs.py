"""`jit.load` gives what was saved, or a clear error."""

import json
import random
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
from saved_models import SPEC, Deep, sample

import dy2st
from dy2st import nn

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path):
    for suffix in (".json", ".safetensors"):
        shutil.copy(HERE / f"version_1{suffix}", tmp_path / f"model{suffix}")
    return tmp_path / "model"


def assert_same_call(loaded, model, *call):
    got, want = loaded(*sample(*call)), model(*sample(*call))
    np.testing.assert_allclose(got[0], want[0], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(got[1]["trail"], want[1]["trail"], rtol=1e-4, atol=1e-5)
    assert got[1]["steps"] == want[1]["steps"]
    assert (got[1]["peak"] is None) == (want[1]["peak"] is None)


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_version_opens_with_its_control_flow_and_free_batch_size(version):
    loaded, model = dy2st.jit.load(HERE / f"version_{version}"), Deep().eval()

    with dy2st.no_grad():
        for call in [(3, 2), (3, 0), (5, 4, 1)]:
            assert_same_call(loaded, model, *call)
    assert list(loaded.state_dict()) == list(model.state_dict())
    assert float(loaded.calls) == 3
    assert loaded.tied.weight is loaded.inner.weight


def test_a_loaded_layer_trains_as_the_original_does(tmp_path):
    model = Deep()
    dy2st.jit.save(model, tmp_path / "new folder" / "model", SPEC)
    loaded = dy2st.jit.load(tmp_path / "new folder" / "model").train()

    def train(net, wrap):
        optimizer = dy2st.optimizer.SGD(0.1, parameters=net.parameters())

        def step(x, depth):
            loss = net(x, depth)[0].square().mean()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        steps = [step, wrap(step), step]
        return [float(run(*sample(3, depth, depth))) for depth, run in enumerate(steps, 1)]

    assert model.training
    np.testing.assert_allclose(train(loaded, dy2st.to_static), train(model, lambda f: f), rtol=1e-4)
    for name, tensor in model.state_dict().items():
        np.testing.assert_allclose(loaded.state_dict()[name], tensor, rtol=1e-3, atol=1e-5)


def test_it_runs_on_generated_code_without_gast_or_the_source(stored, tmp_path, launch):
    script = f"""
import sys
sys.modules["gast"] = sys.modules["astor"] = None
import dy2st
print(dy2st.jit.load({str(stored)!r})(dy2st.ones([2, 4]), dy2st.to_tensor(2))[0].sum().item())
"""
    cache = tmp_path / "kernels"
    done = launch(None, "-c", script, cwd=tmp_path, env={"DY2ST_CACHE_DIR": str(cache)})

    want = Deep().eval()(dy2st.ones([2, 4]), dy2st.to_tensor(2))[0].sum()
    assert float(done.stdout) == pytest.approx(float(want), rel=1e-4)
    assert list(cache.rglob("*.so"))


def test_a_function_is_saved_for_its_last_call_with_its_dropout_and_pylayer(tmp_path):
    scale = dy2st.to_tensor([2.0, 3.0])

    class Reversed(dy2st.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            return -grad

    @dy2st.to_static
    def noisy(x, rate):
        return nn.functional.dropout(Reversed.apply(x) * scale, rate)

    def observe(function, *rest):
        dy2st.seed(1)
        x = dy2st.to_tensor(np.ones([8, 2], "float32"), stop_gradient=False)
        y = function(x, *rest)
        y.sum().backward()
        return y.tolist(), x.grad.tolist()

    want = observe(noisy, 0.5)
    dy2st.jit.save(noisy, tmp_path / "f")
    loaded = dy2st.jit.load(tmp_path / "f")

    assert observe(loaded) == observe(loaded, 0.5) == want
    with pytest.raises(ValueError, match="saved for the arguments"):
        observe(loaded, 0.25)


def test_bad_calls_and_failed_asserts_are_clear(stored):
    loaded = dy2st.jit.load(stored)

    with pytest.raises(ValueError, match=r"takes \(float32\[\?, 4\], int64\[\]\)"):
        loaded(dy2st.ones([2, 3]), dy2st.to_tensor(1))
    with pytest.raises(AssertionError, match="too deep"):
        loaded(*sample(2, 20))
    assert float(loaded.calls) == 0


def test_what_cannot_be_stored_is_refused_and_the_old_files_stay(stored):
    before = {path: path.read_bytes() for path in stored.parent.iterdir()}
    log = []

    def hooked(x):
        y = x * 2
        y.register_hook(lambda grad: -grad)
        return y

    def remembers(x):
        log.append(x)
        return log[0]

    for function, message in [(hooked, "A hook"), (remembers, "`log`.*Python state")]:
        with pytest.raises(dy2st.StagingError, match=message):
            dy2st.jit.save(function, stored, [SPEC[0]])
    with pytest.raises(ValueError, match="needs input_spec"):
        dy2st.jit.save(Deep(), stored)
    assert {path: path.read_bytes() for path in stored.parent.iterdir()} == before


def rewrite(path, edit):
    """Edit the JSON as a forger would, with a checksum to match."""
    document = json.loads(path.read_text())
    edit(document)
    contents = {k: v for k, v in document.items() if k not in ("format", "version", "checksum")}
    text = json.dumps(contents, sort_keys=True, separators=(",", ":"))
    path.write_text(json.dumps({**document, "checksum": zlib.crc32(text.encode())}))


def test_a_newer_format_and_missing_weights_are_named(stored):
    stored.with_suffix(".safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        dy2st.jit.load(stored)
    rewrite(stored.with_suffix(".json"), lambda document: document.update(version=4))
    with pytest.raises(ValueError, match=r"model\.json.*version 4.*Upgrade"):
        dy2st.jit.load(stored)


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
def test_truncations_and_flipped_bytes_are_errors_that_name_the_file(stored, suffix):
    path, rng = stored.with_suffix(suffix), random.Random(0)
    whole = path.read_bytes()
    for trial in range(60):
        at = rng.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        path.write_bytes(flipped if trial % 2 else whole[:at])
        with pytest.raises(ValueError, match=f"Cannot load .*model{suffix}"):
            dy2st.jit.load(stored)


def spots(node):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        yield node, key
        if isinstance(child, (dict, list)):
            yield from spots(child)


INJECTED = "0); system(0); /*"


@pytest.mark.parametrize(
    "trials", [40, pytest.param(600, marks=pytest.mark.wide)], ids=["few", "many"]
)
def test_edited_json_is_refused_or_is_a_valid_program(stored, trials, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    path, rng, refused = stored.with_suffix(".json"), random.Random(trials), 0
    whole = path.read_text()
    values = [None, True, -1, 0, 1, 7, 2**70, 1.5, INJECTED, "all_reduce", [], [[]], {}, [9, 9]]

    def edit(document):
        holder, key = rng.choice(list(spots(document)))
        holder[key] = rng.choice(values)

    for _ in range(trials):
        path.write_text(whole)
        rewrite(path, edit)
        try:
            loaded = dy2st.jit.load(stored)
        except ValueError as error:
            assert str(error).startswith("Cannot load")
            refused += 1
        else:
            assert isinstance(loaded, nn.Layer)
    assert refused > trials / 2


@pytest.mark.slow
def test_text_from_a_file_never_reaches_generated_code(stored, tmp_path, launch):
    def edit(document):
        for holder, key in list(spots(document)):
            if key == "at" and holder[key]:
                holder[key][0] = holder[key][2] = INJECTED
            elif key == "message":
                holder[key] = INJECTED

    rewrite(stored.with_suffix(".json"), edit)
    compiler = tmp_path / "cc"
    compiler.write_text(
        f'#!/bin/sh\nfor a; do case "$a" in *.c) cat "$a" >> {tmp_path}/seen;; esac; done\n'
        'case " $* " in *" - "*) tee -a ' + f'{tmp_path}/seen | cc "$@";; *) cc "$@";; esac\n'
    )
    compiler.chmod(0o755)
    script = (
        f"import dy2st; dy2st.jit.load({str(stored)!r})(dy2st.ones([2, 4]), dy2st.to_tensor(2))"
    )
    launch(None, "-c", script, env={"CC": str(compiler), "DY2ST_CACHE_DIR": str(tmp_path / "k")})

    seen = (tmp_path / "seen").read_text()
    assert "DY_KERNEL" in seen
    assert "system(0)" not in seen


SAVES_PAST_A_LIMIT = """
import resource, signal, sys
import dy2st
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
weight = dy2st.ones([int(sys.argv[2])])
def long(x):
    for _ in range(int(sys.argv[3])):
        x = x.sin() + weight.sum()
    return x
dy2st.jit.save(long, sys.argv[1], [dy2st.ones([])])
"""


@pytest.mark.parametrize(("elements", "ops"), [(9000, 1), (1, 200)], ids=["weights", "program"])
def test_running_out_of_room_leaves_the_previous_files(stored, launch, elements, ops):
    before = {path: path.read_bytes() for path in stored.parent.iterdir()}

    done = launch(None, "-c", SAVES_PAST_A_LIMIT, stored, elements, ops, check=False)

    assert "File too large" in done.stderr
    assert {path: path.read_bytes() for path in stored.parent.iterdir()} == before


SAVES_FOR_EVER = """
import itertools, sys
import dy2st
for count in itertools.count(1):
    weight = dy2st.full([50_000], float(count))
    dy2st.jit.save(lambda x: x * weight.mean() - count, sys.argv[1], [dy2st.ones([])])
    print(flush=True)
"""


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_a_matching_pair_of_files(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    script, rng = tmp_path / "saver.py", random.Random(0)
    script.write_text(SAVES_FOR_EVER)
    for _ in range(12):
        command = [sys.executable, script, tmp_path / "model"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as saver:
            assert saver.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
            saver.kill()
        assert float(dy2st.jit.load(tmp_path / "model")(dy2st.ones([]))) == 0


def test_a_layer_that_train_keeps_frozen_stays_frozen(tmp_path):
    class Backbone(dy2st.nn.Sequential):
        def train(self):
            super().train()
            self[0].eval()

    model, x = Backbone(dy2st.nn.BatchNorm1D(1)), dy2st.to_tensor([[1.0], [3.0]])
    model.train()
    dy2st.jit.save(model, tmp_path / "model", [x])
    loaded = dy2st.jit.load(tmp_path / "model")
    loaded.train()

    assert loaded(x).flatten().tolist() == pytest.approx(model(x).flatten().tolist())
    assert (model.training, model[0].training) == (True, False)


def test_a_dict_argument_is_saved_with_its_keys_in_their_own_order(tmp_path):
    def joined(parts):
        return dy2st.concat(list(parts.values()))

    parts = {"b": dy2st.zeros([2]), "a": dy2st.ones([2])}
    dy2st.jit.save(dy2st.to_static(joined), tmp_path / "joined", input_spec=[parts])

    assert dy2st.jit.load(tmp_path / "joined")(parts).tolist() == [0, 0, 1, 1]
