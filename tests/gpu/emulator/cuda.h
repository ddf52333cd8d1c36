// What generated CUDA C needs in order to be C++. It comes before the kernels' own text.

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, gridDim;

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(threads)
#define __shared__ static  // blocks run one at a time

void __syncthreads();
int __syncthreads_or(int holds);
unsigned long long emulate_shuffle(unsigned mask, unsigned long long bits, int source_lane);

template <class T> T __shfl_sync(unsigned mask, T value, int lane) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "CUDA shuffles only words");
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits = emulate_shuffle(mask, bits, lane);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

// A conditional node's handle is the address of its value.
extern "C" inline void cudaGraphSetConditional(unsigned long long handle, unsigned value) {
  *(unsigned *)handle = value;
}

// mma.sync.m16n8k8 on TF32
void dy_mma(float (&c)[4], float a0, float a1, float a2, float a3, float b0, float b1);

inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }

// Declared by hand, since <cmath> would take longer to compile than the kernels do.
#define UNARY(name) extern "C" double name(double); extern "C" float name##f(float);
#define BINARY(name) extern "C" double name(double, double); extern "C" float name##f(float, float);
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sqrt)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(erf) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(fabs)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
BINARY(atan2) BINARY(pow) BINARY(fmod) BINARY(copysign)
#define fmaf __builtin_fmaf
#define fma __builtin_fma
#define memcpy __builtin_memcpy

struct Argument {
  long long word;
  template <class T> operator T *() const { return (T *)word; }
  operator long long() const { return word; }
};
