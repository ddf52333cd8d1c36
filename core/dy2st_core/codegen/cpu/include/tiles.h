/* Register tiles of up to DY_TILE_ROWS rows by DY_TILE_VECTORS vectors, each size compiled apart.
 *
 * A tile reads b from a *panel*: as many columns as the tile is wide, with contiguous rows.
 */
#pragma once
#include "vectors.h"

#define DY_TILE_ROWS 6
#define DY_THIN_TILE_ROWS 8 /* for one vector: it takes eight sums to hide the latency of an add */
#if DY_VECTOR_BYTES == 64 || defined(__aarch64__) /* 32 registers */
#define DY_TILE_VECTORS 4
#else
#define DY_TILE_VECTORS 2
#endif
#define DY_PREFETCH_MIN_DEPTH 64 /* from here a tile asks for its part of c before it starts */
#define PANEL (DY_TILE_VECTORS * LANES)

typedef struct {
  i64 depth, a_row, a_depth, b_depth, c_row;
  i64 last;       /* column of the last vector, which overlaps its neighbour at a ragged edge */
  i64 accumulate; /* add to c */
  const char *ahead; /* the tiles of one panel fetch the next between them, if there is one */
  i64 ahead_bytes;   /* of it, for each step of a tile */
} tile_shape;

DY_INLINE void tile(int rows, int vectors, const tile_shape *s, const real *a, const real *b, real *c, const char *ahead) {
  const i64 a_row = s->a_row, a_depth = s->a_depth, b_depth = s->b_depth, c_row = s->c_row;
  const i64 last = s->last;
#define COLUMN(v) ((v) == vectors - 1 ? last : (v) * LANES)
#define EACH DY_UNROLL for (int r = 0; r < rows; r++) DY_UNROLL for (int v = 0; v < vectors; v++)
  vector sum[DY_THIN_TILE_ROWS][DY_TILE_VECTORS], from_b[DY_TILE_VECTORS];
  EACH sum[r][v] = (vector){0};
  i64 remaining = s->depth;
  real *to = c;
  /* Through one pointer that the compiler cannot follow. It would keep one for each vector, on the stack. */
#define EACH_ROW to = c; DY_UNROLL for (int r = 0; r < rows; r++, to += c_row) if (({ __asm__("" : "+r"(to)); 1; }))
#define EACH_VECTOR DY_UNROLL for (int v = 0; v < vectors; v++)
  if (remaining >= DY_PREFETCH_MIN_DEPTH) {
    EACH_ROW EACH_VECTOR __builtin_prefetch(to + COLUMN(v), 1);
  }
#if DY_TILE_VECTORS == 2 /* a step is so short that its bookkeeping would cost a tenth */
  for (i64 at = 0; vectors == 2 && ahead && at < remaining * s->ahead_bytes; at += DY_CACHE_LINE)
    __builtin_prefetch(ahead + at, 0, 2);
#pragma GCC unroll 2
#endif
  do {
    if (vectors == 4) __builtin_prefetch(ahead, 0, 2), ahead += s->ahead_bytes;
    DY_UNROLL for (int v = 0; v < vectors; v++) from_b[v] = AT(b + COLUMN(v));
    EACH sum[r][v] += a[r * a_row] * from_b[v];
    a += a_depth, b += b_depth;
  } while (--remaining);
  if (s->accumulate) {
    EACH_ROW EACH_VECTOR sum[r][v] += AT(to + COLUMN(v));
  }
  EACH_ROW EACH_VECTOR AT(to + COLUMN(v)) = sum[r][v];
}

/* `count` tiles, one below another. */
typedef void tile_function(const tile_shape *s, i64 count, const real *a, const real *b, real *c);

#define DEFINE_TILE(R, V)                                                                             \
  static void tile_##R##_##V(const tile_shape *s, i64 count, const real *a, const real *b, real *c) { \
    const tile_shape own = *s;                                                                        \
    for (const char *ahead = own.ahead; count--; a += R * own.a_row, c += R * own.c_row) {            \
      tile(R, V, &own, a, b, c, ahead);                                                               \
      if (ahead) ahead += own.depth * own.ahead_bytes;                                                \
    }                                                                                                 \
  }
#define NAME_TILE(R, V) [V - 1][R - 1] = tile_##R##_##V,
#define ALL_ROWS(F, V) F(1, V) F(2, V) F(3, V) F(4, V) F(5, V) F(6, V)
#if DY_TILE_VECTORS == 4
#define ALL_TILES(F) F(7, 1) F(8, 1) ALL_ROWS(F, 1) ALL_ROWS(F, 2) ALL_ROWS(F, 3) ALL_ROWS(F, 4)
#else
#define ALL_TILES(F) F(7, 1) F(8, 1) ALL_ROWS(F, 1) ALL_ROWS(F, 2)
#endif
ALL_TILES(DEFINE_TILE)
static tile_function *const tiles[][DY_THIN_TILE_ROWS] = {ALL_TILES(NAME_TILE)};

/* What each step must ask for, so that the tiles of `rows` rows fetch a whole panel. */
DY_INLINE i64 share_of_panel(i64 rows) {
  return PANEL * DY_T_BYTES * DY_TILE_ROWS / (rows + DY_TILE_ROWS - 1) + 1;
}

/* Multiply `rows` rows of a by one panel of `width` columns. */
static void multiply_panel(tile_shape *s, i64 rows, i64 width, const real *a, const real *b, real *c) {
  tile_function *const *by_rows = tiles[(width - 1) / LANES];
  const i64 most = width > LANES ? DY_TILE_ROWS : DY_THIN_TILE_ROWS;
  while (rows) {
    /* Two middling tiles hide the latency of an add better than a full one and a thin one. */
    i64 height = rows <= most ? rows : rows < 2 * most ? (rows + 1) / 2 : most;
    i64 count = 1;
    if (width >= LANES) {
      const i64 full = width > LANES ? rows / DY_TILE_ROWS : rows / DY_THIN_TILE_ROWS;
      count = height == most ? MAX(1, full - (rows > full * most)) : rows == 2 * height ? 2 : 1;
      by_rows[height - 1](s, count, a, b, c);
    } else { /* The panel is padded to a vector, but c is not. */
      real padded[DY_THIN_TILE_ROWS][LANES];
      tile_shape narrow = {s->depth, s->a_row, s->a_depth, s->b_depth, LANES, .last = 0};
      by_rows[height - 1](&narrow, 1, a, b, padded[0]);
      for (i64 r = 0; r < height; r++)
        for (i64 j = 0; j < width; j++)
          c[r * s->c_row + j] = padded[r][j] + (s->accumulate ? c[r * s->c_row + j] : 0);
    }
    if (s->ahead) s->ahead += count * s->depth * s->ahead_bytes;
    height *= count;
    rows -= height, a += height * s->a_row, c += height * s->c_row;
  }
}
