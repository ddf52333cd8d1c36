"""Level O2: parameters in half precision, of which the optimizer keeps float32 masters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar, overload

from dy2st import nn
from dy2st._nested import listed
from dy2st.amp._casting import checked_level, half_dtype
from dy2st.nn.parameters import cast_in_place
from dy2st.optimizer import Optimizer
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype
from dy2st.tensor.engine.gradients import gather_in_float32
from dy2st_core.ir import StagingError, context
from dy2st_core.ir.dtypes import FLOAT16, is_float

_Models = TypeVar("_Models", bound=nn.Layer | Sequence[nn.Layer])
_Optimizers = TypeVar("_Optimizers", bound=Optimizer | Sequence[Optimizer])
_Excluded = nn.Layer | type[nn.Layer] | Sequence[nn.Layer | type[nn.Layer]] | None

_KEPT = (nn.BatchNorm, nn.BatchNorm1D, nn.BatchNorm2D, nn.BatchNorm3D, nn.SyncBatchNorm)
_KEPT_FROM_FLOAT16 = (nn.LayerNorm, nn.InstanceNorm1D, nn.InstanceNorm2D, nn.InstanceNorm3D)


@overload
def decorate(
    models: _Models,
    optimizers: None = None,
    level: str = ...,
    dtype: DTypeLike = ...,
    master_weight: bool | None = ...,
    save_dtype: DTypeLike | None = ...,
    master_grad: bool = ...,
    excluded_layers: _Excluded = ...,
) -> _Models: ...
@overload
def decorate(
    models: _Models,
    optimizers: _Optimizers,
    level: str = ...,
    dtype: DTypeLike = ...,
    master_weight: bool | None = ...,
    save_dtype: DTypeLike | None = ...,
    master_grad: bool = ...,
    excluded_layers: _Excluded = ...,
) -> tuple[_Models, _Optimizers]: ...
def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    master_weight: bool | None = None,
    save_dtype: DTypeLike | None = None,
    master_grad: bool = False,
    excluded_layers: _Excluded = None,
) -> Any:
    """At "O2", cast the models to `dtype` in place. Returns them, and the optimizers if given.

    Batch norms stay in float32, as do `excluded_layers`, and for float16 layer and instance norms.
    The optimizers update float32 copies of the parameters, unless `master_weight` is False. With
    `master_grad`, gradients gather in float32. `state_dict` gives floats in `save_dtype`.
    """
    level, low = checked_level(level), half_dtype(dtype)
    saved = None if save_dtype is None else as_dtype(save_dtype)
    if saved is not None and not is_float(saved):
        raise ValueError(f"save_dtype must be a floating-point dtype, not {saved}.")
    roots = _all_of(nn.Layer, "models", models)
    trainers = [] if optimizers is None else _all_of(Optimizer, "optimizers", optimizers)
    kinds, spared = _excluded(excluded_layers)
    if level == "O2":
        if context.builder is not None:
            raise StagingError(
                "amp.decorate changes the dtypes of parameters, which a Program cannot.",
                "Call it once, before the compiled function.",
            )
        kinds += _KEPT + (_KEPT_FROM_FLOAT16 if low == FLOAT16 else ())
        for layer in (layer for root in roots for layer in root.sublayers(include_self=True)):
            layer._nn_saved_dtype = saved
            if id(layer) not in spared and not isinstance(layer, kinds):
                layer._dtype = low
                for tensor in (*layer.parameters(False), *layer.buffers(False)):
                    if is_float(tensor.dtype):
                        cast_in_place(tensor, low)
            for parameter in layer.parameters(False) if master_grad else ():
                gather_in_float32(parameter)
        for optimizer in trainers:
            optimizer._multi_precision = master_weight is not False
    return models if optimizers is None else (models, optimizers)


def _all_of(kind: type, name: str, given: Any) -> list[Any]:
    for item in (items := listed(given)):
        if not isinstance(item, kind):
            raise TypeError(f"{name} must be {kind.__name__}s, not {type(item).__name__}.")
    return list(items)


def _excluded(given: _Excluded) -> tuple[tuple[type, ...], set[int]]:
    """The classes; and the ids of the layers, with those below them."""
    items = [] if given is None else listed(given)
    kinds = tuple(x for x in items if isinstance(x, type) and issubclass(x, nn.Layer))
    layers = _all_of(nn.Layer, "excluded_layers", [x for x in items if x not in kinds])
    return kinds, {id(layer) for root in layers for layer in root.sublayers(include_self=True)}
