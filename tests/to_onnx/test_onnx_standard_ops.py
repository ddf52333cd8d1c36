"""Convolution, pooling, norms and the like become ONNX's own ops, with eager's results."""

import functools

import numpy as np
import pytest
from onnx_helpers import RUN_ERRORS, Exported, exported

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

numbers = np.random.default_rng(0)
# What the parts of these ops are made of
PARTS = {"Exp", "Erf", "Sqrt", "MatMul", "ScatterElements", "ReduceMax", "Range", "ArgMax", "Loop"}
SLICING = {"Resize", "LSTM"}  # These cases slice an open axis themselves.


def normal(*shape):
    return numbers.normal(size=shape).astype("float32")


def weight(*shape):
    return dy2st.to_tensor(normal(*shape) / 3)


def called(function, *args, **kwargs):
    return lambda x: function(x, *args, **kwargs)


def last(function, *args, **kwargs):
    """With the channels last."""
    return lambda x: function(x.transpose([0, 2, 3, 1]), *args, data_format="NHWC", **kwargs)


def signals(function):
    return lambda x: function(x[:, :, 0])


def sequences(function, *args):
    return lambda x: function(x.sum(0).transpose([1, 2, 0]), *args)


def volumes(function):
    return lambda x: function(dy2st.stack([x, x * x, -x], 2))


resize = functools.partial(called, F.interpolate)

# Functions of [batch, 4, height, width], by the one node that each of them should come to
CASES = {
    "Conv": lambda: [
        called(F.conv2d, weight(6, 4, 3, 3), weight(6), padding=1),
        called(F.conv2d, weight(6, 2, 3, 2), None, (2, 1), [0, 1, 2, 0], (1, 2), 2),
        called(F.conv2d, weight(8, 1, 3, 3), groups=4, stride=2, padding="SAME"),
        last(F.conv2d, weight(5, 4, 1, 1), weight(5)),
        signals(nn.Conv1D(4, 3, 3, dilation=2)),
        volumes(nn.Conv3D(4, 2, 2, padding=1)),
    ],
    "ConvTranspose": lambda: [
        called(F.conv2d_transpose, weight(4, 3, 3, 3), weight(3), 2, 1, 1),
        called(F.conv2d_transpose, weight(4, 1, 2, 3), None, (3, 1), [0, 1, 2, 0], 0, 2, 2),
        last(F.conv2d_transpose, weight(4, 2, 4, 4), stride=2, padding=1),
        signals(nn.Conv1DTranspose(4, 3, 3, 2)),
    ],
    "MaxPool": lambda: [
        called(F.max_pool2d, 3, 2, 1),
        called(F.max_pool2d, (2, 3), (2, 3), (1, 0), ceil_mode=True),
        called(F.max_pool2d, 1, 3, ceil_mode=True),
        last(F.max_pool2d, 2),
        signals(nn.MaxPool1D(2)),
    ],
    "AveragePool": lambda: [
        called(F.avg_pool2d, 3, 2, 1),
        called(F.avg_pool2d, 3, 2, 1, exclusive=False),
        called(F.avg_pool2d, 3, 2, 1, ceil_mode=True),
        called(F.avg_pool2d, 3, ceil_mode=True, exclusive=False, divisor_override=2),
        volumes(nn.AvgPool3D(2)),
    ],
    "GlobalAveragePool": lambda: [nn.AdaptiveAvgPool2D(1), signals(nn.AdaptiveAvgPool1D(1))],
    "ReduceMean": lambda: [lambda x: x.mean(1), last(F.adaptive_avg_pool2d, 1)],
    "BatchNormalization": lambda: [
        called(F.batch_norm, weight(4), weight(4).abs(), weight(4), weight(4), epsilon=0.1),
        last(F.batch_norm, weight(4), weight(4).abs()),
    ],
    "InstanceNormalization": lambda: [
        called(F.instance_norm, weight=weight(4), bias=weight(4)),
        called(F.group_norm, 2, 0.1, weight(4), weight(4)),
        last(F.group_norm, 2),
    ],
    "LayerNormalization": lambda: [
        called(lambda x, w: F.layer_norm(x.moveaxis(1, -1), 4, w, w, 0.01), weight(4)),
        called(lambda x, w: F.layer_norm(x.moveaxis(1, -1), 4, bias=w), weight(4)),
    ],
    "RMSNormalization": lambda: [
        called(lambda x, w: F.rms_norm(x.moveaxis(1, -1), [4], w, 0.01)[0], weight(4))
    ],
    "LSTM": lambda: [
        sequences(nn.LSTM(4, 3)),
        sequences(lambda x, net: net(x, (x[:1], x[-1:]))[1], nn.LSTM(4, 4, time_major=True)),
    ],
    "GRU": lambda: [sequences(nn.GRU(4, 5, bias_ih_attr=False))],
    "RNN": lambda: [sequences(nn.SimpleRNN(4, 2, activation=name)) for name in ("tanh", "relu")],
    "Resize": lambda: [
        resize(scale_factor=2),
        resize(scale_factor=0.5),
        resize(scale_factor=(0.5, 4), mode="bilinear"),
        resize(scale_factor=0.5, mode="bilinear", align_corners=True),
        resize((5, 1), mode="bilinear"),
        resize((13, 4), mode="bilinear", align_corners=True),
        resize((13, 4), mode="bilinear", align_mode=1),
        resize((4, 17), mode="bicubic"),
        resize(scale_factor=2, mode="bicubic", align_corners=True),
        lambda x: F.interpolate(x[:, :, 1:], x.shape[2:], mode="bilinear"),
        last(F.interpolate, scale_factor=2, mode="bilinear"),
        signals(resize([11], mode="linear", data_format="NCW")),
        volumes(resize(scale_factor=2, mode="trilinear")),
    ],
    "Softmax": lambda: [F.softmax, called(F.softmax, 1), called(dy2st.softmax, -2)],
    "LogSoftmax": lambda: [called(F.log_softmax, 1)],
    "Gelu": lambda: [F.gelu, called(F.gelu, True)],
    "Relu": lambda: [F.relu],
    "Sigmoid": lambda: [F.sigmoid, lambda x: F.silu(-x)],
    "PRelu": lambda: [called(F.prelu, weight(4)), called(F.prelu, weight(1))],
    "LeakyRelu": lambda: [called(F.leaky_relu, 0.3)],
    "Elu": lambda: [called(F.elu, 0.7)],
    "Clip": lambda: [F.relu6, F.hardtanh],
    "HardSigmoid": lambda: [F.hardsigmoid],
    "HardSwish": lambda: [F.hardswish],
}


def together(functions):
    return lambda x: [function(x) for function in functions]


@pytest.mark.parametrize(
    ("kind", "is_open"),
    [
        pytest.param(kind, is_open, marks=() if kind == "MaxPool" else pytest.mark.slow)
        for kind in CASES
        for is_open in (False, True)
    ],
)
def test_each_call_is_one_node(kind, is_open):
    functions = CASES[kind]()
    model = exported(together(functions), [None, 4, None, None] if is_open else [2, 4, 7, 9])

    assert model.kinds.count(kind) == len(functions)
    assert PARTS.intersection(model.kinds) <= ({"Range"} if kind in SLICING else set())
    for shape in [(2, 4, 7, 9), (1, 4, 8, 6), (3, 4, 5, 10)][: 1 + 2 * is_open]:
        model.check(together(functions), normal(*shape))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [[2, 4, 6, 9], [None, 4, None, None]])
def test_settings_that_onnx_reads_otherwise_keep_eagers_results(shape):
    w = weight(4, 4, 3, 3)
    function = together(
        [
            nn.Conv2D(4, 2, 3, padding=1, padding_mode="reflect"),
            called(F.conv2d_transpose, weight(4, 2, 3, 3), stride=2, padding="SAME"),
            lambda x: F.conv2d_transpose(
                x, w, stride=2, output_size=[2 * n + 2 for n in x.shape[2:]]
            ),
            called(F.max_pool2d, 3, 2, "SAME"),
            called(F.max_pool2d, 2, return_mask=True),
            lambda x: F.max_pool2d(F.pad(-x.abs(), [1, 1, 1, 1]), 2),
            called(F.avg_pool2d, 3, 2, "SAME"),
            called(F.avg_pool2d, 3, 2, 1, ceil_mode=True, exclusive=False),
            *(called(pool, size) for size in (3, 4) for pool in ADAPTIVE),
            *(resize(size) for size in ((14, 41), (4, 3), (18, 27))),
            *(resize(scale_factor=s, mode=m) for s in (1.7, 3) for m in ("nearest", "bilinear")),
            resize((1, 3), mode="bicubic"),
            called(F.hardtanh, 1, -1),
            sequences(nn.LSTM(4, 3, 2, "bidirect")),
            sequences(nn.LSTM(4, 3, proj_size=2)),
            sequences(lambda x, net: net(x, None, dy2st.arange(x.shape[0])), nn.GRU(4, 2)),
            lambda x: F.leaky_relu(x, x.mean()),
            lambda x: F.conv2d(x.astype("float64"), w.astype("float64")),
        ]
    )
    model = exported(function, shape)
    for given in [(2, 4, 6, 9), (1, 4, 7, 4)][: 1 + (None in shape)]:
        model.check(function, normal(*given))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "length"),
    [
        (called(F.conv1d, weight(1, 1, 3), stride=2), 2),
        (called(F.conv1d, weight(1, 1, 3), stride=2, padding=1), 0),
        (called(F.conv1d_transpose, weight(1, 1, 2), padding=2), 3),
        (called(F.conv1d_transpose, weight(1, 1, 2), padding=2), 1),
        (called(F.max_pool1d, 3, 2), 2),
        (called(F.max_pool1d, 3, 2, 1), 0),
        (called(F.avg_pool1d, 3, 1), 2),
    ],
)
def test_an_input_that_is_too_small_fails_the_run(function, length):
    x = normal(1, 1, length)
    with pytest.raises(ValueError):
        function(dy2st.to_tensor(x))
    model = exported(function, [1, 1, None])
    with pytest.raises(RUN_ERRORS):
        model(x)


ADAPTIVE = F.adaptive_avg_pool2d, F.adaptive_max_pool2d


@pytest.mark.slow
@pytest.mark.parametrize(("opset", "kind"), [(None, "Attention"), (18, "Softmax")])
def test_attention(opset, kind):
    def function(q, k, scores):
        attend, few = F.scaled_dot_product_attention, k[:, :, :2]
        keeps = scores > 0
        blind = dy2st.where(keeps, scores, -np.inf)
        return [
            attend(q, k, k),
            attend(q, few, few[..., :3], is_causal=True),
            attend(q, k, k, keeps, scale=0.3),
            attend(q, few, few, blind, is_causal=True),
            attend(q, few, few, keeps[:1, :1, :1], is_causal=True),
            attend(q, k[:, :, :1], k[:, :, :1], scores[:, :1]),
        ]

    shapes = [None, None, 4, 8], [None, None, 4, 8], [None, 4, None, None]
    model = exported(function, *shapes, opset_version=opset)

    assert model.kinds.count(kind) == 6
    for batch, queries, keys in [(2, 5, 5), (1, 1, 7), (3, 6, 2)]:
        q, k = normal(batch, queries, 4, 8), normal(batch, keys, 4, 8)
        model.check(function, q, k, normal(batch, 4, queries, keys))


@pytest.mark.slow
@pytest.mark.parametrize(("half", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_a_model_in_half_precision(half, tolerance):
    net = nn.Sequential(
        *(nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2), nn.Flatten()),
        *(nn.Linear(16, 8), nn.LayerNorm(8), nn.GELU(), nn.Softmax()),
    )
    net.eval()
    net = dy2st.amp.decorate(net, level="O2", dtype=half)

    def function(x):
        with dy2st.amp.auto_cast(level="O2", dtype=half):
            return net(x).astype("float32")

    model = exported(function, [None, 3, 6, 6])
    assert {"Conv", "BatchNormalization", "MaxPool", "LayerNormalization", "Gelu"} <= {*model.kinds}
    model.check(function, normal(5, 3, 6, 6), tolerance=tolerance)


def test_a_loaded_model_keeps_its_standard_ops(tmp_path):
    net = nn.Sequential(nn.Conv2D(2, 3, 3), nn.BatchNorm2D(3), nn.ReLU(), nn.MaxPool2D(2))
    net.eval()
    dy2st.jit.save(net, tmp_path / "net", [dy2st.static.InputSpec([None, 2, 6, 6])])
    loaded, x = dy2st.jit.load(tmp_path / "net"), normal(2, 2, 6, 6)

    dy2st.onnx.export(loaded, tmp_path / "net")
    model = Exported(tmp_path / "net.onnx")

    assert model.kinds == ["Conv", "BatchNormalization", "Relu", "MaxPool", "Identity"]
    model.check(net, x)
