"""The structure of what a call returns, as JSON whose leaves are positions in a block's results."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dy2st._nested import leaves
from dy2st.formats.tensor_file import FormatError
from dy2st.jit.merging import forms
from dy2st.jit.merging.facts import HISTORY, Facts, Rank, fact_type, with_facts
from dy2st.jit.merging.forms import Form
from dy2st.jit.saved.attributes import expect
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.histories import counted
from dy2st.jit.state.kinds import Attribute
from dy2st.jit.state.mixed import EXACT, LEVEL, TENSOR, level_of
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import is_staged_text
from dy2st.tensor import Tensor
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.number import Number, python_type_of
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st_core.ir import PREDICATE, ListType, StagingError, Value

PLAIN = (type(None), bool, int, float, str)


def selected(result: Any, output_spec: Sequence[Any]) -> Any:
    """The outputs at these positions, counted as Paddle does: tensors only, and keys sorted."""
    found = [leaf for leaf in leaves(result, sort_keys=True) if type(leaf) not in PLAIN]
    found = [[leaf] if isinstance(leaf, StagedList) else leaf for leaf in found]
    if len(output_spec) == len(found) and all(isinstance(x, Tensor) for x in output_spec):
        return result
    if not all(type(at) is int and -len(found) <= at < len(found) for at in output_spec):
        raise ValueError(
            f"output_spec takes positions among the {len(found)} tensors that are returned, "
            f"such as [0], and not {[x if type(x) is int else type(x) for x in output_spec]}."
        )
    kept = [found[at] for at in output_spec]
    return kept[0] if len(kept) == 1 else kept


def tree_of(session: Session, form: Form, results: list[Value]) -> Any:
    """The structure of a result. Its leaves are added to `results`."""
    node, facts = _node_of(session, form, results), form.fact_values()
    for name in (LEVEL, EXACT, HISTORY):
        node |= {name: _added(results, facts[name])} if name in facts else {}
    unordered = isinstance(form, forms.ContainerForm) and form.unordered
    if unordered and all(Rank(key) in facts for key in form.parts):
        node["ranks"] = [_added(results, facts[Rank(key)]) for key, _ in node["dict"]]
    return node


def _added(results: list[Value], value: Value) -> int:
    results.append(value)
    return len(results) - 1


def _node_of(session: Session, form: Form, results: list[Value]) -> Any:
    parts = {key: tree_of(session, part, results) for key, part in form.parts.items()}
    position = functools.partial(_added, results)
    if isinstance(form, (forms.ConflictForm, forms.EitherForm, forms.TruthForm)):
        form.thing.refuse_at_origin()
    if getattr(form, "empty", None) is StagedArray:
        problem = "A saved Program cannot return a NumPy array."
        raise StagingError(problem, "Return the tensor.", session.location)
    if isinstance(form.thing, Tensor):
        return {"tensor": position(form.thing._read())}
    if isinstance(form, forms.OptionalForm) and form.absent is None:
        return {"optional": parts[0], "present": position(form.value)}
    if isinstance(form, forms.NumberForm):
        return {"number": position(form.value)}
    if isinstance(form, forms.ListForm):
        return {"numbers" if form.holds_numbers else "tensors": position(form.value)}
    if isinstance(form.thing, (list, tuple)) and isinstance(form, forms.ContainerForm):
        return {"list" if isinstance(form.thing, list) else "tuple": list(parts.values())}
    keys = [key.name if isinstance(key, Attribute) else key for key in parts]
    if isinstance(form, forms.ContainerForm) and all(type(key) in PLAIN for key in keys):
        return {"dict": [list(pair) for pair in zip(keys, parts.values(), strict=True)]}
    value = form.thing.item() if isinstance(form.thing, np.generic) else form.thing
    if type(value) in PLAIN and not is_staged_text(value):
        return {"value": value}
    raise StagingError(
        f"A saved Program cannot return this {type(form.thing).__name__}.",
        "Return tensors, numbers, fixed strings and None, in tuples, lists and dicts.",
        session.location,
    )


def flattened(tree: Any, keys: str = "") -> Iterator[tuple[str, Any]]:
    """The dict keys that lead to each leaf, and its position, or the constant in a list of one."""
    kind, held = next(iter(tree.items()))
    if kind == "optional":
        yield f"{keys}.present" if keys else "", tree["present"]
        yield from flattened(held, keys)
    elif kind in ("list", "tuple", "dict"):
        for key, item in held if kind == "dict" else enumerate(held):
            yield from flattened(item, f"{keys}.{key}" if keys else str(key) * (kind == "dict"))
    elif kind != "value":
        yield keys, held
    elif type(held) in (bool, int, float):
        yield keys, [held]


def build(tree: Any, results: Sequence[Value], session: Session) -> Any:
    built = _build_node(tree, results, session)
    is_list = isinstance(built, StagedList)

    def fact(position: Any, name: str = "") -> Value:
        value = results[expect(position, int, "a result")]
        type = fact_type(name)
        if value.type != (ListType(type) if is_list else type):
            raise FormatError("the structure of its result is damaged")
        return value

    if "ranks" in tree:
        ranks = dict(zip(built, map(fact, tree["ranks"]), strict=True))
        session.key_orders.set_ranks(built, ranks)
    facts: Facts = {key: fact(tree[key], key) for key in (LEVEL, EXACT, HISTORY) if key in tree}
    if not facts:
        return built
    value = built._read() if isinstance(built, Tensor) else built.value
    holds_numbers = built.holds_numbers if is_list else isinstance(built, Number)
    widest = level_of(python_type_of(value.dtype)) if holds_numbers else TENSOR
    kinds = (bool, int, float, Tensor) if LEVEL in facts else ()
    classes = frozenset(kind for kind in kinds if level_of(kind) <= widest)
    if not is_list:
        return with_facts(session, built, value, facts, classes)
    session.mixed.has_levels |= LEVEL in facts
    if HISTORY in facts:
        facts[HISTORY] = counted(facts[HISTORY])
    return StagedList(value, holds_numbers, facts, classes)


def _build_node(tree: Any, results: Sequence[Value], session: Session) -> Any:
    part = functools.partial(build, results=results, session=session)
    kind, held = next(iter(expect(tree, dict, "a result").items()))
    if kind == "value":
        return held
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(part, held))
    if kind == "dict":
        return {key: part(item) for key, item in held}
    value = results[expect(tree["present"] if kind == "optional" else held, int, "a result")]
    is_list = isinstance(value.type, ListType)
    if kind == "optional" and value.type == PREDICATE:
        return Maybe(value, part(held))
    if kind in ("tensors", "numbers") and is_list:
        return StagedList(value, kind == "numbers")
    if kind == "number" and not is_list and not value.shape:
        return Number(untracked(value))
    if kind == "tensor" and not is_list:
        return Tensor._wrap(value)
    raise FormatError("the structure of its result is damaged")
