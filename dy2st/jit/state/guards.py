"""Remembers each read of Python state from outside the call: a Program holds only while they do."""

from __future__ import annotations

import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dy2st.jit.state import places
from dy2st.jit.state.kinds import SEQUENCES, is_constant, wrapped_by
from dy2st.jit.state.places import Contents, DictEntry, Length, Place
from dy2st.jit.state.write_buffer import WriteBuffer
from dy2st.tensor.engine.number import Number
from dy2st_core.ir import StagingError

_MOST_ITEMS_GUARDED_SINGLY = 64


@dataclass(eq=False)
class GuardNode:
    """An outside object that staging has reached."""

    thing: Any
    path: str  # how the user would name it
    source: Read | None = None  # the first read that gave it
    pinned: bool = False  # its identity mattered, so no other object can stand in for it
    original: Any = None  # a container's contents from before the call, once needed
    guarded_whole: bool = False
    only_appended: bool = False  # a branch or a loop has carried this list's new items alone


@dataclass(eq=False)
class Read:
    parent: GuardNode
    place: Place
    value: Any
    path: str
    number: Number | None = None  # set if the value is an input rather than a constant


class Guards:
    def __init__(self) -> None:
        self.nodes: dict[int, GuardNode] = {}
        self.reads: dict[Place, Read] = {}
        # While a backward pass is staged for later: what it reads, guarded already or not.
        self.watched: dict[Place, None] | None = None
        self.backward_calls_user = False
        self.in_progress: set[Any] = set()  # unconverted functions whose reads are being guarded
        self.buffer = WriteBuffer(self.is_outside)

    def watch(self, place: Place) -> None:
        if self.watched is not None and not isinstance(
            place, (places.Attributes, places.FunctionField, places.Item)
        ):
            self.watched[Contents(place.owner) if isinstance(place, Length) else place] = None

    def forget_reads(self) -> None:
        """Start on the guards of another Program, which sees the same objects."""
        self.reads = {}
        nodes = self.nodes.items()
        self.nodes = {key: GuardNode(n.thing, n.path, pinned=n.pinned) for key, n in nodes}

    def is_outside(self, thing: Any) -> bool:
        return id(thing) in self.nodes or isinstance(thing, (type, types.ModuleType))

    def adopt(self, thing: Any, path: str, source: Read | None = None) -> GuardNode:
        """Note that `thing` is outside. Without a `source` it is held by identity."""
        node = self.nodes.get(id(thing))
        if node is None:
            node = self.nodes[id(thing)] = GuardNode(thing, path, source)
            for part in wrapped_by(thing):
                is_receiver = part is getattr(thing, "__self__", None)
                self.adopt(part, (is_receiver and path.rpartition(".")[0]) or path)
        if source is None:
            node.pinned = True
        node.source = node.source or source
        return node

    def node(self, thing: Any) -> GuardNode:
        name = getattr(thing, "__name__", "") if isinstance(thing, (type, types.ModuleType)) else ""
        return self.nodes.get(id(thing)) or self.adopt(thing, name)

    def is_under(self, thing: Any, roots: Sequence[Any]) -> bool:
        """Whether staging first reached `thing` through one of `roots`."""
        node, seen = self.nodes.get(id(thing)), set[GuardNode]()
        while node is not None and node.source is not None and node not in seen:
            seen.add(node)
            node = node.source.parent
        return node is not None and any(node.thing is root for root in roots)

    def pin(self, thing: Any) -> None:
        if (node := self.nodes.get(id(thing))) is not None:
            node.pinned = True

    def note(self, place: Place, value: Any, path: str | None = None) -> Read:
        """An outside place held `value` before the call, and the Program depends on that."""
        self.watch(place)
        read = self.reads.get(place)
        if read is None:
            parent = self.node(place.owner)
            path = path or place.describe(parent.path)
            read = self.reads[place] = Read(parent, place, value, path)
            if not is_constant(value) and not isinstance(place, Contents):
                self.adopt(value, path, read)
            if isinstance(place, DictEntry):
                self.pin(place.key)
        return read

    def keep_original(self, container: Any) -> Any:
        """Call before the first write to an outside container, in case it is read later."""
        node = self.node(container)
        if node.original is None:
            is_dict = isinstance(container, dict)
            node.original = places.entries_of(container) if is_dict else Contents(container).load()
        return node.original

    def note_whole(self, container: Any) -> None:
        """The Program depends on all that an outside container held."""
        node = self.node(container)
        if self.watched is not None:
            self.watch(Contents(container))
            for key in dict.keys(container) if isinstance(container, dict) else ():
                self.watch(DictEntry(container, key))
        if node.guarded_whole:
            return
        original = self.keep_original(container)
        if node.only_appended:
            raise StagingError(
                f"`{node.path}` comes from outside, grows in a branch or loop that a tensor "
                "decides, and is then read.",
                "Gather the items in a list made inside the function.",
            )
        node.guarded_whole = True
        self.buffer.flush(container)
        if isinstance(container, dict):
            self.note(Length(container), len(original))
            if original:
                self.note(Contents(container), list(original))
            for key, item in original.items():
                self.note(DictEntry(container, key), item)
        elif isinstance(container, SEQUENCES) and not _is_table(original):
            self.note(Length(container), len(original))
            for index, item in enumerate(original):
                self.note(places.Item(container, index), item)
        else:
            self.note(Contents(container), original)
            for item in () if isinstance(original, np.ndarray) else original:
                if not is_constant(item):
                    self.adopt(item, f"an item of {node.path}")


def _is_table(items: list[Any]) -> bool:
    return len(items) > _MOST_ITEMS_GUARDED_SINGLY and all(map(is_constant, items))
