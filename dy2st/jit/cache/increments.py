"""`counter += n` on outside state, which a thread in eager mode may do while compiled code runs."""

from __future__ import annotations

from dy2st.jit.state.places import Place
from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Value, Variable
from dy2st_core.ops.elementwise import add, subtract


def is_increment(value: Value, start: Value) -> bool:
    """Whether `value` is `start` with terms added or subtracted, on every path."""
    while value is not start:
        op = value.producer if isinstance(value, Variable) else None
        if op is None:
            return False
        if op.primitive in (add, subtract):
            value = op.inputs[0]
            continue
        is_branch = op.primitive in CONDITIONALS
        positions = range(len(op.inputs) - 1) if is_branch else [value.index] * bool(op.blocks)
        for position in positions:
            ends = ((block.results[value.index + (not is_branch)], block) for block in op.blocks)
            if all(is_increment(end, block.params[position]) for end, block in ends):
                value = op.inputs[1 + position]
                break
        else:
            return False
    return True


def increment(place: Place, read: float, computed: float) -> None:
    now = place.load()
    is_changed = type(now) is type(read) and now != read
    place.store(now + (computed - read) if is_changed else computed)
