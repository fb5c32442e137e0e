"""The contents of a report, from a live model."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import layerscope as ls
from layerscope.options import Selector
from layerscope.report.contents import SHEET_WIDTH, Report
from layerscope.report.findings import passes_through
from layerscope.views.raster.resample import evenly

T = TypeVar("T")

_MOST_PICTURES, _PIXELS = 200, 36_000_000
_BINS = 100  # Fine enough to count the saturated values at either end.


def build_report(
    net: ls.Model, x: Any, layers: Selector = None, *, names: Sequence[str] = (), timeout: float | None = None
) -> Report:
    """Runs `net` on `x`. `layers` chooses which to draw: every leaf is measured. `names` labels the samples."""
    summary = net.summary(x, timeout=timeout)
    items = [layers] if isinstance(layers, str) else list(layers or ())
    modules = [row for row in summary.tree if row.name != "@output"]  # A model with no layers is its own one row.
    leaves = [row for row in modules if row.leaf and row.outputs and not passes_through(row.type)]
    if all(item.startswith("!") for item in items):
        count = len(leaves)
        drawn = [*(_selector(row.name) for row in _evenly(leaves)), *items] if leaves else ["@output"]
    else:
        plain = [item for item in items if not re.search("[@#/]", item)]
        drawn, count = items, len(net.layers(plain, timeout=timeout)) if plain else len(items)
    # More layers get smaller pictures, of fewer channels. That keeps the page in size with no pixel lost.
    width = min(1000, int((_PIXELS / min(max(count, 1), _MOST_PICTURES)) ** 0.5))
    probes = (
        ls.stats(["@input", *["@leaves"] * bool(leaves), "@output", *items], bins=_BINS, dead=True),
        ls.grids("@input", width=640),
        ls.grids(drawn, width=width),
        ls.grids(["@input", *drawn], style="overview", width=SHEET_WIDTH),
        ls.prediction(),
    )
    stats, inputs, pictures, overview, classes = net.inspect(x, *probes, timeout=timeout).by_probe(len(probes))
    parameters = dict(net.parameters(ls.stats(), timeout=timeout))
    types = {row.name: row.type for row in summary.tree}
    masks = () if stats.mask is None else stats.mask
    return Report(
        origin=stats.origin,
        facts=_facts(net.info if net.info.device else net.load(timeout=timeout)),
        names=names,
        inputs={} if stats.tokens else dict(list(inputs.items())[:4]),
        tokens=[
            [token for token, real in zip(tokens, mask, strict=True) if real]
            for tokens, mask in zip(stats.tokens or (), masks, strict=True)
        ],
        prediction=next(iter(classes.values()), None),
        summary=summary,
        overview=next(iter(overview.values()), None),
        stats=dict(stats),
        types={name: types.get(name.partition("/")[0], "") for name in stats},
        pictures={name: pictures[name] for name in _evenly(list(pictures))},
        parameters=parameters,
        kernels=_first_kernels(net, parameters, timeout),
    )


def _first_kernels(net: ls.Model, parameters: Mapping[str, ls.Stats], timeout: float | None) -> ls.Grid | None:
    for key, each in parameters.items():
        if len(each.shape) == 4 and key.endswith("weight"):
            grid: ls.Grid = net.parameters(ls.grids(_literal(key)), timeout=timeout)[key]
            return grid
    return None


def _evenly(items: Sequence[T]) -> list[T]:
    return [items[place] for place in evenly(len(items), _MOST_PICTURES)]


def _literal(name: str) -> str:
    """A selector that takes no character of this name for a wildcard, an exclusion or a test."""
    return re.sub(r"[*!=]", lambda match: f"%{ord(match[0]):02X}", name)


def _selector(call: str) -> str:
    """The item that selects this one call."""
    return _literal(call) if "#" in call else f"{_literal(call)}#0"


def _facts(info: ls.ModelInfo) -> dict[str, str]:
    facts = {
        "Model": info.spec,
        "Weights": info.weights,
        "Parameters": " ".join(filter(None, (f"{info.params:,}", info.dtype, f"on {info.device}"))),
        "Recipe": info.recipe,
    }
    return {key: value for key, value in facts.items() if value}
