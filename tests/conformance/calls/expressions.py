"""Single calls of the tensor API, each the text of an expression in which `p` is the package."""

import linecache

import numpy as np
from harness import F, fw, observe, row

_random = np.random.RandomState(0)


def _floats(*shape):
    return _random.uniform(-1, 1, shape).round(3)


_root = _floats(3, 3)
OPERANDS = {
    "x": _floats(3, 4),
    "y": _floats(3, 4),
    "z": _floats(2, 3, 4),
    "v": _floats(4),
    "u": _floats(3),
    "s": np.array(0.75),
    "pos": _floats(3, 4) + 1.25,
    "a": _floats(3, 3) + 2 * np.eye(3),
    "spd": _root @ _root.T + np.eye(3),
    "gaps": np.array([[1, np.nan, 3, 2], [4, 0, -1, 7], [np.nan, np.nan, 5, 6]]),
    "odd": np.array([np.nan, np.inf, -np.inf, -0.0, 2.0]),
    "i": np.array([2, 0, 1]),
    "j": np.array([[1, 0], [3, 2], [0, 3]]),
    "dup": np.array([[1, 1], [3, 0], [0, 0]]),
    "n": np.array([[12, -7, 3, 3], [0, 18, -4, 3], [12, -7, 3, 3]]),
    "k": np.array([1, 2, 3, 6]),
    "m": _floats(3, 4) > 0,
}

_UNARY = """abs acos asin asinh atan atanh ceil cos cosh deg2rad erf erfinv exp expm1 floor frac neg
negative positive rad2deg reciprocal round sgn sigmoid sign signbit sin sinc sinh square stanh tan
tanh trunc lgamma digamma isreal is_empty numel ravel msort argwhere count_nonzero diff diagflat
diag_embed tril triu trace diagonal rot90 matrix_transpose atleast_3d median nanmedian cumsum
logcumsumexp amax amin var std logsumexp zeros_like ones_like pdist trapezoid cumulative_trapezoid
"""
_BINARY = """add subtract multiply divide maximum minimum fmax fmin atan2 hypot logaddexp copysign
heaviside inner outer kron dot vecdot dist cdist isclose allclose equal_all greater_than less_equal
logical_and logical_xor
"""
_SQUARE = "det slogdet inv pinv matrix_exp svdvals cond matrix_norm matrix_rank cov corrcoef"

EXPRESSIONS = [
    *(f"p.{name}(x)" for name in _UNARY.split()),
    *(f"p.{name}(x, y)" for name in _BINARY.split()),
    *(f"p.linalg.{name}(a)" for name in _SQUARE.split()),
    *(f"p.{name}(pos)" for name in "log log2 log10 log1p sqrt rsqrt".split()),
    *(f"p.{name}(odd)" for name in "isnan isinf isfinite isposinf isneginf signbit".split()),
    *(f"p.{name}(n, k)" for name in "gcd lcm bitwise_and bitwise_or bitwise_xor mod isin".split()),
    *(f"p.{name}([x, y])" for name in "hstack vstack dstack column_stack block_diag".split()),
    *(f"p.quantile(x, 0.4, 1, interpolation={how!r})" for how in ("lower", "higher", "nearest")),
    *(f"p.linalg.matrix_norm(x, {order})" for order in "1 -1 2 -2 p.inf -p.inf 'nuc'".split()),
    *(f"p.linalg.vector_norm(x, {order}, 1)" for order in "0 1 3 0.5 -1 p.inf -p.inf".split()),
    *(
        f"p.put_along_axis(x, dup, y[:, :2], 1, {how!r}, {own})"
        for how in ("add", "mul", "mean", "amax", "amin")
        for own in (True, False)
    ),
    *"""
p.acosh(pos + 1); p.logit(pos / 3); p.logit(x, 0.1); p.round(x, 1)
p.nan_to_num(odd, 1.0, 9.0, -9.0); p.polygamma(pos, 1); p.polygamma(pos, 3)
p.multigammaln(pos + 1, 2); p.lgamma(pos * 30); p.add(x, y, alpha=2); p.subtract(x, v, alpha=3)
p.divide(n, k, rounding_mode='trunc'); p.divide(x, pos, rounding_mode='floor'); p.pow(pos, y)
p.lerp(x, y, 0.25); p.lerp(x, v, pos); p.scale(x, 2.0, 1.0); p.scale(x, 2.0, 1.0, False)
p.scale(n, 2.0, 1.0); p.clip(x, -0.5, 0.25); p.fmax(gaps, x); p.ldexp(x, k); n << k; n >> k
p.bitwise_right_shift(n, k, False); ~n; -n; n ** 2; x.sum(dim=1); p.amax(input=x, dim=0)
p.add(x, other=y); z.mean([0, 2], True); z.prod(1); x.T; p.nansum(gaps, 1); p.nanmean(gaps, 1)
p.count_nonzero(n, 1, True); p.reduce_as(z, v); p.var(z, 1, correction=0); p.cumprod(x, 1)
p.cummax(x, 1); p.cummin(x, 0); p.cummax(n, 1); p.logcumsumexp(x, 1); p.diff(x, 2)
p.diff(x, 1, 0, y, y); p.softmax(x, -1); p.all(m, 0); m.any(1); p.median(x, 1); p.median(x, 0, True)
p.median(x, 1, mode='min'); p.nanmedian(gaps, 1); p.quantile(x, 0.3)
p.quantile(z, [0.1, 0.9], [0, 2], True); p.nanquantile(gaps, 0.6, 1)
p.quantile(x, 0.4, 1, interpolation='midpoint'); p.bincount(k); p.bincount(k, v, 9)
p.histogram(x, 4); p.histogram(x, 3, -0.5, 0.5); p.histogram_bin_edges(x, 4); p.trapezoid(x, v)
p.trapezoid(x, dx=0.5, axis=0); p.linalg.cov(x, False, False); p.sort(z, 1, True)
p.argsort(n, 0, stable=True); p.topk(z, 2, 1); p.kthvalue(x, 2); p.mode(n, 1)
p.kthvalue(z, 1, 0, True); p.searchsorted(p.sort(v), x); p.searchsorted(p.sort(y), x, True, True)
p.bucketize(n, k, right=True); p.unique(n, True, True, True); p.unique(n, True, True, True, 0)
p.unique(n, axis=1); p.unique_consecutive(n, True, True); p.nonzero(n); p.where(m); p.where(m, x, v)
p.masked_fill(x, m, s); p.masked_select(x, m); p.masked_scatter(x, m, z); z.reshape([0, -1])
z.view([-1, 4]); z.flatten(1); z.unflatten(2, [2, -1]); x.view_as(y.T); z.permute(2, 0, 1)
z.moveaxis([0, 1], [2, 0]); z.mT; p.rot90(z, 3, [1, 2]); p.rot90(x, 2); x.unsqueeze([2, 0])
x[:, :1].squeeze(1); p.atleast_2d(s, v); v.expand([2, -1]); v.expand_as(z)
p.broadcast_tensors([v, u[:, None]]); z.flip([0, 2]); z.roll([1, -5], [0, 2]); x.roll(5)
x.tile([2, 1, 2]); x.repeat(2, 3); x.repeat_interleave(2, 0); x.repeat_interleave(k, 1)
p.concat([x, y[:1]]); p.stack([x, y], 2); p.split(x, [1, -1, 2], 1); p.chunk(x, 2, 1)
p.tensor_split(x, 3, 1); p.tensor_split(x, [1, 3], 1); p.hsplit(x, 2); p.vsplit(x, [1])
p.dsplit(z, 2); p.unstack(z, 1, 3); p.meshgrid(u, v); p.cartesian_prod([u, v]); p.diag(v, -1, 2.0)
p.diag(x, 1); p.diag_embed(x, 1, 0, 2); p.diagonal(z, -1, 2, 1); p.trace(z, 1, 1, 2)
p.diagonal_scatter(x, u); p.tril(z, 1); p.triu(x, -1); p.tril_indices(3, 4, 1); p.triu_indices(3)
p.vander(v, 3); x.clone().fill_diagonal_(2.0); x.T.clone().fill_diagonal_(2.0, 1); p.gather(x, i)
p.gather(x, 1, j); p.gather_nd(z, j[:, :1] % 2); p.index_select(z, i, 2); p.index_sample(x, j)
p.take(x, j - 2); p.take(x, n, 'wrap'); p.take(x, n, 'clip'); p.take_along_axis(x, j, 1)
p.take_along_axis(x, j[:2], 1, False); p.multiplex([x, y], i[:, None].int() % 2)
p.slice(z, [1, 2], [0, -3], [2, 9]); p.strided_slice(z, [2], [3], [0], [-2]); p.narrow(x, 1, -3, 2)
p.crop(x, [2, -1], [1, 1]); p.unfold(z, 2, 2, 2); p.unfold(x, 0, 2, 1)
p.shard_index(k[:, None], 8, 2, 0); p.scatter(x, i[:2], y[:2]); p.scatter(x, i // 2, y, False)
p.scatter_nd_add(x, j % 3, u); p.scatter_nd(i[:, None], x, [4, 4]); p.index_add(x, i // 2, 0, y)
p.index_fill(x, i[:2], 1, 5.0); p.index_put(x, (i, i + 1), u)
p.index_put(x, (i // 2, i // 2), u, True); p.select_scatter(x, u, 1, 2)
p.slice_scatter(x, y[:, :2], [1], [0], [4], [2]); p.put_along_axis(x, j, y[:, :2], 1)
p.scatter_add(x, 1, dup, y[:, :2]); p.scatter_reduce(x, 1, dup[:2], y[:2, :2], 'amax'); z[1, :, i]
z[:, i, i]; z[i % 2, :, i]; z[..., None, 1]; z[:, m]; z[:, :, v > 0]; z[::-1, 1:, -2::-2]
z[None, ..., i[0]]; x[True]; x[j % 3]; x[i[:, None], j]; x[m[:, 0], 1:]; x[:, [0, -1]]; x[1:1]
z @ v; u @ z; z @ y.T; a @ z; p.matmul(z, x, True); p.mv(x, v); p.mm(a, x); p.bmm(z, z.mT)
p.addmm(y, a, x, 0.5, 2.0); p.baddbmm(z, z @ z.mT, z); p.cross(x, y); p.inner(z, x); p.kron(v, x)
p.einsum('ii->i', a); p.einsum('bij,bkj->bik', z, z); p.einsum('bij,ij->b', z, x)
p.einsum('...j,j', z, v); p.einsum('ij,ik,kl->lj', x, a, y); p.einsum('bij,ik->kjb', z, a)
p.einsum('ji,jk', x, y); p.tensordot(z, x); p.tensordot(z, x, [[2], [1]]); p.tensordot(u, v, 0)
p.linalg.multi_dot([u, a, x, v]); p.norm(z, 2, -1, True); p.norm(x, 1); p.norm(z, 'fro', [1, 2])
p.dist(x, v, 3); p.cdist(x, y, 1.0); p.renorm(x, 2, 0, 1.0); p.linalg.solve(a, x)
p.linalg.solve(a, x.T, False); p.linalg.cond(a, 'fro'); p.linalg.triangular_solve(a, x)
p.linalg.triangular_solve(a, x, False, True, True); p.linalg.cholesky(spd + spd.T)
p.linalg.cholesky(spd + spd.T, True); p.linalg.cholesky_inverse(a.tril())
p.linalg.cholesky_solve(x, a.tril()); p.linalg.cholesky_solve(x, a.triu(), True); p.linalg.pinv(x)
p.linalg.eigvalsh(spd + spd.T); p.linalg.eigh(spd + spd.T)[1].abs()
[f.abs() for f in p.linalg.svd(x)]; p.linalg.qr(x); p.linalg.qr(x.T); p.linalg.matrix_power(a, -3)
p.linalg.matrix_power(a, 0); p.linalg.lstsq(x.T, y.T)[0]; p.linalg.matrix_rank(x, 0.9)
p.linalg.matrix_exp(a * 3); p.arange(2, -3, -2); p.arange(0.5, 2); p.linspace(0, 5, 3, 'int64')
p.logspace(0, 2, 3); p.eye(2, 3); p.full([2], True); p.full_like(n, 2.5); p.zeros(2, 3)
x.new_ones([2]); p.shape(z); x.long(); n.float(); x.clone().add_(y).tanh_(); x.clone().clip_(0, 0.5)
x.clone().unsqueeze_(0); x.clone().zero_(); x.clone().masked_fill_(m, 1.0)
x.clone().scale_(2.0, 1.0); n.clone().remainder_(k); x.to('float32')
p.combinations(v); p.combinations(u, 3, True); p.as_strided(x, [2, 2], [4, 2], 8); p.conj(x)
p.frexp(x.detach() * 9); x.gather(dim=1, index=j); x.sum(1, True)
""".replace("\n", ";").split(";"),
]

# Answers are kept as JSON, so complex ones are recorded as pairs.
_COMPLEX = [
    *(f"p.fft.{name}(p.complex(x, y))" for name in ("fft", "ifft")),
    *(f"p.fft.{name}(z, 5, 1, 'ortho')" for name in ("fft", "ifft", "rfft", "ihfft")),
    *(f"p.fft.{name}2(z, [4, 3], norm='forward')" for name in ("fft", "ifft", "rfft", "ihfft")),
    *(f"p.fft.{name}n(z, None, [2, 0])" for name in ("fft", "ifft", "rfft", "ihfft")),
    *(f"p.{name}(p.complex(x, y))" for name in "conj sgn exp log sqrt tanh asin".split()),
    *"""
p.polar(pos, y); p.complex(x, v) / p.complex(pos, x); p.complex(x, y) @ p.complex(y, x).T
p.vecdot(p.complex(x, y), p.complex(y, pos)); p.linalg.inv(p.complex(a, spd)); x * 2j + 1
p.signal.stft(z.flatten(1), 4, 2, 4, v); p.signal.stft(p.complex(x, y), 4, pad_mode='constant')
p.signal.stft(z.flatten(), 6, 2, 3, u, False, normalized=True, onesided=False)
p.signal.istft(p.complex(z, z * z).mT, 4, 1, 3, u + 2, True, True, False, 3, True)
""".strip()
    .replace("\n", "; ")
    .split("; "),
]
EXPRESSIONS += [f"p.as_real({text})" for text in _COMPLEX]
EXPRESSIONS += [
    *(f"p.{name}(p.complex(x, y))" for name in "abs angle imag real fft.irfft fft.hfft".split()),
    *(f"p.fft.{name}2(p.complex(x, y), [4, 5], norm='ortho')" for name in ("irfft", "hfft")),
    *(f"p.fft.{name}n(p.complex(z, z * z), None, [2, 1])" for name in ("irfft", "hfft")),
    *"""
p.fft.fftshift(z); p.fft.fftfreq(5, 0.5); p.fft.rfftfreq(6)
p.signal.frame(x, 2, 1); p.signal.frame(z.T, 3, 1, 0); p.signal.overlap_add(z, 2)
p.signal.overlap_add(z, 1, 0); p.signal.istft(p.complex(x, y), 4, 2, 4, v + 2)
""".replace("\n", ";").split(";"),
]
EXPRESSIONS = [text.strip() for text in EXPRESSIONS if text.strip()]

# Paddle's gradient of these is missing or wrong, so finite differences alone check ours.
OWN_GRADIENTS = {
    "p.bincount(k, v, 9)",
    "p.diag_embed(x)",
    "p.diag_embed(x, 1, 0, 2)",
    "p.diagonal_scatter(x, u)",
    "p.lerp(x, v, pos)",
    "p.linalg.triangular_solve(a, x, False, True, True)",
    "p.linalg.lstsq(x.T, y.T)[0]",
    "p.masked_fill(x, m, s)",
    "p.unfold(x, 0, 2, 1)",
}


def operands_of(expression):
    """The arrays that `expression` names, by name."""
    names = compile(expression, "<expression>", "eval").co_names
    return {name: array for name, array in OPERANDS.items() if name in names}


def function_of(expression):
    """A function from those operands to `expression`, with a source that conversion can read."""
    source = f"def evaluate({', '.join(operands_of(expression))}):\n    return {expression}\n"
    file = f"<expression {expression}>"
    namespace = {"__name__": __name__, "p": fw, "F": F, "np": np}
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), namespace)
    return namespace["evaluate"]


def evaluated(compile, expression):
    seen = observe(compile(function_of(expression)), None, (*operands_of(expression).values(),))
    return {"out": seen["out"]} if expression in OWN_GRADIENTS else seen


for text in EXPRESSIONS:
    row(text, evaluated, text)
