"""Plans and sweeps as things to look at: offline HTML pages, and traces."""

from tilesim.reports.compare_page import compare_html
from tilesim.reports.profile_page import profile_html
from tilesim.reports.trace import chrome_trace

__all__ = ["chrome_trace", "compare_html", "profile_html"]
