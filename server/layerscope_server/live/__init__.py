"""Watching a model while its own script trains it."""

from typing import Any

from layerscope.v1 import watch_pb2
from layerscope_server.catalogue import Catalogue
from layerscope_server.delivery import Outbox


def watch(catalogue: Catalogue, request: watch_pb2.WatchRequest, outbox: Outbox) -> None:
    raise NotImplementedError


class Attached:
    """`serve` starts the server, and gives what has its `address` and `stop(grace)`."""

    def __init__(self, module: Any, resident: Any, serve: Any) -> None:
        raise NotImplementedError
