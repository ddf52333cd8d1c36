/* Run-time lists, and the heap that they lie in. Built with the pool. driver.h declares the way in.
 *
 * A list is a persistent stack that can also be indexed: a chain of balanced trees, each of which
 * holds its elements in preorder (Okasaki's skew-binary random-access list). A push or a pop takes
 * constant time, and reading or changing any one element logarithmic time. A missing subtree stands
 * for holes, as does all that lies past the chain, so the gradient of one element is small.
 *
 * No function trusts a list to hold what its type says: each compares the shapes of its items.
 */
#include <stdlib.h>

#include "driver.h"
#include "sanitizer.h"

/* ---- The heap ---- */

struct dy_chunk {
  dy_chunk *next;
  i64 bytes; /* with this header */
};

enum { DY_FIRST_CHUNK_BYTES = 1 << 16 };

static dy_chunk *dy_new_chunk(dy_heap *heap, i64 least) {
  i64 bytes = DY_FIRST_CHUNK_BYTES;
  for (dy_chunk *chunk = heap->first; chunk; chunk = chunk->next) bytes += chunk->bytes;
  dy_chunk *made = bytes > least ? malloc(bytes) : 0;
  if (!made && !(made = malloc(bytes = least))) return 0;
  *made = (dy_chunk){0, bytes};
  return made;
}

/* Null if there is no such memory. What fills a cache line starts on one. */
static void *dy_allocate(dy_heap *heap, i64 bytes) {
  heap->wanted = bytes;
  if (bytes < 0 || bytes > __INT64_MAX__ / 2) return 0;
  const u64 alignment = bytes < DY_CACHE_LINE ? sizeof(i64) : DY_CACHE_LINE;
  for (;;) {
    if (heap->current) {
      const i64 start = heap->used + -((u64)heap->current + heap->used) % alignment;
      if (start + bytes <= heap->current->bytes) {
        heap->used = start + bytes + DY_SANITIZED; /* which leaves a gap */
        DY_UNPOISON((char *)heap->current + start, bytes);
        heap->moved += bytes;
        return (char *)heap->current + start;
      }
    } else if (!heap->first && heap->spare) {
      heap->first = __atomic_exchange_n(&heap->spare->first, 0, __ATOMIC_ACQ_REL);
    }
    dy_chunk **next = heap->current ? &heap->current->next : &heap->first;
    if (!*next && !(*next = dy_new_chunk(heap, bytes + 2 * DY_CACHE_LINE))) return 0;
    heap->current = *next;
    heap->used = sizeof(dy_chunk);
    DY_POISON(heap->current + 1, heap->current->bytes - heap->used);
  }
}

/* Its lists are dead. Its chunks replace those of its spare, for a later call to take. */
void dy2st_release_heap(dy_heap *heap) {
  dy_chunk *chunk = heap->first;
  if (chunk && heap->spare) chunk = __atomic_exchange_n(&heap->spare->first, chunk, __ATOMIC_ACQ_REL);
  for (dy_chunk *next; chunk; chunk = next) {
    next = chunk->next;
    free(chunk);
  }
}

/* What every hole reads as. */
static void *dy_zeros(dy_heap *heap, i64 bytes) {
  if (heap->zeros && (u64)bytes <= (u64)heap->zero_bytes) return heap->zeros;
  if (bytes >= 0 && bytes < 2 * heap->zero_bytes) bytes = 2 * heap->zero_bytes;
  void *zeros = dy_allocate(heap, bytes);
  if (!zeros) return 0;
  heap->zero_bytes = bytes;
  return heap->zeros = __builtin_memset(zeros, 0, bytes);
}

/* ---- Items ---- */

typedef struct {
  char *data; /* of a list within a list: the word that is that list */
  i64 bytes;
  i64 shape[];
} dy_item;

/* Negative on overflow. */
static i64 dy_bytes(i64 item_bytes, i64 rank, const i64 *shape) {
  i64 bytes = item_bytes;
  for (i64 axis = 0; axis < rank; axis++) {
    if (!shape[axis]) return 0;
    bytes = dy2st_size_product(bytes, shape[axis]);
  }
  return bytes;
}

static int dy_same_shape(i64 rank, const i64 *first, const i64 *second) {
  while (rank--)
    if (first[rank] != second[rank]) return 0;
  return 1;
}

/* Whether `size` is what `*expected` asks for, which then holds it. */
static int dy_matches(i64 *expected, i64 size) {
  if (*expected == DY_ANY_SIZE) *expected = size;
  return *expected == size;
}

static dy_item *dy_new_item(dy_heap *heap, i64 rank, const i64 *shape, i64 bytes, const void *data) {
  dy_item *item = dy_allocate(heap, sizeof(dy_item) + rank * sizeof(i64));
  if (!item || !(item->data = dy_allocate(heap, bytes))) return 0;
  item->bytes = bytes;
  for (i64 axis = 0; axis < rank; axis++) item->shape[axis] = shape[axis];
  if (data && bytes) __builtin_memcpy(item->data, data, bytes);
  return item;
}

static dy_item *dy_copy_in(dy_heap *heap, const i64 *form, const void *data) {
  const i64 rank = DY_RANK(form), *shape = DY_SHAPE(form);
  return dy_new_item(heap, rank, shape, dy_bytes(DY_ITEM_BYTES(form), rank, shape), data);
}

/* ---- Cells. One is changed only by the call that made it. runtime/cpu/stacks.py reads `length`. ---- */

struct dy_cell {
  i64 length, filled; /* if it is the top: how many elements there are, and how many are no holes */
  i64 size;           /* if it is on the chain: of its tree, whose left side holds half */
  dy_cell *next;      /* and the tree below */
  dy_cell *left, *right;
  dy_item *item;  /* null for a hole */
  dy_cell *owner; /* the top of the sum that it was copied for */
};

static const dy_cell dy_hole = {.size = 1};

static dy_cell *dy_copy_cell(dy_heap *heap, const dy_cell *cell, dy_cell *owner) {
  dy_cell *copy = dy_allocate(heap, sizeof(dy_cell));
  if (!copy) return 0;
  *copy = cell ? *cell : dy_hole;
  copy->owner = owner;
  return copy;
}

static i64 dy_length(const dy_cell *list) { return list ? list->length : 0; }

/* Null for a hole, and past the end. */
dy_item *dy2st_list_item(const dy_cell *cell, i64 depth) {
  for (; cell && depth >= cell->size; cell = cell->next) depth -= cell->size;
  for (i64 size = cell ? cell->size : 0; cell && depth > 0;) {
    const i64 half = size / 2;
    if (--depth < half) cell = cell->left, size = half;
    else cell = cell->right, size -= half + 1, depth -= half;
  }
  return cell ? cell->item : 0;
}

static dy_cell *dy_pushed(dy_heap *heap, dy_cell *list, dy_item *item) {
  dy_cell *top = dy_allocate(heap, sizeof(dy_cell));
  if (!top) return 0;
  const i64 filled = (list ? list->filled : 0) + !!item;
  *top = (dy_cell){.length = dy_length(list) + 1, .filled = filled, .size = 1, .next = list, .item = item};
  if (list && list->next && list->size == list->next->size) {
    top->left = list, top->right = list->next;
    top->size = 2 * list->size + 1, top->next = list->next->next;
  }
  return top;
}

static i64 dy_give(dy_cell **result, dy_cell *list) {
  if (!list) return DY_NO_MEMORY;
  *result = list;
  return DY_DONE;
}

/* With no `form`, it pushes a hole. */
i64 dy2st_list_push(dy_heap *heap, i64 *form, dy_cell **result, dy_list *list, const void *data) {
  dy_item *item = form ? dy_copy_in(heap, form, data) : 0;
  return item || !form ? dy_give(result, dy_pushed(heap, *list, item)) : DY_NO_MEMORY;
}

i64 dy2st_list_length(DY_MAYBE_UNUSED dy_heap *heap, i64 *result, dy_list *list) {
  return *result = dy_length(*list), DY_DONE;
}

/* `tree`, as a link of a chain. One that was pushed there is still right. */
static dy_cell *dy_linked(dy_heap *heap, dy_cell *tree, i64 size, dy_cell *next) {
  if (tree && tree->size == size && tree->next == next) return tree;
  if ((tree = dy_copy_cell(heap, tree, 0))) tree->size = size, tree->next = next;
  return tree;
}

i64 dy2st_list_pop(dy_heap *heap, dy_cell **result, dy_list *list) {
  const dy_cell *top = *list;
  if (dy_length(top) < 2) return *result = 0, DY_DONE;
  const i64 half = top->size / 2, other = top->size - 1 - half;
  const i64 length = top->length - 1, filled = top->filled - !!top->item;
  dy_cell *rest = top->next;
  if (other && !(rest = dy_linked(heap, top->right, other, rest))) return DY_NO_MEMORY;
  if (half && !(rest = dy_linked(heap, top->left, half, rest))) return DY_NO_MEMORY;
  if (!rest || rest->length != length || rest->filled != filled) {
    if ((rest = dy_copy_cell(heap, rest, 0))) rest->length = length, rest->filled = filled;
  }
  return dy_give(result, rest);
}

/* Points `result` at the element in its place, or at zeros. */
i64 dy2st_list_element(dy_heap *heap, i64 *form, void **result, dy_list *list, const i64 *depth) {
  const dy_item *item = dy2st_list_item(*list, *depth);
  i64 *shape = DY_SHAPE(form);
  for (i64 axis = 0; axis < DY_RANK(form); axis++)
    if (!dy_matches(shape + axis, item ? item->shape[axis] : 0) && item) return DY_WRONG_SHAPE;
  *result = item ? item->data : dy_zeros(heap, dy_bytes(DY_ITEM_BYTES(form), DY_RANK(form), shape));
  return *result ? DY_DONE : DY_NO_MEMORY;
}

/* The only cell of a new list of `length` elements. */
static dy_cell *dy_lone_cell(dy_heap *heap, const i64 *form, const void *data, i64 length) {
  if (length > DY_MAX_DIM) return heap->wanted = dy2st_size_product(length, sizeof(i64)), (dy_cell *)0;
  dy_item *item = dy_copy_in(heap, form, data);
  return item ? dy_pushed(heap, 0, item) : 0;
}

i64 dy2st_list_full(dy_heap *heap, i64 *form, dy_cell **result, const i64 *length, const void *data) {
  if (*length < 1) return *result = 0, DY_DONE;
  dy_cell *cell = dy_lone_cell(heap, form, data, *length);
  if (cell) cell->left = cell->right = cell, cell->length = cell->filled = cell->size = *length;
  return dy_give(result, cell);
}

i64 dy2st_list_single(dy_heap *heap, i64 *form, dy_cell **result, const void *data, const i64 *depth) {
  dy_cell *cell = dy_lone_cell(heap, form, data, *depth);
  if (!cell || *depth < 1) return dy_give(result, cell);
  dy_cell *holes = dy_linked(heap, 0, *depth, cell);
  if (holes) holes->length = *depth + 1, holes->filled = 1;
  return dy_give(result, holes);
}

/* ---- Changes within a list. Two that are added are lined up from the top. ---- */

typedef enum { DY_BOOLS, DY_INTEGERS, DY_FLOATS, DY_BFLOATS, DY_COMPLEXES } dy_kind;

typedef struct {
  dy_heap *heap;
  dy_kind kind;
  i64 item_bytes, rank;
  i64 nesting; /* how many lists lie between this one and its tensors */
  dy_cell *top;
} dy_sum;

static i64 dy_add_lists(dy_sum sum, dy_cell **result, dy_cell *first, dy_cell *second);

/* What `*link` points to, made the sum's own. */
static dy_cell *dy_owned(dy_sum *sum, dy_cell **link) {
  if (!*link || (*link)->owner != sum->top) *link = dy_copy_cell(sum->heap, *link, sum->top);
  return *link;
}

static dy_cell *dy_owned_at(dy_sum *sum, i64 depth) {
  dy_cell *cell = sum->top;
  for (i64 passed = 0; depth >= cell->size;) {
    const int is_last = !cell->next;
    passed += cell->size, depth -= cell->size;
    if (!(cell = dy_owned(sum, &cell->next))) return 0;
    if (is_last) cell->size = passed + depth; /* It doubles, so the chain stays short. */
  }
  for (i64 size = cell->size; cell && depth > 0;) {
    const i64 half = size / 2;
    if (--depth < half) cell = dy_owned(sum, &cell->left), size = half;
    else cell = dy_owned(sum, &cell->right), size -= half + 1, depth -= half;
  }
  return cell;
}

#define DY_COMBINE(T, operator)                      \
  for (i64 i = 0; i < x->bytes / (i64)sizeof(T); i++) \
  ((T *)z->data)[i] = ((const T *)x->data)[i] operator((const T *)y->data)[i]

#define DY_ADD_HALVES(T)                                       \
  for (i64 i = 0; i < x->bytes / (i64)sizeof(T); i++)          \
  ((T *)z->data)[i] = dy_narrow_##T(dy_round_##T(              \
      dy_widen_##T(((const T *)x->data)[i]) + dy_widen_##T(((const T *)y->data)[i])))

static i64 dy_add_item(dy_sum *sum, i64 depth, dy_item *y) {
  dy_cell *cell = dy_owned_at(sum, depth);
  if (!cell) return DY_NO_MEMORY;
  const dy_item *x = cell->item;
  if (!x) return cell->item = y, sum->top->filled++, DY_DONE;
  const i64 rank = sum->nesting ? 0 : sum->rank;
  if (!dy_same_shape(rank, x->shape, y->shape)) return DY_WRONG_SHAPE;
  dy_item *z = cell->item = dy_new_item(sum->heap, rank, x->shape, x->bytes, 0);
  if (!z) return DY_NO_MEMORY;
  if (sum->nesting) {
    const dy_sum inner = {sum->heap, sum->kind, sum->item_bytes, sum->rank, sum->nesting - 1, 0};
    return dy_add_lists(inner, (dy_cell **)z->data, *(dy_list *)x->data, *(dy_list *)y->data);
  }
  if (sum->kind == DY_BOOLS) DY_COMBINE(u8, |);
  else if (sum->kind == DY_COMPLEXES && sum->item_bytes == 8) DY_COMBINE(f32, +);
  else if (sum->kind == DY_COMPLEXES) DY_COMBINE(f64, +);
  else if (sum->kind == DY_BFLOATS) DY_ADD_HALVES(bf16);
  else if (sum->kind == DY_FLOATS && sum->item_bytes == 2) DY_ADD_HALVES(f16);
  else if (sum->kind == DY_FLOATS && sum->item_bytes == 4) DY_COMBINE(f32, +);
  else if (sum->kind == DY_FLOATS) DY_COMBINE(f64, +);
  else if (sum->item_bytes == 1) DY_COMBINE(u8, +);
  else if (sum->item_bytes == 2) DY_COMBINE(u16, +);
  else if (sum->item_bytes == 4) DY_COMBINE(u32, +);
  else DY_COMBINE(u64, +);
  return DY_DONE;
}

static i64 dy_add_tree(dy_sum *sum, const dy_cell *tree, i64 size, i64 depth) {
  if (!tree || !size) return DY_DONE;
  const i64 half = size / 2;
  i64 status = tree->item ? dy_add_item(sum, depth, tree->item) : DY_DONE;
  if (!status) status = dy_add_tree(sum, tree->left, half, depth + 1);
  return status ? status : dy_add_tree(sum, tree->right, size - 1 - half, depth + 1 + half);
}

/* The one with fewer items goes into the other, with which the result shares all else. */
static i64 dy_add_lists(dy_sum sum, dy_cell **result, dy_cell *first, dy_cell *second) {
  if (!first || !second) return *result = first ? first : second, DY_DONE;
  const dy_cell *few = first->filled < second->filled ? first : second;
  if (!(sum.top = dy_copy_cell(sum.heap, few == first ? second : first, 0))) return DY_NO_MEMORY;
  if (few->length > sum.top->length) sum.top->length = few->length;
  for (i64 depth = 0; few; depth += few->size, few = few->next) {
    const i64 status = dy_add_tree(&sum, few, few->size, depth);
    if (status) return status;
  }
  return dy_give(result, sum.top);
}

/* The innermost elements have the `form`. */
i64 dy2st_list_add(dy_heap *heap, i64 *form, dy_cell **result, dy_list *first, dy_list *second, i64 nesting, i64 kind) {
  return dy_add_lists((dy_sum){heap, kind, DY_ITEM_BYTES(form), DY_RANK(form), nesting, 0}, result, *first, *second);
}

/* A copy of the list that has a hole at `depth`, and a top of its own. */
static dy_cell *dy_erased(dy_heap *heap, const dy_cell *list, i64 depth) {
  dy_sum copy = {.heap = heap, .top = dy_copy_cell(heap, list, 0)};
  dy_cell *cell = copy.top ? dy_owned_at(&copy, depth) : 0;
  if (!cell) return 0;
  copy.top->filled -= !!cell->item;
  cell->item = 0;
  return copy.top;
}

i64 dy2st_list_erase(dy_heap *heap, dy_cell **result, dy_list *list, const i64 *depth) {
  if ((u64)*depth >= (u64)dy_length(*list)) return *result = *list, DY_DONE;
  return dy_give(result, dy_erased(heap, *list, *depth));
}

i64 dy2st_list_drop(dy_heap *heap, dy_cell **result, dy_list *list) {
  if (dy_length(*list) < 2) return *result = 0, DY_DONE;
  dy_cell *shorter = dy_erased(heap, *list, (*list)->length - 1);
  if (shorter) shorter->length--;
  return dy_give(result, shorter);
}

/* ---- `stack` and `concat`, and their gradients. The `form` is that of the joined tensor. ---- */

i64 dy2st_list_measure(dy_heap *heap, i64 *form, dy_list *list, i64 axis, i64 stack) {
  i64 *shape = DY_SHAPE(form), total = 0;
  heap->moved += dy_length(*list) * sizeof(dy_cell);
  for (i64 depth = 0; depth < dy_length(*list); depth++) {
    const dy_item *item = dy2st_list_item(*list, depth);
    if (!item) return DY_WRONG_SHAPE;
    for (i64 dim = 0; dim < DY_RANK(form); dim++)
      if (dim != axis && !dy_matches(shape + dim, item->shape[dim - (stack && dim > axis)])) return DY_WRONG_SHAPE;
    if ((total += stack ? 1 : item->shape[axis]) > DY_MAX_DIM) return heap->wanted = DY_NO_SIZE, DY_NO_MEMORY;
  }
  return *list && dy_matches(shape + axis, total) ? DY_DONE : DY_WRONG_SHAPE;
}

/* `like` has been measured. Where `list` has a hole, the result has zeros. */
i64 dy2st_list_join(dy_heap *heap, i64 *form, char *result, dy_list *list, dy_list *like, i64 axis, i64 stack) {
  const i64 rows = dy_bytes(1, axis, DY_SHAPE(form));
  const i64 bytes = dy_bytes(DY_ITEM_BYTES(form), DY_RANK(form), DY_SHAPE(form));
  heap->moved += bytes;
  for (i64 depth = dy_length(*like); bytes && depth--;) {
    const dy_item *item = dy2st_list_item(*list, depth), *model = dy2st_list_item(*like, depth);
    if (item && !dy_same_shape(DY_RANK(form) - stack, item->shape, model->shape)) return DY_WRONG_SHAPE;
    const i64 width = model->bytes / rows, pitch = bytes / rows;
    for (i64 row = 0; width && row < rows; row++) {
      if (item) __builtin_memcpy(result + row * pitch, item->data + row * width, width);
      else __builtin_memset(result + row * pitch, 0, width);
    }
    result += width;
  }
  return DY_DONE;
}

i64 dy2st_list_split(dy_heap *heap, i64 *form, dy_cell **result, const char *joined, dy_list *like, i64 axis, i64 stack) {
  const i64 status = *like ? dy2st_list_measure(heap, form, like, axis, stack) : DY_DONE;
  if (status) return status;
  const i64 rows = dy_bytes(1, axis, DY_SHAPE(form));
  const i64 bytes = dy_bytes(DY_ITEM_BYTES(form), DY_RANK(form), DY_SHAPE(form));
  dy_cell *pieces = 0;
  for (i64 depth = dy_length(*like); depth--;) {
    const dy_item *model = dy2st_list_item(*like, depth);
    dy_item *item = dy_new_item(heap, DY_RANK(form) - stack, model->shape, model->bytes, 0);
    if (!item || !(pieces = dy_pushed(heap, pieces, item))) return DY_NO_MEMORY;
    if (!item->bytes) continue;
    const i64 width = item->bytes / rows, pitch = bytes / rows;
    for (i64 row = 0; row < rows; row++) __builtin_memcpy(item->data + row * width, joined + row * pitch, width);
    joined += width;
  }
  return *result = pieces, DY_DONE;
}
