/* What the export says of a model, and what its generated code may ask of the instance. */
#pragma once
#include <stdio.h>

#include "../model.h"
#include "config.h"
#include "driver.h"

#if __SIZEOF_POINTER__ != 8 || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "This model needs a 64-bit, little-endian target."
#endif

/* Beside the public statuses: the plan counted on other sizes; or the case, on other ranks from a
 * squeeze. Neither has changed a weight, so another can start afresh. */
enum { DY_WRONG_GUESS = -1, DY_WRONG_CASE = -2 };

typedef struct {
  dy2st_error *error;
  i64 prints, printed; /* how many this attempt has come to, and how many any has */
} dy_report;

DY_INLINE int dy_is_new_print(dy_report *report) { return ++report->prints > report->printed && ++report->printed; }

/* One build of a method. Its driver is the one that Python would call. */
typedef struct {
  dy_driver *driver;
  int (*serve)(dy_frame *, i64 request, dy_report *); /* answers a callback with a status */
  void (*place_constants)(void **table);
  void (*describe)(dy_frame *, dy2st_tensor *outputs); /* their data, and their shapes */
  const i64 *dims;         /* of all inputs in turn; -1 - n is any size, and goes to slot n of the sizes */
  const i64 *result_bytes; /* of those that lie in the table */
  const char *const *allocation_lines;
  i64 arena_bytes, table_slots, size_slots, heap_slots;
} dy_plan;

enum { DY_MOST_PLANS = 3 };

/* One case of a method. The usual ones come first in the table. */
typedef struct {
  dy2st_method public;
  const char *line;
  const char *const *input_lines;
  const int *residents; /* the weight that each one is */
  int resident_count, updates_weights;
  int next_case; /* in a ring */
  const dy_plan *plans[DY_MOST_PLANS]; /* quickest first; the last takes any shapes, and guesses nothing */
} dy_method;

/* In the order of the file. */
typedef struct {
  dy2st_port port;
  i64 bytes;
} dy_weight;

/* A tensor within a frame. Strides are in elements, and null if it is contiguous. */
typedef struct {
  const void *data;
  int rank;
  const i64 *shape, *strides;
} dy_view;

/* Defined in messages.h. Each gives a status. */
__attribute__((format(printf, 3, 4))) int dy2st_fail(dy2st_error *, int status, const char *format, ...);
int dy2st_bad_index(dy2st_error *, const char *line, dy_view index, i64 size);

/* A float as Python shows it; or, if it has so many `bytes`, as NumPy shows the one of a tensor. */
typedef struct {
  char text[32];
} dy_digits;
dy_digits dy2st_show_float(f64 x, int bytes);
DY_INLINE f64 dy_unsigned_nan(f64 x) { return x != x ? __builtin_nan("") : x; }
