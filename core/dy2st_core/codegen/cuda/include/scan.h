/* Running totals along the middle of [outer, length, inner].
 *
 * A kind of scan has a `total` of at most 16 bytes, makes one of each element, joins an earlier one
 * with a later one, and gives the result for one.
 */

template <class T, class Total, class Combine, int IDENTITY> struct dy_running {
  typedef T element;
  typedef Total total;
  DY_INLINE static total none() { return total(IDENTITY); }
  DY_INLINE static total of(T x, T, i64) { return x; }
  DY_INLINE total operator()(total x, total y) const { return Combine()(x, y); }
  DY_INLINE static T result(total x) { return x; }
};

template <class T> struct dy_logcumsumexp {
  typedef T element;
  typedef f64 total;
  DY_INLINE static total none() { return -DY_INFINITY; }
  DY_INLINE static total of(T x, T, i64) { return x; }
  DY_INLINE total operator()(total x, total y) const {
    if (x == y) return x + 0.693147180559945309; /* also for infinities, whose difference is NaN */
    return (x > y ? x : y) + log1p(exp(-fabs(x - y)));
  }
  DY_INLINE static T result(total x) { return x; }
};

template <class T> struct dy_discounted_sum {
  typedef T element;
  struct total { f64 sum, factor; };
  DY_INLINE static total none() { return {0, 1}; }
  DY_INLINE static total of(T x, T link, i64 step) { return {x, step ? link : 1}; }
  DY_INLINE total operator()(total x, total y) const { return {y.sum + y.factor * x.sum, x.factor * y.factor}; }
  DY_INLINE static T result(total x) { return x.sum; }
};

/* Where the extreme so far last occurred, or the last NaN. */
template <class T, bool LARGEST> struct dy_running_best {
  typedef T element;
  struct total { T value; i64 place; };
  DY_INLINE static total none() { return {0, -1}; }
  DY_INLINE static total of(T x, T, i64 step) { return {x, step}; }
  DY_INLINE total operator()(total x, total y) const {
    const bool reaches = y.value != y.value || (LARGEST ? y.value >= x.value : y.value <= x.value);
    return x.place < 0 || (y.place >= 0 && reaches) ? y : x;
  }
  DY_INLINE static i64 result(total x) { return x.place; }
};

struct dy_lines { i64 count, length, inner, parts, reverse; };

/* Has a team scan each of the first `parts` of every line. It starts from the `earlier` parts' totals,
 * if given. Each running total goes to `keep(at, total)`, and a part's last to `finish(index, total)`.
 * A link is the element of `links` that lies between a step and the one before. */
template <class Kind, int TEAM, class Keep, class Finish>
DY_INLINE void dy_scan_each(const typename Kind::element *x, const typename Kind::element *links, dy_lines s,
                            i64 parts, const typename Kind::total *earlier, Keep keep, Finish finish) {
  const i64 groups = (s.count * TEAM + DY_THREADS - 1) / DY_THREADS, each = (s.length + s.parts - 1) / s.parts;
  const u32 member = threadIdx.x % TEAM;
  for (i64 work = blockIdx.x; work < groups * parts; work += gridDim.x) {
    const i64 part = work / groups, line = work % groups * (DY_THREADS / TEAM) + threadIdx.x / TEAM;
    const i64 start = line / s.inner * s.length * s.inner + line % s.inner;
    const i64 stop = dy_minimum(s.length, (part + 1) * each);
    auto carry = Kind::none();
    for (i64 done = 0; earlier && done < part; done += TEAM) {
      const bool inside = line < s.count && done + member < part;
      dy_scan<TEAM>(inside ? earlier[(done + member) * s.count + line] : Kind::none(), carry, Kind());
    }
    for (i64 done = part * each; done < stop; done += TEAM) {
      const i64 step = done + member, at = start + (s.reverse ? s.length - 1 - step : step) * s.inner;
      const bool inside = line < s.count && step < stop;
      const i64 link = s.reverse || !step ? at : at - s.inner;
      const auto total = dy_scan<TEAM>(inside ? Kind::of(x[at], links[link], step) : Kind::none(), carry, Kind());
      if (inside) keep(at, total);
    }
    if (line < s.count && member == 0) finish(part * s.count + line, carry);
  }
}

template <class Kind, int TEAM, class T>
DY_INLINE void dy_scan_parts(void *totals, const T *x, const T *links, dy_lines s) {
  typedef typename Kind::total total;
  dy_scan_each<Kind, TEAM>(x, links, s, s.parts - 1, nullptr, [](i64, total) {},
                           [&](i64 index, total last) { ((total *)totals)[index] = last; });
}

template <class Kind, int TEAM, class R, class T>
DY_INLINE void dy_scan_lines(R *result, const T *x, const T *links, const void *totals, dy_lines s) {
  typedef typename Kind::total total;
  dy_scan_each<Kind, TEAM>(x, links, s, s.parts, (const total *)totals,
                           [&](i64 at, total so_far) { result[at] = Kind::result(so_far); }, [](i64, total) {});
}
