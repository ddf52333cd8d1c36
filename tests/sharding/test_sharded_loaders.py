"""`shard_dataloader` gives each sample once in an epoch, whatever the ranks' generators hold."""

import itertools
import random

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
from dy2st import io

pytestmark = pytest.mark.slow

GRID, LINE = (
    dist.ProcessMesh([[0, 1], [2, 3]], ["dp", "tp"]),
    dist.ProcessMesh([0, 1, 2, 3], ["dp"]),
)
RANK, COUNT = dist.get_rank(), 22
DATA = io.TensorDataset([dy2st.arange(COUNT)])


def seed_each_rank():
    dy2st.seed(RANK), np.random.seed(RANK), random.seed(RANK)


def epoch(loader, mesh=LINE, **options):
    batches = dist.shard_dataloader(loader, mesh, shard_dims="dp", **options)
    return [sample for batch in batches for sample in batch[0].tolist()]


class Shuffler(io.Sampler):
    def __iter__(self):
        return iter(np.random.default_rng().permutation(COUNT).tolist())

    def __len__(self):
        return COUNT


class Stream(io.IterableDataset):
    def __init__(self, order):
        self.order = order

    def __iter__(self):
        return ((np.int64(sample),) for sample in self.order())


def check_every_kind_of_shuffle_follows_the_first_rank():
    loaders = [
        io.DataLoader(DATA, batch_size=8, shuffle=True),
        io.DataLoader(DATA, batch_size=8, shuffle=True, num_workers=1),
        io.DataLoader(DATA, batch_sampler=io.BatchSampler(sampler=Shuffler(), batch_size=8)),
        io.DataLoader(Stream(lambda: np.random.permutation(COUNT)), batch_size=8),
        io.DataLoader(Stream(lambda: random.sample(range(COUNT), COUNT)), batch_size=8),
        io.DataLoader(DATA, batch_sampler=io.DistributedBatchSampler(DATA, 2, shuffle=True)),
    ]
    seed_each_rank()
    for loader, mesh in itertools.product(loaders, (LINE, GRID)):
        first, second = epoch(loader, mesh), epoch(loader, mesh)
        assert sorted(first) == sorted(second) == list(range(COUNT))
        assert first != second
        assert mesh is LINE or loader.batch_sampler is None or len(loader) == 3


def check_epoch_is_that_of_one_process_with_the_first_ranks_seed():
    def parts(seed):
        dy2st.seed(seed)
        return [
            io.DataLoader(p, batch_size=4, shuffle=True) for p in io.random_split(DATA, [14, 8])
        ]

    expected = [[sample for (batch,) in loader for sample in batch.tolist()] for loader in parts(0)]

    assert [epoch(loader) for loader in parts(RANK)] == expected


class Noisy(io.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index + np.random.default_rng().uniform(0, 0.5), index


class NoisyStream(io.IterableDataset):
    def __iter__(self):
        return map(Noisy().__getitem__, range(8))


def check_ranks_may_augment_in_ways_of_their_own():
    for data, mesh in itertools.product((Noisy(), NoisyStream()), (LINE, GRID)):
        samples, gathered = epoch(io.DataLoader(data, batch_size=4), mesh), []
        dist.all_gather(gathered, dy2st.to_tensor(samples))

        assert list(map(int, samples)) == list(range(8))
        assert all(other.tolist() == gathered[0].tolist() for other in gathered)


class Strided(io.Sampler):
    def __iter__(self):
        return iter(range(RANK, 20, 4))

    def __len__(self):
        return 5


def check_loaders_of_parts_are_refused_unless_declared():
    own = range(RANK, 20, 4)
    loaders = [
        io.DataLoader(io.Subset(DATA, own), batch_size=2),
        io.DataLoader(io.TensorDataset([dy2st.to_tensor(list(own))]), batch_size=2),
        io.DataLoader(DATA, batch_sampler=io.BatchSampler(sampler=Strided(), batch_size=2)),
        io.DataLoader(Stream(lambda: own), batch_size=2),
    ]
    for loader in loaders:
        with pytest.raises(ValueError, match="is_dataset_splitted"):
            epoch(loader)
        assert sorted(epoch(loader, is_dataset_splitted=True)) == list(range(20))
    with pytest.raises(ValueError, match="replicas"):
        epoch(loaders[0], GRID, is_dataset_splitted=True)
    with pytest.raises(ValueError, match="lengths"):
        epoch([[dy2st.ones([4])]] * (1 + RANK))


def check_only_replicas_of_a_block_must_agree():
    placements = [dist.Shard(0), dist.Replicate()]
    by_row = dist.shard_tensor(np.full(2, RANK // 2), GRID, placements)

    assert by_row.tolist() == [0, 1]
    with pytest.raises(ValueError, match="Ranks 0 and 1"):
        dist.shard_tensor(np.full(2, RANK % 2), GRID, placements)


def check_only_the_first_stage_of_a_pipeline_needs_the_data():
    first, last = dist.ProcessMesh([0, 1]), dist.ProcessMesh([2, 3])

    def total(x):
        hidden = dist.shard_tensor(x, first, [dist.Replicate()]) * 2
        moved = dist.reshard(hidden, last, [dist.Shard(0)])
        return dist.reshard(moved.sum(), LINE, [dist.Replicate()])

    for function in (total, dy2st.to_static(total)):
        assert float(function(dy2st.full([4], 1.0 if RANK < 2 else RANK))) == 8


def check_stages_may_have_seeds_of_their_own():
    stage = dist.ProcessMesh([1])

    @dy2st.to_static
    def total(x):
        hidden = dy2st.nn.functional.dropout(dist.shard_tensor(x, stage, [dist.Replicate()]))
        return dist.reshard(hidden.sum(), LINE, [dist.Replicate()])

    x = dy2st.arange(20.0)
    dy2st.seed(1)
    expected = float(dy2st.nn.functional.dropout(x).sum())
    dy2st.seed(RANK)

    assert float(total(x)) == expected


test_on_four_ranks = on_ranks(4, globals(), {"DY2ST_BACKEND": "interpreter"})
