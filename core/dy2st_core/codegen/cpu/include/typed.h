/* For the routines, which are built once for each element type DY_T.
 *
 * Each does the rows [low, high) of contiguous buffers. See `Routine` in loops/steps.py.
 */
#pragma once
#include "base.h"

#define DY_PASTED(name, type) dy2st_##name##_##type
#define DY_NAMED(name, type) DY_PASTED(name, type)
#define DY_ROUTINE(name, ...) void DY_NAMED(name, DY_T)(DY_MAYBE_UNUSED i64 low, DY_MAYBE_UNUSED i64 high, __VA_ARGS__)
#define DY_TYPE_IF(holds, A, B) __typeof__(__builtin_choose_expr(holds, (A)0, (B)0))
#define DY_IS_FLOAT _Generic((DY_T)0, f32: 1, f64: 1, default: 0)

typedef DY_TYPE_IF(sizeof(DY_T) > 4, i64, i32) dy_key;
#define DY_LAST_KEY ((dy_key)(sizeof(dy_key) > 4 ? __INT64_MAX__ : __INT32_MAX__))

DY_INLINE int dy_differ(DY_T x, DY_T y) { return x != y; } /* A NaN does from itself. */

/* An integer that is ordered as x is. NaN is the largest, and -0.0 ties with 0.0. */
DY_INLINE dy_key dy_key_of(DY_T x) {
  if (!DY_IS_FLOAT) return x;
  const dy_key bits = (union { DY_T value; dy_key bits; }){x}.bits, size = bits & DY_LAST_KEY;
  return dy_differ(x, x) ? DY_LAST_KEY : bits < 0 ? -size : size;
}

DY_INLINE i64 dy_least(i64 x, i64 y) { return x < y ? x : y; }
