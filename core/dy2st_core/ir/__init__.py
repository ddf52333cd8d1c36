"""The intermediate representation: types, values, primitives, Programs, and how to build them."""

from dy2st_core.ir.builder import Builder, append_op, append_param, constant_of, result_types
from dy2st_core.ir.context import bind, bind_all, context, grad_mode
from dy2st_core.ir.layout import Layout
from dy2st_core.ir.location import Location, StagingError, locate, user_location
from dy2st_core.ir.primitive import (
    REGISTRY,
    Attr,
    Monoid,
    Primitive,
    Purity,
    each,
    holomorphic,
    widening,
)
from dy2st_core.ir.program import Block, Body, Op, Program, Segment, needed_ops
from dy2st_core.ir.types import (
    PREDICATE,
    SIZE,
    ListType,
    Shape,
    TensorType,
    Type,
    broadcast_shapes,
    fits,
    join,
    show_shape,
)
from dy2st_core.ir.values import Array, Deferred, Value, Variable, Zero, literal
from dy2st_core.ir.verifier import InvalidProgramError, verify
