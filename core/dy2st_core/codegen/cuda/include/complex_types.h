/* Complex types that do what kernels ask of C's, with the primitives on them. */

template <class T> struct dy_pair {
  T re, im;
  dy_pair() = default;
  DY_INLINE dy_pair(T re, T im = 0) : re(re), im(im) {}
  template <class U> DY_INLINE dy_pair(dy_pair<U> z) : re(z.re), im(z.im) {}
  DY_INLINE explicit operator bool() const { return re != 0 || im != 0; }
  DY_INLINE dy_pair operator+() const { return *this; }
  DY_INLINE dy_pair operator+(dy_pair w) const { return {re + w.re, im + w.im}; }
  DY_INLINE dy_pair operator-(dy_pair w) const { return {re - w.re, im - w.im}; }
  DY_INLINE dy_pair operator*(dy_pair w) const { return {re * w.re - im * w.im, re * w.im + im * w.re}; }
};
typedef dy_pair<f32> c64;
typedef dy_pair<f64> c128;

DY_INLINE f32 DY_COPYSIGN(f32 x, f32 y) { return copysignf(x, y); }
DY_INLINE f64 DY_COPYSIGN(f64 x, f64 y) { return copysign(x, y); }
#define DY_PAIR(C, x, y) C(x, y)
#define DY_RE(z) (z).re
#define DY_IM(z) (z).im

#define DY_C c64
#define DY_R f32
#include "complex_functions.h"
#undef DY_C
#undef DY_R

#define DY_C c128
#define DY_R f64
#include "complex_functions.h"
