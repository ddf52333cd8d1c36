/* Attention in linear memory, by an online softmax. ops/attention.py says what it computes.
 *
 * A block has a tile of the queries, and meets one tile of the keys after another. Backward computes
 * the weights again: once in that way for the queries' gradient, and once the other way round for those
 * of the keys and values, so that no sum needs an atomic. A result that is wider than a block can hold
 * is cut into slices, each of which has its own block.
 *
 * A pair of tiles that is all hidden is skipped, unless an infinity or a NaN is about: its product with
 * a weight of zero is NaN in eager mode, and so here.
 */
#include "tiles.h"

#define DY_DRAWN_BITS 0xffffff

struct dy_problem { i64 batch, heads, group, queries, keys, width, value_width; };
struct dy_placing { i64 offset, batch, head, member, time, width; };

/* R is what it computes in, T how q, k and v are stored, and M how the mask is. */
template <class R, class T, class M, bool CAUSAL, bool MASKED, bool DROPS, bool HALVES>
struct dy_attending {
  typedef dy_tiles<R, HALVES && sizeof(R) == 4> tiles;
  typedef dy_share<R, DY_TILE_COLUMNS> square;
  static constexpr bool BIASED = MASKED && sizeof(M) > 1;

  struct operands {
    const void *q, *k, *v, *mask;
    const R *scale;
    const void *key, *firsts, *least;
    dy_problem p;
    dy_placing at[4];
  };

  /* One head of the queries. */
  const dy_problem p;
  const i64 index, batch, head, member;
  dy_matrix<T> q, k, v;
  const M *const mask;
  const i64 mask_query, mask_key, *const firsts;
  const R scale, late;
  const u64 random_key;
  const i32 least;

  DY_INLINE dy_attending(const operands &x, i64 index)
      : p(x.p), index(index), batch(index / p.group / p.heads), head(index / p.group % p.heads),
        member(index % p.group), q(of((const T *)x.q, x.at[0], p.queries, p.width)),
        k(of((const T *)x.k, x.at[1], p.keys, p.width)), v(of((const T *)x.v, x.at[2], p.keys, p.value_width)),
        mask((const M *)x.mask + offset(x.at[3])), mask_query(x.at[3].time), mask_key(x.at[3].width),
        firsts((const i64 *)x.firsts + index * p.queries), scale(*x.scale), late(late_part(scale)),
        random_key(DROPS ? *(const i64 *)x.key : 0), least(DROPS ? *(const i64 *)x.least : 0) {
    if (!HALVES) q.factor = scale;
  }

  /* The scale goes on the queries, as in eager mode. But half floats must reach a product exact. */
  DY_INLINE static R late_part(R scale) { return HALVES ? scale : 1; }

  DY_INLINE i64 offset(dy_placing x) const { return x.offset + batch * x.batch + head * x.head + member * x.member; }

  template <class U> DY_INLINE dy_matrix<U> of(const U *data, dy_placing x, i64 rows, i64 columns) const {
    return {data + offset(x), x.time, rows, columns};
  }

  DY_INLINE bool exists(i64 query, i64 key) const { return query < p.queries && key < p.keys; }

  DY_INLINE bool sees(i64 query, i64 key) const {
    if (!exists(query, key) || (CAUSAL && key > query)) return false;
    if constexpr (MASKED) return (R)mask[query * mask_query + key * mask_key] != (BIASED ? -DY_INFINITY : 0);
    return true;
  }

  /* For a pair that it sees. */
  DY_INLINE R score(R dot, i64 query, i64 key) const {
    if constexpr (BIASED) return dot * late + (R)mask[query * mask_query + key * mask_key];
    return dot * late;
  }

  DY_INLINE R dropped(R x, i64 query, i64 key) const {
    if (!DROPS || !exists(query, key)) return x;
    return (dy_random_bits(random_key, firsts[query] + key) & DY_DRAWN_BITS) >= least ? x : 0;
  }

  /* A bit for each element of this thread's share. With TURNED, the rows are keys. */
  template <bool TURNED> DY_INLINE u32 seen(i64 row, i64 column) const {
    u32 bits = 0;
    if (CAUSAL && (TURNED ? row >= column + DY_TILE_COLUMNS : column >= row + DY_TILE_ROWS)) return bits;
    DY_EACH(j, e, DY_TILE_COLUMNS) {
      const i64 down = row + dy_row_of(e), along = column + dy_column_of(j, e);
      bits |= (u32)(TURNED ? sees(along, down) : sees(down, along)) << 4 * j + e;
    }
    return bits;
  }

  /* Whether the block may pass over a pair of tiles, whose weights would multiply these factors. */
  template <class... U> DY_INLINE static bool skips(u32 seen, dy_matrix<U>... factors) {
    if (!(MASKED || CAUSAL) || __syncthreads_or(seen != 0)) return false;
    return !__syncthreads_or((spoils(factors) | ...));
  }

  template <class U> DY_INLINE static bool spoils(dy_matrix<U> x) {
    R zero = 0;
    for (i64 column = threadIdx.x % DY_WARP; column < x.columns; column += DY_WARP)
      DY_UNROLLED (u32 turn = 0; turn < DY_TILE_COLUMNS * DY_WARP / DY_THREADS; turn++)
        zero += x.template at<R>(turn * (DY_THREADS / DY_WARP) + threadIdx.x / DY_WARP, column) * 0;
    return zero != 0;
  }

  /* Writes a block's tile, times a factor for each of a thread's two rows. */
  template <int COLUMNS>
  DY_INLINE static void write(dy_matrix<R> to, const dy_share<R, COLUMNS> &c, R upper, R lower) {
    DY_EACH(j, e, COLUMNS) {
      const u32 row = dy_row_of(e), column = dy_column_of(j, e);
      if (row < to.rows && column < to.columns) ((R *)to.data)[row * to.pitch + column] = c.x[j][e] * (e < 2 ? upper : lower);
    }
  }
};

DY_GENERIC T dy_shift_for(T peak) { return peak == -DY_INFINITY ? 0 : peak; }
DY_GENERIC T dy_inverse_of(T total) { return 1 / (total < 1 ? 1 : total); }

/* Which tile, slice and head a block has. Heads vary fastest, so tiles of equal cost run together. */
struct dy_job {
  i64 head, slice, row;
  DY_INLINE static i64 slices(i64 width, int columns) { return dy_maximum((width + columns - 1) / columns, (i64)1); }
  DY_INLINE static i64 count(i64 heads, i64 slices, i64 rows) { return heads * slices * ((rows + DY_TILE_ROWS - 1) / DY_TILE_ROWS); }
  DY_INLINE dy_job(i64 work, i64 heads, i64 slices)
      : head(work % heads), slice(work / heads % slices), row(work / heads / slices * DY_TILE_ROWS) {}
};

/* What every kernel takes after its own buffers, and then after these, where its own lie. */
#define DY_ATTENTION_PARAMS                                                                             \
  const void *q, const void *k, const void *v, const void *mask, const R *scale, const void *random_key, \
      const void *firsts, const void *least, dy_problem p, dy_placing q_at, dy_placing k_at, dy_placing v_at, \
      dy_placing mask_at
#define DY_ATTENTION_OPERANDS {q, k, v, mask, scale, random_key, firsts, least, p, {q_at, k_at, v_at, mask_at}}

template <class H, int COLUMNS, class R>
DY_INLINE void dy_attention(R *out, R *peaks, R *inverses, DY_ATTENTION_PARAMS, dy_placing out_at) {
  __shared__ typename H::tiles tiles;
  const i64 heads = p.batch * p.heads * p.group, slices = dy_job::slices(p.value_width, COLUMNS);
  const i64 count = dy_job::count(heads, slices, p.queries);
  for (i64 work = blockIdx.x; work < count; work += gridDim.x) {
    const dy_job job(count - 1 - work, heads, slices); /* Later queries see more, and so start first. */
    const H h(DY_ATTENTION_OPERANDS, job.head);
    dy_share<R, COLUMNS> sums = {};
    R peak[2] = {-DY_INFINITY, -DY_INFINITY}, total[2] = {};
#pragma unroll 1
    for (i64 key = 0; key < p.keys; key += DY_TILE_COLUMNS) {
      const u32 seen = h.template seen<false>(job.row, key);
      if (H::skips(seen, h.v.from(key, 0))) continue;
      typename H::square s = tiles.dots(h.q.from(job.row, 0), h.k.from(key, 0));
      R highest[2] = {peak[0], peak[1]}, shift[2], fade[2];
      DY_EACH(j, e, DY_TILE_COLUMNS) {
        const bool sees = seen >> 4 * j + e & 1;
        s.x[j][e] = sees ? h.score(s.x[j][e], job.row + dy_row_of(e), key + dy_column_of(j, e)) : -DY_INFINITY;
        highest[e / 2] = dy_maximum(highest[e / 2], s.x[j][e]);
      }
      DY_UNROLLED (int i = 0; i < 2; i++) {
        highest[i] = dy_reduce<1, 4>(highest[i], DY_MAX());
        shift[i] = dy_shift_for(highest[i]), fade[i] = dy_exp(peak[i] - shift[i]);
        peak[i] = highest[i], total[i] *= fade[i];
      }
      R added[2] = {};
      DY_EACH(j, e, DY_TILE_COLUMNS) {
        const R weight = dy_exp(s.x[j][e] - shift[e / 2]);
        added[e / 2] += weight;
        s.x[j][e] = h.dropped(weight, job.row + dy_row_of(e), key + dy_column_of(j, e));
      }
      total[0] += added[0], total[1] += added[1];
      DY_EACH(j, e, COLUMNS) sums.x[j][e] *= fade[e / 2];
      tiles.mix(sums, s, h.v.from(key, job.slice * COLUMNS), p.queries - job.row);
    }
    R inverse[2];
    DY_UNROLLED (int i = 0; i < 2; i++) {
      const i64 query = job.row + dy_row_of(2 * i), at = job.head * p.queries + query;
      total[i] = dy_reduce<1, 4>(total[i], DY_SUM()), inverse[i] = dy_inverse_of(total[i]);
      if (query < p.queries && job.slice == 0 && threadIdx.x % 4 == 0)
        peaks[at] = dy_shift_for(peak[i]) + total[i] * 0, inverses[at] = inverse[i];
    }
    const auto result = h.of(out, out_at, p.queries, p.value_width);
    H::write(result.from(job.row, job.slice * COLUMNS), sums, inverse[0], inverse[1]);
  }
}

/* For a few queries, as in decoding. A block has one, and each of its threads a key. */
template <class H, int COLUMNS, class R>
DY_INLINE void dy_attention_alone(R *out, R *peaks, R *inverses, DY_ATTENTION_PARAMS, dy_placing out_at) {
  __shared__ R weights[DY_THREADS];
  const i64 slices = dy_job::slices(p.value_width, COLUMNS), rows = p.batch * p.heads * p.group * p.queries;
  for (i64 work = blockIdx.x; work < rows * slices; work += gridDim.x) {
    const i64 row = work / slices, query = row % p.queries, column = work % slices * COLUMNS + threadIdx.x % COLUMNS;
    const H h(DY_ATTENTION_OPERANDS, row / p.queries);
    R peak = -DY_INFINITY, total = 0, sum = 0;
    for (i64 first = 0; first < p.keys; first += DY_THREADS) {
      const i64 key = first + threadIdx.x;
      R score = -DY_INFINITY;
      if (h.sees(query, key)) {
        R dot = 0;
#pragma unroll 8
        for (i64 i = 0; i < p.width; i++)
          dot = dy_fma((R)h.q.data[query * h.q.pitch + i] * h.q.factor, (R)h.k.data[key * h.k.pitch + i], dot);
        score = h.score(dot, query, key);
      }
      const R highest = dy_maximum(peak, dy_reduce<1, DY_THREADS>(score, DY_MAX()));
      const R shift = dy_shift_for(highest), fade = dy_exp(peak - shift), weight = dy_exp(score - shift);
      peak = highest, total = total * fade + weight;
      weights[threadIdx.x] = h.dropped(weight, query, key);
      __syncthreads(); /* the weights are known */
      const u32 count = column < p.value_width ? dy_minimum((i64)DY_THREADS, p.keys - first) : 0;
      R added = 0;
#pragma unroll 8
      for (u32 i = threadIdx.x / COLUMNS; i < count; i += DY_THREADS / COLUMNS)
        added = dy_fma(weights[i], (R)h.v.data[(first + i) * h.v.pitch + column], added);
      sum = sum * fade + added;
    }
    total = dy_reduce<1, DY_THREADS>(total, DY_SUM());
    sum = dy_reduce<COLUMNS, DY_THREADS / COLUMNS>(sum, DY_SUM());
    if (threadIdx.x < COLUMNS && column < p.value_width)
      out[h.offset(out_at) + query * out_at.time + column] = sum * dy_inverse_of(total);
    if (column == 0 && threadIdx.x == 0) peaks[row] = dy_shift_for(peak) + total * 0, inverses[row] = dy_inverse_of(total);
  }
}

/* What forward left for each query, and the mean of its weights' gradients. */
template <class R> struct dy_saved {
  const R *peaks, *inverses, *means;

  /* Turns the dots of queries and keys into the weights that were kept, and those of the output's
   * gradient and the values into the scores' gradient. */
  template <bool TURNED, class H>
  DY_INLINE void unsoften(const H &h, u32 seen, i64 row, i64 column, typename H::square &s, typename H::square &g) const {
    DY_EACH(j, e, DY_TILE_COLUMNS) {
      const i64 down = row + dy_row_of(e), along = column + dy_column_of(j, e);
      const i64 query = TURNED ? along : down, key = TURNED ? down : along;
      const i64 at = h.index * h.p.queries + dy_minimum(query, h.p.queries - 1);
      const bool sees = seen >> 4 * j + e & 1;
      const R weight = dy_exp((sees ? h.score(s.x[j][e], query, key) : -DY_INFINITY) - peaks[at]) * inverses[at];
      const bool is_kept = h.dropped(1, query, key);
      g.x[j][e] = sees ? weight * ((is_kept ? g.x[j][e] : 0) - means[at]) : 0;
      s.x[j][e] = is_kept && h.exists(query, key) ? weight : 0;
    }
  }
};

template <class H, int COLUMNS, class R>
DY_INLINE void dy_attention_dq(R *dq, const R *grad, const R *peaks, const R *inverses, const R *means,
                               DY_ATTENTION_PARAMS, dy_placing dq_at, dy_placing grad_at) {
  __shared__ typename H::tiles tiles;
  const i64 heads = p.batch * p.heads * p.group, slices = dy_job::slices(p.width, COLUMNS);
  const i64 count = dy_job::count(heads, slices, p.queries);
  for (i64 work = blockIdx.x; work < count; work += gridDim.x) {
    const dy_job job(count - 1 - work, heads, slices);
    const H h(DY_ATTENTION_OPERANDS, job.head);
    const auto grads = h.of(grad, grad_at, p.queries, p.value_width).from(job.row, 0);
    dy_share<R, COLUMNS> sums = {};
#pragma unroll 1
    for (i64 key = 0; key < p.keys; key += DY_TILE_COLUMNS) {
      const u32 seen = h.template seen<false>(job.row, key);
      if (H::skips(seen, h.k.from(key, 0))) continue;
      typename H::square s = tiles.dots(h.q.from(job.row, 0), h.k.from(key, 0));
      typename H::square g = tiles.dots(grads, h.v.from(key, 0));
      dy_saved<R>{peaks, inverses, means}.template unsoften<false>(h, seen, job.row, key, s, g);
      tiles.mix(sums, g, h.k.from(key, job.slice * COLUMNS), grads.rows);
    }
    H::write(h.of(dq, dq_at, p.queries, p.width).from(job.row, job.slice * COLUMNS), sums, h.scale, h.scale);
  }
}

template <class H, int COLUMNS, class R>
DY_INLINE void dy_attention_dkv(R *dk, R *dv, const R *grad, const R *peaks, const R *inverses, const R *means,
                                DY_ATTENTION_PARAMS, dy_placing dk_at, dy_placing dv_at, dy_placing grad_at) {
  __shared__ typename H::tiles tiles;
  const i64 heads = p.batch * p.heads, slices = dy_job::slices(dy_maximum(p.width, p.value_width), COLUMNS);
  for (i64 work = blockIdx.x; work < dy_job::count(heads, slices, p.keys); work += gridDim.x) {
    const dy_job job(work, heads, slices);
    const i64 column = job.slice * COLUMNS;
    dy_share<R, COLUMNS> of_keys = {}, of_values = {};
#pragma unroll 1
    for (i64 member = 0; member < p.group; member++) {
      const H h(DY_ATTENTION_OPERANDS, job.head * p.group + member);
      const auto grads = h.of(grad, grad_at, p.queries, p.value_width);
      const dy_matrix<R> own_peaks = {peaks + h.index * p.queries, 1, p.queries, 1};
#pragma unroll 1
      for (i64 query = 0; query < p.queries; query += DY_TILE_COLUMNS) {
        const u32 seen = h.template seen<true>(job.row, query);
        if (H::skips(seen, h.q.from(query, 0), grads.from(query, 0), own_peaks.from(query, 0))) continue;
        typename H::square s = tiles.dots(h.k.from(job.row, 0), h.q.from(query, 0));
        typename H::square g = tiles.dots(h.v.from(job.row, 0), grads.from(query, 0));
        dy_saved<R>{peaks, inverses, means}.template unsoften<true>(h, seen, job.row, query, s, g);
        tiles.mix(of_values, s, grads.from(query, column), p.keys - job.row);
        tiles.mix(of_keys, g, h.q.from(query, column), p.keys - job.row);
      }
    }
    const i64 batch = job.head / p.heads, head = job.head % p.heads;
    const dy_matrix<R> keys = {dk + batch * dk_at.batch + head * dk_at.head, dk_at.time, p.keys, p.width};
    const dy_matrix<R> values = {dv + batch * dv_at.batch + head * dv_at.head, dv_at.time, p.keys, p.value_width};
    H::write(keys.from(job.row, column), of_keys, H::late_part(*scale), H::late_part(*scale));
    H::write(values.from(job.row, column), of_values, 1, 1);
  }
}
