"""A recording as a table, and as a Chrome trace."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2st_core.ir import Location
from dy2st_core.runtime.timeline import Activity, Timeline

_KINDS = ("kernel", "collective", "python")
_MOST_CHARACTERS_OF_CODE = 60


class Track(NamedTuple):
    """One rank's events. `stopped` is when, by its host's clock, all ranks met."""

    rank: int
    host: str
    stopped: int
    events: list[tuple[Activity, int, int]]


class _Printed(str):
    """Shows as it prints, so that a notebook needs no `print`."""

    __slots__ = ()
    __repr__ = str.__str__


def table_by_line(timeline: Timeline, rank: int) -> str:
    by_line: defaultdict[Location | None, dict[str, float]]
    by_line = defaultdict(lambda: dict.fromkeys(_KINDS, 0.0))
    calls = whole = 0
    for activity, nanoseconds in timeline.nanoseconds.items():
        if activity.kind == "call":
            calls, whole = timeline.counts[activity], nanoseconds
        for location, share in activity.shares:
            line = location and location._replace(function="")
            by_line[line][activity.kind] += share * nanoseconds
    if not calls:
        return _Printed("No compiled call ran.")
    lines = [
        f"{calls:,} compiled call{'s' * (calls != 1)} on rank {rank}, {whole / 1e6:.3f} ms",
        f"{'share':>6}{'kernels ms':>13}{'collectives ms':>16}{'Python ms':>12}  line",
    ]
    for location, times in sorted(by_line.items(), key=lambda row: -sum(row[1].values())):
        kernels, collectives, python = (times[kind] / 1e6 for kind in _KINDS)
        figures = f"{sum(times.values()) / whole:6.1%}{kernels:13.3f}{collectives:16.3f}"
        lines.append(f"{figures}{python:12.3f}  {_cited(location)}")
    rest = max(0.0, 1 - sum(sum(times.values()) for times in by_line.values()) / whole)
    lines.append(f"{rest:6.1%}{'':43}(copies, control flow and timing)")
    if (count := timeline.counts.total()) > len(timeline.events):
        lines.append(f"The trace keeps the first {len(timeline.events):,} of {count:,} events.")
    return _Printed("\n".join(lines))


def _cited(location: Location | None) -> str:
    if location is None:
        return "(no line of its own)"
    code = linecache.getline(location.file, location.line).strip()
    return f"{location}  {code[:_MOST_CHARACTERS_OF_CODE]}".rstrip()


def chrome_trace(tracks: Sequence[Track]) -> dict[str, Any]:
    """The Trace Event format, in microseconds from the first event."""
    # Ranks of one host share a clock, and hosts are lined up by the moment at which they met.
    zeros = {track.host: track.stopped for track in reversed(tracks)}
    starts = (start - zeros[track.host] for track in tracks for _, start, _ in track.events)
    first = min(starts, default=0)
    events: list[dict[str, Any]] = []
    for rank, host, _, own in tracks:
        where = {"pid": rank, "tid": 0}
        events.append({"ph": "M", "name": "process_name", "args": {"name": f"rank {rank}"}} | where)
        for activity, start, end in sorted(own, key=lambda event: (event[1], -event[2])):
            lines = [f"{place.file}:{place.line}" for place, _ in activity.shares if place]
            what = {"ph": "X", "name": activity.name, "cat": activity.kind}
            when = {"ts": (start - zeros[host] - first) / 1e3, "dur": (end - start) / 1e3}
            events.append(what | when | where | {"args": {"lines": lines}})
    return {"traceEvents": events, "displayTimeUnit": "ms"}
