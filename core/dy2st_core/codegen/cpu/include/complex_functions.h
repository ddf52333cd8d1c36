/* The primitives on complex numbers, as dy_<primitive>_<type>. It reads the same in C and CUDA C.
 *
 * It is included once for each type DY_C, whose parts are DY_R. The real functions, DY_PAIR, DY_RE,
 * DY_IM and DY_COPYSIGN come first. The formulas select rather than branch, so that loops over them
 * vectorise. The signs of zeros choose the side of a branch cut, as in NumPy. Those of the inverse
 * functions are Kahan's, from "Branch Cuts for Complex Elementary Functions".
 */

#define DY_JOINED(name, type) dy_##name##_##type
#define DY_OF_TYPE(name, type) DY_JOINED(name, type)
#define DY_F(name) DY_OF_TYPE(name, DY_C)
#define DY_PARTS(z, x, y) const DY_R x = DY_RE(z), y = DY_IM(z)

DY_INLINE DY_C DY_F(complex)(DY_R x, DY_R y) { return DY_PAIR(DY_C, x, y); }
#define DY_Z DY_F(complex)

/* ---- Arithmetic ---- */

DY_INLINE DY_R DY_F(real)(DY_C z) { return DY_RE(z); }
DY_INLINE DY_R DY_F(imag)(DY_C z) { return DY_IM(z); }
DY_INLINE DY_C DY_F(conj)(DY_C z) { return DY_Z(DY_RE(z), -DY_IM(z)); }
DY_INLINE DY_C DY_F(negative)(DY_C z) { return DY_Z(-DY_RE(z), -DY_IM(z)); }
DY_INLINE DY_C DY_F(add)(DY_C z, DY_C w) { return z + w; }
DY_INLINE DY_C DY_F(subtract)(DY_C z, DY_C w) { return z - w; }
DY_INLINE _Bool DY_F(equal)(DY_C z, DY_C w) { return (DY_RE(z) == DY_RE(w)) & (DY_IM(z) == DY_IM(w)); }
DY_INLINE _Bool DY_F(not_equal)(DY_C z, DY_C w) { return !DY_F(equal)(z, w); }

DY_INLINE DY_C DY_F(where)(_Bool holds, DY_C z, DY_C w) {
  DY_PARTS(z, a, b); DY_PARTS(w, c, d);
  return DY_Z(holds ? a : c, holds ? b : d);
}

DY_INLINE DY_C DY_F(multiply)(DY_C z, DY_C w) {
  DY_PARTS(z, a, b); DY_PARTS(w, c, d);
  return DY_Z(a * c - b * d, a * d + b * c);
}

/* By Smith's method, which never squares the divisor. */
DY_INLINE DY_C DY_F(divide)(DY_C z, DY_C w) {
  DY_PARTS(z, a, b); DY_PARTS(w, c, d);
  const _Bool is_flat = dy_abs(c) >= dy_abs(d), is_zero = (c == 0) & (d == 0);
  const DY_R large = is_flat ? c : d, small = is_flat ? d : c, ratio = small / large;
  const DY_R scale = 1 / (is_zero ? (DY_R)0 : large + small * ratio);
  const DY_R x = is_flat ? a + b * ratio : a * ratio + b, y = is_flat ? b - a * ratio : b * ratio - a;
  return DY_Z((is_zero ? a : x) * scale, (is_zero ? b : y) * scale);
}

/* |z| is large * sqrt(1 + square), in which nothing overflows. Infinity beats NaN. */
#define DY_SIZES(z)                                                               \
  const DY_R across = dy_abs(DY_RE(z)), up = dy_abs(DY_IM(z));                    \
  const _Bool is_infinite = (across == DY_INFINITY) | (up == DY_INFINITY);        \
  const DY_R large = is_infinite ? (DY_R)DY_INFINITY : across > up ? across : up; \
  const DY_R small = across > up ? up : across, ratio = small / large;            \
  const DY_R square = (is_infinite | (small == 0)) ? (DY_R)0 : ratio * ratio

DY_INLINE DY_R DY_F(abs)(DY_C z) {
  DY_SIZES(z);
  return large * dy_sqrt(1 + square);
}

/* ---- Exponentials and logarithms ---- */

/* x * y, in which an exact zero stays one even if the other factor has overflowed. */
DY_INLINE DY_R DY_F(times)(DY_R x, DY_R y) { return y == 0 ? y * DY_COPYSIGN((DY_R)1, x) : x * y; }

DY_INLINE DY_C DY_F(exp)(DY_C z) {
  DY_PARTS(z, x, y);
  const DY_R part = x > 80 ? x / 2 : x, turn = x == -DY_INFINITY ? (DY_R)0 : y;
  const DY_R first = dy_exp(part), second = x > 80 ? first : (DY_R)1;
  return DY_Z(first * dy_cos(turn) * second, DY_F(times)(second, DY_F(times)(first, dy_sin(turn))));
}

DY_INLINE DY_C DY_F(expm1)(DY_C z) {
  DY_PARTS(z, x, y);
  const DY_R half = y / 2, chord = dy_sin(half);
  return DY_Z(dy_expm1(x) * dy_cos(y) - 2 * chord * chord, dy_exp(x) * dy_sin(y));
}

DY_INLINE DY_C DY_F(log)(DY_C z) {
  DY_PARTS(z, x, y);
  DY_SIZES(z);
  return DY_Z(dy_log(large) + dy_log1p(square) / 2, dy_atan2(y, x));
}

DY_INLINE DY_C DY_F(log1p)(DY_C z) {
  DY_PARTS(z, x, y);
  const DY_R excess = x * (2 + x) + y * y, near = dy_log1p(excess) / 2;
  const DY_C far = DY_F(log)(DY_Z(1 + x, y));
  return DY_Z(dy_abs(excess) < (DY_R)0.5 ? near : DY_RE(far), DY_IM(far));
}

DY_INLINE DY_C DY_F(sqrt)(DY_C z) {
  DY_PARTS(z, x, y);
  /* Scaled by a square, so that the sum neither overflows nor loses a subnormal. */
  const _Bool is_large = (dy_abs(x) > 1) | (dy_abs(y) > 1);
  const DY_R in = is_large ? (DY_R)0.0625 : (DY_R)0x1p48, out = is_large ? (DY_R)4 : (DY_R)0x1p-24;
  const DY_R mean = (dy_abs(x) * in + DY_F(abs)(DY_Z(x * in, y * in))) / 2;
  const DY_R large = dy_sqrt(mean) * out, quotient = dy_abs(y) / (2 * large);
  const DY_R small = large == 0 ? (DY_R)0 : quotient;
  const _Bool is_steep = dy_abs(y) == DY_INFINITY;
  const DY_R across = is_steep ? (DY_R)DY_INFINITY : x < 0 ? small : large;
  return DY_Z(across, DY_COPYSIGN(is_steep ? (DY_R)DY_INFINITY : x < 0 ? large : small, y));
}

/* As NumPy, it multiplies for a small whole exponent, which is exact where that can be. */
DY_INLINE DY_C DY_F(pow)(DY_C z, DY_C w) {
  DY_PARTS(w, c, d);
  if ((c == 0) & (d == 0)) return DY_Z(1, 0);
  if ((DY_RE(z) == 0) & (DY_IM(z) == 0)) return c > 0 ? DY_Z(0, 0) : DY_Z(DY_NAN, DY_NAN);
  if (d != 0 || !(dy_abs(c) < 100) || c != (i32)c) return DY_F(exp)(DY_F(multiply)(w, DY_F(log)(z)));
  u32 n = (u32)dy_abs(c);
  for (; !(n & 1); n >>= 1) z = DY_F(multiply)(z, z);
  DY_C power = z;
  while (n >>= 1) {
    z = DY_F(multiply)(z, z);
    if (n & 1) power = DY_F(multiply)(power, z);
  }
  return c < 0 ? DY_F(divide)(DY_Z(1, 0), power) : power;
}

/* ---- Hyperbolic functions, and the circular ones, which are those of iz ---- */

DY_INLINE DY_C DY_F(left)(DY_C z) { return DY_Z(-DY_IM(z), DY_RE(z)); }
DY_INLINE DY_C DY_F(right)(DY_C z) { return DY_Z(DY_IM(z), -DY_RE(z)); }

DY_INLINE DY_C DY_F(sinh)(DY_C z) {
  DY_PARTS(z, x, y);
  return DY_Z(DY_F(times)(dy_cos(y), dy_sinh(x)), DY_F(times)(dy_cosh(x), dy_sin(y)));
}

DY_INLINE DY_C DY_F(cosh)(DY_C z) {
  DY_PARTS(z, x, y);
  const DY_R odd = dy_sinh(x), turn = dy_sin(y);
  return DY_Z(dy_cosh(x) * dy_cos(y), odd == 0 ? DY_F(times)(turn, odd) : DY_F(times)(odd, turn));
}

DY_INLINE DY_C DY_F(tanh)(DY_C z) {
  DY_PARTS(z, x, y);
  const _Bool is_far = dy_abs(x) > 20; /* where the real part rounds to 1 */
  const DY_R near = is_far ? (DY_R)20 : x, rest = is_far ? 40 - 2 * dy_abs(x) : (DY_R)0;
  const DY_R odd = dy_sinh(near), across = dy_cos(y), divisor = odd * odd + across * across;
  const DY_R first = dy_sqrt(1 + odd * odd) * odd / divisor;
  const DY_R second = dy_sin(y) * across / divisor * dy_exp(rest);
  const _Bool is_level = (y == 0) | (dy_abs(x) == DY_INFINITY);
  return DY_Z(is_far ? DY_COPYSIGN((DY_R)1, x) : first, is_level ? DY_COPYSIGN((DY_R)0, y) : second);
}

DY_INLINE DY_C DY_F(sin)(DY_C z) { return DY_F(right)(DY_F(sinh)(DY_F(left)(z))); }
DY_INLINE DY_C DY_F(cos)(DY_C z) { return DY_F(cosh)(DY_F(left)(z)); }
DY_INLINE DY_C DY_F(tan)(DY_C z) { return DY_F(right)(DY_F(tanh)(DY_F(left)(z))); }

/* ---- Their inverses. Beyond DY_FAR, 1 is nothing beside z * z. ---- */

#define DY_FAR ((DY_R)0x1p30)

/* The imaginary part of asin(z), given sqrt(1 - z) and sqrt(1 + z). */
DY_INLINE DY_R DY_F(height)(DY_C z, DY_C minus, DY_C plus) {
  const DY_R t = dy_abs(DY_RE(minus) * DY_IM(plus) - DY_IM(minus) * DY_RE(plus));
  const DY_R growth = t + t * t / (1 + dy_sqrt(1 + t * t)), near = dy_log1p(growth);
  DY_SIZES(z);
  const DY_R far = dy_log(large) + dy_log1p(square) / 2 + (DY_R)0.693147180559945309;
  return DY_COPYSIGN(large > DY_FAR ? far : near, DY_IM(z));
}

#define DY_ROOTS(z)                                                                   \
  DY_PARTS(z, x, y);                                                                  \
  const DY_C minus = DY_F(sqrt)(DY_Z(1 - x, -y)), plus = DY_F(sqrt)(DY_Z(1 + x, y)); \
  const _Bool is_far = (dy_abs(x) > DY_FAR) | (dy_abs(y) > DY_FAR)

DY_INLINE DY_C DY_F(asin)(DY_C z) {
  DY_ROOTS(z);
  const DY_R cosine = is_far ? dy_abs(y) : DY_RE(DY_F(multiply)(minus, plus));
  const DY_R angle = dy_atan2(x, cosine);
  return DY_Z(x == 0 ? x : angle, DY_F(height)(z, minus, plus));
}

DY_INLINE DY_C DY_F(acos)(DY_C z) {
  DY_ROOTS(z);
  const DY_R sine = is_far ? dy_abs(y) : DY_RE(minus), cosine = is_far ? x : DY_RE(plus);
  const DY_R angle = dy_atan2(sine, cosine) * (is_far ? 1 : 2);
  return DY_Z(x == 0 ? (DY_R)1.57079632679489662 : angle, -DY_F(height)(z, minus, plus));
}

DY_INLINE DY_C DY_F(atan)(DY_C z) {
  DY_PARTS(z, x, y);
  DY_SIZES(z);
  const DY_R gap = DY_F(abs)(DY_Z(1 - up, x)), sine = 2 * x, cosine = (1 - up) * (1 + up) - x * x;
  const DY_R growth = 4 * up / gap / gap, angle = dy_atan2(sine, cosine) / 2;
  const DY_R by_growth = dy_log1p(growth) / 4, by_gap = (DY_R)0.346573590279972655 - dy_log(gap) / 2;
  const DY_R near = gap < 1 / DY_FAR ? by_gap : by_growth; /* the square of a small gap underflows */
  const DY_R divisor = large * (1 + square); /* Far out, it is a quarter turn less 1 / z. */
  const DY_R far = (is_infinite | (y == 0)) ? (DY_R)0 : up / large / divisor;
  const DY_R short_by = is_infinite ? (DY_R)0 : across / large / divisor;
  const _Bool is_far = large > DY_FAR;
  const DY_R quarter = x != x ? x : DY_COPYSIGN((DY_R)1.57079632679489662 - short_by, x);
  return DY_Z(is_far ? quarter : angle, DY_COPYSIGN((is_far | (y == 0)) ? far : near, y));
}
