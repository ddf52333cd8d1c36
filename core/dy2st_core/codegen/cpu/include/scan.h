/* Running totals along the middle of [rows, n, inner]. Those of floats are kept in float64. */
#include "typed.h"

enum { DY_COLUMNS = 256 }; /* whose totals are carried at once */

typedef __typeof__(_Generic((DY_T)0, f32: (f64)0, c64: (c128)0, default: (DY_T)0)) dy_total;

/* `next` is an expression of `total` and of the position `at`. The first total is x itself. */
#define DY_SCAN(next)                                                                     \
  const i64 step = reverse ? -inner : inner;                                              \
  for (i64 row = low; row < high && n; row++) {                                           \
    const i64 start = (row * n + (reverse ? n - 1 : 0)) * inner;                          \
    if (inner == 1) {                                                                     \
      dy_total total = result[start] = x[start];                                          \
      for (i64 i = 1, at = start + step; i < n; i++, at += step) result[at] = total = next; \
      continue;                                                                           \
    }                                                                                     \
    for (i64 first = start; first < start + inner; first += DY_COLUMNS) {                 \
      const i64 width = dy_least(DY_COLUMNS, start + inner - first);                      \
      dy_total totals[DY_COLUMNS];                                                        \
      for (i64 j = 0; j < width; j++) totals[j] = result[first + j] = x[first + j];       \
      for (i64 i = 1; i < n; i++) {                                                       \
        _Pragma("omp simd") for (i64 j = 0; j < width; j++) {                             \
          const i64 at = first + i * step + j;                                            \
          const dy_total total = totals[j];                                               \
          result[at] = totals[j] = next;                                                  \
        }                                                                                 \
      }                                                                                   \
    }                                                                                     \
  }

DY_ROUTINE(cumsum, DY_T *result, const DY_T *x, i64 n, i64 inner, i64 reverse) {
  DY_SCAN(total + x[at])
}

DY_ROUTINE(cumprod, DY_T *result, const DY_T *x, i64 n, i64 inner, i64 reverse) {
  DY_SCAN(total * x[at])
}

DY_ROUTINE(discounted_sum, DY_T *result, const DY_T *x, const DY_T *factors, i64 n, i64 inner,
           i64 reverse) {
  DY_SCAN(x[at] + total * factors[reverse ? at : at - inner])
}

static __attribute__((noinline)) f64 dy_log_add_exp(f64 x, f64 y) {
  if (x == y) return x + 0.693147180559945309; /* also for infinities, whose difference is NaN */
  return (x > y ? x : y) + __builtin_log1p(__builtin_exp(-__builtin_fabs(x - y)));
}

DY_ROUTINE(logcumsumexp, DY_T *result, const DY_T *x, i64 n, i64 inner, i64 reverse) {
  DY_SCAN(dy_log_add_exp(total, x[at]))
}

/* Where the extreme so far last occurred, or the last NaN. */
DY_ROUTINE(running_best, i64 *result, const DY_T *x, i64 n, i64 inner, i64 largest) {
  for (i64 row = low; row < high; row++)
    for (i64 i = 0; i < n; i++)
      for (i64 j = 0; j < inner; j++) {
        const i64 start = row * n * inner + j, at = start + i * inner;
        const i64 place = i ? result[at - inner] : 0;
        const DY_T best = x[start + place * inner], met = x[at];
        /* It is built for complex types too, which never come here. */
        const int reaches = largest ? __real__ met >= __real__ best : __real__ met <= __real__ best;
        result[at] = dy_differ(met, met) || reaches ? i : place;
      }
}
