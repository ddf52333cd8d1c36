/* Reductions and scans by a team: TEAM threads of one block, each STRIDE after the last.
 *
 * Both are powers of two. Every thread of the block must make the same calls, so a thread that has
 * no element brings the identity. The order of combining is fixed, and so results repeat exactly.
 */

#define DY_WARP 32
#define DY_WHOLE_WARP 0xffffffffu

#define DY_COMBINER(name, result) \
  struct name { DY_GENERIC T operator()(T x, T y) const { return result; } };

/* The team's total, in its first thread. A unary plus widens what is too narrow to shuffle. */
template <int STRIDE, int TEAM, class T, class Combine>
DY_INLINE T dy_reduce(T x, Combine combine) {
  const int span = STRIDE * TEAM;
  for (int step = STRIDE; step < span && step < DY_WARP; step *= 2)
    x = combine(x, (T)__shfl_xor_sync(DY_WHOLE_WARP, +x, step));
  if constexpr (span > DY_WARP) {
    __shared__ T shares[DY_THREADS];
    shares[threadIdx.x] = x;
    __syncthreads(); /* all shares are written */
    if (threadIdx.x % span < STRIDE)
      for (int other = DY_WARP; other < span; other += DY_WARP)
        x = combine(x, shares[threadIdx.x + other]);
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
    for (int step = 1; step < DY_WARP; step *= 2) {
      T earlier = (T)__shfl_up_sync(DY_WHOLE_WARP, +x, step);
      if (lane >= step) x = combine(earlier, x);
    }
    T before = carry;
    if constexpr (TEAM == DY_WARP) {
      carry = combine(carry, (T)__shfl_sync(DY_WHOLE_WARP, +x, DY_WARP - 1));
    } else {
      __shared__ T totals[TEAM / DY_WARP];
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
