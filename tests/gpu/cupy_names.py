"""Prints which names and keywords, given as JSON, the real CuPy lacks."""

import importlib
import inspect
import json
import re
import sys

import cupy


def find(name: str) -> object:
    root, *parts = name.split(".")
    found = importlib.import_module(root)
    for count, part in enumerate(parts, 1):
        if not hasattr(found, part) and inspect.ismodule(found):
            importlib.import_module(".".join([root, *parts[:count]]))
        found = getattr(found, part)
    return found


def keywords_of(function: object) -> set[str]:
    """Compiled functions have their signature only as the first line of their docstring."""
    heading = (function.__doc__ or "").strip().partition("\n")[0]
    names = set(re.findall(r"(\w+)=", heading))
    try:
        return names | set(inspect.signature(function).parameters)
    except ValueError:
        return names


assert not hasattr(cupy, "_arrays"), "this is the stand-in"
problems = []
for name, keywords in json.loads(sys.argv[1]).items():
    try:
        function = find(name)
    except (AttributeError, ImportError):
        problems.append(name)
    else:
        problems += [f"{name}({word}=)" for word in keywords if word not in keywords_of(function)]
print(json.dumps(problems))
