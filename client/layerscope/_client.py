"""The synchronous client: a thin shell that sends what `_requests` builds and returns what `_assembler` makes."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self, Unpack

from numpy.typing import NDArray

from layerscope import _probes, _requests, evaluation
from layerscope._channel import Channel
from layerscope._inspection import Inspection
from layerscope._listings import CheckpointInfo, Layer, ModelInfo, ServerInfo, decode_listing
from layerscope._prediction import Prediction
from layerscope._probes import Probe
from layerscope._summary import Summary
from layerscope.errors import InvalidInput, NotFound
from layerscope.evaluation import Batches, RunOptions, StreamOptions
from layerscope.live.watch import Steps, WatchOptions, watch
from layerscope.options import GridOptions, Reduction, Selector, StatsOptions
from layerscope.results import Results
from layerscope.runs import Run
from layerscope.v1 import service_pb2 as pb
from layerscope.views.files import StrPath, path_text
from layerscope.views.grid import Grid
from layerscope.views.stats import Stats
from layerscope.views.text import printable
from layerscope.why.attention import Attention, AttentionOptions, attention
from layerscope.why.compare import CompareOptions, Comparison, compare
from layerscope.why.diff import Diff, decode_diff
from layerscope.why.explain import ExplainOptions, Explanation, explain
from layerscope.why.find_nan import FindNanOptions, NanReport, find_nan
from layerscope.why.steering import Edit, Steering


class CallOptions(Steering, total=False):
    timeout: float | None


class _ForTensors(Reduction, CallOptions): ...


class _ForGrids(GridOptions, CallOptions): ...


class _ForStats(StatsOptions, CallOptions): ...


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
        """Cancels the calls in progress, and stops an embedded server."""
        self._channel.close()
        if self._on_close:
            self._on_close()

    def info(self, *, timeout: float | None = None) -> ServerInfo:
        """What the server runs on."""
        reply = self._channel.unary("GetServerInfo", pb.GetServerInfoRequest(), pb.GetServerInfoResponse, timeout)
        return decode_listing(ServerInfo, reply)

    def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        """Every model that the server offers, loaded or not."""
        reply = self._channel.unary("ListModels", pb.ListModelsRequest(), pb.ListModelsResponse, timeout)
        return [decode_listing(ModelInfo, each) for each in reply.models]

    def model(self, name: str, *, timeout: float | None = None) -> "Model":
        """The model of that name. Raises `NotFound`, with the nearest names, if there is none."""
        models = {info.name: info for info in self.models(timeout=timeout)}
        if name not in models:
            raise NotFound.among("model", name, models)
        return Model(self._channel, models[name])

    def checkpoints(self, *, timeout: float | None = None) -> list[CheckpointInfo]:
        """The checkpoints under the folders that the server's operator named."""
        reply = self._channel.unary("ListCheckpoints", pb.ListCheckpointsRequest(), pb.ListCheckpointsResponse, timeout)
        return [decode_listing(CheckpointInfo, each) for each in reply.checkpoints]

    def checkpoint(self, path: StrPath) -> "Weights":
        """A checkpoint on the server: one that `checkpoints` lists or, if it is embedded, any file of yours."""
        return Weights(self._channel, pb.Weights(checkpoint=path_text(path)))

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
    array. A tuple gives positional arguments, and a dict keywords. `options` are the probe's own, and the call's.
    """

    def __init__(self, channel: Channel, info: ModelInfo) -> None:
        super().__init__(channel, pb.Weights(model=info.name))
        self.name = info.name
        self.info = info

    def __repr__(self) -> str:
        where = f"on {self.info.device}: {self.info.weights}" if self.info.device else self.info.state
        return f"<Model {self.name!r} {printable(where)}>"

    def load(self, *, timeout: float | None = None) -> ModelInfo:
        """Brings the model into memory now, as its first use would."""
        return self._manage(pb.ACTION_LOAD, timeout)

    def unload(self, *, timeout: float | None = None) -> ModelInfo:
        """Frees its memory, once the calls in flight have ended."""
        return self._manage(pb.ACTION_UNLOAD, timeout)

    def reload(self, *, timeout: float | None = None) -> ModelInfo:
        """Reads its weights again. Calls in flight finish on the old ones, which stay if this fails."""
        return self._manage(pb.ACTION_RELOAD, timeout)

    def _manage(self, action: pb.Action.ValueType, timeout: float | None) -> ModelInfo:
        request = pb.ManageModelRequest(model=self.name, action=action)
        reply = self._channel.unary("ManageModel", request, pb.ManageModelResponse, timeout)
        self.info = decode_listing(ModelInfo, reply.model)
        return self.info

    def layers(
        self, layers: Selector = None, *, ops: bool = False, x: Any = None, timeout: float | None = None
    ) -> list[Layer]:
        """Every module, or those that `layers` selects.

        With `ops`, each is followed by its functional operations, which takes a pass on `x` or on a blank input.
        """
        request = pb.ListLayersRequest(model=self.name, layers=_probes.selector_items(layers))
        reply = self._channel.unary("ListLayers", request, pb.ListLayersResponse, timeout)
        modules = [decode_listing(Layer, each) for each in reply.layers]
        if not ops:
            return modules
        inside: dict[str, list[Layer]] = {}
        for row in self.summary(x, ops=True, timeout=timeout).tree:
            if row.operation:
                inside.setdefault(row.name.partition(":")[0], []).append(Layer(row.name, row.type, row.depth, 0))
        listed = [layer for module in modules for layer in (module, *inside.get(module.name, ()))]
        return listed + (inside.get("", []) if layers is None else [])

    def summary(
        self,
        x: Any = None,
        *,
        depth: int | None = None,
        timed: bool = False,
        ops: bool = False,
        timeout: float | None = None,
    ) -> Summary:
        """A table of the modules that run on `x`, or on a blank input. `timed` adds times, and `ops` operations."""
        probe = _probes.make_probe("summary", options={"timed": timed, "ops": ops})
        summary: Summary = self.inspect(x, probe, timeout=timeout).collect()["summary"]
        return summary.to_depth(depth)

    def predict(self, x: Any, *, edits: Sequence[Edit] | None = None, timeout: float | None = None) -> Prediction:
        """The model's output and, for a classifier, its labelled probabilities."""
        outputs, classes = self.inspect(
            x, _probes.tensors("@output"), _probes.prediction(), edits=edits, timeout=timeout
        ).by_probe(2)
        prediction: Prediction = next(iter(classes.values()), Prediction(origin=outputs.origin))
        return dataclasses.replace(prediction, outputs=outputs)

    def inspect(self, x: Any, *probes: Probe, **options: Unpack[CallOptions]) -> Inspection:
        """One pass with any number of probes. Each result arrives while later layers still run."""
        if unknown := options.keys() - CallOptions.__optional_keys__:
            raise InvalidInput(str(NotFound.among("option of the call", min(unknown), CallOptions.__optional_keys__)))
        timeout = options.pop("timeout", None)
        return Inspection(self._channel.inspect(_requests.forward(self.name, x, probes, options), timeout))

    def activations(self, x: Any, layers: Selector = None, **options: Unpack[_ForTensors]) -> Results[NDArray[Any]]:
        """The selected tensors of one pass, bit for bit. By default, the output of every leaf."""
        return self._collect("tensors", x, layers, options)

    def grids(self, x: Any, layers: Selector = None, **options: Unpack[_ForGrids]) -> Results[Grid]:
        """A picture of each selected tensor of one pass."""
        return self._collect("grids", x, layers, options)

    def stats(self, x: Any, layers: Selector = None, **options: Unpack[_ForStats]) -> Results[Stats]:
        """The statistics of each selected tensor of one pass."""
        return self._collect("stats", x, layers, options)

    def _collect(self, view: str, x: Any, layers: Selector, options: Any) -> Results[Any]:
        call = {key: options.pop(key) for key in options.keys() & CallOptions.__optional_keys__}
        return self.inspect(x, _probes.make_probe(view, layers, options), **call).collect()

    def explain(self, x: Any, method: str = "gradcam", **options: Unpack[ExplainOptions]) -> Explanation:
        """Which parts of the input a target rests on, by gradcam, saliency or integrated_gradients."""
        return explain(self._channel, self.name, x, method, options)

    def attention(self, x: Any, layers: Selector = None, **options: Unpack[AttentionOptions]) -> Attention:
        """The attention weights of each layer and head, also where a fused kernel never forms them."""
        return attention(self._channel, self.name, x, layers, options)

    def find_nan(self, x: Any = None, **options: Unpack[FindNanOptions]) -> NanReport:
        """The first operation that makes a NaN or Inf: on `x` or, for an attached model, as it trains."""
        return find_nan(self._channel, self.name, x, options)

    def compare(self, x: Any, other: Any = None, **options: Unpack[CompareOptions]) -> Comparison:
        """Layer by layer: `x` against the input `other`, or this model against `other_model=`."""
        return compare(self._channel, self.name, x, other, options)

    def evaluate(self, data: Any, *probes: Probe, out: StrPath, **options: Unpack[RunOptions]) -> Run:
        """Runs the probes over a whole data set and stores the results in the folder `out`. It resumes by itself."""
        return evaluation.evaluate(self._channel, self.name, data, probes, out, options)

    def stream(self, data: Any, *probes: Probe, **options: Unpack[StreamOptions]) -> Batches:
        """As `evaluate`, with each `Batch` handed over and nothing stored."""
        return evaluation.stream(self._channel, self.name, data, probes, options)

    def watch(self, *probes: Probe, **options: Unpack[WatchOptions]) -> Steps:
        """Each `Step` of a model that `ls.attach` serves from its training script."""
        return watch(self._channel, self.name, probes, options)
