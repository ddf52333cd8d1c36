/* What comes before the generated code of each plan. */
#pragma once

/* That code is written by rules for any dtype and any sizes. So a function may leave an argument
 * unused, and a formula may test whether an integer is NaN, or an unsigned one negative. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#pragma GCC diagnostic ignored "-Wtype-limits"

static dy_driver dy_main;

#define DY_OPEN_FRAME                                                \
  void *const arena = f->arena;                                      \
  void **const table = f->table, **const residents = f->residents;   \
  const i64 *const sizes = f->sizes
