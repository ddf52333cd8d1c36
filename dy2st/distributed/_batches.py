"""Makes the loaders of all ranks yield the same global batches.

They must visit the same samples. What a rank then does to them at random is its own affair, as
long as no other rank keeps a replica.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import pickle
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st._nested import leaves
from dy2st.distributed._copies import fingerprint_of_copy
from dy2st.io import DataLoader, DistributedBatchSampler, Subset
from dy2st.tensor import Tensor, get_rng_state, set_rng_state
from dy2st_core.ops.collectives import digest_of
from dy2st_core.runtime import mpi

_ADVICE = (
    "shard_dataloader needs the same global batches on every rank. If each rank's loader is to "
    "yield its own rows, pass is_dataset_splitted=True; otherwise build the data alike everywhere."
)
# So many samples, read again, show even a rare augmentation.
_SAMPLES_READ_AGAIN = 64


class Readers(NamedTuple):
    """The ranks that read one loader. `origin` tells it from others, which one may read alone."""

    ranks: Sequence[int]
    origin: str

    def differences(self, what: str, *numbers: int) -> list[bool]:
        """For each of `numbers`, whether the ranks differ in it."""
        what = f"{what} of shard_dataloader {digest_of(self.origin) % 10**6}"
        return mpi.differences(self.ranks, what, numbers, expected=True) or [False] * len(numbers)

    def everyones(self, value: Any) -> list[Any]:
        """Each rank's `value`, the first rank's first."""
        found = mpi.confer(self.ranks, "shard_dataloader", value)
        return [found[rank] for rank in self.ranks]

    def first(self, value: Any) -> Any:
        """The first rank's `value`."""
        return self.everyones(value if mpi.rank() == self.ranks[0] else None)[0]


def count_common_batches(loader: Any) -> int:
    """How many batches `common_batches` gives."""
    if _is_indexed(loader) and type(loader.batch_sampler) is DistributedBatchSampler:
        return len(loader.batch_sampler._joined())
    return len(loader)


def _is_indexed(loader: Any) -> bool:
    """Whether a sampler alone decides which samples `loader` yields."""
    plain = isinstance(loader, DataLoader) and type(loader).__iter__ is DataLoader.__iter__
    return plain and loader.batch_sampler is not None


def common_batches(loader: Any, readers: Readers, has_replicas: bool) -> Iterator[Any]:
    """The batches of `loader`. Raises on all ranks if theirs hold different samples."""
    order = _Order(loader, readers) if _is_indexed(loader) else None
    if order is None and mpi.current() is None:
        yield from loader
        return
    batches = _drawn_alike(loader, readers) if order is None else order.batches()
    augments = False
    for number, batch in enumerate(itertools.chain(batches, [None])):
        fields = _fields(batch)
        shapes = digest_of(repr([str(field._type) for field in fields]))
        numbers = (batch is None, shapes, _contents(fields, sampled=not has_replicas))
        ends, unlike_shapes, unlike = readers.differences(f"batch {number}", *numbers)
        if ends:
            raise ValueError(f"The ranks' loaders differ in their lengths. {_ADVICE}")
        if batch is None:
            return
        if unlike and not augments:
            augments = _augments(order, fields, readers)
            if not augments:
                raise ValueError(f"The ranks' loaders yield batches that differ. {_ADVICE}")
        if unlike_shapes or (unlike and has_replicas):
            batch = readers.first(batch)
        yield batch


def _digest(value: object) -> int:
    return zlib.crc32(pickle.dumps(value))


def _fields(batch: Any) -> list[Tensor]:
    return [x for x in leaves(batch, sort_keys=True) if isinstance(x, Tensor) and not x.is_dist()]


def _contents(fields: Sequence[Tensor], sampled: bool = False) -> int:
    return hash(tuple(fingerprint_of_copy(field._read(), sampled) for field in fields))


def _augments(order: _Order | None, fields: Sequence[Tensor], readers: Readers) -> bool:
    """Whether batches that differ hold the same samples, changed at random."""
    if order is not None:
        return any(readers.everyones(order.is_random()))
    # A stream cannot be read again. But a field that tells its rows apart, such as labels, agrees.
    arrays = [np.atleast_1d(field.numpy()) for field in fields]
    telling = {
        (index, _contents([field]))
        for index, (field, array) in enumerate(zip(fields, arrays, strict=True))
        if (array != array[:1]).any()
    }
    return bool(set.intersection(*readers.everyones(telling)))


class _Order:
    """One pass of a DataLoader over the samples that the first rank's sampler chooses."""

    def __init__(self, loader: DataLoader, readers: Readers) -> None:
        self._original, self._readers = loader, readers
        self._loader = copy.copy(loader)
        self._first: list[Any] = []
        # Ranks may have drawn different subsets, so they speak of places in the whole data set.
        self._places: Any = None
        while type(subset := self._loader.dataset) is Subset:
            places = np.asarray(subset.indices, np.int64)
            self._places = places if self._places is None else places[self._places]
            self._loader.dataset = subset.dataset

    def batches(self) -> Iterator[Any]:
        self._loader.batch_sampler = self  # type: ignore[assignment]
        return iter(self._loader)

    def __iter__(self) -> Iterator[Any]:
        sampler: Any = self._original.batch_sampler
        if type(sampler) is DistributedBatchSampler:
            whole = sampler._joined()
            sampler.epoch += sampler.shuffle
            sampler = whole
        checked = False
        for number, given in enumerate(itertools.chain(sampler, [None])):
            own = given if given is None or self._places is None else self._places[given].tolist()
            if any(self._readers.differences(f"the samples for batch {number}", _digest(own))):
                everyone = self._readers.everyones(own)
                if not checked and self._is_split(sampler, everyone):
                    raise ValueError(f"The ranks' loaders hold parts that differ. {_ADVICE}")
                if len({indices is None for indices in everyone}) > 1:
                    raise ValueError(f"The ranks' loaders differ in their lengths. {_ADVICE}")
                own, checked = everyone[0], True
            if own is not None:
                self._first = self._first or own
                yield own

    def _is_split(self, sampler: Any, batches: Sequence[Any]) -> bool:
        """Whether each rank visits a part of its own, rather than the whole in its own order."""
        pools = self._readers.everyones(self._places)
        if all(pool is not None for pool in pools) and _are_apart([p.tolist() for p in pools]):
            return True
        if None in batches or not _are_apart(batches):
            return False
        parts, size = len(set(map(repr, batches))), len(batches[0])
        try:
            total, count = len(self._original.dataset), len(sampler)
        except TypeError:
            total = count = 0
        is_share = total // parts // size <= count <= -(-total // (parts * size)) < total // size
        return any(self._readers.everyones(is_share))

    def is_random(self) -> bool:
        """Whether reading the same samples again gives other values."""
        again = copy.copy(self._loader)
        repeats = 1 + -(-_SAMPLES_READ_AGAIN // len(self._first))
        again.batch_sampler = [self._first] * repeats  # type: ignore[assignment]
        return len({_contents(_fields(batch)) for batch in again}) > 1


def _are_apart(lists: Sequence[Sequence[Any]]) -> bool:
    """Whether there are several, and any two are either the same or have nothing in common."""
    parts = {frozenset(map(repr, items)) for items in lists}
    return len(parts) > 1 and sum(map(len, parts)) == len(frozenset().union(*parts))


def _drawn_alike(loader: Any, readers: Readers) -> Iterator[Any]:
    """Any other loader runs with the first rank's generators, and so shuffles as that one does."""
    with _first_ranks_generators(readers):
        batches = iter(loader)
    while True:
        with _first_ranks_generators(readers):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


@contextlib.contextmanager
def _first_ranks_generators(readers: Readers) -> Iterator[None]:
    """dy2st's, NumPy's and Python's. The other ranks get their own back afterwards."""
    own = get_rng_state()[0].item(), np.random.get_state(), random.getstate()
    (unlike,) = readers.differences("the generators", _digest(own))
    first = readers.first(own) if unlike else own
    borrows = unlike and mpi.rank() != readers.ranks[0]
    if borrows:
        _set_generators(*first)
    try:
        yield
    finally:
        if borrows:
            _set_generators(*own)


def _set_generators(ours: int, numpys: Any, pythons: Any) -> None:
    set_rng_state([Tensor(np.asarray(ours, np.int64))])
    np.random.set_state(numpys)
    random.setstate(pythons)
