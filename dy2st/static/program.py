"""Programs that are built by hand."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from dy2st.autograd import grad
from dy2st.jit.input_spec import InputSpec
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.state.session import Session
from dy2st.tensor import Tensor
from dy2st.tensor.engine.dtypes import DTypeLike, default_float
from dy2st.tensor.engine.journal_hooks import staging, thread_mode
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core import ir


class Program(ir.Program):
    """Under `program_guard`, tensor functions and layers add their ops to it instead of running."""

    def __init__(self) -> None:
        self._session = Session()
        self._hooks = TensorHooks(self._session, by_hand=True)
        self._data: dict[str, ir.Variable] = {}
        super().__init__(self._session.root.block)


_main = [Program()]  # the default, then those of the guards that are open
_startup = [Program()]
_static_mode = contextlib.ExitStack()


def default_main_program() -> Program:
    """The Program of the innermost `program_guard`; or the one that `enable_static` builds."""
    return _main[-1]


def default_startup_program() -> Program:
    """Always empty, since parameters get their values when they are made."""
    return _startup[-1]


@contextlib.contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Within this, ops are added to `main_program`."""
    if not isinstance(main_program, Program) or not isinstance(startup_program, Program | None):
        raise TypeError("program_guard takes dy2st.static.Program objects.")
    _main.append(main_program)
    _startup.append(startup_program or _startup[-1])
    main_program._session.root.watcher = ir.context.watcher
    try:
        with thread_mode(main_program._session.root, main_program._hooks):
            yield
    finally:
        del _main[-1], _startup[-1]


def set_static_mode(enabled: bool) -> None:
    """Add ops to the default Program from now on, or go back to running them."""
    _static_mode.close()
    if enabled:
        _static_mode.enter_context(program_guard(_main[0]))


def _building(name: str) -> Program:
    if staging.session is not _main[-1]._hooks:
        raise RuntimeError(f"Call static.{name} under program_guard, or after enable_static().")
    return _main[-1]


def data(name: str, shape: Sequence[int | None], dtype: DTypeLike | None = None) -> Tensor:
    """An input that `Executor.run` is fed under `name`. A size of None or -1 may vary."""
    program = _building("data")
    if name in program._data:
        raise ValueError(f"This Program already has data named {name!r}.")
    declared = InputSpec(shape, default_float() if dtype is None else dtype)._type
    program._data[name] = variable = program._session.root.param(declared, label=name)
    tensor = Tensor._wrap(variable)
    tensor.name = name
    return tensor


def gradients(
    targets: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    target_gradients: Tensor | Sequence[Tensor | None] | None = None,
    no_grad_set: Sequence[Tensor] | set[Tensor] | None = None,
) -> list[Tensor | None]:
    """Add the ops for the gradients of `targets`. An input that they do not depend on gets None.

    Set `stop_gradient = False` on an input before the ops that use it.
    """
    _building("gradients")
    if no_grad_set:
        raise NotImplementedError("gradients takes no no_grad_set: use detach() or stop_gradient.")
    found = grad(targets, inputs, target_gradients, create_graph=True, allow_unused=True)
    return [gradient.item if isinstance(gradient, Maybe) else gradient for gradient in found]
