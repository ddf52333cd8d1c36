"""Says that some ops together are one that other runtimes know by name, such as a convolution.

    y = ...windows, products and sums of x and w...
    z = stands_for(y, x, w, kind="conv", strides=(2, 2), ...)

The function that staged the parts says so itself, so no exporter has to recognise them. Only what
is staged for saving has these marks. They are identities, so the parts stay the definition.
"""

from __future__ import annotations

from dy2st_core.ir import Attr, Primitive, each

# The operands that follow the result, of which those in brackets may be left out; the attributes.
# `channels` is an axis, and `pads` has the margin before and after each spatial axis in turn.
# `covers` counts the ops before the mark that fail only if the operands' shapes do not suit it.
KINDS = (
    "conv",  # x, weight, [bias]; channels, strides, pads, dilations, groups
    "conv_transpose",  # as conv; and extras, which lengthen the result
    "max_pool",  # x; channels, kernel, strides, pads
    "avg_pool",  # as max_pool; and counts_pads
    "mean",  # x; axes, none of which is empty
    "batch_norm",  # x, epsilon, weight, bias, mean, variance; channels
    "instance_norm",  # x, epsilon, weight, bias; channels
    "layer_norm",  # x, epsilon, weight, [bias]; axis, the first that is normalised
    "rms_norm",  # as layer_norm, with no bias
    "resize",  # x, and an int64 size or a float factor for each spatial axis; channels, mode, grid
    "softmax",  # x; axis
    "log_softmax",  # x; axis
    "gelu",  # x; approximate
    "relu",  # x
    "sigmoid",  # x
    "prelu",  # x, slopes
    "leaky_relu",  # x, slope
    "elu",  # x, alpha
    "clip",  # x, least, most
    "hardsigmoid",  # x, slope, offset
    "hardswish",  # x
    # x, two weights, two biases, the first states; axis, of time; reverse; output, which is 0 for
    # the sequence and then counts the last states
    *("lstm", "gru", "tanh_rnn", "relu_rnn"),
)

stands_for = Primitive(
    "stands_for",
    infer=lambda result, *operands, kind, **attrs: result,
    kernel=lambda xp, result, *operands, kind, **attrs: result,
    vjp=each(lambda grad, *values, **attrs: grad),
    attributes={
        "kind": KINDS,
        "mode": ("nearest", "linear", "cubic"),
        "grid": ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        **dict.fromkeys(("axis", "channels", "groups", "covers", "output"), Attr.COUNT),
        **dict.fromkeys(("axes", "kernel", "strides", "pads", "dilations", "extras"), Attr.COUNTS),
        **dict.fromkeys(("approximate", "counts_pads", "reverse"), Attr.FLAG),
    },
    is_identity=True,
)

# What an exporter puts in the place of a mark that it honours, after which the parts are dead.
standard_op = Primitive("standard_op", infer=lambda *operands, type, **attrs: type, kernel=None)
