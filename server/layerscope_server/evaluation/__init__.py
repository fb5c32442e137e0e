"""A model over a whole data set, batch after batch on one stream."""

from collections.abc import Iterator

from layerscope.v1 import evaluate_pb2
from layerscope_server.catalogue import Catalogue
from layerscope_server.delivery import Outbox


def evaluate(catalogue: Catalogue, requests: Iterator[evaluate_pb2.EvaluateRequest], outbox: Outbox) -> None:
    raise NotImplementedError
