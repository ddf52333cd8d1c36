/* The memory of one plan in one instance, and a run on it. It does what runtime/cpu/frame.py does. */
#include <string.h>
#include <sys/mman.h>

#include "sizes.h"
#include "lists.h"

typedef struct {
  dy_frame frame; /* with no driver until the first run */
  dy_heap heap;
  i64 prepared_for; /* the version of the weights */
  int is_refuted;   /* a guess of its plan was wrong */
} dy_memory;

enum { DY_HUGE_BYTES = 4 << 20, DY_PAGE_BYTES = 4096 };

/* Never null for 0 bytes. What is large asks for huge pages, as NumPy's arrays do. */
static void *dy_aligned(i64 bytes) {
  void *made;
  if (bytes < 0 || posix_memalign(&made, bytes < DY_HUGE_BYTES ? DY_CACHE_LINE : DY_PAGE_BYTES, bytes + !bytes)) return 0;
#ifdef MADV_HUGEPAGE
  if (bytes >= DY_HUGE_BYTES) madvise(made, bytes, MADV_HUGEPAGE);
#endif
  return made;
}

static void dy_close_memory(dy_memory *memory, const dy_plan *plan, const dy2st_method *method) {
  dy_frame *const f = &memory->frame;
  for (int index = 0; f->table && index < method->output_count; index++) free(f->table[method->input_count + index]);
  if (f->slots) dy2st_release(f->slots, plan->heap_slots);
  dy2st_release_heap(&memory->heap);
  free(f->arena), free(f->table), free(f->sizes), free(f->slots);
  *memory = (dy_memory){.is_refuted = memory->is_refuted};
}

/* Whether there was room. If not, the frame says how much it wanted. */
static int dy_open_memory(dy_memory *memory, const dy_plan *plan, const dy2st_method *method) {
  dy_frame *const f = &memory->frame;
  f->table = calloc(plan->table_slots + 1, sizeof *f->table);
  f->sizes = calloc(plan->size_slots + 1, sizeof *f->sizes);
  f->slots = calloc(plan->heap_slots + 1, sizeof *f->slots);
  f->arena = dy_aligned(f->wanted = plan->arena_bytes);
  if (!(f->table && f->sizes && f->slots && f->arena)) return 0;
  for (int index = 0; index < method->output_count; index++) {
    void *const result = f->table[method->input_count + index] = dy_aligned(f->wanted = plan->result_bytes[index]);
    if (!result) return 0;
  }
  for (i64 slot = 0; slot < plan->heap_slots; slot++) /* so that an empty tensor has an address too */
    if (!dy2st_reserve(f->slots + slot, f->wanted = 1)) return 0;
  plan->place_constants(f->table);
  f->driver = plan->driver, f->heap = &memory->heap, f->budget = DY_WORK_BETWEEN_POLLS;
  return 1;
}

static int dy_lies_in(const void *data, const void *start, i64 bytes) { return (u64)data - (u64)start < (u64)bytes; }

/* Whether `data` is in an output of an earlier run, which the next one overwrites. */
static int dy_holds(const dy_memory *memory, const dy_plan *plan, const dy2st_method *method, const void *data) {
  const dy_frame *const f = &memory->frame;
  if (!f->driver) return 0;
  int found = 0;
  for (int index = 0; index < method->output_count; index++)
    found |= dy_lies_in(data, f->table[method->input_count + index], plan->result_bytes[index]);
  for (i64 slot = 0; slot < plan->heap_slots; slot++) found |= dy_lies_in(data, f->slots[slot].data, f->slots[slot].bytes);
  for (const dy_chunk *chunk = memory->heap.first; chunk; chunk = chunk->next) found |= dy_lies_in(data, chunk, chunk->bytes);
  return found;
}

static int dy_has_open_size(const dy2st_port *port) {
  for (int axis = 0; axis < port->rank; axis++)
    if (port->shape[axis] == DY2ST_ANY_SIZE) return 1;
  return 0;
}

/* A list as an output: stacked if its type says that the elements are alike, and else as a DY2ST_LIST.
 * Returns whether there was room. */
static int dy_gather(dy_heap *heap, const dy2st_port *port, int lists, const dy_cell *list, dy2st_tensor *made) {
  const i64 length = dy_length(list);
  const int stacks = lists == 1 && !dy_has_open_size(port);
  *made = (dy2st_tensor){.dtype = stacks ? port->dtype : DY2ST_LIST, .rank = 1, .shape = {length}};
  for (int axis = 0; stacks && axis < port->rank; axis++) made->shape[made->rank++] = port->shape[axis];
  const i64 bytes = dy_count_bytes(made->dtype, made->rank, made->shape);
  char *data = dy_allocate(heap, bytes);
  if (!(made->data = data)) return 0;
  for (i64 depth = length; depth--; data += bytes / length) {
    const dy_item *const item = dy2st_list_item(list, depth); /* A hole reads as zeros. */
    if (stacks) {
      if (item) memcpy(data, item->data, bytes / length);
      else memset(data, 0, bytes / length);
      continue;
    }
    dy2st_tensor *const element = (dy2st_tensor *)data;
    if (lists > 1) {
      if (!dy_gather(heap, port, lists - 1, item ? *(dy_list *)item->data : 0, element)) return 0;
      continue;
    }
    *element = (dy2st_tensor){.dtype = port->dtype, .rank = port->rank, .data = item ? item->data : data};
    for (int axis = 0; axis < port->rank; axis++)
      element->shape[axis] = item ? item->shape[axis] : port->shape[axis] < 0 ? 0 : port->shape[axis];
  }
  return 1;
}

/* Answer the driver until it is done. */
static int dy_drive(dy_frame *f, const dy_plan *plan, const char *line, const int *is_interrupted, dy_report *report) {
  dy2st_error *const error = report->error;
  report->prints = 0;
  f->resume = 0;
  *f->heap = (dy_heap){.first = f->heap->first};
  for (i64 request; (request = f->driver(f)) != DY_DONE;) {
    if (request == DY_NO_MEMORY) return dy_no_memory(error, plan->allocation_lines[f->resume], f->wanted);
    if (request == DY_POLL && __atomic_load_n(is_interrupted, __ATOMIC_RELAXED))
      return dy2st_fail(error, DY2ST_INTERRUPTED, "%s: the run was interrupted.", line);
    const int status = request > 0 ? plan->serve(f, request, report) : DY2ST_OK;
    if (status) return status;
  }
  return DY2ST_OK;
}
