"""The kernel cache survives what happens to files and compilers, and stays private and bounded."""

from __future__ import annotations

import os
import stat
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from native_helpers import check, stage

from dy2st_core import pipeline
from dy2st_core.runtime.cpu import cache, compiler
from dy2st_core.runtime.cpu.compiler import Compiler, find_compiler

X = np.float32([1, 2, 3])


@pytest.fixture
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("DY2ST_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(pipeline, "_reported", set())
    return tmp_path / "cache"


def wrapper(folder: Path, before: str = "") -> Path:
    """A compiler that logs each build, and first runs the shell commands `before`."""
    path = folder.parent / "wrapped-cc"
    real = find_compiler().command[0]
    path.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec {real} "$@"\n'
        f'echo >> "$0.log"\n{before}\nexec {real} "$@"\n'
    )
    path.chmod(0o700)
    return path


def builds(path: Path) -> int:
    return Path(f"{path}.log").read_text().count("\n")


def answer(using: Compiler, number: int = 42, padding: int = 1) -> int:
    source = f"char padding[{padding}] = {{1}}; int answer(void) {{ return {number}; }}"
    return cache.load_library(using, [source]).answer()


def test_a_library_is_built_once_and_kept_private(folder: Path) -> None:
    cc = wrapper(folder)
    assert [answer(Compiler((str(cc),))) for _ in range(2)] == [42, 42]
    assert builds(cc) == 1
    [entry] = folder.iterdir()
    assert entry.suffix == ".so"
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, entry)} == {0o700}


@pytest.mark.parametrize("damage", ["empty", "truncated", "flipped", "swapped", "exposed"])
def test_a_damaged_entry_is_rebuilt(folder: Path, damage: str) -> None:
    cc = wrapper(folder)
    using = Compiler((str(cc),))
    answer(using, 7)
    [other] = folder.iterdir()
    answer(using)
    [entry] = set(folder.iterdir()) - {other}
    whole, middle = entry.read_bytes(), entry.stat().st_size // 2
    damaged = {
        "empty": b"",
        "truncated": whole[:middle],
        "flipped": whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :],
        "swapped": other.read_bytes(),
    }
    entry.unlink()  # this process has the old file mapped
    entry.write_bytes(damaged.get(damage, whole))
    entry.chmod(0o777 if damage == "exposed" else 0o700)
    assert [answer(using), answer(using)] == [42, 42]
    assert builds(cc) == 3


def test_unlike_cpus_get_entries_of_their_own(
    folder: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for cpu in ("one", "another"):
        monkeypatch.setattr(compiler, "describe_cpu", lambda cpu=cpu: cpu)
        answer(Compiler(find_compiler().command))
    assert len(list(folder.iterdir())) == 2


def test_processes_may_build_one_entry_at_once(folder: Path) -> None:
    # No compiler starts until all three have been called.
    cc = wrapper(folder, 'until [ "$(wc -l < "$0.log")" -ge 3 ]; do sleep 0.02; done')
    script = (
        "from dy2st_core.runtime.cpu import cache, compiler\n"
        "print(cache.load_library(compiler.find_compiler(), ['int f(void) { return 5; }']).f())"
    )
    command, env = [sys.executable, "-c", script], {**os.environ, "CC": str(cc)}
    jobs = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(3)]
    assert [job.communicate(timeout=60)[0] for job in jobs] == [b"5\n"] * 3
    assert len(list(folder.iterdir())) == 1


def test_a_killed_compiler_is_tried_again(folder: Path) -> None:
    cc = wrapper(folder, '[ "$(wc -l < "$0.log")" = 1 ] && kill -9 $$')
    assert answer(Compiler((str(cc),))) == 42
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("fault", ["missing", "killed"])
def test_without_a_compiler_the_interpreter_runs_with_one_warning(
    folder: Path, fault: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    cc = wrapper(folder, "kill -9 $$") if fault == "killed" else folder.parent / "absent"
    monkeypatch.setenv("CC", str(cc))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for factor in (2, 3):
            assert check(stage(lambda x, factor=factor: x * factor, X), X).source is None
    assert ["interpreter" in str(warning.message) for warning in caught] == [True]
    assert not list(folder.glob("*"))


@pytest.mark.parametrize("fault", ["a file", "open to others"])
def test_a_folder_that_cannot_serve_is_replaced_with_one_warning(folder: Path, fault: str) -> None:
    if fault == "a file":
        folder.touch()
    else:
        folder.mkdir()
        folder.chmod(0o777)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [answer(find_compiler(), number) for number in (1, 2, 1)] == [1, 2, 1]
    assert [str(folder) in str(warning.message) for warning in caught] == [True]
    assert not list(folder.glob("*"))


def test_the_least_recently_used_go_first(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DY2ST_CACHE_MB", "1")
    cc = wrapper(folder)
    using = Compiler((str(cc),))
    folder.mkdir(0o700)
    (folder / "mine.so").write_bytes(bytes(2 << 20))
    (folder / "dy2st-build-abandoned").mkdir()
    for number in (1, 2, 1, 3, 1):
        for path in folder.iterdir():  # an hour and more passes
            os.utime(path, (0, path.stat().st_mtime - 4000))
        assert answer(using, number, padding=400_000) == number
    assert builds(cc) == 3
    assert sorted(len(path.name) for path in folder.iterdir()) == [len("mine.so"), 43, 43]
