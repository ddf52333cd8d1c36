"""Finding the op that makes a NaN or an infinity."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from dy2st.autograd import no_grad
from dy2st.tensor import Tensor, isinf, isnan, stack, zeros
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.engine.checking import Checker, NonFiniteError, set_checker, unless_zero
from dy2st_core.ir.dtypes import is_complex, is_differentiable

__all__ = [
    "DebugMode",
    "NonFiniteError",
    "TensorCheckerConfig",
    "check_numerics",
    "disable_tensor_checker",
    "enable_tensor_checker",
]


class DebugMode(enum.Enum):
    """Whether a NaN or an infinity raises, or is printed. The last two are not supported."""

    CHECK_NAN_INF_AND_ABORT = 0
    CHECK_NAN_INF = 1
    CHECK_ALL_FOR_OVERFLOW = 2
    CHECK_ALL = 3


def _raises(mode: DebugMode) -> bool:
    if not isinstance(mode, DebugMode):
        raise TypeError(f"debug_mode must be a DebugMode, not {mode!r}.")
    if mode not in (DebugMode.CHECK_NAN_INF_AND_ABORT, DebugMode.CHECK_NAN_INF):
        raise NotImplementedError(f"{mode} is not supported. Use one of the CHECK_NAN_INF modes.")
    return mode is DebugMode.CHECK_NAN_INF_AND_ABORT


def _names(argument: str, names: Sequence[str] | None) -> frozenset[str] | None:
    if names is None:
        return None
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"{argument} must be a list of names, not {names!r}.")
    return frozenset(names)


class TensorCheckerConfig:
    """What `enable_tensor_checker` checks.

    The lists name functions as the checker's messages do, and cover their gradients. With
    `debug_step=[a, b]`, only calls number `a` to `b - 1` of `enable_tensor_checker` with this
    config switch it on, counting from 0. `stack_height_limit` changes nothing.
    """

    def __init__(
        self,
        enable: bool,
        debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
        output_dir: str | None = None,
        checked_op_list: Sequence[str] | None = None,
        skipped_op_list: Sequence[str] | None = None,
        debug_step: Sequence[int] | None = None,
        stack_height_limit: int = 1,
    ) -> None:
        if output_dir is not None:
            raise NotImplementedError("output_dir is not supported: reports go to standard error.")
        is_pair = isinstance(debug_step, (list, tuple)) and len(debug_step) == 2
        if debug_step is not None and not (is_pair and debug_step[0] < debug_step[1]):
            raise ValueError(f"debug_step must be a first step and a later end, not {debug_step}.")
        self.enable, self.debug_mode, self.debug_step = enable, debug_mode, debug_step
        self.checked_op_list, self.skipped_op_list = checked_op_list, skipped_op_list
        self._steps = 0
        self._checker()

    def _checker(self) -> Checker:
        only = _names("checked_op_list", self.checked_op_list)
        skipped = _names("skipped_op_list", self.skipped_op_list)
        return Checker(_raises(self.debug_mode), only or None, skipped or frozenset())


def enable_tensor_checker(checker_config: TensorCheckerConfig) -> None:
    """From now on, stop at the first op that makes a NaN or an infinity, eager or compiled."""
    if not isinstance(config := checker_config, TensorCheckerConfig):
        raise TypeError(f"Give a TensorCheckerConfig, not {type(config).__name__}.")
    is_due = config.debug_step is None or config._steps in range(*config.debug_step)
    set_checker(config._checker() if config.enable and is_due else None)
    config._steps += 1


def disable_tensor_checker() -> None:
    """Stop checking. Compiled functions go back to their code without checks."""
    set_checker(None)


def check_numerics(
    tensor: Tensor,
    op_type: str,
    var_name: str,
    debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
) -> tuple[Tensor, Tensor]:
    """Raise, or print, if `tensor` is not finite. The two names only go into the message.

    Returns the numbers of NaNs, infinities and zeros; and in float32 the maximum, minimum and mean,
    which for complex numbers are those of their sizes.
    """
    raises = _raises(debug_mode)
    if not isinstance(tensor, Tensor) or not is_differentiable(tensor.dtype):
        found = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
        raise TypeError(f"check_numerics takes a tensor of floats or complex numbers, not {found}.")

    def describe(counts: Any) -> str:
        return f"`{var_name}` of `{op_type}` has {counts[0]} NaNs and {counts[1]} infinities."

    with no_grad(), uncast():
        stats = stack([isnan(tensor).sum(), isinf(tensor).sum(), (tensor == 0).sum()])
        unless_zero((stats[0] + stats[1])._read(), stats._read(), describe, raises)
        x = (tensor.abs() if is_complex(tensor.dtype) else tensor).astype("float32")
        if 0 in x._type.shape:
            return stats, zeros([3], "float32")
        return stats, stack([x.max(), x.min(), x.mean()])
