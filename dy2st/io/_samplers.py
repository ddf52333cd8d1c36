"""The orders in which a loader visits a data set."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from dy2st.nn._checks import check_positive
from dy2st.tensor import randint
from dy2st_core.runtime import mpi

__all__ = [
    "BatchSampler", "DistributedBatchSampler", "RandomSampler", "Sampler", "SequenceSampler",
    "SubsetRandomSampler", "WeightedRandomSampler",
]  # fmt: skip

_T = TypeVar("_T")


def host_generator() -> np.random.Generator:
    """A NumPy generator drawn from dy2st's, so that one seed gives every rank the same order."""
    return np.random.default_rng(randint(0, 2**31 - 1, [2]).tolist())


def in_batches(items: Iterable[_T], size: int, drop_last: bool) -> Iterator[list[_T]]:
    """Cut `items` into lists of `size`."""
    stream = iter(items)
    while batch := list(itertools.islice(stream, size)):
        if len(batch) == size or not drop_last:
            yield batch


def count_batches(items: int, size: int, drop_last: bool) -> int:
    """How many lists `in_batches` gives."""
    return items // size if drop_last else -(-items // size)


class Sampler(Generic[_T]):
    """An order of indices. A subclass defines `__iter__`, and `__len__` if it can."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[_T]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} does not define __len__.")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """Indices in a new random order each time, or those that the iterator `generator` gives."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        if num_samples is not None:
            check_positive(num_samples=num_samples)
            if not replacement and num_samples > len(data_source):
                raise ValueError(
                    f"{num_samples} samples cannot be drawn from {len(data_source)} "
                    "without replacement."
                )
        self.replacement = replacement
        self.generator = generator
        self._num_samples = num_samples

    @property
    def num_samples(self) -> int:
        """How many indices one pass gives."""
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return itertools.islice(self.generator, self.num_samples)
        drawn = host_generator().choice(len(self.data_source), self.num_samples, self.replacement)
        return map(int, drawn)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given `indices`, in a new random order each time."""

    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = indices

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in host_generator().permutation(len(self)).tolist())

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        check_positive(num_samples=num_samples)
        self.weights = np.asarray(weights, np.float64)
        if self.weights.ndim != 1 or not (self.weights >= 0).all() or not self.weights.any():
            raise ValueError("weights must be a list of numbers, none negative and not all zero.")
        self.num_samples = num_samples
        self.replacement = replacement

    def __iter__(self) -> Iterator[int]:
        chances = self.weights / self.weights.sum()
        drawn = host_generator().choice(len(chances), self.num_samples, self.replacement, chances)
        return map(int, drawn)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices, of `dataset` or from `sampler`."""

    def __init__(
        self,
        dataset: Sized | None = None,
        sampler: Sampler[int] | Sequence[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        check_positive(batch_size=batch_size)
        if dataset is not None and sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequenceSampler(dataset)
        elif sampler is None or dataset is not None or shuffle:
            raise ValueError("BatchSampler takes either a dataset (and shuffle) or a sampler.")
        self.sampler = sampler
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return in_batches(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """This rank's batches. Samples are repeated, if need be, so that all ranks get as many."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, None, shuffle, batch_size, drop_last)
        self.dataset = dataset
        self.nranks = mpi.world_size() if num_replicas is None else num_replicas
        self.local_rank = mpi.rank() if rank is None else rank
        if not 0 <= self.local_rank < self.nranks:
            raise ValueError(f"rank {self.local_rank} is not one of {self.nranks} replicas.")
        self.num_samples = -(-len(dataset) // self.nranks)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass: shuffling depends on the epoch alone."""
        self.epoch = epoch

    def _joined(self) -> DistributedBatchSampler:
        """A sampler of this pass's batches of all ranks together, which repeats no sample."""
        whole = copy.copy(self)
        whole.batch_size, whole.num_samples = self.batch_size * self.nranks, len(self.dataset)
        whole.nranks, whole.local_rank = 1, 0
        return whole

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.num_samples * self.nranks)
        if self.shuffle:
            np.random.default_rng(self.epoch).shuffle(order)
            self.epoch += 1
        for together in in_batches(order.tolist(), self.batch_size * self.nranks, self.drop_last):
            share = len(together) // self.nranks
            yield together[self.local_rank * share : (self.local_rank + 1) * share]

    def __len__(self) -> int:
        return count_batches(self.num_samples, self.batch_size, self.drop_last)
