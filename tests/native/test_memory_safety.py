"""Whatever the sizes, generated code keeps to its memory, and ends as eager mode does."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import pytest
from odd_sizes import CASES, check_case

HERE = Path(__file__).parent
QUICK = ["no_columns", "hoisted_load", "fill", "overflow"]
SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in CASES if name not in QUICK]
SANITIZED = [*(f"sizes:{seed}" for seed in (0, 1, 3, 5)), *(f"graph:{seed}" for seed in range(4))]


@pytest.mark.filterwarnings("error")  # A fallback would leave nothing to check.
@pytest.mark.parametrize("name", QUICK + SLOW)
def test_odd_sizes_give_eagers_result_or_error(name: str) -> None:
    check_case(name)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_a_failed_allocation_changes_no_state(launch) -> None:
    launch(None, HERE / "job_little_memory.py")


@pytest.fixture(scope="module")
def sanitizer() -> dict[str, str]:
    """The environment in which generated code is built and run with AddressSanitizer."""
    asked = subprocess.run(["cc", "-print-file-name=libasan.so"], capture_output=True, text=True)
    if not Path(library := asked.stdout.strip()).is_absolute():
        pytest.skip("needs a compiler with AddressSanitizer")
    return {
        "CC": "cc -fsanitize=address -O1",
        "LD_PRELOAD": library,
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }


@pytest.mark.slow
def test_the_sanitizer_finds_no_fault(sanitizer, launch) -> None:
    cases = [f"case:{name}" for name in ("reductions", "products", "append", "shrink")]
    cases += ["routine:attention", "routine:winograd"]
    launch(None, HERE / "job_sanitized.py", *SANITIZED, *cases, env=sanitizer, seconds=600)


@pytest.mark.slow
def test_the_sanitizer_notices_a_slot_that_is_one_byte_short(sanitizer, launch) -> None:
    job = HERE / "job_sanitized.py", "--short", "case:hoisted_load"
    done = launch(None, *job, env=sanitizer, check=False, seconds=600)
    assert done.returncode and "ERROR: AddressSanitizer" in done.stderr
