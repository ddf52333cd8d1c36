"""Data sets, samplers and the loader."""

import multiprocessing
import os

import numpy as np
import pytest

import dy2st
from dy2st import io

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Squares(io.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return {"pair": (index, np.float32([index**2])), "name": f"n{index}"}


def indices(loader):
    return [batch["pair"][0].tolist() for batch in loader]


def test_nested_samples_are_stacked_field_by_field():
    batch = next(iter(io.DataLoader(Squares(), batch_size=3)))

    assert [field.tolist() for field in batch["pair"]] == [[0, 1, 2], [[0], [1], [4]]]
    assert batch["name"] == ["n0", "n1", "n2"]


def test_the_seed_decides_the_shuffle_whatever_the_workers():
    def two_epochs(workers):
        dy2st.seed(5)
        loader = io.DataLoader(Squares(), batch_size=2, shuffle=True, num_workers=workers)
        return indices(loader), indices(loader)

    first, second = two_epochs(0)

    assert sorted(sum(first, [])) == list(range(7))
    assert first != second
    assert two_epochs(3) == (first, second)
    assert not multiprocessing.active_children()


def test_workers_can_split_a_stream_between_them():
    class Stream(io.IterableDataset):
        def __iter__(self):
            worker = io.get_worker_info()
            return iter(range(worker.id, 7, worker.num_workers))

    batches = [batch.tolist() for batch in io.DataLoader(Stream(), batch_size=2, num_workers=2)]

    assert batches == [[0, 2], [1, 3], [4, 6], [5]]


@pytest.mark.parametrize(
    ("failure", "message"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(3), "code 3")]
)
def test_a_failed_worker_raises_in_the_loop(failure, message):
    loader = io.DataLoader(Squares(), collate_fn=lambda _: failure(), num_workers=1)

    with pytest.raises(RuntimeError, match=message):
        list(loader)


def test_ranks_get_equal_shares_that_cover_the_data():
    samplers = [io.DistributedBatchSampler(Squares(), 3, 2, rank) for rank in range(2)]

    assert [list(sampler) for sampler in samplers] == [[[0, 1, 2], [6]], [[3, 4, 5], [0]]]
    assert len(samplers[0]) == 2


def test_splitting_and_joining_keeps_every_sample():
    parts = io.random_split(list(range(11)), [0.5, 0.3, 0.2])

    assert [len(part) for part in parts] == [6, 3, 2]
    assert sorted(io.ConcatDataset(parts)) == list(range(11))
    assert io.ComposeDataset([[(1, 2)], [3]])[0] == (1, 2, 3)


def test_weighted_sampling_follows_the_weights():
    dy2st.seed(0)
    drawn = list(io.WeightedRandomSampler([0, 1, 3], 2000))

    assert np.bincount(drawn) / 2000 == pytest.approx([0, 0.25, 0.75], abs=0.03)


def test_ragged_samples_get_a_clear_error():
    with pytest.raises(ValueError, match=r"shapes \(1,\) and \(2,\)"):
        list(io.DataLoader([np.ones(1), np.ones(2)], batch_size=2))
