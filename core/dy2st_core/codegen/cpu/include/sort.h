/* Stable sorting and selection. Elements become integer keys, which are sorted by their digits. */
#include "typed.h"

enum {
  DY_MAX_RANKED = 256 / sizeof(dy_key), /* so few keys are each compared with all the others */
  DY_MAX_CACHED = 1 << 20,              /* more are split first, so that later passes stay in cache */
  DY_BUCKETS = 256,
  DY_MAX_PASSES = 4,
  DY_BLOCK = 32, /* elements that a selection passes over at once; SELECTED_BLOCK in routines.py */
  DY_KEY_LANES = 32 / sizeof(dy_key),
};

typedef DY_TYPE_IF(sizeof(dy_key) > 4, u64, u32) dy_distance;
typedef dy_key dy_keys __attribute__((vector_size(32), aligned(sizeof(dy_key))));

/* Keys, and where in its row each came from. */
typedef struct {
  dy_key *keys;
  i64 *places;
} dy_items;

DY_INLINE dy_items dy_from(dy_items items, i64 start) {
  return (dy_items){items.keys + start, items.places + start};
}

DY_INLINE void dy_move(dy_items to, i64 at, dy_items from, i64 index) {
  to.keys[at] = from.keys[index];
  to.places[at] = from.places[index];
}

/* The same, to one of more streams than a processor follows by itself. */
DY_INLINE void dy_deal(dy_items to, i64 at, dy_items from, i64 index) {
  __builtin_prefetch((char *)(to.keys + at) + DY_CACHE_LINE, 1);
  __builtin_prefetch((char *)(to.places + at) + DY_CACHE_LINE, 1);
  dy_move(to, at, from, index);
}

DY_INLINE void dy_copy(dy_items to, dy_items from, i64 n) {
  __builtin_memcpy(to.keys, from.keys, n * sizeof(dy_key));
  __builtin_memcpy(to.places, from.places, n * sizeof(i64));
}

DY_INLINE u8 dy_digit(dy_key key, dy_key least, int shift) {
  return ((dy_distance)key - (dy_distance)least) >> shift;
}

/* An item's rank is how many go before it. Counting them needs no branch that data decides. */
static void dy_sort_few(dy_items items, i64 n) {
  dy_key keys[DY_MAX_RANKED];
  i64 places[DY_MAX_RANKED];
  dy_keys lanes;
  for (int lane = 0; lane < DY_KEY_LANES; lane++) lanes[lane] = lane;
  const dy_items given = {keys, places};
  *(dy_keys *)(keys + (n - 1) / DY_KEY_LANES * DY_KEY_LANES) = lanes; /* to pad the last vector */
  dy_copy(given, items, n);
  for (i64 start = 0; start < n; start += DY_KEY_LANES) {
    const dy_keys own = *(dy_keys *)(keys + start);
    const i64 stop = dy_least(start + DY_KEY_LANES, n);
    dy_keys ranks = (dy_keys){0} + (dy_key)start; /* A comparison that holds is -1. */
    for (i64 i = 0; i < start; i++) ranks += keys[i] > own;
    for (i64 i = start; i < stop; i++)
      ranks -= (keys[i] < own) | ((keys[i] == own) & ((dy_key)(i - start) < lanes));
    for (i64 i = stop; i < n; i++) ranks -= keys[i] < own;
    for (i64 i = start; i < stop; i++) dy_move(items, ranks[i - start], given, i);
  }
}

/* A pass for each digit, the lowest first. */
static __attribute__((noinline)) void dy_sort_by_passes(dy_items items, dy_items spare, i64 n,
                                                        dy_key least, int bits) {
  u32 counts[DY_MAX_PASSES][DY_BUCKETS] = {0};
  const int passes = (bits + 7) / 8;
  for (i64 i = 0; i < n; i++) {
    const u32 distance = (dy_distance)items.keys[i] - (dy_distance)least;
    counts[0][distance & 255]++;
    if (passes > 1) counts[1][distance >> 8 & 255]++;
    if (passes > 2) counts[2][distance >> 16 & 255]++;
    if (passes > 3) counts[3][distance >> 24]++;
  }
  dy_items from = items, to = spare;
  for (int pass = 0; pass < passes; pass++) {
    u32 *const next = counts[pass];
    for (u32 bucket = 0, start = 0; bucket < DY_BUCKETS; bucket++) {
      const u32 count = next[bucket];
      next[bucket] = start;
      start += count;
    }
    for (i64 i = 0; i < n; i++) dy_deal(to, next[dy_digit(from.keys[i], least, 8 * pass)]++, from, i);
    const dy_items done = to;
    to = from, from = done;
  }
  if (passes % 2) dy_copy(items, spare, n);
}

static void dy_sort(dy_items items, dy_items spare, i64 n);

/* One pass for the highest digit, and then each bucket by itself. */
static __attribute__((noinline)) void dy_sort_by_buckets(dy_items items, dy_items spare, i64 n,
                                                         dy_key least, int bits) {
  const int shift = bits > 8 ? bits - 8 : 0;
  i64 next[DY_BUCKETS + 1] = {0};
  for (i64 i = 0; i < n; i++) next[dy_digit(items.keys[i], least, shift) + 1]++;
  for (int bucket = 1; bucket < DY_BUCKETS; bucket++) next[bucket] += next[bucket - 1];
  for (i64 i = 0; i < n; i++) dy_deal(spare, next[dy_digit(items.keys[i], least, shift)]++, items, i);
  for (i64 bucket = 0, start = 0; bucket < DY_BUCKETS; start = next[bucket++])
    if (next[bucket] - start > 1)
      dy_sort(dy_from(spare, start), dy_from(items, start), next[bucket] - start);
  dy_copy(items, spare, n);
}

/* `spare` has room for n items too. */
static void dy_sort(dy_items items, dy_items spare, i64 n) {
  if (n < 2) return;
  if (n <= DY_MAX_RANKED) return dy_sort_few(items, n);
  const dy_key *const keys = items.keys;
  dy_key least = keys[0], most = keys[0];
  i64 firsts = 0, lasts = 0;
#pragma omp simd reduction(min : least) reduction(max : most)
  for (i64 i = 0; i < n; i++) {
    least = keys[i] < least ? keys[i] : least;
    most = keys[i] > most ? keys[i] : most;
  }
  if (least == most) return;
#pragma omp simd reduction(+ : firsts, lasts)
  for (i64 i = 0; i < n; i++) firsts += keys[i] == least, lasts += keys[i] == most;
  if (firsts + lasts > n / 2) { /* A mask or padding: it would crowd one bucket in every pass. */
    i64 first = 0, middle = firsts, last = n - lasts;
    for (i64 i = 0; i < n; i++) {
      const int is_first = keys[i] == least, is_last = keys[i] == most;
      dy_move(spare, is_first ? first : is_last ? last : middle, items, i);
      first += is_first, last += is_last, middle += !(is_first | is_last);
    }
    dy_sort(dy_from(spare, firsts), items, n - firsts - lasts);
    return dy_copy(items, spare, n);
  }
  const int bits = 64 - __builtin_clzll((dy_distance)most - (dy_distance)least);
  if (n <= DY_MAX_CACHED && bits <= 8 * DY_MAX_PASSES) dy_sort_by_passes(items, spare, n, least, bits);
  else dy_sort_by_buckets(items, spare, n, least, bits);
}

/* Given the best k of the elements before `done`, in order, find the best k of all n.
 *
 * What beats the k-th is collected, until room runs out and all are sorted again. Few blocks hold
 * any such element, and room for 2 * k bounds the cost when all do.
 */
static void dy_select(dy_items items, dy_items spare, i64 room, i64 k, const DY_T *x, i64 done, i64 n,
                      dy_key flip) {
  while (done < n) {
    const dy_key bar = items.keys[k - 1];
    i64 held = k;
    while (done < n && held + DY_BLOCK <= room) {
      const i64 stop = dy_least(done + DY_BLOCK, n);
      dy_key beats = stop - done < DY_BLOCK;
      if (!beats) {
#pragma omp simd reduction(| : beats)
        for (int i = 0; i < DY_BLOCK; i++) beats |= (dy_key_of(x[done + i]) ^ flip) < bar;
      }
      for (; beats && done < stop; done++) {
        const dy_key key = dy_key_of(x[done]) ^ flip;
        items.keys[held] = key, items.places[held] = done;
        held += key < bar;
      }
      done = stop;
    }
    dy_sort(items, spare, held);
  }
}

/* The places of the first k of each row's n elements, in order, and zeros where there are no more.
 *
 * `room` is n, or at least k + DY_BLOCK. `keys` holds twice that. So does `places`, unless k is no
 * less than `room`: then the result serves as one half.
 */
DY_ROUTINE(top_k, i64 *result, const DY_T *x, dy_key *keys, i64 *places, i64 n, i64 k, i64 room,
           i64 descending) {
  const dy_key flip = -descending;
  for (i64 row = low; row < high && k; row++) {
    const DY_T *const given = x + row * n;
    i64 *const found = result + row * k;
    const dy_items items = {keys, k >= room ? found : places + room}, spare = {keys + room, places};
#pragma omp simd
    for (i64 i = 0; i < room; i++) items.keys[i] = dy_key_of(given[i]) ^ flip, items.places[i] = i;
    dy_sort(items, spare, room);
    dy_select(items, spare, room, k, given, room, n, flip);
    if (k < room) __builtin_memcpy(found, items.places, k * sizeof(i64));
    for (i64 i = n; i < k; i++) found[i] = 0;
  }
}

/* The order of n rows of `width` elements, as in a dictionary. `keys` holds 2 * n. */
DY_ROUTINE(lexsort, i64 *result, const DY_T *x, dy_key *keys, i64 *places, i64 n, i64 width) {
  for (i64 i = 0; i < n; i++) result[i] = i;
  for (i64 column = width - 1; column >= 0 && n; column--) {
    for (i64 i = 0; i < n; i++) keys[i] = dy_key_of(x[result[i] * width + column]);
    dy_sort((dy_items){keys, result}, (dy_items){keys + n, places}, n);
  }
}
