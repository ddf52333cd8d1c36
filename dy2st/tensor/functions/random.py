"""Random tensors.

The generator's state is a counter in an ordinary tensor. Each draw hashes it into a key, and each
element is a hash of that key and its own position. So compiled and sharded draws equal eager ones.
Each rank has a generator of its own, but a draw for a distributed tensor takes its first rank's.
"""

from __future__ import annotations

import math
import os
import threading
import types
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from dy2st.tensor.engine.child_seeds import restart_child_seeds
from dy2st.tensor.engine.device_dispatch import on_host
from dy2st.tensor.engine.dist_tensor import in_compiled_function
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.journal_hooks import lasting, replaced
from dy2st.tensor.engine.places import Device, check_device
from dy2st.tensor.engine.promotion import as_tensor, floating
from dy2st.tensor.functions.arguments import (
    IntLike,
    Operand,
    ShapeLike,
    Size,
    api,
    as_size,
    require,
    shown,
    variant,
)
from dy2st.tensor.functions.complexes import complex as from_parts
from dy2st.tensor.functions.creation import (
    Options,
    as_shape,
    finished,
    float_by_default,
    shape_and_dtype,
)
from dy2st.tensor.functions.logic import where
from dy2st.tensor.functions.search import argsort, searchsorted, topk
from dy2st.tensor.functions.shape_helpers import broadcast_shapes, positions
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import Array, Layout, bind, literal
from dy2st_core.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    computed_in,
    float_limits,
    is_complex,
    is_float,
    is_half,
    real_of,
)
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops.elementwise import random_bits
from dy2st_core.ops.layout import first_copy
from dy2st_core.runtime.mpi import launcher

FUNCTIONS_AND_METHODS = "multinomial"
FUNCTIONS = """
    bernoulli get_rng_state log_normal manual_seed=seed normal rand rand_like randint randint_like
    randn randn_like randperm seed set_rng_state standard_normal=randn uniform
"""
WITHOUT_ALIASES = "get_rng_state log_normal seed set_rng_state"

# Ranks of one job must agree on what they draw, so there an unseeded generator starts at zero.
_FIRST = 0 if launcher.detect() else int.from_bytes(os.urandom(7), "little")
_state = Tensor._wrap(Array(np.asarray(_FIRST, INT64)))
_state._follows_device = True
restarts = types.SimpleNamespace(count=0)  # a loaded training step leaves its own generator at one

_SEEDING, _DRAWING = literal(1, INT64), literal(2, INT64)
_ONE = literal(1, INT64)


class _Audience(threading.local):
    layout: Layout | None = None


_audience = _Audience()


def drawn_for(layout: Layout | None) -> replaced:
    """Within this, the ranks of `layout` draw alike, even if their generators have come apart."""
    if layout is None or layout.mesh.size == 1:
        return replaced()
    return replaced((_audience, "layout", Layout.replicated(layout.mesh)))


def _hashed(seed: IntLike) -> Tensor:
    seed = as_size(seed)
    word = as_tensor((seed + 2**63) % 2**64 - 2**63 if isinstance(seed, int) else seed, INT64)
    return Tensor._wrap(bind(random_bits, _SEEDING, word._read()))


def seeded_state(seed: IntLike) -> Tensor:
    """With a quarter of the range, the counter has room to count without overflowing."""
    return _hashed(seed) >> 2


def seed(seed: IntLike) -> None:
    """Restart the random generator, so that the draws which follow repeat."""
    restart_child_seeds()
    restarts.count += not in_compiled_function()
    lasting(lambda: _state._assign(seeded_state(seed)._read()))()


def get_rng_state(device: Device = None) -> list[Tensor]:
    """Return the generator's state: a list of one int64 tensor, which `save` can store."""
    check_device(device)
    return [_state.clone()]


def set_rng_state(state_list: Sequence[Tensor], device: Device = None) -> None:
    """Restore a state that `get_rng_state` returned."""
    check_device(device)
    states = [as_tensor(state) for state in state_list] if isinstance(state_list, Sequence) else []
    if [state._type for state in states] != [_state._type]:
        raise ValueError("set_rng_state takes the list that get_rng_state returns.")
    restarts.count += not in_compiled_function()
    _state._assign(states[0].clone()._read())


def next_key() -> Tensor:
    """Advance the generator, and return the key of one draw."""
    counter = on_host(_state._read())  # a compiled call may have left it on a GPU
    _state._assign(counter + _ONE)
    if _audience.layout is not None:
        counter = bind(first_copy, counter, layout=_audience.layout)
    return Tensor._wrap(bind(random_bits, _DRAWING, counter))


def _bits(sizes: Sequence[Size], seed: int = 0) -> Tensor:
    """Draw 64 random bits for each element: from the generator, or from a nonzero `seed` alone."""
    return apply(random_bits, _hashed(seed) if seed else next_key(), positions(sizes, None))


def _unit(bits: Tensor, dtype: DType) -> Tensor:
    """Turn the low bits into a float in [0, 1)."""
    require_real("This draw", dtype)
    if not is_float(dtype):
        raise TypeError(f"Random real numbers need a floating-point dtype, not {dtype}.")
    digits = float_limits(dtype).nmant + 1
    whole = bits & (2**digits - 1)
    # Vector units convert 32-bit integers much faster than 64-bit ones.
    return as_tensor(whole if dtype == FLOAT64 else as_tensor(whole, "int32"), dtype) * 2.0**-digits


def _standard_normal(sizes: Sequence[Size], dtype: DType) -> Tensor:
    if is_complex(dtype):  # The parts share a variance of 1.
        return from_parts(*(_standard_normal(sizes, real_of(dtype)) * 0.5**0.5 for _ in range(2)))
    if is_half(dtype):
        return as_tensor(_standard_normal(sizes, FLOAT32), dtype)
    bits = _bits(sizes)
    others = _bits(sizes) if dtype == FLOAT64 else bits >> 32
    radius = (-2 * (1 - _unit(bits, dtype)).log()).sqrt()  # Box and Muller's method.
    return radius * (_unit(others, dtype) * (2 * math.pi)).cos()


def _standard_uniform(sizes: Sequence[Size], dtype: DType, seed: int = 0) -> Tensor:
    if not is_complex(dtype):
        return _unit(_bits(sizes, seed), dtype)
    return _unit(_bits([*sizes, 2], seed), real_of(dtype)).as_complex()


def _drawn(
    draw: Callable[[Sequence[Size], DType], Tensor],
    shape: ShapeLike,
    *rest: Any,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    return finished(draw(*shape_and_dtype(shape, rest, dtype)), options)


rand = variant(
    "rand",
    _drawn,
    _standard_uniform,
    "Draw uniformly from [0, 1): `rand([2, 3], dtype)` or `rand(2, 3)`.",
)
randn = variant(
    "randn",
    _drawn,
    _standard_normal,
    "Draw from the standard normal distribution: `randn([2, 3], dtype)` or `randn(2, 3)`.",
)


def rand_like(
    input: Tensor,
    name: str | None = None,
    *,
    dtype: DTypeLike | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draw uniformly from [0, 1), with the shape and dtype of `input`."""
    with drawn_for(input._layout):
        return rand(input.shape, dtype or input.dtype, **options)


def randn_like(
    x: Tensor, dtype: DTypeLike | None = None, name: str | None = None, **options: Unpack[Options]
) -> Tensor:
    """Draw from the standard normal distribution, with the shape and dtype of `x`."""
    with drawn_for(x._layout):
        return randn(x.shape, dtype or x.dtype, **options)


def uniform(
    shape: ShapeLike,
    dtype: DTypeLike | None = None,
    min: Operand = 0,
    max: Operand = 1.0,
    seed: int = 0,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Draw uniformly between `min` and `max`. A nonzero `seed` gives the same values each time."""
    dtype = float_by_default(dtype)
    unit = _standard_uniform(as_shape(shape), computed_in(dtype), seed)
    lowest = min * (1 + 1j) if is_complex(unit.dtype) else min  # each part has the range
    return finished(as_tensor(unit * (max - min) + lowest, dtype).detach(), options)


@api
@in_float32
def normal(
    mean: Operand = 0.0, std: Operand = 1.0, shape: ShapeLike | None = None, name: str | None = None
) -> Tensor:
    """Draw from normal distributions. If `mean` or `std` is a tensor, it gives the shape."""
    tensors = [floating(given) for given in (mean, std) if isinstance(given, Tensor)]
    if not tensors and shape is None:
        raise ValueError("normal needs a shape, or a tensor for mean or std.")
    sizes = broadcast_shapes(*(x.shape for x in tensors)) if tensors else as_shape(shape)  # type: ignore[arg-type]
    with drawn_for(next((x._layout for x in tensors if x._layout), None)):
        noise = _standard_normal(sizes, float_by_default(tensors[0].dtype if tensors else None))
    return noise * std + mean


@in_float32
def log_normal(
    mean: Operand = 1.0, std: Operand = 2.0, shape: ShapeLike | None = None, name: str | None = None
) -> Tensor:
    """Draw values whose logarithm is normal."""
    return normal(mean, std, shape).exp()


def randint(
    low: IntLike = 0,
    high: IntLike | None = None,
    shape: ShapeLike = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw integers uniformly from [low, high), or with one bound from [0, low)."""
    start, stop = map(as_size, (0, low) if high is None else (low, high))
    require(start < stop, ValueError, "randint needs low < high.")
    drawn = (_bits(as_shape(shape)) & (2**63 - 1)) % (stop - start) + start
    return as_tensor(drawn, dtype or INT64)


def randint_like(
    x: Tensor,
    low: IntLike = 0,
    high: IntLike | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Draw integers as `randint` does, with the shape and dtype of `x`."""
    with drawn_for(x._layout):
        return randint(low, high, x.shape, dtype or x.dtype)


def randperm(
    n: IntLike, dtype: DTypeLike = "int64", name: str | None = None, **options: Unpack[Options]
) -> Tensor:
    """Draw an order of the integers below `n`."""
    return finished(as_tensor(argsort(_bits(as_shape([n]))), dtype), options)


def bernoulli(x: Tensor, p: Operand | None = None, name: str | None = None) -> Tensor:
    """Draw 1 with the probabilities `x`, or `p` if given, and else 0."""
    x = as_tensor(x)
    chance = floating(x if p is None else p)
    require(((chance >= 0) & (chance <= 1)).all(), ValueError, "A probability lies in [0, 1].")
    unit = rand_like(x, dtype=FLOAT64 if chance.dtype == FLOAT64 else FLOAT32)
    return as_tensor(unit < chance, x.dtype)


@api
@in_float32
def exponential(x: Tensor, lam: float = 1.0, name: str | None = None) -> Tensor:
    """Draw from the exponential distribution of rate `lam`, with the shape and dtype of `x`."""
    require(lam > 0, ValueError, "The rate of an exponential distribution must be positive.")
    require_real("exponential", x.dtype)
    return (-rand_like(x)).log1p() / -lam


def multinomial(
    x: Tensor, num_samples: IntLike = 1, replacement: bool = False, name: str | None = None
) -> Tensor:
    """Draw indices of the last dim, with chances in proportion to the weights `x`."""
    weights, count = as_tensor(x, FLOAT64).detach(), as_size(num_samples)
    if weights.ndim not in (1, 2):
        raise ValueError(f"multinomial takes a vector or a matrix, not the shape {shown(x)}.")
    valid = ((weights >= 0) & (weights < math.inf)).all()
    require(valid, ValueError, "multinomial takes finite weights that are not negative.")
    enough = ((weights > 0).sum(-1) >= (1 if replacement else count)).all()
    require(enough, ValueError, "multinomial has too few positive weights to draw from.")
    if replacement:
        bounds = weights.cumsum(-1)
        with drawn_for(weights._layout):
            drawn = rand([*weights.shape[:-1], count], FLOAT64)
        return searchsorted(bounds / bounds[..., -1:], drawn, right=True)
    # Each index waits for an exponential time at its own rate, and the first to finish win.
    waits = where(weights > 0, exponential(weights).log() - weights.log(), math.inf)
    if isinstance(count, int) and count == 1:
        return waits.argmin(-1, True)
    return topk(waits, count, largest=False).indices
