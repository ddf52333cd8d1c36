/* What the primitives' C expressions call, in CUDA C. NVRTC has no system headers. */

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef bool _Bool;

#define DY_INLINE __device__ __forceinline__
#define DY_GENERIC template <class T> DY_INLINE
#define DY_INFINITY __int_as_float(0x7f800000)
#define DY_NAN __int_as_float(0x7fc00000)

#define dy_bits __float_as_int
#define dy_from_bits __int_as_float

#include "arithmetic.h"
#include "half.h"

#define DY_LIBRARY(ours, theirs)                         \
  DY_INLINE f32 dy_##ours(f32 x) { return theirs##f(x); } \
  DY_INLINE f64 dy_##ours(f64 x) { return theirs(x); }
DY_LIBRARY(exp, exp) DY_LIBRARY(expm1, expm1) DY_LIBRARY(log, log) DY_LIBRARY(log1p, log1p)
DY_LIBRARY(sin, sin) DY_LIBRARY(cos, cos) DY_LIBRARY(tan, tan) DY_LIBRARY(sqrt, sqrt)
DY_LIBRARY(asin, asin) DY_LIBRARY(acos, acos) DY_LIBRARY(atan, atan) DY_LIBRARY(erf, erf)
DY_LIBRARY(sinh, sinh) DY_LIBRARY(cosh, cosh) DY_LIBRARY(tanh, tanh) DY_LIBRARY(abs, fabs)
DY_LIBRARY(floor, floor) DY_LIBRARY(ceil, ceil) DY_LIBRARY(trunc, trunc) DY_LIBRARY(round, rint)

DY_INLINE f32 dy_atan2(f32 y, f32 x) { return atan2f(y, x); }
DY_INLINE f64 dy_atan2(f64 y, f64 x) { return atan2(y, x); }

DY_GENERIC T dy_abs(T x) { return x < 0 ? -x : x; }
DY_GENERIC T dy_sign(T x) { return x != x ? x : (T)(x > 0) - (T)(x < 0); }
DY_GENERIC T dy_maximum(T x, T y) { return x > y || x != x ? x : y; }
DY_GENERIC T dy_minimum(T x, T y) { return x < y || x != x ? x : y; }
DY_GENERIC T dy_bitwise_not(T x) { return ~x; }
DY_INLINE bool dy_bitwise_not(bool x) { return !x; }
DY_GENERIC T dy_shift_left(T x, T y) { return (u64)y >= 8 * sizeof(T) ? 0 : (u64)x << y; }
DY_GENERIC T dy_shift_right(T x, T y) { return (u64)y >= 8 * sizeof(T) ? -(x < 0) : x >> y; }

#define dy_copysignf(x, y) copysignf((f32)(x), y)
#define dy_copysign(x, y) copysign((f64)(x), y)
#define dy_pow_f32 powf
#define dy_pow_f64 pow
DY_DEFINE_DIVISION(f32, fmodf, floorf, dy_copysignf)
DY_DEFINE_DIVISION(f64, fmod, floor, dy_copysign)

#define DY_BY_KIND(name)                                       \
  DY_GENERIC T name(T x, T y) { return name##_i64(x, y); }     \
  DY_INLINE u64 name(u64 x, u64 y) { return name##_u64(x, y); } \
  DY_INLINE f32 name(f32 x, f32 y) { return name##_f32(x, y); } \
  DY_INLINE f64 name(f64 x, f64 y) { return name##_f64(x, y); }
DY_BY_KIND(dy_pow)
DY_BY_KIND(dy_floor_divide)
DY_BY_KIND(dy_remainder)
