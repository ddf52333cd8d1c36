"""A layer that only passes its settings on gives what its function gives for them."""

import contextlib
import copy
import inspect
import pickle
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from nn_checks import MODES, in_mode, normal, unit

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

# A compiled call that fell back on eager would warn.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


X, Y, Z = (3 * normal(4, 6, seed=seed) for seed in range(3))
CHANCES, SIGNS, IDS = unit(4, 6), np.sign(Z), np.array([1, 5, 0, 2])
WEIGHT, OTHER_WEIGHT = dy2st.to_tensor(unit(6)), dy2st.to_tensor(unit(6, seed=1))
SPATIAL = {1: normal(2, 4, 8), 2: normal(2, 4, 6, 8), 3: normal(2, 4, 4, 6, 4)}
IMAGE = SPATIAL[2]
FIRST, LAST = {1: "NCL", 2: "NCHW", 3: "NCDHW"}, {1: "NLC", 2: "NHWC", 3: "NDHWC"}
WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}
SUM = {"reduction": "sum"}

CASES = {}


def case(name, function, *inputs, **settings):
    """`settings` are in the constructor's order, and as few as can be have their default."""
    CASES[name] = function, inputs, settings


def taxicab(a, b):
    return abs(a - b).sum(-1)


for name in "ReLU ReLU6 Swish Mish Sigmoid Tanh Tanhshrink Hardswish Hardsigmoid Softsign".split():
    case(name, getattr(F, name.lower()), X)
case("LogSigmoid", F.log_sigmoid, X)
case("LeakyReLU", F.leaky_relu, X, negative_slope=0.3)
case("GELU", F.gelu, X, approximate=True)
case("Silu", F.silu, X, inplace=True)
case("Hardtanh", F.hardtanh, X, min=-2.0, max=0.5)
case("Hardshrink", F.hardshrink, X, threshold=2.0)
case("Softshrink", F.softshrink, X, threshold=2.0)
case("Softplus", F.softplus, X, beta=2, threshold=3)
case("ELU", F.elu, X, alpha=2.0)
case("CELU", F.celu, X, alpha=2.0)
case("SELU", F.selu, X, scale=1.5, alpha=2.0)
case("ThresholdedReLU", F.thresholded_relu, X, threshold=2.0, value=-1.0)
case("GLU", F.glu, X, axis=0)
case("Softmax", F.softmax, X, axis=0)
case("LogSoftmax", F.log_softmax, X, axis=0)
case("Softmax2D", partial(F.softmax, axis=1), IMAGE)
case("Maxout", F.maxout, IMAGE, groups=2, axis=3)
case(
    "LocalResponseNorm", F.local_response_norm, IMAGE,
    size=3, alpha=0.1, beta=0.5, k=2.0, data_format="NHWC",
)  # fmt: skip

case("Dropout", F.dropout, X, p=0.3, inplace=True, axis=1, mode="downscale_in_infer")
case("Dropout2D", F.dropout2d, IMAGE, p=0.3, data_format="NHWC")
case("Dropout3D", F.dropout3d, SPATIAL[3], p=0.3, data_format="NDHWC")
case("AlphaDropout", F.alpha_dropout, X, p=0.3)
case("FeatureAlphaDropout", F.feature_alpha_dropout, IMAGE, p=0.3)
case("RReLU", F.rrelu, X, lower=0.5, upper=0.9)
case("CosineSimilarity", F.cosine_similarity, X, Y, axis=0, eps=30.0)
case("PairwiseDistance", F.pairwise_distance, X, Y, p=3.0, epsilon=0.5, keepdim=True)

case("Identity", lambda x: x, X)
case("Flatten", dy2st.flatten, IMAGE, start_axis=0, stop_axis=2)
case("Unflatten", dy2st.unflatten, X, axis=1, shape=(2, 3))
case("PixelShuffle", F.pixel_shuffle, IMAGE, upscale_factor=2, data_format="NHWC")
case("PixelUnshuffle", F.pixel_unshuffle, IMAGE, downscale_factor=2, data_format="NHWC")
case("ChannelShuffle", F.channel_shuffle, IMAGE, groups=2, data_format="NHWC")
PATCHES = {"kernel_sizes": 2, "dilations": 3, "paddings": 1, "strides": 2}
case("Unfold", F.unfold, IMAGE, **PATCHES)
case("Fold", F.fold, normal(2, 8, 12), output_sizes=[6, 8], **PATCHES)
case(
    "Upsample", F.interpolate, IMAGE,
    size=None, scale_factor=1.7, mode="bilinear", align_corners=False, align_mode=1,
    data_format="NHWC", recompute_scale_factor=True,
)  # fmt: skip
RESIZED = {"size": [5, 9], "scale_factor": None, "data_format": "NHWC"}
BILINEAR = partial(F.interpolate, mode="bilinear", align_corners=True)
case("UpsamplingNearest2D", F.interpolate, IMAGE, **RESIZED)
case("UpsamplingBilinear2D", BILINEAR, IMAGE, **RESIZED)


def pad(x, padding, **options):
    return F.pad(x, padding, **options)


PAD_MODES = {
    "Zero": "constant",
    "Reflection": "reflect",
    "Replication": "replicate",
    "Circular": "circular",
}
for n, x in SPATIAL.items():
    last, margins = {"data_format": LAST[n]}, [1, 2, 0, 1, 2, 0][: 2 * n]
    case(f"Pad{n}D", pad, x, padding=margins, mode="reflect", value=3.0, **last)
    case(f"ConstantPad{n}D", pad, x, padding=margins, value=3.0, **last)
    for kind, mode in PAD_MODES.items():
        case(f"{kind}Pad{n}D", partial(pad, mode=mode), x, padding=margins, **last)

    max_pool, avg_pool = getattr(F, f"max_pool{n}d"), getattr(F, f"avg_pool{n}d")
    if n == 1:  # which has no format, and two flags in the other order
        last, averaging = {}, {"exclusive": False, "ceil_mode": True}
    else:
        averaging = {"ceil_mode": True, "exclusive": False, "divisor_override": 5}
    case(f"MaxPool{n}D", max_pool, x, **WINDOW, return_mask=True, ceil_mode=True, **last)
    case(f"AvgPool{n}D", avg_pool, x, **WINDOW, **averaging, **last)
    max_pool, avg_pool = (getattr(F, f"adaptive_{kind}_pool{n}d") for kind in ("max", "avg"))
    case(f"AdaptiveMaxPool{n}D", max_pool, x, output_size=3, return_mask=True)
    case(f"AdaptiveAvgPool{n}D", avg_pool, x, output_size=3, **last)
    positions = np.arange(x.size).reshape(x.shape) % x[0, 0].size
    unpooled = {"data_format": FIRST[n], "output_size": [2 * size for size in x.shape[2:]]}
    case(f"MaxUnPool{n}D", getattr(F, f"max_unpool{n}d"), x, positions, **WINDOW, **unpooled)

case(
    "CrossEntropyLoss", F.cross_entropy, CHANCES.T, IDS,
    weight=WEIGHT, ignore_index=5, **SUM, soft_label=False, axis=0, use_softmax=False,
    label_smoothing=0.2,
)  # fmt: skip
case("NLLLoss", F.nll_loss, X, IDS, weight=WEIGHT, ignore_index=5, **SUM)
case("MSELoss", F.mse_loss, X, Y, **SUM)
case("L1Loss", F.l1_loss, X, Y, **SUM)
case("SmoothL1Loss", F.smooth_l1_loss, X, Y, **SUM, delta=2.0, is_huber=False)
case("BCELoss", F.binary_cross_entropy, CHANCES, CHANCES[::-1], weight=WEIGHT, **SUM)
case(
    "BCEWithLogitsLoss", F.binary_cross_entropy_with_logits, X, CHANCES,
    weight=WEIGHT, **SUM, pos_weight=OTHER_WEIGHT,
)  # fmt: skip
case("KLDivLoss", F.kl_div, X, CHANCES, reduction="batchmean", log_target=True)
case("MarginRankingLoss", F.margin_ranking_loss, X, Y, SIGNS, margin=2.0, **SUM)
case("HingeEmbeddingLoss", F.hinge_embedding_loss, X, SIGNS, margin=2.0, **SUM)
case("CosineEmbeddingLoss", F.cosine_embedding_loss, X, Y, SIGNS[:, 0], margin=-0.9, **SUM)
case(
    "TripletMarginLoss", F.triplet_margin_loss, X, Y, Z,
    margin=5.0, p=3.0, epsilon=0.5, swap=True, **SUM,
)  # fmt: skip
case(
    "TripletMarginWithDistanceLoss", F.triplet_margin_with_distance_loss, X, Y, Z,
    distance_function=taxicab, margin=5.0, swap=True, **SUM,
)  # fmt: skip
case("SoftMarginLoss", F.soft_margin_loss, X, SIGNS, **SUM)
case(
    "CTCLoss", F.ctc_loss, normal(2, 2, 3), np.zeros((2, 2), "int32"), IDS[:2] * 0 + 2,
    np.array([2, 1]), blank=2, **SUM, zero_infinity=True,
)  # fmt: skip
case(
    "PoissonNLLLoss", F.poisson_nll_loss, CHANCES, abs(Y),
    log_input=False, full=True, epsilon=0.5, **SUM,
)  # fmt: skip
case("GaussianNLLLoss", F.gaussian_nll_loss, X, Y, CHANCES, full=True, epsilon=0.5, **SUM)
case("MultiLabelSoftMarginLoss", F.multi_label_soft_margin_loss, X, CHANCES, weight=WEIGHT, **SUM)
case("MultiMarginLoss", F.multi_margin_loss, X, IDS, p=2, margin=2.0, weight=WEIGHT, **SUM)


def observe(function, arrays):
    """The results and the inputs afterwards, for the same random numbers each time."""
    dy2st.seed(0)
    inputs = [dy2st.to_tensor(array) for array in arrays]
    results = function(*inputs)
    return [x.numpy() for x in (*(results if isinstance(results, tuple) else [results]), *inputs)]


def assert_same(first, second, arrays):
    for found, expected in zip(observe(first, arrays), observe(second, arrays), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_layer_passes_on_settings_given_by_name_or_by_position(name):
    function, arrays, settings = CASES[name]
    kind = getattr(nn, name)

    assert list(settings) == [
        parameter.name
        for parameter in inspect.signature(kind).parameters.values()
        if parameter.name != "name" and parameter.kind == parameter.POSITIONAL_OR_KEYWORD
    ]
    layer = kind(**settings)
    for alike in (layer, kind(*settings.values()), pickle.loads(pickle.dumps(layer))):
        assert_same(alike, partial(function, **settings), arrays)


@pytest.mark.parametrize("name", [name for name in CASES if name != "Flatten"])  # keeps the batch
def test_a_layer_has_the_defaults_of_its_function(name):
    function, _, settings = CASES[name]
    own, theirs = (inspect.signature(each).parameters for each in (getattr(nn, name), function))

    for setting in settings.keys() & theirs.keys():
        if None not in (own[setting].default, theirs[setting].default):  # None: by the rank
            assert own[setting].default == theirs[setting].default


@pytest.mark.parametrize("name", CASES)
def test_a_compiled_layer_passes_on_its_settings(name):
    function, arrays, settings = CASES[name]
    layer = dy2st.to_static(getattr(nn, name)(**settings))

    assert_same(layer, partial(function, **settings), arrays)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", [name for name in CASES if re.search("Dropout|RReLU", name)])
def test_a_random_layer_follows_its_mode(name, mode):
    function, arrays, settings = CASES[name]
    layer = in_mode(mode, getattr(nn, name)(**settings))

    for training in (True, False):
        assert_same(layer.train(training), partial(function, **settings, training=training), arrays)


@pytest.mark.parametrize("n", SPATIAL)
def test_a_layer_with_weights_passes_them_on_with_its_settings(n):
    x, last = np.moveaxis(SPATIAL[n], 1, -1).astype("float32"), {"data_format": LAST[n]}
    sweep = {"stride": 3, "padding": 1, "dilation": 2, "groups": 2, **last}
    random = {"weight_attr": nn.initializer.Normal(), "bias_attr": nn.initializer.Normal()}

    for suffix, more in (("", {}), ("_transpose", {"output_padding": 1})):
        layer = getattr(nn, f"Conv{n}D{suffix[1:].title()}")(4, 6, 2, **sweep, **more, **random)
        function = partial(getattr(F, f"conv{n}d{suffix}"), **sweep, **more)
        assert_same(layer, partial(function, weight=layer.weight, bias=layer.bias), [x])

    layer = getattr(nn, f"InstanceNorm{n}D")(4, 0.5, **random, **last)
    function = partial(F.instance_norm, weight=layer.scale, bias=layer.bias, eps=0.5, **last)
    assert_same(layer, function, [x])


WITH_WEIGHTS = [
    name.format(n) for name in ("Conv{}D", "Conv{}DTranspose", "InstanceNorm{}D") for n in SPATIAL
]


def test_every_class_of_nn_is_in_a_test():
    sources = "".join(path.read_text() for path in Path(__file__).parents[1].rglob("*.py"))
    named = {*CASES, *WITH_WEIGHTS, *re.findall(r"\bnn\.([A-Z]\w+)", sources)}
    tested = [getattr(nn, name, None) for name in named]

    assert not [
        name
        for name in nn.__all__
        if isinstance(kind := getattr(nn, name), type) and kind not in tested
    ]


@pytest.mark.parametrize("mode", MODES)
def test_a_changed_setting_takes_effect_in_that_layer_alone(mode):
    layer = nn.LeakyReLU(0.5)
    twin, x = copy.deepcopy(layer), dy2st.to_tensor(-4.0)
    run = in_mode(mode, lambda x: [layer(x), twin(x), nn.LeakyReLU(0.5)(x)])
    run(x)

    for slope in (0.25, 2.0, 3.0):
        layer._negative_slope = slope
        assert [float(y) for y in run(x)] == [-4 * slope, -2, -2]
    assert repr(layer) == "LeakyReLU(negative_slope=3.0)"


# The layers whose settings Paddle 3.3.1 keeps in public attributes, and the names that differ.
PUBLIC = [
    name
    for name in CASES
    if re.search(
        r"Loss|Dropout|^(Max|Avg)(Un)?Pool|Pool1D|Upsampl|[Ff]old|latten|Pad|Response|Pairwise",
        name,
    )
    and name not in ("NLLLoss", "PoissonNLLLoss")
]


def attribute_of(name, setting):
    if name not in PUBLIC or ("Pad" in name and setting in ("mode", "data_format")):
        return f"_{setting}"
    if setting == "kernel_size" and not re.fullmatch("(Max|Avg)Pool1D", name):
        return "ksize"
    return "divisor" if setting == "divisor_override" else setting


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CASES)
def test_settings_assigned_under_paddles_names_take_effect(name, mode):
    function, arrays, settings = CASES[name]
    kind = getattr(nn, name)
    own = inspect.signature(kind).parameters
    layer = kind(**{key: settings[key] for key in settings if own[key].default is own[key].empty})
    run = in_mode(mode, layer)
    with contextlib.suppress(ValueError):  # the defaults may not fit these inputs
        observe(run, arrays)

    for setting, value in settings.items():
        assert hasattr(layer, attribute_of(name, setting))
        setattr(layer, attribute_of(name, setting), value)
    assert_same(run, partial(function, **settings), arrays)


@pytest.mark.parametrize(
    ("name", "earlier"),
    [
        ("MSELoss", {"reduction": "_reduction"}),
        ("AvgPool2D", {"ksize": "_kernel_size", "divisor": "_divisor_override"}),
        ("Pad2D", {"padding": "_pad", "value": "_value"}),
    ],
)
def test_a_pickle_with_the_settings_in_private_attributes_loads(name, earlier):
    function, arrays, settings = CASES[name]
    layer = getattr(nn, name)(**settings)
    for attribute, private in earlier.items():
        vars(layer)[private] = vars(layer).pop(attribute)

    assert_same(pickle.loads(pickle.dumps(layer)), partial(function, **settings), arrays)


def test_a_copy_keeps_a_private_attribute_that_is_named_like_a_setting():
    layer = nn.MSELoss("sum")
    layer._reduction = "of a subclass"
    twin = copy.deepcopy(layer)

    assert (twin.reduction, twin._reduction) == ("sum", "of a subclass")


class Doubled(nn.L1Loss):
    factor: float = 2.0

    def forward(self, input, label):
        return self.factor * super().forward(input, label)


class OfRows(nn.L1Loss):
    def __init__(self, of_row):
        super().__init__(reduction="none")
        self.of_row = of_row

    def forward(self, input, label):
        return getattr(super().forward(input, label), self.of_row)(1)


@pytest.mark.parametrize("mode", MODES)
def test_a_subclass_inherits_the_constructor_or_calls_it(mode):
    x, y = dy2st.to_tensor([[1.0, 3.0]]), dy2st.zeros([1, 2])

    assert float(in_mode(mode, Doubled("sum"))(x, label=y)) == 8
    assert in_mode(mode, OfRows("max"))(x, y).tolist() == [3]
    assert inspect.signature(Doubled) == inspect.signature(nn.L1Loss)
    assert list(inspect.signature(OfRows).parameters) == ["of_row"]


def test_a_layer_made_in_compiled_code_takes_settings_that_the_run_decides():
    def run(x, weight):
        slope = 0.5 if x.sum() > 0 else 0.25
        loss = nn.BCELoss(weight if x.sum() > 0 else None, reduction="sum")
        pooled = nn.AvgPool1D([2], stride=1)(nn.LeakyReLU(slope)(x).reshape([1, 1, -1]))
        return loss(F.sigmoid(x), x * 0), nn.GLU(dim=2)(pooled)

    compiled = dy2st.to_static(run)
    for x in ([-1.0, 2.0, 3.0], [-4.0, 2.0, 1.0]):
        assert_same(compiled, run, [np.array(x), unit(3)])
    assert compiled.get_traced_count() == 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.MaxPool2D(), r"MaxPool2D.*missing.*'kernel_size'"),
        (lambda: nn.ELU(beta=1), r"ELU.*unexpected keyword argument 'beta'"),
        (lambda: nn.ELU(1, alpha=1), r"ELU.*multiple values for argument 'alpha'"),
        (lambda: nn.MSELoss("sum", "loss"), r"MSELoss.*positional arguments"),
        (lambda: nn.GLU(axis=0, dim=1), "Give axis or dim, not both"),
    ],
)
def test_a_wrong_call_of_a_constructor_says_what_is_wrong(mode, make, message):
    with pytest.raises(TypeError, match=message):
        in_mode(mode, make)()


def test_second_keywords_reach_their_settings():
    assert repr(nn.Softmax(dim=1)) == "Softmax(axis=1)"
    assert repr(nn.CosineSimilarity(dim=0, eps=0.5)) == "CosineSimilarity(axis=0, eps=0.5)"
    assert (
        repr(nn.PairwiseDistance(eps=0.5)) == "PairwiseDistance(p=2.0, epsilon=0.5, keepdim=False)"
    )
