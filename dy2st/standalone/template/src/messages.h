/* The errors and numbers that a run shows, in the words that Python gives them. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "elements.h"
#include "plan.h"

int dy2st_fail(dy2st_error *error, int status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  if (error) vsnprintf(error->message, sizeof error->message, format, values);
  va_end(values);
  return status;
}

static int dy_no_memory(dy2st_error *error, const char *line, i64 bytes) {
  if (bytes < 0)
    return dy2st_fail(error, DY2ST_NO_MEMORY, "%s: MemoryError: Unable to allocate more bytes than an int64 can count.", line);
  return dy2st_fail(error, DY2ST_NO_MEMORY, "%s: MemoryError: Unable to allocate %lld bytes.", line, (long long)bytes);
}

int dy2st_bad_index(dy2st_error *error, const char *line, dy_view index, i64 size) {
  i64 count = 1, least = __INT64_MAX__, most = -__INT64_MAX__ - 1;
  for (int axis = 0; axis < index.rank; axis++) count *= index.shape[axis];
  for (i64 flat = 0; flat < count; flat++) {
    i64 at = index.strides ? 0 : flat, rest = flat;
    for (int axis = index.rank; index.strides && axis--; rest /= index.shape[axis])
      at += rest % index.shape[axis] * index.strides[axis];
    const i64 value = ((const i64 *)index.data)[at];
    least = value < least ? value : least;
    most = value > most ? value : most;
  }
  return dy2st_fail(error, DY2ST_BAD_INDEX, "%s: IndexError: index %lld is out of range for a dimension of size %lld",
                    line, (long long)(most >= size ? most : least), (long long)size);
}

/* With the fewest digits that tell it from its neighbours. NumPy stops at 8 after the point. */
dy_digits dy2st_show_float(f64 x, int bytes) {
  dy_digits shown;
  char *const text = shown.text;
  const f64 size = __builtin_fabs(x);
  int places = 0;
  for (; places < 17; places++) {
    snprintf(text, sizeof shown.text, "%.*e", places, dy_unsigned_nan(x));
    const f64 back = strtod(text, 0);
    if ((bytes == 2 ? dy_round_f16(back) : bytes == 4 ? (f32)back : back) == x) break;
  }
  if (!__builtin_isfinite(x)) return shown;
  const f64 large = bytes == 2 ? 1e3 : bytes == 4 ? 1e6 : bytes ? 1e8 : 1e16;
  const int is_plain = size == 0 || (size >= 1e-4 && size < large);
  if (is_plain) places -= atoi(strchr(text, 'e') + 1);
  const int least = is_plain && !bytes, most = bytes ? 8 : 20;
  places = places < least ? least : places > most ? most : places;
  snprintf(text, sizeof shown.text, is_plain ? "%#.*f" : bytes ? "%#.*e" : "%.*e", places, x);
  for (char *end = text + strcspn(text, "e"); bytes && end[-1] == '0'; end--) memmove(end - 1, end, strlen(end) + 1);
  return shown;
}
