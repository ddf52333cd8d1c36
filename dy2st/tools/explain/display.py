"""A report that shows itself: as text in a terminal, and as a page in a notebook."""

from __future__ import annotations

import html

from dy2st.tools.explain.call import StagedCall
from dy2st.tools.explain.page.document import render_page
from dy2st.tools.explain.report import Report
from dy2st.tools.explain.summary import summarize
from dy2st_core.runtime import mpi

_MOST_OPS_IN_A_NOTEBOOK = 5000  # the page is saved with the notebook


class DisplayedReport(Report):
    """What `explain` gives."""

    def to_html(self) -> str:
        """One self-contained page."""
        return render_page(self)

    def __repr__(self) -> str:
        return summarize(self)

    def _repr_html_(self) -> str:
        if sum(1 for _ in self._compiled["staged"].all_ops()) > _MOST_OPS_IN_A_NOTEBOOK:
            return f"<pre>{html.escape(summarize(self))}</pre>"
        # In a frame, so that the page's styles and the notebook's leave each other alone.
        style = "width: 100%; height: 720px; border: 0"
        page = html.escape(self.to_html())
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


def report_on(name: str, call: StagedCall) -> DisplayedReport:
    with mpi.busy():
        forward, backward = call.lower()
        later = DisplayedReport(f"backward() through {name}", call, backward) if backward else None
        return DisplayedReport(name, call, forward, later)
