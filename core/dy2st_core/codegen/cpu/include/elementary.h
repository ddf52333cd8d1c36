/* exp, log, tanh and erf on floats, without branches or calls, so that loops over them vectorise.
 *
 * Each is within 3 ulp, and treats NaN, infinities and subnormals as libm does. The polynomials are
 * minimax fits on the stated intervals.
 */
#pragma once
#include "base.h"

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define DY_FMA(a, b, c) __builtin_fmaf(a, b, c)
#else
#define DY_FMA(a, b, c) ((a) * (b) + (c))
#endif

#define DY_INFINITY __builtin_inff()
#define DY_NAN __builtin_nanf("")
#define DY_LN2_HIGH 0.693359375f /* few bits, so that its product with an exponent is exact */
#define DY_LN2_LOW -2.12194440e-4f

DY_INLINE f32 dy_power_of_two(i32 n) { return dy_from_bits((i32)((u32)(n + 127) << 23)); }

/* exp(x) = 2^exponent * (1 + fraction) */
typedef struct { i32 exponent; f32 fraction; } dy_exponential;

DY_INLINE dy_exponential dy_split_exp(f32 x) {
  const f32 rounder = 12582912.0f; /* adding it leaves the nearest integer in the low bits */
  f32 shifted = DY_FMA(x, 1.44269504f, rounder), n = shifted - rounder;
  f32 r = DY_FMA(n, -DY_LN2_LOW, DY_FMA(n, -DY_LN2_HIGH, x)); /* |r| <= ln 2 / 2 */
  f32 p = DY_FMA(0.00139464787f, r, 0.00836660154f);
  p = DY_FMA(p, r, 0.0416662805f);
  p = DY_FMA(p, r, 0.166665435f);
  p = DY_FMA(p, r, 0.5f);
  return (dy_exponential){dy_bits(shifted) - dy_bits(rounder), DY_FMA(p, r * r, r)};
}

DY_INLINE f32 dy_exp_f32(f32 x) {
  /* Masked logits land here; computing their underflow would be slow on some CPUs. */
  i32 keep = x < -104.0f ? 0 : -1;
  f32 bounded = dy_from_bits(dy_bits(x > 89.0f ? 89.0f : x) & keep);
  dy_exponential e = dy_split_exp(bounded);
  i32 half = e.exponent >> 1; /* two factors reach both the subnormals and infinity */
  f32 y = (1.0f + e.fraction) * dy_power_of_two(half) * dy_power_of_two(e.exponent - half);
  return dy_from_bits(dy_bits(y) & keep);
}

/* All ones where the condition holds. Selecting by mask keeps the compiler from making branches. */
DY_INLINE f32 dy_blend(i32 mask, f32 a, f32 b) {
  return dy_from_bits((dy_bits(a) & mask) | (dy_bits(b) & ~mask));
}

DY_INLINE f32 dy_tanh_f32(f32 x) {
  f32 a = __builtin_fabsf(x);
  dy_exponential e = dy_split_exp(dy_blend(-(a > 10.0f), 20.0f, a + a));
  f32 scale = dy_power_of_two(e.exponent);
  f32 t = DY_FMA(scale, e.fraction, scale - 1.0f); /* expm1(2a), which keeps small a exact */
  return __builtin_copysignf(t / (t + 2.0f), x);
}

DY_INLINE f32 dy_erf_f32(f32 x) {
  f32 a = __builtin_fabsf(x);
  a = dy_blend(-(a > 4.0f), 4.0f, a);
  f32 s = a * a;
  f32 p = DY_FMA(7.8891193e-05f, s, -0.000802084105f); /* erf(a) / a - 1 on [0, 1] */
  p = DY_FMA(p, s, 0.00518953521f);
  p = DY_FMA(p, s, -0.0268544443f);
  p = DY_FMA(p, s, 0.112836003f);
  p = DY_FMA(p, s, -0.37612626f);
  p = DY_FMA(p, s, 0.128379166f);
  f32 q = DY_FMA(0.000133162132f, a, -0.00240181899f); /* log(erfc(a)) on [1, 4] */
  q = DY_FMA(q, a, 0.0195787176f);
  q = DY_FMA(q, a, -0.098264046f);
  q = DY_FMA(q, a, -0.643826544f);
  q = DY_FMA(q, a, -1.1236223f);
  q = DY_FMA(q, a, -0.00120268064f);
  dy_exponential e = dy_split_exp(q);
  f32 far = DY_FMA(-1.0f - e.fraction, dy_power_of_two(e.exponent), 1.0f);
  return __builtin_copysignf(dy_blend(-(a > 1.0f), far, DY_FMA(p, a, a)), x);
}

DY_INLINE f32 dy_log_f32(f32 x) {
  const i32 root_half = 0x3f3504f3;
  i32 subnormal = -(x < 1.17549435e-38f);
  i32 bits = dy_bits(dy_blend(subnormal, x * 8388608.0f, x)) - root_half;
  f32 n = (f32)((bits >> 23) - (subnormal & 23));
  f32 f = dy_from_bits((bits & 0x7fffff) + root_half) - 1.0f; /* 1 + f in [sqrt 0.5, sqrt 2) */
  f32 p = DY_FMA(-0.0782529488f, f, 0.130070254f);
  p = DY_FMA(p, f, -0.132090986f);
  p = DY_FMA(p, f, 0.141631618f);
  p = DY_FMA(p, f, -0.166110829f);
  p = DY_FMA(p, f, 0.200030282f);
  p = DY_FMA(p, f, -0.250015259f);
  p = DY_FMA(p, f, 0.333333075f);
  p = DY_FMA(p, f, -0.499999881f);
  f32 y = DY_FMA(n, DY_LN2_HIGH, f + DY_FMA(p, f * f, n * DY_LN2_LOW));
  y = dy_blend(-(x < DY_INFINITY), y, x);
  y = dy_blend(-(x == 0.0f), -DY_INFINITY, y);
  return dy_blend(-(x < 0.0f), DY_NAN, y);
}

DY_INLINE f32 dy_log1p_f32(f32 x) {
  f32 u = 1.0f + x;
  f32 lost = (x - (u - 1.0f)) / u; /* what rounding 1 + x dropped */
  f32 y = dy_log_f32(u) + dy_blend(-((u > 0.0f) & (u < DY_INFINITY)), lost, 0.0f);
  return dy_blend(-(u == 1.0f), x, y);
}
