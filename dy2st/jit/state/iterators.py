"""How staging gets the items of a generator.

Pulled:  for item in numbers(n): body(item)
Pushed:  numbers(n), with `if body(item): return` in place of each `yield item`

Python *pulls* them, which cannot be staged if a tensor decides whether the generator yields, and
unrolls a loop that only a tensor ends. A converted generator can also *push* its items into the
consuming loop's body. It then cannot be resumed, so a call is staged that way only if it must be.
"""

from __future__ import annotations

import inspect
import re
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_PUSH_FORM = re.compile(r"_jst\d*_pushing_\d+")


@dataclass
class Iterators:
    pushing: bool = False
    # How many trips after a tensor `break` to unroll before pushing is worth a try
    patience: int | None = None
    ran_out: bool = False
    consumer: Callable[[Any], Any] | None = None  # for the generator that is about to start
    generators: list[Any] = field(default_factory=list)  # the generator functions called so far
    spent: dict[int, Any] = field(default_factory=dict)  # by id: the run decides their position

    def can_push(self, value: Any) -> bool:
        if not (self.pushing and isinstance(value, types.GeneratorType)):
            return False
        is_new = inspect.getgeneratorstate(value) == inspect.GEN_CREATED
        return is_new and _has_push_form(value.gi_code)


def _has_push_form(code: types.CodeType) -> bool:
    return any(map(_PUSH_FORM.fullmatch, code.co_varnames))


def pushing_may_help(error: BaseException) -> bool:
    """Whether `error` was raised while a generator that can push was being pulled."""
    return any(_has_push_form(frame.f_code) for frame, _ in traceback.walk_tb(error.__traceback__))
