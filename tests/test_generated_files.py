"""The typing stubs and the API reference are those that the source gives today."""

import subprocess
import sys
from pathlib import Path

from dy2st.tensor import namespace

ROOT = Path(__file__).parents[1]


def test_the_committed_files_are_current_and_every_public_name_has_a_docstring():
    # A process of its own, since other tests may have changed what the package holds.
    command = [sys.executable, ROOT / "scripts/generate.py", "--check"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr


def test_no_tensor_function_is_listed_twice():
    for lists in (namespace.FUNCTIONS, namespace.METHODS, namespace.LINALG):
        names = [name for name, _, _ in namespace.entries(lists)]
        assert sorted(names) == sorted(set(names))
