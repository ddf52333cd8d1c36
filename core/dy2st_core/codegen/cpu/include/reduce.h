/* Reductions keep an array of partial results, one for each lane, and fold it in a fixed order. */
#pragma once
#include "scalar.h"

#define DY_COUNT(lanes) ((int)(sizeof(lanes) / sizeof(lanes[0])))
#define DY_LANES(T, name, count, start) \
  T name[count];                        \
  _Pragma("omp simd") for (int lane = 0; lane < count; lane++) name[lane] = start

/* A long sum moves on to a second array now and then, so that no lane takes many terms in a row. */
#define DY_DRAIN(lanes, totals)                                             \
  _Pragma("omp simd") for (int lane = 0; lane < DY_COUNT(lanes); lane++) { \
    totals[lane] += lanes[lane];                                            \
    lanes[lane] = 0;                                                        \
  }

#define DY_FOLD(lanes, COMBINE)                                                       \
  ({                                                                                  \
    _Pragma("GCC unroll 8") for (int half = DY_COUNT(lanes) / 2; half; half /= 2)     \
      for (int lane = 0; lane < half; lane++)                                         \
        lanes[lane] = COMBINE(lanes[lane], lanes[lane + half]);                       \
    lanes[0];                                                                         \
  })

/* Floats fold four at a time: this runs once for every row of a softmax or a layer norm. */
typedef f32 dy_quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef i32 dy_quad_mask __attribute__((vector_size(16)));

DY_INLINE dy_quad dy_quad_select(dy_quad_mask mask, dy_quad x, dy_quad y) {
  return (dy_quad)(((dy_quad_mask)x & mask) | ((dy_quad_mask)y & ~mask));
}

#define DY_FOLD_F32(lanes, COMBINE)                                            \
  ({                                                                           \
    const dy_quad *quads = (const dy_quad *)lanes;                             \
    dy_quad even = quads[0], odd = quads[1];                                   \
    for (int quad = 2; quad < DY_COUNT(lanes) / 4; quad += 2) {                \
      even = COMBINE##_QUADS(even, quads[quad]);                               \
      odd = COMBINE##_QUADS(odd, quads[quad + 1]);                             \
    }                                                                          \
    even = COMBINE##_QUADS(even, odd);                                         \
    odd = (dy_quad){even[2], even[3], even[0], even[1]};                       \
    even = COMBINE##_QUADS(even, odd);                                         \
    odd = (dy_quad){even[1], even[0], even[3], even[2]};                       \
    COMBINE##_QUADS(even, odd)[0];                                             \
  })
