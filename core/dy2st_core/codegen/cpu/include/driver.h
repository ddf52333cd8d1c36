/* The state of one call, and what a driver does with it.
 *
 * A driver is a coroutine. To have Python run an op, grow the heap or notice Ctrl-C, it returns a
 * request, and is called again to resume. It keeps nothing in C variables, so no Python frame is
 * ever beneath a C one, and an exception simply leaves it unresumed.
 */
#pragma once
#include "base.h"

/* Requests. A positive one is the number of a callback. */
enum { DY_DONE = 0, DY_UNUSUAL_ARGUMENT = -1, DY_HEAP_FULL = -2, DY_POLL = -3, DY_NO_MEMORY = -4 };

typedef struct dy_frame dy_frame;
typedef i64 dy_driver(dy_frame *frame);

/* Memory for buffers of symbolic sizes. It only grows, and is kept from call to call. */
typedef struct {
  char *data; /* on a cache line of `block` */
  i64 bytes;
  char *block;
} dy_slot;

/* runtime/cpu/frame.py has the same fields. */
struct dy_frame {
  dy_driver *driver;
  char *arena;
  void **table; /* arguments, results, constants, and list elements */
  void **residents;
  const i64 *signature; /* see call.h */
  i64 resume;           /* where the driver goes on */
  char *heap, *heap_end, *heap_start;
  i64 wanted; /* bytes that did not fit in the heap */
  i64 budget; /* work left until the next poll */
  i64 *log;   /* of a timed driver: a count, and then rows of kernel, start and end */
  i64 *sizes; /* symbols, and formulas of them */
  dy_slot *slots;
};

#if defined(__clang__)
#define DY_DRIVER __attribute__((optnone))
#else
#define DY_DRIVER __attribute__((optimize("O0"))) /* only calls: optimising them takes long */
#endif

#define DY_YIELD(label, request) \
  f->resume = label;             \
  return request;                \
  case label:

/* ---- Symbolic sizes. The functions are defined in sizes.h. ---- */

#define DY_NO_SIZE (-__INT64_MAX__ - 1) /* what an overflow gives, and all that follows from it */
#define DY_EQUAL(x, y) ((x) == (y) && (x) != DY_NO_SIZE)
#define DY_AT_MOST(x, y) ((x) <= (y) && (x) != DY_NO_SIZE)

i64 dy2st_size_sum(i64, i64), dy2st_size_product(i64, i64), dy2st_size_quotient(i64, i64),
    dy2st_size_min(i64, i64), dy2st_size_max(i64, i64), dy2st_size_broadcast(i64, i64),
    dy2st_size_power(i64, i64);

/* Copy rows of `bytes` to a pitch that is no smaller. The two sides may start at one address. */
void dy2st_widen(char *target, const char *source, i64 rows, i64 bytes, i64 before, i64 after);

/* Returns 0 if there is no such memory, and then leaves the slot as it was. */
int dy2st_reserve(dy_slot *slot, i64 bytes);
#define DY_RESERVE(slot, size) \
  if ((u64)f->slots[slot].bytes < (u64)(size) && !dy2st_reserve(f->slots + slot, f->wanted = size)) \
  return DY_NO_MEMORY

/* ---- Lists: the address of the top cell, or null. Cells are never changed once made. ---- */

typedef struct dy_cell {
  struct dy_cell *rest;
  i64 length;
  char element[] __attribute__((aligned(DY_CACHE_LINE)));
} dy_cell;

/* Defined in call.h. dy2st_push returns 0 if the heap is full. */
int dy2st_push(dy_frame *f, dy_cell **result, dy_cell *const *list, const void *element, i64 bytes);
void *dy2st_element(dy_cell *const *list, const i64 *depth, void *zeros);

#define DY_CELL(list) (*(dy_cell **)(list))
#define DY_POP(result, list) DY_CELL(result) = DY_CELL(list) ? DY_CELL(list)->rest : 0
#define DY_LENGTH(result, list) *(i64 *)(result) = DY_CELL(list) ? DY_CELL(list)->length : 0

i64 dy2st_nanoseconds(void);
#define DY_LOG_ROW (f->log + 1 + 3 * f->log[0])
#define DY_LOG_START(kernel) (DY_LOG_ROW[0] = kernel, DY_LOG_ROW[1] = dy2st_nanoseconds())
#define DY_LOG_END() (DY_LOG_ROW[2] = dy2st_nanoseconds(), ++f->log[0])
