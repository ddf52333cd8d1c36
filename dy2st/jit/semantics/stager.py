"""Which function does the work of each operator of converted code, while a function is staged.

The modules of this package are ordered, and this is the top. One that must stage a call, such as
that of a user's `__len__`, goes through `operators.call`, as converted code does.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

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

_P = ParamSpec("_P")
_R = TypeVar("_R")


class Stager:
    def __init__(self, session: Session) -> None:
        def bound(function: Callable[Concatenate[Session, _P], _R]) -> Callable[_P, _R]:
            # Unlike a partial, this takes no C stack when the user's code recurses through it.
            return types.MethodType(function, session)

        self.if_ = bound(flow.if_)
        self.run = bound(flow.run)
        self.resume = bound(flow.resume)
        self.result = bound(flow.result)
        self.assert_ = bound(flow.assert_)
        self.while_ = bound(looping.while_)
        self.for_ = bound(looping.for_)
        self.pushed = bound(looping.pushed)
        self.truth = bound(truth.truth)
        self.not_ = bound(truth.not_)
        self.and_ = bound(truth.and_)
        self.or_ = bound(truth.or_)
        self.if_exp = bound(truth.if_exp)
        self.is_ = bound(truth.is_)
        self.is_not = bound(truth.is_not)
        self.in_ = bound(items.in_)
        self.not_in = bound(items.not_in)
        self.scope = bound(variables.scope)
        self.load = bound(variables.load)
        self.outer = bound(variables.outer)
        self.assign = bound(variables.assign)
        self.peek = bound(opaque.guard_function)
        self.evaluated = bound(opaque.evaluated)
        self.imported = bound(attributes.imported)
        self.unpacked = bound(iteration.unpacked)
        self.plain = bound(arguments.plain)
        self.extended = bound(containers.extended)
        self.field = bound(formatting.field)
        self.inplace = bound(arithmetic.augmented)
        self.call = bound(calls.callee)
        self.at = bound(Proxy)
        self.new = session.heap.new


def converting(hooks: TensorHooks) -> replaced:
    """Within this, converted code stages into the current builder, as tensor code does."""
    session = hooks.session
    return thread_mode(context.builder, hooks, Stager(session), session.heap.buffer)
