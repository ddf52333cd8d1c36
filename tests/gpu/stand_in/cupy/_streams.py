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
_allocations = {}  # by address
_starts = []
_by_pointer = weakref.WeakValueDictionary()


class _State(threading.local):
    def __init__(self):
        self.streams, self.captures = [], 0


state = _State()


class OutOfMemoryError(MemoryError):
    pass


class Pool:
    """`refuses` is asked about each allocation, by its size."""

    @staticmethod
    def refuses(size):
        return size > 1 << 40


def allocating(size):
    forbid("allocation")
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
    while running:
        running.pop().join()
    while in_flight:
        out, content = in_flight.pop(0)
        out[...] = content


def submit(kind, work, addresses, stream=None):
    """`work` must hold no array, since a graph does not."""
    stream = stream or get_current_stream()
    if stream.nodes is None:
        if not stream.is_aside:
            forbid("work on another stream")
            assert not any(thread.is_alive() for thread in running), "the emulator is busy"
        events[kind] += 1
        return work()

    def node():
        for address in addresses:
            check_allocated(address, 1)
        work()

    stream.nodes.append(node)


class Stream:
    _pointers = itertools.count()

    def __init__(self, non_blocking=False):
        self.ptr, self.nodes, self.is_aside = next(self._pointers), None, non_blocking
        _by_pointer[self.ptr] = self

    @classmethod
    def from_external(cls, obj):
        version, pointer = obj.__cuda_stream__()
        assert version == 0
        return stream_at(pointer)

    @property
    def done(self):
        return not any(thread.is_alive() for thread in running)

    def synchronize(self):
        if not self.is_aside:
            wait()

    def __enter__(self):
        state.streams.append(self)

    def __exit__(self, *exception):
        state.streams.pop()


_NULL = Stream()


def get_current_stream():
    return state.streams[-1] if state.streams else _NULL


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
