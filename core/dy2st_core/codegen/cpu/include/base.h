/* Types and attributes for all generated and fixed code. No system header: they slow each build. */
#pragma once

typedef __INT8_TYPE__ i8;
typedef __INT16_TYPE__ i16;
typedef __INT32_TYPE__ i32;
typedef __INT64_TYPE__ i64;
typedef __UINT8_TYPE__ u8;
typedef __UINT16_TYPE__ u16;
typedef __UINT32_TYPE__ u32;
typedef __UINT64_TYPE__ u64;
typedef float f32;
typedef double f64;
typedef float _Complex c64;
typedef double _Complex c128;

#define DY_MAYBE_UNUSED __attribute__((unused))
#define DY_INLINE static inline __attribute__((always_inline, unused))
#ifdef DY_SEVERAL_UNITS
#define DY_KERNEL __attribute__((noinline, visibility("hidden")))
#else
#define DY_KERNEL static __attribute__((noinline))
#endif
#define DY_CACHE_LINE 64

#if defined(__AVX512F__)
#define DY_VECTOR_BYTES 64
#elif defined(__AVX__)
#define DY_VECTOR_BYTES 32
#else
#define DY_VECTOR_BYTES 16
#endif

DY_INLINE i32 dy_bits(f32 x) { return (union { f32 f; i32 i; }){.f = x}.i; }
DY_INLINE f32 dy_from_bits(i32 x) { return (union { f32 f; i32 i; }){.i = x}.f; }

#include "half.h"

/* One of `parts` shares of a kernel. Its result must not depend on which thread runs it. */
typedef void dy_task(void *const *buffers, i64 part);

/* Run every part of a task, on the pool if it is free. Defined in pool.h. */
void dy2st_parallel(dy_task *task, void *const *buffers, i64 parts);

#define DY_MAX_THREADS 256
void dy2st_set_threads(i64 count);

/* Strides of a product's operands, in elements. Rows of the result are contiguous. */
typedef struct {
  i64 a_row, a_depth, b_depth, b_column, c_row;
  i64 b_packed; /* b came from dy2st_pack, and its strides mean nothing */
  i64 adds;     /* to what c holds */
} dy_strides;

/* Defined in matmul.h, once for each type B of the right operand. */
#define DY_DECLARE_MATMUL(T, B)                                                                 \
  void dy2st_matmul_##B(const dy_strides *s, i64 m, i64 n, i64 k, const T *a, const B *b, T *c); \
  void dy2st_pack_##B(i64 n, i64 k, const B *b, i64 b_depth, i64 b_column, T *packed);
DY_DECLARE_MATMUL(f32, f32)
DY_DECLARE_MATMUL(f64, f64)
DY_DECLARE_MATMUL(f32, bf16)
DY_DECLARE_MATMUL(f32, f16)
