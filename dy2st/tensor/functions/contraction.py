"""Einstein summation, as transposes, sums and matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

from dy2st.tensor.engine.promotion import as_tensor, promoted, unaliased
from dy2st.tensor.functions.arguments import as_axis, known_shape, require, shown
from dy2st.tensor.functions.matrices import diagonal
from dy2st.tensor.functions.products import matmul
from dy2st.tensor.functions.reductions import sum as sum_over
from dy2st.tensor.functions.shape_helpers import reshaped, transposed
from dy2st.tensor.tensor import Tensor

FUNCTIONS_AND_METHODS = "tensordot"
FUNCTIONS = "einsum"

# A letter, or for a dim under the ellipsis its distance from the ellipsis's end.
Label = str | int
Term = tuple[Tensor, list[Label]]


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Multiply the operands and sum over the labels that the result lacks, from left to right."""
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    tensors = promoted(*operands)
    inputs, output = _parse(equation, tensors)
    _check_sizes(equation, tensors, inputs)
    return _evaluate(list(zip(tensors, inputs, strict=True)), output)


def tensordot(
    x: Tensor,
    y: Tensor,
    axes: int | Sequence[int] | Sequence[Sequence[int]] | Tensor = 2,
    name: str | None = None,
) -> Tensor:
    """Sum the products over the last `axes` dims of `x` and the first of `y`, or listed dims."""
    x, y = promoted(as_tensor(x), as_tensor(y))
    spec = axes.tolist() if isinstance(axes, Tensor) else axes
    if isinstance(spec, int):
        if not 0 <= spec <= min(x.ndim, y.ndim):
            raise ValueError(f"tensordot cannot sum over {spec} axes of {shown(x)} and {shown(y)}.")
        left, right = list(range(x.ndim - spec, x.ndim)), list(range(spec))
    else:
        lists = [spec] if all(isinstance(item, int) for item in spec) else spec
        left, right = list(lists[0]), list(lists[1 if len(lists) > 1 else 0])  # type: ignore[arg-type]
        left, right = left + right[len(left) :], right + left[len(right) :]
    left, right = [as_axis(a, x) for a in left], [as_axis(a, y) for a in right]
    if len(set(left)) < len(left) or len(set(right)) < len(right):
        raise ValueError(f"tensordot got an axis twice in {spec}.")
    x_labels: list[Label] = [f"x axis {axis}" for axis in range(x.ndim)]
    y_labels: list[Label] = [f"y axis {axis}" for axis in range(y.ndim)]
    for a, b in zip(left, right, strict=True):
        y_labels[b] = x_labels[a]
    _check_sizes(f"tensordot over {spec}", [x, y], [x_labels, y_labels])
    output = [label for label, count in Counter(x_labels + y_labels).items() if count == 1]
    return _evaluate([(x, x_labels), (y, y_labels)], output)


def _parse(equation: str, tensors: Sequence[Tensor]) -> tuple[list[list[Label]], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    for text in (*texts, right):
        if not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text):
            raise ValueError(f"einsum: {text!r} in {equation!r} must be letters and one '...'.")
    if len(texts) != len(tensors):
        raise ValueError(f"einsum: {equation!r} has {len(texts)} operands, but got {len(tensors)}.")
    inputs = [
        _labels(text, x.ndim - len(text.replace("...", "")))
        for text, x in zip(texts, tensors, strict=True)
    ]
    for text, labels, x in zip(texts, inputs, tensors, strict=True):
        if len(labels) != x.ndim:
            raise ValueError(f"einsum: {text!r} in {equation!r} does not fit the shape {shown(x)}.")
    counts = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(
            sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1)
        )
    output = _labels(right, sum(isinstance(label, int) for label in counts))
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ValueError(f"einsum: the result of {equation!r} must name operands' labels, once.")
    return inputs, output


def _labels(text: str, hidden: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *(range(hidden, 0, -1) if ellipsis else ()), *after]


def _check_sizes(equation: str, tensors: Sequence[Tensor], inputs: list[list[Label]]) -> None:
    sizes: dict[Label, int] = {}
    for x, labels in zip(tensors, inputs, strict=True):
        own: dict[Label, int] = {}
        for label, size in zip(labels, known_shape(x), strict=True):
            if size is None:
                continue
            broadcasts = size == 1 or sizes.setdefault(label, size) == size
            if not broadcasts or own.setdefault(label, size) != size:
                shapes = " and ".join(map(shown, tensors))
                what = repr(label) if isinstance(label, str) else "'...'"
                raise ValueError(f"{equation!r}: the shapes {shapes} disagree on {what}.")


def _evaluate(terms: list[Term], output: list[Label]) -> Tensor:
    terms = [_without_repeats(term) for term in terms]
    result, *rest = terms
    while rest:
        other, *rest = rest
        result = _contract(result, other, {*output, *(k for _, labels in rest for k in labels)})
    return unaliased(_arranged(_keep(result, set(output)), output))


def _without_repeats(term: Term) -> Term:
    x, labels = term
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            message = f"einsum: the shape {shown(x)} disagrees on {label!r}."
            require(x.shape[first] == x.shape[second], ValueError, message)
            x = diagonal(x, 0, first, second)
            labels = [k for i, k in enumerate(labels) if i not in (first, second)] + [label]
    return x, labels


def _keep(term: Term, wanted: set[Label]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in wanted]
    return (sum_over(x, axes, x.dtype), [k for k in labels if k in wanted]) if axes else term


def _arranged(term: Term, order: Sequence[Label]) -> Tensor:
    """Order the dims as `order`, with a dim of size 1 for each label that the term lacks."""
    x, labels = term
    x = transposed(x, [labels.index(label) for label in order if label in labels])
    if len(order) == len(labels):
        return x
    sizes = iter(x.shape)
    return reshaped(x, [next(sizes) if label in labels else 1 for label in order])


def _contract(a: Term, b: Term, wanted: set[Label]) -> Term:
    # A summed dim of size 1 broadcasts, which is the same as summing each side by itself.
    units = {k for x, ks in (a, b) for k, n in zip(ks, known_shape(x), strict=True) if n == 1}
    shared = (set(a[1]) & set(b[1])) - units
    a, b = _keep(a, wanted | shared), _keep(b, wanted | shared)
    summed = [k for k in a[1] if k in shared and k not in wanted]
    if not summed:
        order = a[1] + [k for k in b[1] if k not in a[1]]
        return _arranged(a, order) * _arranged(b, order), order
    batch = [k for k in a[1] if k in b[1] and k in wanted]
    rows, columns = [k for k in a[1] if k not in b[1]], [k for k in b[1] if k not in a[1]]
    x, x_swapped = _as_matrices(a, batch, rows, summed)
    y, y_swapped = _as_matrices(b, batch, summed, columns)
    product = matmul(x, y, x_swapped, y_swapped)
    free = [term[0].shape[term[1].index(k)] for term, ks in ((a, rows), (b, columns)) for k in ks]
    return reshaped(product, [*product.shape[:-2], *free]), batch + rows + columns


def _as_matrices(
    term: Term, batch: list[Label], rows: list[Label], columns: list[Label]
) -> tuple[Tensor, bool]:
    """Group the dims into a stack of matrices, and say whether they were left transposed."""
    labels = term[1]
    swapped = bool(rows and columns) and labels.index(rows[-1]) > labels.index(columns[-1])
    first, second = (columns, rows) if swapped else (rows, columns)
    x = _arranged(term, batch + first + second)
    shape, split = x.shape, len(batch) + len(first)
    sizes = [math.prod(shape[len(batch) : split]), math.prod(shape[split:])]
    return reshaped(x, [*shape[: len(batch)], *sizes]), swapped
