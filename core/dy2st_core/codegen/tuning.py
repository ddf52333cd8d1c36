"""The sizes and thresholds that steer code generation. None of them changes what is computed.

Work is counted in rough cycles of one core. An op's own are on its Primitive. The register
tiles have their thresholds in tiles.h and matmul.h, and the pool in pool.h.
"""

# ---- The cost model ----

CYCLES_PER_BYTE = 1 / 32  # moved to or from a nearby cache
CYCLES_PER_PRODUCT_BYTE = 1 / 128  # of b, for each row of a
CYCLES_PER_STREAMED_BYTE = 1 / 12  # of b, when few rows share it
# For a single row. It is set high: split, the matrix may stay in the cores' own caches.
CYCLES_PER_MATVEC_BYTE = 1 / 4
STRIDED_CYCLES = 0.7  # an element that is loaded by itself
SORT_CYCLES = 20  # an element
PROBE_CYCLES = 2  # a step of a binary search
SCAN_CYCLES = 3  # an element, which waits for the one before


def product_cycles(rows: int) -> float:
    """Cycles for each byte of b."""
    if rows == 1:
        return CYCLES_PER_MATVEC_BYTE
    return max(rows * CYCLES_PER_PRODUCT_BYTE, CYCLES_PER_STREAMED_BYTE)


# ---- Fusion ----

MAX_INLINED = 40  # ops in one expression
MAX_RECOMPUTED = 8  # ops on positions and constants that every user repeats, rather than load
MIN_REGATHERED_BYTES = 1 << 20  # from here each user repeats a gather that widens its operand
MIN_WIDENING = 1.5
MAX_NEST_LENGTH = 160  # expressions
MAX_NEST_BUFFERS = 24
MAX_KERNEL_STAGES = 24
MAX_SIBLINGS = 4  # products of one row that share a kernel
MAX_SPOILED_CYCLES = 0.05  # a point, lost to scalar remainders because fusion shortened a loop

# ---- Threads and tiles ----

MIN_PART_WORK = 8_000  # less does not repay handing it to another thread
BALANCED_OVERHEADS = 16  # a thread gets several parts if each is worth so many times its overhead
MIN_PART_ROWS = 64
MAX_PARTS_PER_THREAD = 8
TILE_BYTES = 32 << 10  # what a tile of a kernel without a product touches
MAX_ROW_BYTES = 512 << 10  # stages are not joined if that makes the smallest tile larger
PRODUCT_TILE_ROWS = 96
PRODUCT_TILE_DEPTH = 256  # DY_DEPTH_BLOCK in matmul.h
SHARED_PACK_MIN_ROWS = 192  # from here b is packed once for all tiles
SHARED_PACK_MIN_BYTES = 32 << 10
MIN_SPLIT_DEPTH = 512  # from here a small result is summed in shares of the depth
PACK_MIN_ROWS = 20  # DY_PACK_MIN_ROWS in matmul.h
DOT_MAX_ROWS = 3  # DY_DOT_MAX_WIDTH in matmul.h
WINOGRAD_TILES = 48  # the most that share one pass over the filters
MAX_PREPARED_BYTES = 128 << 20  # with more weights, a second, packed copy of them is not kept

# ---- Loops ----

LANES = 16  # partial results of a reduction; fixed, so that sums do not depend on the CPU
MIN_LANED_EXTENT = 8
DRAIN_PERIOD = 16  # terms after which a lane of a long sum moves them to a second total
MAX_FLOAT32_DRAINS = 8  # for more, that total is a float64
MAX_UNDRAINED_COLUMNS = 8  # so few totals stay in registers, where float64 costs nothing
MIN_PREFETCHED_BYTES = 1 << 20
PREFETCH_BYTES = 8192  # how far ahead
MAX_UNROLLED_TAPS = 25  # of a window, which are then summed in registers
SHORT_ROW = 256  # elements
WORK_BETWEEN_POLLS = 30_000_000  # how long a loop runs before Python may see Ctrl-C

# ---- Building ----

LINES_PER_UNIT = 400  # a source is compiled in pieces, side by side, if each gets so many
