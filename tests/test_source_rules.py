"""Rules about the source that neither ruff nor import-linter can state."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text()
    for folder in ("dy2st", "core")
    for path in (ROOT / folder).rglob("*.py")
}


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_questions_about_a_dtype_have_one_home():
    asks = r'dtype\.kind\b|\.kind (==|!=|in|not in) "[biufcV]+"|np\.finfo\(|issubdtype'
    assert files_with(asks) == {"core/dy2st_core/ir/dtypes.py"}
