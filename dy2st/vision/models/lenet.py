"""LeNet (LeCun et al.)."""

from __future__ import annotations

from dy2st import nn
from dy2st.tensor import Tensor


class LeNet(nn.Layer):
    """A classifier of `[batch, 1, 28, 28]` images. With no classes, it gives its features."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        self.num_classes = num_classes
        first = nn.Conv2D(1, 6, 3, padding=1), nn.ReLU(), nn.MaxPool2D(2, 2)
        self.features = nn.Sequential(*first, nn.Conv2D(6, 16, 5), nn.ReLU(), nn.MaxPool2D(2, 2))
        if num_classes > 0:
            widths = (400, 120), (120, 84), (84, num_classes)
            self.fc = nn.Sequential(*(nn.Linear(*pair) for pair in widths))

    def forward(self, inputs: Tensor) -> Tensor:
        x: Tensor = self.features(inputs)
        return self.fc(x.flatten(1)) if self.num_classes > 0 else x
