/* Binary search, and finding what is true. */
#include "typed.h"

enum { DY_SEARCHES = 16 }; /* side by side, so that their loads overlap */

/* A row here is one value. Each sorted table of n elements serves `each` of them in turn. */
DY_ROUTINE(searchsorted, i64 *result, const DY_T *tables, const DY_T *values, i64 n, i64 each,
           i64 right) {
  while (low < high) {
    const DY_T *const table = tables + low / each * n;
    const i64 count = dy_least(dy_least(DY_SEARCHES, high - low), each - low % each);
    dy_key keys[DY_SEARCHES];
    i64 *const found = result + low;
    for (i64 i = 0; i < count; i++) keys[i] = dy_key_of(values[low + i]), found[i] = 0;
    /* The answer lies between found[i] and found[i] + left, which is at most n. */
    for (i64 left = n; left; left /= 2) {
      const i64 step = left - left / 2;
      for (i64 i = 0; i < count; i++) {
        const dy_key met = dy_key_of(table[found[i] + step - 1]);
        found[i] += step & -(i64)((met < keys[i]) | (right & (met == keys[i])));
      }
    }
    low += count;
  }
}

/* The positions of the first `count` elements that are not zero. Only for bytes. */
DY_ROUTINE(nonzero, i64 *result, const u8 *x, i64 n, i64 count) {
  i64 at = 0, found = 0;
  /* Every position is written, and kept only if it counts: so there must be room for a word's. */
  for (; at + 8 <= n && found < count; at += 8) {
    u64 word;
    __builtin_memcpy(&word, x + at, 8);
    if (!word) continue;
    if (found + 8 <= count)
#pragma GCC unroll 8
      for (int i = 0; i < 8; i++) result[found] = at + i, found += x[at + i] != 0;
    else
      for (int i = 0; i < 8 && found < count; i++) result[found] = at + i, found += x[at + i] != 0;
  }
  for (; at < n && found < count; at++) result[found] = at, found += x[at] != 0;
}
