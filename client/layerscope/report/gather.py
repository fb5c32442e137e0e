"""The contents of a report, from a live model."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

import layerscope as ls
from layerscope.options import Selector
from layerscope.report.contents import Report
from layerscope.report.findings import passes_through

T = TypeVar("T")

MOST_PICTURES = 200
_BINS = 100  # Fine enough to count the saturated values at either end.


def build_report(
    net: ls.Model, x: Any, layers: Selector = None, *, names: Sequence[str] = (), timeout: float | None = None
) -> Report:
    """Runs `net` on `x`. `layers` chooses which to draw: every leaf is measured. `names` labels the samples."""
    summary = net.summary(x, timeout=timeout)
    items = [layers] if isinstance(layers, str) else list(layers or ())
    leaves = [row for row in summary.tree if row.leaf and row.outputs and not passes_through(row.type)]
    drawn = items
    if all(item.startswith("!") for item in items):
        drawn = [*(_selector(row.name) for row in _evenly(leaves)), *items] if leaves else ["@output"]
    width = 1000 if items == drawn or len(leaves) <= 40 else 720
    probes = (
        ls.stats(["@input", *["@leaves"] * bool(leaves), "@output", *items], bins=_BINS, dead=True),
        ls.grids("@input", width=640),
        ls.grids(drawn, width=width),
        ls.grids(["@input", *drawn], style="overview", width=1100),
        ls.prediction(),
    )
    stats, inputs, pictures, overview, classes = net.inspect(x, *probes, timeout=timeout).by_probe(len(probes))
    parameters = dict(net.parameters(ls.stats(), timeout=timeout))
    kernels = [key for key, each in parameters.items() if len(each.shape) == 4 and key.endswith("weight")][:1]
    types = {row.name: row.type for row in summary.tree}
    masks = () if stats.mask is None else stats.mask
    return Report(
        origin=stats.origin,
        facts=_facts(net.info),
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
        kernels=net.parameters(ls.grids(kernels), timeout=timeout)[kernels[0]] if kernels else None,
    )


def _evenly(items: Sequence[T]) -> list[T]:
    places = np.linspace(0, len(items) - 1, min(len(items), MOST_PICTURES)).round().astype(int)
    return [items[place] for place in places]


def _selector(call: str) -> str:
    """The item that selects this one call, whatever characters its name has."""
    literal = re.sub(r"[*!=]", lambda match: f"%{ord(match[0]):02X}", call)
    return literal if "#" in call or call.startswith("@") else f"{literal}#0"


def _facts(info: ls.ModelInfo) -> dict[str, str]:
    facts = {
        "Model": info.spec,
        "Weights": info.weights,
        "Parameters": " ".join(filter(None, (f"{info.params:,}", info.dtype, f"on {info.device}"))),
        "Recipe": info.recipe,
    }
    return {key: value for key, value in facts.items() if value}
