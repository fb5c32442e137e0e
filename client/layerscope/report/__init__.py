"""One self-contained HTML page about a model and an input, or about a stored run."""

from layerscope.report.contents import Report
from layerscope.report.findings import Finding
from layerscope.report.gather import build_report
from layerscope.report.stored import build_run_report

__all__ = ["Finding", "Report", "build_report", "build_run_report"]
