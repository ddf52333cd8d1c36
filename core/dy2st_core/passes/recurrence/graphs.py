"""Walks of a directed graph, which is a dict from each node to those that it points to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

_Node = TypeVar("_Node")


def postorder(
    roots: Iterable[_Node], edges: Mapping[_Node, Sequence[_Node]], seen: set[_Node]
) -> Iterator[_Node]:
    """All that `roots` reach and that is not yet `seen`, to which it is added."""
    path: list[tuple[_Node | None, Iterator[_Node]]] = [(None, iter(roots))]
    while path:
        if (node := next((each for each in path[-1][1] if each not in seen), None)) is not None:
            seen.add(node)
            path.append((node, iter(edges[node])))
        elif (done := path.pop()[0]) is not None:
            yield done


def reversed_edges(edges: Mapping[_Node, Sequence[_Node]]) -> dict[_Node, list[_Node]]:
    back: dict[_Node, list[_Node]] = defaultdict(list)
    for node, targets in edges.items():
        for target in targets:
            back[target].append(node)
    return back


def components(edges: Mapping[_Node, Sequence[_Node]]) -> list[list[_Node]]:
    """The strongly connected ones, each after those that it points to, by Kosaraju's method."""
    order, seen = [*postorder(edges, reversed_edges(edges), set())], set[_Node]()
    return [[*postorder([node], edges, seen)] for node in reversed(order) if node not in seen]
