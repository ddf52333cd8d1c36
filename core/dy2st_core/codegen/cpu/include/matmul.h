/* c = a @ b on one thread, for any strides. Built once for each type of b, as a library of its own.
 *
 * The work is done by the register tiles of tiles.h. b is its own panel when its strides suit the
 * cache, and is packed otherwise.
 * Products with one row or one column are bound by memory, and stream the matrix in its own order.
 */
#include "tiles.h"

#define DY_DEPTH_BLOCK 256      /* rows of a panel that a tile takes in one go */
#define DY_STRIP_ROWS 24        /* rows of a that are packed side by side */
#define DY_BLOCK_STRIPS 11      /* strips that share one packing of a panel */
#define DY_NEAR_BYTES 32768     /* an operand that spans no more is read in place */
#define DY_FAR_BYTES (2 << 20)  /* an operand that spans more comes from memory, not from a cache */
#define DY_SWEEP_DEPTH 16       /* rows of a far b that are read side by side, from end to end */
#define DY_PREFETCH_ROWS 8      /* how far ahead packing asks for rows that lie far apart */
#define DY_PACK_MIN_ROWS 20     /* fewer rows do not repay the packing of a row-major b */
#define DY_DOT_MAX_WIDTH 3      /* up to so many rows or columns, dot products beat tiles */

/* ---- Packing ---- */

static void pack_panel(i64 width, i64 depth, const stored *b, i64 b_depth, i64 b_column, real *panel) {
  const i64 stride = padded_width(width);
  if (width >= LANES && b_column == 1) {
    for (i64 p = 0; p < depth; p++)
      for (i64 j = 0; j < width; j += LANES) {
        __builtin_prefetch(b + (p + DY_PREFETCH_ROWS) * b_depth + j);
        AT(panel + p * stride + within(j, width)) = load(b + p * b_depth + within(j, width));
      }
  } else if (width >= LANES && depth >= LANES && b_depth == 1) {
    for (i64 j = 0; j < width; j += LANES)
      for (i64 p = 0; p < depth; p += LANES)
        transpose(b + within(j, width) * b_column + within(p, depth), b_column,
                  panel + within(p, depth) * stride + within(j, width), stride);
  } else {
    for (i64 p = 0; p < depth; p++) {
      AT(panel + (p + 1) * stride - LANES) = (vector){0};
      for (i64 j = 0; j < width; j++) panel[p * stride + j] = VALUE(b[p * b_depth + j * b_column]);
    }
  }
}

/* Pack all of b for many products. `packed` holds k rows of n rounded up to a cache line. */
void DY_NAMED(pack, DY_STORED)(i64 n, i64 k, const stored *b, i64 b_depth, i64 b_column, real *packed) {
  const i64 sweep = b_column == 1 ? DY_SWEEP_DEPTH : k; /* either way, b is read in its own order */
  for (i64 p = 0; p < k; p += sweep)
    for (i64 j = 0; j < n; j += PANEL) {
      const i64 width = MIN(PANEL, n - j);
      pack_panel(width, MIN(sweep, k - p), b + p * b_depth + j * b_column, b_depth, b_column,
                 packed + j * k + p * padded_width(width));
    }
}

/* Gather a transposed a, whose long stride would put every step of a tile in one cache set. */
static void pack_strips(i64 rows, i64 depth, const real *a, i64 a_depth, real *strips) {
  for (i64 p = 0; p < depth; p++, a += a_depth) {
    real *to = strips + p * DY_STRIP_ROWS;
    for (i64 i = 0; i < rows; i += DY_CACHE_LINE / DY_T_BYTES)
      __builtin_prefetch(a + DY_PREFETCH_ROWS * a_depth + i);
    i64 i = 0;
    for (; i + DY_STRIP_ROWS <= rows; i += DY_STRIP_ROWS)
      __builtin_memcpy(to + i * depth, a + i, DY_STRIP_ROWS * sizeof(real));
    __builtin_memcpy(to + i * depth, a + i, (rows - i) * sizeof(real));
  }
}

/* ---- Products ---- */

DY_INLINE int is_near(i64 count, i64 stride) {
  return count * (stride < 0 ? -stride : stride) * (i64)sizeof(real) <= DY_NEAR_BYTES;
}

/* Depth [start, start + depth) of up to a block of rows. `strips` is a, packed, or null. */
static void multiply_block(const dy_strides *s, i64 rows, i64 n, i64 k, i64 start, i64 depth,
                           const real *a, const real *strips, const stored *b, real *c) {
  real packed[DY_DEPTH_BLOCK * PANEL] __attribute__((aligned(DY_CACHE_LINE)));
  const int in_place = !IS_HALF && s->b_column == 1 && (rows < DY_PACK_MIN_ROWS || is_near(depth, s->b_depth));
  const i64 ahead_bytes = s->b_packed ? share_of_panel(rows) : 0;
  for (i64 j = 0; j < n; j += PANEL) {
    const i64 width = MIN(PANEL, n - j);
    tile_shape shape = {depth, s->a_row, s->a_depth, padded_width(width), s->c_row, width - LANES,
                        .accumulate = start > 0 || s->adds};
    const stored *own = b + start * s->b_depth + j * s->b_column;
    const real *panel = (const real *)own;
    if (s->b_packed) {
      shape.ahead_bytes = ahead_bytes;
      panel = (const real *)b + j * k + start * shape.b_depth;
      shape.ahead = (const char *)(j + PANEL < n ? panel + PANEL * k : (const real *)b + (start + depth) * PANEL);
    } else if (in_place && width >= LANES) {
      shape.b_depth = s->b_depth;
    } else {
      pack_panel(width, depth, own, s->b_depth, s->b_column, packed);
      panel = packed;
    }
    if (!strips) {
      multiply_panel(&shape, rows, width, a, panel, c + j);
      continue;
    }
    shape.a_depth = DY_STRIP_ROWS;
    for (i64 i = 0; i < rows; i += DY_STRIP_ROWS)
      multiply_panel(&shape, MIN(DY_STRIP_ROWS, rows - i), width, strips + i * depth, panel, c + i * s->c_row + j);
  }
}

/* Apart from its caller, so that only products that need the strips have their stack frame. */
DY_KERNEL void multiply_strips(const dy_strides *s, i64 rows, i64 n, i64 k, i64 start, i64 depth,
                               const real *a, const stored *b, real *c) {
  real strips[DY_BLOCK_STRIPS * DY_STRIP_ROWS * DY_DEPTH_BLOCK] __attribute__((aligned(DY_CACHE_LINE)));
  pack_strips(rows, depth, a, s->a_depth, strips);
  multiply_block(s, rows, n, k, start, depth, a, strips, b, c);
}

void DY_NAMED(matmul, DY_STORED)(const dy_strides *s, i64 m, i64 n, i64 k, const real *a, const stored *b, real *c) {
  if (!m || !n || !k) {
    for (i64 i = 0; i < m && n && !s->adds; i++) __builtin_memset(c + i * s->c_row, 0, n * sizeof(real));
    return;
  }
  if (!s->b_packed) {
    if (m == 1 && s->b_column == 1 && n >= LANES) {
      stream_rows(n, k, a, s->a_depth, b, s->b_depth, c, s->adds);
      return;
    }
    if (!IS_HALF && n == 1 && s->a_row == 1 && s->c_row == 1 && m >= LANES) {
      stream_rows(m, k, (const real *)b, s->b_depth, (const stored *)a, s->a_depth, c, s->adds);
      return;
    }
    if (!s->adds && s->a_depth == 1 && s->b_depth == 1 && MIN(m, n) <= DY_DOT_MAX_WIDTH) {
      /* With several short rows, some of the long side at a time, which the others find in the cache. */
      const int by_columns = IS_HALF || n >= m;
      const i64 many = by_columns ? n : m, few = by_columns ? m : n, step = few == 1 ? many : 4 * DY_DOT_ROWS;
      for (i64 i = 0; i < many; i += step)
        for (i64 j = 0; j < few; j++) {
          const i64 count = MIN(step, many - i);
          if (by_columns) dots(count, k, a + j * s->a_row, b + i * s->b_column, s->b_column, c + j * s->c_row + i, 1);
          else dots(count, k, (const real *)b + j * s->b_column, (const stored *)a + i * s->a_row, s->a_row, c + i * s->c_row + j, s->c_row);
        }
      return;
    }
  }
  const int sweeps = !s->b_packed && s->b_column == 1 && m < DY_PACK_MIN_ROWS &&
                     k * s->b_depth * DY_T_BYTES > DY_FAR_BYTES;
  const i64 most = sweeps ? DY_SWEEP_DEPTH : DY_DEPTH_BLOCK;
  for (i64 i = 0; i < m; i += DY_BLOCK_STRIPS * DY_STRIP_ROWS) {
    const i64 rows = MIN(DY_BLOCK_STRIPS * DY_STRIP_ROWS, m - i);
    for (i64 start = 0; start < k; start += most) {
      const i64 depth = MIN(most, k - start);
      const real *block = a + i * s->a_row + start * s->a_depth;
      if (s->a_row == 1 && n > PANEL && !is_near(depth, s->a_depth))
        multiply_strips(s, rows, n, k, start, depth, block, b, c + i * s->c_row);
      else
        multiply_block(s, rows, n, k, start, depth, block, 0, b, c + i * s->c_row);
    }
  }
}
