"""What a Tensor knows of its layout, and the moves that optimizers and layers ask for."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Self, TypeVar

from dy2st.tensor.engine.handle import Cell, Handle, as_leaf, standing_in
from dy2st.tensor.engine.journal_hooks import staging
from dy2st_core.ir import Array, Deferred, Layout, StagingError, Value, Zero, context, grad_mode
from dy2st_core.ir.layout import DistAttr, dist_attr_of
from dy2st_core.ir.mesh import Placement, ProcessMesh
from dy2st_core.ops.layout import move
from dy2st_core.runtime import mpi

_Handle = TypeVar("_Handle", bound=Handle)


class Distributed(Handle):
    """The members of Tensor that speak of layouts."""

    # For a parameter under ZeRO: where its optimizer state lives.
    _split_state: Layout | None = None
    # For a parameter and those that `shard_tensor` has made of it: all of them, by id.
    _copies: weakref.WeakValueDictionary[int, Distributed] | None = None
    # The mesh on which it, or its gradient, was last seen.
    _trained_on: ProcessMesh | None = None
    # For some sets of parameters that it is in: the order on which the ranks have settled.
    _turns: Mapping[frozenset[int], dict[int, int]] = {}
    # Its position in the latest optimizer that has listed it.
    _listed_at: int | None = None

    def is_dist(self) -> bool:
        """Whether the tensor lies on a mesh."""
        return self._layout is not None

    @property
    def placements(self) -> list[Placement] | None:
        """One placement for each mesh dim; None for a plain tensor."""
        layout = self._layout
        return None if layout is None else list(layout.public().placements)

    @property
    def process_mesh(self) -> ProcessMesh | None:
        """The mesh; None for a plain tensor."""
        layout = self._layout
        return None if layout is None else layout.mesh

    @property
    def dist_attr(self) -> DistAttr | None:
        """The layout, indexed by tensor dim; None for a plain tensor."""
        value = self._peek()
        return None if value.layout is None else dist_attr_of(value.layout, value.ndim)

    @property
    def _local_shape(self) -> list[int | None] | None:
        value = self._peek()
        layout = value.layout
        return None if layout is None else list(layout.local_shape(value.shape, mpi.rank()))

    def _local_value(self) -> Self | None:
        """This rank's block as a plain tensor that shares its memory."""
        if self._layout is None:
            return None
        if not isinstance(self._read(), Array):
            raise StagingError(
                "_local_value() differs from rank to rank, so it cannot be staged.",
                "Compute with the distributed tensor, or do this outside the compiled function.",
            )
        return _plain_class(self)._viewing(self, _block_of, _with_block)


def _block_of(whole: Value) -> Value:
    assert isinstance(whole, Array)
    return Array(whole.data)


def _with_block(whole: Value, block: Value) -> Value:
    assert isinstance(whole, Array) and isinstance(block, Array)
    changed = Array(block.data, whole.type, whole.layout)
    if whole.layout and not whole.layout.is_replicated:  # or else its new contents speak for it
        changed.fingerprint = whole.fingerprint
    return standing_in(changed, whole) if whole.requires_grad else changed


def check_in_use(parameter: Distributed) -> None:
    """Raise if an optimizer would update `parameter` in vain."""
    if parameter._copies is None:
        return
    strays = (x for x in parameter._copies.values() if x._listed_at is None and x.is_dist())
    if any(map(_has_gradient, strays)) and not _has_gradient(parameter):
        raise ValueError(
            "The optimizer holds a parameter of which shard_tensor has since made a new one. That "
            "one gets the gradients, so nothing would be trained. Make the optimizer after calling "
            "shard_tensor, or assign the result to the layer that holds the parameter."
        )


def _has_gradient(tensor: Handle) -> bool:
    return tensor._slot is not None and not isinstance(tensor._slot.value._peek(), Zero)


def in_compiled_function() -> bool:
    """Whether a tensor that is made now is made anew on each call of a compiled function."""
    return staging.session is not None and not staging.session.by_hand


def state_layout(parameter: Distributed) -> Layout | None:
    """Where an optimizer keeps state that has the shape of `parameter`, and applies its update."""
    return parameter._split_state or parameter._layout


def laid_out(tensor: _Handle, layout: Layout | None) -> _Handle:
    """`tensor` in `layout`, or plain if that is None. It is `tensor` itself if nothing moves."""
    held = tensor._layout
    # A staged layout is only tentative, so there the move is always written down.
    if held == layout and (held is None or context.builder is None):
        return tensor
    return _plain_class(tensor)._wrap(move(tensor._read(), layout))


def relocated(cell: Cell, layout: Layout | None) -> Value:
    """A cell's data in `layout`, with no history. What has not been made yet stays so."""
    value = cell._peek()
    if isinstance(value, Deferred):
        return Deferred(value.program, layout)
    if isinstance(value, Zero):
        return Zero(value.type, layout)
    with grad_mode(False):
        return move(cell._read(), layout)


def lay_out_in_place(tensor: Handle, layout: Layout, value: Value | None = None) -> None:
    """Give a parameter or a buffer another layout, and its gradient with it.

    `value` is its data in that layout, if the caller has that already.
    """
    sink, value = tensor._peek().sink, value or relocated(tensor, layout)
    tensor._write(value if sink is None else as_leaf(value, sink))
    if tensor._slot is not None:
        tensor._slot.value._write(relocated(tensor._slot.value, layout.reduced()))


def _plain_class(tensor: _Handle) -> type[_Handle]:
    """Tensor, also for a Parameter: what is computed from a parameter is not one."""
    return next(kind for kind in type(tensor).__mro__ if Distributed in kind.__bases__)
