"""Streams, captures, events, and the device's memory as raw addresses.

Work runs at once, unless its stream is being captured. Then it becomes a node, which keeps only
addresses and checks at each launch that they still lie in memory that is allocated.
"""

import bisect
import itertools
import threading
import time
import weakref
from collections import Counter

events = Counter()  # launches, products, copies, graphs, and the host's waits
in_flight = []  # downloads, which arrive only when the stream is synchronised
running = []  # the threads of graphs that may not have ended
busy = set()  # the GPUs that have been given work since the host last waited for them
_allocations = {}  # by address
_starts = []
_by_pointer = weakref.WeakValueDictionary()


class _State(threading.local):
    def __init__(self):
        self.streams, self.captures = [], 0


class _Current(threading.local):
    device = 0


state, current = _State(), _Current()


class OutOfMemoryError(MemoryError):
    pass


class Pool:
    """`refuses` is asked about each allocation, by its size."""

    @staticmethod
    def refuses(size):
        return size > 1 << 40


def allocating(size):
    forbid("allocation")
    busy.add(current.device)
    if Pool.refuses(size):
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")


def register(memory):
    """`memory` is the bytes of a whole allocation."""
    start = memory.ctypes.data
    if start not in _allocations:
        bisect.insort(_starts, start)
    owner = memory if memory.base is None else memory.base
    _allocations[start] = weakref.ref(owner), start + memory.size


def check_allocated(address, size=0):
    """All these bytes must lie in one allocation, which has not been freed."""
    position = bisect.bisect(_starts, address) - 1
    while position >= 0 and _allocations[_starts[position]][0]() is None:
        del _allocations[_starts.pop(position)]
        position -= 1
    assert position >= 0 and address + size <= _allocations[_starts[position]][1], "a wild pointer"


def forbid(what):
    assert not state.captures, f"no {what} may happen during a capture"


def wait():
    forbid("wait")
    events["wait"] += 1
    busy.discard(current.device)
    while running:
        running.pop().join()
    while in_flight:
        out, content = in_flight.pop(0)
        out[...] = content


def submit(kind, work, addresses):
    """`work` must hold no array, since a graph does not."""
    stream = get_current_stream()
    if stream.nodes is None:
        forbid("work on another stream")
        assert not any(thread.is_alive() for thread in running), "the emulator is busy"
        busy.add(current.device)
        events[kind] += 1
        return work()

    def node():
        for address in addresses:
            check_allocated(address, 1)
        work()

    stream.nodes.append(node)


class Stream:
    _pointers = itertools.count()

    def __init__(self):
        self.ptr, self.nodes = next(self._pointers), None
        _by_pointer[self.ptr] = self

    @classmethod
    def from_external(cls, obj):
        version, pointer = obj.__cuda_stream__()
        assert version == 0
        return stream_at(pointer)

    def synchronize(self):
        wait()

    def __enter__(self):
        state.streams.append(self)

    def __exit__(self, *exception):
        state.streams.pop()


_NULL = Stream()


def get_current_stream():
    return state.streams[-1] if state.streams else _NULL


def query(stream):
    """A cudaError_t: not ready, an illegal address, or success."""
    if any(thread.is_alive() for thread in running):
        return 600
    return 700 if any(thread.error for thread in running) else 0


def stream_at(pointer):
    return _by_pointer[pointer]


class Event:
    def record(self):
        forbid("event")
        self._time, self._waits = time.perf_counter(), events["wait"]

    def synchronize(self):
        wait()


def get_elapsed_time(start_event, end_event):
    assert end_event._waits != events["wait"], "the event may not have happened yet"
    return (end_event._time - start_event._time) * 1000
