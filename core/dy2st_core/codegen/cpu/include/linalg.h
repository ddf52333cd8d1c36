/* What LAPACK does for Python, for an exported model. A row is one matrix of a stack.
 *
 * Factors follow LAPACK's unblocked algorithms, and so its pivots and signs. As in NumPy, all work in
 * double precision, in `spare`. A `holds` is 0 where NumPy would raise.
 */
#include "typed.h"

typedef DY_TYPE_IF(_Generic((DY_T)0, f32: 1, f64: 1, default: 0), f64, c128) wide;
typedef __typeof__(__real__(DY_T){0}) part;

enum { DY_MOST_SWEEPS = 100 };

DY_INLINE wide conjugate(wide z) { return _Generic(z, c128: __builtin_conj(z), default: z); }
DY_INLINE f64 modulus(wide z) { return _Generic(z, c128: __builtin_cabs((c128)z), default: __builtin_fabs(__real__ z)); }
DY_INLINE f64 pivot_size(wide z) { return __builtin_fabs(__real__ z) + __builtin_fabs(__imag__ z); }

DY_INLINE void widen(wide *to, const DY_T *from, i64 count) { for (i64 i = 0; i < count; i++) to[i] = from[i]; }
DY_INLINE void narrow(DY_T *to, const wide *from, i64 count) { for (i64 i = 0; i < count; i++) to[i] = from[i]; }

DY_INLINE void subtract_multiple(wide *row, wide factor, const wide *other, i64 count) {
#pragma omp simd
  for (i64 i = 0; i < count; i++) row[i] -= factor * other[i];
}

#define DY_SWAP(T, x, y, count)       \
  for (i64 i_ = 0; i_ < count; i_++) { \
    const T kept = (x)[i_];            \
    (x)[i_] = (y)[i_], (y)[i_] = kept; \
  }

/* One step of Gaussian elimination, on a matrix of m rows and n columns. Returns the pivot's row. */
static i64 eliminate(wide *a, i64 m, i64 n, i64 step, int pivots) {
  i64 best = step;
  for (i64 i = step + 1; pivots && i < m; i++)
    if (pivot_size(a[i * n + step]) > pivot_size(a[best * n + step])) best = i;
  wide *const top = a + step * n;
  DY_SWAP(wide, top, a + best * n, n)
  for (wide *row = top + n; row < a + m * n; row += n) {
    if (row[step] != 0) row[step] /= top[step];
    subtract_multiple(row + step + 1, row[step], top + step + 1, n - step - 1);
  }
  return best;
}

/* Solves in place for the k columns of b. Returns whether the triangle is regular. */
static int substitute(const wide *a, wide *b, i64 n, i64 k, int upper, int unit) {
  for (i64 step = 0; step < n; step++) {
    const i64 i = upper ? n - 1 - step : step;
    for (i64 j = upper ? i + 1 : 0; j < (upper ? n : i); j++) subtract_multiple(b + i * k, a[i * n + j], b + j * k, k);
    if (!unit && a[i * n + i] == 0) return 0;
    for (i64 j = 0; !unit && j < k; j++) b[i * k + j] /= a[i * n + i];
  }
  return 1;
}

/* `general` says that a is no triangle. */
DY_ROUTINE(solve, DY_T *result, u8 *holds, const DY_T *a, const DY_T *b, wide *spare, i64 n, i64 k, i64 general,
           i64 upper, i64 unit) {
  for (wide *const x = spare + n * n; low < high; low++) {
    widen(spare, a + low * n * n, n * n);
    widen(x, b + low * n * k, n * k);
    for (i64 step = 0; general && step < n; step++) {
      const i64 best = eliminate(spare, n, n, step, 1);
      DY_SWAP(wide, x + step * k, x + best * k, k)
    }
    if (general) substitute(spare, x, n, k, 0, 1);
    holds[low] = substitute(spare, x, n, k, general || upper, unit);
    narrow(result + low * n * k, x, n * k);
  }
}

DY_ROUTINE(determinant, DY_T *whole, DY_T *signs, part *logarithms, const DY_T *a, wide *spare, i64 n) {
  for (; low < high; low++) {
    wide sign = 1;
    f64 logarithm = 0;
    widen(spare, a + low * n * n, n * n);
    for (i64 step = 0; step < n && sign != 0; step++) {
      if (eliminate(spare, n, n, step, 1) != step) sign = -sign;
      const wide pivot = spare[step * (n + 1)];
      const f64 size = modulus(pivot);
      sign *= _Generic(pivot, c128: size == 0 ? 0 : pivot / size, default: size == 0 ? 0 : __real__ pivot < 0 ? -1 : 1);
      logarithm += __builtin_log(size);
    }
    whole[low] = sign * __builtin_exp(logarithm), signs[low] = sign, logarithms[low] = logarithm;
  }
}

DY_ROUTINE(cholesky, DY_T *result, u8 *holds, const DY_T *a, wide *l, i64 n) {
  for (; low < high; low++) {
    widen(l, a + low * n * n, n * n);
    holds[low] = 1;
    for (i64 i = 0; i < n; i++)
      for (i64 j = 0; j < n; j++) {
        wide rest = j <= i ? l[i * n + j] : 0;
        for (i64 p = 0; j <= i && p < j; p++) rest -= l[i * n + p] * conjugate(l[j * n + p]);
        if (i == j && __real__ rest <= 0) holds[low] = 0;
        l[i * n + j] = j < i ? rest / l[j * n + j] : j == i ? __builtin_sqrt(__real__ rest) : 0;
      }
    narrow(result + low * n * n, l, n * n);
  }
}

DY_ROUTINE(lu, DY_T *packed, i32 *pivots, i32 *first_zero, const DY_T *a, wide *spare, i64 m, i64 n, i64 pivot) {
  for (const i64 steps = dy_least(m, n); low < high; low++) {
    widen(spare, a + low * m * n, m * n);
    first_zero[low] = 0;
    for (i64 step = 0; step < steps; step++) {
      pivots[low * steps + step] = 1 + eliminate(spare, m, n, step, pivot);
      if (!first_zero[low] && spare[step * (n + 1)] == 0) first_zero[low] = step + 1;
    }
    narrow(packed + low * m * n, spare, m * n);
  }
}

DY_ROUTINE(swap_rows, DY_T *result, u8 *holds, const DY_T *x, const i32 *pivots, i64 m, i64 n, i64 count, i64 undo) {
  for (; low < high; low++) {
    DY_T *const rows = result + low * m * n;
    for (i64 i = 0; i < m * n; i++) rows[i] = x[low * m * n + i];
    holds[low] = count <= m;
    for (i64 step = 0; step < count && holds[low]; step++) {
      const i64 row = undo ? count - 1 - step : step, other = (i64)pivots[low * count + row] - 1;
      if ((holds[low] = other >= 0 && other < m)) DY_SWAP(DY_T, rows + row * n, rows + other * n, n)
    }
  }
}

/* Multiply the columns from `first` on of x by 1 - tau v v'. v is 1 at `step`, and then lies below it in a. */
static void reflect(wide *x, i64 columns, i64 first, const wide *a, i64 m, i64 n, i64 step, wide tau) {
  for (i64 j = first; j < columns && tau != 0; j++) {
    wide along = x[step * columns + j];
    for (i64 i = step + 1; i < m; i++) along += conjugate(a[i * n + step]) * x[i * columns + j];
    x[step * columns + j] -= tau * along;
    for (i64 i = step + 1; i < m; i++) x[i * columns + j] -= tau * along * a[i * n + step];
  }
}

/* q has k columns, and r has k rows. */
DY_ROUTINE(qr, DY_T *q, DY_T *r, const DY_T *x, wide *a, i64 m, i64 n, i64 k) {
  wide *const basis = a + m * n, *const taus = basis + m * k;
  for (const i64 steps = dy_least(m, n); low < high; low++) {
    widen(a, x + low * m * n, m * n);
    for (i64 step = 0; step < steps; step++) {
      const wide alpha = a[step * (n + 1)];
      f64 below = 0;
      for (i64 i = step + 1; i < m; i++) below = __builtin_hypot(below, modulus(a[i * n + step]));
      taus[step] = 0;
      if (below == 0 && __imag__ alpha == 0) continue;
      const f64 beta = -__builtin_copysign(__builtin_hypot(modulus(alpha), below), __real__ alpha);
      taus[step] = (beta - alpha) / beta, a[step * (n + 1)] = beta;
      for (i64 i = step + 1; i < m; i++) a[i * n + step] /= alpha - beta;
      reflect(a, n, step + 1, a, m, n, step, conjugate(taus[step]));
    }
    for (i64 i = 0; i < m * k; i++) basis[i] = i / k == i % k;
    for (i64 step = steps; step--;) reflect(basis, k, step, a, m, n, step, taus[step]);
    narrow(q + low * m * k, basis, m * k);
    for (i64 i = 0; i < k * n; i++) r[low * k * n + i] = i / n <= i % n ? a[i] : 0;
  }
}

/* Turn pairs of the m rows of a until all are orthogonal, as Hestenes does, and give their lengths from
 * the largest down: the singular values. Returns whether that came to an end. */
static int singular_values(f64 *values, wide *a, i64 m, i64 n) {
  f64 largest = 0;
  for (i64 i = 0; i < m * n; i++) largest = __builtin_fmax(largest, pivot_size(a[i]));
  for (i64 i = 0; i < m * n && largest > 0; i++) a[i] /= largest; /* so that no square overflows */
  int turns = 1;
  for (int sweep = 0; sweep < DY_MOST_SWEEPS && turns; sweep++) {
    turns = 0;
    for (wide *x = a; x < a + m * n; x += n)
      for (wide *y = x + n; y < a + m * n; y += n) {
        f64 xx = 0, yy = 0;
        wide xy = 0;
        for (i64 j = 0; j < n; j++)
          xx += __real__(x[j] * conjugate(x[j])), yy += __real__(y[j] * conjugate(y[j])), xy += x[j] * conjugate(y[j]);
        const f64 size = modulus(xy);
        if (!(size > n * __DBL_EPSILON__ * __builtin_sqrt(xx * yy)) || xx < 1e-60 || yy < 1e-60) continue;
        const f64 gap = (yy - xx) / (2 * size), t = __builtin_copysign(1, gap) / (__builtin_fabs(gap) + __builtin_hypot(1, gap));
        const f64 c = 1 / __builtin_hypot(1, t);
        const wide s = c * t * xy / size;
        for (i64 j = 0; j < n; j++) {
          const wide first = x[j];
          x[j] = c * first - s * y[j], y[j] = conjugate(s) * first + c * y[j];
        }
        turns = 1;
      }
  }
  for (i64 i = 0; i < m; i++) {
    f64 length = 0;
    for (i64 j = 0; j < n; j++) length += __real__(a[i * n + j] * conjugate(a[i * n + j]));
    turns |= length != length;
    length = __builtin_sqrt(length) * largest;
    i64 at = i;
    for (; at && values[at - 1] < length; at--) values[at] = values[at - 1];
    values[at] = length;
  }
  return !turns;
}

DY_ROUTINE(svdvals, part *result, u8 *holds, const DY_T *x, wide *a, i64 m, i64 n) {
  f64 *const values = (f64 *)(a + m * n);
  for (const i64 k = dy_least(m, n); low < high; low++) {
    for (i64 i = 0; i < m * n; i++) a[m <= n ? i : i % n * m + i / n] = x[low * m * n + i];
    holds[low] = singular_values(values, a, k, m + n - k);
    for (i64 i = 0; i < k; i++) result[low * k + i] = values[i];
  }
}

/* Shifted until none is negative, they are singular values. It reads the lower triangle. */
DY_ROUTINE(eigvalsh, part *result, u8 *holds, const DY_T *x, wide *a, i64 n) {
  f64 *const values = (f64 *)(a + n * n);
  for (; low < high; low++) {
    widen(a, x + low * n * n, n * n);
    f64 shift = 0;
    for (i64 i = 0; i < n; i++) {
      for (i64 j = i + 1; j < n; j++) a[i * n + j] = conjugate(a[j * n + i]);
      f64 reach = -__real__ a[i * (n + 1)]; /* of Gershgorin's disc, below zero */
      for (i64 j = 0; j < n; j++) reach += j == i ? 0 : modulus(a[i * n + j]);
      shift = __builtin_fmax(shift, reach);
    }
    for (i64 i = 0; i < n; i++) a[i * (n + 1)] = __real__ a[i * (n + 1)] + shift;
    holds[low] = singular_values(values, a, n, n);
    for (i64 i = 0; i < n; i++) result[low * n + i] = values[n - 1 - i] - shift;
  }
}
