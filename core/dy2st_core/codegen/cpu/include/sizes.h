/* Arithmetic on symbolic sizes, and the memory that depends on them. Built with the pool. */
#include <stdlib.h>

#include "driver.h"
#include "sanitizer.h"

#define DY_SIZE_FUNCTION(name, value) \
  i64 dy2st_size_##name(i64 x, i64 y) { \
    DY_MAYBE_UNUSED i64 z;              \
    return x == DY_NO_SIZE || y == DY_NO_SIZE ? DY_NO_SIZE : value; \
  }

DY_SIZE_FUNCTION(sum, __builtin_add_overflow(x, y, &z) ? DY_NO_SIZE : z)
DY_SIZE_FUNCTION(product, __builtin_mul_overflow(x, y, &z) ? DY_NO_SIZE : z)
DY_SIZE_FUNCTION(quotient, y ? x / y - (x % y != 0 && (x < 0) != (y < 0)) : 0)
DY_SIZE_FUNCTION(min, x < y ? x : y)
DY_SIZE_FUNCTION(max, x > y ? x : y)
DY_SIZE_FUNCTION(broadcast, x == 1 ? y : x)
DY_SIZE_FUNCTION(power, x <= 1 ? 1 : (i64)(2ull << (63 - __builtin_clzll(x - 1))))

void dy2st_widen(char *target, const char *source, i64 rows, i64 bytes, i64 before, i64 after) {
  while (bytes && rows-- && target + rows * after != source + rows * before)
    __builtin_memmove(target + rows * after, source + rows * before, bytes);
}

int dy2st_reserve(dy_slot *slot, i64 bytes) {
  if ((u64)bytes <= (u64)slot->bytes) return 1;
  if (bytes < 0 || bytes > __INT64_MAX__ / 2) return 0;
  /* What grows a little at a time is moved only a logarithmic number of times. */
  const i64 roomy = slot->bytes + (DY_SANITIZED ? 0 : slot->bytes / 2);
  const i64 offset = (char *)slot->data - slot->block;
  char *block = roomy > bytes ? realloc(slot->block, roomy + DY_CACHE_LINE) : 0;
  if (block) bytes = roomy;
  else if (!(block = realloc(slot->block, bytes + DY_CACHE_LINE))) return 0;
  char *data = block + -(u64)block % DY_CACHE_LINE;
  if (data != block + offset) __builtin_memmove(data, block + offset, slot->bytes);
  DY_POISON(block, data - block);
  DY_POISON(data + bytes, block + DY_CACHE_LINE - data);
  *slot = (dy_slot){data, bytes, block};
  return 1;
}

void dy2st_release(dy_slot *slots, i64 count) {
  for (i64 index = 0; index < count; index++) free(slots[index].block);
}
