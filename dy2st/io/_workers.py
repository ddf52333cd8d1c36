"""Child processes that prepare batches ahead of the training loop."""

from __future__ import annotations

import os
import pickle
import queue
import random
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2st.io._samplers import host_generator
from dy2st.tensor import get_rng_state, placing, seed, set_rng_state
from dy2st_core.runtime.gpu.devices import CPU

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class WorkerInfo:
    """What a data set may know of the worker that reads it."""

    id: int
    num_workers: int
    dataset: Any
    seed: int


_this_worker: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `dataset` and `seed`; elsewhere None."""
    return _this_worker


def in_workers(
    produce: Callable[[WorkerInfo], Iterable[Any]],
    dataset: Any,
    count: int,
    ahead: int,
    timeout: float,
    epoch: int,
) -> Iterator[Any]:
    """Run `produce` in `count` processes, and yield what they give in turn."""
    import multiprocessing

    # Forked, because a fresh interpreter would run the user's script, and so start MPI, again.
    context = multiprocessing.get_context("fork")
    # Drawn without moving the generator on, so that the number of workers changes no other draw.
    state = get_rng_state()
    first_seed = int(host_generator().integers(2**31)) + epoch * count
    set_rng_state(state)
    workers = []
    try:
        for index in range(count):
            info = WorkerInfo(index, count, dataset, first_seed + index)
            outbox = context.Queue(ahead)
            process = context.Process(target=_work, args=(produce, info, outbox), daemon=True)
            process.start()
            workers.append((process, outbox))
        turns = deque(workers)
        while turns:
            kind, payload = _receive(*turns[0], timeout)
            if kind == "error":
                raise RuntimeError(f"A DataLoader worker failed:\n{payload}")
            if kind == "end":
                turns.popleft()
            else:
                turns.rotate(-1)
                yield pickle.loads(payload)
    finally:
        for process, outbox in workers:
            process.kill()
            process.join()
            outbox.close()


def _receive(process: Any, outbox: Any, timeout: float) -> Any:
    start = time.monotonic()
    while True:
        alive = process.is_alive()
        try:
            return outbox.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            if not alive:
                raise RuntimeError(
                    f"A DataLoader worker ended with exit code {process.exitcode}."
                ) from None
            if timeout and time.monotonic() - start > timeout:
                raise TimeoutError(f"A DataLoader worker gave no batch in {timeout} s.") from None


def _work(produce: Callable[[WorkerInfo], Iterable[Any]], info: WorkerInfo, outbox: Any) -> None:
    global _this_worker
    _this_worker = info
    placing.current = CPU  # CUDA does not survive a fork; the parent uploads what it is sent
    parent = os.getppid()

    def send(kind: str, payload: object) -> None:
        while os.getppid() == parent:
            try:
                outbox.put((kind, payload), timeout=_POLL_SECONDS)
                return
            except queue.Full:
                continue
        os._exit(1)  # The trainer was killed, and nobody will ever read.

    # Copies of one generator would give every worker the same augmentations.
    random.seed(info.seed)
    np.random.seed(info.seed)
    seed(info.seed)
    try:
        for batch in produce(info):
            # Pickled here: the queue's own thread would drop a batch that cannot be.
            send("batch", pickle.dumps(batch))
        send("end", None)
    except Exception:
        send("error", traceback.format_exc())
