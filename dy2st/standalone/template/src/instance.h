/* The functions of the public header. The tables of the model come first. */
#include "messages.h"
#include "frames.h"
#include "threads.h"
#include "weights.h"
#include "scalar.h"

struct model_instance {
  void *weights[DY_WEIGHTS + 1];
  i64 version; /* of the weights */
  int is_busy, is_interrupted;
  struct {
    void *residents[DY_WEIGHTS + 1];
    dy_slot copies[DY_MOST_INPUTS + 1]; /* of inputs that cannot be read where they lie */
    dy_memory memories[DY_MOST_PLANS];
  } methods[DY_CASES];
  const dy_method *latest_cases[DY_METHODS];
};

const dy2st_method *model_method(int index) {
  return index >= 0 && index < DY_METHODS ? &dy_methods[index].public : 0;
}

void model_destroy(model_instance *instance) {
  if (!instance) return;
  for (int index = 0; index < DY_WEIGHTS; index++) free(instance->weights[index]);
  for (int index = 0; index < DY_CASES; index++) {
    const dy_method *const method = dy_methods + index;
    dy2st_release(instance->methods[index].copies, DY_MOST_INPUTS);
    for (int plan = 0; plan < DY_MOST_PLANS && method->plans[plan]; plan++)
      dy_close_memory(instance->methods[index].memories + plan, method->plans[plan], &method->public);
  }
  free(instance);
}

static int dy_null_argument(dy2st_error *error) {
  return dy2st_fail(error, DY2ST_BAD_INPUT, "An argument is a null pointer.");
}

dy2st_status model_create(model_instance **made, const char *weights, dy2st_error *error) {
  if (made) *made = 0;
  if (!made || !weights) return dy_null_argument(error);
  int status = dy_default_threads(error);
  if (status) return status;
  model_instance *const instance = calloc(1, sizeof *instance);
  if (!instance) return dy_no_memory(error, weights, sizeof *instance);
  for (int index = 0; index < DY_WEIGHTS && !status; index++)
    if (!(instance->weights[index] = dy_aligned(dy_weights[index].bytes)))
      status = dy_no_memory(error, weights, dy_weights[index].bytes);
  if (status || (status = dy_read_weights(weights, instance->weights, error))) return model_destroy(instance), status;
  for (int index = 0; index < DY_CASES; index++)
    for (int resident = 0; resident < dy_methods[index].resident_count; resident++)
      instance->methods[index].residents[resident] = instance->weights[dy_methods[index].residents[resident]];
  for (int index = 0; index < DY_METHODS; index++) instance->latest_cases[index] = dy_methods + index;
  *made = instance;
  return DY2ST_OK;
}

static int dy_enter(model_instance *instance, dy2st_error *error) {
  if (!instance) return dy_null_argument(error);
  if (!__atomic_exchange_n(&instance->is_busy, 1, __ATOMIC_ACQUIRE)) return DY2ST_OK;
  return dy2st_fail(error, DY2ST_BAD_INPUT, "Another thread is using this instance. Create one for each thread.");
}

static int dy_leave(model_instance *instance, int status) {
  __atomic_store_n(&instance->is_busy, 0, __ATOMIC_RELEASE);
  return status;
}

/* ---- Running ---- */

static int dy_check_tensor(const dy2st_tensor *given, const dy2st_port *port, const char *line, dy2st_error *error) {
  int fits = given->dtype == port->dtype && given->rank == port->rank;
  for (int axis = 0; fits && axis < port->rank; axis++)
    fits = port->shape[axis] == DY2ST_ANY_SIZE || port->shape[axis] == given->shape[axis];
  if (!fits)
    return dy2st_fail(error, DY2ST_BAD_INPUT, "%s: `%s` must be %s, not %s.", line, port->name,
                      dy_show_type(port->dtype, port->rank, port->shape).text,
                      dy_show_type(given->dtype, given->rank, given->shape).text);
  const i64 bytes = dy_count_bytes(given->dtype, given->rank, given->shape);
  const char *problem = bytes < 0 ? "a size that is negative or too large" : bytes && !given->data ? "no data" : 0;
  for (int axis = 0; axis < given->rank; axis++)
    if (given->shape[axis] > DY_MAX_DIM) problem = "a size that is too large";
  u8 bits = 0;
  for (i64 at = 0; !problem && given->dtype == DY2ST_BOOL && at < bytes; at++) bits |= ((const u8 *)given->data)[at];
  if (bits > 1) problem = "a bool that is neither 0 nor 1";
  return problem ? dy2st_fail(error, DY2ST_BAD_INPUT, "%s: `%s` has %s.", line, port->name, problem) : DY2ST_OK;
}

/* Whether a plan is for these shapes. It notes the open sizes in `sizes`, unless that is null. */
static int dy_match_shapes(const dy_plan *plan, const dy2st_tensor *inputs, int count, i64 *sizes) {
  const i64 *dim = plan->dims;
  for (int index = 0; index < count; index++)
    for (int axis = 0; axis < inputs[index].rank; axis++, dim++) {
      if (*dim >= 0 && *dim != inputs[index].shape[axis]) return 0;
      if (*dim < 0 && sizes) sizes[-1 - *dim] = inputs[index].shape[axis];
    }
  return 1;
}

/* Where generated code may read an input: a copy, if it is misaligned or an earlier output. */
static void *dy_readable(model_instance *instance, const dy_method *method, int index, const dy2st_tensor *input) {
  dy_slot *const copy = instance->methods[method - dy_methods].copies + index;
  const int item = dy_elements[input->dtype].bytes;
  int needs_copy = !input->data || (u64)input->data % (item < 8 ? item : 8);
  const dy_method *each = method;
  do {
    const dy_memory *const memories = instance->methods[each - dy_methods].memories;
    for (int plan = 0; plan < DY_MOST_PLANS && each->plans[plan]; plan++)
      needs_copy |= dy_holds(memories + plan, each->plans[plan], &each->public, input->data);
  } while ((each = dy_methods + each->next_case) != method);
  if (!needs_copy) return (void *)input->data;
  const i64 bytes = dy_count_bytes(input->dtype, input->rank, input->shape);
  if (!dy2st_reserve(copy, bytes + !bytes)) return 0;
  return bytes ? memcpy(copy->data, input->data, bytes) : copy->data;
}

static int dy_run_plan(model_instance *instance, const dy_method *method, int index, const dy2st_tensor *inputs,
                       void *const *data, dy2st_tensor *outputs, dy_report *report) {
  dy2st_error *const error = report->error;
  const dy_plan *const plan = method->plans[index];
  const dy2st_method *const ports = &method->public;
  dy_memory *const memory = instance->methods[method - dy_methods].memories + index;
  dy_frame *const f = &memory->frame;
  if (!f->driver && !dy_open_memory(memory, plan, ports)) {
    const i64 wanted = f->wanted;
    dy_close_memory(memory, plan, ports);
    return dy_no_memory(error, method->line, wanted);
  }
  dy_match_shapes(plan, inputs, ports->input_count, f->sizes);
  for (int input = 0; input < ports->input_count; input++) f->table[input] = data[input];
  f->residents = instance->methods[method - dy_methods].residents;
  if (memory->prepared_for != instance->version) f->is_prepared = 0, memory->prepared_for = instance->version;
  const int status = dy_drive(f, plan, method->line, &instance->is_interrupted, report);
  if (status == DY_WRONG_GUESS) memory->is_refuted = 1, dy_close_memory(memory, plan, ports);
  if (status) return status;
  instance->version += method->updates_weights;
  plan->describe(f, outputs);
  for (int output = 0; output < ports->output_count; output++) {
    const dy2st_port *const port = ports->outputs + output;
    if (port->lists && !dy_gather(f->heap, port, port->lists, *(dy_list *)outputs[output].data, outputs + output))
      return dy_no_memory(error, method->line, f->heap->wanted);
  }
  return DY2ST_OK;
}

static int dy_run_case(model_instance *instance, const dy_method *method, const dy2st_tensor *inputs, void *const *data,
                       dy2st_tensor *outputs, dy_report *report) {
  int status = DY_WRONG_GUESS;
  for (int plan = 0; plan < DY_MOST_PLANS && status == DY_WRONG_GUESS; plan++)
    if (!instance->methods[method - dy_methods].memories[plan].is_refuted &&
        dy_match_shapes(method->plans[plan], inputs, method->public.input_count, 0))
      status = dy_run_plan(instance, method, plan, inputs, data, outputs, report);
  return status;
}

static int dy_run(model_instance *instance, const dy_method *method, const dy2st_tensor *inputs, int input_count,
                  dy2st_tensor *outputs, int output_count, dy2st_error *error) {
  const dy2st_method *const ports = &method->public;
  if (input_count != ports->input_count)
    return dy2st_fail(error, DY2ST_BAD_INPUT, "%s: `%s` takes %d input%s, not %d.", method->line, ports->name,
                      ports->input_count, ports->input_count == 1 ? "" : "s", input_count);
  if (output_count < ports->output_count)
    return dy2st_fail(error, DY2ST_BAD_INPUT, "%s: `%s` gives %d output%s, and there is room for %d.", method->line,
                      ports->name, ports->output_count, ports->output_count == 1 ? "" : "s", output_count);
  if ((input_count && !inputs) || (output_count && !outputs)) return dy_null_argument(error);
  void *data[DY_MOST_INPUTS + 1] = {0};
  for (int index = 0; index < input_count; index++) {
    const dy2st_tensor *const input = inputs + index;
    const int status = dy_check_tensor(input, ports->inputs + index, method->input_lines[index], error);
    if (status) return status;
    if (!(data[index] = dy_readable(instance, method, index, input)))
      return dy_no_memory(error, method->input_lines[index], dy_count_bytes(input->dtype, input->rank, input->shape));
  }
  __atomic_store_n(&instance->is_interrupted, 0, __ATOMIC_RELAXED);
  dy_report report = {.error = error};
  const dy_method **const latest = instance->latest_cases + (method - dy_methods), *const first = *latest;
  int status;
  while ((status = dy_run_case(instance, *latest, inputs, data, outputs, &report)) == DY_WRONG_CASE)
    if ((*latest = dy_methods + (*latest)->next_case) == first) return DY2ST_RAISED;
  return status;
}

dy2st_status model_run_method(model_instance *instance, const char *method, const dy2st_tensor *inputs, int input_count,
                              dy2st_tensor *outputs, int output_count, dy2st_error *error) {
  if (!method) return dy_null_argument(error);
  int index = 0;
  while (index < DY_METHODS && strcmp(method, dy_methods[index].public.name)) index++;
  if (index == DY_METHODS) return dy2st_fail(error, DY2ST_BAD_INPUT, "The model has no method `%s`.", method);
  const int status = dy_enter(instance, error);
  if (status) return status;
  return dy_leave(instance, dy_run(instance, dy_methods + index, inputs, input_count, outputs, output_count, error));
}

dy2st_status model_run(model_instance *instance, const dy2st_tensor *inputs, int input_count, dy2st_tensor *outputs,
                       int output_count, dy2st_error *error) {
  return model_run_method(instance, dy_methods[0].public.name, inputs, input_count, outputs, output_count, error);
}

void model_interrupt(model_instance *instance) {
  if (instance) __atomic_store_n(&instance->is_interrupted, 1, __ATOMIC_RELAXED);
}

/* ---- State ---- */

dy2st_status model_save(model_instance *instance, const char *weights, dy2st_error *error) {
  if (!weights) return dy_null_argument(error);
  const int status = dy_enter(instance, error);
  return status ? status : dy_leave(instance, dy_write_weights(weights, instance->weights, error));
}

/* -1 if there is none, and then `error` says so. */
static int dy_find_weight(const char *name, dy2st_error *error) {
  for (int index = 0; index < DY_WEIGHTS; index++)
    if (!strcmp(name, dy_weights[index].port.name)) return index;
  return dy2st_fail(error, -1, "The model has no weight `%s`.", name);
}

dy2st_status model_get_weight(model_instance *instance, const char *name, dy2st_tensor *value, dy2st_error *error) {
  if (!instance || !name || !value) return dy_null_argument(error);
  const int index = dy_find_weight(name, error);
  if (index < 0) return DY2ST_BAD_INPUT;
  const dy2st_port *const port = &dy_weights[index].port;
  *value = (dy2st_tensor){.dtype = port->dtype, .rank = port->rank, .data = instance->weights[index]};
  for (int axis = 0; axis < port->rank; axis++) value->shape[axis] = port->shape[axis];
  return DY2ST_OK;
}

dy2st_status model_set_weight(model_instance *instance, const char *name, const dy2st_tensor *value, dy2st_error *error) {
  if (!name || !value) return dy_null_argument(error);
  const int index = dy_find_weight(name, error);
  if (index < 0) return DY2ST_BAD_INPUT;
  int status = dy_check_tensor(value, &dy_weights[index].port, __func__, error);
  if (status || (status = dy_enter(instance, error))) return status;
  if (dy_weights[index].bytes) memmove(instance->weights[index], value->data, dy_weights[index].bytes);
  instance->version++;
  return dy_leave(instance, DY2ST_OK);
}

/* As `seed` in tensor/functions/random.py. */
void model_seed(model_instance *instance, int64_t seed) {
  if (instance) *(i64 *)instance->weights[DY_GENERATOR] = dy_random_bits(1, seed) >> 2;
}
