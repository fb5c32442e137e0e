from ._asyncio import AsyncModel, AsyncScope, AsyncStream, AsyncWeights, aconnect
from ._attention import Attention
from ._client import Model, Scope, Weights
from ._compare import Comparison, Difference
from ._connect import connect
from ._diff import Change, Diff
from ._explain import Explained, Explanation
from ._find_nan import NanReport
from ._inputs import audio, image, text
from ._inspection import Inspection
from ._listings import CheckpointInfo, Layer, ModelInfo, ServerInfo
from ._prediction import Class, Prediction
from ._probes import Probe, grids, prediction, stats, tensors
from ._seam import attach, embedded
from ._steering import Edit, add, channel, patch, scale, zero
from ._summary import Row, Summary
from ._watch import Step, Steps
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
from .results import Origin, Result, Results
from .runs import Run, open_run
from .views.grid import Grid
from .views.stats import Stats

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
