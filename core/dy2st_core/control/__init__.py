"""Branches, loops and calls as ops with blocks, and their gradients."""

from dy2st_core.control.call import emit_call
from dy2st_core.control.conditional import (
    CONDITIONALS,
    conditional_block,
    conditional_block_grad,
    emit_conditional,
)
from dy2st_core.control.loop import LOOPS, LoopBuilder, while_, while_grad
from dy2st_core.control.staging import current_builder
