"""Calls a compiled function under a limit on the address space."""

import resource
import traceback
import warnings
from pathlib import Path

import dy2st

MB = 1 << 20
steps = dy2st.zeros([2])


@dy2st.to_static
def counted(megabytes):
    wide = dy2st.arange(megabytes * MB // 8) + megabytes
    steps.add_(1)
    return wide


def call(megabytes, spare):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + spare * MB, limits[1]))
    try:
        return counted(dy2st.to_tensor(megabytes))
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def assert_right(result, megabytes):
    count = megabytes * MB // 8
    assert result.shape == [count] and result[[0, -1]].tolist() == [
        megabytes,
        megabytes + count - 1,
    ]


warnings.simplefilter("error")
assert_right(call(1, spare=4000), 1)

try:
    call(400, spare=100)
except MemoryError as error:
    lines = [frame.line for frame in traceback.extract_tb(error.__traceback__)]
    assert any(line.startswith("wide = ") for line in lines), lines
else:
    raise AssertionError("400 MB fitted into 100")
assert steps.tolist() == [1, 1]
assert_right(call(2, spare=100), 2)

# There is room to compute it, but none to copy it out once the update has been written.
kept = call(150, spare=200)
assert steps.tolist() == [3, 3]
assert_right(call(2, spare=100), 2)
assert_right(kept, 150)
