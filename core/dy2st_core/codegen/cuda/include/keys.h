/* Integers that are ordered as elements are. NaN is the largest, and -0.0 ties with 0.0. */

template <bool WIDE> struct dy_key_type { typedef i32 type; };
template <> struct dy_key_type<true> { typedef i64 type; };
template <class T> using dy_key = typename dy_key_type<(sizeof(T) > 4)>::type;

template <class K> DY_INLINE K dy_float_key(K bits, K infinity) {
  const K last = ~((K)1 << (8 * sizeof(K) - 1)), size = bits & last;
  return size > infinity ? last : bits < 0 ? -size : size;
}

DY_GENERIC dy_key<T> dy_key_of(T x) { return x; }
DY_INLINE i32 dy_key_of(f32 x) { return dy_float_key<i32>(dy_bits(x), 0x7f800000); }
DY_INLINE i64 dy_key_of(f64 x) { return dy_float_key<i64>(__double_as_longlong(x), 0x7ffll << 52); }

/* How many of the first `n` positions are `ahead`, given that all of those come first. */
template <class I, class Ahead> DY_INLINE I dy_count_ahead(I n, Ahead ahead) {
  I low = 0;
  while (low < n) {
    const I middle = low + (n - low) / 2;
    if (ahead(middle)) low = middle + 1; else n = middle;
  }
  return low;
}
