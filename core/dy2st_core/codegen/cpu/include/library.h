/* DY_LIBM(name) is the C library's function, in a form that vectorises where it has one.
 *
 * glibc's vector forms are within 4 ulp, and give the scalar ones' results on NaN and infinity. Its
 * header declares them only under -ffast-math. They get other names here, or gcc would join a sine
 * and a cosine into one call that has no vector form.
 */
#pragma once
#include "base.h"

#if defined(__x86_64__) && !defined(__clang__) && __has_include(<features.h>)
#include <features.h>
#endif

#if defined(__x86_64__) && !defined(__clang__) && !defined(DY_SCALAR_LIBM) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35
#define DY_LIBM(name) dy_libm_##name
#define DY_IMPORT(T, name, ...) \
  __attribute__((const, nothrow, simd("notinbranch"))) T dy_libm_##name(__VA_ARGS__) __asm__(#name);
#define DY_UNARY(name) DY_IMPORT(f32, name##f, f32) DY_IMPORT(f64, name, f64)
#define DY_BINARY(name) DY_IMPORT(f32, name##f, f32, f32) DY_IMPORT(f64, name, f64, f64)
DY_UNARY(exp) DY_UNARY(expm1) DY_UNARY(log) DY_UNARY(log1p) DY_UNARY(erf)
DY_UNARY(sin) DY_UNARY(cos) DY_UNARY(tan) DY_UNARY(asin) DY_UNARY(acos) DY_UNARY(atan)
DY_UNARY(sinh) DY_UNARY(cosh) DY_UNARY(tanh)
DY_BINARY(pow) DY_BINARY(atan2)
#else
#define DY_LIBM(name) __builtin_##name
#endif
