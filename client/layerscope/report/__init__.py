"""One self-contained HTML page about a model and an input."""

from layerscope.report.contents import Report
from layerscope.report.findings import Finding
from layerscope.report.gather import build_report

__all__ = ["Finding", "Report", "build_report"]
