// Runs a grid one block at a time, with a fibre for each thread.
//
// A warp runs all the way to its next barrier before another starts, and odd blocks take their
// warps and lanes backwards. So a missing barrier, or a reliance on order, gives a wrong answer.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <ucontext.h>

struct Index { unsigned x; };
Index threadIdx, blockIdx, gridDim;

namespace {
const int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 128 << 10;
enum State { READY, SHUFFLING, AT_BARRIER, DONE };
enum Fault { NONE, DIVERGENT_SHUFFLE, DIVERGENT_BARRIER };

struct Fibre {
  jmp_buf resume;
  bool started;
  State state;
  unsigned mask;
  int source;
  unsigned votes;
  unsigned long long offered, received;
} fibres[MOST_THREADS];
alignas(64) char stacks[MOST_THREADS][STACK_BYTES];
struct { int cast, yes; } ballots[2];
int block_threads;
jmp_buf scheduler;
void (*kernel)(void **);
void **arguments;

// setjmp switches fibres, since swapcontext makes a system call each time.
void yield(State state) {
  Fibre &own = fibres[threadIdx.x];
  own.state = state;
  if (!_setjmp(own.resume)) _longjmp(scheduler, 1);
}

void live() {
  for (;;) kernel(arguments), yield(DONE);
}

__attribute__((noinline)) void advance(int thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibres[thread].started) _longjmp(fibres[thread].resume, 1);
  fibres[thread].started = true;
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&start, live, 0);
  setcontext(&start);
}

Fault run_warp(int first, bool backwards) {
  Fibre *lanes = fibres + first;
  for (;;) {
    int shuffling = 0;
    for (int turn = 0; turn < WARP; turn++) {
      int lane = backwards ? WARP - 1 - turn : turn;
      if (lanes[lane].state != DONE) advance(first + lane);
      shuffling += lanes[lane].state == SHUFFLING && lanes[lane].mask == ~0u;
    }
    if (shuffling < WARP) {
      for (int lane = 0; lane < WARP; lane++)
        if (lanes[lane].state == SHUFFLING) return DIVERGENT_SHUFFLE;
      return NONE;
    }
    for (int lane = 0; lane < WARP; lane++) lanes[lane].received = lanes[lanes[lane].source].offered;
  }
}

Fault run_block(int threads, bool backwards) {
  for (int thread = 0; thread < threads; thread++) fibres[thread].state = READY, fibres[thread].votes = 0;
  block_threads = threads, ballots[0] = ballots[1] = {};
  for (;;) {
    for (int first = 0; first < threads; first += WARP)
      if (Fault fault = run_warp(backwards ? threads - WARP - first : first, backwards)) return fault;
    int done = 0;
    for (int thread = 0; thread < threads; thread++) done += fibres[thread].state == DONE;
    if (done) return done == threads ? NONE : DIVERGENT_BARRIER;
  }
}
}  // namespace

void __syncthreads() { yield(AT_BARRIER); }

// Two sets of votes take turns, since a thread may vote again before another has counted.
int __syncthreads_or(int holds) {
  const int thread = threadIdx.x, turn = fibres[thread].votes++ % 2;
  ballots[turn].yes = (ballots[turn].cast++ % block_threads ? ballots[turn].yes : 0) | (holds != 0);
  yield(AT_BARRIER);
  return ballots[turn].yes;
}

unsigned long long emulate_shuffle(unsigned mask, unsigned long long bits, int source_lane) {
  Fibre &own = fibres[threadIdx.x];
  own.mask = mask, own.offered = bits, own.source = source_lane % WARP;
  yield(SHUFFLING);
  return own.received;
}

// The layout is that of the PTX manual. Lane 4g + t has a[g or g + 8][t or t + 4], b[t or t + 4][g],
// and c[g or g + 8][2t or 2t + 1]. TF32 ignores an operand's last 13 bits.
void dy_mma(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1) {
  static struct { float a[16][8], b[8][8]; } operands[2];
  static unsigned calls[MOST_THREADS];
  const int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
  auto &[a, b] = operands[calls[threadIdx.x]++ % 2];
  const auto tf32 = [](float x) { return __builtin_bit_cast(float, __builtin_bit_cast(int, x) & ~0x1fff); };
  a[g][t] = tf32(a0), a[g + 8][t] = tf32(a1), a[g][t + 4] = tf32(a2), a[g + 8][t + 4] = tf32(a3);
  b[t][g] = tf32(b0), b[t + 4][g] = tf32(b1);
  emulate_shuffle(~0u, 0, 0);
  for (int e = 0; e < 4; e++)
    for (int k = 0; k < 8; k++) c[e] += a[g + e / 2 * 8][k] * b[k][2 * t + e % 2];
}

extern "C" int emulate_launch(void (*function)(void **), void **given, int blocks, int threads) {
  kernel = function, arguments = given, gridDim.x = blocks;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
    if (Fault fault = run_block(threads, blockIdx.x % 2)) {
      for (Fibre &fibre : fibres) fibre.started = false;
      return fault;
    }
  return NONE;
}
