"""A report as one HTML file, which loads nothing."""

from dy2st.tools.explain.page.document import render_page

__all__ = ["render_page"]
