"""Masks the operands of a weight's gradient that a trip may lack, rather than the gradient.

    Before:  total += where(present, x.T @ g, 0)
    After:   total += where(present, x, 0).T @ where(present, g, 0)

They are smaller, and the product is then a plain term, which can be stacked.
"""

from __future__ import annotations

from collections import Counter

from dy2st_core.ir import Block, Op, constant_of
from dy2st_core.ops.elementwise import where
from dy2st_core.ops.markers import detach
from dy2st_core.ops.products import matmul
from dy2st_core.passes.recurrence.stacking import Scope, elements, is_product


def masked_products(body: Block) -> dict[Op, Op]:
    """Each `where` that masks a shallow product, with that product."""
    uses, found = Counter([*body.results, *(v for op in body.ops for v in op.inputs)]), {}
    for op in body.ops:
        if op.primitive is where:
            present, term, other = op.inputs
            product = term.producer if uses[term] == 1 else None
            if product and is_product(product) and not (present.shape or other.shape):
                if constant_of(other) == 0 and sum(map(elements, product.inputs)) < elements(term):
                    found[op] = product
    return found


def mask_operands(body: Block) -> None:
    products = masked_products(body)
    ops, body.ops = body.ops, []
    for op in ops:
        if product := products.get(op):
            scope, (present, _, zero) = Scope(product.location, body), op.inputs
            operands = (scope.make(where, present, x, zero) for x in product.inputs)
            op.primitive, op.inputs = detach, [scope.make(matmul, *operands, **product.attrs)]
        body.ops.append(op)
