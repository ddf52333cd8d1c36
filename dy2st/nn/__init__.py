"""Layers, and what they are built from."""

import sys as _sys
from typing import TYPE_CHECKING

from dy2st.nn import functional, init, initializer, utils
from dy2st.nn._reparametrized import SpectralNorm as SpectralNorm
from dy2st.nn._replicated import SyncBatchNorm as SyncBatchNorm
from dy2st.nn.clip import *
from dy2st.nn.layer import loss as loss
from dy2st.nn.layer.activation import *
from dy2st.nn.layer.attention import MultiHeadAttention as MultiHeadAttention
from dy2st.nn.layer.base import Layer as Layer
from dy2st.nn.layer.common import *
from dy2st.nn.layer.containers import *
from dy2st.nn.layer.conv import *
from dy2st.nn.layer.loss import *
from dy2st.nn.layer.norm import *
from dy2st.nn.layer.pooling import *
from dy2st.nn.layer.reshaping import *
from dy2st.nn.layer.rnn import *
from dy2st.nn.layer.rnn_cells import *
from dy2st.nn.layer.transformer import *
from dy2st.tensor import Parameter as Parameter

# Second names that Paddle has.
SiLU = Silu
Module, ModuleDict, ModuleList = Layer, LayerDict, LayerList
Conv1d, Conv2d, Conv3d = Conv1D, Conv2D, Conv3D

# A pickle from 0.1.0 names the modules of that time.
for _family in ("channels", "noise", "padding", "unpooling"):
    _sys.modules[f"dy2st.nn.layer.{_family}"] = _sys.modules[__name__]

if not TYPE_CHECKING:  # a checker would take this for an empty list
    __all__ = [name for name, member in sorted(globals().items()) if isinstance(member, type)]
    __all__ += ["functional", "init", "initializer", "loss", "utils"]
