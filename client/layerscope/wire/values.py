"""Statistics and pictures, between their dataclasses and their messages."""

from typing import Any

import numpy as np

from layerscope.v1 import result_pb2
from layerscope.views.grid import Grid
from layerscope.views.stats import Stats
from layerscope.views.subject import Patches
from layerscope.wire.dtypes import dtype_name, tensor_type

_STATS_NUMBERS = ("count", "nan", "inf", "zeros", "min", "max", "mean", "std")
_GRID_SCALARS = ("format", "style", "width", "height", "tile_width", "tile_height", "columns", "title")
_GRID_ARRAYS = {
    "x": int,
    "y": int,
    "samples": int,
    "channels": int,
    "low": float,
    "high": float,
    "dead": bool,
    "heights": int,
}


def encode_stats(stats: Stats) -> result_pb2.Stats:
    return result_pb2.Stats(
        type=tensor_type(stats.dtype, stats.shape),
        counts=stats.counts.tolist(),
        edges=stats.edges.tolist(),
        channels=stats.channels,
        dead=stats.dead,
        **{key: getattr(stats, key) for key in _STATS_NUMBERS},
    )


def decode_stats(message: result_pb2.Stats, name: str, untrained: bool) -> Stats:
    counted = message.HasField("dead")
    return Stats(
        name=name,
        dtype=dtype_name(message.type.dtype),
        shape=tuple(message.type.shape),
        counts=np.fromiter(message.counts, np.int64),
        edges=np.fromiter(message.edges, np.float64),
        channels=message.channels if counted else None,
        dead=message.dead if counted else None,
        untrained=untrained,
        **{key: getattr(message, key) for key in _STATS_NUMBERS},
    )


def encode_grid(grid: Grid) -> result_pb2.Grid:
    """All but the picture itself, which travels as the payload."""
    return result_pb2.Grid(
        notes=grid.notes,
        patches=result_pb2.Grid.Patches(**grid.patches._asdict()) if grid.patches else None,
        **{key: getattr(grid, key) for key in _GRID_SCALARS},
        **{key: getattr(grid, key).tolist() for key in _GRID_ARRAYS},
    )


def decode_grid(message: result_pb2.Grid, data: bytes) -> Grid:
    arrays: dict[str, Any] = {key: np.array(getattr(message, key), dtype) for key, dtype in _GRID_ARRAYS.items()}
    patches = message.patches
    return Grid(
        data=data,
        notes=tuple(message.notes),
        patches=Patches(patches.prefix, patches.rows, patches.columns) if message.HasField("patches") else None,
        **{key: getattr(message, key) for key in _GRID_SCALARS},
        **arrays,
    )
