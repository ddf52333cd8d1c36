/* Attention in linear memory, by an online softmax. ops/attention.py says what it computes.
 *
 * A block of queries meets one block of keys after another, a *strip* of the queries at a time.
 * Scores are held transposed, with queries along the lanes. So softmax needs no sum across lanes,
 * and keys and values are read by the tiles as they lie.
 *
 * Keys that a whole strip cannot see are skipped, unless an infinity or a NaN is about: its product
 * with a weight of zero is NaN in eager mode, and so here.
 */
#include "scalar.h"
#include "tiles.h"

#define DY_QUERY_BLOCK 256 /* lower/attention.py has these three */
#define DY_KEY_BLOCK 128
#define DY_WIDEST_STRIP 64
#define DY_FEW_QUERIES 3 /* up to so many, each takes dot products by itself */
#define DY_COPY_MIN_QUERIES 192 /* from here keys are first copied side by side */
#define HIDDEN (-(real)DY_INFINITY)
#define EACH_LANE _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)

enum { NO_MASK, MASK_OF_BOOLS, MASK_OF_REALS };

typedef struct {
  i64 heads, group, queries, keys, width, value_width, batch, shares, causal, mask, drops;
} problem;

typedef struct { i64 offset, batch, head, member, time, width; } placing;
typedef struct { real *data; i64 stride; } matrix;
typedef struct { i64 first, stop; } range;

/* One head of the queries. */
typedef struct {
  const problem *p;
  i64 batch, head, member;
  const char *mask;
  i64 mask_query, mask_key;
  const i64 *firsts;
  u64 random_key;
  i32 least;
} head;

DY_INLINE i64 offset_of(const head *h, const placing *x) {
  return x->offset + h->batch * x->batch + h->head * x->head + h->member * x->member;
}

DY_INLINE matrix of(const head *h, const real *data, const placing *x) {
  return (matrix){(real *)data + offset_of(h, x), x->time};
}

DY_INLINE real *row(matrix x, i64 index) { return x.data + index * x.stride; }
DY_INLINE matrix from(matrix x, i64 index) { return (matrix){row(x, index), x.stride}; }

static head head_at(const problem *p, i64 index, const char *mask, const placing *m, const i64 *key,
                    const i64 *firsts, const i64 *least) {
  head h = {p, index / p->group / p->heads, index / p->group % p->heads, .member = index % p->group};
  h.mask = mask + offset_of(&h, m) * (p->mask == MASK_OF_REALS ? DY_T_BYTES : 1);
  h.mask_query = m->time, h.mask_key = m->width;
  if (p->drops) h.firsts = firsts + index * p->queries, h.random_key = *key, h.least = *least;
  return h;
}

/* ---- Small matrices ---- */

DY_INLINE real *carve(real **spare, i64 count) {
  real *taken = *spare;
  *spare += padded_width(count);
  return taken;
}

/* Rows of whole vectors, and not so far apart that a column keeps to a few sets of the cache. */
DY_INLINE matrix carve_rows(real **spare, i64 rows, i64 width) {
  const i64 line = DY_CACHE_LINE / DY_T_BYTES, stride = padded_width(width);
  const i64 spread = stride % (4 * line) ? stride : stride + line;
  return (matrix){carve(spare, rows * spread), spread};
}

static matrix copied(matrix to, matrix x, i64 rows, i64 width, real scale) {
  for (i64 i = 0; i < rows; i++) {
    real *target = row(to, i);
    const real *source = row(x, i);
    if (width % LANES) AT(target + width / LANES * LANES) = (vector){0};
    for (i64 j = 0; j < width && width < LANES; j++) target[j] = source[j] * scale;
    for (i64 j = 0; j < width && width >= LANES; j += LANES) {
      __builtin_prefetch(source + 8 * x.stride + j);
      AT(target + within(j, width)) = AT(source + within(j, width)) * scale;
    }
  }
  return to;
}

static void turn(matrix to, matrix x, i64 rows, i64 width) {
  if (rows < LANES || width < LANES) {
    for (i64 i = 0; i < rows; i++)
      for (i64 j = 0; j < width; j++) row(to, j)[i] = row(x, i)[j];
    return;
  }
  for (i64 i = 0; i < rows; i += LANES)
    for (i64 j = 0; j < width; j += LANES)
      transpose(row(x, within(i, rows)) + within(j, width), x.stride,
                row(to, within(j, width)) + within(i, rows), to.stride);
}

/* `count` rows of x as the columns of a strip, whose further lanes are zeros. */
static void turn_in(real *strip, matrix x, i64 count, i64 width) {
  const i64 lanes = padded_width(count);
  for (i64 j = 0; j < width && lanes > count; j++) AT(strip + (j + 1) * lanes - LANES) = (vector){0};
  turn((matrix){strip, lanes}, x, count, width);
}

static void scale_all(real *x, i64 count, real scale) {
  for (i64 i = 0; i < count; i += LANES) AT(x + i) *= scale;
}

static void clear(matrix x, i64 rows, i64 width) {
  for (i64 i = 0; i < rows; i++) __builtin_memset(row(x, i), 0, width * sizeof(real));
}

static int is_finite(matrix x, i64 rows, i64 width) {
  vector zeros = {0};
  real zero = 0;
  for (i64 i = 0; i < rows; i++) {
    vector own = {0};
    for (i64 j = 0; j < width && width >= LANES; j += LANES) own += AT(row(x, i) + within(j, width)) * 0;
    for (i64 j = 0; j < width && width < LANES; j++) zero += row(x, i)[j] * 0;
    zeros += own;
  }
  for (int lane = 0; lane < LANES; lane++) zero += zeros[lane];
  return zero == 0;
}

static int is_finite_outside(matrix x, range inside, i64 rows, i64 width) {
  return is_finite(x, inside.first, width) && is_finite(from(x, inside.stop), rows - inside.stop, width);
}

/* c (+)= a @ b, or with `turned`, the transpose of a. Narrow rows of b are padded to a vector. */
static void multiply(matrix c, int adds, matrix a, int turned, matrix b, i64 m, i64 n, i64 k) {
  if (!k && !adds) clear(c, m, n);
  for (i64 j = 0; j < n && k; j += PANEL) {
    const i64 width = MIN(PANEL, n - j);
    tile_shape s = {k, turned ? 1 : a.stride, turned ? a.stride : 1, b.stride, c.stride, width - LANES, .accumulate = adds};
    multiply_panel(&s, m, width, a.data, b.data + j, c.data + j);
  }
}

/* ---- Masks and weights ---- */

DY_INLINE int is_masked(const head *h, i64 query, i64 key) {
  const i64 at = query * h->mask_query + key * h->mask_key;
  return h->p->mask == MASK_OF_BOOLS ? !h->mask[at] : ((const real *)h->mask)[at] == HIDDEN;
}

/* The keys from the first to the last that any of `count` queries sees. */
static range reach(const head *h, i64 query, i64 count) {
  const i64 keys = h->p->causal ? MIN(h->p->keys, query + count) : h->p->keys;
  if (!h->p->mask) return (range){0, keys};
  range seen = {keys, 0};
  for (i64 i = query; i < query + (h->mask_query ? count : 1); i++) {
    i64 first = 0, stop = keys;
    while (first < seen.first && is_masked(h, i, first)) first++;
    while (stop > MAX(seen.stop, first) && is_masked(h, i, stop - 1)) stop--;
    seen = (range){first, stop > first ? stop : seen.stop};
  }
  return seen.first < seen.stop ? seen : (range){0, 0};
}

DY_INLINE range overlap(range x, i64 first, i64 stop) {
  return (range){MAX(x.first, first), MIN(x.stop, stop)};
}

/* Masks the scores of `keys`, a row each, with `count` queries from `query` on. */
static void hide(const head *h, matrix scores, range keys, i64 query, i64 count) {
  const i64 kind = h->p->mask, step = h->mask_query;
  for (i64 key = keys.first; kind && key < keys.stop; key++) {
    real *s = row(scores, key - keys.first);
    const i64 at = query * step + key * h->mask_key;
    if (kind == MASK_OF_REALS) {
      const real *bias = (const real *)h->mask + at;
      if (!step && *bias == 0) continue;
      for (i64 i = 0; i < count; i++) s[i] = bias[i * step] == HIDDEN ? HIDDEN : s[i] + bias[i * step];
    } else if (step || !h->mask[at]) {
      for (i64 i = 0; i < count; i++) s[i] = h->mask[at + i * step] ? s[i] : HIDDEN;
    }
  }
  for (i64 key = MAX(keys.first, query + 1); h->p->causal && key < keys.stop; key++) {
    real *s = row(scores, key - keys.first);
    const i32 hidden = MIN(key - query, count);
#pragma omp simd
    for (i32 i = 0; i < (i32)scores.stride; i++) s[i] = i < hidden ? HIDDEN : s[i];
  }
}

static void drop(const head *h, matrix x, range keys, i64 query, i64 count) {
  const i64 *firsts = h->firsts + query;
  const u64 random_key = h->random_key;
  const i32 least = h->least;
  for (i64 key = keys.first; key < keys.stop; key++) {
    real *s = row(x, key - keys.first);
#pragma omp simd
    for (i64 i = 0; i < count; i++) {
      const i32 bits = dy_random_bits(random_key, firsts[i] + key) & 0xffffff;
      s[i] = bits >= least ? s[i] : 0;
    }
  }
}

/* exp(x) for x <= 0. What would be subnormal is 0, since those are slow to multiply. */
DY_INLINE real weight(real x) {
  if (DY_T_BYTES > 4) return DY_LIBM(exp)(x);
  const i32 keep = x < -80.0f ? 0 : -1;
  const dy_exponential e = dy_split_exp(dy_from_bits(dy_bits(x) & (x > 0.0f ? 0 : keep)));
  const f32 power = dy_power_of_two(e.exponent);
  return dy_from_bits(dy_bits(DY_FMA(e.fraction, power, power)) & keep);
}

DY_INLINE real shift_for(real peak) { return peak == HIDDEN ? 0 : peak; }
DY_INLINE real inverse_of(real total) { return 1 / (total < 1 ? 1 : total); }

/* Turns scores into weights under the new peaks, and rescales what was summed under the old. */
static void soften(matrix scores, i64 keys, real *peaks, real *totals, matrix sums, i64 width) {
  for (i64 i = 0; i < scores.stride; i += LANES) {
    real peak[LANES], total[LANES], fade[LANES];
    EACH_LANE peak[lane] = peaks[i + lane];
    for (i64 key = 0; key < keys; key++) {
      const real *s = row(scores, key) + i;
      EACH_LANE peak[lane] = s[lane] > peak[lane] ? s[lane] : peak[lane];
    }
    EACH_LANE {
      fade[lane] = weight(peaks[i + lane] - shift_for(peak[lane]));
      peaks[i + lane] = peak[lane];
      peak[lane] = shift_for(peak[lane]), total[lane] = 0;
    }
    for (i64 key = 0; key < keys; key++) {
      real *s = row(scores, key) + i;
      EACH_LANE total[lane] += s[lane] = weight(s[lane] - peak[lane]);
    }
    AT(totals + i) = AT(totals + i) * AT(fade) + AT(total);
    for (i64 j = 0; j < width; j++) AT(row(sums, j) + i) *= AT(fade);
  }
}

/* ---- Forward ---- */

typedef struct { matrix q, k, v, out, peak, inverse; real scale; } tensors;

static void attend_alone(const head *h, const tensors *x, i64 query, real *spare) {
  const problem *p = h->p;
  range keys = reach(h, query, 1);
  if (!is_finite_outside(x->v, keys, p->keys, p->value_width)) keys = (range){0, p->keys};
  const i64 count = keys.stop - keys.first, lanes = padded_width(count);
  const real *q = copied(carve_rows(&spare, 1, p->width), from(x->q, query), 1, p->width, x->scale).data;
  real *s = spare, *out = row(x->out, query), peak = HIDDEN, total = 0;
  dots(count, p->width, q, row(x->k, keys.first), x->k.stride, s, 1);
  hide(h, (matrix){s, 1}, keys, query, 1);
  for (i64 i = count; i < lanes; i++) s[i] = HIDDEN;
  real part[LANES];
  EACH_LANE part[lane] = HIDDEN;
  for (i64 i = 0; i < lanes; i += LANES) EACH_LANE part[lane] = s[i + lane] > part[lane] ? s[i + lane] : part[lane];
  for (int lane = 0; lane < LANES; lane++) peak = MAX(part[lane], peak), part[lane] = 0;
  peak = shift_for(peak);
  for (i64 i = 0; i < lanes; i += LANES) EACH_LANE part[lane] += s[i + lane] = weight(s[i + lane] - peak);
  for (int lane = 0; lane < LANES; lane++) total += part[lane];
  *row(x->peak, query) = peak + total * 0;
  scale_all(s, lanes, *row(x->inverse, query) = inverse_of(total));
  if (p->drops) drop(h, (matrix){s, 1}, keys, query, 1);
  stream_rows(p->value_width, count, s, 1, row(x->v, keys.first), x->v.stride, out, 0);
}

/* The strips of a block: where each starts, and how many queries and lanes it has. */
#define EACH_STRIP                                                                              \
  for (i64 at = 0, count, lanes; count = MIN(strip, queries - at), lanes = padded_width(count), \
           (void)lanes, at < queries; at += strip)

/* Finds the reach of each strip, and of them all. */
static range reaches(const head *h, i64 query, i64 queries, i64 strip, range *each) {
  range all = {h->p->keys, 0};
  EACH_STRIP {
    const range own = each[at / strip] = reach(h, query + at, count);
    if (own.first < own.stop) all = (range){MIN(all.first, own.first), MAX(all.stop, own.stop)};
  }
  return all;
}

static range skip_nothing(const head *h, range *each) {
  for (int i = 0; i < DY_QUERY_BLOCK / LANES; i++) each[i] = (range){0, h->p->keys};
  return each[0];
}

/* The keys that no strip skips. */
static range common(const range *each, i64 queries, i64 strip) {
  range all = each[0];
  EACH_STRIP all = overlap(all, each[at / strip].first, each[at / strip].stop);
  return all.first < all.stop ? all : (range){0, 0};
}

DY_INLINE matrix nearby(matrix room, matrix x, range rows, i64 width, i64 queries) {
  const matrix part = from(x, rows.first);
  return queries < DY_COPY_MIN_QUERIES ? part : copied(room, part, rows.stop - rows.first, width, 1);
}

static void attend(const head *h, const tensors *x, i64 query, i64 queries, real *spare) {
  const problem *p = h->p;
  const i64 width = p->width, value_width = p->value_width, strip = PANEL;
  real *q = carve(&spare, width * DY_QUERY_BLOCK), *sums = carve(&spare, value_width * DY_QUERY_BLOCK);
  real *peaks = carve(&spare, DY_QUERY_BLOCK), *totals = carve(&spare, DY_QUERY_BLOCK);
  real *scores = carve(&spare, DY_KEY_BLOCK * strip);
  const matrix k_room = carve_rows(&spare, DY_KEY_BLOCK, width), v_room = carve_rows(&spare, DY_KEY_BLOCK, value_width);
  range seen[DY_QUERY_BLOCK / LANES], all = reaches(h, query, queries, strip, seen);
  if (!is_finite_outside(x->v, common(seen, queries, strip), p->keys, value_width)) all = skip_nothing(h, seen);
  EACH_STRIP {
    turn_in(q + at * width, from(x->q, query + at), count, width);
    scale_all(q + at * width, width * lanes, x->scale);
    __builtin_memset(sums + at * value_width, 0, value_width * lanes * sizeof(real));
    for (i64 i = at; i < at + lanes; i++) peaks[i] = HIDDEN, totals[i] = 0;
  }
  for (i64 start = all.first; start < all.stop; start += DY_KEY_BLOCK) {
    const range block = overlap(all, start, start + DY_KEY_BLOCK);
    const matrix k = nearby(k_room, x->k, block, width, queries), v = nearby(v_room, x->v, block, value_width, queries);
    EACH_STRIP {
      const range keys = overlap(seen[at / strip], block.first, block.stop);
      const i64 n = keys.stop - keys.first;
      if (n <= 0) continue;
      const matrix s = {scores, lanes}, out = {sums + at * value_width, lanes};
      multiply(s, 0, from(k, keys.first - start), 0, (matrix){q + at * width, lanes}, n, lanes, width);
      hide(h, s, keys, query + at, count);
      soften(s, n, peaks + at, totals + at, out, keys.first > seen[at / strip].first ? value_width : 0);
      if (p->drops) drop(h, s, keys, query + at, count);
      multiply(out, 1, from(v, keys.first - start), 1, s, value_width, lanes, n);
    }
  }
  EACH_STRIP {
    const matrix out = {sums + at * value_width, lanes};
    for (i64 i = at; i < at + lanes; i++) totals[i] = inverse_of(totals[i]);
    for (i64 j = 0; j < value_width; j++)
      for (i64 i = 0; i < lanes; i += LANES) AT(row(out, j) + i) *= AT(totals + at + i);
    turn(from(x->out, query + at), out, value_width, count);
  }
  for (i64 i = 0; i < queries; i++) *row(x->peak, query + i) = shift_for(peaks[i]) + totals[i] * 0, *row(x->inverse, query + i) = totals[i];
}

/* A row is a block of one head's queries. Early and late blocks alternate, to even out a causal mask. */
DY_ROUTINE(attention, real *out, real *peak, real *inverse, const real *q, const real *k, const real *v,
           const char *mask, const real *scale, const i64 *key, const i64 *firsts, const i64 *least,
           real *spare, const problem *p, const placing *at) {
  const i64 blocks = (p->queries + DY_QUERY_BLOCK - 1) / DY_QUERY_BLOCK;
  for (i64 index = low; index < high; index++) {
    const head h = head_at(p, index / blocks, mask, at + 6, key, firsts, least);
    const tensors x = {of(&h, q, at + 3), of(&h, k, at + 4), of(&h, v, at + 5),
                       of(&h, out, at), of(&h, peak, at + 1), of(&h, inverse, at + 2), *scale};
    const i64 turn = index % blocks, query = (turn % 2 ? blocks - 1 - turn / 2 : turn / 2) * DY_QUERY_BLOCK;
    const i64 queries = MIN(DY_QUERY_BLOCK, p->queries - query);
    if (queries > DY_FEW_QUERIES || p->value_width < LANES) attend(&h, &x, query, queries, spare);
    else for (i64 i = 0; i < queries; i++) attend_alone(&h, &x, query + i, spare);
  }
}

/* ---- Backward ---- */

typedef struct { matrix out, q, k, v; } gradients;

/* From the scores and the gradient of the weights, to the weights and the gradient of the scores. */
static void unsoften(matrix scores, matrix grad, i64 keys, const real *peaks, const real *inverses, const real *means) {
  for (i64 i = 0; i < scores.stride; i += LANES)
    for (i64 key = 0; key < keys; key++) {
      real *s = row(scores, key) + i, *g = row(grad, key) + i;
      EACH_LANE {
        const real score = s[lane], w = weight(score - peaks[i + lane]) * inverses[i + lane];
        const real slope = w * (g[lane] - means[i + lane]);
        s[lane] = w, g[lane] = score == HIDDEN ? 0 : slope;
      }
    }
}

static void pull_back(const head *h, const tensors *x, const gradients *d, i64 query, i64 queries,
                      int keys_are_finite, real *spare) {
  const problem *p = h->p;
  const i64 width = p->width, value_width = p->value_width;
  /* A wide strip makes deeper products, and a narrow one skips more. */
  const i64 strip = p->causal && p->queries <= DY_QUERY_BLOCK ? MAX(PANEL, 32) : DY_WIDEST_STRIP;
  real *q = carve(&spare, width * DY_QUERY_BLOCK), *dq = carve(&spare, width * DY_QUERY_BLOCK);
  real *grad = carve(&spare, value_width * DY_QUERY_BLOCK), *means = carve(&spare, DY_QUERY_BLOCK);
  real *peaks = carve(&spare, DY_QUERY_BLOCK), *inverses = carve(&spare, DY_QUERY_BLOCK);
  real *scores = carve(&spare, DY_KEY_BLOCK * strip), *slopes = carve(&spare, DY_KEY_BLOCK * strip);
  const matrix k_room = carve_rows(&spare, DY_KEY_BLOCK, width), v_room = carve_rows(&spare, DY_KEY_BLOCK, value_width);
  const matrix q_rows = copied(carve_rows(&spare, queries, width), from(x->q, query), queries, width, x->scale);
  const matrix grad_rows = copied(carve_rows(&spare, queries, value_width), from(d->out, query), queries, value_width, 1);
  for (i64 i = 0; i < padded_width(queries); i++) {
    peaks[i] = i < queries ? *row(x->peak, query + i) : 0;
    inverses[i] = i < queries ? *row(x->inverse, query + i) : 0;
    means[i] = i < queries ? dot(value_width, row(grad_rows, i), row(x->out, query + i)) : 0;
  }
  range seen[DY_QUERY_BLOCK / LANES], all = reaches(h, query, queries, strip, seen);
  const int skips = p->causal || p->mask;
  if (skips && !(keys_are_finite && is_finite(q_rows, queries, width) && is_finite((matrix){means, 0}, 1, queries)))
    all = skip_nothing(h, seen);
  EACH_STRIP {
    turn_in(q + at * width, from(q_rows, at), count, width);
    turn_in(grad + at * value_width, from(grad_rows, at), count, value_width);
    __builtin_memset(dq + at * width, 0, width * lanes * sizeof(real));
  }
  for (i64 start = all.first; start < all.stop; start += DY_KEY_BLOCK) {
    const range block = overlap(all, start, start + DY_KEY_BLOCK);
    const matrix k = nearby(k_room, x->k, block, width, queries), v = nearby(v_room, x->v, block, value_width, queries);
    EACH_STRIP {
      const range keys = overlap(seen[at / strip], block.first, block.stop);
      const i64 n = keys.stop - keys.first;
      if (n <= 0) continue;
      const matrix s = {scores, lanes}, g = {slopes, lanes}, own_k = from(k, keys.first - start);
      multiply(s, 0, own_k, 0, (matrix){q + at * width, lanes}, n, lanes, width);
      multiply(g, 0, from(v, keys.first - start), 0, (matrix){grad + at * value_width, lanes}, n, lanes, value_width);
      hide(h, s, keys, query + at, count);
      if (p->drops) drop(h, g, keys, query + at, count);
      unsoften(s, g, n, peaks + at, inverses + at, means + at);
      if (p->drops) drop(h, s, keys, query + at, count);
      multiply(from(d->v, keys.first), 1, s, 0, from(grad_rows, at), n, value_width, count);
      multiply(from(d->k, keys.first), 1, g, 0, from(q_rows, at), n, width, count);
      multiply((matrix){dq + at * width, lanes}, 1, own_k, 1, g, width, lanes, n);
    }
  }
  EACH_STRIP {
    scale_all(dq + at * width, width * lanes, x->scale);
    turn(from(d->q, query + at), (matrix){dq + at * width, lanes}, width, count);
  }
}

/* A row is one share of the query blocks that a key head serves. Each share has its own dk and dv. */
DY_ROUTINE(attention_grad, real *dq, real *dk, real *dv, const real *q, const real *k, const real *v,
           const real *grad, const real *out, const real *peak, const real *inverse, const char *mask,
           const real *scale, const i64 *key, const i64 *firsts, const i64 *least, real *spare,
           const problem *p, const placing *at) {
  const i64 blocks = (p->queries + DY_QUERY_BLOCK - 1) / DY_QUERY_BLOCK, rows = p->batch * p->heads * p->keys;
  for (i64 index = low; index < high; index++) {
    const i64 share = index % p->shares, key_head = index / p->shares;
    head h = {p, key_head / p->heads, .head = key_head % p->heads};
    gradients d = {.k = of(&h, dk + share * rows * p->width, at + 1), .v = of(&h, dv + share * rows * p->value_width, at + 2)};
    clear(d.k, p->keys, p->width), clear(d.v, p->keys, p->value_width);
    const int keys_are_finite = (p->causal || p->mask) && is_finite(of(&h, k, at + 4), p->keys, p->width);
    for (i64 block = share; block < p->group * blocks; block += p->shares) {
      h = head_at(p, key_head * p->group + block / blocks, mask, at + 10, key, firsts, least);
      const tensors x = {of(&h, q, at + 3), of(&h, k, at + 4), of(&h, v, at + 5),
                         of(&h, out, at + 7), of(&h, peak, at + 8), of(&h, inverse, at + 9), *scale};
      const i64 query = block % blocks * DY_QUERY_BLOCK;
      d.out = of(&h, grad, at + 6), d.q = of(&h, dq, at);
      pull_back(&h, &x, &d, query, MIN(DY_QUERY_BLOCK, p->queries - query), keys_are_finite, spare);
    }
  }
}
