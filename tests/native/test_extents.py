"""Formulas of sizes equal the arithmetic that they stand for, and prove only what is true."""

import operator
import random

import pytest

from dy2st_core.ir import extents
from dy2st_core.ir.extents import at_most, capacity, evaluate, maximum, minimum, symbol

OPERATIONS = [
    *[(operator.add, operator.add), (operator.sub, operator.sub)] * 2,
    (operator.mul, operator.mul),
    (minimum, min),
    (maximum, max),
    (lambda x, y: x // 3, lambda x, y: x // 3),
    (lambda x, y: x // -2, lambda x, y: x // -2),
    (lambda x, y: x % 4, lambda x, y: x % 4),
    (lambda x, y: x // (maximum(y, 0) + 1), lambda x, y: x // (max(y, 0) + 1)),
    (lambda x, y: extents.as_dim(x), lambda x, y: max(x, 0)),
]


@pytest.mark.parametrize("seed", range(8))
def test_random_formulas_agree_with_ints(seed):
    choose = random.Random(seed)
    unknowns = [symbol(8), symbol(8), symbol(8, is_dim=False)]
    points = [(choose.randrange(5), choose.randrange(9), choose.randint(-6, 6)) for _ in range(40)]
    known = [{s.atoms[0]: n for s, n in zip(unknowns, point, strict=True)} for point in points]
    pool = [*zip(unknowns, zip(*points, strict=True), strict=True)]
    pool += [(number, (number,) * len(points)) for number in (-1, 0, 1, 2, 4)]
    for _ in range(60):
        (x, xs), (y, ys) = choose.choices(pool, k=2)
        on_sizes, on_ints = choose.choice(OPERATIONS)
        size, values = on_sizes(x, y), tuple(map(on_ints, xs, ys))

        assert tuple(evaluate(size, each) for each in known) == values
        assert not at_most(x, y) or all(map(operator.le, xs, ys))
        replaced = extents.substitute(size, {unknowns[1].atoms[0]: unknowns[0]}, {})
        for point, each, value in zip(points, known, values, strict=True):
            assert point[0] != point[1] or evaluate(replaced, each) == value
        pool += [(size, values)] * (extents.weight(size) < 20)


def test_what_a_loop_nest_needs_is_proved():
    n, m, start = symbol(8), symbol(8), symbol(8, is_dim=False)
    first, last = (minimum(maximum(end, 0), n) for end in (start, start + 3))

    assert (n * 4 + 4) // (n + 1) == 4
    assert (n + 1) * m - m == n * m
    assert at_most(first + maximum(last - first, 0), n)
    assert at_most(n * m, capacity(n) * m)
    with pytest.raises(TypeError, match="only the run knows"):
        _ = n < m
