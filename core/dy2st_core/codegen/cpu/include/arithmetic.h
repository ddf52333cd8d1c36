/* The scalar functions that read the same in C and in CUDA C. The types and DY_INLINE come first. */

/* A float as an integer of so many bits. NaN and what does not fit give the least one. */
#define DY_LIMIT(bits) ((f32)(1ull << (bits - 1)))
#define DY_TRUNCATE(bits, x) ((i##bits)(dy_abs(x) < DY_LIMIT(bits) ? (x) : -DY_LIMIT(bits)))

DY_INLINE u64 dy_pow_u64(u64 x, u64 y) {
  u64 power = 1;
  for (; y; y >>= 1, x *= x) power *= y & 1 ? x : 1;
  return power;
}

DY_INLINE i64 dy_pow_i64(i64 x, i64 y) {
  return y >= 0 || x == 1 || x == -1 ? (i64)dy_pow_u64(x, y < 0 ? -y : y) : 0;
}

/* Quotients round down, and remainders have the divisor's sign. Integers over zero give zero. */
DY_INLINE u64 dy_floor_divide_u64(u64 x, u64 y) { return y ? x / y : 0; }
DY_INLINE u64 dy_remainder_u64(u64 x, u64 y) { return y ? x % y : 0; }

DY_INLINE i64 dy_floor_divide_i64(i64 x, i64 y) {
  if (y == 0 || y == -1) return x * y; /* the least integer over -1 would trap */
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

DY_INLINE i64 dy_remainder_i64(i64 x, i64 y) {
  i64 rest = y == 0 || y == -1 ? 0 : x % y;
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

#define DY_DEFINE_DIVISION(T, fmod, floor, copysign)                      \
  DY_INLINE T dy_remainder_##T(T x, T y) {                                \
    T rest = fmod(x, y);                                                  \
    if (rest == 0) return copysign(0, y);                                 \
    return (rest < 0) != (y < 0) ? rest + y : rest;                       \
  }                                                                       \
  DY_INLINE T dy_floor_divide_##T(T x, T y) {                             \
    if (y == 0) return x / y;                                             \
    T rest = fmod(x, y);                                                  \
    T quotient = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));   \
    if (quotient == 0) return copysign(0, x / y);                         \
    return floor(quotient) + (quotient - floor(quotient) > (T)0.5);       \
  }

DY_INLINE i64 dy_random_bits(u64 key, u64 index) {
  u64 z = key + (index + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ z >> 27) * 0x94D049BB133111EBull;
  return (i64)(z ^ z >> 31);
}
