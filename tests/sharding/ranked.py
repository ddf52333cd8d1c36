"""Tests whose bodies run on real ranks, all of one file in a single launch.

`test_x = on_ranks(2, globals())` makes a test that launches its own file, in which the same line
runs each `check_*` function above it. A check with a parameter gets a path that all ranks share.
To run some by hand: `mpiexec -n 2 python FILE FOLDER check_a check_b`.
"""

import inspect
import sys
from pathlib import Path


def on_ranks(ranks, namespace, env=None, only=(), seconds=120):
    names = [name for name in namespace if name.startswith("check_")]
    if namespace["__name__"] == "__main__":
        return _run(namespace, names)
    names = [check.__name__ for check in only] or names

    def test(launch, tmp_path):
        script = namespace["__file__"]
        job = launch(ranks, script, tmp_path, *names, seconds=seconds, env=env, check=False)
        assert job.returncode == 0, job.stderr
        for rank in range(ranks):
            assert (tmp_path / f"passed-{rank}").read_text().split() == names

    return test


def _run(namespace, names):
    import dy2st.distributed as dist
    from dy2st_core.pipeline import Compilation

    Compilation.verifies = True
    folder, passed = Path(sys.argv[1]), []
    for name in sys.argv[2:] or names:
        check = namespace[name]
        check(*[folder / name] * len(inspect.signature(check).parameters))
        passed.append(name)
    (folder / f"passed-{dist.get_rank()}").write_text("\n".join(passed))
