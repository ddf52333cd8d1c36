"""Random Programs give the interpreter's results, bit for bit."""

from __future__ import annotations

import pytest
from native_helpers import check
from random_graphs import random_program
from random_sizes import check_random_function

from dy2st_core.codegen import tuning

# Small tensors are then tiled, packed and shared among threads as large ones are.
SMALL_THRESHOLDS = {
    "MIN_PART_WORK": 5,
    "BALANCED_OVERHEADS": 1,
    "MIN_PART_ROWS": 2,
    "TILE_BYTES": 600,
    "PRODUCT_TILE_ROWS": 6,
    "PRODUCT_TILE_DEPTH": 4,
    "MIN_REGATHERED_BYTES": 16,
    "SHARED_PACK_MIN_ROWS": 8,
    "SHARED_PACK_MIN_BYTES": 64,
}
QUICK = [*range(16), 59, 82]
SLOW = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(100, 180)]
WIDE = [pytest.param(seed, marks=pytest.mark.wide) for seed in range(100, 300)]


def _shrink_thresholds(seed: int, monkeypatch: pytest.MonkeyPatch) -> None:
    if seed % 2:
        monkeypatch.setenv("DY2ST_NUM_THREADS", "23"[seed // 2 % 2])
        for name, value in SMALL_THRESHOLDS.items():
            monkeypatch.setattr(tuning, name, value)


@pytest.mark.parametrize("seed", QUICK + SLOW + WIDE[80:])
def test_random_program(seed: int, monkeypatch: pytest.MonkeyPatch) -> None:
    _shrink_thresholds(seed, monkeypatch)
    program, arrays, arguments = random_program(seed)
    assert check(program, *arrays, arguments=arguments).source


@pytest.mark.parametrize("seed", [0, 1, 5, 6, *SLOW[:12], *WIDE[12:40]])
def test_random_function_of_run_time_sizes(seed: int, monkeypatch: pytest.MonkeyPatch) -> None:
    _shrink_thresholds(seed, monkeypatch)
    check_random_function(seed)
