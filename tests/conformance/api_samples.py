"""A call of every public op: the tables of other tests, and the calls that those lack."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from calls.expressions import EXPRESSIONS, function_of, operands_of
from calls.functions_and_layers import FUNCTIONS, LAYERS
from harness import F, seeded

import dy2st

sys.path.append(str(Path(__file__).parents[1] / "nn"))
from test_forwarding_layers import CASES

_UNRECORDED = """
p.floor_divide(n, k); p.true_divide(x, pos); p.add_n([x, y]); p.cast(x, 'float32'); p.rank(x)
p.as_tensor(x); p.to_tensor(x); p.assign(x); p.ones(x.shape); x.new_zeros(v.shape); x.type_as(n)
x.new_full(v.shape, 2.0); p.unbind(x, 1); p.to_tensor(k.tolist()); p.bitwise_not(n)
p.bitwise_left_shift(n, k); p.equal(n, k); p.not_equal(n, k); p.greater_equal(x, y); p.max(x, 1)
p.min(z); p.less_than(x, y); p.logical_not(m); p.logical_or(m, x); x.contiguous(); p.argmax(x, 1)
p.argmin(x); p.atleast_1d(s, x); p.transpose(z, [2, 0, 1]); p.t(x)
p.zeros(p.broadcast_shape(z.shape, v.shape)); p.zeros(p.broadcast_shapes(x.shape, [2, 1, 1]))
x.clone().apply(p.sin); x.detach().apply_(p.sin); p.multinomial(pos, 2); p.multinomial(pos, 5, True)
p.bernoulli(pos / 3); p.normal(x, pos); p.log_normal(shape=x.shape); p.rand(x.shape); p.rand_like(x)
p.randn(x.shape); p.randn_like(x); p.randint(0, x.shape[0], x.shape); p.randint_like(n, 9)
p.randperm(x.shape[1]); p.uniform(x.shape); x.clone().cast_('float32'); z.clone().flatten_(1)
x.clone().reshape_([-1]); x.clone().t_(); x[:1].clone().squeeze_(0); z.clone().transpose_([1, 0, 2])
p.where_(m, x.clone(), y); x.clone().cauchy_(); x.clone().geometric_(0.5); x.clone().log_normal_()
x.clone().normal_(); x.clone().exponential_(); x.clone().uniform_(); x.clone().fill_(2.0)
x.clone().copy_(v); (c := x.detach().clone(), c.set_value(y))[0]; x.clone().cumsum_(1)
p.increment(u[:1].clone()); p.linalg.lstsq(x.T, y.T); p.linalg.svd(a, True)[1]
p.linalg.lu_unpack(*p.linalg.lu(x)); p.linalg.lu_solve(a * a, *p.linalg.lu(a)); p.linalg.eigvals(a)
p.linalg.eig(a)[1].abs(); p.linalg.householder_product(x.T, u); p.linalg.ormqr(x.T, u, y.T)
p.linalg.svd_lowrank(x)[1]; p.linalg.pca_lowrank(x.T, 1)[1]
p.linalg.qr(a, 'complete'); p.linalg.lstsq(x.T, y.T, driver='gelsd')
p.linalg.svd(x.detach(), True)[1]; p.linalg.solve(a[None], u[None])
F.affine_grid(z[:, :2, :3], z[:, None].shape); F.grid_sample(z[None], z[None, ..., :2].flip(1))
F.batch_norm(z, u.detach() * 0, u.detach().exp(), u, u, True, data_format='NCL'); F.conv1d(z, z * 2)
F.dice_loss(pos, i[:, None]); F.dropout1d(z); F.gumbel_softmax(x, hard=True); F.instance_norm(z)
F.log_loss(pos / 3, y); F.rms_norm(z, z.shape[1:], x); F.square_error_cost(x, y)
F.temporal_shift(z.mT[..., None], 2); F.upsample(z, [7]); F.zeropad2d(z[None], [1, 0, 2, 1])
F.linear(z, x.T, u); F.softmax_(x.clone()); F.elu_(x.clone()); F.hardtanh_(x.clone())
F.leaky_relu_(x.clone()); F.tanh_(x.clone()); F.thresholded_relu_(x.clone())
p.fft.ifftshift(x, 0)
p.as_complex(z[..., :2]).imag(); p.fft.fftfreq(x.shape[1]); p.fft.irfft(x, x.shape[0] + 3)
"""

# Windows, counts and factors that come from a shape or from a tensor.
_RUN_TIME_ARGUMENTS = """
F.interpolate(z[None], x.T.shape, mode='area'); F.interpolate(z[None], p.shape(x.T), mode='bicubic')
F.interpolate(z[None], scale_factor=pos[0, :2].detach() + 1, mode='bilinear')
F.interpolate(z, scale_factor=s.detach() * 2); F.interpolate(z, scale_factor=s.item() + 0.3)
F.interpolate(z, scale_factor=x.shape[1] / x.shape[0], mode='linear', recompute_scale_factor=True)
F.interpolate(z, scale_factor=0.5, mode='area'); F.adaptive_avg_pool1d(z, u.shape)
F.adaptive_max_pool2d(z[None], [k[1], None], True); F.adaptive_avg_pool2d(z[None], k[1:3])
F.avg_pool2d(z[None], z.shape[1:]); F.avg_pool1d(z, k[2], k[1], k[0], False, True)
F.max_pool2d(z[None], z.shape[1:]); F.max_pool1d(z, k[1], k[0], 'SAME'); F.max_pool1d(z, u.shape, 2)
F.conv2d(z[:, None], x[None, None, 1:, 1:]); F.conv1d(z, z, None, k[1], k[2], k[1])
F.conv1d(z, z[..., 1:], None, k[1], 'SAME'); F.conv1d(z, x[:, None], groups=z.shape[1])
F.conv1d_transpose(z[..., ::2], a[..., None], stride=2, output_size=z.shape[2:])
F.conv1d_transpose(z, a[..., None], None, k[2], k[0], k[1]); F.unfold(z[None], k[1], k[0])
F.fold(F.unfold(z[None], 2), z.shape[1:], 2); F.fold(z.flatten(1)[..., None], x.shape, x.shape)
F.max_unpool1d(*F.max_pool1d(z, k[1], return_mask=True), k[1]); F.pad(z, [-k[0], u.shape[0]])
F.pad(z, [k[1], k[2]], 'reflect'); F.pad(z, [x.shape[0], 1], 'circular')
F.layer_norm(z, z.shape[1:], x); F.group_norm(z, z.shape[1], data_format='NCL')
F.one_hot(i, x.shape[1]); F.sequence_mask(i, k[3]); F.pixel_shuffle(z.mT[..., None], k[1])
F.pixel_unshuffle(z.transpose([1, 0, 2])[None], k[1]); F.channel_shuffle(z.mT[..., None], k[1])
F.maxout(z.mT[..., None], k[1]); F.local_response_norm(z, k[2])
F.temporal_shift(z.mT[..., None], z.shape[0]); p.unfold(x, 1, u.shape[0], k[0]); p.diagonal(x, k[0])
p.diag(v, -k[0]); p.diag_embed(x, k[1]); p.trace(x, u.shape[0] - 2); p.diagonal_scatter(x, u, k[0])
p.tril_indices(*x.shape, k[0]); p.vander(v, u.shape[0]); p.as_strided(x, x.T.shape, [1, x.shape[1]])
p.eye(*x.shape); p.shard_index(k[:, None], x.size, k[1], k[0]); p.linspace(0, 1, x.shape[0])
p.arange(x.size); p.split(v, p.bincount(k % 3, minlength=3)[:3].tolist())
p.split(v, p.bincount(k % 3).tolist()); p.chunk(z, v.shape[0], 2); p.tensor_split(x, u.shape[0], 1)
p.crop(z, z[:, 1:].shape); x.reshape([int(np.prod(x.shape))])
p.zeros([int(np.ceil(x.shape[1] / 3))]); x * np.sqrt(x.size); x[:, : np.minimum(x.shape[0], 2)]
x[: np.max(x.shape) - 2]; x[np.clip(x.shape[1], 0, 2)]; p.tensor_split(x, k.tolist(), 1)
[f(row) for f, row in zip([p.sin, p.cos], x)]; p.autograd.jacobian((x @ v).sin(), v)
p.autograd.hessian((x @ v).sin().sum(), v); p.autograd.jacobian((a @ x).tanh(), x, 0)
p.autograd.hessian((x**3).sum(1), x, 0)
"""


class Sample(NamedTuple):
    make: Callable[[], Any]  # a function, or a new layer
    arrays: tuple[Any, ...]
    ops: list[Any]  # the public functions that it names


def _named(text: str) -> list[Any]:
    owners = [dy2st, dy2st.linalg, dy2st.fft, dy2st.signal, dy2st.Tensor]
    names = re.findall(r"(F)?\.(\w+)", text)
    return [vars(owner).get(name) for of, name in names for owner in ([F] if of else owners)]


def _of_expression(text: str) -> Sample:
    function = functools.cache(partial(function_of, text))
    return Sample(function, (*operands_of(text).values(),), _named(text))


def _in_place(texts: list[str]) -> list[str]:
    """`x.clone().f_(y)`, for the first `p.f(x, y)` of each function that has such a form."""
    forms: dict[Any, str] = {}
    for text in texts:
        if (call := re.fullmatch(r"p\.(\w+)\(([^,()]+)(?:, )?(.*)", text)) is not None:
            name, first, rest = call.groups()
            if form := getattr(dy2st.Tensor, f"{name}_", None):
                forms.setdefault(form, f"({first}).clone().{name}_({rest}")
    named = _named(" ".join(texts))
    return [text for form, text in forms.items() if form not in named]


def _of_function(function: Any, *arrays: np.ndarray) -> Sample:
    is_own = function.__name__ == "<lambda>"
    ops = [*map(vars(F).get, function.__code__.co_names)] if is_own else [function]
    return Sample(lambda: function, arrays, ops)


def _of_layer(make: Callable[[], Any], *arrays: Any) -> Sample:
    return Sample(lambda: seeded(make()), arrays, [])


def _of_forwarder(name: str, function: Any, arrays: Any, settings: dict[str, Any]) -> Sample:
    # A leaf that requires a gradient cannot be written to.
    layer = partial(
        getattr(dy2st.nn, name), **{k: v for k, v in settings.items() if k != "inplace"}
    )
    return Sample(layer, arrays, [getattr(function, "func", function)])


_TEXTS = [*EXPRESSIONS, *re.split("; |\n+", (_UNRECORDED + _RUN_TIME_ARGUMENTS).strip())]
SAMPLES = {
    **{text: _of_expression(text) for text in [*_TEXTS, *_in_place(_TEXTS)]},
    **{f"function {name}": _of_function(*entry) for name, entry in FUNCTIONS.items()},
    **{f"layer {name}": _of_layer(*entry) for name, entry in LAYERS.items()},
    **{f"nn.{name}": _of_forwarder(name, *case) for name, case in CASES.items()},
}
