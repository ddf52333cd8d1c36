"""Keeps all that compiling makes of a large Program in the kernel cache, for later processes.

The key is the staged Program itself. Staging is never skipped, since it reads live objects.
A plan is a pickle, which is as trusted as the libraries beside it: see `cache.read`.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import os
import pickle
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

import dy2st_core
from dy2st_core.ir import REGISTRY, Block, Body, Layout, Op, Primitive, Program, Purity, Variable
from dy2st_core.ir.dtypes import named
from dy2st_core.runtime import settings
from dy2st_core.runtime.cpu import cache
from dy2st_core.runtime.cpu.compiler import find_compiler

FEWEST_OPS = 500  # A smaller Program compiles in about a tenth of a second.
_PLAIN = (type(None), bool, int, float, str, np.dtype, np.generic)

# Taken at import, so that an upgrade under a running process cannot file old plans as new ones.
_SOURCES = sorted(
    (path, os.path.getmtime(path), os.path.getsize(path))
    for folder, _, names in os.walk(dy2st_core.__path__[0])
    for path in [os.path.join(folder, name) for name in names if name.endswith((".py", ".h"))]
)


class _UnknownAttribute(Exception):
    """Compiling may depend on what it holds, which the key cannot describe."""


class StoredPlan:
    """The place of one Program's plan. `context` is all else that the plan depends on."""

    def __init__(self, program: Program, *context: object) -> None:
        # The arrays and functions in its attributes. A plan has only their numbers.
        self._objects: dict[int, tuple[int, Any]] = {}
        self._numbers: dict[Hashable, int] = {}
        self._layouts: dict[int, int] = {}
        self._path = None
        is_open = any(p.type.is_symbolic for p in program.block.params)  # symbols are not portable
        if sum(len(block.ops) for block in program.blocks) >= FEWEST_OPS and not is_open:
            with contextlib.suppress(_UnknownAttribute):
                described = (self._block(program.block), program.updates, [*self._numbers])
                key = repr((_SOURCES, sys.version, np.__version__, context, described))
                name = cache.name_for(find_compiler(), key, ".plan")
                self._path = settings.cache_directory() / name

    def load(self) -> Any:
        """What was stored, or None."""
        content = self._path and cache.read(self._path)
        return _Unpickler(content, self._objects).load() if content else None

    def store(self, plan: Any) -> None:
        """A cache that cannot be written has been reported when the library was built."""
        if self._path is not None:
            file = io.BytesIO()
            _Pickler(file, self._objects).dump(plan)
            with (
                contextlib.suppress(OSError),
                cache.publishing(self._path, lambda _: file.getvalue()),
            ):
                pass

    # ---- The key ----

    def _number(self, item: Hashable) -> int:
        """Types, layouts and lines recur, so each is spelt out once."""
        return self._numbers.setdefault(item, len(self._numbers))

    def _block(self, block: Block) -> list[Any]:
        values = [*block.params, *(output for op in block.ops for output in op.outputs)]
        place = dict(zip(values, itertools.count())).__getitem__
        described: list[Any] = [
            [self._number((v.type, v.layout and self._layout(v.layout))) for v in values],
            [param.label for param in block.params],
            [*map(place, block.results)],
        ]
        for op in block.ops:
            kind = self._number((op.primitive, op.primitive.c, op.location, len(op.outputs)))
            attrs = [(name, self._attribute(op, value)) for name, value in op.attrs.items()]
            described += kind, [*map(place, op.inputs)], attrs, [*map(self._block, op.blocks)]
        return described

    def _layout(self, layout: Layout) -> int:
        if id(layout) not in self._layouts:
            # With what `==` or `repr` leaves out: the names of the mesh dims, and a Shard's class.
            spelt = layout, layout.mesh._names, *map(type, layout.placements)
            self._layouts[id(layout)] = self._number(spelt)
        return self._layouts[id(layout)]

    def _attribute(self, op: Op, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, (tuple, list)):
            return type(value).__name__, [self._attribute(op, item) for item in value]
        if isinstance(value, Layout):
            return "layout", self._layout(value)
        if id(value) in self._objects:
            return "again", self._objects[id(value)][0]
        self._objects[id(value)] = len(self._objects), value
        if isinstance(value, Body):
            return "body", value.name, value.in_place, value.stays, self._block(value.block)
        if isinstance(value, np.ndarray):
            return "array", value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        # No pass looks into an effect's function, and a `custom` op's goes with the op.
        if not (op.primitive.purity is Purity.EFFECT or op.primitive.is_identity):
            raise _UnknownAttribute
        return "function"


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, objects: dict[int, tuple[int, Any]]) -> None:
        super().__init__(file)
        self._objects = objects

    def persistent_id(self, thing: Any) -> int | None:
        return self._objects[id(thing)][0] if id(thing) in self._objects else None

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Variable):  # of a callback's op, without the Program behind it
            return Variable, (thing.type, thing.layout, thing.label)
        if isinstance(thing, Primitive):
            return _primitive, (thing.name,)
        if isinstance(thing, np.dtype):  # Generated code knows a dtype by its address.
            return named, (thing.name,)
        return NotImplemented


def _primitive(name: str) -> Primitive:
    return REGISTRY[name]


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, objects: dict[int, tuple[int, Any]]) -> None:
        super().__init__(io.BytesIO(content))
        self._objects = dict(objects.values())

    def persistent_load(self, number: int) -> Any:
        return self._objects[number]
