"""`import paddle`, after `compat.install()` or under `dy2st run`."""

import importlib
import sys
import types

import numpy as np
import pytest

import dy2st
from dy2st.compat._table import MODULES

random = np.random.default_rng(0)


@pytest.fixture
def paddle(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    monkeypatch.setattr(sys, "path", [*sys.path])
    dy2st.compat.install()
    yield importlib.import_module("paddle")
    for name in [name for name in sys.modules if name.partition(".")[0] == "paddle"]:
        del sys.modules[name]


@pytest.mark.slow
def test_every_name_of_the_table_is_there(paddle):
    for path in MODULES:
        module = importlib.import_module(f"paddle.{path}".rstrip("."))
        assert all(hasattr(module, name) for name in module.__all__)

    from paddle.distributed.fleet.recompute.recompute import recompute
    from paddle.nn.layer.norm import LayerNorm

    assert LayerNorm is dy2st.nn.LayerNorm and vars(paddle.nn)["ReLU"] is dy2st.nn.ReLU
    assert paddle.distributed.fleet.recompute is recompute  # and not the module of that name


def test_a_missing_name_says_so_however_it_is_reached(paddle):
    lacks = "dy2st stands in for Paddle here, and does not have `paddle"
    with pytest.raises(AttributeError, match=lacks + ".nn.Nothing`"):
        paddle.nn.Nothing()
    with pytest.raises(ImportError, match=lacks + ".nn.Nothing`"):
        from paddle.nn import Nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError, match=lacks + ".fluid`"):
        import paddle.fluid

    class Pipe(dy2st.nn.Layer, paddle.distributed.fleet.meta_parallel.PipelineLayer):
        pass

    with pytest.raises(NotImplementedError, match="PipelineLayer"):
        Pipe()


def test_what_a_script_sets_is_seen_by_compiled_code_and_stays_out_of_dy2st(paddle):
    compiled = paddle.jit.to_static(lambda x: paddle.nn.functional.relu(x), full_graph=True)
    assert compiled(paddle.to_tensor(-2.0)) == 0
    paddle.nn.functional.relu = paddle.abs

    assert compiled(paddle.to_tensor(-2.0)) == 2
    assert dy2st.nn.functional.relu(dy2st.to_tensor(-2.0)) == 0


def test_tensors_that_a_zoo_made_callable_are_still_data(paddle, monkeypatch):
    monkeypatch.setattr(paddle.Tensor, "__call__", lambda self: None, raising=False)

    class Base:
        gain = paddle.to_tensor(2.0)

    class Model(Base):
        pass

    model = Model()
    compiled = paddle.jit.to_static(lambda x: x * model.gain, full_graph=True)
    assert compiled(paddle.to_tensor(1.0)) == 2
    Model.gain = paddle.to_tensor(3.0)
    assert compiled(paddle.to_tensor(1.0)) == 3


def test_a_loader_can_replace_the_data_of_a_parameter(paddle):
    layer = paddle.nn.Linear(1, 1)
    layer.weight.value().get_tensor().set(np.full([1, 1], 2, "float32"), paddle.CPUPlace())
    loaded = paddle.Tensor(np.ones(1, "float32"), zero_copy=True)
    layer.bias.get_tensor()._share_data_with(loaded.get_tensor())
    (output := layer(paddle.full([1, 1], 3.0))).backward()

    assert output.item() == 7 and layer.weight._grad_ivar().item() == 3


def test_install_refuses_to_mix_with_paddle_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "paddle", types.ModuleType("paddle"))
    with pytest.raises(RuntimeError, match="imported already"):
        dy2st.compat.install()


def test_only_flags_that_change_no_result_are_ignored(paddle):
    paddle.set_flags({"FLAGS_cudnn_deterministic": True})
    with pytest.raises(ValueError, match="no flag"):
        paddle.set_flags({"FLAGS_set_to_1d": True})


def test_a_download_finds_only_the_right_file_that_is_there(paddle, tmp_path):
    find, url = paddle.utils.download.get_path_from_url, "https://example.com/a/w.pdparams"
    with pytest.raises(FileNotFoundError, match="downloads nothing"):
        find(url, tmp_path)
    (tmp_path / "w.pdparams").write_bytes(b"")
    assert find(url, tmp_path, "d41d8cd98f00b204e9800998ecf8427e") == str(tmp_path / "w.pdparams")
    with pytest.raises(ValueError, match="MD5"):
        find(url, tmp_path, "0" * 32)


@pytest.mark.parametrize("compiles", [False, True])
def test_fused_functions_equal_their_formulas(paddle, compiles):
    fused = paddle.incubate.nn.functional
    x, y, gain = random.normal(size=(2, 3, 2, 4)), random.normal(size=(2, 3, 2, 4)), np.arange(4.0)
    angles, ids = np.arange(5)[:, None] * [1, 0.01], np.array([[0, 1, 2], [4, 3, 0]])

    def everything(x, y, gain, halves, ids):
        rotary = {"sin": halves.sin(), "cos": halves.cos(), "position_ids": ids}
        return [
            fused.fused_rms_norm(x, gain, None, 0.1, 3, residual=y)[0],
            fused.fused_layer_norm(x, gain, gain, 0.1, 0.5, 3, residual=y)[0],
            fused.swiglu(x),
            fused.fused_rotary_position_embedding(x)[0],
            fused.fused_rotary_position_embedding(y, x, **rotary, use_neox_rotary_style=False)[1],
            paddle.nn.functional.flash_attention.flash_attention(x[:, 1:], x, y, causal=True)[0],
        ]

    function = paddle.jit.to_static(everything, full_graph=True) if compiles else everything
    found = function(*map(paddle.to_tensor, (x, y, gain, np.tile(angles, 2), ids)))

    centred = x + y / 2 - (x + y / 2).mean(-1, keepdims=True)
    halves = (x[..., :2] + 1j * x[..., 2:]) * np.exp(1j * angles[ids][:, :, None])
    weights = np.tril(np.exp(np.einsum("bqhd,bkhd->bhqk", x, x) / 2))
    expected = [
        (x + y) / np.sqrt(np.square(x + y).mean(-1, keepdims=True) + 0.1) * gain,
        centred / np.sqrt(centred.var(-1, keepdims=True) + 0.1) * gain + gain,
        x[..., :2] / (1 + np.exp(-x[..., :2])) * x[..., 2:],
        (x.view(complex) * np.exp(1j * angles[:3, None])).view(float),
        np.concatenate([halves.real, halves.imag], -1),
        np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), y)[:, 1:],
    ]
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-9)


def test_fleets_layers_are_the_plain_ones_on_one_rank(paddle):
    parallel = paddle.distributed.fleet.meta_parallel
    table, head = parallel.VocabParallelEmbedding(5, 3), parallel.ColumnParallelLinear(3, 5)
    loss, ids = parallel.ParallelCrossEntropy(), paddle.to_tensor([[1, 4]])
    compiled = paddle.jit.to_static(lambda ids: loss(head(table(ids)), ids), full_graph=True)

    logits = table.weight.numpy()[[1, 4]] @ head.weight.numpy()
    expected = np.log(np.exp(logits).sum(1)) - logits[[0, 1], [1, 4]]
    np.testing.assert_allclose(compiled(ids), expected.reshape(1, 2, 1), rtol=1e-5)


@pytest.mark.parametrize(
    ("has_ends", "scores", "paths"),
    [
        (True, [6.0983, 1.4143, 4.9495], [[2, 3, 2, 0], [2, 0, 0, 0], [2, 0, 3, 0]]),
        (False, [5.3057, 0.9811, 3.1488], [[0, 3, 2, 0], [2, 0, 0, 0], [2, 0, 1, 0]]),
    ],
)
def test_viterbi_gives_what_paddle_gave(paddle, has_ends, scores, paths):
    squares = paddle.arange(60, dtype="float32").square()
    decoder = paddle.text.ViterbiDecoder(squares[:16].sin().reshape([4, 4]), has_ends)
    for function in (decoder.forward, paddle.jit.to_static(decoder.forward, full_graph=True)):
        found = function(squares.cos().reshape([3, 5, 4]), paddle.to_tensor([4, 1, 3]))
        np.testing.assert_allclose(found[0], scores, atol=1e-4)
        assert found[1].tolist() == paths


def test_a_named_generator_goes_on_by_itself(paddle):
    tracker = paddle.distributed.fleet.meta_parallel.get_rng_state_tracker()
    tracker.reset(), tracker.add("local", 7), paddle.seed(7)
    draws = []
    for _ in range(2):
        with tracker.rng_state("local"):
            draws.append(paddle.rand([2]).tolist())

    assert draws == [paddle.rand([2]).tolist() for _ in range(2)]


SCRIPT = """
import multiprocessing, subprocess, sys
import paddle
from paddle.distributed import fleet

class Data(paddle.io.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        from paddle.nn.functional.activation import relu
        return relu(paddle.to_tensor(index - 0.5)).numpy()

def home():
    return paddle.Tensor.__module__.partition(".")[0]

@paddle.jit.to_static
def double(x):
    return x * 2

if __name__ == "__main__":
    batch = next(iter(paddle.io.DataLoader(Data(), batch_size=2, num_workers=1)))
    assert double(batch).tolist() == [0, 1] and sys.argv[1:] == ["--help", "-m"]
    if (env := paddle.distributed.ParallelEnv()).nranks == 1:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(pool.apply(home), flush=True)
        sys.exit(subprocess.run([sys.executable, "-c", "import paddle; exit(3)"]).returncode)
    ranks, sent = [], [env.rank]
    paddle.distributed.all_gather_object(ranks, env.rank)
    paddle.distributed.broadcast_object_list(sent, 1)
    assert (ranks, sent) == ([0, 1], [1])
    layer = paddle.nn.Linear(2, 2)
    for use in (
        lambda: paddle.DataParallel(layer),
        lambda: fleet.distributed_model(layer),
        lambda: fleet.meta_parallel.RowParallelLinear(2, 2),
        lambda: fleet.utils.sequence_parallel_utils.ScatterOp.apply(batch),
    ):
        try:
            use()
        except NotImplementedError:
            print("refused", flush=True)
"""


@pytest.mark.slow
def test_a_script_its_children_and_its_ranks_get_dy2st(launch, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    script = tmp_path / "train.py", "--help", "-m"

    alone = launch(None, "-m", "dy2st", "run", *script, check=False)
    assert (alone.returncode, alone.stdout) == (3, "dy2st\n"), alone.stderr
    assert launch(2, "-m", "dy2st", "run", *script).stdout.count("refused") == 8
    assert "double" in launch(None, "-m", "dy2st", "explain", *script).stdout


@pytest.mark.parametrize("before", [False, True])
def test_the_fused_encoder_layer_is_the_plain_one_with_its_weights_packed(paddle, before):
    settings = {"activation": "gelu", "normalize_before": before}
    plain = dy2st.nn.TransformerEncoderLayer(8, 2, 12, 0.0, **settings)
    fused = paddle.incubate.nn.FusedTransformerEncoderLayer(8, 2, 12, 0.0, **settings)
    state = {key: random.standard_normal(x.shape, "f") for key, x in plain.state_dict().items()}
    plain.set_state_dict(state)
    homes = {
        "self_attn.out_proj": "fused_attn.linear",
        "norm1": "fused_attn.pre_ln" if before else "fused_attn.ln",
        "linear1": "ffn._linear1",
        "linear2": "ffn._linear2",
        "norm2": "ffn._ln1" if before else "ffn._ln2",
    }
    packed = {}
    for name, home in homes.items():
        packed[f"{home}_{'scale' if 'norm' in name else 'weight'}"] = state[f"{name}.weight"]
        packed[f"{home}_bias"] = state[f"{name}.bias"]
    for kind, shape in {"weight": [3, 2, 4, 8], "bias": [3, 2, 4]}.items():
        parts = [state[f"self_attn.{letter}_proj.{kind}"].T for letter in "qkv"]
        packed[f"fused_attn.qkv_{kind}"] = np.stack(parts).reshape(shape)
    assert fused.set_state_dict(packed) == ([], [])

    x = dy2st.to_tensor(random.standard_normal([2, 5, 8], "f"), stop_gradient=False)
    mask = dy2st.ones([2, 1, 5, 5], "bool").tril()
    found, expected = dy2st.to_static(fused)(x, mask), plain(x, mask)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    slopes = [dy2st.grad(y.sin().sum(), x)[0] for y in (found, expected)]
    np.testing.assert_allclose(*slopes, rtol=1e-3, atol=1e-2)
    with pytest.raises(NotImplementedError, match="cache"):
        fused(x, mask, cache=x)


def test_the_fused_residual_norm_adds_its_bias_first(paddle):
    layer = paddle.incubate.nn.FusedBiasDropoutResidualLayerNorm(6).eval()
    x, residual, bias = random.standard_normal([3, 6], "f")
    layer.linear_bias.set_value(bias)
    total = x + bias + residual
    found = layer(dy2st.to_tensor(x), dy2st.to_tensor(residual))
    np.testing.assert_allclose(found, (total - total.mean()) / total.std(), atol=1e-4)
