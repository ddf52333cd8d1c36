"""Whole models, with their control flow, give eager's results on several input sizes."""

import importlib

import numpy as np
import pytest
from onnx_helpers import ROOT, exported

import dy2st
from dy2st.static import InputSpec

pytestmark = pytest.mark.slow
numbers = np.random.default_rng(0)


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def test_nms(module):
    work = module("everyday").make_nms()
    function = module("onnx_export").forward_of(work)
    model = exported(function, [None, 4], [None, 20])

    assert {"Loop", "SequenceInsert"} <= {*model.kinds}
    for anchors, (boxes, scores) in zip((8400, 3000, 500, 61), work.batches, strict=True):
        model.check(function, boxes[:anchors], scores[:anchors])


def test_beam(module):
    work = module("everyday").make_beam()
    function = module("onnx_export").forward_of(work)
    model = exported(function, InputSpec([1, None], "int64"))

    assert {"Loop", "Attention", "LayerNormalization", "TopK"} <= {*model.kinds}
    for batch in work.batches[1:]:
        model.check(function, *batch)


def test_resnet_infer(module):
    everyday = module("everyday")
    work = module("workload").Workload(everyday.resnet_logits)
    everyday.add_resnet(work, 16, 10)
    function = module("onnx_export").forward_of(work)
    model = exported(function, [None, 3, None, None])

    assert model.kinds.count("Conv") == model.kinds.count("BatchNormalization") == 20
    assert len(model.kinds) < 80
    for shape in ((1, 3, 64, 64), (2, 3, 45, 70), (3, 3, 7, 9)):
        model.check(function, work.normal(*shape), tolerance=1e-4)


def test_the_early_exit_classifier(module):
    dy2st.seed(0)
    net = module("classify_digits").Classifier()
    net.eval()
    model = exported(net, [1, None, None])

    # Pooling rounds down, so all these sizes fit the linear layers.
    sizes = [(8, 8, 1), (8, 8, 300), (9, 8, 1), (9, 9, 300)]
    images = [numbers.normal(size=(1, h, w)).astype("float32") * scale for h, w, scale in sizes]
    assert {bool(model(image)[1]) for image in images} == {False, True}
    for image in images:
        model.check(net, image)


def test_the_generation_loop_of_llama(module):
    example = module("generate_llama")
    config = {"hidden_size": 16, "vocab_size": 40, "num_hidden_layers": 2, "head_dim": 4}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "intermediate_size": 24}
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 100.0, "eos_token_id": [3]}
    dy2st.seed(1)
    reply = example.generator_of(example.Llama(config), top_k=8).compiled
    specs = [InputSpec([None], "int64"), *[InputSpec([], "int64")] * 2, [], []]
    dy2st.seed(2)
    with pytest.warns(UserWarning, match="updates generator"):
        model = exported(reply, *specs)

    for length, temperature in ((1, 0), (5, 0), (9, 0.8), (3, 2)):
        arrays = numbers.integers(40, size=12), length, 10, *np.float32([temperature, 0.9])
        dy2st.seed(2)
        wanted = reply.dygraph_function(*map(dy2st.to_tensor, arrays))
        assert wanted and [int(token) for token in model(*arrays)[0]] == wanted
