/* The way in from Python, and the list operations. Built once, together with the pool.
 *
 * Asking Python for an array's address costs more than a small Program does, so the arrays come as
 * a tuple and are read here. Only the leading fields of NumPy's array are used: its own headers
 * inline them into every extension module, so they cannot change. runtime/cpu/libraries.py checks them.
 */
#include "driver.h"

typedef struct {
  char header[DY_OBJECT_BYTES - sizeof(void *)];
  void *type;
  void *data;
  int rank;
  i64 *shape, *strides;
  void *base, *dtype;
  int flags;
} dy_array;

enum { DY_CONTIGUOUS_AND_ALIGNED = 0x101 };

/* A signature is: the array type, the count of arrays, the count to check; and then for each one to
 * check its dtype, its rank and its shape. A rank of -1 stands for an object that C does not read.
 * A size of -1 - n is any, and goes to slot n of the frame's sizes. */
i64 dy2st_call(dy_frame *f, void **residents, const char *tuple) {
  dy_array *const *arrays = (dy_array *const *)(tuple + DY_TUPLE_BYTES);
  const i64 *expected = f->signature + 3;
  for (i64 index = 0; index < f->signature[1]; index++) {
    const dy_array *array = arrays[index];
    if (index < f->signature[2]) {
      const i64 dtype = *expected++, rank = *expected++;
      if (rank < 0) continue;
      if ((i64)array->type != f->signature[0] || (i64)array->dtype != dtype || array->rank != rank ||
          (array->flags & DY_CONTIGUOUS_AND_ALIGNED) != DY_CONTIGUOUS_AND_ALIGNED)
        return DY_UNUSUAL_ARGUMENT;
      for (i64 axis = 0; axis < rank; axis++) {
        const i64 size = *expected++;
        if (size < 0 ? array->shape[axis] > DY_MAX_DIM : array->shape[axis] != size) return DY_UNUSUAL_ARGUMENT;
        if (size < 0) f->sizes[-1 - size] = array->shape[axis];
      }
    }
    f->table[index] = array->data;
  }
  f->residents = residents;
  f->resume = 0;
  f->heap = f->heap_start;
  return f->driver(f);
}

int dy2st_push(dy_frame *f, dy_cell **result, dy_cell *const *list, const void *element, i64 bytes) {
  f->wanted = sizeof(dy_cell) + (bytes + DY_CACHE_LINE - 1) / DY_CACHE_LINE * DY_CACHE_LINE;
  if (f->wanted > f->heap_end - f->heap) return 0;
  dy_cell *cell = (dy_cell *)f->heap;
  f->heap += f->wanted;
  cell->rest = *list;
  cell->length = *list ? (*list)->length + 1 : 1;
  __builtin_memcpy(cell->element, element, bytes);
  *result = cell;
  return 1;
}

void *dy2st_element(dy_cell *const *list, const i64 *depth, void *zeros) {
  dy_cell *cell = *list;
  for (i64 steps = *depth; cell && steps > 0; steps--) cell = cell->rest;
  return cell ? cell->element : zeros;
}
