"""The part of Paddle's fleet API that needs no fleet."""

from dy2st.distributed.fleet import utils
from dy2st.distributed.fleet.utils import recompute

__all__ = ["recompute", "utils"]
