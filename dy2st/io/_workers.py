"""Child processes that prepare batches ahead of the training loop.

A worker may die at any moment, even half way through a batch. So the trainer shares no lock with
it, and never waits for it longer than a moment without looking at whether it lives.
"""

from __future__ import annotations

import atexit
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import struct
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2st.tensor import seed
from dy2st.tensor.engine import device_dispatch
from dy2st_core.runtime.cuda.devices import CPU

_POLL_SECONDS = 0.2
_HEADER = struct.Struct("<BQ")  # A message's kind and length.
_BATCH, _END, _ERROR = range(3)


@dataclass(frozen=True)
class WorkerInfo:
    """What a data set may know of the worker that reads it."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_Produce = Callable[[WorkerInfo], Iterable[Any]]
_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `dataset` and `seed`; elsewhere None."""
    return _this_worker


def in_workers(
    produce: _Produce, dataset: Any, seeds: Sequence[int], ahead: int, timeout: float
) -> Iterator[Any]:
    """Run `produce` in a process for each of `seeds`, and yield what they give in turn."""
    workers: list[_Worker] = []
    trainer = os.getpid()

    def stop() -> None:
        # A later fork has a copy of this generator, and may collect it.
        for worker in workers if os.getpid() == trainer else ():
            worker.stop()
        workers.clear()

    try:
        for index, own_seed in enumerate(seeds):
            info = WorkerInfo(index, len(seeds), dataset, own_seed)
            workers.append(_Worker(produce, info, ahead))
        atexit.register(stop)  # multiprocessing would only ask them to end, and then wait.
        turns = deque(workers)
        while turns:
            kind, payload = turns[0].receive(timeout, turns)
            if kind == _ERROR:
                raise RuntimeError(f"A DataLoader worker failed:\n{payload}")
            if kind == _END:
                turns.popleft()
            else:
                turns.rotate(-1)
                yield payload
    finally:
        stop()
        atexit.unregister(stop)


class _Worker:
    """The trainer's end of one worker."""

    def __init__(self, produce: _Produce, info: WorkerInfo, ahead: int) -> None:
        # Forked, because a fresh interpreter would run the user's script, and so start MPI, again.
        context = multiprocessing.get_context("fork")
        self._id, self._room = info.id, context.Semaphore(ahead)
        self._inbox, outbox = socket.socketpair()
        self._inbox.settimeout(_POLL_SECONDS)
        arguments = produce, info, outbox, self._room, os.getpid()
        self._process = context.Process(target=_work, args=arguments, daemon=True)
        with outbox:
            self._process.start()

    def receive(self, timeout: float, team: Iterable[_Worker]) -> tuple[int, Any]:
        """The next message's kind and content."""
        start = time.monotonic()

        def read(size: int) -> memoryview:
            whole = rest = np.empty(size, np.uint8).data
            while rest:
                # Asked first: what it sent before it ended has then arrived.
                is_alive = self._process.is_alive()
                try:
                    count = self._inbox.recv_into(rest)
                except TimeoutError:
                    count = None
                # The stream does not end while a process that the worker forked lives on.
                if count == 0 or (count is None and not is_alive):
                    raise self._death()
                if count is None:
                    self._check_wait(time.monotonic() - start, timeout, team)
                else:
                    rest = rest[count:]
            return whole

        kind, size = _HEADER.unpack(read(_HEADER.size))
        payload = read(size)
        self._room.release()
        return kind, pickle.loads(payload)

    def _check_wait(self, waited: float, timeout: float, team: Iterable[_Worker]) -> None:
        for other in team:  # This one may be waiting for a lock that another took with it.
            if other._process.exitcode:
                raise other._death()
        if timeout and waited > timeout:
            raise TimeoutError(f"DataLoader worker {self._id} gave no batch in {timeout} s.")

    def _death(self) -> RuntimeError:
        self._process.join(_POLL_SECONDS)
        code = self._process.exitcode
        how = f"ended with exit code {code}."
        if code is not None and code < 0:
            how = f"was ended by signal {-code} ({signal.strsignal(-code)}), with exit code {code}."
        if code == -signal.SIGKILL:
            how += " If memory ran out, lower num_workers, prefetch_factor or batch_size."
        return RuntimeError(f"DataLoader worker {self._id} {how}")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._inbox.close()


def _work(
    produce: _Produce, info: WorkerInfo, outbox: socket.socket, room: Any, trainer: int
) -> None:
    global _this_worker
    _this_worker = info
    # CUDA does not survive a fork; the parent uploads what it is sent.
    device_dispatch.current = CPU
    # The trainer's handlers would act on stale copies, and might save them as a checkpoint.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with, args=(trainer,), daemon=True).start()
    messages: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
    sender = threading.Thread(target=_send, args=(messages, outbox), daemon=True)
    sender.start()
    # Copies of one generator would give every worker the same augmentations.
    random.seed(info.seed)
    np.random.seed(info.seed)
    seed(info.seed)
    try:
        for batch in produce(info):
            room.acquire()
            messages.put((_BATCH, pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)))
        messages.put((_END, pickle.dumps(None)))
    except BaseException:
        messages.put((_ERROR, pickle.dumps(traceback.format_exc())))
    sender.join()


def _send(messages: queue.SimpleQueue[tuple[int, bytes]], outbox: socket.socket) -> None:
    """On a thread of its own, so that the next batches are made while a large one waits."""
    kind = _BATCH
    try:
        outbox.setblocking(True)
        while kind == _BATCH:
            kind, payload = messages.get()
            outbox.sendall(_HEADER.pack(kind, len(payload)))
            outbox.sendall(payload)
    except Exception:
        os._exit(1)


def _end_with(trainer: int) -> None:
    """A trainer that is killed cannot stop its workers, wherever they may be waiting."""
    while os.getppid() == trainer:
        time.sleep(_POLL_SECONDS)
    os._exit(1)
