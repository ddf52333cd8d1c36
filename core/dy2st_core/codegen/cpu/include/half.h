/* bfloat16 and float16, which only store numbers. It reads the same in C and in CUDA C.
 *
 * In a register, such a number is the f32 that equals it. For each type T:
 *   dy_widen_T(bits)  is the number that is stored as `bits`;
 *   dy_round_T(x)     is the nearest number that T has, or the even one of two;
 *   dy_narrow_T(x)    is how such a number is stored.
 * They select by mask, and use no half type of a compiler's, so loops over them vectorise anywhere.
 * The types, DY_INLINE, dy_bits and dy_from_bits come first.
 */

typedef u16 bf16, f16;

#define DY_SIGN_BIT (-0x7fffffff - 1)
#define DY_POWER_BITS(n) ((127 + (n)) << 23) /* of the f32 2^n */

DY_INLINE i32 dy_choose(i32 holds, i32 x, i32 y) { return (x & -holds) | (y & ~-holds); }

DY_INLINE f32 dy_widen_bf16(bf16 bits) { return dy_from_bits((u32)bits << 16); }
DY_INLINE bf16 dy_narrow_bf16(f32 x) { return (u32)dy_bits(x) >> 16; }

DY_INLINE f32 dy_round_bf16(f32 x) {
  const u32 bits = dy_bits(x), nearest = bits + 0x7fff + (bits >> 16 & 1);
  /* The carry could turn a NaN into infinity or zero. */
  return dy_from_bits(dy_choose(x != x, 0x7fc00000, nearest) & 0xffff0000);
}

DY_INLINE f32 dy_widen_f16(f16 bits) {
  const i32 size = (bits & 0x7fff) << 13, normal = size + DY_POWER_BITS(-15);
  const i32 subnormal = dy_bits(dy_from_bits(size + DY_POWER_BITS(-14)) - 6.103515625e-5f);
  const i32 exponent = size >> 23, not_finite = -(exponent == 31) & 0x7f800000;
  return dy_from_bits(dy_choose(exponent == 0, subnormal, normal) | not_finite | (u32)bits >> 15 << 31);
}

DY_INLINE f16 dy_narrow_f16(f32 x) {
  const i32 size = dy_bits(x) & ~DY_SIGN_BIT;
  /* The last place of 0.5 is the least subnormal. */
  const i32 subnormal = dy_bits(dy_from_bits(size) + 0.5f) - DY_POWER_BITS(-1);
  const i32 normal = (size >> 13 & 0x3fff) | (size >> 16 & 0x4000);
  return dy_choose(size < DY_POWER_BITS(-14), subnormal, normal) | (dy_bits(x) >> 16 & 0x8000);
}

DY_INLINE f32 dy_round_f16(f32 x) {
  const i32 size = dy_bits(x) & ~DY_SIGN_BIT, least = DY_POWER_BITS(-14), most = DY_POWER_BITS(16);
  const i32 raised = size < least ? least : size, power = (raised > most ? most : raised) & 0x7f800000;
  /* The last place of `rounder` is the last that float16 keeps, so the sum rounds there. */
  const f32 rounder = dy_from_bits(power + (13 << 23)), nearest = dy_from_bits(size) + rounder - rounder;
  /* 2^16 and more overflow on the way. */
  const f32 bounded = nearest * dy_from_bits(DY_POWER_BITS(112)) * dy_from_bits(DY_POWER_BITS(-112));
  return dy_from_bits(dy_bits(bounded) | (dy_bits(x) & DY_SIGN_BIT));
}
