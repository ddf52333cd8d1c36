"""The names by which converted code can be recognised.

It knows the operators as `_jst`, or as `_jst1`, `_jst2` and so on if the source already holds that
text. Generated functions and variables are named after it, as in `_jst_then_3`.
"""

from __future__ import annotations

import re
from types import CodeType

OPERATORS_MODULE = "dy2st_core.converted.operators"
OPERATORS_NAME = re.compile(r"_jst\d*")
_GENERATED_NAME = re.compile(r"_jst\d*_[a-z]+_\d+")


def is_generated(code: CodeType) -> bool:
    """Whether `code` is a block that conversion cut out of a function. Lambdas do not count."""
    return _GENERATED_NAME.fullmatch(code.co_name) is not None


def written_name(code: CodeType) -> str:
    """The name of the innermost `def` of the user's that `code` is, or is a part of."""
    for name in reversed(code.co_qualname.split(".")):
        if not name.startswith("<") and not _GENERATED_NAME.fullmatch(name):
            return name
    return code.co_name
