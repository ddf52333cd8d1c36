"""Starting and stopping a recording, and bringing the ranks' recordings together."""

from __future__ import annotations

import json
import os
import platform
import threading
from typing import Self

from dy2st.profiler._formats import Track, chrome_trace, table_by_line
from dy2st_core.runtime import mpi, timeline
from dy2st_core.runtime.timeline import Timeline, now

_recording = threading.Lock()


class Profiler:
    """Times the kernels, collectives and Python ops inside compiled calls. Eager ops are left out.

    Use it in a `with` statement, or call `start` and `stop`. Under MPI, every rank must do so.
    """

    def __init__(self) -> None:
        self._timeline: Timeline | None = None
        self._tracks: list[Track] = []

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After an exception, the other ranks may not be coming.
        if self._is_recording:
            self._stop(gather=kind is None)

    def start(self) -> None:
        """Begin a new recording."""
        if not _recording.acquire(blocking=False):
            raise RuntimeError("A Profiler is recording already. Stop that one first.")
        self._timeline = timeline.recording = Timeline(timeline.MOST_EVENTS)

    def stop(self) -> None:
        """End the recording, and send this rank's events to rank 0."""
        self._stop(gather=True)

    def summary(self) -> str:
        """A table of this rank's time by source line, the slowest first."""
        return table_by_line(self._finished(), mpi.rank())

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace with one track for each rank. Only rank 0 writes."""
        self._finished()
        if mpi.rank() == 0:
            with open(path, "w", encoding="utf-8") as file:
                json.dump(chrome_trace(self._tracks), file)

    @property
    def _is_recording(self) -> bool:
        return self._timeline is not None and self._timeline is timeline.recording

    def _stop(self, gather: bool) -> None:
        if self._timeline is None or not self._is_recording:
            raise RuntimeError("This Profiler is not recording.")
        timeline.recording = None
        self._timeline.timed_copies.clear()  # Each has an arena.
        _recording.release()
        job = mpi.current() if gather else None
        if job is not None:
            mpi.meet("the end of a Profiler")
        own = Track(mpi.rank(), platform.node(), now(), self._timeline.events)
        self._tracks = [own] if job is None else job.world.gather(own) or []

    def _finished(self) -> Timeline:
        if self._timeline is None or self._is_recording:
            raise RuntimeError("There is no finished recording: ask after the `with` block.")
        return self._timeline
