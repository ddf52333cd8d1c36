"""The examples' and benchmarks' dynamic models, saved once and run on several sizes."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import dy2st
from dy2st.static import InputSpec

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def reloaded(function, specs, folder):
    dy2st.jit.save(function, folder / "model", specs)
    return dy2st.jit.load(folder / "model")


@pytest.mark.parametrize("name", ["nms", "beam"])
def test_a_workload(module, name, tmp_path):
    work, api = getattr(module("everyday"), f"make_{name}")(), module("with_paddle_api")
    ops, (weights, batches) = api.namespace(dy2st), api.load(dy2st, work)
    specs = [InputSpec(s, x.dtype) for s, x in zip(work.shapes(), batches[0], strict=True)]
    if name == "nms":
        specs = [InputSpec([None, 4]), InputSpec([None, 20])]
        batches = [[x[:count] for x in batches[0]] for count in (3000, 500)]

    @dy2st.no_grad()
    def infer(*batch):
        return work.model(ops, weights, *batch)

    loaded = reloaded(infer, specs, tmp_path)
    for batch in batches[-2:]:
        np.testing.assert_allclose(loaded(*batch).numpy(), infer(*batch).numpy(), 1e-5, strict=True)


def test_the_early_exit_classifier(module, tmp_path):
    dy2st.seed(0)
    net = module("classify_digits").Classifier().eval()
    loaded, exits = reloaded(net, [InputSpec([1, None, None])], tmp_path), set()

    for height, scale in [(8, 1), (8, 300), (9, 1), (9, 300)]:
        image = dy2st.randn([1, height, 8]) * scale
        (digit, early), wanted = loaded(image), net(image)
        assert (int(digit), early) == (int(wanted[0]), wanted[1])
        exits.add(early)
    assert exits == {False, True}


def test_the_generation_loop_of_llama_greedy_and_with_a_seed(module, tmp_path):
    example = module("generate_llama")
    config = {"hidden_size": 16, "vocab_size": 40, "num_hidden_layers": 2, "head_dim": 4}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24}
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 100.0, "eos_token_id": [3]}
    dy2st.seed(1)
    reply = example.generator_of(example.Llama(config), top_k=8).compiled
    specs = [InputSpec([None], "int64"), *[InputSpec([], "int64")] * 2, *[InputSpec([])] * 2]
    loaded = reloaded(reply, specs, tmp_path)

    for length, temperature in [(1, 0.0), (5, 0.0), (9, 0.8), (3, 2.0)]:
        given = [
            dy2st.randint(4, 40, [length]),
            *map(dy2st.to_tensor, (length, 9, temperature, 0.9)),
        ]
        dy2st.seed(2)
        wanted = reply.dygraph_function(*given)
        dy2st.seed(2)
        assert wanted and loaded(*given) == wanted
