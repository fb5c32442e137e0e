"""Look inside a PyTorch model from afar. This package needs no torch."""

from layerscope._client import Model, Scope, Weights, connect
from layerscope._diff import Change, Diff
from layerscope._inputs import audio, image, text
from layerscope._inspection import Inspection
from layerscope._listings import CheckpointInfo, Layer, ModelInfo, ServerInfo
from layerscope._prediction import Class, Prediction
from layerscope._probes import Probe, grids, prediction, stats, tensors
from layerscope._seam import embedded
from layerscope._summary import Row, Summary
from layerscope.errors import (
    Error,
    InvalidInput,
    LimitExceeded,
    ModelError,
    NotFound,
    Timeout,
    Unauthenticated,
    Unavailable,
)
from layerscope.results import Origin, Result, Results
from layerscope.views.grid import Grid
from layerscope.views.stats import Stats

__all__ = [
    "Change",
    "CheckpointInfo",
    "Class",
    "Diff",
    "Error",
    "Grid",
    "Inspection",
    "InvalidInput",
    "Layer",
    "LimitExceeded",
    "Model",
    "ModelError",
    "ModelInfo",
    "NotFound",
    "Origin",
    "Prediction",
    "Probe",
    "Result",
    "Results",
    "Row",
    "Scope",
    "ServerInfo",
    "Stats",
    "Summary",
    "Timeout",
    "Unauthenticated",
    "Unavailable",
    "Weights",
    "audio",
    "connect",
    "embedded",
    "grids",
    "image",
    "prediction",
    "stats",
    "tensors",
    "text",
]
