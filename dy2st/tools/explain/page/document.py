"""Puts the page together."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from dy2st.tools.explain.page import code, pictures
from dy2st.tools.explain.page.markup import Anchors, Markup, tag
from dy2st.tools.explain.report import Report
from dy2st.tools.explain.summary import figures_of, place, scaled, traffic_of
from dy2st_core.analysis.memory import arena_over_time


def render_page(report: Report) -> str:
    at = Anchors()
    parts = [report] if report.backward is None else [report, report.backward]
    cards = [tag("dl", tag("dt", a), tag("dd", b), tag("dd", c)) for a, b, c in figures_of(report)]
    heading = tag("h1", report.name, tag("small", f"rank {report.rank} of {report.ranks}"))
    body = [tag("header", heading, cards), _panes(parts, at)]
    for part in parts:
        body += [] if part is report else [tag("h1", part.name)]
        body.append(tag("div", _costs(part, at), class_="costs"))
    if layouts := list(pictures.layout_cards(report._compiled["staged"], report.rank, at)):
        figures = tag("div", layouts, class_="cards")
        body.append(tag("section", tag("h2", "Tensors on the mesh"), figures, id="layouts"))

    style, script = _resource("page.css"), _resource("page.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = [
        Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">'),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("title", f"{report.name}: dy2st explain"),
        tag("style", style),
    ]
    document = tag("html", tag("head", head), tag("body", body, tag("script", script)), lang="en")
    return f"<!doctype html>\n{document}\n"


def _resource(name: str) -> Markup:
    return Markup(resources.files(__package__).joinpath(name).read_text("utf-8"))


def _panes(parts: Sequence[Report], at: Anchors) -> Markup:
    report = parts[0]
    stages: dict[str, list[Markup]] = {}
    previous = None
    for name in ("staged", "completed", "partitioned", "optimized"):
        program = report._compiled[name]
        if program is previous:  # with no mesh, there is nothing to complete or partition
            continue
        previous, stages[name] = program, []
        for part in parts:
            stages[name] += [tag("h3", part.name), *code.program_listing(part._compiled[name], at)]
    tabs = [
        tag("button", name, data_stage=name, aria_pressed=str(name == "staged").lower())
        for name in stages
    ]
    # A browser lays out nothing of a template, so a large Program costs only when it is chosen.
    later = [tag("template", lines, id=name) for name, lines in stages.items() if name != "staged"]
    written = code.written_source(report._listings, report._compiled["staged"], at)
    hint = tag("small", "click a line to follow it")
    return tag(
        "main",
        _pane("source", ["Source", hint], written),
        _pane("converted", ["Converted"], code.converted_source(report._listings, at)),
        _pane("program", ["Program", tag("nav", tabs)], stages["staged"]),
        later,
    )


def _pane(name: str, title: Iterable[str], lines: Iterable[Markup]) -> Markup:
    listing = tag("div", tag("div", lines), class_="pane", id=name, tabindex=0)
    return tag("section", tag("h2", title), listing)


def _costs(report: Report, at: Anchors) -> Iterator[Markup]:
    chart = pictures.memory_chart(
        arena_over_time(report._generated.driver.steps, report._sizes), at
    )
    yield tag("section", tag("h2", "Memory over the call"), chart, class_="memory")
    rows = [
        _row(at, row.file, row.line, row.kind, row.group, str(row.calls), scaled(row.bytes, "B"))
        for row in traffic_of(report)
    ]
    yield _table("Collectives", ("kind", "over", "calls", "sent"), rows)
    if report.python_ops:
        counts = Counter(report.python_ops).most_common()
        rows = [_row(at, op.file, op.line, op.op, op.reason, str(n)) for op, n in counts]
        yield _table("Ops that leave generated code", ("op", "because", "count"), rows)


def _row(at: Anchors, file: str | None, line: int | None, *cells: str) -> Markup:
    return tag("tr", (tag("td", c) for c in (place(file, line), *cells)), data_at=at(file, line))


def _table(title: str, columns: Sequence[str], rows: Sequence[Markup]) -> Markup:
    head = tag("thead", tag("tr", (tag("th", name) for name in ("line", *columns))))
    table = tag("table", head, tag("tbody", rows)) if rows else tag("p", "None.")
    return tag("section", tag("h2", title), tag("div", table, class_="rows"))
