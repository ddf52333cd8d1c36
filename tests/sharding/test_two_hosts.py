"""The main job runs across two hosts over TCP. The hosts are two network namespaces."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_gpt.py"
SMALL = ["--steps", "5", "--layers", "2", "--width", "32", "--heads", "2", "--batch", "4"]
ADDRESSES = ("10.77.0.1", "10.77.0.2")

# Stands in for ssh: skips the options, and runs the command in the namespace of the host.
REMOTE_SHELL = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec {prefix}"${{host##*.}}" unshare -u sh -c "hostname $host; $*"
"""


def ip(*arguments):
    done = subprocess.run(["ip", *arguments], check=True, capture_output=True, timeout=30)
    return done.stdout


@pytest.fixture
def prefix():
    """Two namespaces, named with this prefix and 1 or 2, that are joined only to each other."""
    prefix, made = f"dy2st-{os.getpid()}-", []
    try:
        try:
            for name in (prefix + "1", prefix + "2"):
                ip("netns", "add", name)
                made.append(name)
            ends = ["v0", "netns", made[0], "type", "veth", "peer", "name", "v0", "netns", made[1]]
            ip("link", "add", *ends)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces here: {error}")
        for name, address in zip(made, ADDRESSES, strict=True):
            ip("-n", name, "addr", "add", f"{address}/24", "dev", "v0")
            for link in ("lo", "v0"):
                ip("-n", name, "link", "set", link, "up")
        for name in made:  # MPI ignores a link whose carrier the kernel has not yet noticed.
            for _ in range(100):
                if b"state UP" not in ip("-n", name, "link", "show", "v0"):
                    time.sleep(0.1)
        yield prefix
    finally:
        for name in made:
            ip("netns", "del", name)


def losses(file):
    return [json.loads(line)["loss"] for line in file.read_text().splitlines()]


@pytest.mark.slow
def test_two_hosts_give_the_losses_of_one_process(launch, prefix, tmp_path):
    launcher = shutil.which("mpiexec.hydra", path=Path(sys.executable).parent)
    if launcher is None:
        pytest.skip("needs MPICH's launcher")
    shell = tmp_path / "rsh"
    shell.write_text(REMOTE_SHELL.format(prefix=prefix))
    shell.chmod(0o755)
    hosts = ["-launcher", "ssh", "-launcher-exec", shell, "-iface", "v0", "-hosts"]
    job = [sys.executable, EXAMPLE, *SMALL, "--metrics", tmp_path / "two"]
    done = subprocess.run(
        [
            "ip",
            "netns",
            "exec",
            prefix + "1",
            launcher,
            *hosts,
            ",".join(ADDRESSES),
            "-n",
            "2",
            *job,
        ],
        env=os.environ | {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "v0", "MPIEXEC_TIMEOUT": "150"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    launch(None, EXAMPLE, *SMALL, "--metrics", tmp_path / "one")
    (link,) = json.loads(ip("-n", prefix + "2", "-json", "-stats", "link", "show", "v0"))

    assert losses(tmp_path / "two") == pytest.approx(losses(tmp_path / "one"), rel=1e-3)
    assert link["stats64"]["tx"]["bytes"] > 5 * 100_000, "the gradients did not cross the link"
