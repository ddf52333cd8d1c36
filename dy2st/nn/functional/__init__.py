"""The functions behind the layers.

They are composed from tensor functions and never read data, so they stage without conversion.
"""

from typing import TYPE_CHECKING

from dy2st.nn.functional import _arguments
from dy2st.nn.functional.activation import *
from dy2st.nn.functional.attention import *
from dy2st.nn.functional.channels import *
from dy2st.nn.functional.common import *
from dy2st.nn.functional.conv import *
from dy2st.nn.functional.ctc import *
from dy2st.nn.functional.inplace import *
from dy2st.nn.functional.loss import *
from dy2st.nn.functional.noise import *
from dy2st.nn.functional.norm import *
from dy2st.nn.functional.padding import *
from dy2st.nn.functional.pooling import *
from dy2st.nn.functional.resize import *
from dy2st.nn.functional.sampling import *
from dy2st.nn.functional.task_losses import *
from dy2st.nn.functional.unpooling import *

logsigmoid = log_sigmoid

if not TYPE_CHECKING:  # a checker would take this for an empty list
    __all__ = [name for name, member in sorted(globals().items()) if callable(member)]
    # All take arrays. One under another decorator, such as `composite`, says so inside that.
    globals().update({name: _arguments.published(globals()[name]) for name in __all__})
