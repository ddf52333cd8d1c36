"""A saved Program's contents, of any version, as `jit.load` and exporters read them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dy2st.formats.tensor_file import FormatError
from dy2st.jit.saved.attributes import expect, read_type
from dy2st.jit.saved.reading import BlockReader
from dy2st.jit.saved.weights import GRAD, HAS_GRAD
from dy2st.tensor.engine.handle import FALSE
from dy2st_core.ir import TensorType, Value, context, grad_mode
from dy2st_core.ops.lists import zeros_like

# What a type rule or a lookup raises on a Program that makes no sense
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RuntimeError)
# A weight's name; None, for the random generator; or (GRAD or HAS_GRAD, a weight's name)
Reference = str | None | tuple[str, str]


class StoredMethod:
    def __init__(self, name: str, data: Any) -> None:
        inputs = expect(data["inputs"], list, "`inputs`")
        tensors = [item for item in inputs if "value" not in item]
        self.name, self.fixed = name, [item["value"] for item in inputs if "value" in item]
        self.types = [expect(read_type(item), TensorType, "an input") for item in tensors]
        self.names = [str(item.get("name") or f"x{i}") for i, item in enumerate(tensors)]
        self.keys = data.get("keys")  # which versions 1 and 2 lack
        # For each mode its cases, or why it has none
        self.modes: dict[str, list[Any] | str] = expect(data["modes"], dict, "`modes`")
        is_whole = all(type(cases) in (list, str) and cases for cases in self.modes.values())
        if not (is_whole and "eval" in self.modes and self.modes.keys() <= {"eval", "train"}):
            raise FormatError("a method has no Program")

    def mode(self, training: bool) -> str:
        """The mode whose cases to run. Raises if those could not be saved."""
        mode = "train" if training and "train" in self.modes else "eval"
        if isinstance(why := self.modes[mode], str):
            advice = " for training mode, so call eval() on the loaded layer" * (mode == "train")
            raise RuntimeError(f"{self.name} was not saved{advice}. Staging it raised {why}")
        return mode


class Stored:
    def __init__(self, contents: dict[str, Any], arrays: dict[str, Any], has_source: bool) -> None:
        self.contents = contents = _upgraded(contents)
        self.state: dict[str, Any] = expect(contents["state"], dict, "`state`")
        self.constants = {n: array for n, array in arrays.items() if n.startswith("constant#")}
        methods = expect(contents["methods"], dict, "`methods`")
        self.methods = {name: StoredMethod(name, data) for name, data in methods.items()}
        self.generator: int | None = contents["generator"]
        if self.generator is not None and abs(expect(self.generator, int, "`generator`")) >= 2**63:
            raise FormatError("the generator's state is out of range")
        bodies = expect(contents["bodies"], list, "`bodies`")
        self._reader = BlockReader(self.constants, bodies, has_source)

    def stage(
        self, program: Any, arguments: Sequence[Value], read: Callable[[Reference], Value]
    ) -> tuple[list[Value], dict[Reference | int, Value | None]]:
        """Its block's results; and the next value, or None for zeros, of all that it updates.

        An int there is the position of an argument.
        """

        def value_of(reference: Any) -> Value:
            if isinstance(reference, int):
                return arguments[reference]
            if isinstance(reference, tuple) and isinstance(reference[1], int):
                return zeros_like(arguments[reference[1]]) if reference[0] == GRAD else FALSE
            return read(reference)

        state = [value_of(_reference(data)) for data in expect(program["reads"], list, "`reads`")]
        is_tracked = context.grad_enabled and not expect(program["trains"], bool, "`trains`")
        with grad_mode(is_tracked):
            results = self._reader.stage(program["block"], [*arguments, *state])
        updates: dict[Reference | int, Value | None] = {}
        for data, index in expect(program["updates"], list, "`updates`"):
            old, reference = value_of(_reference(data)), _reference(data)
            if index is None and isinstance(reference, tuple) and reference[0] == GRAD:
                updates[reference] = None
                continue
            updates[reference] = new = results[expect(index, int, "an update")]
            if new.type != old.type and not (type(data) is int and type(new.type) is TensorType):
                raise FormatError("an update does not fit its tensor")
        return results, updates


def _reference(data: Any) -> Any:
    if isinstance(data, list) and len(data) == 2 and data[0] in (GRAD, HAS_GRAD):
        return tuple(data)
    if data is None or type(data) in (str, int):
        return data
    raise FormatError("a reference to a weight is damaged")


def _upgraded(contents: dict[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 have one method, with one case for each mode."""
    if "methods" in contents:
        return {key: item for key, item in contents.items() if key != "weights_checksum"}
    programs = expect(contents["programs"], dict, "`programs`")
    modes = {mode: [program | {"trains": False}] for mode, program in programs.items()}
    methods = {"forward": {"inputs": contents["inputs"], "modes": modes}}
    return {"methods": methods, "state": contents["state"], "bodies": [], "generator": None}


@contextlib.contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Whatever goes wrong within is the fault of `file`."""
    try:
        yield
    except FormatError as error:
        raise ValueError(f"Cannot load {file}: {error}.") from None
    except _MALFORMED as error:
        problem = f"{type(error).__name__}: {error}"[:300]
        raise ValueError(f"Cannot load {file}: its Program is not valid ({problem}).") from None
