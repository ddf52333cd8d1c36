"""The pool and BLAS alike follow the tightest CPU quota, and leave the host's other tasks room."""

import json
import os

import pytest

from dy2st_core.runtime import settings
from dy2st_core.runtime.cpu_quota import quota_cores
from dy2st_core.runtime.mpi import launcher

VERSION_1 = "cgroup cgroup rw,cpu,cpuacct"
VERSION_2 = "cgroup2 cgroup2 rw,nsdelegate"


def host(folder, system, group, root, quotas):
    """A process's view of one hierarchy, mounted from `root`, with `quotas` in cores by path."""
    mount = folder / "control groups"
    for path, cores in quotas.items():
        (mount / path).mkdir(parents=True, exist_ok=True)
        quota = cores and int(cores * 50_000)
        if system == VERSION_2:
            (mount / path / "cpu.max").write_text(f"{quota or 'max'} 50000\n")
        else:
            (mount / path / "cpu.cfs_quota_us").write_text(f"{quota or -1}\n")
            (mount / path / "cpu.cfs_period_us").write_text("50000\n")
    own = f"0::{group}" if system == VERSION_2 else f"2:cpu,cpuacct:{group}\n0::/"
    (folder / "cgroup").write_text(f"3:cpuset:/other\n{own}\n")
    escaped = str(mount).replace(" ", r"\040")
    (folder / "mountinfo").write_text(
        "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        f"30 21 0:26 {root} {escaped} rw,nosuid shared:9 - {system}\n"
    )
    return folder


@pytest.mark.parametrize("system", [VERSION_1, VERSION_2])
@pytest.mark.parametrize(
    ("group", "root", "quotas", "cores"),
    [
        ("/", "/", {".": None}, None),
        ("/", "/", {".": 2}, 2),
        ("/", "/", {".": 0.5}, 1),
        ("/jobs/a", "/", {"jobs": None, "jobs/a": 2.5}, 3),
        ("/jobs/a", "/", {"jobs": 2, "jobs/a": 6}, 2),
        ("/jobs/a:b", "/", {"jobs": 4, "jobs/a:b": None, "jobs/c": 1}, 4),
        ("/docker/abc", "/docker/abc", {".": 3}, 3),
        ("/docker/abc/inner", "/docker/abc", {".": 3, "inner": 2}, 2),
        ("/", "/docker/abc", {".": 3}, 3),
    ],
)
def test_the_tightest_quota_above_the_process_counts(system, group, root, quotas, cores, tmp_path):
    assert quota_cores(host(tmp_path, system, group, root, quotas)) == cores


def test_a_system_without_control_groups_has_no_quota(tmp_path):
    assert quota_cores(tmp_path) is None


@pytest.mark.skipif(os.cpu_count() < 2, reason="a quota of one core must be a limit")
@pytest.mark.parametrize(("quota", "tasks"), [(1, 1), (None, 1024)])
def test_blas_and_the_pool_get_the_same_share_of_a_quota_or_a_host(quota, tasks, launch):
    script = f"""
import json, threadpoolctl
from dy2st_core.runtime import cpu_quota
cpu_quota.quota_cores = lambda: {quota}
import dy2st
from dy2st_core.runtime import settings
blas = [i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"]
print(json.dumps([settings.thread_count(), *blas]))
"""
    done = launch(None, "-c", script, env={"MPI_LOCALNRANKS": str(tasks)})
    assert json.loads(done.stdout) == [1, 1]


@pytest.mark.parametrize(
    ("usable", "variables", "threads"),
    [
        (8, {}, 8),
        (8, {"MPI_LOCALNRANKS": "2"}, 4),
        (8, {"MPI_LOCALNRANKS": "16"}, 1),
        (4, {"MPI_LOCALNRANKS": "2"}, 2),
        (8, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 2),
        (4, {"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "PRTE_LAUNCHED": "1"}, 4),
        (8, {"MPI_LOCALNRANKS": "2", "DY2ST_NUM_THREADS": "7"}, 7),
    ],
)
def test_ranks_share_the_cores(usable, variables, threads, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(usable), raising=False)
    monkeypatch.setattr(settings, "quota_cores", lambda: 64)
    monkeypatch.setattr(settings, "_neighbours", (launcher.local_size(), launcher.rivals(usable)))
    assert settings.thread_count() == threads
