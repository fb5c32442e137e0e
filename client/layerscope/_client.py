"""The synchronous client: a thin shell that sends what `_requests` builds and returns what `_assembler` makes."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any, Self, Unpack

from numpy.typing import NDArray

from layerscope import _probes, _requests
from layerscope._channel import Channel
from layerscope._diff import Diff, decode_diff
from layerscope._inspection import Inspection
from layerscope._listings import CheckpointInfo, Layer, ModelInfo, ServerInfo, decode_listing
from layerscope._prediction import Prediction
from layerscope._probes import Probe
from layerscope._summary import Summary
from layerscope.errors import InvalidInput, NotFound
from layerscope.options import GridOptions, Reduction, Selector, StatsOptions
from layerscope.results import Results
from layerscope.v1 import service_pb2 as pb
from layerscope.views.grid import Grid
from layerscope.views.stats import Stats


def connect(address: str | None = None) -> "Scope":
    """A connection to the server at `HOST:PORT` or `unix:PATH`; by default, the one in LAYERSCOPE_SERVER."""
    address = (address or os.environ.get("LAYERSCOPE_SERVER", "")).strip()
    if not address:
        raise InvalidInput("no server was named; pass its address, set LAYERSCOPE_SERVER, or use ls.embedded")
    return Scope(Channel(address))


class Scope:
    """A connection to one server. Threads may share it."""

    def __init__(self, channel: Channel, on_close: Callable[[], None] | None = None) -> None:
        self._channel = channel
        self._on_close = on_close

    @property
    def address(self) -> str:
        return self._channel.address

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Scope {self.address}>"

    def close(self) -> None:
        self._channel.close()
        if self._on_close:
            self._on_close()

    def info(self, *, timeout: float | None = None) -> ServerInfo:
        reply = self._channel.unary("GetServerInfo", pb.GetServerInfoRequest(), pb.GetServerInfoResponse, timeout)
        return decode_listing(ServerInfo, reply)

    def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        reply = self._channel.unary("ListModels", pb.ListModelsRequest(), pb.ListModelsResponse, timeout)
        return [decode_listing(ModelInfo, each) for each in reply.models]

    def model(self, name: str, *, timeout: float | None = None) -> "Model":
        models = {info.name: info for info in self.models(timeout=timeout)}
        if name not in models:
            raise NotFound.among("model", name, models)
        return Model(self._channel, models[name])

    def checkpoints(self, *, timeout: float | None = None) -> list[CheckpointInfo]:
        """The checkpoints under the folders that the server's operator named."""
        reply = self._channel.unary("ListCheckpoints", pb.ListCheckpointsRequest(), pb.ListCheckpointsResponse, timeout)
        return [decode_listing(CheckpointInfo, each) for each in reply.checkpoints]

    def checkpoint(self, path: str | os.PathLike[str]) -> "Weights":
        """A checkpoint on the server: one that `checkpoints` lists or, if it is embedded, any file of yours."""
        return Weights(self._channel, pb.Weights(checkpoint=os.fspath(path)))

    def render(self, array: Any, *, timeout: float | None = None, **options: Unpack[GridOptions]) -> Grid:
        """Draws an array from any framework. `layout=` says what its axes are."""
        outgoing = _requests.array(array, [_probes.grids(**options)])
        grids: Results[Grid] = Inspection(self._channel.inspect(outgoing, timeout)).collect()
        return next(iter(grids.values()))


class Weights:
    """A state dict on the server: a checkpoint's, or a model's."""

    def __init__(self, channel: Channel, weights: pb.Weights) -> None:
        self._channel = channel
        self._weights = weights

    def __repr__(self) -> str:
        return f"<Checkpoint {self._weights.checkpoint!r}>"

    def parameters(self, probe: Probe | None = None, *, timeout: float | None = None) -> Results[Any]:
        """The results of `probe` by state-dict key. By default, the statistics of each entry."""
        return self.inspect_parameters(probe or _probes.stats(), timeout=timeout).collect()

    def inspect_parameters(self, *probes: Probe, timeout: float | None = None) -> Inspection:
        """Any number of probes over the state dict, each result as it arrives."""
        return Inspection(self._channel.inspect(_requests.parameters(self._weights, probes), timeout))

    def diff(self, other: "Weights", layers: Selector = None, *, timeout: float | None = None) -> Diff:
        """How each entry changed from these weights to `other`, a model or checkpoint of the same server."""
        if not isinstance(other, Weights) or other._channel.address != self._channel.address:
            raise InvalidInput("diff compares weights on one server; pass its scope.model(...) or .checkpoint(...)")
        request = pb.DiffParametersRequest(
            before=self._weights, after=other._weights, layers=_probes.selector_items(layers)
        )
        return decode_diff(self._channel.stream("DiffParameters", request, timeout))


class Model(Weights):
    """A model that is resident on the server.

    An input `x` is an image (a path, bytes, a PIL image or `ls.image`) or a list of them, `ls.text`, `ls.audio`, or an
    array. A tuple gives positional arguments, and a dict keywords. `stop_after` ends the pass at that layer.
    """

    def __init__(self, channel: Channel, info: ModelInfo) -> None:
        super().__init__(channel, pb.Weights(model=info.name))
        self.name = info.name
        self.info = info

    def __repr__(self) -> str:
        return f"<Model {self.name!r} on {self.info.device}: {self.info.weights}>"

    def layers(self, layers: Selector = None, *, timeout: float | None = None) -> list[Layer]:
        """Every module, or those that `layers` selects, without running the model."""
        request = pb.ListLayersRequest(model=self.name, layers=_probes.selector_items(layers))
        reply = self._channel.unary("ListLayers", request, pb.ListLayersResponse, timeout)
        return [decode_listing(Layer, each) for each in reply.layers]

    def summary(
        self, x: Any = None, *, depth: int | None = None, timed: bool = False, timeout: float | None = None
    ) -> Summary:
        """A table of the modules that run on `x`, or on a blank input. `timed` adds the time that each takes."""
        probe = _probes.make_probe("summary", options={"timed": timed})
        summary: Summary = self.inspect(x, probe, timeout=timeout).collect()["summary"]
        return summary.to_depth(depth)

    def predict(self, x: Any, *, timeout: float | None = None) -> Prediction:
        """The model's output and, for a classifier, its labelled probabilities."""
        outputs, classes = self.inspect(x, _probes.tensors("@output"), _probes.prediction(), timeout=timeout).by_probe(
            2
        )
        prediction: Prediction = next(iter(classes.values()), Prediction(origin=outputs.origin))
        return dataclasses.replace(prediction, outputs=outputs)

    def inspect(
        self, x: Any, *probes: Probe, stop_after: str | None = None, timeout: float | None = None
    ) -> Inspection:
        """One pass with any number of probes. Each result arrives while later layers still run."""
        return Inspection(self._channel.inspect(_requests.forward(self.name, x, probes, stop_after), timeout))

    def activations(
        self,
        x: Any,
        layers: Selector = None,
        *,
        stop_after: str | None = None,
        timeout: float | None = None,
        **options: Unpack[Reduction],
    ) -> Results[NDArray[Any]]:
        return self.inspect(x, _probes.tensors(layers, **options), stop_after=stop_after, timeout=timeout).collect()

    def grids(
        self,
        x: Any,
        layers: Selector = None,
        *,
        stop_after: str | None = None,
        timeout: float | None = None,
        **options: Unpack[GridOptions],
    ) -> Results[Grid]:
        return self.inspect(x, _probes.grids(layers, **options), stop_after=stop_after, timeout=timeout).collect()

    def stats(
        self,
        x: Any,
        layers: Selector = None,
        *,
        stop_after: str | None = None,
        timeout: float | None = None,
        **options: Unpack[StatsOptions],
    ) -> Results[Stats]:
        return self.inspect(x, _probes.stats(layers, **options), stop_after=stop_after, timeout=timeout).collect()
