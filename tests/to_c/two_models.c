/* A user's program: two models, with an instance of one in each of two threads. It prints what
 * went wrong, if anything did. `step` trains, and `settle` repeats a product `count` times. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "settle/settle.h"
#include "step/step.h"

#define EXPECT(holds) ((holds) || printf("line %d: %s: %s\n", __LINE__, #holds, error.message))

enum { ROWS = 256, WIDTH = 64 };

typedef struct {
  settle_instance *model;
  float result[ROWS * WIDTH];
  int is_done;
} job;

static float start[ROWS * WIDTH];

static dy2st_status settle(job *job, dy2st_tensor *x, int64_t count, dy2st_error *error) {
  const dy2st_tensor inputs[] = {*x, {DY2ST_INT64, 0, {0}, &count}};
  return settle_run(job->model, inputs, 2, x, 1, error);
}

/* Each output is the next input. */
static void *settle_in_parts(void *given) {
  job *const job = given;
  dy2st_error error = {""};
  dy2st_tensor x = {DY2ST_FLOAT32, 2, {ROWS, WIDTH}, start};
  EXPECT(!settle_create(&job->model, "settle/weights.safetensors", &error));
  for (int part = 0; part < 6; part++) EXPECT(!settle(job, &x, 1, &error));
  memcpy(job->result, x.data, sizeof job->result);
  return 0;
}

static void *settle_forever(void *given) {
  job *const job = given;
  dy2st_error error = {""};
  dy2st_tensor x = {DY2ST_FLOAT32, 2, {ROWS, WIDTH}, start};
  EXPECT(settle(job, &x, INT64_MAX, &error) == DY2ST_INTERRUPTED);
  __atomic_store_n(&job->is_done, 1, __ATOMIC_RELEASE);
  return 0;
}

int main(void) {
  static job jobs[2];
  pthread_t threads[2];
  dy2st_error error = {""};
  for (int at = 0; at < ROWS * WIDTH; at++) start[at] = at % 7 - 3;
  EXPECT(!settle_set_threads(3, &error));
  for (int index = 0; index < 2; index++) pthread_create(threads + index, 0, settle_in_parts, jobs + index);
  for (int index = 0; index < 2; index++) pthread_join(threads[index], 0);
  pthread_create(threads, 0, settle_forever, jobs);
  while (!__atomic_load_n(&jobs->is_done, __ATOMIC_ACQUIRE)) settle_interrupt(jobs->model), usleep(1000);
  pthread_join(threads[0], 0);

  dy2st_tensor x = {DY2ST_FLOAT32, 2, {ROWS, WIDTH}, start};
  EXPECT(!settle(jobs, &x, 6, &error));
  for (int index = 0; index < 2; index++) EXPECT(!memcmp(x.data, jobs[index].result, sizeof jobs->result));

  /* A new weight reaches what was prepared from the old one. */
  static const float zeros[ROWS * WIDTH];
  EXPECT(!settle_set_weight(jobs->model, "inner.weight", &(dy2st_tensor){DY2ST_FLOAT32, 2, {WIDTH, WIDTH}, zeros}, &error));
  EXPECT(!settle(jobs, &x, 1, &error) && !memcmp(x.data, zeros, sizeof zeros));
  EXPECT(settle_set_weight(jobs->model, "inner.weight", &x, &error) == DY2ST_BAD_INPUT);
  EXPECT(settle(jobs, &(dy2st_tensor){DY2ST_FLOAT32, 2, {-5, WIDTH}, start}, 1, 0) == DY2ST_BAD_INPUT);
  EXPECT(settle(jobs, &(dy2st_tensor){DY2ST_FLOAT32, 99, {0}, start}, 1, &error) == DY2ST_BAD_INPUT);
  EXPECT(settle(jobs, &(dy2st_tensor){DY2ST_FLOAT32, 2, {1, WIDTH}, 0}, 1, &error) == DY2ST_BAD_INPUT);
  EXPECT(settle(jobs, &(dy2st_tensor){DY2ST_FLOAT32, 2, {0, WIDTH}, 0}, 1, &error) == DY2ST_OK);

  /* A step that fails changes no weight, and the instance goes on. */
  step_instance *trainer;
  EXPECT(step_create(&trainer, "settle/weights.safetensors", &error) == DY2ST_BAD_FILE && !trainer);
  EXPECT(!step_create(&trainer, "step/weights.safetensors", &error));
  int64_t labels[] = {0, 1, 9};
  const dy2st_tensor batch[] = {{DY2ST_FLOAT32, 2, {3, 3}, start}, {DY2ST_INT64, 1, {3}, labels}};
  EXPECT(step_run(trainer, batch, 2, &x, 1, &error) == DY2ST_BAD_INDEX);
  EXPECT(!step_save(trainer, "unchanged.safetensors", &error));
  labels[2] = 0;
  EXPECT(!step_run(trainer, batch, 2, &x, 1, &error));

  step_destroy(trainer);
  for (int index = 0; index < 2; index++) settle_destroy(jobs[index].model);
  return 0;
}
