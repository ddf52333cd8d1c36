/* The dtypes' names and sizes, and how a type is shown. For the library and for `run`. */
#pragma once
#include <inttypes.h>
#include <stdio.h>

#include "../model.h"

static const struct {
  const char *name;
  int bytes;
} dy_elements[] = {
    {"bool", 1},    {"uint8", 1},    {"int8", 1},    {"int16", 2},   {"int32", 4},     {"int64", 8},
    {"float16", 2}, {"bfloat16", 2}, {"float32", 4}, {"float64", 8}, {"complex64", 8}, {"complex128", 16},
    {"list", sizeof(dy2st_tensor)},
};

typedef struct {
  char text[32 + 22 * DY2ST_MAX_RANK];
} dy_shown;

/* As in float32[?, 4]. */
static inline dy_shown dy_show_type(dy2st_dtype dtype, int rank, const int64_t *shape) {
  dy_shown shown = {"a tensor with no valid dtype and rank"};
  if ((unsigned)dtype > DY2ST_LIST || (unsigned)rank > DY2ST_MAX_RANK) return shown;
  int used = snprintf(shown.text, sizeof shown.text, "%s[", dy_elements[dtype].name);
  for (int axis = 0; axis < rank; axis++)
    used += snprintf(shown.text + used, sizeof shown.text - used,
                     shape[axis] == DY2ST_ANY_SIZE ? "%s?" : "%s%" PRId64, axis ? ", " : "", shape[axis]);
  snprintf(shown.text + used, sizeof shown.text - used, "]");
  return shown;
}

/* -1 if a size is negative, or if an int64 cannot count them. */
static inline int64_t dy_count_bytes(dy2st_dtype dtype, int rank, const int64_t *shape) {
  int64_t bytes = dy_elements[dtype].bytes;
  int is_empty = 0, overflows = 0;
  for (int axis = 0; axis < rank; axis++) {
    if (shape[axis] < 0) return -1;
    is_empty |= !shape[axis];
    overflows |= __builtin_mul_overflow(bytes, shape[axis], &bytes);
  }
  return is_empty ? 0 : overflows ? -1 : bytes;
}
