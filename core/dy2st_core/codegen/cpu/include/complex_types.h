/* C's complex types, with the primitives on them. Only code that has such a value includes it. */
#pragma once
#include "scalar.h"

#define DY_PAIR(C, x, y) __builtin_complex(x, y)
#define DY_RE(z) __real__(z)
#define DY_IM(z) __imag__(z)
#define DY_COPYSIGN(x, y) DY_FLOATS(y, __builtin_copysignf(x, y), __builtin_copysign(x, y))

#define DY_C c64
#define DY_R f32
#include "complex_functions.h"
#undef DY_C
#undef DY_R

#define DY_C c128
#define DY_R f64
#include "complex_functions.h"
