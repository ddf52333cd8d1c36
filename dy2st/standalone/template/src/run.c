/* The `run` program: .npy files in, .npy files out. It uses only the public header of the library. */
#define _GNU_SOURCE
#include <limits.h>
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

#include "npy.h"

static const char usage[] =
    "usage: run [INPUT.npy...] -o OUT [options]\n"
    "Runs the model, and writes its outputs as OUT/0.npy, OUT/1.npy and so on.\n\n"
    "  --method NAME        run this method, and not the first\n"
    "  --weights FILE       read these weights, and not weights.safetensors beside the program\n"
    "  --save-weights FILE  write the weights afterwards, as a training step has left them\n"
    "  --seed N             draw what Python draws after dy2st.seed(N)\n"
    "  --threads N          use so many threads\n"
    "  --repeat N           run N times, and print the median time of a run\n";

enum { FAILED = 1, BAD_COMMAND_LINE = 2, PATH_BYTES = 4096 };

typedef struct {
  const char *output, *method, *weights, *save_weights, *seed, *threads, *repeat;
  char **inputs;
  int input_count, wants_help;
} options;

__attribute__((format(printf, 2, 3))) static int complain(int status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  fputs("run: ", stderr);
  vfprintf(stderr, format, values);
  fputs(status == BAD_COMMAND_LINE ? " See `run --help`.\n" : "\n", stderr);
  va_end(values);
  return status;
}

/* ---- The command line ---- */

static void show_ports(const char *heading, const dy2st_port *ports, int count) {
  for (const dy2st_port *port = ports; port < ports + count; port++)
    printf("  %s %d: %s, %s%s\n", heading, (int)(port - ports), port->name, port->lists ? "a list of " : "",
           dy_show_type(port->dtype, port->rank, port->shape).text);
}

static void show_help(void) {
  fputs(usage, stdout);
  const dy2st_method *method;
  for (int index = 0; (method = model_method(index)); index++) {
    printf("\n%s\n", method->name);
    show_ports("input", method->inputs, method->input_count);
    show_ports("output", method->outputs, method->output_count);
  }
}

/* The inputs are moved to the front of `words`. */
static int parse(int count, char **words, options *given) {
  const struct {
    const char *name, **value;
  } known[] = {{"-o", &given->output},       {"--output", &given->output},   {"--method", &given->method},
               {"--weights", &given->weights}, {"--seed", &given->seed},     {"--save-weights", &given->save_weights},
               {"--threads", &given->threads}, {"--repeat", &given->repeat}, {0, 0}};
  given->inputs = words;
  for (int at = 0, has_options = 1; at < count; at++) {
    char *const word = words[at];
    const size_t length = strcspn(word, "=");
    int index = 0;
    while (known[index].name && (strlen(known[index].name) != length || strncmp(word, known[index].name, length))) index++;
    if (!has_options || *word != '-') words[given->input_count++] = word;
    else if (!strcmp(word, "--")) has_options = 0;
    else if (!strcmp(word, "-h") || !strcmp(word, "--help")) given->wants_help = 1;
    else if (!known[index].name) return complain(BAD_COMMAND_LINE, "There is no option %s.", word);
    else if (!word[length] && at + 1 == count) return complain(BAD_COMMAND_LINE, "%s needs a value.", word);
    else *known[index].value = word[length] ? word + length + 1 : words[++at];
  }
  if (given->wants_help || (given->output && *given->output)) return 0;
  return complain(BAD_COMMAND_LINE, "Name a folder for the outputs with -o.");
}

/* An option that is not given leaves `*value` alone. */
static int parse_number(const char *name, const char *text, long long least, long long most, long long *value) {
  if (!text) return 0;
  char *end;
  errno = 0;
  *value = strtoll(text, &end, 10);
  if (!errno && end != text && !*end && *value >= least && *value <= most) return 0;
  return complain(BAD_COMMAND_LINE, "%s must be a whole number from %lld to %lld, not '%s'.", name, least, most, text);
}

static const char *weights_beside(const char *program, char *path) {
  static const char name[] = "weights.safetensors";
  const ssize_t length = readlink("/proc/self/exe", path, PATH_BYTES - sizeof name);
  if (length > 0) path[length] = 0;
  else snprintf(path, PATH_BYTES - sizeof name, "%s", program);
  char *const slash = strrchr(path, '/');
  strcpy(slash ? slash + 1 : path, name);
  return path;
}

/* ---- Outputs ---- */

static int make_folders(const char *folder) {
  char path[PATH_BYTES];
  if (strlen(folder) >= sizeof path) return complain(FAILED, "The name of the output folder is too long.");
  strcpy(path, folder);
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') *slash = 0, mkdir(path, 0777);
  struct stat facts;
  if (!mkdir(path, 0777) || (errno == EEXIST && !stat(path, &facts) && S_ISDIR(facts.st_mode))) return 0;
  return complain(FAILED, "Cannot make the folder %s: %s.", folder, strerror(errno));
}

/* Whether a list's elements are tensors of one shape. */
static int are_alike(const dy2st_tensor *items, i64 count) {
  for (i64 index = 0; index < count; index++)
    if (items[index].dtype == DY2ST_LIST || items[index].rank != items->rank ||
        memcmp(items[index].shape, items->shape, items->rank * sizeof(i64)))
      return 0;
  return 1;
}

static int join(char *path, const char *folder, i64 index, const char *suffix) {
  return snprintf(path, PATH_BYTES, "%s/%lld%s", folder, (long long)index, suffix) < PATH_BYTES;
}

/* Remove what an earlier run wrote for a list's elements from `first` on. */
static void remove_elements(const char *folder, i64 first) {
  char path[PATH_BYTES];
  while (join(path, folder, first++, ".npy") && !unlink(path)) continue;
}

static int is_input(const options *given, const char *path) {
  struct stat file, input;
  for (int index = 0; index < given->input_count && !stat(path, &file); index++)
    if (!stat(given->inputs[index], &input) && input.st_dev == file.st_dev && input.st_ino == file.st_ino) return 1;
  return 0;
}

/* What a method with more outputs wrote would pass for this one's. */
static void remove_other_outputs(const options *given, int first) {
  char path[PATH_BYTES];
  for (int method = 0; model_method(method); method++)
    for (; first < model_method(method)->output_count; first++)
      if (join(path, given->output, first, ".npy") && !is_input(given, path)) unlink(path);
}

/* A list is stacked if it can be, and is a folder if not. */
static int write_output(const char *folder, i64 index, const dy2st_tensor *output, const dy2st_port *port) {
  char file[PATH_BYTES], inner[PATH_BYTES];
  if (!join(file, folder, index, ".npy") || !join(inner, folder, index, ""))
    return complain(FAILED, "The name of the output folder is too long.");
  const int is_list = output->dtype == DY2ST_LIST;
  const dy2st_tensor *const items = is_list ? output->data : output;
  const i64 count = is_list ? output->shape[0] : 1;
  if (!are_alike(items, count)) {
    int status = make_folders(inner);
    for (i64 item = 0; item < count && !status; item++) status = write_output(inner, item, items + item, port);
    unlink(file);
    remove_elements(inner, count);
    return status;
  }
  dy2st_tensor type = *output;
  if (is_list) {
    type.dtype = port->dtype;
    for (int axis = 0; count && axis < items->rank; axis++) type.shape[type.rank++] = items->shape[axis];
    remove_elements(inner, 0);
    rmdir(inner);
  }
  const char *const problem = npy_write(file, &type, items, count);
  return problem ? complain(FAILED, "Cannot write %s: %s.", file, problem) : 0;
}

/* ---- Running ---- */

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

static int by_size(const void *x, const void *y) {
  return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

/* All that `main` must free. */
typedef struct {
  model_instance *instance;
  dy2st_tensor *inputs, *outputs;
  double *times;
} job;

static int run(const options *given, const char *program, job *job) {
  long long seed = 0, threads = 0, repeat = 1;
  if (parse_number("--seed", given->seed, LLONG_MIN, LLONG_MAX, &seed) ||
      parse_number("--threads", given->threads, 1, DY_MAX_THREADS, &threads) ||
      parse_number("--repeat", given->repeat, 1, INT_MAX, &repeat))
    return BAD_COMMAND_LINE;
  const dy2st_method *method = model_method(0);
  for (int index = 1; given->method && method && strcmp(method->name, given->method); index++) method = model_method(index);
  if (!method) return complain(BAD_COMMAND_LINE, "The model has no method `%s`.", given->method);
  job->inputs = calloc(given->input_count + 1, sizeof *job->inputs);
  job->outputs = calloc(method->output_count + 1, sizeof *job->outputs);
  job->times = calloc(repeat, sizeof *job->times);
  if (!job->inputs || !job->outputs || !job->times) return complain(FAILED, "%s.", strerror(ENOMEM));
  for (int index = 0; index < given->input_count; index++) {
    dy2st_tensor *const input = job->inputs + index;
    const char *const problem = npy_read(given->inputs[index], input);
    if (problem) return complain(FAILED, "Cannot read %s: %s.", given->inputs[index], problem);
    if (index < method->input_count && method->inputs[index].dtype == DY2ST_BFLOAT16 && input->dtype == DY2ST_FLOAT32)
      npy_round_to_bfloat16(input);
  }

  char path[PATH_BYTES];
  dy2st_error error;
  if ((threads && model_set_threads(threads, &error)) ||
      model_create(&job->instance, given->weights ? given->weights : weights_beside(program, path), &error))
    return complain(FAILED, "%s", error.message);
  if (given->seed) model_seed(job->instance, seed);
  for (long long trip = 0; trip < repeat; trip++) {
    const double start = seconds();
    if (model_run_method(job->instance, method->name, job->inputs, given->input_count, job->outputs,
                         method->output_count, &error))
      return complain(FAILED, "%s", error.message);
    job->times[trip] = seconds() - start;
  }
  qsort(job->times, repeat, sizeof *job->times, by_size);
  if (given->repeat) fprintf(stderr, "%lld runs, median %.6f ms\n", repeat, job->times[repeat / 2] * 1e3);

  /* If one of the two cannot be written, the other still is. */
  int status = make_folders(given->output);
  for (int index = 0; index < method->output_count && !status; index++)
    status = write_output(given->output, index, job->outputs + index, method->outputs + index);
  remove_other_outputs(given, method->output_count);
  if (given->save_weights && model_save(job->instance, given->save_weights, &error))
    return complain(FAILED, "%s", error.message);
  return status;
}

int main(int count, char **words) {
  options given = {.input_count = 0};
  job job = {.instance = 0};
  int status = parse(count - 1, words + 1, &given);
  if (!status && given.wants_help) show_help();
  else if (!status) status = run(&given, words[0], &job);
  model_destroy(job.instance);
  for (int index = 0; job.inputs && index < given.input_count; index++) free((void *)job.inputs[index].data);
  free(job.inputs), free(job.outputs), free(job.times);
  return status;
}
