"""bfloat16 and float16 are stored in 16 bits, computed in float32, and rounded after each op."""

import copy
import json
import pickle

import numpy as np
import pytest
from pytorch_halves import (
    ANSWERS,
    CLOSE,
    EXACT,
    HALVES,
    NO_GRADIENT,
    OPERANDS,
    calls,
    names_in,
    seed_for,
)

import dy2st
import dy2st.nn.functional as F
from dy2st import nn, to_tensor
from dy2st.static import InputSpec
from dy2st_core.runtime.callbacks import CallbackServer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
each_half = pytest.mark.parametrize("half", HALVES)


@pytest.fixture
def no_callbacks(monkeypatch):
    monkeypatch.setattr(CallbackServer, "_call_back", lambda _, step: pytest.fail(f"{step.op}"))


def assert_same_bits(found, expected):
    for index, (x, y) in enumerate(zip(found, expected, strict=True)):
        assert x.dtype == y.dtype, index
        x, y = (each.astype("float64").numpy() for each in (x, y))
        np.testing.assert_array_equal(x, y, f"tensor {index}")
        assert (np.signbit(x) == np.signbit(y))[x == 0].all(), index


@each_half
@pytest.mark.parametrize(("table", "roundings"), [(EXACT, 0), (CLOSE, 1)], ids=["exact", "close"])
def test_values_dtypes_and_gradients_are_pytorchs(table, roundings, half):
    answers, wrong = json.loads(ANSWERS.read_text()), []
    for text in calls(table):
        given = {name: to_tensor(OPERANDS[name]) for name in names_in(text)}
        for name in given.keys() - {"i"}:
            given[name] = to_tensor(given[name], half, stop_gradient=name in NO_GRADIENT)
        result = eval(text, {"p": dy2st, "F": F}, given)
        if not result.stop_gradient:
            (result.float() * np.asarray(seed_for(result))).sum().backward()
        found = [result, *(x.grad for x in given.values())]
        for index, (x, answer) in enumerate(zip(found, answers[f"{half} {text}"], strict=True)):
            assert (x is None) if answer is None else x.dtype.name == answer[0], (text, index)
            if answer is not None:
                values = np.array(answer[1].split(), "float64")
                # PyTorch rounds within the formulas of many gradients.
                slack = (
                    (2 if index else roundings)
                    * dy2st.finfo(half).eps
                    * abs(values[np.isfinite(values)]).max(initial=0)
                )
                if not np.allclose(x.double().numpy().ravel(), values, 1e-5, slack):
                    wrong.append((text, index))
    assert not wrong


@each_half
def test_generated_code_reads_rounds_and_writes_every_number_as_eager_mode_does(half, no_callbacks):
    def function(x, y, wide):
        casts = [x.float(), x.half(), x.bfloat16(), x.int(), wide.astype(half), x.bool()]
        return [*casts, x * y + x, x / y * 0.1, x < y, dy2st.maximum(x, y), x.flip(0), x**3]

    every = np.arange(2**16, dtype="uint16").view(dy2st.zeros([], half).dtype)
    ties = np.arange(2**20, dtype="uint32") << 12
    wide = np.concatenate([ties - 1, ties, ties + 1]).view("float32")
    given = [*map(to_tensor, (every, np.random.default_rng(0).permutation(every), wide))]

    assert_same_bits(dy2st.to_static(function)(*given), function(*given))


@pytest.mark.slow
@each_half
def test_loops_lists_and_open_sizes_give_eagers_bits_and_gradients(half, no_callbacks):
    def function(x, table, ids):
        h, rows, cache = table[ids].mean(0), [], x[:1]
        for step in range(x.shape[0]):
            h = h * 0.9 + x[step] if h.sum() > 0 else h @ table[:4] / 3
            rows.append(h)
            cache = dy2st.concat([cache, h[None]])
        return (rows[-1] * rows[-2]).sum() + dy2st.stack(rows).max(), cache.cumsum(0).sort(0)

    specs = [InputSpec([None, 4], half), InputSpec([6, 4], half), InputSpec([None], "int64")]
    compiled = dy2st.to_static(function, specs)
    for length in (5, 9):
        dy2st.seed(length)
        x, table, ids = (
            dy2st.randn([length, 4], half),
            dy2st.randn([6, 4], half),
            dy2st.randint(0, 6, [9]),
        )
        x.stop_gradient = table.stop_gradient = False
        found, expected = compiled(x, table, ids), function(x, table, ids)
        assert_same_bits(found, expected)
        for ours, eagers in zip(
            *(dy2st.grad(y[0], [x, table]) for y in (found, expected)), strict=True
        ):
            slack = 2 * dy2st.finfo(half).eps * float(eagers.abs().max())  # in another order
            assert ours.dtype == half and ours.allclose(eagers, 0, slack)


@each_half
@pytest.mark.parametrize("mode", [lambda f: f, dy2st.to_static], ids=["eager", "compiled"])
def test_what_accumulates_is_rounded_once(half, mode):
    def totals(ones, ids):
        rows = dy2st.zeros([2, 2], half).index_add(ids, 0, ones)
        return [ones.sum(0)[0], ones.cumsum(0)[-1, 0], (ones.T @ ones)[0, 0], rows[0, 0]]

    found = mode(totals)(dy2st.ones([4096, 2], half), dy2st.zeros([4096], "int64"))
    assert [(x.dtype, x.item()) for x in found] == [(half, 4096)] * 4


def test_a_scalar_is_not_rounded_to_a_half_float_first():
    x = to_tensor([2.0**-10], "float16")
    products = [x * 65536, x * to_tensor(65536.0), 2**26 * x / 1024.0]
    assert [(y.dtype, y.item()) for y in products[:2]] == [("float16", 64)] * 2
    assert products[2].item() == np.inf  # but each result is


@each_half
def test_a_norm_with_float32_weights_keeps_the_dtype_of_its_input(half):
    x = to_tensor(np.arange(48).reshape(2, 4, 2, 3) * 50.0, half)
    for layer in (nn.LayerNorm(3), nn.BatchNorm2D(4), nn.GroupNorm(2, 4), nn.BatchNorm2D(4).eval()):
        assert_same_bits([layer(x)], [layer(x.float()).astype(half)])


@each_half
def test_each_optimizer_gives_its_float32_step_rounded(half):
    kinds = [kind for kind in vars(dy2st.optimizer).values() if isinstance(kind, type)]
    for kind in [k for k in kinds if issubclass(k, dy2st.optimizer.Optimizer)]:
        if kind.__name__ in ("Optimizer", "LBFGS"):
            continue
        ends = []
        for dtype in (half, "float32"):
            weight = to_tensor([1.0, -0.5, 2**-10, 0.25], dtype, stop_gradient=False)
            # The squares of these are zero or infinite in float16.
            weight.grad = to_tensor([0.0, 2**-14, -(2**-14), 512.0], dtype)
            clip = nn.ClipGradByGlobalNorm(256.0)
            kind(learning_rate=0.125, parameters=[weight], grad_clip=clip).step()
            ends.append(weight.astype(half) if dtype == "float32" else weight)
        assert_same_bits(ends[:1], ends[1:])
        assert ends[0][3] < 0.25 or kind.__name__ == "Adadelta", kind


@pytest.mark.slow
@pytest.mark.parametrize("half", HALVES[:1])
def test_a_model_trains_compiled_as_it_does_eagerly_and_its_program_loads(
    half, tmp_path, no_callbacks
):
    def trained(compile):
        dy2st.seed(0)
        block = nn.TransformerEncoderLayer(16, 2, 32, 0.1, "gelu")
        model = nn.Sequential(nn.Embedding(9, 16), block, nn.Linear(16, 9)).to(dtype=half)
        optimizer = dy2st.optimizer.AdamW(0.01, parameters=model.parameters())

        @compile
        def step(ids):
            loss = F.cross_entropy(model(ids), (ids + 1) % 9)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return model.eval(), [step(dy2st.randint(0, 9, [4, 6])).item() for _ in range(20)]

    (model, losses), (_, expected) = trained(dy2st.to_static), trained(lambda step: step)
    assert losses[-1] < losses[0] / 5 and losses == pytest.approx(expected, abs=0.03)
    dy2st.jit.save(model, str(tmp_path / "model"), [InputSpec([None, None], "int64")])
    ids = dy2st.randint(0, 9, [3, 5])
    found = dy2st.jit.load(str(tmp_path / "model"))(ids)
    assert found.dtype == half and found.allclose(model(ids), 0.02, 0.05)


def test_backward_keeps_activations_in_16_bits():
    def peak(dtype):
        layers = [(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU()) for _ in range(6)]
        model = nn.Sequential(*(layer for three in layers for layer in three)).to(dtype=dtype)
        step = dy2st.to_static(lambda x: model(x).sum().backward())
        return step.explain(dy2st.zeros([4096, 64], dtype)).peak_bytes

    assert peak("bfloat16") < 0.55 * peak("float32")


@each_half
def test_rare_draws_keep_their_chances(half):
    dy2st.seed(0)
    unit, chance = dy2st.rand([100_000], half), to_tensor(2.0**-12, half)
    assert unit.dtype == half and 0 <= unit.min() and unit.max() < 1
    rare = [dy2st.distribution.Bernoulli(chance).sample([100_000]), unit.clone().bernoulli_(chance)]
    assert all(x.dtype == half and 10 < x.sum() < 45 for x in rare)  # 24 are expected
    assert unit.clone().exponential_().max() > 9


def test_bfloat16_prints_pickles_and_meets_python_as_other_floats_do():
    x = to_tensor([1.5, -0.1], dy2st.bfloat16)
    assert repr(x) == repr(x.float()).replace("float32", "bfloat16")
    assert (x.tolist(), f"{x[1]:.2f}", x.itemsize) == ([1.5, -0.10009765625], "-0.10", 2)
    copies = [pickle.loads(pickle.dumps(x)), copy.deepcopy(x), to_tensor(x.numpy())]
    assert_same_bits([*copies, x * x.numpy()[0] / 1.5], [x] * 4)
    assert (dy2st.finfo(x.dtype).eps, dy2st.finfo("bfloat16").bits) == (2**-7, 16)


@each_half
def test_dlpack_shares_half_floats(half):
    x = to_tensor([[1.5, -2.0], [3.0, 0.1]], half).T
    for shared in (dy2st.from_dlpack(x), dy2st.from_dlpack(dy2st.to_dlpack(x))):
        assert shared.data_ptr() == x.data_ptr()
        assert_same_bits([shared], [x])


def test_bfloat16_is_not_offered_to_other_libraries_as_integers():
    with pytest.raises((BufferError, RuntimeError), match="dtype"):
        np.from_dlpack(dy2st.ones([2], "bfloat16"))


@pytest.mark.slow
def test_a_stored_plan_tells_the_two_apart_and_only_bfloat16_loads_ml_dtypes(launch, tmp_path):
    (tmp_path / "job.py").write_text(
        "import sys, dy2st\n"
        "third = dy2st.to_static(lambda x: x / 3)\n"
        "for half in ('float16', 'bfloat16'):\n"
        "    y = third(dy2st.ones([2], half))\n"
        "    print(y.dtype, y[0].item(), 'ml_dtypes' in sys.modules)\n"
    )
    for _ in range(2):
        lines = launch(None, tmp_path / "job.py").stdout.splitlines()
        assert lines == ["float16 0.333251953125 False", "bfloat16 0.333984375 True"]
