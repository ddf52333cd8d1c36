"""How staging gets the items of a generator.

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
from dataclasses import dataclass
from typing import Any

_TWIN = re.compile(r"_jst\d*_pushing_\d+")


@dataclass
class Streams:
    pushing: bool = False
    # How many trips after a tensor `break` to unroll before pushing is worth a try
    patience: int | None = None
    ran_out: bool = False
    consumer: Callable[[Any], Any] | None = None  # for the generator that is about to start

    def can_push(self, value: Any) -> bool:
        return (
            self.pushing
            and isinstance(value, types.GeneratorType)
            and inspect.getgeneratorstate(value) == inspect.GEN_CREATED
            and _has_twin(value.gi_code)
        )


def _has_twin(code: types.CodeType) -> bool:
    return any(map(_TWIN.fullmatch, code.co_varnames))


def pushing_may_help(error: BaseException) -> bool:
    """Whether `error` was raised while a generator that can push was being pulled."""
    return any(_has_twin(frame.f_code) for frame, _ in traceback.walk_tb(error.__traceback__))
