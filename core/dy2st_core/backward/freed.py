"""Which staged values can still be differentiated, after a backward pass has consumed some ops."""

from __future__ import annotations

from collections import defaultdict

from dy2st_core.ir import Value


def not_freed(values: set[Value]) -> set[Value]:
    """Those whose history holds no consumed op. One in a block counts only for what it leads to."""
    users: defaultdict[Value, list[Value]] = defaultdict(list)
    given: dict[Value, list[Value]] = {}  # what each param of a block may hold
    frontier, seen, freed = list(values), set(values), list[Value]()
    while frontier:
        value = frontier.pop()
        op, earlier = value.op, given.get(value, [])
        if op is not None and op.released:
            freed.append(value)
        elif op is not None:
            earlier = [] if op.blocks else list(op.inputs)
            for block in op.blocks:
                ends = block.results[-len(op.outputs) :]
                earlier.append(ends[value.index])
                given.update(
                    (p, [start]) for p, start in zip(block.params, op.inputs[1:], strict=True)
                )
                for param, end in zip(block.params[: op.carried], ends, strict=False):
                    given[param].append(end)
        for each in earlier:
            if each.requires_grad and each.sink is None:
                users[each].append(value)
                frontier += [] if each in seen else [each]
                seen.add(each)
    found = set(freed)
    for value in freed:
        later = [user for user in users[value] if user not in found]
        found.update(later)
        freed += later
    return values - found
