"""Residual networks (He et al.), with groups (Xie et al.) or wider (Zagoruyko and Komodakis)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st import nn
from dy2st.nn._checks import Sizes
from dy2st.tensor import Tensor
from dy2st.tensor.functions.arguments import check_choice, named

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
_BLOCKS[152] = 3, 8, 36, 3


def _conv(
    inputs: int, outputs: int, size: int, stride: Sizes = 1, dilation: int = 1, groups: int = 1
) -> nn.Conv2D:
    padding = size // 2 * dilation
    return nn.Conv2D(inputs, outputs, size, stride, padding, dilation, groups, bias_attr=False)


class _Block(nn.Layer):
    expansion: int
    _convolutions: Callable[..., list[nn.Conv2D]]
    conv1: nn.Layer
    bn1: nn.Layer
    conv2: nn.Layer
    bn2: nn.Layer

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: Sizes = 1,
        downsample: nn.Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Callable[[int], nn.Layer] | None = None,
    ) -> None:
        super().__init__()
        width = planes * base_width // 64 * groups
        convolutions = self._convolutions(inplanes, planes, width, stride, dilation, groups)
        for number, conv in enumerate(convolutions, 1):
            self.add_sublayer(f"conv{number}", conv)
            self.add_sublayer(f"bn{number}", (norm_layer or nn.BatchNorm2D)(conv._out_channels))
        self.relu, self.downsample, self.stride = nn.ReLU(), downsample, stride

    def _joined(self, x: Tensor, residual: Tensor) -> Any:
        return self.relu(residual + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3 x 3 convolutions, added to their input."""

    expansion = 1

    def _convolutions(
        self, inputs: int, planes: int, width: int, stride: Sizes, dilation: int, groups: int
    ) -> list[nn.Conv2D]:
        if dilation != 1:
            raise NotImplementedError("BasicBlock has no dilation. Use BottleneckBlock.")
        return [_conv(inputs, planes, 3, stride), _conv(planes, planes, 3)]

    def forward(self, x: Tensor) -> Any:
        return self._joined(x, self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class BottleneckBlock(_Block):
    """A 3 x 3 convolution between two 1 x 1 ones, added to their input."""

    expansion = 4
    conv3: nn.Layer
    bn3: nn.Layer

    def _convolutions(
        self, inputs: int, planes: int, width: int, stride: Sizes, dilation: int, groups: int
    ) -> list[nn.Conv2D]:
        middle = _conv(width, width, 3, stride, dilation, groups)
        return [_conv(inputs, width, 1), middle, _conv(width, planes * self.expansion, 1)]

    def forward(self, x: Tensor) -> Any:
        narrow = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self._joined(x, self.bn3(self.conv3(narrow)))


class ResNet(nn.Layer):
    """A residual network of 18, 34, 50, 101 or 152 layers. With no classes, it gives features."""

    def __init__(
        self,
        block: type[BasicBlock | BottleneckBlock],
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__()
        counts = _BLOCKS[check_choice("depth", depth, list(_BLOCKS))]
        self.groups, self.base_width, self.inplanes, self.dilation = groups, width, 64, 1
        self.num_classes, self.with_pool = num_classes, with_pool
        self.conv1, self.bn1, self.relu = _conv(3, 64, 7, 2), nn.BatchNorm2D(64), nn.ReLU()
        self.maxpool = nn.MaxPool2D(3, 2, 1)
        self.layer1, self.layer2, self.layer3, self.layer4 = [
            self._make_layer(block, 64 << stage, count, 2 if stage else 1)
            for stage, count in enumerate(counts)
        ]
        if with_pool:
            self.avgpool = nn.AdaptiveAvgPool2D((1, 1))
        if num_classes > 0:
            self.fc = nn.Linear(self.inplanes, num_classes)

    def _make_layer(
        self, block: type[_Block], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """A stage. It has Paddle's name, since subclasses call it."""
        inputs, dilation, shortcut = self.inplanes, self.dilation, None
        self.inplanes = outputs = planes * block.expansion
        if dilate:
            self.dilation, stride = dilation * stride, 1
        if stride != 1 or inputs != outputs:
            shortcut = nn.Sequential(_conv(inputs, outputs, 1, stride), nn.BatchNorm2D(outputs))
        shape = self.groups, self.base_width
        first = block(inputs, planes, stride, shortcut, *shape, dilation)
        rest = [block(outputs, planes, 1, None, *shape) for _ in range(blocks - 1)]
        return nn.Sequential(first, *rest)

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        if self.with_pool:
            x = self.avgpool(x)
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x


def _member(name: str, depth: int, **shape: Any) -> Callable[..., ResNet]:
    def build(pretrained: bool = False, **kwargs: Any) -> ResNet:
        if pretrained:
            raise NotImplementedError(
                f"dy2st downloads no weights. Call {name}(), and then its "
                f"set_state_dict(dy2st.load('{name}.pdparams')) with Paddle's file."
            )
        return ResNet(BasicBlock if depth < 50 else BottleneckBlock, depth, **kwargs | shape)

    settings = "".join(f", `{key}={value}`" for key, value in shape.items())
    return named(build, name, f"A `ResNet` with `depth={depth}`{settings}, and random weights.")


resnet18 = _member("resnet18", 18)
resnet34 = _member("resnet34", 34)
resnet50 = _member("resnet50", 50)
resnet101 = _member("resnet101", 101)
resnet152 = _member("resnet152", 152)
resnext50_32x4d = _member("resnext50_32x4d", 50, groups=32, width=4)
resnext50_64x4d = _member("resnext50_64x4d", 50, groups=64, width=4)
resnext101_32x4d = _member("resnext101_32x4d", 101, groups=32, width=4)
resnext101_64x4d = _member("resnext101_64x4d", 101, groups=64, width=4)
resnext152_32x4d = _member("resnext152_32x4d", 152, groups=32, width=4)
resnext152_64x4d = _member("resnext152_64x4d", 152, groups=64, width=4)
wide_resnet50_2 = _member("wide_resnet50_2", 50, width=128)
wide_resnet101_2 = _member("wide_resnet101_2", 101, width=128)

__all__ = [
    "BasicBlock", "BottleneckBlock", "ResNet", "resnet101", "resnet152", "resnet18", "resnet34",
    "resnet50", "resnext101_32x4d", "resnext101_64x4d", "resnext152_32x4d", "resnext152_64x4d",
    "resnext50_32x4d", "resnext50_64x4d", "wide_resnet101_2", "wide_resnet50_2",
]  # fmt: skip
