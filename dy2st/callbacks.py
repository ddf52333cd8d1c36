"""What `Model.fit`, `evaluate` and `predict` call as they go."""

from dy2st.hapi._callbacks import Callback, LRScheduler, ModelCheckpoint, ProgBarLogger
from dy2st.hapi._monitors import EarlyStopping, ReduceLROnPlateau

__all__ = [
    "Callback", "EarlyStopping", "LRScheduler", "ModelCheckpoint", "ProgBarLogger",
    "ReduceLROnPlateau",
]  # fmt: skip
