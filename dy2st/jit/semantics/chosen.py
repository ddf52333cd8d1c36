"""What belongs to a tensor itself rather than to its data, where the run chooses the tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st.jit.state.identities import NUMBERS
from dy2st.jit.state.session import Session
from dy2st.jit.state.view_paths import root_of
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number, require
from dy2st_core.backward import key_of, origin
from dy2st_core.ir import Op, Value, literal
from dy2st_core.ir.dtypes import INT64


def options_of(
    session: Session, chosen: Any, matters: Callable[[Any], bool]
) -> tuple[Number, list[Any]]:
    """`chosen` and then what it may be that `matters`, and which of these the run finds."""
    options, position = [chosen], Number(literal(0, INT64))
    if (identity := session.identities.chosen(chosen)) is not None:
        found = session.identities.candidates(session.aliases.sources([chosen]))
        is_choice = session.identities.chosen
        others = {n: t for n, t in found.items() if t is not chosen and not is_choice(t)}
        for number, thing in others.items():
            if matters(thing):
                position += (Number(identity.tag) % NUMBERS == number) * len(options)
                options.append(thing)
        if len(options) > len(others) > 0 and session.mixed.of(chosen) is None:
            return position - 1, options[1:]  # it is never only itself
    return position, options


def is_itself(chosen: Any, options: Sequence[Any], position: Number) -> Value:
    """Whether the run finds `chosen` to be none of the other `options`."""
    return position.value.equals(0 if options[0] is chosen else -1)


def require_own(session: Session, chosen: Any, matters: Callable[[Any], bool]) -> None:
    """Fail, and so run eagerly, where `chosen` is another object, and that one `matters`."""
    position, options = options_of(session, chosen, matters)
    if options[-1] is not chosen:
        message = "on the path taken this is another tensor, and it matters here which"
        require(is_itself(chosen, options, position), TypeError, message)


def set_requires_grad(session: Session, chosen: Handle, wanted: bool) -> None:
    """An outside tensor that `chosen` turns out to be gets the flag too, after the run."""

    def differs(tensor: Handle) -> bool:
        return session.journal.is_outside(tensor) and tensor._peek().requires_grad != wanted

    if session.journal.depth:
        require_own(session, chosen, differs)
        return
    position, options = options_of(session, chosen, differs)
    if options[-1] is not chosen:
        session.identities.flags.append((chosen, options, position, wanted))


def as_key(session: Session, thing: Any) -> Any:
    """`thing`, for a use of its identity."""
    if isinstance(thing, Handle):
        require_own(session, thing, lambda _: True)
    session.guards.pin(thing)
    return thing


def detached(session: Session, copy: Handle, handle: Handle, view: Callable[[], Handle]) -> None:
    """`copy` is `handle` detached, but would be `view()` where that turns out to be a leaf."""
    identities, is_outside = session.identities, session.journal.is_outside
    if identities.chosen(root_of(handle)) is None:
        return
    identities.choose(copy, identities.of(as_view := view()))
    identities.paths[identities.number(as_view)].needs_leaf = True
    options = identities.candidates(session.aliases.sources([handle])).values()
    leaves = [t for t in options if isinstance(t, Handle) and is_outside(t) and t._value.sink]
    session.aliases.may_follow(copy, handle, leaves)


def before_gradient(session: Session, chosen: Handle, roots: Sequence[Value] | None) -> None:
    """The gradient of `chosen` is about to be taken, or hooked if there are no `roots`.

    It lacks what reaches the tensor that was chosen by any other way.
    """
    if not session.identities.chosen(chosen):
        return
    if roots is None:
        is_outside = session.journal.is_outside
        require_own(session, chosen, lambda t: is_outside(t) and t._value.requires_grad)
        return
    merge, frontier = origin(chosen._peek()).op, list(roots)
    seen: set[Op | None] = {merge, None}
    for value in frontier:
        if (op := origin(value).op) not in seen and op is not None:
            seen.add(op)
            frontier += op.inputs
    used = {key_of(value) for value in frontier if value.requires_grad}

    def is_used(tensor: Handle) -> bool:
        value = session.inputs.held(tensor).get()
        return isinstance(value, Value) and key_of(value) in used

    require_own(session, chosen, is_used)
