/* A 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 products for a tile of 4 outputs, not 36.
 *
 * An output is computed from its own window alone, and the only constant is 1/2, so this is about as
 * accurate as the plain sum. Larger tiles are not. The transforms subtract, and so would turn an
 * infinity into NaN: an output that is not finite is computed again the plain way.
 */
#include "tiles.h"

#define DY_POINTS 16
#define DY_LINE 16    /* channels are padded to a multiple of this */
#define DY_COLUMNS 64 /* PACKED_COLUMNS */

typedef struct { i64 offset, row, column, input, output; } filter_strides;

typedef struct {
  i64 batch, in_height, in_width, inputs, height, width, outputs, top, left, blocks, shares;
} problem;

typedef struct { i64 image, y, x; } corner;

DY_INLINE i64 in_lines(i64 count) { return (count + DY_LINE - 1) / DY_LINE * DY_LINE; }

/* To [panel][point][input][output within the panel]. A row is one input of DY_COLUMNS outputs. */
DY_ROUTINE(winograd_filters, real *to, const real *filters, i64 inputs, i64 outputs, const filter_strides *s) {
  const i64 padded = in_lines(outputs), apart = s->output;
  for (i64 index = low; index < high; index++) {
    const i64 input = index % inputs, first = index / inputs * DY_COLUMNS;
    for (i64 o = first; o < MIN(first + DY_COLUMNS, padded); o += LANES) {
      const real *from = filters + s->offset + input * s->input + o * apart;
      vector g[4][3];
      DY_UNROLL for (int j = 0; j < 3; j++) {
        vector tap[3] = {0};
        DY_UNROLL for (int i = 0; i < 3; i++) {
          const real *own = from + i * s->row + j * s->column;
          if (o + LANES <= outputs) DY_UNROLL for (int lane = 0; lane < LANES; lane++) tap[i][lane] = own[lane * apart];
          else for (int lane = 0; o + lane < outputs; lane++) tap[i][lane] = own[lane * apart];
        }
        g[0][j] = tap[0], g[3][j] = tap[2];
        g[1][j] = (tap[0] + tap[2] + tap[1]) / 2, g[2][j] = (tap[0] + tap[2] - tap[1]) / 2;
      }
      const i64 panel = o / PANEL * PANEL, width = MIN(PANEL, padded - panel), step = inputs * width;
      real *point = to + panel * DY_POINTS * inputs + input * width + o - panel;
      DY_UNROLL for (int i = 0; i < 4; i++, point += 4 * step) {
        AT(point) = g[i][0], AT(point + 3 * step) = g[i][2];
        AT(point + step) = (g[i][0] + g[i][2] + g[i][1]) / 2, AT(point + 2 * step) = (g[i][0] + g[i][2] - g[i][1]) / 2;
      }
    }
  }
}

DY_INLINE corner corner_of(const problem *p, i64 tile) {
  const i64 across = (p->width + 1) / 2, down = (p->height + 1) / 2;
  return (corner){tile / across / down, tile / across % down * 2, tile % across * 2};
}

DY_INLINE corner next(const problem *p, corner at) {
  if (at.x + 2 < p->width) return (corner){at.image, at.y, at.x + 2};
  return at.y + 2 < p->height ? (corner){at.image, at.y + 2, 0} : (corner){at.image + 1, 0, 0};
}

DY_INLINE const real *pixel(const problem *p, const real *x, const real *zeros, corner at, i64 i, i64 j) {
  const u64 row = at.y + i - p->top, column = at.x + j - p->left;
  const int is_inside = row < (u64)p->in_height && column < (u64)p->in_width;
  return is_inside ? x + ((at.image * p->in_height + row) * p->in_width + column) * p->inputs : zeros;
}

#define TRANSFORM(T, READ, WRITE, c)                                                              \
  DY_UNROLL for (int half = 0; half < 2; half++) { /* so that it fits in 16 registers */          \
    T outer[4], inner[4];                                                                         \
    DY_UNROLL for (int j = 0; j < 4; j++) {                                                       \
      const T one = READ(d[1][j] + c), two = READ(d[2][j] + c);                                   \
      if (half) outer[j] = one - READ(d[3][j] + c), inner[j] = two - one;                         \
      else outer[j] = READ(d[0][j] + c) - two, inner[j] = one + two;                              \
    }                                                                                             \
    DY_UNROLL for (int side = 0; side < 2; side++) {                                              \
      const T *r = side ? inner : outer;                                                          \
      real *point = to + (half ? 3 - side : side) * 4 * step + c;                                 \
      WRITE(point) = r[0] - r[2], WRITE(point + step) = r[1] + r[2];                              \
      WRITE(point + 2 * step) = r[2] - r[1], WRITE(point + 3 * step) = r[1] - r[3];               \
    }                                                                                             \
  }
#define ONE(pointer) (*(pointer))

static void transform_in(const problem *p, const real *x, const real *zeros, corner at, real *to, i64 step) {
  const i64 inputs = p->inputs;
  const real *d[4][4];
  DY_UNROLL for (int i = 0; i < 4; i++) DY_UNROLL for (int j = 0; j < 4; j++) d[i][j] = pixel(p, x, zeros, at, i, j);
  for (i64 c = 0; c < inputs && inputs >= LANES; c += LANES) TRANSFORM(vector, AT, AT, within(c, inputs))
  for (i64 c = 0; c < inputs && inputs < LANES; c++) TRANSFORM(real, ONE, ONE, c)
}

DY_INLINE real *output_at(const problem *p, real *out, corner at, i64 i, i64 j) {
  return out + ((at.image * p->height + at.y + i) * p->width + at.x + j) * p->outputs;
}

/* `count` outputs of one tile. Returns zeros, unless one of them is not finite. */
DY_INLINE vector transform_out(const problem *p, const real *m, i64 step, corner at, real *out, i64 count) {
  vector r[2][4], zeros = {0};
  DY_UNROLL for (int j = 0; j < 4; j++) {
    const vector one = AT(m + (4 + j) * step), two = AT(m + (8 + j) * step);
    r[0][j] = AT(m + j * step) + one + two, r[1][j] = one - two - AT(m + (12 + j) * step);
  }
  DY_UNROLL for (int i = 0; i < 2; i++) DY_UNROLL for (int j = 0; j < 2; j++) {
    if (at.y + i >= p->height || at.x + j >= p->width) continue;
    const vector y = j ? r[i][1] - r[i][2] - r[i][3] : r[i][0] + r[i][1] + r[i][2];
    real *to = output_at(p, out, at, i, j);
    if (count >= LANES) AT(to) = y;
    else for (int lane = 0; lane < count; lane++) to[lane] = y[lane];
    zeros += y * 0;
  }
  return zeros;
}

static void mend(const problem *p, const real *x, const real *zeros, const real *filters,
                 const filter_strides *s, corner at, real *out, i64 first, i64 stop) {
  for (int i = 0; i < 2 && at.y + i < p->height; i++)
    for (int j = 0; j < 2 && at.x + j < p->width; j++)
      for (i64 o = first; o < stop; o++) {
        real *y = output_at(p, out, at, i, j) + o;
        if (*y * 0 == 0) continue;
        real sum = 0;
        for (int tap = 0; tap < 9 && sum == sum; tap++) { /* A NaN is final, and the usual case. */
          const real *from = pixel(p, x, zeros, at, i + tap / 3, j + tap % 3);
          const real *weights = filters + s->offset + tap / 3 * s->row + tap % 3 * s->column + o * s->output;
          for (i64 c = 0; c < p->inputs && sum == sum; c++) sum += from[c] * weights[c * s->input];
        }
        *y = sum;
      }
}

DY_ROUTINE(winograd, real *out, const real *x, const real *transformed, const real *filters, real *spare,
           const problem *given, const filter_strides *s) {
  const problem copy = *given, *p = &copy;
  const i64 all = p->batch * ((p->height + 1) / 2) * ((p->width + 1) / 2), pitch = in_lines(p->inputs);
  const i64 padded = in_lines(p->outputs), panels = (padded + PANEL - 1) / PANEL;
  real *zeros = spare, *inputs = spare + pitch;
  __builtin_memset(zeros, 0, pitch * sizeof(real));
  for (i64 index = low; index < high; index++) {
    const i64 block = index / p->shares, share = index % p->shares;
    const i64 first = all * block / p->blocks, count = all * (block + 1) / p->blocks - first;
    if (!count) continue;
    /* Odd numbers of lines apart, so that the points of a tile do not all fall in one cache set. */
    const i64 step = count * pitch | DY_LINE, product_step = count * PANEL | DY_LINE;
    const i64 ahead_bytes = share_of_panel(count);
    real *products = inputs + DY_POINTS * step;
    const corner start = corner_of(p, first);
    corner at = start;
    for (i64 t = 0; t < count; t++, at = next(p, at)) transform_in(p, x, zeros, at, inputs + t * pitch, step);
    for (i64 o = panels * share / p->shares * PANEL; o < panels * (share + 1) / p->shares * PANEL; o += PANEL) {
      const i64 width = MIN(PANEL, padded - o), stop = MIN(o + PANEL, p->outputs);
      const real *panel = transformed + o * DY_POINTS * p->inputs;
      for (int point = 0; point < DY_POINTS && p->inputs; point++, panel += p->inputs * width) {
        tile_shape shape = {p->inputs, pitch, 1, width, PANEL, width - LANES, 0,
                            (const char *)(panel + p->inputs * width), ahead_bytes};
        multiply_panel(&shape, count, width, inputs + point * step, panel, products + point * product_step);
      }
      if (!p->inputs) __builtin_memset(products, 0, DY_POINTS * product_step * sizeof(real));
      vector flaws = {0};
      at = start;
      for (i64 t = 0; t < count; t++, at = next(p, at))
        for (i64 j = o; j < stop; j += LANES)
          flaws += transform_out(p, products + t * PANEL + j - o, product_step, at, out + j, stop - j);
      real flaw = 0;
      for (int lane = 0; lane < LANES; lane++) flaw += flaws[lane];
      at = start;
      for (i64 t = 0; t < count && flaw != 0; t++, at = next(p, at)) mend(p, x, zeros, filters, s, at, out, o, stop);
    }
  }
}
