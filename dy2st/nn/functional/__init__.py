"""The functions behind the layers.

They are composed from tensor functions and never read data, so they stage without conversion.
"""

from dy2st.nn.functional.activation import (
    celu,
    elu,
    gelu,
    glu,
    gumbel_softmax,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    mish,
    prelu,
    relu,
    relu6,
    relu_,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softshrink,
    softsign,
    swiglu,
    swish,
    tanh,
    tanhshrink,
    thresholded_relu,
)
from dy2st.nn.functional.attention import scaled_dot_product_attention
from dy2st.nn.functional.channels import local_response_norm, maxout, rms_norm, temporal_shift
from dy2st.nn.functional.common import (
    bilinear,
    cosine_similarity,
    dropout,
    dropout2d,
    dropout3d,
    embedding,
    label_smooth,
    linear,
    one_hot,
    pairwise_distance,
    sequence_mask,
)
from dy2st.nn.functional.conv import (
    conv1d,
    conv1d_transpose,
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    fold,
    unfold,
)
from dy2st.nn.functional.ctc import ctc_loss
from dy2st.nn.functional.inplace import (
    elu_,
    hardtanh_,
    leaky_relu_,
    softmax_,
    tanh_,
    thresholded_relu_,
)
from dy2st.nn.functional.loss import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    cross_entropy,
    hinge_embedding_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    nll_loss,
    sigmoid_focal_loss,
    smooth_l1_loss,
    soft_margin_loss,
    softmax_with_cross_entropy,
    square_error_cost,
    triplet_margin_loss,
)
from dy2st.nn.functional.noise import alpha_dropout, dropout1d, feature_alpha_dropout, rrelu
from dy2st.nn.functional.norm import batch_norm, group_norm, instance_norm, layer_norm, normalize
from dy2st.nn.functional.padding import pad, zeropad2d
from dy2st.nn.functional.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from dy2st.nn.functional.resize import (
    channel_shuffle,
    interpolate,
    pixel_shuffle,
    pixel_unshuffle,
    upsample,
)
from dy2st.nn.functional.sampling import affine_grid, grid_sample
from dy2st.nn.functional.task_losses import (
    dice_loss,
    gaussian_nll_loss,
    log_loss,
    multi_label_soft_margin_loss,
    multi_margin_loss,
    poisson_nll_loss,
    triplet_margin_with_distance_loss,
)
from dy2st.nn.functional.unpooling import max_unpool1d, max_unpool2d, max_unpool3d

logsigmoid = log_sigmoid

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "affine_grid", "alpha_dropout", "avg_pool1d",
    "avg_pool2d", "avg_pool3d", "batch_norm", "bilinear", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "celu", "channel_shuffle", "conv1d", "conv1d_transpose",
    "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose", "cosine_embedding_loss",
    "cosine_similarity", "cross_entropy", "ctc_loss", "dice_loss", "dropout", "dropout1d",
    "dropout2d", "dropout3d", "elu", "elu_", "embedding", "feature_alpha_dropout", "fold",
    "gaussian_nll_loss", "gelu", "glu", "grid_sample", "group_norm", "gumbel_softmax", "hardshrink",
    "hardsigmoid", "hardswish", "hardtanh", "hardtanh_", "hinge_embedding_loss", "instance_norm",
    "interpolate", "kl_div", "l1_loss", "label_smooth", "layer_norm", "leaky_relu", "leaky_relu_",
    "linear", "local_response_norm", "log_loss", "log_sigmoid", "log_softmax", "logsigmoid",
    "margin_ranking_loss", "max_pool1d", "max_pool2d", "max_pool3d", "max_unpool1d", "max_unpool2d",
    "max_unpool3d", "maxout", "mish", "mse_loss", "multi_label_soft_margin_loss",
    "multi_margin_loss", "nll_loss", "normalize", "one_hot", "pad", "pairwise_distance",
    "pixel_shuffle", "pixel_unshuffle", "poisson_nll_loss", "prelu", "relu", "relu6", "relu_",
    "rms_norm", "rrelu", "scaled_dot_product_attention", "selu", "sequence_mask", "sigmoid",
    "sigmoid_focal_loss", "silu", "smooth_l1_loss", "soft_margin_loss", "softmax", "softmax_",
    "softmax_with_cross_entropy", "softplus", "softshrink", "softsign", "square_error_cost",
    "swiglu", "swish", "tanh", "tanh_", "tanhshrink", "temporal_shift", "thresholded_relu",
    "thresholded_relu_", "triplet_margin_loss", "triplet_margin_with_distance_loss", "unfold",
    "upsample", "zeropad2d",
]  # fmt: skip
