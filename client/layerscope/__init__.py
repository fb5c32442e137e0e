"""Look inside a PyTorch model from afar. This package needs no torch."""

from layerscope._client import Model, Scope, Weights
from layerscope._connect import connect
from layerscope._diff import Change, Diff
from layerscope._inputs import audio, image, text
from layerscope._inspection import Inspection
from layerscope._listings import CheckpointInfo, Layer, ModelInfo, ServerInfo
from layerscope._prediction import Class, Prediction
from layerscope._probes import Probe, grids, prediction, stats, tensors
from layerscope._seam import attach, embedded
from layerscope._steering import Edit, add, channel, patch, scale, zero
from layerscope._summary import Row, Summary
from layerscope._watch import Step, Steps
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
from layerscope.evaluation import Batch, Batches, remote, top
from layerscope.limits import Limits
from layerscope.results import Origin, Result, Results
from layerscope.runs import Run, open_run
from layerscope.views.grid import Grid
from layerscope.views.stats import Stats

__all__ = [
    "Batch",
    "Batches",
    "Change",
    "CheckpointInfo",
    "Class",
    "Diff",
    "Edit",
    "Error",
    "Grid",
    "Inspection",
    "InvalidInput",
    "Layer",
    "LimitExceeded",
    "Limits",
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
    "Run",
    "Scope",
    "ServerInfo",
    "Stats",
    "Step",
    "Steps",
    "Summary",
    "Timeout",
    "Unauthenticated",
    "Unavailable",
    "Weights",
    "add",
    "attach",
    "audio",
    "channel",
    "connect",
    "embedded",
    "grids",
    "image",
    "open_run",
    "patch",
    "prediction",
    "remote",
    "scale",
    "stats",
    "tensors",
    "text",
    "top",
    "zero",
]
