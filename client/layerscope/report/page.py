"""A report as HTML. Everything here is bounded, so that the page stays under 15 MB for any model."""

from functools import partial
from itertools import islice

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from layerscope.report.contents import SHEET_WIDTH, Report
from layerscope.report.pictures import data_urls
from layerscope.views.stats import Stats, bar_heights, is_lopsided, peak_counts
from layerscope.views.styles import draw_profile
from layerscope.views.text import count_text, number_text, printable, shape_text

_PAGE_BYTES, _SHEET_BYTES = 14_500_000, 3_000_000
_MOST_ROWS, _MOST_SAMPLES, _MOST_TOKENS, _MOST_CLASSES, _LONGEST = 1200, 16, 512, 30, 400
_BOX_WIDTH, _BOX_HEIGHT = 50, 40


def _plain(value: object) -> object:
    """Runs on each value before it is escaped: a direction override in a name would reorder the text around it."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = printable(value[: _LONGEST + 1])
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def _outline(stats: Stats) -> Markup:
    """The SVG path of a histogram, which fills a box of 50 × 40 whatever the number of bins."""
    if not stats.counts.any():
        return Markup()
    heights = bar_heights(stats, peak_counts(stats, _BOX_WIDTH), _BOX_HEIGHT)
    bars = "".join(f"V{_BOX_HEIGHT - height}h{_BOX_WIDTH / len(heights):.4g}" for height in heights)
    return Markup(f"M0 {_BOX_HEIGHT}{bars}V{_BOX_HEIGHT}z")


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
    "bars": _outline,
    "lopsided": is_lopsided,
    "first_rows": lambda rows: list(islice(rows, _MOST_ROWS)),
}


def render(report: Report) -> str:
    floats = [
        each
        for name, each in report.stats.items()
        if (report.of_run or name in report.pictures) and "float" in each.dtype
    ]
    profile = draw_profile(floats, {"width": SHEET_WIDTH}) if len(floats) > 3 else None
    matrix = report.scores.matrix if report.scores else None
    sheets = [grid for grid in (*report.inputs.values(), report.overview, profile, report.kernels, matrix) if grid]
    layers = [*report.pictures.values(), *report.tops]
    # Anchors are numbered, since a name may hold anything.
    anchors = {name: f"s{index}" for index, name in enumerate(islice(report.stats, _MOST_ROWS))}
    anchors |= {name: f"p{index}" for index, name in enumerate(islice(report.parameters, _MOST_ROWS))}
    anchors |= {name: f"g{index}" for index, name in enumerate(report.pictures)}
    fill = partial(
        _environment.get_template("page.html").render,
        report=report,
        anchors=anchors,
        profile=profile,
        most_rows=_MOST_ROWS,
        most_samples=_MOST_SAMPLES,
        most_tokens=_MOST_TOKENS,
        most_classes=_MOST_CLASSES,
    )
    # The layers' pictures get the bytes that everything else leaves.
    urls = dict(zip(sheets, map(Markup.escape, data_urls(sheets, _SHEET_BYTES)), strict=True))
    rest = _PAGE_BYTES - len(fill(urls=urls | dict.fromkeys(layers, "")).encode())
    return fill(urls=urls | dict(zip(layers, map(Markup.escape, data_urls(layers, max(rest, 0))), strict=True)))
