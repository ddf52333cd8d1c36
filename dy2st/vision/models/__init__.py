"""Classifiers, whose state dicts have Paddle's keys."""

from dy2st.vision.models import resnet
from dy2st.vision.models.lenet import LeNet
from dy2st.vision.models.resnet import *

__all__ = ["LeNet"]
__all__ += resnet.__all__
