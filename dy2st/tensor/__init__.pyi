# Written by `make generated`, from the lists of names in the modules imported here.
from dy2st.tensor.engine import dtypes, printing
from dy2st.tensor.engine.dtypes import finfo as finfo, iinfo as iinfo
from dy2st.tensor.engine.places import CPUPlace as CPUPlace, CUDAPlace as CUDAPlace
from dy2st.tensor.functions import (
    arithmetic, contraction, creation, decompositions, devices, gathering, inplace, joining, logic,
    matrices, memory, norms, pointwise, products, random, reductions, scattering, search, shapes,
    special, statistics, complexes
)
from dy2st.tensor.tensor import Parameter as Parameter, Tensor as Tensor

add = arithmetic.add; atan2 = arithmetic.atan2; clamp = clip = arithmetic.clip
copysign = copysign_ = arithmetic.copysign; div = div_ = divide = divide_ = arithmetic.divide
floor_divide = floor_divide_ = arithmetic.floor_divide
floor_mod = floor_mod_ = mod = mod_ = remainder = remainder_ = arithmetic.remainder
fmax = arithmetic.fmax; fmin = arithmetic.fmin; gcd = gcd_ = arithmetic.gcd
heaviside = arithmetic.heaviside; hypot = hypot_ = arithmetic.hypot; lcm = lcm_ = arithmetic.lcm
ldexp = ldexp_ = arithmetic.ldexp; lerp = arithmetic.lerp; logaddexp = arithmetic.logaddexp
maximum = arithmetic.maximum; minimum = arithmetic.minimum
mul = multiply = multiply_ = arithmetic.multiply; pow = pow_ = arithmetic.pow
scale = arithmetic.scale; sub = sub_ = subtract = subtract_ = arithmetic.subtract
true_divide = arithmetic.true_divide; add_n = arithmetic.add_n; tensordot = contraction.tensordot
einsum = contraction.einsum; cast = creation.cast; clone = creation.clone
is_complex = creation.is_complex; is_empty = creation.is_empty
is_floating_point = creation.is_floating_point; is_integer = creation.is_integer
numel = creation.numel; rank = creation.rank; arange = creation.arange
as_tensor = creation.new_leaf; assign = creation.assign; empty = zeros = creation.zeros
empty_like = zeros_like = creation.zeros_like; eye = creation.eye; full = creation.full
full_like = creation.full_like; is_tensor = creation.is_tensor; linspace = creation.linspace
logspace = creation.logspace; ones = creation.ones; ones_like = creation.ones_like
shape = creation.shape; to_tensor = creation.to_tensor; tolist = creation.tolist
cholesky = decompositions.cholesky; eigvalsh = decompositions.eigvalsh
inverse = decompositions.inv; get_device = devices.get_device
is_compiled_with_cuda = devices.is_compiled_with_cuda; set_device = devices.set_device
as_strided = gathering.as_strided; gather = gathering.gather; gather_nd = gathering.gather_nd
index_sample = gathering.index_sample; index_select = gathering.index_select
masked_select = gathering.masked_select; narrow = gathering.narrow
shard_index = gathering.shard_index; slice = gathering.slice
strided_slice = gathering.strided_slice; take = gathering.take
take_along_axis = take_along_dim = gathering.take_along_axis; unfold = gathering.unfold
crop = gathering.crop; multiplex = gathering.multiplex; bernoulli_ = inplace.bernoulli_
cast_ = inplace.cast_; cauchy_ = inplace.cauchy_; flatten_ = inplace.flatten_
geometric_ = inplace.geometric_; increment = inplace.increment; log_normal_ = inplace.log_normal_
normal_ = inplace.normal_; reshape_ = inplace.reshape_; squeeze_ = inplace.squeeze_
t_ = inplace.t_; transpose_ = inplace.transpose_; unsqueeze_ = inplace.unsqueeze_
where_ = inplace.where_; chunk = joining.chunk; dsplit = joining.dsplit; hsplit = joining.hsplit
repeat_interleave = joining.repeat_interleave; roll = joining.roll; split = joining.split
tensor_split = joining.tensor_split; tile = joining.tile; unbind = joining.unbind
unstack = joining.unstack; vsplit = joining.vsplit; cartesian_prod = joining.cartesian_prod
cat = concat = concatenate = joining.concat; column_stack = joining.column_stack
dstack = joining.dstack; hstack = joining.hstack; meshgrid = joining.meshgrid
row_stack = vstack = joining.vstack; stack = joining.stack; allclose = logic.allclose
bitwise_and = bitwise_and_ = logic.bitwise_and
bitwise_invert = bitwise_invert_ = bitwise_not = bitwise_not_ = logic.bitwise_not
bitwise_left_shift = bitwise_left_shift_ = logic.bitwise_left_shift
bitwise_or = bitwise_or_ = logic.bitwise_or
bitwise_right_shift = bitwise_right_shift_ = logic.bitwise_right_shift
bitwise_xor = bitwise_xor_ = logic.bitwise_xor; eq = equal = equal_ = logic.equal
equal_all = logic.equal_all; ge = greater_equal = greater_equal_ = logic.greater_equal
greater = greater_than = greater_than_ = gt = logic.greater_than; isclose = logic.isclose
isfinite = logic.isfinite; isinf = logic.isinf; isnan = logic.isnan; isneginf = logic.isneginf
isposinf = logic.isposinf; isreal = logic.isreal; le = less_equal = less_equal_ = logic.less_equal
less = less_ = less_than = less_than_ = lt = logic.less_than
logical_and = logical_and_ = logic.logical_and; logical_not = logical_not_ = logic.logical_not
logical_or = logical_or_ = logic.logical_or; logical_xor = logical_xor_ = logic.logical_xor
masked_fill = masked_fill_ = logic.masked_fill; ne = not_equal = not_equal_ = logic.not_equal
signbit = logic.signbit; where = logic.where; diag = matrices.diag
diag_embed = matrices.diag_embed; diagflat = matrices.diagflat; diagonal = matrices.diagonal
diagonal_scatter = matrices.diagonal_scatter; trace = matrices.trace; tril = tril_ = matrices.tril
triu = triu_ = matrices.triu; vander = matrices.vander; block_diag = matrices.block_diag
tril_indices = matrices.tril_indices; triu_indices = matrices.triu_indices
from_dlpack = memory.from_dlpack; from_numpy = memory.from_numpy; to_dlpack = memory.to_dlpack
cdist = norms.cdist; dist = norms.dist; norm = norms.norm; renorm = renorm_ = norms.renorm
pdist = norms.pdist; abs = abs_ = pointwise.abs; acos = acos_ = pointwise.acos
acosh = acosh_ = pointwise.acosh; asin = asin_ = pointwise.asin; asinh = asinh_ = pointwise.asinh
atan = atan_ = pointwise.atan; atanh = atanh_ = pointwise.atanh; ceil = pointwise.ceil
cos = cos_ = pointwise.cos; cosh = cosh_ = pointwise.cosh; deg2rad = pointwise.deg2rad
erf = erf_ = pointwise.erf; exp = pointwise.exp; expm1 = expm1_ = pointwise.expm1
floor = pointwise.floor; frac = frac_ = pointwise.frac; frexp = pointwise.frexp
log = log_ = pointwise.log; log10 = log10_ = pointwise.log10; log1p = log1p_ = pointwise.log1p
log2 = log2_ = pointwise.log2; logit = logit_ = pointwise.logit
nan_to_num = nan_to_num_ = pointwise.nan_to_num; neg = neg_ = negative = pointwise.neg
rad2deg = pointwise.rad2deg; reciprocal = pointwise.reciprocal; round = pointwise.round
rsqrt = pointwise.rsqrt; sigmoid = pointwise.sigmoid; sign = pointwise.sign
sin = sin_ = pointwise.sin; sinc = sinc_ = pointwise.sinc; sinh = sinh_ = pointwise.sinh
softmax = pointwise.softmax; sqrt = pointwise.sqrt; square = square_ = pointwise.square
stanh = pointwise.stanh; tan = tan_ = pointwise.tan; tanh = tanh_ = pointwise.tanh
trunc = trunc_ = pointwise.trunc; positive = pointwise.positive; addmm = addmm_ = products.addmm
baddbmm = baddbmm_ = products.baddbmm; bmm = products.bmm; cross = products.cross
dot = products.dot; inner = products.inner; kron = products.kron; matmul = products.matmul
mm = products.mm; mv = products.mv; outer = ger = products.outer; vecdot = products.vecdot
multinomial = random.multinomial; bernoulli = random.bernoulli
get_rng_state = random.get_rng_state; log_normal = random.log_normal
manual_seed = seed = random.seed; normal = random.normal; rand = random.rand
rand_like = random.rand_like; randint = random.randint; randint_like = random.randint_like
randn = standard_normal = random.randn; randn_like = random.randn_like; randperm = random.randperm
set_rng_state = random.set_rng_state; uniform = random.uniform; all = reductions.all
amax = reductions.amax; amin = reductions.amin; any = reductions.any; argmax = reductions.argmax
argmin = reductions.argmin; count_nonzero = reductions.count_nonzero; cummax = reductions.cummax
cummin = reductions.cummin; cumprod = cumprod_ = reductions.cumprod
cumsum = cumsum_ = reductions.cumsum; diff = reductions.diff
logcumsumexp = reductions.logcumsumexp; logsumexp = reductions.logsumexp; max = reductions.max
mean = reductions.mean; min = reductions.min; nanmean = reductions.nanmean
nansum = reductions.nansum; prod = reductions.prod; reduce_as = reductions.reduce_as
sum = reductions.sum; index_add = index_add_ = scattering.index_add
index_fill = index_fill_ = scattering.index_fill; index_put = index_put_ = scattering.index_put
masked_scatter = masked_scatter_ = scattering.masked_scatter
put_along_axis = scattering.put_along_axis; scatter = scatter_ = scattering.scatter
scatter_add = scatter_add_ = scattering.scatter_add; scatter_nd_add = scattering.scatter_nd_add
scatter_reduce = scattering.scatter_reduce; select_scatter = scattering.select_scatter
slice_scatter = scattering.slice_scatter; scatter_nd = scattering.scatter_nd
argsort = search.argsort; argwhere = search.argwhere; bucketize = search.bucketize
combinations = search.combinations; isin = search.isin; kthvalue = search.kthvalue
mode = search.mode; msort = search.msort; nonzero = search.nonzero; sort = search.sort
topk = search.topk; unique = search.unique; unique_consecutive = search.unique_consecutive
searchsorted = search.searchsorted; atleast_1d = shapes.atleast_1d; atleast_2d = shapes.atleast_2d
atleast_3d = shapes.atleast_3d; broadcast_to = expand = shapes.expand; expand_as = shapes.expand_as
flatten = shapes.flatten; flip = reverse = shapes.flip; matrix_transpose = shapes.matrix_transpose
moveaxis = shapes.moveaxis; permute = shapes.permute; ravel = shapes.ravel
reshape = shapes.reshape; rot90 = shapes.rot90; squeeze = shapes.squeeze
swapaxes = swapdims = transpose = shapes.transpose; t = shapes.t; unflatten = shapes.unflatten
unsqueeze = shapes.unsqueeze; view = shapes.view; view_as = shapes.view_as
broadcast_shape = shapes.broadcast_shape; broadcast_shapes = shapes.broadcast_shapes
broadcast_tensors = shapes.broadcast_tensors; digamma = digamma_ = special.digamma
erfinv = special.erfinv; gammaln = gammaln_ = lgamma = lgamma_ = special.lgamma
multigammaln = multigammaln_ = special.multigammaln; polygamma = polygamma_ = special.polygamma
bincount = statistics.bincount; cumulative_trapezoid = statistics.cumulative_trapezoid
histogram = statistics.histogram; histogram_bin_edges = statistics.histogram_bin_edges
median = statistics.median; nanmedian = statistics.nanmedian; nanquantile = statistics.nanquantile
quantile = statistics.quantile; std = statistics.std; trapezoid = statistics.trapezoid
var = statistics.var; angle = complexes.angle; as_complex = view_as_complex = complexes.as_complex
as_real = view_as_real = complexes.as_real; conj = complexes.conj; imag = complexes.imag
real = complexes.real; sgn = complexes.sgn; complex = complexes.complex; polar = complexes.polar
get_default_dtype = dtypes.get_default_dtype; set_default_dtype = dtypes.set_default_dtype
set_printoptions = printing.set_printoptions
