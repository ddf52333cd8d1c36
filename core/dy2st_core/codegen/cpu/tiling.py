"""Groups stages into kernels that run a tile of rows at a time, and shares rows among threads.

Softmax is three loop nests, since a row's maximum must be known before its exponentials. But each
reads only the rows that the one before it wrote, so all three can run on a few rows while those
are in cache. A product and the nests that follow it form a kernel in the same way: an epilogue.

    Before:  for each row: max;   for each row: exp and sum;   for each row: divide
    After:   for each tile of rows, on any thread: max; exp and sum; divide
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.nests import Buffer, Nest, Stage, Step, is_many
from dy2st_core.codegen.loops.scheduling import join_steps
from dy2st_core.codegen.loops.steps import Kernel, Product, Routine, Split, walk
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope
from dy2st_core.ir import Monoid
from dy2st_core.ir.affine import Affine
from dy2st_core.ir.extents import (
    Size,
    ceil_divide,
    divides,
    estimate,
    gcd,
    is_symbolic,
    maximum,
    minimum,
)
from dy2st_core.ir.types import sized_type

_CACHE_LINE = 64
_FLAT_ROW = 64  # points that make one row of a nest with a single loop


def tile(steps: Sequence[Step], threads: int) -> list[Step]:
    """Put every stage into a Kernel."""
    readers = Counter(buffer for step in walk(steps) for buffer in step.reads)
    return _Tiler(threads, readers).block(steps)


def _alone(stage: Stage) -> Kernel:
    return Kernel(set(stage.reads), set(stage.writes), [stage], stage.rows)


def _filled_and_scattered(earlier: Step, scatter: Stage) -> Kernel | None:
    """A scatter in one kernel with the nest that makes its buffer, so that it can join others."""
    if not (isinstance(earlier, Kernel) and isinstance(scatter, Nest) and scatter.is_patch):
        return None
    fill, buffer = earlier.stages[0], scatter.stores[0].access.buffer
    if not (scatter.stores[0].indirect and isinstance(fill, Nest) and not fill.is_patch):
        return None
    rows = gcd(earlier.rows, fill.rows_within(buffer), scatter.rows)
    if earlier.writes != {buffer} or len(earlier.stages) > 1 or rows == 1:
        return None
    return Kernel(fill.reads | (scatter.reads - {buffer}), {buffer}, [fill, scatter], rows)


class _Tiler:
    def __init__(self, threads: int, readers: Counter[Buffer]) -> None:
        self.threads, self.readers = threads, readers

    def block(self, steps: Sequence[Step]) -> list[Step]:
        for step in steps:
            for body in step.bodies:
                body[:] = self.block(body)
        single: list[Step] = []
        for step in steps:
            if not isinstance(step, Stage):
                single.append(step)
            elif single and (both := _filled_and_scattered(single[-1], step)):
                single[-1] = both
            elif step.writes:
                single.append(_alone(step))
        planned: list[Step] = []
        for step in join_steps(single, Kernel, self._join, sink=False):
            planned += self._plan(step) if isinstance(step, Kernel) else [step]
        return planned

    def _join(self, first: Kernel, second: Kernel) -> Kernel | None:
        stage, leader = second.stages[0], first.stages[0]
        passed = first.writes & second.reads
        takes_stream = leader.waits and not leader.writes.isdisjoint(passed)
        if not passed and _are_siblings(first, second):
            stages = [*first.stages, *second.stages]
            return Kernel(
                first.reads | second.reads, first.writes | second.writes, stages, first.rows
            )
        if (
            not first.reads.isdisjoint(first.writes)
            or stage.waits
            or len(first.stages) >= tuning.MAX_KERNEL_STAGES
            or not (passed or any(is_many(buffer.size) for buffer in first.reads & second.reads))
            or not (_runs_by_rows(leader) and (_runs_by_rows(stage) or takes_stream))
            or (_is_one_product(stage) and any(map(_is_one_product, first.stages)))
        ):
            return None
        rows = gcd(first.rows, second.rows)
        for buffer in passed:
            users = [earlier for earlier in first.stages if buffer in earlier.writes]
            users += [later for later in second.stages if buffer in later.reads]
            rows = gcd(rows, *(user.rows_within(buffer) for user in users))
        reads, writes = first.reads | (second.reads - passed), first.writes | second.writes
        joint = Kernel(reads, writes, [*first.stages, *second.stages], rows)
        if joint.work >= 2 * tuning.MIN_PART_WORK:
            now, before, other = map(estimate, (rows, first.rows, second.rows))
            is_balanced = now % self.threads == 0 or now >= 8 * self.threads
            coarser = now < before and now < other or now < before // 2
            # What is scattered is mostly far larger than a cache, so any tile is better than none.
            is_coarse = coarser and len(second.stages) == 1
            is_too_large = is_coarse and _row_bytes(joint) > tuning.MAX_ROW_BYTES
            if not is_balanced or rows == 1 or is_too_large:
                return None
        return joint

    def _plan(self, kernel: Kernel) -> list[Step]:
        """Choose parts and tiles. Returns the kernel, and the steps that finish its reductions."""
        if all(isinstance(stage, Nest) and not stage.cuts for stage in kernel.stages):
            if divides(_FLAT_ROW, kernel.rows):
                kernel.rows //= _FLAT_ROW
        accumulated = {
            buffer: how
            for stage in (kernel.stages if kernel.rows != 1 else ())
            for buffer, how in stage.accumulated().items()
            if buffer in stage.writes
        }
        kernel.parts = self._parts(kernel, sum(buffer.nbytes for buffer in accumulated))
        share = ceil_divide(kernel.rows, kernel.parts)
        tile = minimum(share, _tile_rows(kernel, share)) if len(kernel.stages) > 1 else share
        if tile == kernel.rows:
            return [kernel]
        kernel.tile = tile = maximum(tile, 1)
        inside = Counter(buffer for stage in kernel.stages for buffer in stage.reads)
        for buffer in sorted(kernel.writes, key=lambda buffer: buffer.serial):
            if 0 < inside[buffer] == self.readers[buffer] and buffer not in kernel.reads:
                _privatise(kernel, buffer, buffer.size // kernel.rows * tile)
        for buffer in (buffer for stage in kernel.stages for buffer in stage.scratch()):
            _privatise(kernel, buffer, buffer.size)
        finishing = Scope()
        for buffer, how in accumulated.items() if kernel.parts != 1 else ():
            _combine_parts(finishing, _privatise(kernel, buffer, buffer.size), buffer, how, kernel)
        return [kernel, *(_alone(step) for step in finishing.steps if isinstance(step, Stage))]

    def _parts(self, kernel: Kernel, accumulated_bytes: int) -> Size:
        overhead = tuning.MIN_PART_WORK + 4 * accumulated_bytes * tuning.CYCLES_PER_BYTE
        if is_symbolic(*(stage.points for stage in kernel.stages)):
            return self._parts_at_run_time(kernel, overhead)
        assert isinstance(kernel.rows, int)
        parts = min(self.threads, int(kernel.work // overhead))
        if parts == self.threads > 1:
            parts *= _parts_for_each_thread(kernel, parts, overhead)
        if kernel.rows < parts:
            return kernel.rows if kernel.rows < self.threads else self.threads
        return max(parts, 1)

    def _parts_at_run_time(self, kernel: Kernel, overhead: float) -> Size:
        """The same choice, as a formula of the size of its costliest stage."""
        if self.threads == 1:
            return 1
        leader = max(kernel.stages, key=lambda stage: (is_symbolic(stage.points), stage.work))
        likely = estimate(leader.points)
        repaid = leader.points // max(1, round(likely * overhead / kernel.work))
        each = minimum(
            repaid // (self.threads * tuning.BALANCED_OVERHEADS), tuning.MAX_PARTS_PER_THREAD
        )
        for rows, least in _least_shares(kernel):
            each = minimum(each, rows // (self.threads * least))
        parts = minimum(repaid, self.threads) * maximum(each, 1)
        return maximum(minimum(parts, kernel.rows), 1)


def _parts_for_each_thread(kernel: Kernel, threads: int, overhead: float) -> int:
    """Several, so that a quick core can take some of a slow one's; but none of them inefficient."""
    most = kernel.work / threads / (tuning.BALANCED_OVERHEADS * overhead)
    shares = (estimate(rows) / threads / least for rows, least in _least_shares(kernel))
    return 1 << max(int(min(most, *shares, tuning.MAX_PARTS_PER_THREAD)).bit_length() - 1, 0)


def _least_shares(kernel: Kernel) -> Iterator[tuple[Size, int]]:
    """Counts of rows, each with the fewest of them that are worth a further part."""
    yield kernel.rows, 1
    if any(stage.waits or not stage.reads.isdisjoint(stage.writes) for stage in kernel.stages):
        yield 0, 1  # it streams what is too large to hold, and each part would hold a tile of that
    for stage in filter(_is_one_product, kernel.stages):
        assert isinstance(stage, Product)
        if stage.split is Split.ROWS:  # a part packs b for itself, unless that was done for all
            yield stage.m, tuning.MIN_PART_ROWS if stage.packed else tuning.SHARED_PACK_MIN_ROWS


def _runs_by_rows(stage: Stage) -> bool:
    if isinstance(stage, Product):
        return stage.split in (Split.BATCH, Split.ROWS)
    return isinstance(stage, (Nest, Routine))


def _is_one_product(stage: Stage) -> bool:
    """Every tile reads all of its b or c, so two of these would push each other out of cache."""
    return isinstance(stage, Product) and stage.split is not Split.BATCH


def _are_siblings(first: Kernel, second: Kernel) -> bool:
    """Products of one row, such as a token's query, key and value, for which threads meet once."""
    stages = (*first.stages, *second.stages)
    are_streams = (isinstance(s, Product) and s.split is Split.DEPTH and s.m == 1 for s in stages)
    is_short = len(stages) <= tuning.MAX_SIBLINGS
    return is_short and first.rows == second.rows and all(are_streams)


def _row_bytes(kernel: Kernel) -> int:
    tiled = {
        buffer
        for stage in kernel.stages
        for buffer in stage.reads | stage.writes
        if stage.rows_within(buffer) != 1
    }
    return max(1, sum(buffer.nbytes for buffer in tiled) // estimate(kernel.rows))


def _tile_rows(kernel: Kernel, share: Size) -> Size:
    for stage in filter(_is_one_product, kernel.stages):
        assert isinstance(stage, Product)
        by_depth = stage.split is Split.DEPTH
        if by_depth and stage.m == 1:
            return kernel.rows  # It streams best when whole.
        if not (by_depth or stage.packed) and stage.b.buffer.nbytes > tuning.SHARED_PACK_MIN_BYTES:
            return kernel.rows  # each tile would pack b anew
        wanted = tuning.PRODUCT_TILE_DEPTH if by_depth else tuning.PRODUCT_TILE_ROWS
        least = -(-wanted * estimate(kernel.rows) // estimate(stage.rows))
        # Every tile reads all of b, so a short last one is folded into the others.
        rows = max(least, tuning.TILE_BYTES // _row_bytes(kernel))
        tiles = round(share / rows) if isinstance(share, int) else (share + rows // 2) // rows
        return ceil_divide(share, maximum(tiles, 1))
    rows = max(1, tuning.TILE_BYTES // _row_bytes(kernel))
    return rows - rows % tuning.LANES or rows


def _privatise(kernel: Kernel, buffer: Buffer, size: Size) -> Buffer:
    """Replace `buffer` by a slab of `size` elements for each part."""
    per_line = _CACHE_LINE // buffer.dtype.itemsize
    slabs = Buffer(buffer.dtype, ceil_divide(size, per_line) * per_line * kernel.parts)
    kernel.private[buffer] = slabs
    kernel.writes.remove(buffer)
    kernel.writes.add(slabs)
    return slabs


def _combine_parts(scope: Scope, slabs: Buffer, total: Buffer, how: Monoid, kernel: Kernel) -> None:
    shape = (kernel.parts, total.size)
    shares = Node(sized_type(slabs.dtype, (kernel.parts, slabs.size // kernel.parts)), scope, slabs)
    nest = NestBuilder(shape)
    at: Affine = nest.index[1]
    nest.finish(scope, total, at, nest.element(shares, nest.index), how)
