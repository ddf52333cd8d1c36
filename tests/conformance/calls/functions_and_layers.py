"""Single calls of `nn`'s functions and layers, mostly with options that are seldom used."""

import numpy as np
from harness import F, fw, i64, nn, observe, rand, row, seeded

ROWS, OTHER, THIRD = 3 * rand(4, 5), 3 * rand(4, 5, seed=1), rand(4, 5, seed=2)
SIGNAL, IMAGE, VOLUME = rand(2, 4, 7), rand(2, 4, 5, 6), rand(1, 2, 4, 5, 3)
LAST = rand(2, 5, 6, 4)
SEQUENCE, MEMORY = rand(2, 3, 4), rand(2, 5, 4, seed=1)
QUERY, KEY, VALUE = rand(2, 3, 4, 2), rand(2, 5, 2, 2, seed=1), rand(2, 5, 2, 2, seed=2)
LABELS, SIGNS = i64([1, 4, 0, 1]), np.float32([1, -1, -1, 1])
CHANCES, BITS = rand(4, 5) * 0.49 + 0.5, np.float32(rand(4, 5, seed=3) > 0)
SOFT = CHANCES / CHANCES.sum(1, keepdims=True)


const = fw.to_tensor
weight = const([0.5, 1.0, 2.0, 1.5, 0.2])
plain = "elu celu selu mish log_sigmoid hardtanh hardshrink softshrink tanhshrink softsign"
# Each is a function and its inputs, of which the floating-point ones get gradients.
FUNCTIONS = {name: (getattr(F, name), ROWS) for name in [*plain.split(), "thresholded_relu"]} | {
    "celu alpha": (lambda x: F.celu(x, 2.0), ROWS),
    "softplus threshold": (lambda x: F.softplus(x, 2, 3), ROWS),
    "glu": (lambda x: F.glu(x, 0), ROWS),
    "swiglu": (F.swiglu, ROWS, OTHER),
    "prelu": (F.prelu, IMAGE, rand(4)),
    "prelu last": (lambda x, w: F.prelu(x, w, "NHWC"), LAST, rand(4)),
    "relu_": (lambda x: F.relu_(x * 2), ROWS),
    "classes on axis 1": (
        lambda x, y: F.cross_entropy(x, y, axis=1, reduction="none"),
        SEQUENCE,
        i64([[0, 1, 2, 0], [2, 2, 1, 0]]),
    ),
    "soft rows": (
        lambda x: F.cross_entropy(x, const(SOFT), soft_label=True, reduction="none"),
        ROWS,
    ),
    "soft weighted": (lambda x: F.cross_entropy(x, const(SOFT), weight, soft_label=True), ROWS),
    "soft smoothed": (
        lambda x: F.cross_entropy(x, const(SOFT), soft_label=True, label_smoothing=0.2),
        ROWS,
    ),
    "smoothed rows": (
        lambda x, y: F.cross_entropy(x, y, reduction="none", label_smoothing=0.2),
        ROWS,
        LABELS,
    ),
    "smoothed weighted": (
        lambda x, y: F.cross_entropy(x, y, weight, label_smoothing=0.2),
        ROWS,
        LABELS,
    ),
    "weighted rows": (
        lambda x, y: F.cross_entropy(x, y, weight, reduction="none"),
        ROWS,
        LABELS,
    ),
    "all ignored": (lambda x, y: F.cross_entropy(x, y, ignore_index=1), ROWS, i64([1, 1, 1, 1])),
    "nll of signals": (
        lambda x, y: F.nll_loss(x, y, reduction="none"),
        SEQUENCE,
        i64([[0, 1, 2, 0], [2, 2, 1, 0]]),
    ),
    "with its softmax": (
        lambda x, y: F.softmax_with_cross_entropy(x, y, return_softmax=True)[0],
        ROWS,
        LABELS[:, None],
    ),
    "second keywords": (
        lambda x: F.normalize(input=F.softmax(x, dim=0), dim=1, eps=1e-9),
        ROWS,
    ),
    "bce": (lambda p: F.binary_cross_entropy(p, const(BITS), weight), CHANCES),
    "focal": (lambda x: F.sigmoid_focal_loss(x, const(BITS)), ROWS),
    "huber": (lambda x, y: F.smooth_l1_loss(x, y, delta=2.0), ROWS, OTHER),
    "not huber": (lambda x, y: F.smooth_l1_loss(x, y, delta=2.0, is_huber=False), ROWS, OTHER),
    "kl of logs": (lambda x: F.kl_div(x, const(THIRD), log_target=True), ROWS),
    "ranking": (
        lambda x, y: F.margin_ranking_loss(x, y, const(BITS * 2 - 1), 0.3),
        ROWS,
        OTHER,
    ),
    "hinge": (lambda x: F.hinge_embedding_loss(x, const(BITS * 2 - 1)), ROWS),
    "cosine loss": (
        lambda x, y: F.cosine_embedding_loss(x, y, const(SIGNS), -0.5),
        ROWS,
        OTHER,
    ),
    "triplet": (lambda *x: F.triplet_margin_loss(*x, swap=True), ROWS, OTHER, THIRD),
    "soft margin": (lambda x: F.soft_margin_loss(x, const(BITS * 2 - 1)), ROWS),
    "cosine": (F.cosine_similarity, ROWS, OTHER),
    "distance": (lambda x, y: F.pairwise_distance(x, y, 3.0, keepdim=True), ROWS, OTHER),
    "bilinear": (F.bilinear, ROWS, OTHER, rand(2, 5, 5), rand(1, 2)),
    "label_smooth": (F.label_smooth, BITS),
    "sequence_mask": (lambda x: (F.sequence_mask(x), F.sequence_mask(x, 6, "bool")), LABELS),
    "one_hot": (F.one_hot, LABELS),
    "padding id": (lambda ids, table: F.embedding(ids, table, -1), i64([0, 3, 1]), ROWS),
    "downscaled": (
        lambda x: F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
        ROWS,
    ),
    "flat gain": (
        lambda x, w, b: F.layer_norm(x, [3, 4], w, b),
        SEQUENCE,
        rand(12),
        rand(12, seed=1),
    ),
    "group_norm last": (
        lambda x, w: F.group_norm(x, 2, weight=w, data_format="NHWC"),
        LAST,
        rand(4),
    ),
    "grouped heads": (F.scaled_dot_product_attention, QUERY, KEY, VALUE),
    "causal and short": (
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, scale=0.3),
        QUERY,
        KEY,
        VALUE,
    ),
    "conv3d": (
        lambda x, w: F.conv3d(x, w, stride=[1, 2, 1], padding=1),
        VOLUME,
        rand(3, 2, 2, 3, 2),
    ),
    "conv last": (
        lambda x, w, b: F.conv2d(
            x, w, b, 2, [[0, 0], [1, 0], [0, 2], [0, 0]], groups=2, data_format="NHWC"
        ),
        LAST,
        rand(6, 2, 2, 3),
        rand(6),
    ),
    "conv same": (
        lambda x, w: F.conv2d(x, w, stride=2, padding="same"),
        IMAGE,
        rand(1, 4, 4, 3),
    ),
    "conv1d transposed": (
        lambda x, w: F.conv1d_transpose(x, w, None, 2, 1, 1, 2, 2),
        SIGNAL,
        rand(4, 3, 3),
    ),
    "transposed to size": (
        lambda x, w: F.conv2d_transpose(x, w, stride=3, output_size=[15, 19]),
        IMAGE,
        rand(4, 1, 2, 2),
    ),
    "transposed same": (
        lambda x, w: F.conv2d_transpose(x, w, padding="SAME"),
        IMAGE,
        rand(4, 1, 3, 3),
    ),
    "conv3d transposed": (
        lambda x, w: F.conv3d_transpose(x, w, stride=2),
        VOLUME,
        rand(2, 1, 2, 2, 3),
    ),
    "same dilated": (
        lambda x, w: F.conv2d(x, w, stride=[1, 2], padding="SAME", dilation=2),
        IMAGE,
        rand(3, 4, 3, 2),
    ),
    "transposed same dilated": (
        lambda x, w: F.conv1d_transpose(x, w, stride=3, padding="same", dilation=2),
        SIGNAL,
        rand(4, 2, 2),
    ),
    "max positions same": (lambda x: F.max_pool2d(x, 3, 2, "SAME", True), IMAGE),
    "avg same counted": (lambda x: F.avg_pool2d(x, [2, 3], 2, "SAME", False, False), IMAGE),
    "avg uneven counted": (lambda x: F.avg_pool1d(x, 4, 2, [2, 0], False, True), SIGNAL),
    "avg divisor at edges": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, True, 5), IMAGE),
    "avg divisor counted": (lambda x: F.avg_pool3d(x, 2, 2, 0, True, False, 3), VOLUME),
    "wrap and crop": (lambda x: F.pad(x, [2, -1, -2, 3], "circular"), IMAGE),
    "reflect and crop": (lambda x: F.pad(x, [-5, 4], "reflect"), SIGNAL),
    "nearest in float32": (
        lambda x: (F.interpolate(x, [82, 46]), F.interpolate(x, scale_factor=[41, 2.7])),
        rand(1, 1, 2, 14),
    ),
    "barely scaled": (
        lambda x: [
            F.interpolate(x, scale_factor=[1.1, last], mode=mode)
            for mode in ("nearest", "bilinear", "bicubic")
            for last in (1.1, 1.2)
        ],
        IMAGE,
    ),
    "to one row": (
        lambda x: [F.interpolate(x, [1, 4], mode=mode) for mode in ("bilinear", "bicubic")],
        IMAGE,
    ),
    "unfold": (lambda x: F.unfold(x, [2, 3], 2, [1, 0, 2, 1]), IMAGE),
    "fold": (lambda x: F.fold(x, [3, 4], 2), rand(2, 8, 6)),
    "max positions": (lambda x: F.max_pool2d(x, 3, 2, 1, return_mask=True), IMAGE),
    "max last": (lambda x: F.max_pool2d(x, 2, padding="SAME", data_format="NHWC"), LAST),
    "max_pool1d": (lambda x: F.max_pool1d(x, 3, 2, ceil_mode=True), rand(2, 2, 8)),
    "max past the end": (lambda x: F.max_pool2d(x, 3, 3, 1, ceil_mode=True), rand(1, 1, 6, 7)),
    "max_pool3d": (lambda x: F.max_pool3d(x, 2), VOLUME),
    "avg_pool1d": (lambda x: F.avg_pool1d(x, 3, 2, 1), SIGNAL),
    "avg ceil": (lambda x: F.avg_pool2d(x, 3, 2, 1, True), IMAGE),
    "avg ceil counted": (lambda x: F.avg_pool2d(x, 3, 2, 1, True, False), IMAGE),
    "avg divisor": (lambda x: F.avg_pool2d(x, 2, divisor_override=3), IMAGE),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 2, 1), VOLUME),
    "adaptive keeps": (lambda x: F.adaptive_avg_pool2d(x, [None, 4]), IMAGE),
    "adaptive last": (lambda x: F.adaptive_avg_pool2d(x, [1, 4], "NHWC"), LAST),
    "adaptive max": (lambda x: F.adaptive_max_pool2d(x, [3, 1], True), IMAGE),
    "adaptive signals": (
        lambda x: (F.adaptive_avg_pool1d(x, 3), F.adaptive_max_pool1d(x, 3)),
        SIGNAL,
    ),
    "nearest fraction": (lambda x: F.interpolate(x, scale_factor=1.7), IMAGE),
    "bilinear fraction": (
        lambda x: F.interpolate(x, scale_factor=[1.7, 0.6], mode="bilinear"),
        IMAGE,
    ),
    "align_mode": (lambda x: F.interpolate(x, [7, 9], mode="bilinear", align_mode=1), IMAGE),
    "bicubic": (lambda x: F.interpolate(x, [7, 4], mode="bicubic"), IMAGE),
    "linear": (lambda x: F.interpolate(x, [11], mode="linear", align_corners=True), SIGNAL),
    "trilinear": (lambda x: F.interpolate(x, scale_factor=2, mode="trilinear"), VOLUME),
    "area": (lambda x: F.interpolate(x, [2, 4], mode="area"), IMAGE),
    "pad from the right": (lambda x: F.pad(x, [1, 0, 0, 2], pad_from_left_axis=False), ROWS),
    "pad the last axis": (lambda x: F.pad(x, [1, 2]), ROWS),
    "pad last": (lambda x: F.pad(x, [1, 2, 3, 0], "reflect", data_format="NHWC"), LAST),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x, 2), rand(1, 8, 2, 3)),
    "pixel_shuffle last": (lambda x: F.pixel_shuffle(x, 2, "NHWC"), rand(1, 2, 3, 8)),
    "pixel_unshuffle": (lambda x: F.pixel_unshuffle(x, 2), rand(1, 2, 4, 6)),
    "channel_shuffle": (lambda x: F.channel_shuffle(x, 2), rand(1, 6, 2, 2)),
}


lengths = i64([3, 1])


class Decoding(nn.Layer):
    def __init__(self):
        super().__init__()
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, 0.0), 2)

    def forward(self, x, memory):
        first, cache = self.decoder(x[:, :2], memory, cache=self.decoder.gen_cache(memory))
        return first, self.decoder(x[:, 2:], memory, cache=cache)[0]


class Projecting(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(5, 3, proj_size=2)

    def forward(self, x, h, c):
        return self.cell(x, (h, c))


# Each makes a layer, and has its inputs.
LAYERS = {
    "PReLU": (lambda: nn.PReLU(4), IMAGE),
    "Bilinear": (lambda: nn.Bilinear(5, 5, 2), ROWS, OTHER),
    "Unflatten": (lambda: nn.Unflatten(1, [2, 2]), SIGNAL),
    "Pad2D": (lambda: nn.Pad2D([1, 0, 2, 1], "replicate"), IMAGE),
    "Pad1D": (lambda: nn.Pad1D(2, value=3.0), SIGNAL),
    "UpsamplingBilinear2D": (lambda: nn.UpsamplingBilinear2D([7, 7]), IMAGE),
    "reflecting Conv2D": (lambda: nn.Conv2D(4, 2, 3, padding=2, padding_mode="reflect"), IMAGE),
    "Conv1DTranspose": (lambda: nn.Conv1DTranspose(4, 2, 3, 2, groups=2), SIGNAL),
    "BatchNorm": (lambda: nn.BatchNorm(4, act="relu"), IMAGE),
    "BatchNorm2D last": (lambda: nn.BatchNorm2D(4, 0.5, data_format="NHWC"), LAST),
    "BatchNorm2D of one value": (lambda: nn.BatchNorm2D(4), rand(1, 4, 1, 1)),
    "BatchNorm1D of one frozen": (lambda: nn.BatchNorm1D(5, use_global_stats=True), ROWS[:1]),
    "cropping Pad2D": (lambda: nn.Pad2D([2, -1, -1, 0], value=3.0), IMAGE),
    "same dilated Conv1D": (lambda: nn.Conv1D(4, 2, 3, padding="same", dilation=3), SIGNAL),
    "BatchNorm3D frozen": (lambda: nn.BatchNorm3D(2, use_global_stats=True), VOLUME),
    "InstanceNorm2D": (lambda: nn.InstanceNorm2D(4), IMAGE),
    "attention weights": (
        lambda: nn.MultiHeadAttention(4, 2, need_weights=True),
        SEQUENCE,
        MEMORY,
        MEMORY,
    ),
    "Transformer": (
        lambda: nn.Transformer(4, 2, 1, 2, 6, 0.0, normalize_before=True),
        MEMORY,
        SEQUENCE,
    ),
    "cached decoding": (Decoding, SEQUENCE, MEMORY),
    "SimpleRNN": (lambda: nn.SimpleRNN(4, 3, 2, "bidirect", activation="relu"), SEQUENCE),
    "GRU from states": (lambda: nn.GRU(4, 3, 2, "bidirect"), SEQUENCE, rand(4, 2, 3)),
    "RNN": (lambda: nn.RNN(nn.LSTMCell(4, 3), is_reverse=True), SEQUENCE, None, lengths),
    "BiRNN": (lambda: nn.BiRNN(nn.GRUCell(4, 3), nn.SimpleRNNCell(4, 3), True), SEQUENCE),
    "projecting LSTMCell": (Projecting, ROWS, rand(4, 2), rand(4, 3)),
}


def of_function(compile, function, *inputs):
    return observe(compile(function), None, inputs)


def of_layer(compile, make, *inputs):
    layer = seeded(make())
    seen = observe(compile(layer), layer, inputs)
    del seen["buffers"]  # Paddle's recurrent layers have one for cuDNN
    frozen = [parameter for parameter in layer.parameters() if parameter.stop_gradient]
    return seen | {"frozen": frozen, "keys": sorted(layer.state_dict())}


for name, entry in FUNCTIONS.items():
    row(f"function {name}", of_function, *entry)
for name, entry in LAYERS.items():
    row(f"layer {name}", of_layer, *entry)
