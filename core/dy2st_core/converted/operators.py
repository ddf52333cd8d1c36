"""What converted code calls, under the name `_jst`.

Each operator does exactly what Python does, unless this thread is staging: then the stager's method
of the same name does the work. So converted code is correct as plain Python.
"""

from __future__ import annotations

import builtins
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any

from dy2st_core.converted import control_flow
from dy2st_core.converted.control_flow import BREAK as BREAK
from dy2st_core.converted.control_flow import CONTINUE as CONTINUE
from dy2st_core.converted.control_flow import Block, Jump
from dy2st_core.converted.control_flow import Return as Return
from dy2st_core.converted.control_flow import Thunk as Thunk
from dy2st_core.converted.control_flow import named as named

_CONVERSIONS: dict[str, Callable[[Any], str]] = {"s": str, "r": repr, "a": ascii}


class _Active(threading.local):
    stager: Any = None


active = _Active()


# Control flow. `control_flow` says what the first six do.


def if_(test: Any, then: Block, orelse: Block | None = None) -> Jump:
    return (active.stager or control_flow).if_(test, then, orelse)


def while_(test: Thunk, body: Block, orelse: Block | None = None) -> Jump:
    return (active.stager or control_flow).while_(test, body, orelse)


def for_(iterable: Any, body: Callable[[Any], Jump], orelse: Block | None = None) -> Jump:
    return (active.stager or control_flow).for_(iterable, body, orelse)


def run(*parts: Block) -> Jump:
    return (active.stager or control_flow).run(*parts)


def resume(jump: Jump, part: Block) -> Jump:
    return (active.stager or control_flow).resume(jump, part)


def result(jump: Jump) -> Any:
    return (active.stager or control_flow).result(jump)


def pushed(push_form: Callable[..., Any], *arguments: Any) -> bool:
    """Whether a stager has run a generator's `push_form`, in place of the body that follows."""
    return (stager := active.stager) is not None and stager.pushed(push_form, *arguments)


def assert_(test: Any, message: Thunk | None = None) -> None:
    """`assert test, message()`."""
    if (stager := active.stager) is not None:
        stager.assert_(test, message)
    elif not test:
        raise AssertionError() if message is None else AssertionError(message())


# Expressions that Python does not let a tensor overload


def and_(value: Any, rest: Thunk) -> Any:
    """`value and rest()`."""
    if (stager := active.stager) is not None:
        return stager.and_(value, rest)
    return value and rest()


def or_(value: Any, rest: Thunk) -> Any:
    """`value or rest()`."""
    if (stager := active.stager) is not None:
        return stager.or_(value, rest)
    return value or rest()


def not_(value: Any) -> Any:
    """`not value`."""
    return not value if (stager := active.stager) is None else stager.not_(value)


def if_exp(test: Any, then: Thunk, orelse: Thunk) -> Any:
    """`then() if test else orelse()`."""
    if (stager := active.stager) is not None:
        return stager.if_exp(test, then, orelse)
    return then() if test else orelse()


def is_(left: Any, right: Any) -> Any:
    """`left is right`."""
    return left is right if (stager := active.stager) is None else stager.is_(left, right)


def in_(item: Any, container: Any) -> Any:
    """`item in container`."""
    return item in container if (stager := active.stager) is None else stager.in_(item, container)


# Variables


def scope(variables: Thunk) -> None:
    """Announce that the cells in the closure of `variables` belong to a call that just began."""
    if (stager := active.stager) is not None:
        stager.scope(variables)


def load(value: Any) -> Any:
    """The value of a local that a branch, a loop or a nested function may have bound."""
    return value if (stager := active.stager) is None else stager.load(value)


def outer(variable: Thunk) -> Any:
    """Read a global, a builtin, or a variable of an enclosing function."""
    return variable() if (stager := active.stager) is None else stager.outer(variable)


def assign(variable: Thunk, value: Any) -> Any:
    """`(name := value)` for a variable of another scope, where `variable` is `lambda: name`."""
    if (stager := active.stager) is not None:
        return stager.assign(variable, value)
    if variable.__closure__:
        variable.__closure__[0].cell_contents = value
    else:
        variable.__globals__[variable.__code__.co_names[0]] = value
    return value


def peek(variables: Thunk) -> None:
    """Announce that a class body, which is not converted, reads what `variables` mentions."""
    if (stager := active.stager) is not None:
        stager.peek(variables)


def evaluated(source: Any) -> Any:
    """The code that `eval` or `exec` is about to run with the caller's variables."""
    return (
        source if (stager := active.stager) is None else stager.evaluated(source, sys._getframe(1))
    )


def imported(module: str, package: str | None, *names: str) -> None:
    """Announce that `from module import names` has just read a module's variables."""
    if (stager := active.stager) is not None:
        stager.imported(module, package, names)


# Objects


def call(function: Any) -> Any:
    """What to call in place of `function`."""
    return function if (stager := active.stager) is None else stager.call(function)


def at(receiver: Any) -> Any:
    """What to apply an attribute, a subscript, an operator or `with` to in place of `receiver`."""
    return receiver if (stager := active.stager) is None else stager.at(receiver)


def inplace(name: str, target: Any, value: Any) -> Any:
    """The new value of an augmented assignment: `operator.iadd(target, value)` for "add"."""
    if (stager := active.stager) is not None:
        return stager.inplace(name, target, value)
    return getattr(operator, "i" + name)(target, value)


def new(container: Any) -> Any:
    """A list, dict, set or generator that a display or a comprehension has just made."""
    return container if (stager := active.stager) is None else stager.new(container)


def extended(display: list[Any], iterable: Any) -> Any:
    """`[*display, *iterable]`, where `display` is new and so can be changed."""
    if (stager := active.stager) is not None:
        return stager.extended(display, iterable)
    display += [*iterable]
    return display


def field(value: Any, conversion: str = "") -> Any:
    """What an f-string formats for `{value!conversion}`."""
    convert = _CONVERSIONS.get(conversion)
    if (stager := active.stager) is not None:
        return stager.field(value, convert)
    return value if convert is None else convert(value)


def unpacked(value: Any, before: int, after: int | None = None) -> Any:
    """A value for `before` targets; and if `after` is given, a starred one and so many more."""
    return value if (stager := active.stager) is None else stager.unpacked(value, before, after)


def plain(value: Any) -> Any:
    """A value that Python itself is about to consume whole: to unpack, iterate or match it."""
    return value if (stager := active.stager) is None else stager.plain(value)


def truth(value: Any) -> Any:
    """The test of a statement that could not be converted, such as one that holds a `yield`."""
    return value if (stager := active.stager) is None else stager.truth(value)


# The rest need nothing of their own from a stager.


def is_not(left: Any, right: Any) -> Any:
    """`left is not right`."""
    return not_(is_(left, right))


def not_in(item: Any, container: Any) -> Any:
    """`item not in container`."""
    return not_(in_(item, container))


def instance_of(value: Any, kind: type) -> Any:
    """`isinstance`, whatever the user's code means by that name."""
    return call(isinstance)(value, kind)


def drains(function: Any, name: str) -> bool:
    """Whether `function` is staged and is the builtin `name`, so a loop can do for a generator."""
    return active.stager is not None and function is getattr(builtins, name)


def stages() -> bool:
    """Whether this thread is staging."""
    return active.stager is not None


def emit(consumer: Callable[[Any], Any], item: Any) -> Any:
    """`yield item`, in a generator's push form. True if the consumer takes no more."""
    return consumer(item)


def bound(variable: Thunk) -> Any:
    """Read a local that may be unset from a generated function, to which it is a free variable."""
    try:
        return variable()
    except NameError:
        name = variable.__code__.co_freevars[0]
    raise UnboundLocalError(
        f"cannot access local variable {name!r} where it is not associated with a value"
    )


def visible(names: dict[str, Any] | list[str], prefix: str) -> dict[str, Any] | list[str]:
    """The result of `locals()`, `vars()` or `dir()`, without the generated names."""
    if isinstance(names, list):
        return [name for name in names if not name.startswith(prefix)]
    for name in [name for name in names if name.startswith(prefix)]:
        del names[name]
    return names
