"""Which functions `auto_cast` runs in which precision. The lists are Paddle 3.3's.

A *family* is the functions of one module, in `tensor/functions` or `nn/functional`.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# In half precision
WHITE = _names("""
    attend conv1d conv2d einsum inner linear matmul mm scaled_dot_product_attention tensordot
""")

# In float32 at O1, since they overflow or gather errors
BLACK = _names("""
    acos asin atanh cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm
    layer_norm log log10 log2 log_softmax mean norm normalize pairwise_distance pow prod
    reciprocal renorm rsqrt sinh softmax softmin softplus square sum tan tanhshrink vector_norm
""")
BLACK_FAMILIES = _names("loss task_losses")

# In float32 at O2 as well. So is what has no half-precision form.
ALWAYS_BLACK = _names("""
    as_complex complex cond embedding interpolate matrix_norm polar scatter upsample
""")
ALWAYS_BLACK_FAMILIES = _names("ctc decompositions detection fft signal subspaces")

# These only move or compare elements, so they are cast only if a list names them.
EXACT_FAMILIES = _names("channels complexes gathering joining logic padding search")
# These have no operands to speak of, or write to them.
UNTOUCHED_FAMILIES = _names("creation inplace random")
# These compute with no floats, or call the user's code. They are published as they are.
UNWRAPPED_FAMILIES = _names("backward devices dtypes memory operators places printing shapes")

# Only the input is cast, and the result has its dtype. Gains and statistics stay in float32.
NORMS = _names("batch_norm instance_norm layer_norm")
# The rows are cast rather than the whole table.
LOOK_UPS = _names("embedding")
# Parameters that are never cast
SPARED = _names("attn_mask mask out")

_MATMUL, _INTERPOLATE = "matmul matmul_v2", "linear nearest bilinear bicubic trilinear".split()

# What else a custom list may call a function: the ops by which Paddle computes it.
PADDLE_NAMES = {
    **dict.fromkeys(["inner", "matmul", "mm", "tensordot"], _MATMUL),
    "scaled_dot_product_attention": "flash_attn",
    **dict.fromkeys(["conv1d", "conv2d"], "conv2d depthwise_conv2d"),
    **dict.fromkeys(["interpolate", "upsample"], " ".join(f"{x}_interp_v2" for x in _INTERPOLATE)),
    **dict.fromkeys(["norm", "matrix_norm", "vector_norm"], "pnorm p_norm frobenius_norm"),
    **dict.fromkeys(["normalize", "pairwise_distance"], "pnorm p_norm"),
    **{f"{kind}_pool{n}d": f"pool{max(n, 2)}d" for kind in ("avg", "max") for n in (1, 2, 3)},
    **{name: f"reduce_{name}" for name in ("max", "mean", "min", "prod", "sum")},
    "add": "elementwise_add",
    "attend": "flash_attn scaled_dot_product_attention",
    "binary_cross_entropy": "bce_loss",
    "binary_cross_entropy_with_logits": "sigmoid_cross_entropy_with_logits",
    "conv1d_transpose": "conv2d_transpose",
    "cross_entropy": "softmax_with_cross_entropy cross_entropy_with_softmax cross_entropy2",
    "divide": "elementwise_div",
    "embedding": "lookup_table lookup_table_v2",
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
    "kl_div": "kldiv_loss",
    "linear": f"linear_v2 fused_gemm_epilogue {_MATMUL}",
    "maximum": "elementwise_max",
    "minimum": "elementwise_min",
    "multiply": "elementwise_mul",
    "pow": "elementwise_pow",
    "remainder": "elementwise_mod",
    "smooth_l1_loss": "huber_loss",
    "subtract": "elementwise_sub",
    "tanhshrink": "tanh_shrink",
}
