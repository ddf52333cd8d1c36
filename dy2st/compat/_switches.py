"""Paddle's questions about its build, and its switches that change no result."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import dy2st
from dy2st.tensor.engine.places import Place
from dy2st_core.ir import context
from dy2st_core.runtime.cuda import devices

_Thing = TypeVar("_Thing")

full_version, rc, commit = "3.3.1", "0", "unknown"  # the release whose answers dy2st follows
major, minor, patch = full_version.split(".")

# By their first words, the flags that only tune Paddle's allocator, kernels or compiler.
_TUNING = tuple(
    f"FLAGS_{stem}"
    for stem in """
        allocator_ call_stack_ conv_workspace_ cudnn_ eager_delete_ embedding_deterministic
        enable_pir_ fast_eager_ fraction_of_ max_inplace_ memory_fraction_ prim_ use_cinn
        use_mkldnn use_onednn use_stride_ use_system_allocator
    """.split()
)
_tuned: dict[str, Any] = {}


def set_flags(flags: Mapping[str, Any]) -> None:
    """`dy2st.set_flags`, which also takes the flags that only tune Paddle."""
    dy2st.set_flags({name: x for name, x in flags.items() if not name.startswith(_TUNING)})
    _tuned.update({name: x for name, x in flags.items() if name.startswith(_TUNING)})


def get_flags(flags: str | Iterable[str]) -> dict[str, Any]:
    """`dy2st.get_flags`. A flag that only tunes Paddle is False until it is set."""
    return {
        name: _tuned.get(name, False) if name.startswith(_TUNING) else dy2st.get_flags(name)[name]
        for name in ([flags] if isinstance(flags, str) else flags)
    }


def to_static(
    function: Any = None,
    input_spec: Sequence[Any] | None = None,
    build_strategy: Any = None,
    backend: str | None = "CINN",
    *,
    full_graph: bool | None = None,
    **options: Any,
) -> Any:
    """`dy2st.to_static`, which as in Paddle falls back to eager unless told otherwise."""
    options["full_graph"] = bool(full_graph)
    return dy2st.to_static(function, input_spec, build_strategy, backend, **options)


class Settings:
    """Takes any attribute, as Paddle's strategies for its own compiler do."""


def yes() -> bool:
    return True


def no() -> bool:
    return False


def no_effect(*args: Any, **kwargs: Any) -> None:
    """Stands for a switch of something that dy2st does not have, such as Paddle's logs."""


disable_signal_handler = get_cudnn_version = no_effect


@contextlib.contextmanager
def no_scope(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def unchanged(thing: _Thing) -> _Thing:
    return thing


def in_dynamic_mode() -> Any:
    return dy2st.in_dynamic_mode()


def in_to_static_mode() -> bool:
    return not dy2st.in_dynamic_mode()


in_declarative_mode = in_to_static_mode


def amp_state() -> object:
    """True within `auto_cast`, and else None."""
    return context.autocast and True


def cuda() -> str:
    """The version of CUDA that Paddle was built with, in its words for none."""
    return "False"


cudnn = cuda


def get_all_custom_device_type() -> list[str]:
    return []


def device_count() -> int:
    try:
        return devices.count()
    except RuntimeError:
        return 0


def get_available_device() -> list[str]:
    return [f"gpu:{index}" for index in range(device_count())] or ["cpu"]


def _current_expected_place() -> Place:
    return dy2st.zeros([1]).place


def synchronize(device: object = None) -> None:
    if devices.in_use:
        importlib.import_module("cupy").cuda.runtime.deviceSynchronize()


def has_gpu() -> bool:
    return device_count() > 0


def empty_cache() -> None:
    if devices.in_use:
        importlib.import_module("cupy").get_default_memory_pool().free_all_blocks()


def pool_size(device: object = None) -> int:
    """The bytes that CuPy holds: at least the most that were in use since it was emptied."""
    if not devices.in_use:
        return 0
    return int(importlib.import_module("cupy").get_default_memory_pool().total_bytes())


def get_device_capability(device: int | None = None) -> tuple[int, int]:
    devices.count()  # which says why there is no GPU
    digits = importlib.import_module("cupy").cuda.Device(device).compute_capability
    return int(digits[:-1]), int(digits[-1])
