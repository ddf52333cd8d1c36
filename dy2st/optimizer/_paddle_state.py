"""Reading the state of one of Paddle's optimizers, as its `.pdopt` files hold it.

Paddle's keys go by a parameter's name, as in "linear_0.w_0_moment1_0". In place of a count of
steps it keeps the powers of the betas.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dy2st.tensor import Tensor

_KEY = re.compile(
    r"(?P<parameter>.+?)(?:_fp32_master_\d+)?__?(?P<name>velocity|moment[12]?|moment2_max|inf_norm"
    r"|mean_square|mean_grad|momentum|avg_squared_(?:grad|update)|mu_product|rho"
    r"|momentum_decay_pow|beta[12]_pow(?:_acc)?)_\d+"
)
_MASTERS = "master_weights"
_LEAST_POWER = 1e-30  # Below this a power has lost its digits, and no longer affects an update.


def is_paddles(state: Mapping[str, Any]) -> bool:
    return any(_KEY.fullmatch(str(key)) for key in state)


def _positions(saved: Sequence[str], parameters: Sequence[Tensor]) -> dict[str, int]:
    """By name; or in order, if the names differ only in their layers' numbers."""
    own = {parameter.name: position for position, parameter in enumerate(parameters)}
    trained = [at for at, parameter in enumerate(parameters) if not parameter.stop_gradient]
    if len(own) == len(parameters) and own.keys() >= set(saved):
        return {name: own[name] for name in saved}

    def stem(name: str) -> str:
        return re.sub(r"_\d+(?=\.)|_deepcopy_\d+", "", name)

    if list(map(stem, saved)) == [stem(parameters[position].name) for position in trained]:
        return dict(zip(saved, trained, strict=True))
    raise ValueError(
        f"This state of Paddle's is for parameters such as {sorted(set(saved) - set(own))[:3]}, "
        f"and the optimizer's are such as {list(own)[:3]}. Build the layers in the same order as "
        "when it was saved, within utils.unique_name.guard()."
    )


def _steps(entries: Mapping[str, Any], group: Mapping[str, Any]) -> float | None:
    """From the power that falls slowest. Those that Paddle calls "acc" are a step ahead."""
    powers = [(group.get(name[:5], 0), name) for name in entries if name.startswith("beta")]
    if not powers:
        return None
    beta, name = max(powers)
    power = max(float(np.asarray(entries[name]).flat[0]), _LEAST_POWER)
    return round(math.log(power, beta)) - name.endswith("_acc") if beta else 1


def translated(
    state: Mapping[str, Any], groups: Sequence[Mapping[str, Any]], fresh: Mapping[str, Any]
) -> dict[str, Any]:
    """`state` under dy2st's keys. What Paddle never updated has its entries from `fresh`."""
    saved: dict[str, dict[str, Any]] = {}
    result = {}
    for key, value in state.items():
        if match := _KEY.fullmatch(str(key)):
            saved.setdefault(match["parameter"], {})[match["name"]] = value
        elif key not in (_MASTERS, "StructuredToParameterName@@"):
            result[key] = value
    members = [(parameter, group) for group in groups for parameter in group["params"]]
    positions = _positions(list(saved), [parameter for parameter, _ in members])
    for name, position in positions.items():
        derived = ("beta", "rho", "momentum_decay_pow")
        entries = {key: x for key, x in saved[name].items() if not key.startswith(derived)}
        if (steps := _steps(saved[name], members[position][1])) is not None:
            entries["step"] = np.float64(steps)
        if "mu_product" in entries:  # one number, which Paddle repeats for each element
            entries["mu_product"] = np.asarray(entries["mu_product"]).flat[0]
        if name in state.get(_MASTERS, ()):
            entries["master_weight"] = state[_MASTERS][name]
        result |= {f"param_{position}.{key}": value for key, value in entries.items()}
    loaded = {f"param_{position}" for position in positions.values()}
    return result | {key: x for key, x in fresh.items() if key.partition(".")[0] not in loaded}
