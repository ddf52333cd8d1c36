"""Whose state an entry of an optimizer's state dict is, in whatever order parameters are listed.

Keys go by position, as in "param_3.moment1". Beside them, "param_3.identity" is a number of two
halves: a digest of the parameter's dotted name in its model, and one of its own name. The second
serves where the model has been rearranged. A state with no such entries goes by position alone.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dy2st.nn._holders import paths_of
from dy2st.tensor import Tensor
from dy2st.tensor.engine.agreeing import in_order_of_names
from dy2st.tensor.engine.journal_hooks import outside_staging
from dy2st_core.ops.collectives import digest_of

IDENTITY = "identity"

_KEY = re.compile(r"(?P<scope>.*)param_(?P<position>\d+)\.(?P<name>\w+)")
_HALF = 2**31
# What tells two instances of one model apart.
_SERIALS = re.compile(r"_deepcopy_\d+|\d+")


@outside_staging
def identities_of(parameters: Sequence[Tensor]) -> tuple[int, ...]:
    """For each parameter, a number that is the same in every process and every copy of a model."""
    paths, names = paths_of(parameters), [parameter.name for parameter in parameters]
    uses = Counter(paths)
    earlier: Counter[tuple[str, ...]] = Counter()
    identities = [0] * len(parameters)
    for position in in_order_of_names(parameters):
        path, stem = paths[position], _SERIALS.sub("", names[position])
        for key in ((path, stem if uses[path] > 1 or not path else ""), (stem,)):
            earlier[key] += 1
            half = digest_of(repr((key, earlier[key]))) % _HALF
            identities[position] = identities[position] * _HALF + half
    return tuple(identities)


def is_identity(key: object) -> bool:
    """Whether `key`, which may follow the path of a dict, names the identity of a parameter."""
    match = _KEY.fullmatch(str(key))
    return match is not None and match["name"] == IDENTITY


def matched_keys(
    keys: Sequence[str], given: Mapping[str, Any], other: Mapping[str, Any]
) -> dict[str, str]:
    """What each of `keys` is called in another state, which may hold several optimizers' states.

    `given` has the identity entries of the state that `keys` are from, and `other` the other's.
    """
    theirs = _by_optimizer(other)
    moves = {scope: _moves(own, theirs[scope]) for scope, own in _by_optimizer(given).items()}
    matched = {key: key for key in keys}
    for key in keys:
        if (match := _KEY.fullmatch(str(key))) and (scope := match["scope"]) in moves:
            position = moves[scope].get(match["position"], match["position"])
            matched[key] = f"{scope}param_{position}.{match['name']}"
    return matched


def _by_optimizer(state: Mapping[str, Any]) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for key, identity in state.items():
        if (match := _KEY.fullmatch(str(key))) and match["name"] == IDENTITY:
            found[match["scope"]][match["position"]] = int(identity)
    return found


def _moves(own: Mapping[str, int], other: Mapping[str, int]) -> dict[str, str]:
    """Each position's counterpart; or none, unless every parameter is recognised."""
    for half in (0, 1):
        positions = {divmod(identity, _HALF)[half]: at for at, identity in other.items()}
        halves = {at: divmod(identity, _HALF)[half] for at, identity in own.items()}
        if len(set(halves.values()) & set(positions)) == len(own):
            return {at: positions[digest] for at, digest in halves.items()}
    return {}
