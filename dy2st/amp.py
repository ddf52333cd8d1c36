"""Automatic mixed precision, which is not supported. Code that switches it off still runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn, TypeVar

from dy2st.tensor.engine.journal_hooks import converted

__all__ = ["GradScaler", "auto_cast", "decorate"]

_T = TypeVar("_T")


def _refuse(name: str) -> NoReturn:
    raise NotImplementedError(
        f"amp.{name} is not supported: dy2st computes in float32 and float64. Remove it."
    )


def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> contextlib.AbstractContextManager[None]:
    """Return a context that does nothing if `enable` is False or `level` is "O0"; else raise."""
    if enable and level.upper() != "O0":
        _refuse("auto_cast")
    return _unchanged()


@contextlib.contextmanager
def _unchanged() -> Iterator[None]:
    yield


def decorate(*args: Any, **kwargs: Any) -> NoReturn:
    """Refuse to cast a model to half precision."""
    _refuse("decorate")


class GradScaler:
    """With `enable=False`, passes the loss and the step through. Only half precision needs more."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if enable:
            _refuse("GradScaler")

    def is_enable(self) -> bool:
        """Return False."""
        return False

    def scale(self, var: _T) -> _T:
        """Return `var`."""
        return var

    def unscale_(self, optimizer: Any) -> None:
        """Leave the gradients, which were not scaled."""

    def step(self, optimizer: Any) -> None:
        """Call `optimizer.step()`."""
        converted(optimizer.step)()

    def minimize(self, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        """Call `optimizer.minimize`."""
        converted(optimizer.minimize)(*args, **kwargs)

    def update(self) -> None:
        """Leave the scale at 1."""
