"""The user's code that backward calls: hooks, and the `backward` of a PyLayer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st.jit.merging.branches import branch
from dy2st.jit.merging.carrying import write_place
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st_core.backward.residuals import GradBuilder
from dy2st_core.ir import Value, context, user_location


def in_backward(
    session: Session, present: Value | None, run: Callable[[], Any], skipped: Callable[[], Any]
) -> Any:
    """`run()` if the gradient is present, since eager mode calls nothing for an absent one."""
    session.guards.backward_calls_user = True

    def staged() -> Any:
        return run() if present is None else branch(session, present, run, skipped)

    builder = context.builder
    if not isinstance(builder, GradBuilder) or builder.forward is session.root.block:
        return staged()
    # The gradient of an arm or a loop body is a block, which carries no Python state.
    with session.journal.level():
        result, touched = staged(), session.journal.touched()
    for place, value in touched.items():
        if not place.unchanged(before := place.get(), value):
            name = "a tensor or a grad" if isinstance(place, Held) else session.heap.name_of(place)
            write_place(session, place, _changed_in_block(name), before)
    return result


def _changed_in_block(name: str) -> Conflict:
    return Conflict(
        f"A hook, retain_grads or a PyLayer's backward changes {name or 'state'}, for a tensor "
        "that is computed inside a branch or a loop on a tensor.",
        "Apply it to a tensor that is computed before or after the branch or loop.",
        user_location(),
    )
