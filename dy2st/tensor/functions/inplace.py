"""In-place forms. Each computes a new value, and then has the tensor and its views hold it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from dy2st.tensor.engine.agreeing import check_loads
from dy2st.tensor.engine.dist_tensor import laid_out
from dy2st.tensor.engine.halves import widened
from dy2st.tensor.engine.promotion import as_tensor, copied, floating
from dy2st.tensor.engine.stored_casts import stored_for
from dy2st.tensor.functions import creation, random, shapes
from dy2st.tensor.functions.arguments import Operand, known_shape, named, require, shown
from dy2st.tensor.functions.memory import is_borrowed
from dy2st.tensor.functions.shape_helpers import expanded
from dy2st.tensor.tensor import Parameter, Tensor
from dy2st_core.ir import context, grad_mode
from dy2st_core.ir.dtypes import computed_in, is_differentiable, is_float
from dy2st_core.ir.types import agree
from dy2st_core.ops.shapes import reshape_to, sizes_of

FUNCTIONS_AND_METHODS = """
    bernoulli_ cast_ cauchy_ flatten_ geometric_ increment log_normal_ normal_ reshape_ squeeze_ t_
    transpose_ unsqueeze_ where_
"""
METHODS = "copy_ exponential_ fill_ set_value uniform_ zero_"

_P = ParamSpec("_P")
_Function = TypeVar("_Function")


def _fitted(x: Tensor, result: Tensor, name: str) -> Tensor:
    if (own := x._peek().type) == result._peek().type and None not in own.shape:
        return result
    if not agree(known_shape(x), known_shape(result)):
        raise ValueError(f"{name} cannot store a result of shape {shown(result)} in {shown(x)}.")
    if is_float(result.dtype) and not is_differentiable(x.dtype):
        raise TypeError(f"{name} cannot store a {result.dtype} result in a {x.dtype} tensor.")
    result = as_tensor(result, x.dtype)
    if None in known_shape(x) + known_shape(result):
        return Tensor._wrap(reshape_to(result._read(), sizes_of(x._read())))
    return result


def _named(form: _Function, function: Callable[..., Any]) -> _Function:
    vars(form)["__wrapped__"] = function
    name = function.__name__
    return named(form, f"{name}_", f"Do `{name}` in place, and return the tensor.")


def in_place(
    function: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """Return the form of `function` that stores its result in its first argument."""

    def form(x: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        x._assign(_fitted(x, function(x, *args, **kwargs), form.__name__)._read())
        return x

    return _named(form, function)


def retyping(
    function: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """Return an in-place form of a function that changes the shape or the dtype."""

    def form(x: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        old = x._read()
        if old.sink is not None and context.grad_enabled:
            raise RuntimeError(
                f"{form.__name__} cannot change a leaf that requires a gradient; "
                "do it under dy2st.no_grad(), or change a clone"
            )
        x._replace(function(Tensor._wrap(old), *args, **kwargs)._read())
        if old.sink is not None:
            x.stop_gradient = False
        return x

    return _named(form, function)


cast_ = retyping(creation.cast)
flatten_ = retyping(shapes.flatten)
reshape_ = retyping(shapes.reshape)
squeeze_ = retyping(shapes.squeeze)
t_ = retyping(shapes.t)
transpose_ = retyping(shapes.transpose)
unsqueeze_ = retyping(shapes.unsqueeze)


def set_value(x: Tensor, value: Any) -> None:
    """Replace the values by those of a tensor or array of the same shape, unseen by backward."""
    with grad_mode(False):
        is_stored = isinstance(value, (Tensor, np.ndarray)) and value.dtype != x.dtype
        if is_stored and isinstance(x, Parameter) and is_float(x.dtype):
            value = stored_for(x, x.name, value)
        source = value if isinstance(value, Tensor) else as_tensor(value, _dtype_for(x, value))
        source = _fitted(x, source, "set_value")
        if x._layout is not None and x._name is not None:
            check_loads(f"set_value of {x._name}", [(x, source)])
        if source._layout is not None and x._layout is None:
            source = laid_out(source, None)
        x._assign((copied(source) if is_borrowed(source) else source)._read())


def _dtype_for(x: Tensor, value: Any) -> Any:
    """Python floats go straight to the tensor's dtype, without rounding to the default first."""
    return x.dtype if is_differentiable(x.dtype) else None


def copy_(x: Tensor, src: Operand, blocking: bool = True) -> Tensor:
    """Copy `src`, cast and broadcast, into the tensor. A leaf stays a leaf."""
    source = copied(expanded(as_tensor(src, x.dtype), x.shape))
    return _filled(x, source)


def _filled(x: Tensor, source: Tensor) -> Tensor:
    """Paddle lets these forms set a parameter's values without no_grad, as initialisers do."""
    with grad_mode(context.grad_enabled and x._root._peek().sink is None):
        x._assign(as_tensor(source, x.dtype)._read())
    return x


def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    return _filled(x, creation.full(x.shape, value, x.dtype))


def zero_(x: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(x, 0)


def uniform_(
    x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: str | None = None
) -> Tensor:
    """Fill with draws from the uniform distribution between `min` and `max`."""
    with random.drawn_for(x._layout):
        return _filled(x, random.uniform(x.shape, x.dtype, min, max, seed))


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fill with draws from a normal distribution."""
    return _filled(x, random.randn_like(x, computed_in(x.dtype)) * std + mean)


def log_normal_(x: Tensor, mean: float = 1.0, std: float = 2.0, name: str | None = None) -> Tensor:
    """Fill with draws whose logarithm is normal."""
    return _filled(x, (random.randn_like(floating(x), computed_in(x.dtype)) * std + mean).exp())


def exponential_(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Fill with draws from the exponential distribution of rate `lam`."""
    return _filled(x, random.exponential(x, lam))


def cauchy_(x: Tensor, loc: float = 0, scale: float = 1, name: str | None = None) -> Tensor:
    """Fill with draws from a Cauchy distribution."""
    return _filled(
        x, ((random.rand_like(widened(floating(x))) - 0.5) * math.pi).tan() * scale + loc
    )


def geometric_(x: Tensor, probs: float | Tensor, name: str | None = None) -> Tensor:
    """Fill with the number of trials up to the first success, each with the chance `probs`."""
    chance = as_tensor(probs, computed_in(x.dtype))
    require(((chance > 0) & (chance <= 1)).all(), ValueError, "probs must lie in (0, 1].")
    return _filled(x, (random.exponential(widened(x)) / -(-chance).log1p()).floor() + 1)


def bernoulli_(x: Tensor, p: Operand = 0.5, name: str | None = None) -> Tensor:
    """Fill with ones, each with the probability `p`, and zeros."""
    return _filled(x, random.bernoulli(x, p))


def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Add `value` to a tensor of one element, in place."""
    require(x.size == 1, ValueError, f"increment takes one element, not the shape {shown(x)}.")
    x._assign((x + as_tensor(value, x.dtype))._read())
    return x


def where_(condition: Tensor, x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """Set `x` to `y` where `condition` does not hold."""
    x._assign(_fitted(x, condition.where(x, y), "where_")._read())
    return x
