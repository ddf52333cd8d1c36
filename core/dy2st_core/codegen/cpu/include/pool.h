/* The process's one thread pool. Built once, as a library of its own.
 *
 * A job's parts are dealt out in order, a run for each thread, so a thread meets the same rows in
 * one kernel after another and finds them in its cache. A thread that has finished takes parts
 * that nobody has started. So the caller never waits for a worker that is asleep or has no core.
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

#include "base.h"

#define DY_SPIN_NANOSECONDS 300000 /* how long an idle worker waits for a job before it sleeps */
#define DY_SPINS_PER_YIELD 512     /* between offers of the core to another process */

typedef struct {
  u64 unclaimed; /* parts [low half, high half) */
  i64 unfinished;
  dy_task *task;
  void *const *buffers;
  i64 may_steal;
} __attribute__((aligned(2 * DY_CACHE_LINE))) dy_lane;

static dy_lane lanes[DY_MAX_THREADS]; /* lane 0 is the caller's */
static struct { int value; } __attribute__((aligned(2 * DY_CACHE_LINE))) threads = {1}, busy, sleepers;
static int started = 1;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wakeup = PTHREAD_COND_INITIALIZER;

i64 dy2st_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (i64)now.tv_sec * 1000000000 + now.tv_nsec;
}

DY_INLINE void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

DY_INLINE int thread_count(void) { return __atomic_load_n(&threads.value, __ATOMIC_RELAXED); }

DY_INLINE int has_work(const dy_lane *lane) {
  u64 range = __atomic_load_n(&lane->unclaimed, __ATOMIC_SEQ_CST);
  return (u32)range < range >> 32;
}

/* Run a lane's parts: its owner from the front, others from the back. Returns `may_steal`. */
static i64 drain(dy_lane *lane, int owner) {
  i64 may_steal = 0;
  u64 range = __atomic_load_n(&lane->unclaimed, __ATOMIC_RELAXED);
  while ((u32)range < range >> 32) {
    u64 rest = owner ? range + 1 : range - ((u64)1 << 32);
    if (!__atomic_compare_exchange_n(&lane->unclaimed, &range, rest, 0, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
      continue;
    /* The job cannot end while this part is unfinished, so the lane's fields hold still. */
    may_steal = lane->may_steal;
    lane->task(lane->buffers, owner ? (u32)range : (i64)(rest >> 32));
    __atomic_fetch_sub(&lane->unfinished, 1, __ATOMIC_RELEASE);
    range = rest;
  }
  return may_steal;
}

static void await_work(const dy_lane *lane) {
  i64 deadline = 0;
  for (int spins = 1; !has_work(lane); spins++) {
    relax();
    if (spins % DY_SPINS_PER_YIELD) continue;
    i64 now = dy2st_nanoseconds();
    if (!deadline) deadline = now + DY_SPIN_NANOSECONDS;
    if (now < deadline) {
      sched_yield();
      continue;
    }
    pthread_mutex_lock(&mutex);
    __atomic_fetch_add(&sleepers.value, 1, __ATOMIC_SEQ_CST);
    if (!has_work(lane)) pthread_cond_wait(&wakeup, &mutex);
    pthread_mutex_unlock(&mutex);
    return; /* to spin afresh: the job that woke us may be over, but more are likely to follow */
  }
}

static void *work(void *own) {
  dy_lane *lane = own;
  for (;;) {
    await_work(lane);
    if (!drain(lane, 1)) continue;
    for (int other = 1, count = thread_count(); other < count; other++)
      drain(&lanes[(lane - lanes + other) % count], 0);
  }
  return 0;
}

/* If a thread cannot be made, the caller runs its parts. */
static void start_workers(void) {
  sigset_t all, before; /* signals are for the program's own threads */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 4 << 20);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  for (pthread_t thread; started < thread_count(); started++)
    pthread_create(&thread, &attributes, work, &lanes[started]);
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, 0);
}

void dy2st_parallel(dy_task *task, void *const *buffers, i64 parts) {
  const i64 most = thread_count(), count = most < parts ? most : parts;
  if (count < 2 || __atomic_exchange_n(&busy.value, 1, __ATOMIC_ACQUIRE)) {
    for (i64 part = 0; part < parts; part++) task(buffers, part);
    return;
  }
  if (started < thread_count()) start_workers();
  for (i64 index = count - 1; index >= 0; index--) {
    u64 begin = index * parts / count, end = (index + 1) * parts / count;
    dy_lane *lane = &lanes[index];
    lane->task = task;
    lane->buffers = buffers;
    lane->may_steal = parts > count;
    __atomic_store_n(&lane->unfinished, end - begin, __ATOMIC_RELAXED);
    __atomic_store_n(&lane->unclaimed, end << 32 | begin, __ATOMIC_RELEASE);
  }
#ifdef __SANITIZE_THREAD__ /* which has no fences */
  __atomic_fetch_add(&sleepers.value, 0, __ATOMIC_SEQ_CST);
#else
  __atomic_thread_fence(__ATOMIC_SEQ_CST); /* a worker sees the job, or we see that it sleeps */
#endif
  if (__atomic_load_n(&sleepers.value, __ATOMIC_RELAXED)) {
    pthread_mutex_lock(&mutex);
    __atomic_store_n(&sleepers.value, 0, __ATOMIC_RELAXED);
    pthread_cond_broadcast(&wakeup);
    pthread_mutex_unlock(&mutex);
  }
  for (i64 index = 0; index < count; index++) drain(&lanes[index], index == 0);
  for (i64 index = 0; index < count; index++)
    for (unsigned spins = 1; __atomic_load_n(&lanes[index].unfinished, __ATOMIC_ACQUIRE); spins++)
      if (spins % DY_SPINS_PER_YIELD) relax(); else sched_yield();
  __atomic_store_n(&busy.value, 0, __ATOMIC_RELEASE);
}

/* A forked child has none of the workers, and starts its own at its first job. */
static void forget_workers(void) {
  __builtin_memset(lanes, 0, sizeof lanes);
  started = 1;
  busy.value = sleepers.value = 0;
  mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  wakeup = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
}

/* A program that was built for fewer threads has fewer parts. Workers that are left over stay idle. */
void dy2st_set_threads(i64 count) {
  __atomic_store_n(&threads.value, count < DY_MAX_THREADS ? count : DY_MAX_THREADS, __ATOMIC_RELAXED);
}

void dy2st_reserve_threads(i64 count) {
  if (count > thread_count()) dy2st_set_threads(count);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, forget_workers); }
