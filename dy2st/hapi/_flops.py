"""`flops`: the multiply-adds of a network's layers, counted as Paddle counts them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from dy2st import nn
from dy2st.hapi._summary import _examples, observe
from dy2st.tensor import Tensor, zeros


def _convolution(layer: Any, x: Tensor, y: Tensor) -> Any:
    taps = x.shape[1] // layer._groups * math.prod(layer._kernel_size)
    return y.size * (taps + (layer.bias is not None))


def _adaptive_pooling(layer: Any, x: Tensor, y: Tensor) -> Any:
    window = math.prod(n // m for n, m in zip(x.shape[2:], y.shape[2:], strict=True))
    return y.size * (window + 1)


_COUNTS: dict[type, Callable[[Any, Tensor, Tensor], Any]] = {
    **dict.fromkeys((nn.Conv1D, nn.Conv2D, nn.Conv3D), _convolution),
    **dict.fromkeys((nn.Conv1DTranspose, nn.Conv2DTranspose, nn.Conv3DTranspose), _convolution),
    **dict.fromkeys((nn.BatchNorm, nn.BatchNorm2D), lambda layer, x, y: 2 * x.size),
    **dict.fromkeys((nn.AvgPool1D, nn.AvgPool2D, nn.AvgPool3D), lambda layer, x, y: y.size),
    **dict.fromkeys(
        (nn.AdaptiveAvgPool1D, nn.AdaptiveAvgPool2D, nn.AdaptiveAvgPool3D), _adaptive_pooling
    ),
    nn.LeakyReLU: lambda layer, x, y: x.size,
    nn.Linear: lambda layer, x, y: y.size * x.shape[-1],
}


def flops(
    net: nn.Layer,
    input_size: Any,
    custom_ops: Mapping[type, Callable[[Any, Any, Any], None]] | None = None,
    print_detail: bool = False,
) -> int:
    """Print and return the multiply-adds of the linear, convolution, norm and pooling layers.

    `custom_ops` has `count(layer, inputs, output)` for other classes, which adds to
    `layer.total_ops`. Functions that a `forward` calls itself are not counted.
    """
    counts = []

    def count(name: str, layer: Any, inputs: Any, output: Any) -> None:
        if custom_ops and type(layer) in custom_ops:
            layer.total_ops = zeros([1], "int64")
            custom_ops[type(layer)](layer, inputs, output)
            counts.append((name, int(vars(layer).pop("total_ops"))))
        elif type(layer) in _COUNTS:
            counts.append((name, _COUNTS[type(layer)](layer, inputs[0], output)))

    observe(net, _examples(input_size, None), {}, count)
    for name, number in counts if print_detail else ():
        print(f"{number:>15,}  {name}")
    total = int(sum(number for _, number in counts))
    print(f"Total Flops: {total}     Total Params: {sum(p.size for p in net.parameters())}")
    return total
