"""Sizes at which generated code could leave its memory, each with a function that meets them.

A case is a function, and the inputs of its calls: a tuple is the shape of a tensor whose every dim
is open, and an int is the value of a scalar. Each call must end as it does in eager mode.
"""

import numpy as np
from random_sizes import assert_same_outcome

import dy2st
from dy2st_core.runtime.calls import DeviceMemoryError

SMALL = (3, 0, 1, 17, 0, 2)
PAIRS = [(m, n) for m in (3, 0, 1, 19) for n in (5, 0, 1, 40)]
# The first few are possible. Of the others, some pass as a dim and overflow only as bytes.
COUNTS = (3, 0, 1, -1, -2, 1 - 2**63, 2**63 - 1, 2**62, 2**61, 2**41, 2**40, 2)


def _gradients(function):
    def with_gradients(*inputs):
        result = function(*inputs)
        return [result, *dy2st.grad((result * result).sum(), inputs)]

    return with_gradients


def _grown(x, row, trips):
    for _ in range(trips):
        x = dy2st.concat([x, row + x.sum(1, keepdim=True) % 3], 1)
    return [x]


def _shrunk(x):
    seen = []
    while x.shape[0] > 0:
        seen.append(x[0])
        x = x[1:][x[1:] != x[0]]
    return [dy2st.stack(seen)]


def _written(x, start, stop):
    y = x.clone()
    y[start:stop] = x[:2] + 1
    return [y]


CASES = {
    "reductions": (
        lambda x: [x.sum(0), x.sum(1), x.sum(), x.prod(1), (x > 0).all(0), x.mean(1), x.cumsum(1)],
        [[pair] for pair in PAIRS],
    ),
    "no_columns": (lambda x: [x[:, :0] + 1, x * 2], [[pair] for pair in PAIRS]),
    "extremes": (lambda x: [x.amax(1), x.argmin(0)], [[pair] for pair in PAIRS]),
    "hoisted_load": (
        lambda x, y: [(x[:, None] * y[None, :]).sum(0), (x[:, None] + y[None, :]).sum(1)],
        [[(m,), (n,)] for m, n in PAIRS],
    ),
    "products": (
        _gradients(lambda x, y: x @ y),
        [[(m, k), (k, n)] for m, n in PAIRS for k in (4, 0, 1)]
        + [[(2, 3), (4, 2)], [(2, 1), (4, 2)]],
    ),
    "broadcast": (
        _gradients(lambda x, y: x * y + y),
        [[(3, 5), pair] for pair in PAIRS] + [[pair, (1, 1)] for pair in PAIRS],
    ),
    "concat": (
        lambda x, y: [dy2st.concat([x, y], 1), dy2st.stack([x, y])],
        [[(3, 5), (3, 5)], *([pair, pair] for pair in PAIRS), [(3, 5), (1, 5)], [(3, 5), (3, 4)]],
    ),
    "mask": (
        lambda x, y: [x[y > 0] * 2],
        [[(n, 3), (n,)] for n in SMALL] + [[(3, 2), (5,)], [(5, 2), (3,)]],
    ),
    "index": (
        lambda x, i: [x[i] + 1, x[:, i] + 1],
        [[pair, i] for pair in PAIRS[:8] for i in (0, -1, 3, -(2**63), 2**63 - 1)],
    ),
    "slice": (
        lambda x, i, n: [x[i:n] + 1, x[n:] + 1, x[:n:2] + 1],
        [[(size,), i, n] for size in (7, 0) for i in (1, -9, 9) for n in COUNTS],
    ),
    "write": (_written, [[(n,), i, i + k] for n in SMALL for i in (0, 2, -3) for k in (2, 1, 5)]),
    "fill": (lambda x, n: [dy2st.ones([n, 3]).cumsum(0) + x.sum()], [[(2,), n] for n in COUNTS]),
    "overflow": (
        lambda x, m, n: [dy2st.ones([m, n]) + x.sum()],
        [[(2,), m, n] for m, n in [(2, 3), (2**32, 2**32), (2**31, 2**31), (-2, -3), (0, 5)]],
    ),
    "reshape": (
        lambda x, m, n: [x.reshape([m, n]) + 1],
        [[(6,), 2, 3], [(6,), 4, 2], [(6,), -2, -3], [(0,), 2**32, 2**32], [(6,), 6, 1]],
    ),
    "append": (_grown, [[(m, n), (m, 1), trips] for m, n in PAIRS for trips in (0, 9)]),
    "shrink": (_shrunk, [[(n,)] for n in SMALL]),
}


def check_case(name):
    """Compare results or errors with eager mode's, and also the state that each call leaves."""
    function, calls = CASES[name]
    specs = [
        dy2st.static.InputSpec(
            *([], "int64") if isinstance(x, int) else ([None] * len(x), "float64")
        )
        for x in calls[0]
    ]
    eager, compiled = _Counted(function), _Counted(function)
    compiled.call = dy2st.to_static(compiled.call, input_spec=specs, full_graph=True)
    numbers = np.random.default_rng(0)
    for call in calls:
        inputs = [
            dy2st.to_tensor(x)
            if isinstance(x, int)
            else dy2st.to_tensor(numbers.integers(-2, 3, x) * 1.0, stop_gradient=False)
            for x in call
        ]
        before = compiled.counts()
        error = assert_same_outcome(compiled.call, eager.call, inputs, f"{name} on {call}")
        if isinstance(error, DeviceMemoryError) and "for a compiled function" in str(error):
            # On a full GPU, Python does not run it again up to the failure. Nothing has changed.
            eager.begun.set_value(np.float32(before[0]))
        assert compiled.counts() == eager.counts(), f"{name} on {call}"


class _Counted:
    def __init__(self, function):
        self.function, self.begun, self.ended = function, dy2st.zeros([2]), dy2st.zeros([2])

    def call(self, *inputs):
        self.begun.add_(1)
        results = self.function(*inputs)
        self.ended.add_(1)
        return [result.detach() for result in results]

    def counts(self):
        return self.begun.tolist(), self.ended.tolist()
