"""Source-to-source conversion: Python's control flow becomes calls of operators.

They are in `dy2st_core.converted`, and make converted code correct as plain Python. `pipeline`
lists the passes. This package serves `dy2st.jit` and the command line; it is not public.
gast is imported only once something has to be converted.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
import threading
import weakref
from types import CellType, CodeType, FunctionType
from typing import Any

from dy2st.convert.sources import (
    OPERATORS_MODULE,
    OPERATORS_NAME,
    all_code,
    find_definition,
    remember,
)
from dy2st.convert.sources import Listing as Listing
from dy2st.convert.sources import NoSource as NoSource

_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# From Python 3.14 on, reading `__annotations__` evaluates them, which may name what is undefined.
_ANNOTATIONS = "__annotate__" if sys.version_info >= (3, 14) else "__annotations__"
_COPIED = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")

_lock = threading.RLock()
# By file as well, since code objects from different files can be equal.
_converted: dict[str, weakref.WeakKeyDictionary[CodeType, CodeType]] = {}
_results: weakref.WeakValueDictionary[int, CodeType] = weakref.WeakValueDictionary()


def convert_function(function: FunctionType) -> FunctionType:
    """A function that does the same through the operators, with the same globals and cells.

    Converted and async functions come back as they are. Raises NoSource if there is no source that
    is known to match.
    """
    original = function.__code__
    if original.co_flags & _ASYNC or is_converted(function):
        return function
    code = _convert_code(original, function.__globals__)
    cells = dict(zip(original.co_freevars, function.__closure__ or (), strict=True))
    operators = CellType(importlib.import_module(OPERATORS_MODULE))
    closure = tuple(cells.get(name, operators) for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, closure=closure)
    for name in (*_COPIED, _ANNOTATIONS, "__dict__", "__type_params__"):
        if hasattr(function, name):
            setattr(result, name, getattr(function, name))
    return result


def is_converted(function: FunctionType) -> bool:
    """Whether `function` came from `convert_function`, from inside one, or a converted file."""
    if id(function.__code__) in _results:
        return True
    operators = sys.modules.get(OPERATORS_MODULE)
    names = _names_for_operators(function.__code__)
    return operators is not None and any(function.__globals__.get(n) is operators for n in names)


@functools.lru_cache(1024)
def _names_for_operators(code: CodeType) -> list[str]:
    names = (name for each in all_code(code) for name in each.co_names)
    return list(filter(OPERATORS_NAME.fullmatch, names))


def remember_source(function: object) -> None:
    """Keep the text of the files behind `function`, so that a later edit of them does no harm."""
    seen: set[int] = set()
    while function is not None and id(function) not in seen:
        seen.add(id(function))
        if isinstance(own := getattr(function, "__func__", function), FunctionType):
            with _lock:
                remember(own.__code__, own.__globals__)
        function = inspect.getattr_static(own, "__wrapped__", None)


def converted_source(function: FunctionType, *, full: bool = False) -> str:
    """The source of `function` after conversion, without its decorators. May raise NoSource."""
    return "".join(line + "\n" for line, _ in listing_of(function, full=full).converted)


def listing_of(function: FunctionType, *, full: bool = False) -> Listing:
    """The lines of `function` before and after conversion. May raise NoSource."""
    from dy2st.convert.compiling import converted_listing

    with _lock:
        definition = find_definition(_original(function.__code__), function.__globals__)
    in_full_dump = is_converted(function) and id(function.__code__) not in _results
    return converted_listing(definition, function.__code__.co_filename, full and not in_full_dump)


def convert_source(
    text: str, filename: str, function: str | None = None, *, full: bool = False
) -> str:
    """The converted source of a module, which can be imported in its place. Nothing is run.

    `function` picks one definition, such as `step` or `Model.forward`. Only control flow is
    converted, unless `full`. Raises SyntaxError for bad source, and LookupError if `function` names
    no definition, or several.
    """
    from dy2st.convert.dumps import convert_module

    return convert_module(text, filename, function, full)


def _convert_code(original: CodeType, namespace: dict[str, Any]) -> CodeType:
    from dy2st.convert.compiling import converted_code

    with _lock:
        cache = _converted.setdefault(original.co_filename, weakref.WeakKeyDictionary())
        if (code := cache.get(original)) is None:
            code = cache[original] = converted_code(find_definition(original, namespace), original)
            _results.update({id(each): each for each in all_code(code)})
        return code


def _original(code: CodeType) -> CodeType:
    """The code that `code` was converted from, or that of the same name and line inside it."""
    if id(code) in _results:
        for original, converted in _converted[code.co_filename].items():
            if converted is code:
                return original
            if any(each is code for each in all_code(converted)):
                for each in all_code(original):
                    if (each.co_name, each.co_firstlineno) == (code.co_name, code.co_firstlineno):
                        return each
    return code
