/* A model that dy2st exported. Link with libmodel.a, -lm and -pthread, or with libmodel.so.
 *
 * METHODS
 *
 * No function exits, aborts or raises a signal. One that fails returns a status, says why in `error`
 * unless that is null, and leaves the weights as they were; but for a run that has ended, and finds
 * no memory to lay out a list that it returns. Instances are independent, and each may be used by
 * one thread at a time. That thread needs 1 MB of stack.
 */
#pragma once
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* All exported models share these types, so one's output can be another's input. */
#ifndef DY2ST_TYPES
#define DY2ST_TYPES
#define DY2ST_API __attribute__((visibility("default")))

typedef enum {
  DY2ST_OK,
  DY2ST_BAD_INPUT,  /* a wrong count, dtype, shape or name */
  DY2ST_BAD_INDEX,  /* an IndexError of the model's */
  DY2ST_RAISED,     /* any other exception of the model's: an assert, sizes that do not match */
  DY2ST_BAD_FILE,   /* the weights cannot be read or written */
  DY2ST_NO_MEMORY,
  DY2ST_INTERRUPTED
} dy2st_status;

typedef struct {
  char message[1024]; /* as in "net.py:12: IndexError: index 9 is out of range ..." */
} dy2st_error;

/* A bool is a byte that is 0 or 1. A half float is its 16 bits. */
typedef enum {
  DY2ST_BOOL, DY2ST_UINT8, DY2ST_INT8, DY2ST_INT16, DY2ST_INT32, DY2ST_INT64, DY2ST_FLOAT16,
  DY2ST_BFLOAT16, DY2ST_FLOAT32, DY2ST_FLOAT64, DY2ST_COMPLEX64, DY2ST_COMPLEX128,
  DY2ST_LIST /* an output whose elements are dy2st_tensors, since their shapes may differ */
} dy2st_dtype;

enum { DY2ST_MAX_RANK = 33, DY2ST_ANY_SIZE = -1 };

/* Contiguous, and row-major. */
typedef struct {
  dy2st_dtype dtype;
  int rank;
  int64_t shape[DY2ST_MAX_RANK];
  const void *data;
} dy2st_tensor;

/* An input or an output. One that is a list has so many lists around its tensors. */
typedef struct {
  const char *name;
  dy2st_dtype dtype;
  int rank;
  const int64_t *shape;
  int lists;
} dy2st_port;

typedef struct {
  const char *name;
  int input_count, output_count;
  const dy2st_port *inputs, *outputs;
} dy2st_method;
#endif

typedef struct model_instance model_instance;

/* Read the weights file, and check it. On failure `*made` is null. */
DY2ST_API dy2st_status model_create(model_instance **made, const char *weights, dy2st_error *error);
DY2ST_API void model_destroy(model_instance *instance);

/* Run the first method, or the one that is named. The data of `outputs` belongs to the instance, and
 * lasts until that method runs again. It may be an input of that run. */
DY2ST_API dy2st_status model_run(model_instance *instance, const dy2st_tensor *inputs, int input_count,
                                 dy2st_tensor *outputs, int output_count, dy2st_error *error);
DY2ST_API dy2st_status model_run_method(model_instance *instance, const char *method,
                                        const dy2st_tensor *inputs, int input_count,
                                        dy2st_tensor *outputs, int output_count, dy2st_error *error);

/* What a method takes and gives, or null past the last one. */
DY2ST_API const dy2st_method *model_method(int index);

/* Write the weights as they now are, with an optimizer's state and the random generator's.
 * The file is replaced whole or not at all. */
DY2ST_API dy2st_status model_save(model_instance *instance, const char *weights, dy2st_error *error);

/* Look at one weight in place, or replace its elements, as for a learning rate. */
DY2ST_API dy2st_status model_get_weight(model_instance *instance, const char *name, dy2st_tensor *value,
                                        dy2st_error *error);
DY2ST_API dy2st_status model_set_weight(model_instance *instance, const char *name,
                                        const dy2st_tensor *value, dy2st_error *error);

/* Draw what Python draws after dy2st.seed(seed). Until then, draws go on from the weights file. */
DY2ST_API void model_seed(model_instance *instance, int64_t seed);

/* Make a loop of the present run stop soon. Another thread or a signal handler may call it. */
DY2ST_API void model_interrupt(model_instance *instance);

/* The threads of the pool that all instances of this model share, from 1 to 256. The default is
 * DY2ST_NUM_THREADS, or else the usable cores, up to the THREADS that it was built for. */
DY2ST_API dy2st_status model_set_threads(int count, dy2st_error *error);

#ifdef __cplusplus
}
#endif
