"""A model over a whole data set, batch after batch on one stream."""

from layerscope_server.evaluation.stream import evaluate

__all__ = ["evaluate"]
