/* The CPU's widest vectors of DY_T, transposes of them, and products with a single row. */
#pragma once
#include "typed.h"

/* A core reads memory fastest as several long streams. So a product with one row cuts the matrix into
 * so many stretches, and reads a row of each side by side. */
#define DY_STREAM_ROWS 8
#define DY_DOT_ROWS MIN(LANES, DY_STREAM_ROWS)

#define DY_UNROLL _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

typedef DY_T real;
#define LANES (DY_VECTOR_BYTES / DY_T_BYTES)
typedef real vector __attribute__((vector_size(DY_VECTOR_BYTES)));
typedef real unaligned __attribute__((vector_size(DY_VECTOR_BYTES), aligned(1), may_alias));
#define AT(pointer) (*(unaligned *)(pointer))

/* The right operand of a product is `stored` as half floats, if DY_HALF names their type. */
#ifdef DY_HALF
#define DY_STORED DY_HALF
#define DY_WIDEN_AS(T) dy_widen_##T
#define DY_WIDEN(T) DY_WIDEN_AS(T)
#define VALUE(x) DY_WIDEN(DY_HALF)(x)
typedef DY_HALF stored;
#define DY_IS_BF16_bf16 1
#define DY_IS_BF16_AS(T) DY_IS_BF16_##T
#define DY_IS_BF16(T) DY_IS_BF16_AS(T)
typedef u32 words __attribute__((vector_size(DY_VECTOR_BYTES)));
DY_INLINE vector load(const stored *from) {
  words bits; /* Compilers make one widening load of this. */
  DY_UNROLL for (int lane = 0; lane < LANES; lane++) bits[lane] = from[lane];
#if DY_IS_BF16(DY_HALF)
  return (vector)(bits << 16);
#else /* dy_widen_f16, on vectors */
  const words size = (bits & 0x7fff) << 13, is_subnormal = (words)(size >> 23 == 0);
  const words subnormal = (words)((vector)(size + DY_POWER_BITS(-14)) - 6.103515625e-5f);
  const words normal = (size + DY_POWER_BITS(-15)) | ((words)(size >> 23 == 31) & 0x7f800000);
  return (vector)((subnormal & is_subnormal) | (normal & ~is_subnormal) | bits >> 15 << 31);
#endif
}
#else
#define DY_STORED DY_T
#define VALUE(x) (x)
typedef real stored;
DY_INLINE vector load(const stored *from) { return AT(from); }
#endif
#define IS_HALF (sizeof(stored) < sizeof(real))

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
static DY_MAYBE_UNUSED void transpose(const stored *from, i64 from_stride, real *to, i64 to_stride) {
  vector rows[LANES], mixed[LANES];
  DY_UNROLL for (int i = 0; i < LANES; i++) rows[i] = load(from + i * from_stride);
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

/* c (+)= a @ b for one row of a, and a row-major b with n >= LANES. */
static DY_MAYBE_UNUSED void stream_rows(i64 n, i64 k, const real *a, i64 a_depth, const stored *b, i64 b_depth, real *c, int adds) {
  const i64 last = n - LANES;
  vector edge = {0}; /* the last vector overlaps its neighbour, so it adds up outside c */
  for (i64 j = 0; j < last && !adds; j += LANES) AT(c + j) = edge;
  if (adds) edge = AT(c + last);
  const i64 each = k / DY_STREAM_ROWS, apart = each * b_depth;
  for (i64 p = 0; p < each; p++, b += b_depth) {
    real weights[DY_STREAM_ROWS];
    DY_UNROLL for (int r = 0; r < DY_STREAM_ROWS; r++) weights[r] = a[(p + r * each) * a_depth];
    for (i64 j = 0; j < last; j += LANES) {
      vector sum = weights[0] * load(b + j);
      DY_UNROLL for (int r = 1; r < DY_STREAM_ROWS; r++) sum += weights[r] * load(b + r * apart + j);
      AT(c + j) += sum;
    }
    vector sum = weights[0] * load(b + last);
    DY_UNROLL for (int r = 1; r < DY_STREAM_ROWS; r++) sum += weights[r] * load(b + r * apart + last);
    edge += sum;
  }
  b += (DY_STREAM_ROWS - 1) * apart;
  for (i64 p = each * DY_STREAM_ROWS; p < k; p++, b += b_depth) {
    for (i64 j = 0; j < last; j += LANES) AT(c + j) += a[p * a_depth] * load(b + j);
    edge += a[p * a_depth] * load(b + last);
  }
  AT(c + last) = edge;
}

/* Products of x with `count` rows, up to LANES. Their sums across lanes are taken together. */
DY_INLINE vector some_dots(int count, i64 k, const real *x, const stored *rows, i64 stride) {
  vector sums[LANES];
  DY_UNROLL for (int r = 0; r < count; r++) sums[r] = (vector){0};
  i64 p = 0;
  for (; p + LANES <= k; p += LANES)
    DY_UNROLL for (int r = 0; r < count; r++) sums[r] += AT(x + p) * load(rows + r * stride + p);
  DY_UNROLL for (int half = LANES / 2; half; half /= 2)
    DY_UNROLL for (int r = 0; r < half; r++) {
      const vector other = r + half < count ? sums[r + half] : (vector){0};
      if (r < count) sums[r] = ZIP(sums[r], other, 0) + ZIP(sums[r], other, LANES / 2);
    }
  for (; p < k; p++)
    DY_UNROLL for (int r = 0; r < count; r++) sums[0][r] += x[p] * VALUE(rows[r * stride + p]);
  return sums[0];
}

DY_INLINE real dot(i64 k, const real *x, const stored *y) { return some_dots(1, k, x, y, 0)[0]; }

/* c[i * c_stride] = x . rows[i] */
static DY_MAYBE_UNUSED void dots(i64 count, i64 k, const real *x, const stored *rows, i64 stride, real *c, i64 c_stride) {
  const i64 each = count / DY_DOT_ROWS;
  for (i64 i = 0; i < each; i++) {
    const vector sums = some_dots(DY_DOT_ROWS, k, x, rows + i * stride, each * stride);
    DY_UNROLL for (int r = 0; r < DY_DOT_ROWS; r++) c[(i + r * each) * c_stride] = sums[r];
  }
  for (i64 i = each * DY_DOT_ROWS; i < count; i++) c[i * c_stride] = dot(k, x, rows + i * stride);
}
