"""Constructors that are declared as fields, so that each setting is named once.

    @declared()
    class StepDecay(LRScheduler):      def __init__(self, learning_rate, gamma=0.1, verbose=False):
        learning_rate: float               self.gamma = gamma
        gamma: float = 0.1                 StepDecay._accept_settings(self)  # if defined
        verbose: bool = False              super().__init__(learning_rate=learning_rate, ...)

What the base's constructor takes is passed on by name, and the rest is kept in attributes. `name`
has no effect on a result, and only a layer keeps it. A dataclass would not do: its constructor has
no source, so a compiled function could not convert it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, TypeVar, dataclass_transform

from dy2st.nn import functional
from dy2st.tensor.functions.arguments import ALIASES, without_aliases

_Class = TypeVar("_Class", bound=type)

_sources: dict[str, bytes] = {}
# The globals of all generated methods. Conversion asks their loader for their source.
_GLOBALS = {
    "__name__": __name__,
    "__loader__": SimpleNamespace(get_data=_sources.get),
    "F": functional,
}


@functools.cache  # methods with one text are compiled once, and converted once
def _code_of(method: str) -> Any:
    filename, source = f"<generated method {len(_sources)}>", f"class Owner:\n {method}\n"
    _sources[filename] = source.encode()
    module = compile(source, filename, "exec", dont_inherit=True)
    return next(filter(inspect.iscode, module.co_consts[0].co_consts))


def generate(kind: type, name: str, parameters: Iterable[str], body: list[str]) -> Any:
    """A method of `kind` whose statements are `body`. They may use `F`, and `__class__`."""
    code = _code_of("\n  ".join([f"def {name}(self, {', '.join(parameters)}):", *body]))
    closure = tuple(CellType(kind) for _ in code.co_freevars)
    method = FunctionType(code, _GLOBALS, name, None, closure)
    method.__module__, method.__qualname__ = kind.__module__, f"{kind.__qualname__}.{name}"
    return method


@dataclass_transform(eq_default=False)
def declared(prefix: str = "", via: str = "__init__", **renamed: str) -> Callable[[_Class], _Class]:
    """Make a class's annotated fields the parameters of its constructor.

    A field is kept under its name after `prefix`, or in the attribute that `renamed` gives it.
    `via` names the method that takes the others, if it is not the base's constructor.
    """

    def declare(kind: Any) -> Any:
        fields = {f: hint for f, hint in inspect.get_annotations(kind).items() if f[0] != "_"}
        base = getattr(kind, via).__code__
        takes_any = base.co_flags & inspect.CO_VARKEYWORDS
        takes = fields if takes_any else base.co_varnames[: base.co_argcount]
        settings = [field for field in fields if field != "name"]
        passed = [field for field in settings if field in takes and field not in renamed]
        kept = {f: renamed.get(f, prefix + f) for f in settings if f not in passed}
        body = [f"self.{attribute} = {field}" for field, attribute in kept.items()]
        if "name" in fields and hasattr(kind, "forward"):
            body.append(f"self.{prefix}name = name")
        if hasattr(kind, "_accept_settings"):
            body.append("__class__._accept_settings(self)")
        call = "super().__init__(" if via == "__init__" else f"__class__.{via}(self, "
        body.append(call + ", ".join(f"{field}={field}" for field in passed) + ")")
        init = generate(kind, "__init__", fields, body)
        init.__annotations__ = {**fields, "return": "None"}
        init.__defaults__ = tuple(vars(kind)[field] for field in fields if field in vars(kind))
        for field in fields.keys() & vars(kind).keys():
            delattr(kind, field)  # or the default would pass for an object's setting
        kind.__init__, kind._nn_kept = init, getattr(kind, "_nn_kept", {}) | kept
        return kind

    return declare


def with_aliases(init: Any, fields: frozenset[str]) -> Any:
    """Let a constructor take PyTorch's keywords too. Unlike one under `api`, it is converted."""
    if fields.isdisjoint(ALIASES.values()):
        return init

    @functools.wraps(init)
    def __init__(self: object, /, *args: Any, **kwargs: Any) -> None:
        if not fields.issuperset(kwargs):
            given = without_aliases({keyword: keyword for keyword in kwargs}, fields)
            kwargs = {field: kwargs[keyword] for field, keyword in given.items()}
        init(self, *args, **kwargs)

    return __init__
