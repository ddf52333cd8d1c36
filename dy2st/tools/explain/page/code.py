"""The three linked panes: the source, the converted source and the Program."""

from __future__ import annotations

import linecache
import os
import textwrap
from collections.abc import Iterator, Sequence

from dy2st.convert import Listing
from dy2st.tools.explain.page.markup import Anchors, Markup, tag
from dy2st.tools.explain.summary import place
from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Block, Op, Program
from dy2st_core.ir.printer import Printer

_MOST_CHARACTERS = 400  # a branch may have thousands of operands
_MOST_OPS_SHOWN_OPEN = 200


def written_source(listings: Sequence[Listing], program: Program, at: Anchors) -> Iterator[Markup]:
    """The functions, and then any other line from which an op comes."""
    shown = set()
    for listing in listings:
        yield tag("h3", os.path.basename(listing.file), title=listing.file)
        lines = textwrap.dedent("\n".join(listing.written)).split("\n")
        for number, text in enumerate(lines, listing.first_line):
            shown.add((listing.file, number))
            yield _line(number, text, at(listing.file, number))
    locations = {op.location[:2] for op in program.all_ops() if op.location}
    for file, number in sorted(locations - shown):
        yield tag("h3", os.path.basename(file), title=file)
        yield _line(number, linecache.getline(file, number).strip(), at(file, number))


def converted_source(listings: Sequence[Listing], at: Anchors) -> Iterator[Markup]:
    for listing in listings:
        yield tag("h3", place(listing.file, listing.first_line))
        for text, origin in listing.converted:
            if text:
                yield _line(origin, text, at(listing.file, origin))


def _line(number: int, text: str, anchor: str | None) -> Markup:
    return tag("div", tag("i", str(number)), text, class_="line", data_at=anchor)


def program_listing(program: Program, at: Anchors) -> Iterator[Markup]:
    printer, block = Printer(), program.block
    params = [tag("div", printer.definitions([param]), class_="line") for param in block.params]
    yield tag("details", tag("summary", f"{len(params)} inputs"), params, class_="inputs")
    yield from _block(block, printer, at)
    for result, param in program.updates.items():
        target, source = printer.uses([block.params[param]]), printer.uses([block.results[result]])
        yield tag("div", f"update {target} <- {source}", class_="line")
    for body in program.bodies:
        title = f"body {printer.body_name(body)}({printer.definitions(body.block.params)})"
        ops = tag("div", _block(body.block, printer, at), class_="block")
        yield tag("details", tag("summary", _shortened(title), class_="line"), ops, class_="flow")


def _block(block: Block, printer: Printer, at: Anchors) -> Iterator[Markup]:
    for op in block.ops:
        file, number = op.location[:2] if op.location else (None, None)
        anchor = at(file, number)
        heading = _statement(op, printer, number)
        if not op.blocks:
            kind = "line sends" if op.primitive.is_collective else "line"
            yield tag("div", heading, class_=kind, data_at=anchor)
            continue
        is_grad = op.type.endswith("_grad")
        names = ("then", "else") if op.primitive in CONDITIONALS else ("body",)
        parts = [tag("summary", heading, class_="line", data_at=anchor)]
        for name, inner in zip(names, op.blocks, strict=True):
            title = f"{'grad of ' if is_grad else ''}{name}({printer.definitions(inner.params)})"
            parts.append(tag("h4", _shortened(title)))
            parts.append(tag("div", _block(inner, printer, at), class_="block"))
        is_short = sum(len(inner.ops) for inner in op.blocks) <= _MOST_OPS_SHOWN_OPEN
        yield tag(
            "details", parts, class_="grad" if is_grad else "flow", open="" if is_short else None
        )
    yield tag("div", tag("i"), _shortened(f"yield {printer.uses(block.results)}"), class_="line")


def _statement(op: Op, printer: Printer, number: int | None) -> list[str]:
    """As the printer has it, but with the types last, where they do not push the op out of view."""
    operands = printer.op(op).removesuffix(f"  # {op.location}").partition(f"{op.type}(")[2]
    more = f" and {len(op.outputs) - 1} more" if len(op.outputs) > 1 else ""
    results = f"{printer.uses(op.outputs[:1])}{more} = " if op.outputs else ""
    types = ", ".join(f"{out.type} {out.layout or ''}".rstrip() for out in op.outputs)
    call = [tag("b", op.type), _shortened(f"({operands}")]
    return [tag("i", str(number or "")), results, *call, tag("span", _shortened(f"  {types}"))]


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
