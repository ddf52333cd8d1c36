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


def test_a_launchers_variables_have_one_reader():
    variable = r'"(OMPI_(?!MCA_osc")|PMIX?_|PRTE_|MPI_LOCAL|MV2_|SLURM_|PADDLE_TRAINER|LOCAL_RANK)'
    assert files_with(variable) == {"core/dy2st_core/runtime/mpi/launcher.py"}
