"""The loader: samples in, batches of tensors out."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dy2st._nested import map_leaves
from dy2st.io._datasets import IterableDataset
from dy2st.io._samplers import BatchSampler, count_batches, in_batches
from dy2st.io._workers import WorkerInfo, in_workers
from dy2st.nn._checks import check_device, check_positive, refuse
from dy2st.tensor import Tensor, get_rng_state, stack, to_tensor
from dy2st.tensor.engine.child_seeds import child_seeds
from dy2st_core.ir.dtypes import kind_of


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis, field by field."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, (np.ndarray, np.generic, numbers.Number)):
        shapes = sorted({np.shape(sample) for sample in batch})
        if len(shapes) > 1:
            raise ValueError(
                f"Samples of shapes {shapes[0]} and {shapes[-1]} cannot form a batch. "
                "Pad them in a collate_fn."
            )
        return np.array(batch)
    if isinstance(first, (str, bytes)):
        return list(batch)
    if isinstance(first, Mapping):
        return {key: default_collate_fn([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len({len(sample) for sample in batch}) > 1:
            raise ValueError("The samples of a batch have different numbers of fields.")
        return [default_collate_fn(field) for field in zip(*batch, strict=True)]
    raise TypeError(f"Samples of type {type(first).__name__} need a collate_fn.")


def _as_tensor(field: Any) -> Any:
    holds_numbers = isinstance(field, np.ndarray) and kind_of(field.dtype) in "biufc"
    return to_tensor(field) if holds_numbers else field


_with_tensors = functools.partial(map_leaves, _as_tensor, plain=True)


class DataLoader:
    """Iterate over `dataset` in batches, with NumPy arrays turned into tensors.

    With `batch_size=None` samples come one by one. `num_workers` processes prepare up to
    `prefetch_factor` batches each, in the same order as without them. `use_buffer_reader`,
    `reader_buffer_size` and `use_shared_memory` permit ways of transport that change no result;
    batches always travel through sockets.
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: None = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: BatchSampler | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        reader_buffer_size: int = 2,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        refuse(
            "DataLoader",
            feed_list=feed_list is not None,
            return_list=not return_list,
            persistent_workers=persistent_workers,
        )
        check_device(places)
        check_positive(prefetch_factor=prefetch_factor, reader_buffer_size=reader_buffer_size)
        if num_workers < 0 or timeout < 0:
            raise ValueError("num_workers and timeout cannot be negative.")
        self._streams = isinstance(dataset, IterableDataset)
        if self._streams and (shuffle or batch_sampler is not None):
            raise ValueError("An IterableDataset has its own order: no shuffle or batch_sampler.")
        if batch_sampler is not None and (batch_size != 1 or shuffle or drop_last):
            raise ValueError("batch_sampler takes the place of batch_size, shuffle and drop_last.")
        if batch_size is not None:
            check_positive(batch_size=batch_size)
        if batch_sampler is None and not self._streams:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size or 1, drop_last)
        self.dataset = dataset
        self.batch_sampler = batch_sampler
        self.batch_size = batch_size
        self.drop_last = drop_last
        self.collate_fn = collate_fn
        self.num_workers = num_workers
        self.prefetch_factor = prefetch_factor
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn

    def __len__(self) -> int:
        if self.batch_sampler is None:
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        if not self.num_workers:
            return map(_with_tensors, self._batches(self.batch_sampler))
        order = None if self.batch_sampler is None else list(self.batch_sampler)

        def share(worker: WorkerInfo) -> Iterator[Any]:
            if self.worker_init_fn is not None:
                self.worker_init_fn(worker.id)
            return self._batches(order and order[worker.id :: worker.num_workers])

        # Ranks that load the same batches get the same seeds, whatever else one of them has loaded.
        part = getattr(self.batch_sampler, "local_rank", None), len(order or ())
        source = [int(word) for word in get_rng_state()], type(self.dataset).__qualname__, part
        settings = (child_seeds(source, self.num_workers), self.prefetch_factor, self.timeout)
        return map(_with_tensors, in_workers(share, self.dataset, *settings))

    def __call__(self) -> Iterator[Any]:
        """The same as `iter(loader)`."""
        return iter(self)

    def _batches(self, order: Iterable[list[int]] | None) -> Iterator[Any]:
        groups: Iterable[list[Any]]
        if order is None:
            groups = in_batches(self.dataset, self.batch_size or 1, self.drop_last)
        else:
            groups = ([self.dataset[index] for index in indices] for indices in order)
        for samples in groups:
            if self.batch_size is not None:
                yield (self.collate_fn or default_collate_fn)(samples)
            else:
                yield self.collate_fn(samples[0]) if self.collate_fn else samples[0]
