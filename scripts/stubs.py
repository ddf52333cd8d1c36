"""The typing stubs of the functions that `dy2st/tensor/namespace.py` gathers at import."""

import builtins
import textwrap
from collections import defaultdict

from dy2st.tensor import namespace

HEADER = "# Written by `make generated`, from the lists of names in the modules imported here.\n"
WIDTH = 100


def filled(words, indent, separator):
    """Lines that hold as many of `words` as fit."""
    text = f"{separator} ".join(word.replace(" ", "\0") for word in words)
    lines = textwrap.wrap(text, WIDTH, initial_indent=indent, subsequent_indent=indent)
    return "".join(line.replace("\0", " ").removesuffix(";") + "\n" for line in lines)


def import_of(package, names):
    line = f"from {package} import {', '.join(names)}\n"
    return (
        line if len(line) <= WIDTH else f"from {package} import (\n{filled(names, '    ', ',')})\n"
    )


def imports_and_aliases(lists, indent):
    """`abs = abs_ = pointwise.abs` for each function: an in-place form has the same signature."""
    entries = list(namespace.entries(lists))
    taken = {name for name, _, _ in entries} | set(vars(builtins))
    packages, aliases = defaultdict(dict), defaultdict(list)
    for name, module, original in entries:
        if isinstance(getattr(module, original, None), type):
            packages[module.__name__][f"{original} as {name}"] = None
            continue
        package, _, leaf = module.__name__.rpartition(".")
        bound = f"_{leaf}" if leaf in taken else leaf
        packages[package][leaf if bound == leaf else f"{leaf} as {bound}"] = None
        aliases[f"{bound}.{original if hasattr(module, original) else original[:-1]}"].append(name)
    imports = "".join(import_of(package, leaves) for package, leaves in sorted(packages.items()))
    return imports, filled((" = ".join([*to, at]) for at, to in aliases.items()), indent, ";")


def files():
    """The text of each stub, by its path."""
    imports, aliases = imports_and_aliases(namespace.FUNCTIONS, "")
    classes = "from dy2st.tensor.tensor import Parameter as Parameter, Tensor as Tensor\n"
    yield "dy2st/tensor/__init__.pyi", f"{HEADER}{imports}{classes}\n{aliases}"

    imports, aliases = imports_and_aliases(namespace.METHODS, "    ")
    yield (
        "dy2st/tensor/methods.pyi",
        f"{HEADER}{imports}\nclass Methods(operators.Operators):\n{aliases}",
    )

    imports, aliases = imports_and_aliases(namespace.LINALG, "")
    yield "dy2st/linalg.pyi", f"{HEADER}{imports}\n{aliases}"
