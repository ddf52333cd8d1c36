"""The API reference: a page of signatures and docstrings for each public namespace.

Annotations are shown as the source spells them, so that every Python version gives the same text.
"""

import enum
import functools
import importlib
import inspect
import re
import sys
import textwrap
from collections import defaultdict

import dy2st

NAMESPACES = """
    amp amp.debugging autograd callbacks device distributed distributed.fleet.utils distribution fft
    io jit linalg metric nn nn.functional nn.init nn.initializer nn.utils optimizer optimizer.lr
    onnx profiler regularizer signal standalone static utils utils.dlpack utils.unique_name
    compat vision vision.datasets vision.models vision.ops vision.transforms
"""
MODULES = [dy2st, *(importlib.import_module(f"dy2st.{name}") for name in NAMESPACES.split())]
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]
NOTE = "<!-- Written by `make generated` from the docstrings. Change those. -->"
PROPERTIES = (property, functools.cached_property)


class Verbatim(str):
    __repr__ = str.__str__


def shown_annotation(annotation):
    if annotation is inspect.Parameter.empty:
        return annotation
    text = getattr(annotation, "__forward_arg__", annotation)  # a NamedTuple's field
    return Verbatim(text if isinstance(text, str) else inspect.formatannotation(text))


def shown_default(default):
    if isinstance(default, enum.Enum):
        return Verbatim(f"{type(default).__name__}.{default.name}")
    is_named = inspect.isclass(default) or inspect.isfunction(default)
    return (
        Verbatim(default.__name__)
        if is_named and default is not inspect.Parameter.empty
        else default
    )


def signature_of(function, is_method):
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(
            annotation=shown_annotation(parameter.annotation),
            default=shown_default(parameter.default),
        )
        for parameter in signature.parameters.values()
    ]
    if is_method and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    result = shown_annotation(signature.return_annotation)
    if function.__name__ in ("__init__", "__new__"):
        result = signature.empty
    return str(signature.replace(parameters=parameters, return_annotation=result))


def doc_of(thing):
    """Its own docstring. The one that a dataclass or a NamedTuple makes up does not count."""
    doc = inspect.cleandoc(thing.__doc__ or "")
    return "" if inspect.isclass(thing) and doc.startswith(f"{thing.__name__}(") else doc


def listing(names):
    return ", ".join(f"`{name}`" for name in names)


def is_in_place_form(name, thing):
    return name.endswith("_") and doc_of(thing).startswith("Do `")


def with_all_names(members):
    """Yield each distinct member's first name, the member, and a note on its other names."""
    names, in_place = defaultdict(list), defaultdict(list)
    held = {id(thing): thing for thing in members.values()}
    for name, thing in sorted(members.items()):
        if is_in_place_form(name, thing) and id(getattr(thing, "__wrapped__", None)) in held:
            in_place[id(thing.__wrapped__)].append(name)
        else:
            names[id(thing)].append(name)
    entries = []
    for key, others in names.items():
        own = getattr(held[key], "__name__", None)
        others.remove(first := own if own in others else others[0])
        notes = {"Also": others, "In place:": in_place[key]}
        note = " ".join(f"{label} {listing(found)}." for label, found in notes.items() if found)
        entries.append((first, held[key], note))
    return sorted(entries, key=lambda entry: entry[0].lower())


def bullet(name, thing, note, is_member=False):
    if isinstance(thing, PROPERTIES):
        result = inspect.signature(getattr(thing, "fget", None) or thing.func).return_annotation
        signature = f": {shown_annotation(result)}"
    else:
        is_method = is_member and not isinstance(thing, staticmethod)
        signature = signature_of(getattr(thing, "__func__", thing), is_method)
    summary, _, details = doc_of(thing).partition("\n\n")
    text = "\n\n".join(filter(None, (f"{summary} {note}".strip(), details)))
    return f"- **{name}**`{signature}`" + (text and f"\\\n{textwrap.indent(text, '  ')}")


def is_public(kind):
    return any(kind is thing for thing in PUBLIC)


def members_of(kind):
    """Its public methods and properties, less those that a public base class's entry shows."""
    base = next(filter(is_public, kind.__mro__[1:]), object)
    members = {}
    for owner in reversed(kind.__mro__):
        if owner not in base.__mro__ and owner.__module__.startswith("dy2st"):
            members |= vars(owner)
    return {
        name: member
        for name, member in members.items()
        if not name.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, PROPERTIES))
        and (doc_of(member) or name == "forward" or not hasattr(base, name))
    }


def class_text(name, kind, note=""):
    if issubclass(kind, enum.Enum):
        return f"{doc_of(kind)}\n\nOne of {listing(kind.__members__)}."
    constructors = (f for f in (kind.__init__, kind.__new__) if inspect.isfunction(f))
    call = [f"`{name}{signature_of(function, True)}`" for function in constructors][:1]
    base = next(filter(is_public, kind.__mro__[1:]), None)
    note = f"A subclass of `{base.__name__}`. {note}".strip() if base else note
    members = "\n".join(bullet(*entry, True) for entry in with_all_names(members_of(kind)))
    return "\n\n".join(filter(None, (*call, doc_of(kind), note, members)))


def entry_text(name, thing, note):
    if not inspect.isclass(thing):
        return bullet(name, thing, note)
    is_tensor = thing is dy2st.Tensor
    return f"### {name}\n\n" + (
        "See [its page](Tensor.md)." if is_tensor else class_text(name, thing, note)
    )


def section_of(thing, module):
    """A rank and a title. The hundreds of functions in `dy2st` itself go by family."""
    if inspect.isclass(thing):
        return 2, "Classes"
    if module is not dy2st:
        return 0, "Functions"
    home = getattr(thing, "__wrapped__", thing).__module__
    if not home.startswith("dy2st.tensor.functions"):
        return 1, "Other functions"
    return 0, re.split(r"[.:]", doc_of(sys.modules[home]))[0]


def callables_of(module):
    members = {name: getattr(module, name) for name in module.__all__}
    return {n: x for n, x in members.items() if callable(x) and x.__module__.startswith("dy2st")}


def page(module):
    members = callables_of(module)
    sections = defaultdict(list)
    for entry in with_all_names(members):
        sections[section_of(entry[1], module)].append(entry_text(*entry))
    yield f"# `{module.__name__}`\n\n{NOTE}\n\n{doc_of(module)}"
    for (_, title), texts in sorted(sections.items()):
        yield f"## {title}"
        yield ("\n\n" if title == "Classes" else "\n").join(texts)
    others = [name for name in sorted(module.__all__) if name not in members]
    modules = [name for name in others if inspect.ismodule(getattr(module, name))]
    for title, names in (("Constants", set(others) - set(modules)), ("Modules", modules)):
        if names:
            yield f"## {title}\n\n{textwrap.fill(listing(sorted(names)), 100)}"


def undocumented():
    """The public functions, classes and members that have no docstring."""
    for module in MODULES:
        for name, thing in callables_of(module).items():
            members = members_of(thing) if inspect.isclass(thing) else {}
            if not doc_of(thing):
                yield f"{module.__name__}.{name}"
            for member in members.keys() - {"forward"}:
                if not doc_of(members[member]):
                    yield f"{module.__name__}.{name}.{member}"


def files():
    """The text of each page, by its path."""
    for module in MODULES:
        yield f"docs/api/{module.__name__}.md", "\n\n".join(page(module)) + "\n"
    convention = "Where a method's text says `x` or `input`, it means the tensor itself."
    parts = "# `dy2st.Tensor`", NOTE, convention, class_text("Tensor", dy2st.Tensor)
    yield "docs/api/Tensor.md", "\n\n".join(parts) + "\n"
