/* The state of one call, and what a driver does with it.
 *
 * A driver is a coroutine. To have its caller run an op or notice Ctrl-C, it returns a
 * request, and is called again to resume. It keeps nothing in C variables, so no Python frame is
 * ever beneath a C one, and an exception simply leaves it unresumed. The caller is Python, by way of
 * call.h, or an exported model's instance.
 */
#pragma once
#include "base.h"

#define DY_MAX_DIM ((i64)1 << 40) /* MAX_DIM in ir/extents.py */

/* Requests. A positive one is the number of a callback. */
enum { DY_DONE = 0, DY_UNUSUAL_ARGUMENT = -1, DY_WRONG_SHAPE = -2, DY_POLL = -3, DY_NO_MEMORY = -4 };

typedef struct dy_frame dy_frame;
typedef i64 dy_driver(dy_frame *frame);

/* Memory for buffers of symbolic sizes. It only grows, and is kept from call to call. */
typedef struct {
  void *data; /* on a cache line of `block` */
  i64 bytes;
  char *block;
} dy_slot;

/* Memory for lists: chunks that are filled in turn, and kept from call to call.
 * runtime/cpu/stacks.py has the same fields. */
typedef struct dy_chunk dy_chunk;
typedef struct dy_heap {
  dy_chunk *first, *current;
  i64 used; /* of the current one */
  void *zeros;
  i64 zero_bytes;
  i64 wanted;            /* by the last allocation */
  i64 moved;             /* bytes, since the driver last counted them as work */
  struct dy_heap *spare; /* holds the chunks of lists that outlived a call, once they are dead */
} dy_heap;

/* runtime/cpu/frame.py has the same fields. */
struct dy_frame {
  dy_driver *driver;
  char *arena;
  void **table; /* arguments, results, constants, and list elements */
  void **residents;
  const i64 *signature; /* see call.h */
  i64 resume;           /* where the driver goes on; or which allocation failed */
  dy_heap *heap;
  i64 wanted; /* bytes that could not be had */
  i64 budget; /* work left until the next poll */
  i64 *log;   /* of a timed driver: a count, and then rows of kernel, start and end */
  i64 *sizes; /* symbols, and formulas of them */
  dy_slot *slots;
  i64 is_prepared; /* the arena holds what the prologue makes of the present weights */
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
#define DY_RESERVE(slot, size, site) \
  if ((u64)f->slots[slot].bytes < (u64)(size) && !dy2st_reserve(f->slots + slot, f->wanted = size)) \
  return f->resume = site, DY_NO_MEMORY

/* ---- Lists. The functions are defined in lists.h. ---- */

typedef struct dy_cell dy_cell;
typedef dy_cell *const dy_list; /* its top cell, or null */

/* A form describes an element. A function fills in each DY_ANY_SIZE of it. */
#define DY_ITEM_BYTES(form) (form)[0]
#define DY_RANK(form) (form)[1]
#define DY_SHAPE(form) ((form) + 2)
#define DY_ANY_SIZE (-1)

/* Each gives DY_DONE, DY_NO_MEMORY or DY_WRONG_SHAPE. Its result may overwrite a list that it reads. */
i64 dy2st_list_push(dy_heap *, i64 *form, dy_cell **result, dy_list *, const void *data),
    dy2st_list_pop(dy_heap *, dy_cell **result, dy_list *),
    dy2st_list_length(dy_heap *, i64 *result, dy_list *),
    dy2st_list_element(dy_heap *, i64 *form, void **result, dy_list *, const i64 *depth),
    dy2st_list_full(dy_heap *, i64 *form, dy_cell **result, const i64 *length, const void *data),
    dy2st_list_single(dy_heap *, i64 *form, dy_cell **result, const void *data, const i64 *depth),
    dy2st_list_add(dy_heap *, i64 *form, dy_cell **result, dy_list *, dy_list *, i64 nesting, i64 kind),
    dy2st_list_erase(dy_heap *, dy_cell **result, dy_list *, const i64 *depth),
    dy2st_list_drop(dy_heap *, dy_cell **result, dy_list *),
    dy2st_list_measure(dy_heap *, i64 *form, dy_list *, i64 axis, i64 stack),
    dy2st_list_join(dy_heap *, i64 *form, char *result, dy_list *, dy_list *like, i64 axis, i64 stack),
    dy2st_list_split(dy_heap *, i64 *form, dy_cell **result, const char *, dy_list *like, i64 axis, i64 stack);

#define DY_LIST(call, site)                                 \
  const i64 status = call;                                  \
  f->budget -= f->heap->moved / 8, f->heap->moved = 0;      \
  if (status == DY_NO_MEMORY) return f->resume = site, f->wanted = f->heap->wanted, DY_NO_MEMORY

i64 dy2st_nanoseconds(void);
#define DY_LOG_ROW (f->log + 1 + 3 * f->log[0])
#define DY_LOG_START(kernel) (DY_LOG_ROW[0] = kernel, DY_LOG_ROW[1] = dy2st_nanoseconds())
#define DY_LOG_END() (DY_LOG_ROW[2] = dy2st_nanoseconds(), ++f->log[0])
