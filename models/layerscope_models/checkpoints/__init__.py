"""Reads checkpoints without running any code from them, one tensor at a time."""

from layerscope_models.checkpoints.checkpoint import Checkpoint, open_checkpoint
from layerscope_models.checkpoints.folders import find_checkpoints
from layerscope_models.checkpoints.loading import load_weights

__all__ = ["Checkpoint", "find_checkpoints", "load_weights", "open_checkpoint"]
