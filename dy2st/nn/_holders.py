"""The layers and optimizers that hold a parameter, which the parameter itself does not know."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from dy2st.tensor import Parameter, Tensor
from dy2st.tensor.engine.handle import Cell
from dy2st.tensor.engine.journal_hooks import outside_staging

if TYPE_CHECKING:
    from dy2st.nn.layer._tree import LayerTree

_Holder = TypeVar("_Holder")


class _Optimizer(Protocol):
    def _replace_parameter(self, old: Tensor, new: Tensor) -> None: ...


# By id, since a subclass may define equality.
_layers: weakref.WeakValueDictionary[int, LayerTree] = weakref.WeakValueDictionary()
_optimizers: weakref.WeakValueDictionary[int, _Optimizer] = weakref.WeakValueDictionary()
_named: dict[int, tuple[str, str] | None] = {}  # by the id of a cell, what `names_of` has found
_successions: set[int] = set()  # the ids of the parameters that are just being replaced


@outside_staging
def note_layer(layer: LayerTree) -> None:
    """Remember a new layer for as long as it lives."""
    _layers[id(layer)] = layer


@outside_staging
def note_optimizer(optimizer: _Optimizer, parameters: Sequence[Tensor]) -> None:
    """Remember an optimizer for as long as it lives, and tell its parameters their positions."""
    _optimizers[id(optimizer)] = optimizer
    for position, parameter in enumerate(parameters):
        parameter._listed_at = position


@outside_staging
def note_replacement(old: Any, new: Any) -> None:
    """A layer takes `new` for `old`. If it is the same in another layout, all holders follow.

    So after `layer.weight = shard_tensor(layer.weight, ...)`, tied weights are still tied, and an
    optimizer that was made earlier trains the new parameter.
    """
    if not (isinstance(old, Tensor) and isinstance(new, Tensor)) or old is new:
        return
    if old._copies is None or old._copies is not new._copies or id(old) in _successions:
        return
    _successions.add(id(old))
    try:
        for layer in _living(_layers):
            members = layer._nn_members()
            if id(old) in map(id, members.values()):  # It seldom is, and this test runs in C.
                for name in [name for name, member in members.items() if member is old]:
                    setattr(layer, name, new)
    finally:
        _successions.remove(id(old))
    for optimizer in _living(_optimizers):
        optimizer._replace_parameter(old, new)


def _living(holders: weakref.WeakValueDictionary[int, _Holder]) -> list[_Holder]:
    """`valuerefs` is one step, during which no other thread can add a holder."""
    return [holder for reference in holders.valuerefs() if (holder := reference()) is not None]


def _parameters_of(layer: LayerTree) -> Iterator[tuple[str, Parameter]]:
    """`named_parameters`, whatever a subclass has made of that."""
    return layer._nn_named(lambda member: member._nn_parameters(), "", True, True)


def paths_of(parameters: Sequence[Tensor]) -> list[str]:
    """Each parameter's dotted name in the smallest layer that holds the most of them, or ""."""
    wanted = set(map(id, parameters))
    best: dict[int, tuple[int, int, str]] = {}
    for layer in _living(_layers):
        held = [(path, p) for path, p in _parameters_of(layer) if id(p) in wanted]
        for path, parameter in held:
            found = (-len(held), path.count("."), path)
            best[id(parameter)] = min(best.get(id(parameter), found), found)
    return [best[id(p)][2] if id(p) in best else "" for p in parameters]


@outside_staging
def names_of(tensor: Tensor) -> tuple[str, str] | None:
    """For a layer's parameter or its `grad`: the parameter's own name, and its longest path."""
    cell = tensor._grad_cell or tensor
    if (cell is not tensor or isinstance(tensor, Parameter)) and id(cell) not in _named:
        _name(cell, None)
        for layer in _living(_layers):
            for path, parameter in _parameters_of(layer):
                for own in (parameter, parameter._grad_slot().value):
                    if len(path) > len((_named.get(id(own)) or ("", ""))[1]):
                        _name(own, (parameter.name, path))
    return _named.get(id(cell))


def _name(cell: Cell, names: tuple[str, str] | None) -> None:
    if id(cell) not in _named:
        weakref.finalize(cell, _named.pop, id(cell)).atexit = False
    _named[id(cell)] = names
