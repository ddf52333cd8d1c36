/* Binary search, and finding what is true. */
#include "keys.h"

/* Each sorted table of n elements serves `each` of the values in turn. */
template <class T, bool RIGHT>
DY_INLINE void dy_searchsorted(i64 *result, const T *tables, const T *values, i64 count, i64 n, i64 each) {
  for (i64 at = blockIdx.x * DY_THREADS + threadIdx.x; at < count; at += gridDim.x * DY_THREADS) {
    const T *const table = tables + at / each * n;
    const dy_key<T> key = dy_key_of(values[at]);
    result[at] = dy_count_ahead(n, [&](i64 i) {
      return RIGHT ? dy_key_of(table[i]) <= key : dy_key_of(table[i]) < key;
    });
  }
}

/* How many elements of each part are not zero. */
DY_INLINE void dy_count(i64 *counts, const u8 *x, i64 n, i64 parts) {
  const i64 length = (n + parts - 1) / parts;
  for (i64 part = blockIdx.x; part < parts; part += gridDim.x) {
    const i64 stop = dy_minimum(n, (part + 1) * length);
    i64 count = 0;
#pragma unroll 4
    for (i64 at = part * length + threadIdx.x; at < stop; at += DY_THREADS) count += x[at] != 0;
    count = dy_reduce<1, DY_THREADS>(count, DY_SUM());
    if (threadIdx.x == 0) counts[part] = count;
  }
}

/* Their positions. */
DY_INLINE void dy_nonzero(i64 *result, const u8 *x, const i64 *counts, i64 n, i64 parts) {
  const i64 length = (n + parts - 1) / parts;
  for (i64 part = blockIdx.x; part < parts; part += gridDim.x) {
    const i64 stop = dy_minimum(n, (part + 1) * length);
    i64 found = 0;
    for (i64 earlier = threadIdx.x; earlier < part; earlier += DY_THREADS) found += counts[earlier];
    found = dy_reduce<1, DY_THREADS>(found, DY_SUM());
    for (i64 first = part * length; first < stop; first += DY_THREADS) {
      const i64 at = first + threadIdx.x;
      const i32 holds = at < stop && x[at];
      i32 count = 0;
      const i32 rank = dy_scan<DY_THREADS>(holds, count, DY_SUM());
      if (holds) result[found + rank - 1] = at;
      found += count;
    }
  }
}
