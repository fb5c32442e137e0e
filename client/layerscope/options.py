"""Every probe option, declared once. The wire codec, the command line and the views all read these."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict

Selector = str | Sequence[str] | None
Indices = Sequence[int] | slice
Style = Literal[
    "default", "make_grid", "square", "standardized", "overlay", "pca", "histogram", "overview", "histograms", "profile"
]
STATISTICAL_STYLES = ("histogram", "histograms", "profile")
"""These draw the statistics of the whole batch. The others draw the values of its first sample, or of `samples`."""


class Region(TypedDict, total=False):
    """Part of a tensor."""

    layout: Annotated[str, "A letter for each axis, such as NHWC, in place of the layout that the server works out."]
    samples: Annotated[Indices, "Only these samples of the batch."]
    channels: Annotated[Indices, "Only these channels."]
    tokens: Annotated[Indices, "Only these tokens."]


class Reduction(Region, total=False):
    """Steps that run on the tensor's device, in this order."""

    size: Annotated[int, "Average-pool each space axis to at most this length."]
    pool: Annotated[Literal["mean", "max", "cls", "last_token"], "Remove the space and token axes, ignoring padding."]
    dtype: Annotated[str, "Cast floats to this dtype, such as bfloat16."]


class StatsOptions(Reduction, total=False):
    bins: Annotated[int, "Histogram bins. Default 50."]
    dead: Annotated[bool, "Also count dead channels."]


class GridOptions(Reduction, total=False):
    style: Annotated[Style, "What to draw."]
    sort: Annotated[Literal["index", "energy", "max", "std"], "The order of the tiles."]
    scale: Annotated[
        Literal["layer", "channel"] | tuple[float, float], "One colour scale a layer, one a channel, or a fixed range."
    ]
    cmap: Annotated[str, "The colour map."]
    columns: Annotated[int, "Tiles in a row."]
    width: Annotated[int, "The width to aim for, in pixels. Default 1000."]
    format: Annotated[Literal["png", "jpeg", "webp"], "The file format. Default png."]
