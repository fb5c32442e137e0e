"""Finds the value that lies under a point of a tile."""

import numpy as np

import layerscope as ls
from layerscope.ui.fields import Fields
from layerscope.ui.replies import Json, numbers


def cell(results: ls.Results[np.ndarray], name: str, fields: Fields) -> Json:
    """The index and value at pixel `x`, `y` of a tile, or nothing where the tile is no plain map, column or cell."""
    array, layout = results[name], results.layouts[name]
    x, y, width, height = (fields.one(key, int) for key in ("x", "y", "tileWidth", "tileHeight"))
    if x >= width or y >= height or len(set(layout)) < len(layout):
        return {}
    size = dict(zip(layout, array.shape, strict=True))
    at = {"N": fields.one("sample", int), "C": fields.one("channel", int)}
    axes, token = set(layout) - {"N"}, None
    if axes == set("CHW") and min(size["H"], size["W"]) > 1:
        at |= {"H": y * size["H"] // height, "W": x * size["W"] // width}
    elif axes == set("CT") and (patches := fields.maybe("patches", dict)):
        rows, columns = (Fields(patches).one(key, int) for key in ("rows", "columns"))
        at["T"] = size["T"] - rows * columns + y * rows // height * columns + x * columns // width
    elif axes == set("CT") and results.tokens and results.mask is not None and at["N"] < len(results.mask):
        # Padding is not drawn.
        real = np.flatnonzero(results.mask[at["N"]])
        if size["T"] != results.mask.shape[1] or not len(real):
            return {}
        at["T"] = int(real[y * len(real) // height])
        token = results.tokens[at["N"]][at["T"]]
    index = [at.get(letter, 0 if size[letter] == 1 else -1) for letter in layout]
    if "C" not in layout or not all(0 <= each < length for each, length in zip(index, array.shape, strict=True)):
        return {}
    return {"index": index, "value": numbers(np.asarray(array[tuple(index)]))[0], "token": token}
