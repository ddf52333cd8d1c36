"""Eager mode loads only what it needs."""

import subprocess
import sys


def test_eager_mode_needs_no_converter_and_loads_no_mpi_or_cupy():
    script = """
import sys
sys.modules["gast"] = sys.modules["astor"] = None
import dy2st
layer = dy2st.nn.Linear(2, 1)
layer(dy2st.ones([2])).backward()
dy2st.optimizer.SGD(parameters=layer.parameters()).step()
assert not {"mpi4py", "cupy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
