"""Optimizers. They are plain tensor code, so a compiled step fuses them with the rest."""

import sys as _sys

from dy2st import regularizer as _regularizer
from dy2st.optimizer import _adam, lr
from dy2st.optimizer._adam import Adam, Adamax, AdamW, Lamb, NAdam, RAdam
from dy2st.optimizer._base import Optimizer
from dy2st.optimizer._lbfgs import LBFGS
from dy2st.optimizer._sgd import SGD, Adadelta, Adagrad, Momentum, RMSProp

__all__ = [
    "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Lamb", "Momentum", "NAdam",
    "Optimizer", "RAdam", "RMSProp", "SGD", "lr",
]  # fmt: skip

# A pickle from 0.1.0 names the modules of that time.
_moved = {"_adam_variants": _adam, "_cyclic": lr, "_regularizers": _regularizer}
_sys.modules.update({f"{__name__}.{name}": home for name, home in _moved.items()})
