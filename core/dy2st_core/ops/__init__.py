"""The primitives, one family a file. Importing the package registers them all."""

from dy2st_core.ops import (
    collectives,
    effects,
    elementwise,
    indexing,
    layout,
    linalg,
    lists,
    markers,
    products,
    reductions,
    search,
    shapes,
)

__all__ = [
    "collectives",
    "effects",
    "elementwise",
    "indexing",
    "layout",
    "linalg",
    "lists",
    "markers",
    "products",
    "reductions",
    "search",
    "shapes",
]
