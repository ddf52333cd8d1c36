"""The names by which converted code can be recognised.

It knows the operators as `_jst`, or as `_jst1`, `_jst2` and so on if the source already holds that
text. Generated functions and variables are named after it, as in `_jst_if_true_3`.
"""

from __future__ import annotations

import re

OPERATORS_MODULE = "dy2st_core.converted.operators"
CONTROL_FLOW_MODULE = "dy2st_core.converted.control_flow"  # all that a readable dump needs
OPERATORS_NAME = re.compile(r"_jst\d*")
DUMP_IMPORT = re.compile(r"^import (dy2st_core\.converted\.\w+) as (_jst\d*)\b", re.MULTILINE)
