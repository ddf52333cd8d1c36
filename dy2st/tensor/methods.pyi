# Written by `make generated`, from the lists of names in the modules imported here.
from dy2st.tensor.functions import (
    arithmetic, backward as _backward, contraction, creation, decompositions, devices, gathering,
    inplace, joining, logic, matrices, memory, norms, operators, pointwise, products, random,
    reductions, scattering, search, shapes, special, statistics, complexes, subspaces
)

class Methods(operators.Operators):
    add = add_ = arithmetic.add; atan2 = arithmetic.atan2
    clamp = clip = clamp_ = clip_ = arithmetic.clip; copysign = copysign_ = arithmetic.copysign
    div = div_ = divide = divide_ = arithmetic.divide
    floor_divide = floor_divide_ = arithmetic.floor_divide
    floor_mod = floor_mod_ = mod = mod_ = remainder = remainder_ = arithmetic.remainder
    fmax = arithmetic.fmax; fmin = arithmetic.fmin; gcd = gcd_ = arithmetic.gcd
    heaviside = arithmetic.heaviside; hypot = hypot_ = arithmetic.hypot
    lcm = lcm_ = arithmetic.lcm; ldexp = ldexp_ = arithmetic.ldexp; lerp = lerp_ = arithmetic.lerp
    logaddexp = arithmetic.logaddexp; maximum = arithmetic.maximum; minimum = arithmetic.minimum
    mul = multiply = multiply_ = mul_ = arithmetic.multiply; pow = pow_ = arithmetic.pow
    scale = scale_ = arithmetic.scale; sub = sub_ = subtract = subtract_ = arithmetic.subtract
    true_divide = arithmetic.true_divide; backward = _backward.backward
    clear_grad = clear_gradient = _backward.clear_gradient; detach_ = _backward.detach_
    gradient = _backward.gradient; register_hook = _backward.register_hook
    requires_grad_ = _backward.requires_grad_; retain_grads = _backward.retain_grads
    tensordot = contraction.tensordot; cast = astype = creation.cast; clone = creation.clone
    is_complex = creation.is_complex; is_empty = creation.is_empty
    is_floating_point = creation.is_floating_point; is_integer = creation.is_integer
    numel = creation.numel; rank = creation.rank; dim = ndimension = creation.dim
    element_size = creation.element_size; new_empty = new_zeros = creation.new_zeros
    new_full = creation.new_full; new_ones = creation.new_ones; type_as = creation.type_as
    cholesky = decompositions.cholesky; eigvalsh = decompositions.eigvalsh
    inverse = decompositions.inv; cholesky_inverse = decompositions.cholesky_inverse
    cholesky_solve = decompositions.cholesky_solve; eig = decompositions.eig
    eigvals = decompositions.eigvals; lstsq = decompositions.lstsq; lu = decompositions.lu
    lu_unpack = decompositions.lu_unpack; matrix_power = decompositions.matrix_power
    pinv = decompositions.pinv; qr = decompositions.qr; slogdet = decompositions.slogdet
    solve = decompositions.solve; get_device = devices.get_device; cpu = devices.cpu
    cuda = devices.cuda; to = devices.to; as_strided = gathering.as_strided
    gather = gathering.gather; gather_nd = gathering.gather_nd
    index_sample = gathering.index_sample; index_select = gathering.index_select
    masked_select = gathering.masked_select; narrow = gathering.narrow
    shard_index = gathering.shard_index; slice = gathering.slice
    strided_slice = gathering.strided_slice; take = gathering.take
    take_along_axis = take_along_dim = gathering.take_along_axis; unfold = gathering.unfold
    bernoulli_ = inplace.bernoulli_; cast_ = inplace.cast_; cauchy_ = inplace.cauchy_
    flatten_ = inplace.flatten_; geometric_ = inplace.geometric_; increment = inplace.increment
    log_normal_ = inplace.log_normal_; normal_ = inplace.normal_; reshape_ = inplace.reshape_
    squeeze_ = inplace.squeeze_; t_ = inplace.t_; transpose_ = inplace.transpose_
    unsqueeze_ = inplace.unsqueeze_; where_ = inplace.where_; copy_ = inplace.copy_
    exponential_ = inplace.exponential_; fill_ = inplace.fill_; set_value = inplace.set_value
    uniform_ = inplace.uniform_; zero_ = inplace.zero_; chunk = joining.chunk
    dsplit = joining.dsplit; hsplit = joining.hsplit; repeat_interleave = joining.repeat_interleave
    roll = joining.roll; split = joining.split; tensor_split = joining.tensor_split
    tile = joining.tile; unbind = joining.unbind; unstack = joining.unstack
    vsplit = joining.vsplit; repeat = joining.repeat; allclose = logic.allclose
    bitwise_and = bitwise_and_ = logic.bitwise_and
    bitwise_invert = bitwise_invert_ = bitwise_not = bitwise_not_ = logic.bitwise_not
    bitwise_left_shift = bitwise_left_shift_ = logic.bitwise_left_shift
    bitwise_or = bitwise_or_ = logic.bitwise_or
    bitwise_right_shift = bitwise_right_shift_ = logic.bitwise_right_shift
    bitwise_xor = bitwise_xor_ = logic.bitwise_xor; eq = equal = equal_ = logic.equal
    equal_all = logic.equal_all; ge = greater_equal = greater_equal_ = logic.greater_equal
    greater = greater_than = greater_than_ = gt = logic.greater_than; isclose = logic.isclose
    isfinite = logic.isfinite; isinf = logic.isinf; isnan = logic.isnan; isneginf = logic.isneginf
    isposinf = logic.isposinf; isreal = logic.isreal
    le = less_equal = less_equal_ = logic.less_equal
    less = less_ = less_than = less_than_ = lt = logic.less_than
    logical_and = logical_and_ = logic.logical_and; logical_not = logical_not_ = logic.logical_not
    logical_or = logical_or_ = logic.logical_or; logical_xor = logical_xor_ = logic.logical_xor
    masked_fill = masked_fill_ = logic.masked_fill; ne = not_equal = not_equal_ = logic.not_equal
    signbit = logic.signbit; where = logic.where; diag = matrices.diag
    diag_embed = matrices.diag_embed; diagflat = matrices.diagflat; diagonal = matrices.diagonal
    diagonal_scatter = matrices.diagonal_scatter; trace = matrices.trace
    tril = tril_ = matrices.tril; triu = triu_ = matrices.triu; vander = matrices.vander
    fill_diagonal_ = matrices.fill_diagonal; _grad_value = memory._grad_value
    _reset_grad_inplace_version = memory._reset_grad_inplace_version
    _use_gpudnn = memory._use_gpudnn; contiguous = memory.contiguous; data_ptr = memory.data_ptr
    is_contiguous = memory.is_contiguous; stride = memory.stride; cdist = norms.cdist
    dist = norms.dist; norm = norms.norm; renorm = renorm_ = norms.renorm; cond = norms.cond
    apply = apply_ = operators.apply; abs = abs_ = pointwise.abs; acos = acos_ = pointwise.acos
    acosh = acosh_ = pointwise.acosh; asin = asin_ = pointwise.asin
    asinh = asinh_ = pointwise.asinh; atan = atan_ = pointwise.atan
    atanh = atanh_ = pointwise.atanh; ceil = ceil_ = pointwise.ceil; cos = cos_ = pointwise.cos
    cosh = cosh_ = pointwise.cosh; deg2rad = pointwise.deg2rad; erf = erf_ = pointwise.erf
    exp = exp_ = pointwise.exp; expm1 = expm1_ = pointwise.expm1; floor = floor_ = pointwise.floor
    frac = frac_ = pointwise.frac; frexp = pointwise.frexp; log = log_ = pointwise.log
    log10 = log10_ = pointwise.log10; log1p = log1p_ = pointwise.log1p
    log2 = log2_ = pointwise.log2; logit = logit_ = pointwise.logit
    nan_to_num = nan_to_num_ = pointwise.nan_to_num; neg = neg_ = negative = pointwise.neg
    rad2deg = pointwise.rad2deg; reciprocal = reciprocal_ = pointwise.reciprocal
    round = round_ = pointwise.round; rsqrt = rsqrt_ = pointwise.rsqrt
    sigmoid = sigmoid_ = pointwise.sigmoid; sign = pointwise.sign; sin = sin_ = pointwise.sin
    sinc = sinc_ = pointwise.sinc; sinh = sinh_ = pointwise.sinh; softmax = pointwise.softmax
    sqrt = sqrt_ = pointwise.sqrt; square = square_ = pointwise.square; stanh = pointwise.stanh
    tan = tan_ = pointwise.tan; tanh = tanh_ = pointwise.tanh; trunc = trunc_ = pointwise.trunc
    addmm = addmm_ = products.addmm; baddbmm = baddbmm_ = products.baddbmm; bmm = products.bmm
    cross = products.cross; dot = products.dot; inner = products.inner; kron = products.kron
    matmul = products.matmul; mm = products.mm; mv = products.mv; outer = products.outer
    multinomial = random.multinomial; all = reductions.all; amax = reductions.amax
    amin = reductions.amin; any = reductions.any; argmax = reductions.argmax
    argmin = reductions.argmin; count_nonzero = reductions.count_nonzero
    cummax = reductions.cummax; cummin = reductions.cummin; cumprod = cumprod_ = reductions.cumprod
    cumsum = cumsum_ = reductions.cumsum; diff = reductions.diff
    logcumsumexp = reductions.logcumsumexp; logsumexp = reductions.logsumexp; max = reductions.max
    mean = reductions.mean; min = reductions.min; nanmean = reductions.nanmean
    nansum = reductions.nansum; prod = reductions.prod; reduce_as = reductions.reduce_as
    sum = reductions.sum; index_add = index_add_ = scattering.index_add
    index_fill = index_fill_ = scattering.index_fill; index_put = index_put_ = scattering.index_put
    masked_scatter = masked_scatter_ = scattering.masked_scatter
    put_along_axis = put_along_axis_ = scattering.put_along_axis
    scatter = scatter_ = scattering.scatter; scatter_add = scatter_add_ = scattering.scatter_add
    scatter_nd_add = scattering.scatter_nd_add; scatter_reduce = scattering.scatter_reduce
    select_scatter = scattering.select_scatter; slice_scatter = scattering.slice_scatter
    argsort = search.argsort; argwhere = search.argwhere; bucketize = search.bucketize
    combinations = search.combinations; isin = search.isin; kthvalue = search.kthvalue
    mode = search.mode; msort = search.msort; nonzero = search.nonzero; sort = search.sort
    topk = search.topk; unique = search.unique; unique_consecutive = search.unique_consecutive
    atleast_1d = shapes.atleast_1d; atleast_2d = shapes.atleast_2d; atleast_3d = shapes.atleast_3d
    broadcast_to = expand = shapes.expand; expand_as = shapes.expand_as; flatten = shapes.flatten
    flip = reverse = shapes.flip; matrix_transpose = shapes.matrix_transpose
    moveaxis = shapes.moveaxis; permute = shapes.permute; ravel = shapes.ravel
    reshape = shapes.reshape; rot90 = shapes.rot90; squeeze = shapes.squeeze
    swapaxes = swapdims = transpose = shapes.transpose; t = shapes.t; unflatten = shapes.unflatten
    unsqueeze = shapes.unsqueeze; view = shapes.view; view_as = shapes.view_as
    digamma = digamma_ = special.digamma; erfinv = erfinv_ = special.erfinv
    gammaln = gammaln_ = lgamma = lgamma_ = special.lgamma
    multigammaln = multigammaln_ = special.multigammaln; polygamma = polygamma_ = special.polygamma
    bincount = statistics.bincount; cumulative_trapezoid = statistics.cumulative_trapezoid
    histogram = statistics.histogram; histogram_bin_edges = statistics.histogram_bin_edges
    median = statistics.median; nanmedian = statistics.nanmedian
    nanquantile = statistics.nanquantile; quantile = statistics.quantile; std = statistics.std
    trapezoid = statistics.trapezoid; var = statistics.var; corrcoef = statistics.corrcoef
    cov = statistics.cov; angle = complexes.angle
    as_complex = view_as_complex = complexes.as_complex; as_real = view_as_real = complexes.as_real
    conj = complexes.conj; imag = complexes.imag; real = complexes.real; sgn = complexes.sgn
    polar = complexes.polar; householder_product = subspaces.householder_product
    ormqr = subspaces.ormqr; pca_lowrank = subspaces.pca_lowrank
    svd_lowrank = subspaces.svd_lowrank
