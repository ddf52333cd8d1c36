/* A stable merge sort of rows, which gives their order. cuda/sorting.py plans its launches.
 *
 * Each pass moves the keys to the other half of their buffer, and the positions between `order` and
 * `spare`. The first writes to the side from which the last one ends in `order`.
 */
#include "keys.h"

#define DY_SORT_TILE 2048

template <class T, bool DESCENDING> struct dy_by_value {
  typedef T element;
  typedef dy_key<T> key;
  const T *x;
  i64 columns;
  DY_INLINE key key_at(i64 at) const { return DESCENDING ? ~dy_key_of(x[at]) : dy_key_of(x[at]); }
  DY_INLINE bool less(key a, key b) const { return a < b; }
};

/* As in a dictionary. A key is the number of a row of the matrix. */
template <class T, bool> struct dy_by_columns {
  typedef T element;
  typedef i64 key;
  const T *x;
  i64 columns;
  DY_INLINE key key_at(i64 at) const { return at; }
  DY_INLINE bool less(key a, key b) const {
    for (i64 j = 0; j < columns; j++) {
      const dy_key<T> left = dy_key_of(x[a * columns + j]), right = dy_key_of(x[b * columns + j]);
      if (left != right) return left < right;
    }
    return false;
  }
};

/* 1 if an odd number of merges turns runs of this length into one of n. */
DY_INLINE int dy_side_for(i64 run, i64 n) {
  int side = 0;
  for (; run < n; run *= 2) side ^= 1;
  return side;
}

/* Sorts each tile by a bitonic network, in which a tie goes by position. Short rows share a tile.
 * With AMONG, a row of x has `pitch` elements, of which the n `chosen` are sorted.
 * With `keeps`, only so many of each tile are written, side by side. */
template <class By, bool AMONG>
DY_INLINE void dy_sort_tiles(i64 *order, i64 *spare, typename By::key *keys, const typename By::element *x,
                             const void *chosen, i64 rows, i64 n, i64 pitch, i64 columns, i64 keeps) {
  __shared__ typename By::key own_keys[DY_SORT_TILE];
  __shared__ i32 own_places[DY_SORT_TILE]; /* in its piece of the row; -1 for padding */
  const By by = {x, columns};
  int shift = 0;
  while (1 << shift < dy_minimum(n, (i64)DY_SORT_TILE)) shift++;
  const u32 width = 1 << shift, each = DY_SORT_TILE >> shift;
  const i64 pieces = (n + DY_SORT_TILE - 1) / DY_SORT_TILE, count = rows * pieces;
  const i64 kept = n / DY_SORT_TILE * keeps + dy_minimum(n % DY_SORT_TILE, keeps);
  const int side = dy_side_for(DY_SORT_TILE, n);
  const auto place_of = [&](i64 row, i64 at) { return AMONG ? ((const i64 *)chosen)[row * n + at] : at; };
  for (i64 first = (i64)blockIdx.x * each; first < count; first += (i64)gridDim.x * each) {
    const u32 used = dy_minimum((i64)each, count - first) << shift;
    const i64 first_row = first / pieces, piece = first % pieces, start = piece * DY_SORT_TILE;
    for (u32 i = threadIdx.x; i < used; i += DY_THREADS) {
      const i64 row = first_row + (i >> shift), at = start + (i & width - 1);
      own_places[i] = at < n ? i & width - 1 : -1;
      own_keys[i] = at < n ? by.key_at(row * pitch + place_of(row, at)) : 0;
    }
    __syncthreads(); /* the tile is loaded */
    for (u32 size = 2; size <= width; size *= 2)
      for (u32 gap = size / 2; gap; gap /= 2) {
        for (u32 pair = threadIdx.x; pair < used / 2; pair += DY_THREADS) {
          const u32 i = 2 * pair - (pair & gap - 1), j = gap == size / 2 ? i ^ size - 1 : i + gap;
          const auto a = own_keys[i], b = own_keys[j];
          const i32 p = own_places[i], q = own_places[j];
          if (q >= 0 && (q < p ? !by.less(a, b) : by.less(b, a)))
            own_keys[i] = b, own_keys[j] = a, own_places[i] = q, own_places[j] = p;
        }
        __syncthreads(); /* all pairs are in order */
      }
    /* Padding has not moved: it comes last, and each pair puts its lesser first. */
    for (u32 i = threadIdx.x; i < used; i += DY_THREADS) {
      const i64 row = first_row + (i >> shift), rank = i & width - 1, at = row * n + start + rank;
      if (own_places[i] < 0 || (keeps && rank >= keeps)) continue;
      const i64 place = place_of(row, start + own_places[i]);
      if (keeps) {
        order[row * kept + piece * keeps + rank] = place;
      } else {
        (side ? spare : order)[at] = place;
        if (pieces > 1) keys[side * rows * n + at] = own_keys[i];
      }
    }
  }
}

/* Merges pairs of runs. A block finds the stretch of each that makes one tile of the result. */
template <class By>
DY_INLINE void dy_merge_runs(i64 *order, i64 *spare, typename By::key *keys, const typename By::element *x,
                             i64 rows, i64 n, i64 columns, i64 stage) {
  __shared__ typename By::key own[DY_SORT_TILE];
  __shared__ i64 taken[2]; /* from the first run, before this tile and before the next */
  const By by = {x, columns};
  const i64 run = (i64)DY_SORT_TILE << stage, pieces = (n + DY_SORT_TILE - 1) / DY_SORT_TILE;
  const int side = dy_side_for(run, n);
  for (i64 work = blockIdx.x; work < rows * pieces; work += gridDim.x) {
    const i64 start = work % pieces * DY_SORT_TILE, done = start & 2 * run - 1;
    const i64 base = work / pieces * n + start - done, left = n - (start - done);
    const i64 firsts = dy_minimum(run, left), seconds = dy_minimum(run, left - firsts);
    const i32 length = dy_minimum((i64)DY_SORT_TILE, n - start);
    const auto *const from = keys + side * rows * n + base;
    if (threadIdx.x < 2) {
      const i64 rank = done + threadIdx.x * length, least = dy_maximum(rank - seconds, (i64)0);
      taken[threadIdx.x] = least + dy_count_ahead(dy_minimum(rank, firsts) - least, [&](i64 i) {
        return !by.less(from[firsts + rank - 1 - (least + i)], from[least + i]);
      });
    }
    __syncthreads(); /* the stretches are found */
    const i64 a = taken[0], b = firsts + done - a;
    const i32 split = taken[1] - a;
    for (i32 i = threadIdx.x; i < length; i += DY_THREADS) own[i] = from[i < split ? a + i : b + i - split];
    __syncthreads(); /* the stretches are loaded */
    for (i32 i = threadIdx.x; i < length; i += DY_THREADS) {
      const auto key = own[i];
      const i32 rank = i < split
          ? i + dy_count_ahead(length - split, [&](i32 j) { return by.less(own[split + j], key); })
          : i - split + dy_count_ahead(split, [&](i32 j) { return !by.less(key, own[j]); });
      const i64 source = base + (i < split ? a + i : b + i - split), target = base + done + rank;
      keys[!side * rows * n + target] = key;
      (side ? order : spare)[target] = (side ? spare : order)[source];
    }
  }
}

/* A row, read in its order. */
template <class T> struct dy_sorted {
  const T *x;
  const i64 *order;
  DY_INLINE T operator[](i64 rank) const { return x[order[rank]]; }

  /* The rank after the last that ties with this one. Most runs are short, so it gallops. */
  DY_INLINE i64 end_of_run(i64 rank, i64 n) const {
    const T value = (*this)[rank];
    i64 reach = 1;
    while (rank + reach < n && (*this)[rank + reach] == value) rank += reach, reach *= 2;
    const i64 unsure = dy_minimum(reach, n - rank) - 1;
    return rank + 1 + dy_count_ahead(unsure, [&](i64 i) { return (*this)[rank + 1 + i] == value; });
  }
};
