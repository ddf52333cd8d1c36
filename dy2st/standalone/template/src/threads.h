/* How many threads the pool has. */
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

static int dy_has_thread_count;

dy2st_status model_set_threads(int count, dy2st_error *error) {
  if (count < 1 || count > DY_MAX_THREADS)
    return dy2st_fail(error, DY2ST_BAD_INPUT, "The thread count must be from 1 to %d, not %d.", DY_MAX_THREADS, count);
  dy2st_set_threads(count);
  __atomic_store_n(&dy_has_thread_count, 1, __ATOMIC_RELEASE);
  return DY2ST_OK;
}

/* Those that the process may run on, and that its container's quota pays for. */
static long dy_usable_cores(void) {
  long cores = sysconf(_SC_NPROCESSORS_ONLN), quota, period;
#ifdef CPU_COUNT
  cpu_set_t allowed;
  if (!sched_getaffinity(0, sizeof allowed, &allowed)) cores = CPU_COUNT(&allowed);
#endif
  FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
  if (file && fscanf(file, "%15ld %15ld", &quota, &period) == 2 && period > 0 && quota / period < cores)
    cores = (quota + period - 1) / period;
  if (file) fclose(file);
  return cores < 1 ? 1 : cores;
}

static int dy_default_threads(dy2st_error *error) {
  if (__atomic_load_n(&dy_has_thread_count, __ATOMIC_ACQUIRE)) return DY2ST_OK;
  const char *const text = getenv("DY2ST_NUM_THREADS");
  if (!text || !*text) {
    const long cores = dy_usable_cores(), most = DY_THREADS < DY_MAX_THREADS ? DY_THREADS : DY_MAX_THREADS;
    return model_set_threads(cores < most ? cores : most, error);
  }
  char *end;
  const long count = strtol(text, &end, 10);
  if (*end || count < 1 || count > DY_MAX_THREADS)
    return dy2st_fail(error, DY2ST_BAD_INPUT, "DY2ST_NUM_THREADS is '%s', but must be a whole number from 1 to %d.",
                      text, DY_MAX_THREADS);
  return model_set_threads(count, error);
}
