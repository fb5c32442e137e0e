from ._asyncio import AsyncModel, AsyncScope, AsyncStream, AsyncWeights, aconnect
from ._client import Model, Scope, Weights
from ._connect import connect
from ._inputs import audio, image, text
from ._inspection import Inspection
from ._listings import CheckpointInfo, Layer, ModelInfo, ServerInfo
from ._prediction import Class, Prediction
from ._probes import Probe, grids, prediction, stats, tensors
from ._seam import attach, embedded
from ._summary import Row, Summary
from .errors import (
    Error,
    InvalidInput,
    LimitExceeded,
    ModelError,
    NotFound,
    Timeout,
    Unauthenticated,
    Unavailable,
)
from .evaluation import Batch, Batches, remote, top
from .limits import Limits
from .live.watch import Step, Steps
from .results import Origin, Result, Results
from .runs import Run, open_run
from .views.grid import Grid
from .views.stats import Stats
from .why.attention import Attention
from .why.compare import Comparison, Difference
from .why.diff import Change, Diff
from .why.explain import Explained, Explanation
from .why.find_nan import NanReport
from .why.steering import Edit, add, channel, patch, scale, zero

__all__ = [
    "AsyncModel",
    "AsyncScope",
    "AsyncStream",
    "AsyncWeights",
    "Attention",
    "Batch",
    "Batches",
    "Change",
    "CheckpointInfo",
    "Class",
    "Comparison",
    "Diff",
    "Difference",
    "Edit",
    "Error",
    "Explained",
    "Explanation",
    "Grid",
    "Inspection",
    "InvalidInput",
    "Layer",
    "LimitExceeded",
    "Limits",
    "Model",
    "ModelError",
    "ModelInfo",
    "NanReport",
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
    "aconnect",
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
