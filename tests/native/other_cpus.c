/* Runs one library of products on odd sizes, and prints its results. WHICH names the library. */
#include WHICH
#include <stdio.h>

static real pool[16][1 << 17];

static void show(const real *x, i64 count) {
  for (i64 i = 0; i < count; i += 7) printf("%.9g\n", x[i]);
}

int main(void) {
  u32 state = 1;
  for (int i = 0; i < 16; i++)
    for (int j = 0; j < 1 << 17; j++) pool[i][j] = ((state = state * 1664525 + 1013904223) >> 24) / 256.0 - 0.5;
#if defined(DY_QUERY_BLOCK)
  static real spare[1 << 18];
  for (i64 queries = 1; queries < 400; queries += 299) {
    const problem p = {1, 1, queries, 150, 20, 35, 1, 1, queries > 1};
    const placing keys = {.time = 20, .width = 1}, values = {.time = 35, .width = 1}, one = {.time = 1};
    const placing forward[] = {values, one, one, keys, keys, values, {0}};
    const placing backward[] = {keys, keys, values, keys, keys, values, values, values, one, one, {0}};
    real *q = pool[0], *k = pool[1], *v = pool[2], *out = pool[3], scale = 0.4;
    dy2st_attention_f32(0, 1 + queries / 256, out, pool[4], pool[5], q, k, v, 0, &scale, 0, 0, 0, spare, &p, forward);
    dy2st_attention_grad_f32(0, 1, pool[6], pool[7], pool[8], q, k, v, pool[9], out, pool[4], pool[5], 0,
                             &scale, 0, 0, 0, spare, &p, backward);
    show(out, queries * 35), show(pool[6], queries * 20), show(pool[7], 150 * 20), show(pool[8], 150 * 35);
  }
#elif defined(DY_POINTS)
  const problem p = {2, 9, 7, 19, 9, 7, 70, 1, 1, 1, 2};
  const filter_strides s = {0, 3, 1, 9, 9 * 19};
  dy2st_winograd_filters_f32(0, 2 * 19, pool[0], pool[1], 19, 70, &s);
  dy2st_winograd_f32(0, 2, pool[2], pool[3], pool[0], pool[1], pool[4], &p, &s);
  show(pool[2], 2 * 9 * 7 * 70);
#else
  static stored b[300 * 71];
  for (int i = 0; i < 300 * 71; i++) b[i] = NARROW(pool[1][i]);
  for (i64 m = 1; m < 90; m = 3 * m + 1)
    for (int turned = 0; turned < 2; turned++) {
      const dy_strides s = {300, 1, turned ? 1 : 71, turned ? 300 : 1, 71};
      DY_NAMED(matmul, DY_STORED)(&s, m, 71, 300, pool[0], b, pool[2]);
      show(pool[2], m * 71);
    }
#endif
}
