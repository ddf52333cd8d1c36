/* c = a @ b on one thread, for any strides. Built once for each DY_REAL, as a library of its own.
 *
 * The work is done by register tiles of up to DY_TILE_ROWS rows by DY_TILE_VECTORS vectors, each
 * size compiled apart. A tile reads b from a *panel*: as many columns as the tile is wide, with
 * contiguous rows. b is its own panel when its strides suit the cache, and is packed otherwise.
 * Products with one row or one column are bound by memory, and stream the matrix in its own order.
 */
#include "base.h"

#define DY_TILE_ROWS 6
#define DY_THIN_TILE_ROWS 8 /* for one vector: it takes eight sums to hide the latency of an add */
#if DY_VECTOR_BYTES == 64 || defined(__aarch64__) /* 32 registers */
#define DY_TILE_VECTORS 4
#else
#define DY_TILE_VECTORS 2
#endif
#define DY_DEPTH_BLOCK 256      /* rows of a panel that a tile takes in one go */
#define DY_STRIP_ROWS 24        /* rows of a that are packed side by side */
#define DY_BLOCK_STRIPS 11      /* strips that share one packing of a panel */
#define DY_NEAR_BYTES 32768     /* an operand that spans no more is read in place */
#define DY_FAR_BYTES (2 << 20)  /* an operand that spans more comes from memory, not from a cache */
#define DY_SWEEP_DEPTH 16       /* rows of a far b that are read side by side, from end to end */
#define DY_PREFETCH_ROWS 8      /* how far ahead packing asks for rows that lie far apart */
#define DY_PREFETCH_MIN_DEPTH 64 /* from here a tile asks for its part of c before it starts */
#define DY_AHEAD_BYTES (DY_TILE_VECTORS * DY_VECTOR_BYTES / 16) /* of the next packed panel, asked for at each step of a tile */
#define DY_PACK_MIN_ROWS 20     /* fewer rows do not repay the packing of a row-major b */
#define DY_DOT_MAX_WIDTH 3      /* up to so many rows or columns, dot products beat tiles */
#define DY_STREAM_ROWS 8        /* rows of b that a vector-matrix product reads side by side */

#define DY_PASTE_(a, b) a##b
#define DY_PASTE(a, b) DY_PASTE_(a, b)
#define DY_UNROLL _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef DY_REAL real;
#define LANES (DY_VECTOR_BYTES / DY_REAL_BYTES)
#define PANEL (DY_TILE_VECTORS * LANES)
typedef real vector __attribute__((vector_size(DY_VECTOR_BYTES)));
typedef real unaligned __attribute__((vector_size(DY_VECTOR_BYTES), aligned(1), may_alias));
#define AT(pointer) (*(unaligned *)(pointer))

/* ---- Register tiles ---- */

typedef struct {
  i64 depth, a_row, a_depth, b_depth, c_row;
  i64 last;       /* column of the last vector, which overlaps its neighbour at a ragged edge */
  i64 accumulate; /* add to c */
  const char *ahead; /* the tiles of one panel fetch the next between them */
} tile_shape;

DY_INLINE void tile(int rows, int vectors, const tile_shape *s, const real *a, const real *b, real *c) {
  const i64 a_row = s->a_row, a_depth = s->a_depth, b_depth = s->b_depth, c_row = s->c_row;
  const i64 last = s->last;
#define COLUMN(v) ((v) == vectors - 1 ? last : (v) * LANES)
#define EACH DY_UNROLL for (int r = 0; r < rows; r++) DY_UNROLL for (int v = 0; v < vectors; v++)
  vector sum[DY_THIN_TILE_ROWS][DY_TILE_VECTORS], from_b[DY_TILE_VECTORS];
  EACH sum[r][v] = (vector){0};
  i64 remaining = s->depth;
  if (remaining >= DY_PREFETCH_MIN_DEPTH) EACH __builtin_prefetch(c + r * c_row + COLUMN(v), 1);
  const char *ahead = s->ahead;
#if DY_TILE_VECTORS == 2 /* a step is so short that its bookkeeping would cost a tenth */
  for (i64 at = 0; vectors == 2 && at < remaining * DY_AHEAD_BYTES; at += DY_CACHE_LINE)
    __builtin_prefetch(ahead + at, 0, 2);
#pragma GCC unroll 2
#endif
  do {
    if (vectors == 4) __builtin_prefetch(ahead, 0, 2), ahead += DY_AHEAD_BYTES;
    DY_UNROLL for (int v = 0; v < vectors; v++) from_b[v] = AT(b + COLUMN(v));
    EACH sum[r][v] += a[r * a_row] * from_b[v];
    a += a_depth, b += b_depth;
  } while (--remaining);
  if (s->accumulate) EACH sum[r][v] += AT(c + r * c_row + COLUMN(v));
  EACH AT(c + r * c_row + COLUMN(v)) = sum[r][v];
}

typedef void tile_function(const tile_shape *s, const real *a, const real *b, real *c);

#define DEFINE_TILE(R, V) \
  static void tile_##R##_##V(const tile_shape *s, const real *a, const real *b, real *c) { tile(R, V, s, a, b, c); }
#define NAME_TILE(R, V) [V - 1][R - 1] = tile_##R##_##V,
#define ALL_ROWS(F, V) F(1, V) F(2, V) F(3, V) F(4, V) F(5, V) F(6, V)
#if DY_TILE_VECTORS == 4
#define ALL_TILES(F) F(7, 1) F(8, 1) ALL_ROWS(F, 1) ALL_ROWS(F, 2) ALL_ROWS(F, 3) ALL_ROWS(F, 4)
#else
#define ALL_TILES(F) F(7, 1) F(8, 1) ALL_ROWS(F, 1) ALL_ROWS(F, 2)
#endif
ALL_TILES(DEFINE_TILE)
static tile_function *const tiles[][DY_THIN_TILE_ROWS] = {ALL_TILES(NAME_TILE)};

/* Multiply `rows` rows of a by one panel of `width` columns. */
static void multiply_panel(tile_shape *s, i64 rows, i64 width, const real *a, const real *b, real *c) {
  tile_function *const *by_rows = tiles[(width - 1) / LANES];
  const i64 most = width > LANES ? DY_TILE_ROWS : DY_THIN_TILE_ROWS;
  while (rows) {
    /* Two middling tiles hide the latency of an add better than a full one and a thin one. */
    i64 height = rows <= most ? rows : rows < 2 * most ? (rows + 1) / 2 : most;
    if (width >= LANES) {
      by_rows[height - 1](s, a, b, c);
    } else { /* The panel is padded to a vector, but c is not. */
      real padded[DY_THIN_TILE_ROWS][LANES];
      tile_shape narrow = {s->depth, s->a_row, s->a_depth, s->b_depth, LANES, 0, 0};
      by_rows[height - 1](&narrow, a, b, padded[0]);
      for (i64 r = 0; r < height; r++)
        for (i64 j = 0; j < width; j++)
          c[r * s->c_row + j] = padded[r][j] + (s->accumulate ? c[r * s->c_row + j] : 0);
    }
    s->ahead += s->depth * DY_AHEAD_BYTES;
    rows -= height, a += height * s->a_row, c += height * s->c_row;
  }
}

/* ---- Packing ---- */

#define ZIP_1(i) i, i + LANES
#define ZIP_2(i) ZIP_1(i), ZIP_1(i + 1)
#define ZIP_4(i) ZIP_2(i), ZIP_2(i + 2)
#define ZIP_8(i) ZIP_4(i), ZIP_4(i + 4)
#if LANES == 16
#define ZIP_HALF ZIP_8
#elif LANES == 8
#define ZIP_HALF ZIP_4
#elif LANES == 4
#define ZIP_HALF ZIP_2
#else
#define ZIP_HALF ZIP_1
#endif
#if defined(__clang__)
#define ZIP(x, y, first) __builtin_shufflevector(x, y, ZIP_HALF(first))
#else
typedef __typeof__(((vector){0} < (vector){0})[0]) lane_index;
typedef lane_index lane_indices __attribute__((vector_size(DY_VECTOR_BYTES)));
#define ZIP(x, y, first) __builtin_shuffle(x, y, (lane_indices){ZIP_HALF(first)})
#endif

/* Transpose a square of LANES. Interleaving its two halves log2(LANES) times does it. */
static void transpose(const real *from, i64 from_stride, real *to, i64 to_stride) {
  vector rows[LANES], mixed[LANES];
  DY_UNROLL for (int i = 0; i < LANES; i++) rows[i] = AT(from + i * from_stride);
  DY_UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
    DY_UNROLL for (int i = 0; i < LANES / 2; i++) {
      mixed[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
      mixed[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
    }
    DY_UNROLL for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
  }
  DY_UNROLL for (int i = 0; i < LANES; i++) AT(to + i * to_stride) = rows[i];
}

DY_INLINE i64 padded_width(i64 width) { return (width + LANES - 1) / LANES * LANES; }

/* Start of the vector that covers `index`; at the edge it steps back, to stay below `count`. */
DY_INLINE i64 within(i64 index, i64 count) { return MIN(index, count - LANES); }

static void pack_panel(i64 width, i64 depth, const real *b, i64 b_depth, i64 b_column, real *panel) {
  const i64 stride = padded_width(width);
  if (width >= LANES && b_column == 1) {
    for (i64 p = 0; p < depth; p++)
      for (i64 j = 0; j < width; j += LANES) {
        __builtin_prefetch(b + (p + DY_PREFETCH_ROWS) * b_depth + j);
        AT(panel + p * stride + within(j, width)) = AT(b + p * b_depth + within(j, width));
      }
  } else if (width >= LANES && depth >= LANES && b_depth == 1) {
    for (i64 j = 0; j < width; j += LANES)
      for (i64 p = 0; p < depth; p += LANES)
        transpose(b + within(j, width) * b_column + within(p, depth), b_column,
                  panel + within(p, depth) * stride + within(j, width), stride);
  } else {
    for (i64 p = 0; p < depth; p++) {
      AT(panel + (p + 1) * stride - LANES) = (vector){0};
      for (i64 j = 0; j < width; j++) panel[p * stride + j] = b[p * b_depth + j * b_column];
    }
  }
}

/* Pack all of b for many products. `packed` holds k rows of n rounded up to a cache line. */
void DY_PASTE(dy2st_pack_, DY_REAL)(i64 n, i64 k, const real *b, i64 b_depth, i64 b_column, real *packed) {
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
    for (i64 i = 0; i < rows; i += DY_CACHE_LINE / DY_REAL_BYTES)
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
                           const real *a, const real *strips, const real *b, real *c) {
  real packed[DY_DEPTH_BLOCK * PANEL] __attribute__((aligned(DY_CACHE_LINE)));
  const int in_place = s->b_column == 1 && (rows < DY_PACK_MIN_ROWS || is_near(depth, s->b_depth));
  for (i64 j = 0; j < n; j += PANEL) {
    const i64 width = MIN(PANEL, n - j);
    tile_shape shape = {depth, s->a_row, s->a_depth, padded_width(width), s->c_row, width - LANES, start > 0 || s->adds};
    const real *panel = b + start * s->b_depth + j * s->b_column;
    if (s->b_packed) {
      panel = b + j * k + start * shape.b_depth;
      shape.ahead = (const char *)(j + PANEL < n ? panel + PANEL * k : b + (start + depth) * PANEL);
    } else if (in_place && width >= LANES) {
      shape.b_depth = s->b_depth;
    } else {
      pack_panel(width, depth, panel, s->b_depth, s->b_column, packed);
      panel = packed;
    }
    if (!s->b_packed) shape.ahead = (const char *)panel;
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
                               const real *a, const real *b, real *c) {
  real strips[DY_BLOCK_STRIPS * DY_STRIP_ROWS * DY_DEPTH_BLOCK] __attribute__((aligned(DY_CACHE_LINE)));
  pack_strips(rows, depth, a, s->a_depth, strips);
  multiply_block(s, rows, n, k, start, depth, a, strips, b, c);
}

/* c = a @ b for one row of a, and a row-major b with n >= LANES. */
static void stream_rows(i64 n, i64 k, const real *a, i64 a_depth, const real *b, i64 b_depth, real *c) {
  const i64 last = n - LANES;
  vector edge = {0}; /* the last vector overlaps its neighbour, so it adds up outside c */
  for (i64 j = 0; j < last; j += LANES) AT(c + j) = edge;
  i64 p = 0;
  for (; p + DY_STREAM_ROWS <= k; p += DY_STREAM_ROWS, b += DY_STREAM_ROWS * b_depth) {
    real weights[DY_STREAM_ROWS];
    DY_UNROLL for (int r = 0; r < DY_STREAM_ROWS; r++) weights[r] = a[(p + r) * a_depth];
    for (i64 j = 0; j < last; j += LANES) {
      vector sum = weights[0] * AT(b + j);
      DY_UNROLL for (int r = 1; r < DY_STREAM_ROWS; r++) sum += weights[r] * AT(b + r * b_depth + j);
      AT(c + j) += sum;
    }
    vector sum = weights[0] * AT(b + last);
    DY_UNROLL for (int r = 1; r < DY_STREAM_ROWS; r++) sum += weights[r] * AT(b + r * b_depth + last);
    edge += sum;
  }
  for (; p < k; p++, b += b_depth) {
    for (i64 j = 0; j < last; j += LANES) AT(c + j) += a[p * a_depth] * AT(b + j);
    edge += a[p * a_depth] * AT(b + last);
  }
  AT(c + last) = edge;
}

DY_INLINE real dot(i64 k, const real *x, const real *y) {
  vector even = {0}, odd = {0};
  i64 p = 0;
  for (; p + 2 * LANES <= k; p += 2 * LANES) {
    even += AT(x + p) * AT(y + p);
    odd += AT(x + p + LANES) * AT(y + p + LANES);
  }
  if (p + LANES <= k) even += AT(x + p) * AT(y + p), p += LANES;
  even += odd;
  DY_UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++)
    even = ZIP(even, even, 0) + ZIP(even, even, LANES / 2);
  real sum = even[0];
  for (; p < k; p++) sum += x[p] * y[p];
  return sum;
}

void DY_PASTE(dy2st_matmul_, DY_REAL)(const dy_strides *s, i64 m, i64 n, i64 k, const real *a, const real *b, real *c) {
  if (!m || !n || !k) {
    for (i64 i = 0; i < m && n && !s->adds; i++) __builtin_memset(c + i * s->c_row, 0, n * sizeof(real));
    return;
  }
  if (!s->b_packed && !s->adds) {
    if (m == 1 && s->b_column == 1 && n >= LANES) {
      stream_rows(n, k, a, s->a_depth, b, s->b_depth, c);
      return;
    }
    if (n == 1 && s->a_row == 1 && s->c_row == 1 && m >= LANES) {
      stream_rows(m, k, b, s->b_depth, a, s->a_depth, c);
      return;
    }
    if (s->a_depth == 1 && s->b_depth == 1 && MIN(m, n) <= DY_DOT_MAX_WIDTH) {
      for (i64 j = 0; j < n; j++)
        for (i64 i = 0; i < m; i++) c[i * s->c_row + j] = dot(k, a + i * s->a_row, b + j * s->b_column);
      return;
    }
  }
  const int sweeps = !s->b_packed && s->b_column == 1 && m < DY_PACK_MIN_ROWS &&
                     k * s->b_depth * DY_REAL_BYTES > DY_FAR_BYTES;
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
