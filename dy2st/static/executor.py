"""Runs Programs that were built by hand."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from dy2st.jit.cache.compiled import Variants
from dy2st.jit.cache.replay import store
from dy2st.jit.state.inputs import Input
from dy2st.static.program import Program, default_main_program, program_guard
from dy2st.tensor import Tensor, to_tensor
from dy2st.tensor.engine import device_dispatch
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.journal_hooks import not_staging
from dy2st.tensor.engine.places import Device, is_current
from dy2st_core.ir import Array, Value, Variable, Zero, fits
from dy2st_core.passes import extract
from dy2st_core.runtime.cuda import devices


class Executor:
    """Compiles a Program for each list of fetches and shape of feed, and runs it."""

    def __init__(self, place: Device = None) -> None:
        if place is not None and not is_current(place):
            raise ValueError(f"An Executor runs on the current device. Call set_device({place!r}).")
        self._plans = weakref.WeakKeyDictionary[Program, dict[Any, _Plan]]()

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Tensor | str | Sequence[Tensor | str] | None = None,
        *,
        return_numpy: bool = True,
    ) -> list[Any]:
        """The values of `fetch_list`: tensors of the Program, or names of its data.

        They come back whole, as arrays; without `return_numpy`, as tensors in their layouts.
        Writes to parameters, as by an optimizer, take effect.
        """
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise TypeError("Executor.run takes a dy2st.static.Program.")
        feed = dict(feed or {})
        if unknown := feed.keys() - program._data.keys():
            raise ValueError(
                f"The Program has no data named {sorted(unknown)}, only {list(program._data)}."
            )
        fetches = [fetch_list] if isinstance(fetch_list, (Tensor, str)) else fetch_list or []
        with program_guard(program):
            values = tuple(_staged(program, fetch) for fetch in fetches)
            plans = self._plans.setdefault(program, {})
            if (values, len(program.block.ops)) not in plans:
                plan = _Plan(program, values)  # which may add ops, so the key comes after
                plans[values, len(program.block.ops)] = plan
            plan = plans[values, len(program.block.ops)]
        with not_staging():
            tensors = [Tensor._wrap(array) for array in plan.run(feed)]
            return [tensor.numpy() for tensor in tensors] if return_numpy else tensors


def _staged(program: Program, fetch: Tensor | str) -> Value:
    if isinstance(fetch, Tensor):
        return fetch._read()
    if not isinstance(fetch, str) or fetch not in program._data:
        raise ValueError(f"Cannot fetch {fetch!r}: give a tensor of the Program, or a data's name.")
    return program._data[fetch]


class _Plan:
    def __init__(self, program: Program, fetches: Sequence[Value]) -> None:
        session = program._session
        cells = session.inputs.cells.values()
        changed = [held for held in cells if held.current is not held.staged]
        self.written: list[Input] = [held for held in changed if not isinstance(held.current, Zero)]
        self.leaves = [held.current.sink is not None for held in self.written]
        values = (*fetches, *(held.current for held in self.written))
        results = [session.root.lift(untracked(value)) for value in values]
        self.state = [held for held in cells if isinstance(held.staged, Variable)]
        params = [*program._data.values(), *(held.staged for held in self.state)]
        whole = extract(program.block, params, results).block  # type: ignore[arg-type]
        used = {*whole.results, *(value for op in whole.ops for value in op.inputs)}
        pairs = zip(program._data, whole.params, strict=False)
        self.data = {name: param for name, param in pairs if param in used}
        params = [*self.data.values(), *whole.params[len(program._data) :]]
        staged = extract(whole, params, whole.results)  # type: ignore[arg-type]
        self.variants = functools.cache(functools.partial(Variants, staged, len(params)))

    def run(self, feed: Mapping[str, Any]) -> list[Array]:
        if missing := self.data.keys() - feed.keys():
            raise ValueError(f"The feed lacks {sorted(missing)}.")
        inputs: list[Any] = [_fed(name, feed[name], param) for name, param in self.data.items()]
        inputs += [held.cell._read() for held in self.state]
        device = device_dispatch.current
        if devices.in_use:
            for index, held in enumerate(self.state, len(self.data)):
                if held.cell._follows_device:
                    inputs[index] = device_dispatch.on_host(inputs[index])
            if strays := device_dispatch.locations(inputs) - {device}:
                raise RuntimeError(device_dispatch.mixing("The Executor", {device, *strays}))
        results = self.variants(device).for_values(inputs).call(inputs)
        fetched = len(results) - len(self.written)
        for held, leaf, value in zip(self.written, self.leaves, results[fetched:], strict=True):
            store(held.cell, value, leaf)
        return results[:fetched]


def _fed(name: str, given: Any, param: Variable) -> Value:
    if not isinstance(given, Tensor):
        given = to_tensor(given, None if hasattr(given, "dtype") else param.dtype)
    value: Value = given._read()
    if not fits(value.type, param.type):
        raise ValueError(f"The data {name!r} is declared as {param.type}, but is fed {value.type}.")
    return value
