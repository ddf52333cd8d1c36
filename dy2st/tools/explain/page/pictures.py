"""SVG pictures: how tensors lie on their meshes, and memory over a call."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dy2st.tools.explain.page.markup import Anchors, Markup, tag
from dy2st.tools.explain.summary import scaled
from dy2st_core.analysis.memory import Moment
from dy2st_core.ir import Layout, Location, Program, TensorType, show_shape
from dy2st_core.ir.layout import Region
from dy2st_core.ir.mesh import Shard

_SIDE, _GAP = 96, 28  # of a tensor's square, and between it and the mesh's
_SMALLEST_LABELLED_CELL = 20
_MOST_NAMES = 3
_PRIVATE_CONTAINER = re.compile(r"\._\w+(?=\[)")  # users index a LayerList itself
_GOLDEN_ANGLE = 137.5  # hues this far apart stay distinct, however many there are
_CHART_WIDTH, _CHART_HEIGHT, _MOST_BARS = 1000, 150, 500


def layout_cards(program: Program, rank: int, at: Anchors) -> Iterator[Markup]:
    """One for each type and layout among the inputs, and for each layout that an op asks for."""
    alike: dict[tuple[TensorType, Layout, Location | None], list[str]] = {}
    asked = [(op.outputs[0], op.location) for op in program.all_ops() if op.attrs.get("layout")]
    for value, location in [*((param, None) for param in program.block.params), *asked]:
        if value.layout is not None and isinstance(value.type, TensorType):
            names = alike.setdefault((value.type, value.layout.public(), location), [])
            names += [_PRIVATE_CONTAINER.sub("", value.label)] if value.label else []
    # Split inputs first, since those are what the user annotated.
    ordered = sorted(alike, key=lambda key: (key[1].is_replicated, key[2] is not None))
    for type, layout, location in ordered:
        names = alike[type, layout, location]
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        title = ", ".join(names[:_MOST_NAMES]) + more or f"made at {location or 'run time'}"
        own = show_shape(layout.local_shape(type.shape, rank))
        placements = zip(layout.mesh.dim_names, layout.placements, strict=True)
        caption = tag(
            "figcaption",
            tag("b", title, title=", ".join(names) or None),
            tag("span", ", ".join(f"{name}: {placement}" for name, placement in placements)),
            tag("span", f"{type}, here {own if layout.mesh.contains(rank) else 'nothing'}"),
        )
        anchor = at(*location[:2]) if location else None
        yield tag("figure", _layout_picture(type, layout), caption, data_at=anchor)


def _layout_picture(type: TensorType, layout: Layout) -> Markup:
    """The tensor cut into blocks, and the mesh with each rank in the colour of its block."""
    shape, mesh = [size or 1 for size in type.shape], layout.mesh
    regions = [layout.region(shape, rank) for rank in mesh.process_ids]
    colours = {
        region: f"hsl({(205 + index * _GOLDEN_ANGLE) % 360:.0f} 60% 72%)"
        for index, region in enumerate(dict.fromkeys(regions))
    }
    split = sorted({p.get_dim() for p in layout.placements if isinstance(p, Shard)})
    dims = sorted([*split, *(d for d in reversed(range(len(shape))) if d not in split)][:2])
    shapes = [_block(region, shape, dims, colour) for region, colour in colours.items()]
    columns = mesh.shape[-1]
    width, height = _SIDE / columns, _SIDE / (mesh.size // columns)
    for position, (rank, region) in enumerate(zip(mesh.process_ids, regions, strict=True)):
        x, y = _SIDE + _GAP + position % columns * width, position // columns * height
        held = ", ".join(f"{start}:{stop}" for start, stop in region)
        shapes.append(_rectangle(x, y, width, height, colours[region], f"rank {rank}: [{held}]"))
        if min(width, height) >= _SMALLEST_LABELLED_CELL:
            shapes.append(
                tag("text", str(rank), x=x + width / 2, y=y + height / 2 + 4, class_="rank")
            )
    tensor = "dims " + " × ".join(map(str, dims)) if len(shape) > 2 else "tensor"
    for x, label in ((0, tensor), (_SIDE + _GAP, " × ".join(mesh.dim_names))):
        shapes.append(tag("text", label, x=x + _SIDE / 2, y=_SIDE + 14))
    size = {"width": 2 * _SIDE + _GAP, "height": _SIDE + 18}
    return tag("svg", shapes, role="img", aria_label=f"{type} as {layout}", **size)


def _block(region: Region, shape: Sequence[int], dims: Sequence[int], colour: str) -> Markup:
    spans = [(_SIDE * region[d][0] / shape[d], _SIDE * region[d][1] / shape[d]) for d in dims]
    band = (_SIDE * 0.38, _SIDE * 0.62)  # stands for a dim that the tensor does not have
    (top, bottom), (left, right) = [band] * (2 - len(spans)) + spans
    held = ", ".join(f"{start}:{stop}" for start, stop in region)
    return _rectangle(left, top, right - left, bottom - top, colour, f"[{held}]")


def _rectangle(x: float, y: float, width: float, height: float, fill: str, title: str) -> Markup:
    box = {"x": x, "y": y, "width": width, "height": height}
    rounded = {key: round(value, 2) for key, value in box.items()}
    return tag("rect", tag("title", title), fill=fill, **rounded)


def memory_chart(moments: Sequence[Moment], at: Anchors) -> Markup:
    """A bar for each step; or, if there are many, for the highest of each run of steps."""
    run = max(1, -(-len(moments) // _MOST_BARS))
    runs = (moments[start : start + run] for start in range(0, len(moments), run))
    peaks = [max(each, key=lambda moment: moment.live_bytes) for each in runs]
    top = max((moment.live_bytes for moment in peaks), default=0)
    bars = []
    for index, (size, location) in enumerate(peaks):
        width, height = _CHART_WIDTH / len(peaks), _CHART_HEIGHT * size / (top or 1)
        box = {"x": index * width, "y": _CHART_HEIGHT - height, "width": width, "height": height}
        title = tag("title", scaled(size, "B") + (f" at {location}" if location else ""))
        anchor = at(*location[:2]) if location else None
        bars.append(tag("rect", title, data_at=anchor, **{k: round(v, 2) for k, v in box.items()}))
    chart = tag(
        "svg",
        bars,
        viewBox=f"0 0 {_CHART_WIDTH} {_CHART_HEIGHT}",
        preserveAspectRatio="none",
        role="img",
        aria_label="live temporaries at each step",
    )
    note = f"Live temporaries over {len(moments):,} steps, at most {scaled(top, 'B')}."
    return tag("div", chart, tag("p", note), class_="chart")
