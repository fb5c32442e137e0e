"""The Open Inference Protocol's methods, but for liveness and readiness, which are `health`'s."""

from functools import partial
from typing import Any

from layerscope.errors import NotFound
from layerscope.version import VERSION
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.open_inference.infer import infer
from layerscope_server.open_inference.messages import message
from layerscope_server.open_inference.metadata import model_metadata
from layerscope_server.rpc.servicer import Context, Servicer, cancellation

_VERSIONS = ("", "1")


def _check_version(given: str) -> None:
    if given not in _VERSIONS:
        raise NotFound(f"there is no version {given!r} of any model; ask for 1, or for none")


class OpenInference:
    def __init__(self, catalogue: Catalogue, servicer: Servicer) -> None:
        self._catalogue = catalogue
        self._inspect = servicer.inspect

    def ServerMetadata(self, request: Any, context: Context) -> Any:
        return message("ServerMetadataResponse", name="layerscope", version=VERSION)

    def ModelReady(self, request: Any, context: Context) -> Any:
        # A call loads an unloaded model, and a client that waited for it to be ready would wait for ever.
        ready = {each.name for each in self._catalogue.models() if each.state in ("ready", "unloaded")}
        return message("ModelReadyResponse", ready=request.name in ready and request.version in _VERSIONS)

    def ModelMetadata(self, request: Any, context: Context) -> Any:
        _check_version(request.version)
        inspect = partial(self._inspect, context=context)
        return model_metadata(self._catalogue, request.name, inspect, cancellation(context))

    def ModelInfer(self, request: Any, context: Context) -> bytes:
        _check_version(request.model_version)
        return infer(request, partial(self._inspect, context=context), self._catalogue.limits)
