"""Second names for functions, and the in-place forms that follow from them by rule."""

from __future__ import annotations

from dy2st.tensor.functions import (
    arithmetic,
    creation,
    decompositions,
    gathering,
    joining,
    logic,
    matrices,
    norms,
    pointwise,
    products,
    random,
    reductions,
    scattering,
    shapes,
    special,
)
from dy2st.tensor.functions.inplace import in_place, retyping

as_tensor = creation.new_leaf
bitwise_invert = logic.bitwise_not
broadcast_to = shapes.expand
cat = joining.concat
clamp = arithmetic.clip
concatenate = joining.concat
conj = real = pointwise.positive
div = arithmetic.divide
empty = creation.zeros
empty_like = creation.zeros_like
eq = logic.equal
floor_mod = arithmetic.remainder
gammaln = special.lgamma
ge = logic.greater_equal
ger = products.outer
greater = logic.greater_than
gt = logic.greater_than
inverse = decompositions.inv
le = logic.less_equal
less = logic.less_than
lt = logic.less_than
manual_seed = random.seed
mod = arithmetic.remainder
mul = arithmetic.multiply
ne = logic.not_equal
negative = pointwise.neg
reverse = shapes.flip
row_stack = joining.vstack
sgn = pointwise.sign
standard_normal = random.randn
sub = arithmetic.subtract
swapaxes = shapes.transpose
swapdims = shapes.transpose
take_along_dim = gathering.take_along_axis

abs_ = in_place(pointwise.abs)
acos_ = in_place(pointwise.acos)
acosh_ = in_place(pointwise.acosh)
add_ = in_place(arithmetic.add)
addmm_ = in_place(products.addmm)
asin_ = in_place(pointwise.asin)
asinh_ = in_place(pointwise.asinh)
atan_ = in_place(pointwise.atan)
atanh_ = in_place(pointwise.atanh)
baddbmm_ = in_place(products.baddbmm)
bitwise_and_ = in_place(logic.bitwise_and)
bitwise_invert_ = in_place(logic.bitwise_not)
bitwise_left_shift_ = in_place(logic.bitwise_left_shift)
bitwise_not_ = in_place(logic.bitwise_not)
bitwise_or_ = in_place(logic.bitwise_or)
bitwise_right_shift_ = in_place(logic.bitwise_right_shift)
bitwise_xor_ = in_place(logic.bitwise_xor)
cast_ = retyping(creation.cast)
ceil_ = in_place(pointwise.ceil)
clamp_ = in_place(arithmetic.clip)
clip_ = in_place(arithmetic.clip)
copysign_ = in_place(arithmetic.copysign)
cos_ = in_place(pointwise.cos)
cosh_ = in_place(pointwise.cosh)
cumprod_ = in_place(reductions.cumprod)
cumsum_ = in_place(reductions.cumsum)
digamma_ = in_place(special.digamma)
div_ = in_place(arithmetic.divide)
divide_ = in_place(arithmetic.divide)
equal_ = in_place(logic.equal)
erf_ = in_place(pointwise.erf)
erfinv_ = in_place(special.erfinv)
exp_ = in_place(pointwise.exp)
expm1_ = in_place(pointwise.expm1)
flatten_ = retyping(shapes.flatten)
floor_ = in_place(pointwise.floor)
floor_divide_ = in_place(arithmetic.floor_divide)
floor_mod_ = in_place(arithmetic.remainder)
frac_ = in_place(pointwise.frac)
gammaln_ = in_place(special.lgamma)
gcd_ = in_place(arithmetic.gcd)
greater_equal_ = in_place(logic.greater_equal)
greater_than_ = in_place(logic.greater_than)
hypot_ = in_place(arithmetic.hypot)
index_add_ = in_place(scattering.index_add)
index_fill_ = in_place(scattering.index_fill)
index_put_ = in_place(scattering.index_put)
lcm_ = in_place(arithmetic.lcm)
ldexp_ = in_place(arithmetic.ldexp)
lerp_ = in_place(arithmetic.lerp)
less_ = in_place(logic.less_than)
less_equal_ = in_place(logic.less_equal)
less_than_ = in_place(logic.less_than)
lgamma_ = in_place(special.lgamma)
log10_ = in_place(pointwise.log10)
log1p_ = in_place(pointwise.log1p)
log2_ = in_place(pointwise.log2)
log_ = in_place(pointwise.log)
logical_and_ = in_place(logic.logical_and)
logical_not_ = in_place(logic.logical_not)
logical_or_ = in_place(logic.logical_or)
logical_xor_ = in_place(logic.logical_xor)
logit_ = in_place(pointwise.logit)
masked_fill_ = in_place(logic.masked_fill)
masked_scatter_ = in_place(scattering.masked_scatter)
mod_ = in_place(arithmetic.remainder)
mul_ = in_place(arithmetic.multiply)
multigammaln_ = in_place(special.multigammaln)
multiply_ = in_place(arithmetic.multiply)
nan_to_num_ = in_place(pointwise.nan_to_num)
neg_ = in_place(pointwise.neg)
not_equal_ = in_place(logic.not_equal)
polygamma_ = in_place(special.polygamma)
pow_ = in_place(arithmetic.pow)
put_along_axis_ = in_place(scattering.put_along_axis)
reciprocal_ = in_place(pointwise.reciprocal)
remainder_ = in_place(arithmetic.remainder)
renorm_ = in_place(norms.renorm)
reshape_ = retyping(shapes.reshape)
round_ = in_place(pointwise.round)
rsqrt_ = in_place(pointwise.rsqrt)
scale_ = in_place(arithmetic.scale)
scatter_ = in_place(scattering.scatter)
scatter_add_ = in_place(scattering.scatter_add)
sigmoid_ = in_place(pointwise.sigmoid)
sin_ = in_place(pointwise.sin)
sinc_ = in_place(pointwise.sinc)
sinh_ = in_place(pointwise.sinh)
sqrt_ = in_place(pointwise.sqrt)
square_ = in_place(pointwise.square)
squeeze_ = retyping(shapes.squeeze)
sub_ = in_place(arithmetic.subtract)
subtract_ = in_place(arithmetic.subtract)
t_ = retyping(shapes.t)
tan_ = in_place(pointwise.tan)
tanh_ = in_place(pointwise.tanh)
transpose_ = retyping(shapes.transpose)
tril_ = in_place(matrices.tril)
triu_ = in_place(matrices.triu)
trunc_ = in_place(pointwise.trunc)
unsqueeze_ = retyping(shapes.unsqueeze)
