/* NumPy's .npy files: versions 1 to 3, in either order of axes and of bytes. */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base.h"
#include "elements.h"

/* By dtype. NumPy has no bfloat16, and stores the one of ml_dtypes as two plain bytes. */
static const char *const npy_codes[] = {"b1", "u1", "i1", "i2", "i4", "i8", "f2", "V2", "f4", "f8", "c8", "c16"};
static const char npy_magic[] = "\x93NUMPY", npy_damaged[] = "its header is damaged";
enum { NPY_MAGIC_BYTES = sizeof npy_magic - 1, NPY_LONGEST_HEADER = 1 << 20 };

typedef struct {
  dy2st_tensor tensor;
  int is_swapped, is_fortran;
} npy_header;

/* ---- The header is a Python dict. Each function moves `*at` past what it takes. ---- */

static int npy_take(const char **at, const char *token) {
  while (isspace((u8)**at)) ++*at;
  if (strncmp(*at, token, strlen(token))) return 0;
  *at += strlen(token);
  return 1;
}

static int npy_take_string(const char **at, char *text, size_t room) {
  const char *const quote = npy_take(at, "'") ? "'" : npy_take(at, "\"") ? "\"" : 0;
  const size_t length = quote ? strcspn(*at, quote) : room;
  if (length >= room || !(*at)[length]) return 0;
  memcpy(text, *at, length);
  text[length] = 0;
  *at += length + 1;
  return 1;
}

/* Null, or what is wrong; and so for the functions below. */
static const char *npy_take_dtype(const char **at, npy_header *header) {
  static char problem[160];
  char text[32];
  if (npy_take(at, "[")) return "it holds records with fields, and not plain numbers";
  if (!npy_take_string(at, text, sizeof text)) return npy_damaged;
  const char *const code = text + (*text && strchr("<>|=", *text));
  header->is_swapped = *text == '>';
  for (int dtype = 0; dtype < DY2ST_LIST; dtype++)
    if (!strcmp(code, npy_codes[dtype])) return header->tensor.dtype = dtype, (const char *)0;
  if (*code == 'O') return "it holds pickled Python objects, as a ragged list gives, and not plain numbers";
  snprintf(problem, sizeof problem, "no tensor has its dtype, '%s'. Convert it with astype", text);
  return problem;
}

static const char *npy_take_shape(const char **at, dy2st_tensor *tensor) {
  if (!npy_take(at, "(")) return npy_damaged;
  for (tensor->rank = 0; !npy_take(at, ")");) {
    if (!isdigit((u8)**at)) return npy_damaged;
    if (tensor->rank == DY2ST_MAX_RANK) return "it has too many axes";
    char *end;
    errno = 0;
    tensor->shape[tensor->rank++] = strtoll(*at, &end, 10);
    *at = end + (*end == 'L'); /* of Python 2 */
    if (errno || (!npy_take(at, ",") && **at != ')')) return npy_damaged;
  }
  return 0;
}

static const char *npy_parse(const char *at, npy_header *header) {
  int seen = 0;
  if (!npy_take(&at, "{")) return npy_damaged;
  while (!npy_take(&at, "}")) {
    char key[16];
    const char *problem = npy_damaged;
    if (!npy_take_string(&at, key, sizeof key) || !npy_take(&at, ":")) return problem;
    if (!strcmp(key, "descr")) seen |= 1, problem = npy_take_dtype(&at, header);
    else if (!strcmp(key, "shape")) seen |= 2, problem = npy_take_shape(&at, &header->tensor);
    else if (!strcmp(key, "fortran_order") && ((header->is_fortran = npy_take(&at, "True")) || npy_take(&at, "False")))
      seen |= 4, problem = 0;
    if (problem) return problem;
    if (!npy_take(&at, ",") && *at != '}') return npy_damaged;
  }
  return seen == 7 ? 0 : npy_damaged;
}

static const char *npy_read_header(FILE *file, npy_header *header) {
  u8 start[NPY_MAGIC_BYTES + 2] = {0};
  u32 length = 0;
  const size_t count = fread(start, 1, sizeof start, file);
  if (!count) return "it is empty";
  if (!memcmp(start, "PK", 2)) return "it is an .npz archive. Write each array with numpy.save";
  if (count < sizeof start || memcmp(start, npy_magic, NPY_MAGIC_BYTES))
    return "it is not a .npy file. Write it with numpy.save";
  const int version = start[NPY_MAGIC_BYTES];
  if (version < 1 || version > 3) return "its version of the .npy format is not 1, 2 or 3";
  if (!fread(&length, version == 1 ? 2 : 4, 1, file)) return "it is truncated";
  if (length > NPY_LONGEST_HEADER) return npy_damaged;
  char *const text = calloc(length + 1, 1);
  if (!text) return strerror(ENOMEM);
  const char *const problem = fread(text, 1, length, file) == length ? npy_parse(text, header) : "it is truncated";
  free(text);
  return problem;
}

/* ---- The elements ---- */

static void npy_swap_bytes(u8 *data, i64 bytes, dy2st_dtype dtype) {
  const int width = dy_elements[dtype].bytes / (dtype == DY2ST_COMPLEX64 || dtype == DY2ST_COMPLEX128 ? 2 : 1);
  for (; bytes; bytes -= width, data += width)
    for (int low = 0, high = width - 1; low < high; low++, high--) {
      const u8 byte = data[low];
      data[low] = data[high], data[high] = byte;
    }
}

/* From the order in which the first axis runs fastest. */
static void npy_to_row_major(u8 *target, const u8 *source, i64 bytes, const dy2st_tensor *tensor) {
  const int item = dy_elements[tensor->dtype].bytes;
  for (i64 flat = 0; flat < bytes / item; flat++) {
    i64 at = 0, rest = flat;
    for (int axis = 0; axis < tensor->rank; rest /= tensor->shape[axis++])
      at = at * tensor->shape[axis] + rest % tensor->shape[axis];
    memcpy(target + at * item, source + flat * item, item);
  }
}

static u8 *npy_allocate(i64 bytes) {
  void *made;
  return posix_memalign(&made, DY_CACHE_LINE, bytes + !bytes) ? 0 : made;
}

static const char *npy_read_open(FILE *file, dy2st_tensor *tensor) {
  npy_header header = {.is_swapped = 0};
  const char *const problem = npy_read_header(file, &header);
  if (problem) return problem;
  *tensor = header.tensor;
  const i64 bytes = dy_count_bytes(tensor->dtype, tensor->rank, tensor->shape);
  struct stat facts;
  if (bytes < 0) return npy_damaged;
  if (!fstat(fileno(file), &facts) && S_ISREG(facts.st_mode) && bytes > facts.st_size) return "it is truncated";
  u8 *const data = npy_allocate(bytes);
  if (!(tensor->data = data)) return strerror(ENOMEM);
  if ((i64)fread(data, 1, bytes, file) != bytes) return "it is truncated";
  if (header.is_swapped) npy_swap_bytes(data, bytes, tensor->dtype);
  for (i64 at = 0; tensor->dtype == DY2ST_BOOL && at < bytes; at++) data[at] = data[at] != 0;
  if (!header.is_fortran) return 0;
  u8 *const turned = npy_allocate(bytes);
  if (!turned) return strerror(ENOMEM);
  npy_to_row_major(turned, data, bytes, tensor);
  free(data);
  tensor->data = turned;
  return 0;
}

/* The caller frees the tensor's data, also after a failure. */
static const char *npy_read(const char *path, dy2st_tensor *tensor) {
  FILE *const file = fopen(path, "rb");
  if (!file) return strerror(errno);
  const char *problem = npy_read_open(file, tensor);
  if (ferror(file)) problem = strerror(errno);
  fclose(file);
  return problem;
}

/* In place. */
static void npy_round_to_bfloat16(dy2st_tensor *tensor) {
  const i64 count = dy_count_bytes(tensor->dtype, tensor->rank, tensor->shape) / sizeof(f32);
  for (i64 at = 0; at < count; at++)
    ((bf16 *)tensor->data)[at] = dy_narrow_bf16(dy_round_bf16(((const f32 *)tensor->data)[at]));
  tensor->dtype = DY2ST_BFLOAT16;
}

/* One tensor of `type`, whose elements are those of the `pieces` in turn. bfloat16 becomes float32. */
static const char *npy_write(const char *path, const dy2st_tensor *type, const dy2st_tensor *pieces, i64 count) {
  const int widens = type->dtype == DY2ST_BFLOAT16;
  char text[128 + 22 * DY2ST_MAX_RANK];
  int used = snprintf(text, sizeof text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                      dy_elements[type->dtype].bytes == 1 ? '|' : '<', npy_codes[widens ? DY2ST_FLOAT32 : type->dtype]);
  for (int axis = 0; axis < type->rank; axis++)
    used += snprintf(text + used, sizeof text - used, "%" PRId64 ", ", type->shape[axis]);
  used += snprintf(text + used, sizeof text - used, "), }");
  const int before = NPY_MAGIC_BYTES + 4, length = (before + used + 64) / 64 * 64 - before;
  FILE *const file = fopen(path, "wb");
  if (!file) return strerror(errno);
  fprintf(file, "%s%c%c%c%c%-*s\n", npy_magic, 1, 0, length & 255, length >> 8, length - 1, text);
  for (const dy2st_tensor *piece = pieces; piece < pieces + count; piece++) {
    const i64 bytes = dy_count_bytes(piece->dtype, piece->rank, piece->shape);
    if (!widens) fwrite(piece->data, 1, bytes, file);
    for (i64 at = 0; widens && at < bytes / 2; at++)
      fwrite(&(f32){dy_widen_bf16(((const bf16 *)piece->data)[at])}, sizeof(f32), 1, file);
  }
  const int has_failed = ferror(file);
  return fclose(file) || has_failed ? strerror(errno) : 0;
}
