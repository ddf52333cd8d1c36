/* Reductions and scans by a team: TEAM threads of one block, each STRIDE after the last.
 *
 * Both are powers of two. Every thread of the block must make the same calls, so a thread that has
 * no element brings the identity. The order of combining is fixed, and so results repeat exactly.
 */

#define DY_WARP 32
#define DY_WHOLE_WARP 0xffffffffu

#define DY_COMBINER(name, result) \
  struct name { DY_GENERIC T operator()(T x, T y) const { return result; } };

/* Shared memory with room for one value from each thread. All calls in a kernel take turns in it. */
DY_INLINE void *dy_shares() {
  alignas(16) __shared__ u64 shares[2 * DY_THREADS];
  return shares;
}

/* The `x` of another lane. CUDA shuffles only words. */
DY_GENERIC T dy_shuffle(T x, int lane) {
  u32 words[(sizeof x + 3) / 4] = {};
  memcpy(words, &x, sizeof x);
#pragma unroll
  for (u32 &word : words) word = __shfl_sync(DY_WHOLE_WARP, word, lane);
  memcpy(&x, words, sizeof x);
  return x;
}

/* The team's total, with the same bits in each of its threads. */
template <int STRIDE, int TEAM, class T, class Combine>
DY_INLINE T dy_reduce(T x, Combine combine) {
  const int span = STRIDE * TEAM, apart = STRIDE > DY_WARP ? STRIDE : DY_WARP;
#pragma unroll
  for (int step = STRIDE; step < span && step < DY_WARP; step *= 2) {
    const T other = dy_shuffle(x, threadIdx.x % DY_WARP ^ step);
    x = threadIdx.x & step ? combine(other, x) : combine(x, other);
  }
  if constexpr (span > apart) {
    T *const shares = (T *)dy_shares();
    shares[threadIdx.x] = x;
    __syncthreads(); /* all shares are written */
    const u32 first = threadIdx.x / span * span + threadIdx.x % STRIDE;
    x = shares[first];
#pragma unroll
    for (int other = apart; other < span; other += apart) x = combine(x, shares[first + other]);
    __syncthreads(); /* all shares are read */
  }
  return x;
}

/* What this thread and those before it hold, after `carry`, which then takes in the whole team.
 * The team is one thread, one warp or the block, with a stride of 1. */
template <int TEAM, class T, class Combine>
DY_INLINE T dy_scan(T x, T &carry, Combine combine) {
  if constexpr (TEAM == 1) {
    return carry = combine(carry, x);
  } else {
    const int lane = threadIdx.x % DY_WARP;
#pragma unroll
    for (int step = 1; step < DY_WARP; step *= 2) {
      const T earlier = dy_shuffle(x, lane >= step ? lane - step : lane);
      if (lane >= step) x = combine(earlier, x);
    }
    T before = carry;
    if constexpr (TEAM == DY_WARP) {
      carry = combine(carry, dy_shuffle(x, DY_WARP - 1));
    } else {
      T *const totals = (T *)dy_shares();
      if (lane == DY_WARP - 1) totals[threadIdx.x / DY_WARP] = x;
      __syncthreads(); /* all totals are written */
      for (u32 warp = 0; warp < TEAM / DY_WARP; warp++) {
        if (warp == threadIdx.x / DY_WARP) before = carry;
        carry = combine(carry, totals[warp]);
      }
      __syncthreads(); /* all totals are read */
    }
    return combine(before, x);
  }
}
