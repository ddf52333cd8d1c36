"""A loader's workers never hang it, never outlive it, and draw fresh but repeatable numbers."""

import contextlib
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import dy2st
from dy2st import io


class Samples(io.Dataset):
    def __init__(self, make, length=64):
        self.make, self.length = make, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


class Stream(io.IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return map(self.make, range(64))


def large(index):
    """Far more than a socket holds, so a worker that is ahead is in the middle of sending."""
    return np.full(1 << 19, index, "float32")


@pytest.fixture(autouse=True)
def no_hang_and_no_orphan():
    def give_up(*_):
        pytest.fail("the loader hangs")

    before = signal.signal(signal.SIGALRM, give_up)
    signal.alarm(60)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, before)
    assert not multiprocessing.active_children()


def sending_worker(dataset, **options):
    """A pass, and its one worker once that has begun to send the second batch."""
    third_begun = multiprocessing.get_context("fork").Semaphore(0)

    def make(index):
        if index == 2:
            third_begun.release()
        return large(index)

    batches = iter(io.DataLoader(dataset(make), num_workers=1, **options))
    next(batches)
    third_begun.acquire()
    time.sleep(0.02)
    return batches, *multiprocessing.active_children()


def test_large_batches_arrive_whole_and_in_order():
    batches = io.DataLoader(Samples(large, 7), batch_size=2, num_workers=2)

    np.testing.assert_array_equal(np.concatenate(list(batches)), list(map(large, range(7))))


@pytest.mark.parametrize("timeout", [0, 30])
@pytest.mark.parametrize("dataset", [Samples, Stream])
def test_a_worker_killed_in_the_middle_of_a_batch_raises(dataset, timeout):
    batches, worker = sending_worker(dataset, timeout=timeout)

    worker.kill()

    with pytest.raises(RuntimeError, match="worker 0 was ended by signal 9"):
        list(batches)


def test_the_timeout_holds_in_the_middle_of_a_batch():
    batches, worker = sending_worker(Samples, timeout=1)

    os.kill(worker.pid, signal.SIGSTOP)

    with pytest.raises(TimeoutError):
        list(batches)


@pytest.mark.parametrize("end", [lambda: os._exit(0), sys.exit])
def test_a_worker_that_ends_quietly_does_not_end_the_pass_quietly(end):
    with pytest.raises(RuntimeError, match="code 0|SystemExit"):
        list(io.DataLoader(Samples(lambda index: end() if index == 5 else index), num_workers=2))


def test_a_dead_worker_is_noticed_though_its_own_child_lives():
    reader, writer = os.pipe()

    def make(index):
        os.close(writer)
        if not os.fork():
            os.read(reader, 1)
        os._exit(0)

    with open(reader), open(writer), pytest.raises(RuntimeError, match="code 0"):
        list(io.DataLoader(Samples(make), num_workers=1))


def test_a_dead_worker_is_noticed_while_another_waits_for_its_lock():
    lock = multiprocessing.get_context("fork").Semaphore(0)

    with pytest.raises(RuntimeError, match="worker 1 .*code 3"):
        list(io.DataLoader(Samples(lambda i: os._exit(3) if i else lock.acquire()), num_workers=2))


def test_a_pass_that_is_left_early_stops_its_workers():
    for _ in io.DataLoader(Samples(large), num_workers=2):
        assert len(multiprocessing.active_children()) == 2
        break


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), signal.SIGKILL)", "pass"])
def test_workers_that_are_stuck_end_with_the_trainer(ending):
    script = f"""
import os, signal, time, dy2st
class Slow(dy2st.io.IterableDataset):
    def __iter__(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        yield 0
        time.sleep(600)
batches = iter(dy2st.io.DataLoader(Slow(), num_workers=2))
print(next(batches).item(), flush=True)
{ending}
"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as trainer:
        try:
            assert trainer.stdout.read() == b"0\n"  # It ends when the workers' copies close too.
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(trainer.pid, signal.SIGKILL)


def noise(_):
    return np.array([random.random(), np.random.rand(), float(dy2st.rand([], "float64"))])


def one_pass(**options):
    return np.concatenate(list(io.DataLoader(Samples(noise, 4), num_workers=2, **options)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_loaders_made_anew_draw_anew_and_repeat_after_seed(shuffle):
    def run(seed):
        dy2st.seed(seed)
        return np.stack([one_pass(shuffle=shuffle) for _ in range(3)])

    first = run(1)

    np.testing.assert_array_equal(run(1), first)
    assert len(np.unique([first, run(2)])) == 2 * first.size


def test_workers_take_nothing_from_the_trainers_generators():
    def draws(between):
        dy2st.seed(0), random.seed(0), np.random.seed(0)
        between()
        return noise(None).tolist()

    assert draws(one_pass) == draws(lambda: None)


def test_ranks_draw_alike_for_the_same_batches_and_apart_for_their_own(launch, tmp_path):
    script = """
import json, sys, numpy as np, dy2st
from dy2st import io
rank = dy2st.distributed.get_rank()
def drawn(length, **options):
    noise = lambda _: np.random.rand()
    return list(io.DataLoader(range(length), collate_fn=noise, num_workers=1, **options))
if rank == 0:
    drawn(3)
own = drawn(4, batch_sampler=io.DistributedBatchSampler(range(4), 1))
json.dump([drawn(2), dy2st.rand([1]).item(), own], open(f"{sys.argv[1]}/{rank}", "x"))
"""
    launch(2, "-c", script, tmp_path)

    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert first[:2] == second[:2] and not set(first[2]) & set(second[2])
