/* What pocketfft does for Python, for an exported model: transforms of rows, in double precision.
 *
 * A length with only small factors takes Stockham's passes. Any other becomes Bluestein's convolution,
 * whose length is a power of two below 4 n. DY_T is the real type.
 */
#include "typed.h"

enum { DY_LARGEST_RADIX = 61 };
enum { DY_COMPLEX_TO_COMPLEX, DY_REAL_TO_COMPLEX, DY_COMPLEX_TO_REAL };

/* Vectors add in one instruction, and have no slow path for infinities as C's complex product has. */
typedef f64 pair __attribute__((vector_size(16), aligned(8)));

DY_INLINE pair times(pair x, pair y) { return x * y[0] + (pair){-x[1], x[0]} * y[1]; }
DY_INLINE pair conjugate(pair x) { return (pair){x[0], -x[1]}; }
DY_INLINE pair quarter_turn(pair x) { return (pair){x[1], -x[0]}; }

/* exp(-2 pi i k / n) */
static pair root(i64 k, i64 n) {
  const f64 angle = -6.283185307179586476925 * (2 * k > n ? k - n : k) / n;
  return (pair){__builtin_cos(angle), __builtin_sin(angle)};
}

static i64 radix_of(i64 n) {
  if (n % 4 == 0) return 4;
  for (i64 radix = 2; radix <= DY_LARGEST_RADIX; radix++)
    if (n % radix == 0) return radix;
  return 0;
}

/* The length that the passes run on. */
static i64 padded_length(i64 n) {
  i64 rest = n, length = 1;
  for (i64 radix; rest > 1 && (radix = radix_of(rest));) rest /= radix;
  if (rest <= 1) return n;
  while (length < 2 * n - 1) length *= 2;
  return length;
}

/* The forward transform of x. Returns x or y, whichever holds it. */
static pair *passes(pair *x, pair *y, const pair *roots, i64 n) {
  for (i64 length = n, stride = 1; length > 1;) {
    const i64 radix = radix_of(length), apart = n / radix;
    length /= radix;
    for (i64 p = 0; p < length; p++) {
      const pair *in = x + p * stride;
      pair *out = y + p * radix * stride;
      for (i64 q = 0; q < stride; q++, in++, out++) {
        if (radix == 4) {
          const pair a = in[0] + in[2 * apart], b = in[0] - in[2 * apart];
          const pair c = in[apart] + in[3 * apart], d = quarter_turn(in[apart] - in[3 * apart]);
          out[0] = a + c, out[stride] = times(b + d, roots[p * stride]);
          out[2 * stride] = times(a - c, roots[2 * p * stride]), out[3 * stride] = times(b - d, roots[3 * p * stride]);
          continue;
        }
        for (i64 k = 0; k < radix; k++) {
          pair sum = in[0];
          for (i64 j = 1, turn = k; j < radix; j++, turn += k - (turn + k >= radix) * radix)
            sum += turn ? times(in[j * apart], roots[turn * apart]) : in[j * apart];
          out[k * stride] = k ? times(sum, roots[k * p * stride]) : sum;
        }
      }
    }
    pair *const written = y;
    y = x, x = written, stride *= radix;
  }
  return x;
}

/* What all rows share, in 13 n pairs: the roots; and for Bluestein the chirp and its transform. */
DY_ROUTINE(fourier_table, pair *roots, i64 n) {
  const i64 m = padded_length(n);
  if (low >= high) return;
  for (i64 k = 0; k < m; k++) roots[k] = root(k, m);
  if (m == n) return;
  pair *const chirp = roots + m, *const filter = chirp + n;
  for (i64 k = 0; k < m; k++) filter[k] = (pair){0, 0};
  for (i64 k = 0, square = 0; k < n; square = (square + 2 * k + 1) % (2 * n), k++) {
    chirp[k] = root(square, 2 * n);
    filter[k] = filter[(m - k) % m] = conjugate(chirp[k]) / (f64)m;
  }
  const pair *const spectrum = passes(filter, filter + m, roots, m);
  for (i64 k = 0; k < m; k++) filter[k] = spectrum[k];
}

static const pair *transform(pair *x, const pair *roots, i64 n, i64 m) {
  if (m == n) return passes(x, x + m, roots, m);
  const pair *const chirp = roots + m, *const filter = chirp + n;
  for (i64 k = 0; k < m; k++) x[k] = k < n ? times(x[k], chirp[k]) : (pair){0, 0};
  const pair *z = passes(x, x + m, roots, m);
  for (i64 k = 0; k < m; k++) x[k] = conjugate(times(z[k], filter[k]));
  z = passes(x, x + m, roots, m);
  for (i64 k = 0; k < n; k++) x[k] = times(conjugate(z[k]), chirp[k]);
  return x;
}

/* Rows of `given` terms become rows of `kept`, divided by n to half the power `scale`. `x` has room
 * for 8 n. The inverse is the forward transform between two conjugates. */
DY_ROUTINE(fourier, DY_T *result, const DY_T *rows, const pair *table, pair *x, i64 n, i64 given, i64 kept, i64 kind,
           i64 inverse, i64 scale) {
  const i64 m = padded_length(n), reads = kind == DY_REAL_TO_COMPLEX ? 1 : 2, writes = kind == DY_COMPLEX_TO_REAL ? 1 : 2;
  const f64 factor = scale == 0 ? 1 : scale == 1 ? 1 / __builtin_sqrt(n) : 1.0 / n, sign = inverse ? -1 : 1;
  for (; low < high; low++) {
    const DY_T *const in = rows + low * given * reads;
    DY_T *const out = result + low * kept * writes;
    for (i64 k = 0; k < n; k++) {
      if (writes == 1 && 2 * k > n) x[k] = conjugate(x[n - k]);
      else if (k >= given) x[k] = (pair){0, 0};
      else x[k] = (pair){in[k * reads], reads == 1 || (writes == 1 && (!k || 2 * k == n)) ? 0 : sign * in[2 * k + 1]};
    }
    const pair *const z = transform(x, table, n, m);
    for (i64 k = 0; k < kept; k++) {
      out[k * writes] = n ? z[k][0] * factor : 0;
      if (writes == 2) out[2 * k + 1] = !n || (reads == 1 && (!k || 2 * k == n)) ? 0 : sign * z[k][1] * factor;
    }
  }
}
