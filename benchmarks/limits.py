#!/usr/bin/env python3
"""This machine's peak arithmetic and bandwidth, and the time that each workload's products need.

Products are counted in eager mode: with attention's masked half, and without Winograd's saving.
"""

from __future__ import annotations

import ctypes
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import everyday
import models
import numpy as np
from run import SPLIT, WORKLOADS
from with_paddle_api import build

from dy2st_core.ops.products import matmul
from dy2st_core.runtime.cpu.compiler import find_compiler
from dy2st_core.runtime.settings import thread_count

SOURCE = """
#include "base.h"
typedef f32 vector __attribute__((vector_size(DY_VECTOR_BYTES), aligned(4)));
#define EACH(n) _Pragma("GCC unroll 16") for (int i = 0; i < n; i++)

i64 arithmetic(vector *x) {
  vector sums[12], factor = x[12];
  EACH(12) sums[i] = x[i];
  for (int trip = 0; trip < 1 << 22; trip++) EACH(12) sums[i] = sums[i] * factor + factor;
  EACH(12) x[i] = sums[i];
  return 12ll * 2 * (DY_VECTOR_BYTES / 4) << 22;
}

i64 bandwidth(vector *x) {
  vector sums[8] = {0};
  const i64 each = (256 << 20) / 8 / DY_VECTOR_BYTES;
  for (i64 at = 0; at < each; at++) EACH(8) sums[i] += x[i * each + at];
  EACH(8) x[i] = sums[i] * 0;
  return 256 << 20;
}
"""


def best_rate(function: Any, arrays: list[np.ndarray]) -> float:
    """What `function` returns on all threads together, for each nanosecond."""
    function.restype, rates = ctypes.c_int64, []
    with ThreadPoolExecutor(len(arrays)) as pool:
        for _ in range(30):
            start = time.perf_counter_ns()
            done = sum(pool.map(lambda x: function(ctypes.c_void_p(x.ctypes.data)), arrays))
            rates.append(done / (time.perf_counter_ns() - start))
    return max(rates)


def counting(flops: list[int], kernel: Callable[..., Any]) -> Callable[..., Any]:
    def counted(xp: Any, x: Any, y: Any, **flags: bool) -> Any:
        batch = np.prod(np.broadcast_shapes(x.shape[:-2], y.shape[:-2]))
        columns = y.shape[-2 if flags["transpose_y"] else -1]
        flops.append(2 * batch * x.shape[-2] * x.shape[-1] * columns)
        return kernel(xp, x, y, **flags)

    return counted


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        library = ctypes.CDLL(find_compiler().build([SOURCE], ["-ffp-contract=fast"], Path(folder)))
    arrays = [np.full(64 << 20, 0.5, "float32") for _ in range(thread_count())]
    peak, bandwidth = (best_rate(f, arrays) for f in (library.arithmetic, library.bandwidth))
    print(f"{peak:.0f} GFLOP/s and {bandwidth:.0f} GB/s on {thread_count()} threads\n")
    flops: list[int] = []
    object.__setattr__(matmul, "kernel", counting(flops, matmul.kernel))
    for name in [*(name for name in WORKLOADS if name not in SPLIT), *everyday.WORKLOADS]:
        work = models.workload(name) if name in WORKLOADS else everyday.WORKLOADS[name]()
        step, batches = build("dy2st-eager", work, "cpu"), len(work.batches)
        flops.clear()
        for index in range(batches):
            step(index)
        each = sum(flops) / batches
        print(f"{name:14}{each / 1e6:10.1f} MFLOP{each / peak / 1e6:10.3f} ms at the peak")


if __name__ == "__main__":
    main()
