"""A report as HTML. Everything here is bounded, so that the page stays under 15 MB for any model."""

from itertools import islice

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from layerscope.report.contents import Report
from layerscope.report.pictures import data_urls, histogram_path, is_lopsided
from layerscope.views.text import count_text, number_text, printable, shape_text

_LAYER_BYTES, _SHEET_BYTES = 7_000_000, 1_500_000  # Before base64 adds a third.
_MOST_ROWS, _MOST_SAMPLES, _MOST_TOKENS, _LONGEST = 1200, 16, 512, 400


def _plain(value: object) -> object:
    """Runs on each value before it is escaped: a direction override in a name would reorder the text around it."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return printable(value if len(value) <= _LONGEST else f"{value[:_LONGEST]}…")


_environment = Environment(
    loader=PackageLoader("layerscope.report"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_plain,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters |= {
    "number": number_text,
    "shape": shape_text,
    "counted": count_text,
    "commas": "{:,}".format,
    "percent": "{:.1%}".format,
    "bars": lambda stats: Markup(histogram_path(stats)),  # Digits and letters of our own.
    "lopsided": is_lopsided,
    "first_rows": lambda rows: list(islice(rows, _MOST_ROWS)),
}


def render(report: Report) -> str:
    sheets = [grid for grid in (*report.inputs.values(), report.overview, report.kernels) if grid]
    layers = list(report.pictures.values())
    urls = [*data_urls(sheets, _SHEET_BYTES), *data_urls(layers, _LAYER_BYTES)]
    # Anchors are numbered, since a name may hold anything.
    anchors = {name: f"s{index}" for index, name in enumerate(islice(report.stats, _MOST_ROWS))}
    anchors |= {name: f"p{index}" for index, name in enumerate(islice(report.parameters, _MOST_ROWS))}
    anchors |= {name: f"g{index}" for index, name in enumerate(report.pictures)}
    return _environment.get_template("page.html").render(
        report=report,
        urls={grid: Markup.escape(url) for grid, url in zip(sheets + layers, urls, strict=True)},
        anchors=anchors,
        most_rows=_MOST_ROWS,
        most_samples=_MOST_SAMPLES,
        most_tokens=_MOST_TOKENS,
    )
