/* A block's product of two tiles in shared memory, each with the depth along its rows.
 *
 * A warp has 16 of the result's 128 rows. Its threads hold them as a tensor core does: lane 4g + t has
 * rows g and g + 8, and of every 8 columns the two from 2t. So the same code serves with FMA, and with
 * tensor cores where the operands were half floats, which their TF32 holds exactly.
 */

#define DY_TILE_ROWS 128
#define DY_TILE_COLUMNS 64

struct dy_f16 { f16 bits; DY_INLINE operator f32() const { return dy_widen_f16(bits); } };
struct dy_bf16 { bf16 bits; DY_INLINE operator f32() const { return dy_widen_bf16(bits); } };

DY_INLINE f32 dy_fma(f32 x, f32 y, f32 z) { return fmaf(x, y, z); }
DY_INLINE f64 dy_fma(f64 x, f64 y, f64 z) { return fma(x, y, z); }

#if __CUDA_ARCH__ >= 800
#define DY_HAS_TENSOR_CORES true
DY_INLINE void dy_mma(f32 (&c)[4], f32 a0, f32 a1, f32 a2, f32 a3, f32 b0, f32 b1) {
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(dy_bits(a0)), "r"(dy_bits(a1)), "r"(dy_bits(a2)), "r"(dy_bits(a3)), "r"(dy_bits(b0)), "r"(dy_bits(b1)));
}
#elif defined(__CUDA_ARCH__)
#define DY_HAS_TENSOR_CORES false
#else /* Whatever runs this off a device brings dy_mma. */
#define DY_HAS_TENSOR_CORES true
#endif

/* Row i starts at `data + i * pitch`. Elements are read times `factor`, and what lies outside as zero. */
template <class T> struct dy_matrix {
  const T *data;
  i64 pitch, rows, columns;
  decltype(T() * 1.0f) factor = 1;
  DY_INLINE dy_matrix from(i64 row, i64 column) const {
    return {data + row * pitch + column, pitch, rows - row, columns - column, factor};
  }
  template <class R> DY_INLINE R at(u32 row, u32 column) const {
    return row < rows && column < columns ? (R)data[row * pitch + column] * factor : 0;
  }
};

/* A thread's share of a tile with so many columns. */
template <class R, int COLUMNS> struct dy_share { R x[COLUMNS / 8][4]; };

#define DY_UNROLLED _Pragma("unroll") for
#define DY_EACH(j, e, columns) DY_UNROLLED (int j = 0; j < (columns) / 8; j++) DY_UNROLLED (int e = 0; e < 4; e++)

DY_INLINE u32 dy_row_of(int e) { return threadIdx.x / DY_WARP * 16 + threadIdx.x % DY_WARP / 4 + e / 2 * 8; }
DY_INLINE u32 dy_column_of(int j, int e) { return j * 8 + threadIdx.x % 4 * 2 + e % 2; }

template <class R, bool HALF> struct dy_tiles {
  static constexpr bool CORES = HALF && DY_HAS_TENSOR_CORES;
  static constexpr int LANES = 16 / sizeof(R), DEPTH = 8 * LANES;
  struct alignas(16) vector { R x[LANES]; };
  /* The padding puts the rows that a warp reads at once into different banks. */
  alignas(16) R a[DY_TILE_ROWS][DEPTH + LANES], b[DY_TILE_ROWS][DEPTH + LANES];

  /* A tensor core would drop the last 13 bits, so they are rounded away. */
  DY_INLINE static R operand(R x) {
    if constexpr (CORES) return x != x ? x : dy_from_bits(dy_bits(x) + 0x1000 & ~0x1fff);
    return x;
  }

  template <int ROWS, class T> DY_INLINE static void load(R (*tile)[DEPTH + LANES], dy_matrix<T> x) {
    DY_UNROLLED (int turn = 0; turn < ROWS * DEPTH / DY_THREADS; turn++) {
      const u32 row = turn * (DY_THREADS / DEPTH) + threadIdx.x / DEPTH, k = threadIdx.x % DEPTH;
      const R element = x.template at<R>(row, k);
      tile[row][k] = sizeof(T) == 2 ? element : operand(element);
    }
  }

  /* A warp reads 8 neighbours in each of 4 rows, so that it also writes to 32 banks. */
  template <int COLUMNS, class T> DY_INLINE void load_turned(dy_matrix<T> x) {
    DY_UNROLLED (int turn = 0; turn < COLUMNS * DEPTH / DY_THREADS; turn++) {
      const u32 at = turn * DY_THREADS + threadIdx.x, k = at / 8 % DEPTH, column = at / (8 * DEPTH) * 8 + at % 8;
      const R element = x.template at<R>(k, column);
      b[column][k] = sizeof(T) == 2 ? element : operand(element);
    }
  }

  template <int COLUMNS> DY_INLINE void multiply(dy_share<R, COLUMNS> &c, i64 rows, i64 depth) const {
    if (threadIdx.x / DY_WARP * 16 >= rows) return;
    const R *const upper = a[dy_row_of(0)], *const lower = a[dy_row_of(2)];
    if constexpr (CORES) {
      /* A sum may go in any order, so each lane takes 8 neighbours along the depth. */
      DY_UNROLLED (int half = 0; half < 2; half++) {
        const u32 k = threadIdx.x % 4 * 8 + half * 4;
        const vector p = *(const vector *)(upper + k), q = *(const vector *)(lower + k);
        DY_UNROLLED (int j = 0; j < COLUMNS / 8; j++) {
          const vector y = *(const vector *)&b[j * 8 + threadIdx.x % DY_WARP / 4][k];
          dy_mma(c.x[j], p.x[0], q.x[0], p.x[1], q.x[1], y.x[0], y.x[1]);
          dy_mma(c.x[j], p.x[2], q.x[2], p.x[3], q.x[3], y.x[2], y.x[3]);
        }
      }
    } else {
#pragma unroll 1
      for (int k = 0; k < DEPTH && k < depth; k += LANES) {
        const vector p = *(const vector *)(upper + k), q = *(const vector *)(lower + k);
        DY_UNROLLED (int j = 0; j < COLUMNS / 8; j++) DY_UNROLLED (int e = 0; e < 2; e++) {
          const vector y = *(const vector *)&b[dy_column_of(j, e)][k];
          DY_UNROLLED (int lane = 0; lane < LANES; lane++) {
            c.x[j][e] = dy_fma(p.x[lane], y.x[lane], c.x[j][e]);
            c.x[j][e + 2] = dy_fma(q.x[lane], y.x[lane], c.x[j][e + 2]);
          }
        }
      }
    }
  }

  /* x times the transpose of y. */
  template <class T, class U> DY_INLINE dy_share<R, DY_TILE_COLUMNS> dots(dy_matrix<T> x, dy_matrix<U> y) {
    dy_share<R, DY_TILE_COLUMNS> c = {};
#pragma unroll 1
    for (i64 k = 0; k < x.columns; k += DEPTH) {
      load<DY_TILE_ROWS>(a, x.from(0, k));
      load<DY_TILE_COLUMNS>(b, y.from(0, k));
      __syncthreads(); /* both tiles are loaded */
      multiply(c, x.rows, x.columns - k);
      __syncthreads(); /* both tiles are used */
    }
    return c;
  }

  /* c += weights @ y, of which only so many `rows` matter. */
  template <int COLUMNS, class T>
  DY_INLINE void mix(dy_share<R, COLUMNS> &c, const dy_share<R, DY_TILE_COLUMNS> &weights, dy_matrix<T> y, i64 rows) {
    DY_UNROLLED (int k = 0; k < DY_TILE_COLUMNS; k += DEPTH) {
      if (k >= y.rows) break;
      DY_EACH(j, e, DEPTH) a[dy_row_of(e)][dy_column_of(j, e)] = operand(weights.x[k / 8 + j][e]);
      load_turned<COLUMNS>(y.from(k, 0));
      __syncthreads(); /* the weights are spread */
      multiply(c, rows, y.rows - k);
      __syncthreads(); /* the weights are used */
    }
  }
};
