"""Stages each method in each mode, until it is settled what the state of the saved layer is."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dy2st.jit.cache.tracing import staging_lock
from dy2st.jit.saved.calls import COMPUTED, HISTORIES, LEAF, PLAIN, Call, Staged, shares_tensor
from dy2st.jit.saved.cases import Guesser, each_case
from dy2st.jit.saved.forgetting import Forgetting, refusal
from dy2st.jit.saved.methods import Method, keys_in, owner_of
from dy2st.jit.saved.weights import Weights, Write
from dy2st.jit.saved.writing import BlockWriter
from dy2st.jit.state.places import Place
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st.tensor.engine.number import number_value
from dy2st.tensor.functions.random import _state as generator_state
from dy2st_core.ir import StagingError, context
from dy2st_core.pipeline import collector_paused
from dy2st_core.runtime import mpi


class _Recording(NamedTuple):
    call: Call
    program: dict[str, Any]
    read: Collection[Place]
    dropped: dict[Place, Write]
    replaced: set[int]  # the ids of the tensors that were in such places
    kept: dict[int, Write]


def described(
    methods: Sequence[Method], whole_paths: bool = False, with_training: bool = True
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What the two files are to hold."""
    if context.builder is not None:
        raise StagingError("jit.save cannot be staged.", "Call it outside the compiled function.")
    marking = replaced((context, "marks_standard_ops", True))
    with staging_lock, mpi.busy(), collector_paused(), marking:
        describer = _Describer(methods, whole_paths, with_training)
        while not describer.is_settled():
            pass
        return describer.files()


class _Describer:
    def __init__(self, methods: Sequence[Method], whole_paths: bool, with_training: bool) -> None:
        self._methods, self._whole_paths = methods, whole_paths
        self._owner = owner_of(methods[0].function)
        self._with_training = with_training and self._owner is not None
        self._weights = Weights(self._owner, [method.name for method in methods])
        self._missing: dict[tuple[str, str], str] = {}  # why a method has no Program for a mode
        self._found: dict[tuple[str, str], list[_Recording]] = {}

    def is_settled(self) -> bool:
        """Stage everything. What is learnt about the state may call for another round."""
        self._blocks, self._found = BlockWriter(self._whole_paths), {}
        for method in self._methods:
            self._add(method)
        recordings = [each for cases in self._found.values() for each in cases]
        if any(each.replaced & self._weights.needed for each in recordings):
            return False
        for each in recordings:
            for key, write in each.kept.items():
                if len(names := [*self._weights.holders[key].values()]) > 1:
                    other = names[0] if names[0] != write.name else names[1]
                    self._give_up(each.call.method, each.call.mode, shares_tensor(write, other))
                    return False
        forgetting = Forgetting()
        pairs = itertools.product([cases[0] for cases in self._found.values()], repeat=2)
        for first, second in sorted(pairs, key=lambda pair: pair[0] is not pair[1]):
            suspects = [place for place in first.dropped if place in second.read]
            if suspects and (places := forgetting.obstacles(first.call, second.call, suspects)):
                self._keep(places, first, second)
                return False
        return True

    def _keep(self, places: list[Place], first: _Recording, second: _Recording) -> None:
        """Make weights of the numbers among these, or else do without one of the two calls."""
        numbers = [p for p in places if _is_number(first.dropped[p].before)]
        numbers = [place for place in numbers if place not in self._weights.numbers]
        for place in numbers:
            self._weights.hold_number(place, first.dropped[place])
        if not numbers:
            calls = (each.call for each in (first, second))
            call = min(calls, key=lambda call: call.method.is_required and call.mode != "train")
            self._give_up(call.method, call.mode, refusal(first.dropped[places[0]]))

    def _give_up(self, method: Method, mode: str, error: Exception) -> None:
        if mode != "train" and method.is_required:
            raise error
        why = f"{type(error).__name__}: {error}"
        self._missing[method.name, "train" if mode == "train" else "eval"] = why
        if mode != "train":
            warnings.warn(f"The compiled method {method.name} is not saved. {why}", stacklevel=6)

    def _add(self, method: Method) -> None:
        for mode in ("eval", "train") if self._with_training else ("eval",):
            if self._missing.keys().isdisjoint([(method.name, "eval"), (method.name, mode)]):
                try:
                    cases = self._cases(method, mode) if mode == "train" else self._first(method)
                except Exception as error:
                    self._give_up(method, mode, self._blamed(error))
                    continue
                self._found[method.name, mode] = cases
                if cases[0].call.mode == "step":
                    return

    def _first(self, method: Method) -> list[_Recording]:
        """A training step is staged in the modes that its layers are in, and all else for eval."""
        method.inputs()
        if self._owner is None:
            return self._cases(method, "step")
        try:
            cases = self._cases(method, "eval")
        except Exception as error:
            try:
                cases = self._cases(method, "step") if self._owner.training else []
            except Exception:
                cases = []
            if not (cases and cases[0].program["trains"]):
                raise error from error.__cause__
            return cases
        return self._cases(method, "step") if cases[0].program["trains"] else cases

    def _blamed(self, error: Exception) -> Exception:
        """All was staged before a number became a weight, so Python must need its value."""
        if not self._weights.numbers or not isinstance(error, StagingError):
            return error
        names = [held.write.name for held in self._weights.numbers.values()]
        if any(f"`{name}`" in error.problem for name in names):
            return error
        listed = ", ".join(f"`{name}`" for name in names)
        problem = f"{listed} changes from call to call, so a saved Program has it in a tensor. "
        return StagingError(problem + error.problem, error.advice, error.location)

    def _cases(self, method: Method, mode: str) -> list[_Recording]:
        errors = {}
        for history in HISTORIES:
            try:
                cases = each_case(functools.partial(self._record, method, mode, history))
            except Exception as error:
                errors[history] = error
                continue
            if history != PLAIN or cases[0].program["trains"]:  # or its inputs would lose gradients
                return cases
        # With the first, backward() is an error in itself. With the last, so is an edit in place.
        likely = [errors[history] for history in (PLAIN, LEAF) if history in errors]
        refusals = [error for error in likely if isinstance(error, StagingError)]
        raise refusals[0] if refusals else errors.get(PLAIN, errors[COMPUTED])

    def _record(self, method: Method, mode: str, history: str, guesser: Guesser) -> _Recording:
        call = Call(method, mode, history, guesser, self._weights)

        def finish(staged: Staged) -> _Recording:
            dropped = {p: staged.write_of(p) for p in (*staged.writes, *staged.appended)}
            program = staged.written(self._blocks, method)
            olds = {id(old) for pairs in staged.replaced.values() for old, _ in pairs}
            return _Recording(call, program, staged.read, dropped, olds, staged.kept)

        return call.stage(finish)

    def files(self) -> tuple[dict[str, Any], dict[str, Any]]:
        methods: dict[str, Any] = {}
        for method in self._methods:
            modes: dict[str, Any] = {}
            for mode in ("eval", "train"):
                cases = [each.program for each in self._found.get((method.name, mode), ())]
                found = cases or self._missing.get((method.name, mode))
                modes |= {mode: found} if found and found != modes.get("eval") else {}
            is_saved = (method.name, "eval") in self._found
            methods[method.name] = {"inputs": method.inputs() if is_saved else [], "modes": modes}
            methods[method.name]["keys"] = keys_in(method.specs)
        programs = [each.program for cases in self._found.values() for each in cases]
        references = [r for p in programs for r in (*p["reads"], *(to for to, _ in p["updates"]))]
        state, tensors = self._weights.stored(references)
        draws = None in references and any(program["trains"] for program in programs)
        contents = {"methods": methods, "state": state, "bodies": self._blocks.bodies}
        contents["generator"] = int(generator_state) if draws else None  # type: ignore[assignment]
        return contents, tensors | self._blocks.constants


def _is_number(value: Any) -> bool:
    return type(value) in (bool, int, float) and number_value(value) is not None
