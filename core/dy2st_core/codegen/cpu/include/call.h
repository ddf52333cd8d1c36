/* The way in from Python. Built once, together with the pool.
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
 * check its dtype, its rank and its shape.
 * A size of -1 - n is any, and goes to slot n of the frame's sizes. */
i64 dy2st_call(dy_frame *f, void **residents, const char *tuple) {
  dy_array *const *arrays = (dy_array *const *)(tuple + DY_TUPLE_BYTES);
  const i64 *expected = f->signature + 3;
  for (i64 index = 0; index < f->signature[1]; index++) {
    const dy_array *array = arrays[index];
    if (index < f->signature[2]) {
      const i64 dtype = *expected++, rank = *expected++;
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
  *f->heap = (dy_heap){.first = f->heap->first, .spare = f->heap->spare};
  return f->driver(f);
}
