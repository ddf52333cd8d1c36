/* What the primitives' C expressions call. Each follows NumPy, for every type that it takes.
 *
 * Operands are plain variables or literals of one type, so macros may repeat them. Conditions are
 * joined with | and &, since a branch would keep a loop from being vectorised.
 */
#pragma once
#include "elementary.h"
#include "arithmetic.h"
#include "library.h"

#define DY_FLOATS(x, for_f32, for_f64) _Generic((x), f32: for_f32, default: for_f64)
#define DY_BUILTIN(name, x) DY_FLOATS(x, __builtin_##name##f(x), __builtin_##name(x))
#define DY_LIBRARY(name, x) DY_FLOATS(x, DY_LIBM(name##f)(x), DY_LIBM(name)(x))
#define DY_OWN(name, x) DY_FLOATS(x, dy_##name##_f32(x), DY_LIBM(name)(x))
#define DY_BY_KIND(name, x, y)                                                          \
  _Generic((x), f32: name##_f32(x, y), f64: name##_f64(x, y), u64: name##_u64(x, y), \
           default: name##_i64(x, y))

#define dy_exp(x) DY_OWN(exp, x)
#define dy_log(x) DY_OWN(log, x)
#define dy_log1p(x) DY_OWN(log1p, x)
#define dy_tanh(x) DY_OWN(tanh, x)
#define dy_erf(x) DY_OWN(erf, x)
#define dy_expm1(x) DY_LIBRARY(expm1, x)
#define dy_sqrt(x) DY_BUILTIN(sqrt, x)
#define dy_sin(x) DY_LIBRARY(sin, x)
#define dy_cos(x) DY_LIBRARY(cos, x)
#define dy_tan(x) DY_LIBRARY(tan, x)
#define dy_asin(x) DY_LIBRARY(asin, x)
#define dy_acos(x) DY_LIBRARY(acos, x)
#define dy_atan(x) DY_LIBRARY(atan, x)
#define dy_sinh(x) DY_LIBRARY(sinh, x)
#define dy_cosh(x) DY_LIBRARY(cosh, x)
#define dy_floor(x) DY_BUILTIN(floor, x)
#define dy_ceil(x) DY_BUILTIN(ceil, x)
#define dy_trunc(x) DY_BUILTIN(trunc, x)
#define dy_round(x) DY_BUILTIN(rint, x)
#define dy_atan2(y, x) DY_FLOATS(x, DY_LIBM(atan2f)(y, x), DY_LIBM(atan2)(y, x))

#define dy_abs(x) \
  _Generic((x), f32: __builtin_fabsf((f32)(x)), f64: __builtin_fabs((f64)(x)), default: (x) < 0 ? -(x) : (x))
#define dy_sign(x) ((x) != (x) ? (x) : (__typeof__(x))((x) > 0) - (__typeof__(x))((x) < 0))
#define dy_maximum(x, y) ((((x) > (y)) | ((x) != (x))) ? (x) : (y))
#define dy_minimum(x, y) ((((x) < (y)) | ((x) != (x))) ? (x) : (y))
#define dy_bitwise_not(x) _Generic((x), _Bool: !(x), default: ~+(x))
#define DY_SHIFTS_OUT(x, y) ((u64)(y) >= 8 * sizeof(x))
#define dy_shift_left(x, y) (DY_SHIFTS_OUT(x, y) ? 0 : (u64)(x) << (y))
#define dy_shift_right(x, y) (DY_SHIFTS_OUT(x, y) ? -((x) < 0) : (x) >> (y))

#define dy_pow(x, y) DY_BY_KIND(dy_pow, x, y)
#define dy_pow_f32 DY_LIBM(powf)
#define dy_pow_f64 DY_LIBM(pow)

#define dy_floor_divide(x, y) DY_BY_KIND(dy_floor_divide, x, y)
#define dy_remainder(x, y) DY_BY_KIND(dy_remainder, x, y)

DY_DEFINE_DIVISION(f32, __builtin_fmodf, __builtin_floorf, __builtin_copysignf)
DY_DEFINE_DIVISION(f64, __builtin_fmod, __builtin_floor, __builtin_copysign)
