"""Which function does the work of each operator of converted code, while a function is staged.

The modules of this package are ordered, and this is the top. One that must stage a call, such as
that of a user's `__len__`, goes through `operators.call`, as converted code does.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from dy2st.jit.semantics import (
    arguments,
    arithmetic,
    attributes,
    calls,
    containers,
    flow,
    formatting,
    items,
    iteration,
    looping,
    opaque,
    truth,
    variables,
)
from dy2st.jit.semantics.proxy import Proxy
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.journal_hooks import replaced, thread_mode
from dy2st_core.ir import context

# Each takes the session first. These have the names of their operators.
_NAMESAKES: tuple[Callable[..., Any], ...] = (
    *(flow.if_, flow.run, flow.resume, flow.result, flow.assert_),
    *(looping.while_, looping.for_, looping.pushed),
    *(truth.truth, truth.not_, truth.and_, truth.or_, truth.if_exp, truth.is_, items.in_),
    *(variables.scope, variables.load, variables.outer, variables.assign),
    *(opaque.evaluated, attributes.imported),
    *(iteration.unpacked, arguments.plain, containers.extended, formatting.field),
)
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in _NAMESAKES},
    "peek": opaque.guard_function,
    "inplace": arithmetic.augmented,
    "call": calls.callee,
    "at": Proxy,
}


class Stager:
    def __init__(self, session: Session) -> None:
        self.new = session.heap.new
        for name, function in _OPERATORS.items():
            # Unlike a partial, this takes no C stack when the user's code recurses through it.
            setattr(self, name, types.MethodType(function, session))


def converting(hooks: TensorHooks) -> replaced:
    """Within this, converted code stages into the current builder, as tensor code does."""
    session = hooks.session
    return thread_mode(context.builder, hooks, Stager(session), session.heap.buffer)
