"""The sizes that one staging took as fixed, under names that hold from call to call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from dy2st.jit.state.guards import GuardNode
from dy2st.jit.state.inputs import Opening
from dy2st.jit.state.places import Answer, Length
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.tensor import Parameter
from dy2st_core.ir import TensorType, Type
from dy2st_core.ir.location import is_own_module

_IMAGE_RANK = 4


class SizeName(NamedTuple):
    """A dim of an outside tensor, or with no `axis` an outside int."""

    path: str
    axis: int | None
    # These tell apart what one path may lead to.
    owner: int  # the id of the model or optimizer that holds it
    kind: Any  # a tensor's dtype and rank
    ordinal: int

    def __str__(self) -> str:
        path = f"({self.path})" if " " in self.path else self.path
        return self.path if self.axis is None else f"{path}.shape[{self.axis}]"


class _Tensor(NamedTuple):
    cell: Handle
    type: TensorType
    names: list[SizeName]
    holders: list[str]  # the paths of the containers and records that lead to it
    is_data: bool  # each call gives it anew, and it is not being trained


class SizesSeen:
    """Made when the function has been staged, and kept no longer than that call's arguments."""

    def __init__(self, session: Session, floating: Collection[int], is_joint: bool) -> None:
        """Calls that ranks make jointly get other names, so that all ranks open the same."""
        self.is_joint = is_joint
        self.values: dict[SizeName, int] = {}
        self.earlier: dict[SizeName, int] = {}  # their first values, once the policy has looked
        self.owners: dict[int, Any] = {}
        self._tensors: list[_Tensor] = []
        self._widths: set[int | None] = set()  # the sizes that weights have
        self._counts: Counter[Any] = Counter()
        for read in session.guards.reads.values():
            is_fixed_int = type(read.value) is int and read.number is None
            if is_fixed_int and not isinstance(read.place, (Length, Answer)):
                self.values[self._name(read.path, [*_holders(read.parent)], int)] = read.value
        for key, held in session.inputs.cells.items():
            cell, type_, node = held.cell, held.seen.type, session.guards.nodes.get(key)
            if is_trained := isinstance(cell, Parameter) or held.seen.sink is not None:
                self._widths.update(type_.shape)
            if isinstance(cell, Parameter) or key in session.inputs.declared_types:
                continue
            if isinstance(cell, Handle) and isinstance(type_, TensorType) and node and node.source:
                holders = [*_holders(node.source.parent)]
                name = self._name(node.path, holders, (type_.dtype, len(type_.shape)))
                names = [name._replace(axis=axis) for axis in range(len(type_.shape))]
                self.values.update(zip(names, map(int, cell._value.shape), strict=True))  # type: ignore[arg-type]
                paths = [holder.path for holder in holders if not _is_owner(holder.thing)]
                is_data = key in floating and not is_trained
                self._tensors.append(_Tensor(cell, type_, names, paths, is_data))

    def _name(self, path: str, holders: list[GuardNode], kind: Any) -> SizeName:
        owner = holders[-1].thing if _is_owner(holders[-1].thing) else None
        self.owners[id(owner)] = owner
        kind = kind, self.is_joint
        self._counts[key := (path, id(owner), kind)] += 1
        return SizeName(path, None, id(owner), kind, self._counts[key])

    def likely_to_vary(self, changed: Collection[SizeName]) -> Iterator[SizeName]:
        """All the dims of the data, but for those of size 1, widths, and the sides of images."""
        for tensor in self._tensors:
            if not tensor.is_data and not any(name in changed for name in tensor.names):
                continue
            first, inner = tensor.names[:1], tensor.names[1:]
            if len(tensor.names) >= _IMAGE_RANK and not any(name in changed for name in inner):
                inner = []
            inner = [name for name in inner if self.values[name] not in self._widths]
            yield from (name for name in (*first, *inner) if self.values[name] != 1)

    def opening(self, names: Collection[SizeName], replaced: Collection[str]) -> Opening:
        """How to stage with `names` open. Holders that have been `replaced` need not stay."""
        types: dict[int, Type] = {}
        paths = {name.path for name in names}
        for tensor in self._tensors:
            shape = tuple(None if name in names else self.values[name] for name in tensor.names)
            if None in shape:
                types[id(tensor.cell)] = TensorType(tensor.type.dtype, shape)
                paths.update(path for path in tensor.holders if path in replaced)
        pairs = sorted(
            (self.values[name], self.earlier[name]) for name in self.values.keys() & names
        )
        return Opening(types, paths, {now: before for now, before in pairs if before > now})


def _is_owner(thing: Any) -> bool:
    """Another model may have other sizes, each of which never changes."""
    is_optimizer = is_own_module(type(thing).__module__) and not isinstance(thing, (list, dict))
    return callable(thing) or is_optimizer


def _holders(node: GuardNode) -> Iterator[GuardNode]:
    """`node` and what staging reached it through, up to the first owner."""
    seen = set()
    while node not in seen:
        seen.add(node)
        yield node
        if node.source is not None and not _is_owner(node.thing):
            node = node.source.parent
