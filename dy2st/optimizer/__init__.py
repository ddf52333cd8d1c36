"""Optimizers. They are plain tensor code, so a compiled step fuses them with the rest."""

from dy2st.optimizer import lr
from dy2st.optimizer._adam import Adam, Adamax, AdamW, Lamb
from dy2st.optimizer._adam_variants import NAdam, RAdam
from dy2st.optimizer._base import Optimizer
from dy2st.optimizer._sgd import SGD, Adadelta, Adagrad, Momentum, RMSProp

__all__ = [
    "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "Lamb", "Momentum", "NAdam", "Optimizer",
    "RAdam", "RMSProp", "SGD", "lr",
]  # fmt: skip
