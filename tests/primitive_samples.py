"""Operands and attributes for each primitive on tensors, for the tests that walk the registry.

`smooth(name)` gives points at which finite differences hold: ordinary, empty, 0-d, broadcast and
non-contiguous operands, with floats in float64. `edges(name)` adds float32, the other dtypes,
NaN, infinity, zeros and ties, at which only values can be compared.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dy2st_core.ir import REGISTRY, TensorType
from dy2st_core.ops.attention import attention


class Sample(NamedTuple):
    arrays: tuple[np.ndarray, ...]
    attrs: dict[str, Any]

    @property
    def types(self) -> list[TensorType]:
        return [TensorType(array.dtype, array.shape) for array in self.arrays]


_random = np.random.default_rng(0)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.0])
WHOLE = np.array([0, 1, -1, 2, -7, 7, 5, 100, -128, 127])


def floats(*shape: int) -> np.ndarray:
    """Distinct values of both signs, between 0.1 and 0.9 in size, and away from 0.5."""
    size = _random.uniform(0.1, 0.4, shape) + 0.5 * _random.integers(0, 2, shape)
    return np.asarray(size * _random.choice([-1, 1], shape))


def strided(*shape: int) -> np.ndarray:
    return floats(*(2 * size for size in shape[::-1])).T[(slice(None, None, -2),) * len(shape)]


def ints(values: Any) -> np.ndarray:
    return np.asarray(values, "int64")


def of(*arrays: np.ndarray, **attrs: Any) -> Sample:
    return Sample(arrays, attrs)


def complexes(*shape: int) -> np.ndarray:
    return np.asarray(floats(*shape) + 1j * floats(*shape))


def _elementwise(name: str) -> list[Sample]:
    count = 1 + ("{y}" in REGISTRY[name].c)
    shapes = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((), ()), ((0, 3), (1, 3))]
    pairs = [[floats(*shape) for shape in pair] for pair in shapes]
    pairs.append([strided(3, 2), np.broadcast_to(floats(2), (3, 2))])
    if name == "where":
        return [of(np.asarray(floats(*y.shape) > 0), x, y) for x, y in pairs]
    if name == "cast":
        return [of(x, dtype=np.dtype("float64")) for x, _ in pairs]
    if name in ("real", "imag", "conj"):
        return [of(np.asarray(x + 1j * floats(*x.shape))) for x, _ in pairs]
    if name in ("log", "sqrt", "pow"):
        pairs = [[np.asarray(abs(x)), y] for x, y in pairs]
    if not _accepts(name, of(*pairs[0][:count])):
        pairs = [[ints(abs(x) * 9) for x in pair] for pair in pairs]
    return [of(*pair[:count]) for pair in pairs]


def _accepts(name: str, sample: Sample) -> bool:
    try:
        REGISTRY[name].infer(*sample.types, **sample.attrs)
    except TypeError:
        return False
    return True


def _reductions() -> list[Sample]:
    return [
        of(x, axes=axes, keepdim=keepdim)
        for x, axes in [
            (floats(2, 3, 4), (1,)),
            (floats(2, 3, 4), (0, 2)),
            (strided(3, 4), (0,)),
            (strided(3, 4), (0, 1)),
            (floats(0, 3), (1,)),
            (floats(), ()),
        ]
        for keepdim in (False, True)
    ]


def _along(**attrs: Any) -> list[Sample]:
    operands = [(floats(2, 5), 1), (floats(3, 2, 2), 0), (strided(3, 4), 1), (floats(0, 3), 1)]
    return [of(x, axis=axis, **attrs) for x, axis in operands]


def _matmuls() -> Iterator[Sample]:
    batches = [((), ()), ((2,), (2,)), ((3,), (1,)), ((2, 1), (1, 3)), ((0,), (1,))]
    for (left, right), flip_x, flip_y in itertools.product(batches, (False, True), (False, True)):
        x, y = floats(*left, *((3, 2) if flip_x else (2, 3))), strided(*right, 3, 3)
        yield of(x, y, transpose_x=flip_x, transpose_y=flip_y)
    plain = {"transpose_x": False, "transpose_y": False}
    yield of(floats(2, 0), floats(0, 3), **plain)
    yield of(floats(2, 2, 3), floats(2, 3, 4), **plain, sum_batch=True)


def _attentions() -> Iterator[Sample]:
    scale, flags = np.asarray(0.7), {"causal": False, "masked": False, "drops": False}
    q, k, v = floats(2, 2, 3, 2), strided(2, 2, 2, 2), floats(2, 2, 2, 1)
    yield of(q, k, v, scale, **flags)
    yield of(q, k, v, scale, floats(2, 1, 3, 2) > 0, **flags | {"masked": True, "causal": True})
    yield of(q, k, v, scale, floats(1, 2, 1, 2), **flags | {"masked": True})
    yield of(floats(1, 2, 2, 2, 2), k[:1, :, None], v[:1, :, None], scale, **flags)
    draw = ints(5), ints(range(0, 24, 2)).reshape(2, 2, 3, 1), ints(2**23)
    yield of(q, k, v, scale, *draw, **flags | {"drops": True})
    yield of(q, k[:, :, :0], v[:, :, :0], scale, **flags)


def _with_gradient(sample: Sample) -> Sample:
    with np.errstate(all="ignore"):
        results = attention.kernel(np, *sample.arrays, **sample.attrs)
    return of(
        floats(*results[0].shape).astype(results[0].dtype), *results, *sample.arrays, **sample.attrs
    )


# (x, index, axis, batch); `repeats` says whether a position is named twice.
def _selections(repeats: bool) -> list[tuple[np.ndarray, np.ndarray, int, int]]:
    return [
        (floats(4, 3), ints([2, 0, 2 if repeats else 3]), 0, 0),
        (strided(3, 4), ints([[3, 1], [0, 1 if repeats else 2]]), 1, 0),
        (floats(4, 3), ints(1), 0, 0),
        (floats(4, 3), ints([]), 1, 0),
        (floats(2, 3, 2), ints([[2, 0], [1, 1 if repeats else 0]]), 1, 1),
        (floats(2, 2, 3), ints([2, 0]), 2, 1),
    ]


def _scatters() -> Iterator[Sample]:
    for mode in ("set", "add", "mul", "max", "min"):
        for x, index, axis, batch in _selections(repeats=mode != "set"):
            updates = floats(*x.shape[:axis], *index.shape[batch:], *x.shape[axis + 1 :])
            yield of(x, index, updates, axis=axis, batch=batch, mode=mode)


def _squares(symmetric: bool = False) -> list[np.ndarray]:
    noise = [floats(3, 3), floats(2, 3, 3), strided(2, 2), floats(0, 2, 2)]
    if symmetric:
        noise = [(x + x.swapaxes(-1, -2)) / 2 for x in noise]
    return [x + np.diag(2.0 + 2 * np.arange(x.shape[-1])) for x in noise]


def _rectangles() -> list[Sample]:
    matrices = [floats(3, 3), floats(4, 2), floats(2, 4), floats(2, 3, 2), strided(2, 3)]
    return [of(x, full=False) for x in matrices] + [of(floats(2, 2), full=True)]


# (shape, axes, scale), with even and odd lengths
_SPECTRA = [((6,), (0,), "one"), ((2, 5), (1,), "root"), ((4, 2, 3), (2, 0), "count")]
_SPECTRA += [((2, 1), (0, 1), "one"), ((0, 4), (1,), "one")]


def _halves() -> Iterator[Sample]:
    for shape, axes, scale in _SPECTRA:
        half = [n // 2 + 1 if axis == axes[-1] else n for axis, n in enumerate(shape)]
        yield of(complexes(*half), np.zeros(shape[axes[-1]], bool), axes=axes, scale=scale)


_WINDOWS = [
    (floats(4, 5), ((1, 3, 1), None), (2, 5)),
    (strided(4, 5), ((0, 4, 3), (1, 5, 2)), (2, 2)),
    (floats(3), ((2, 2, 1),), (0,)),
    (floats(), (), ()),
]
_WIDENINGS = [((3,), (2, 3)), ((2, 1), (3, 2, 4)), ((), (2,)), ((1, 3), (0, 3)), ((2, 3), (2, 3))]

# These read one triangle, so only a symmetric change of their operand has a meaning.
SYMMETRIC = frozenset({"cholesky", "eigh"})

SAMPLES: dict[str, list[Sample]] = {
    **{name: _elementwise(name) for name in sorted(p.name for p in REGISTRY.values() if p.c)},
    **{f"reduce_{kind}": _reductions() for kind in ("sum", "max", "min", "prod")},
    **{name: _along() for name in ("argmax", "argmin")},
    **{name: _along() + _along(reverse=True) for name in ("cumsum", "cumprod")},
    **{name: [of(x) for x in _squares()] for name in ("det", "slogdet")},
    **{name: [of(x) for x in _squares(symmetric=True)] for name in sorted(SYMMETRIC)},
    "argsort": _along(descending=False) + _along(descending=True),
    "top_k": [
        of(x, ints(range(k)), axis=axis, descending=descending)
        for x, k, axis in [(floats(2, 520), 9, 1), (strided(5, 3), 2, 0), (floats(2, 2), 3, 1)]
        + [(floats(4), 0, 0), (floats(0, 40), 1, 1), (floats(2, 0), 1, 1)]
        for descending in (False, True)
    ],
    "lexsort": [of(x) for x in (floats(7, 3).round(), strided(4, 1), floats(0, 2), floats(3, 0))],
    "logcumsumexp": _along(),
    "running_best": _along(largest=True) + _along(largest=False),
    "discounted_sum": [
        of(x, floats(*x.shape), **attrs)
        for (x,), attrs in _along(reverse=False) + _along(reverse=True)
    ],
    "nonzero": [of(np.asarray(x > 0)) for x in (floats(2, 3), floats(0), floats(), strided(3, 2))],
    "constant": [of(value=x) for x in (floats(2, 3), floats(), floats(0), ints([1, 2]))],
    "size_of": _along(),
    "iota": [
        of(shape=(2, 3), axis=0),
        of(shape=(2, 3), axis=None),
        of(shape=(), axis=None),
        of(shape=(0, 2), axis=1),
        of(ints(3), shape=(2, None), axis=1),
    ],
    "reshape": [
        of(floats(4, 6), shape=(2, 2, 6)),
        of(strided(2, 3, 2), shape=(6, 2)),
        of(floats(), shape=(1, 1)),
        of(floats(0, 3), shape=(3, 0)),
        of(floats(6), ints(3), shape=(2, None)),
    ],
    "expand": [of(floats(*narrow), shape=wide) for narrow, wide in _WIDENINGS]
    + [of(floats(1, 2), ints(3), shape=(None, 2))],
    "sum_like": [of(floats(*wide), floats(*narrow)) for narrow, wide in _WIDENINGS],
    "transpose": [
        of(floats(2, 3, 4), perm=(2, 0, 1)),
        of(strided(2, 3), perm=(1, 0)),
        of(floats(0, 2), perm=(1, 0)),
        of(floats(), perm=()),
    ],
    "flip": [of(floats(2, 3), axes=(1,)), of(strided(2, 3), axes=(0, 1)), of(floats(0), axes=(0,))],
    "slice": [of(x, bounds=bounds) for x, bounds, _ in _WINDOWS],
    "update_slice": [of(x, floats(*shape), bounds=bounds) for x, bounds, shape in _WINDOWS],
    "concat": [
        of(floats(2, 3), floats(1, 3), axis=0),
        of(floats(2, 3), floats(2, 0), strided(2, 2), axis=1),
        of(floats(3), axis=0),
    ],
    "matmul": list(_matmuls()),
    "attention": list(_attentions()),
    "attention_grad": list(map(_with_gradient, _attentions())),
    "windows": [
        of(floats(2, 5, 4, 2), kernel=(2, 3), strides=(2, 1), dilations=(1, 1)),
        of(strided(3, 6, 2), kernel=(2,), strides=(1,), dilations=(3,)),
        of(floats(1, 2, 2), kernel=(3,), strides=(1,), dilations=(1,)),
    ],
    "conv3x3": [
        of(floats(3, 3, 4, 2), floats(3, 3, 2, 3), padding=(1, 1, 0, 2)),
        of(strided(1, 3, 3, 3), strided(3, 3, 3, 1), padding=(0, 0, 0, 0)),
        of(floats(0, 3, 3, 1), floats(3, 3, 1, 2), padding=(2, 2, 2, 2)),
    ],
    "check_index": [
        of(ints([[0, -3], [2, -1]]), ints(3), wrap=True),
        of(ints(2), ints(3), wrap=False),
        of(ints([]), ints(0), wrap=False),
    ],
    "gather": [of(x, i, axis=axis, batch=batch) for x, i, axis, batch in _selections(True)],
    "scatter": list(_scatters()),
    "searchsorted": [
        of(np.sort(rows), values, right=right)
        for rows, values in [(floats(5), floats(2, 3)), (floats(2, 4), strided(2, 3))]
        for right in (False, True)
    ],
    "solve": [of(a, floats(*a.shape[:-1], 2)) for a in _squares()],
    "solve_triangular": [
        of(a, floats(*a.shape[:-1], 2), upper=upper, unit=unit)
        for a in (*_squares(), floats(2, 33, 33) / 9 + np.eye(33))
        for upper, unit in ((True, False), (False, True))
    ],
    "swap_rows": [
        of(floats(*shape), np.array(pivots, "int32"), undo=undo)
        for shape, pivots in (((3, 2), [2, 3]), ((2, 3, 2), [[3, 3, 3], [1, 3, 3]]), ((0, 2), []))
        for undo in (False, True)
    ],
    "lu": [of(*sample.arrays, pivot=True) for sample in _rectangles()]
    + [of(x, pivot=False) for x in _squares()],
    "eig": [of(x) for x in (floats(4, 4), *_squares())],
    "svd": _rectangles(),
    "qr": _rectangles(),
    "fft": [
        of(complexes(*shape), axes=axes, scale=scale, inverse=inverse)
        for shape, axes, scale in _SPECTRA
        for inverse in (False, True)
    ],
    "rfft": [of(floats(*shape), axes=axes, scale=scale) for shape, axes, scale in _SPECTRA],
    "irfft": list(_halves()),
    "detach": [of(floats(2, 3)), of(floats())],
    "barrier": [of(floats(2, 3)), of(floats())],
}

_LAPACK = frozenset({"solve", "det", "slogdet", "svd", "qr", "searchsorted", *SYMMETRIC})
_LAPACK |= {"solve_triangular", "swap_rows", "lu", "eig"}


def smooth(name: str) -> list[Sample]:
    return SAMPLES[name]


def edges(name: str) -> list[Sample]:
    if name == "attention_grad":  # It trusts that what it is given are attention's results.
        return [*map(_with_gradient, edges("attention"))]
    found = [_retyped(sample, "float32") for sample in SAMPLES[name][:3]]
    if name == "cast":
        dtypes = [np.dtype(n) for n in ("bool", "uint8", "int32", "int64", "float32", "float64")]
        found += [of(abs(WHOLE[:8]).astype(a), dtype=b) for a in dtypes for b in dtypes]
        found += [of(SPECIAL, dtype=dtypes[0]), of(SPECIAL[3:], dtype=dtypes[3])]
    elif REGISTRY[name].c and name not in ("where", "random_bits"):
        grids = [SPECIAL, SPECIAL.astype("float32")]
        grids += [WHOLE.astype(dtype) for dtype in ("bool", "uint8", "int8", "int32", "int64")]
        found += [of(*(grid[:, None], grid)[: len(found[0].arrays)]) for grid in grids]
    elif name not in _LAPACK:
        first = SAMPLES[name][0]
        for values in (SPECIAL, SPECIAL[1:], WHOLE[:3].astype("float64"), WHOLE.astype("int32")):
            arrays = (
                np.resize(values, x.shape) if x.dtype.kind == "f" else x for x in first.arrays
            )
            found.append(Sample(tuple(arrays), first.attrs))
    return [sample for sample in found if _accepts(name, sample)]


def _retyped(sample: Sample, dtype: str) -> Sample:
    arrays = tuple(x.astype(dtype) if x.dtype.kind == "f" else x for x in sample.arrays)
    return Sample(arrays, sample.attrs)
