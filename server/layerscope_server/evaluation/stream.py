"""One evaluation: its opening, then a pass for each batch while the next one is read."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch

from layerscope.errors import InvalidInput
from layerscope.v1 import evaluate_pb2, part_pb2
from layerscope.v1.evaluate_pb2 import BatchMark
from layerscope_models.prediction import classify
from layerscope_server.capture.passes import Pass
from layerscope_server.capture.resident import Resident
from layerscope_server.delivery.inbox import Inbox
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.evaluation.dataset import Dataset
from layerscope_server.evaluation.fingerprint import preprocessing_fingerprint, weights_fingerprint
from layerscope_server.evaluation.reading import Reader, Ready
from layerscope_server.evaluation.thumbnails import send_thumbnails
from layerscope_server.hosting.catalogue import Catalogue, describe
from layerscope_server.inputs.batch import Batch, prompt_parts
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.layout.axes import Layout
from layerscope_server.layout.survey import survey, traits
from layerscope_server.named import Named, Probe
from layerscope_server.probes.base import Order
from layerscope_server.probes.mergeable import JoinedTensorsProbe
from layerscope_server.probes.orders import make_probe, read_orders
from layerscope_server.probes.prediction import send_prediction
from layerscope_server.probes.tensors import TensorsProbe
from layerscope_server.probes.top import TopProbe
from layerscope_server.probes.totals import TotalsProbe
from layerscope_server.sources.forward import ForwardSource
from layerscope_server.steering.plan import read_plan

_MERGEABLE: dict[str, Callable[[Order, int], Probe]] = {
    "tensors": JoinedTensorsProbe,
    "stats": TotalsProbe,
    "top": TopProbe,
}
_NAMES_A_MESSAGE = 500
_BEST_CLASSES = 5


def evaluate(catalogue: Catalogue, requests: Inbox[evaluate_pb2.EvaluateRequest], outbox: Outbox) -> None:
    first = next(requests, None)
    if first is None or not first.HasField("evaluation"):
        raise InvalidInput("the stream did not begin with its evaluation; send that first")
    plan = first.evaluation
    with catalogue.residency.use(plan.model, outbox.check) as resident:
        resident.require_passes()
        orders = read_orders(plan.probes, outbox, catalogue.limits, resident.loaded.untrained)
        own = Order(len(orders), "tensors", (), {}, outbox, catalogue.limits, resident.loaded.untrained)
        runner = _Runner(resident, plan, orders, own)
        dataset = Dataset(catalogue.datasets, plan.dataset) if plan.dataset else None
        _open(resident, dataset, outbox, live=catalogue.residency.slot(plan.model).config is None)
        reader = Reader(resident, requests, dataset, catalogue.limits, outbox.check)
        ahead = ThreadPoolExecutor(1, "layerscope-read")
        try:
            coming = ahead.submit(reader.next)
            while (ready := coming.result()) is not None:
                coming = ahead.submit(reader.next)
                with requests.answering():
                    runner.answer(ready)
        finally:
            # The reader may be waiting for the client, which ends only when this call does.
            ahead.shutdown(wait=False)


def _mark(outbox: Outbox, **kind: Any) -> None:
    outbox.put_parts(part_pb2.Part(batch=BatchMark(**kind)))


def _open(resident: Resident, dataset: Dataset | None, outbox: Outbox, *, live: bool) -> None:
    outbox.put_parts(part_pb2.Part(start=describe(resident)))
    files, digest = dataset.listing(outbox.check) if dataset else ([], "")
    lists: dict[str, Sequence[Any]] = {"labels": resident.loaded.labels or (), "files": files}
    for field, names in lists.items():
        for start in range(0, len(names), _NAMES_A_MESSAGE):
            _mark(outbox, names={field: names[start : start + _NAMES_A_MESSAGE]})
    weights = weights_fingerprint(resident, outbox.check, live=live)
    _mark(outbox, setup={"weights": weights, "preprocessing": preprocessing_fingerprint(resident), "data": digest})


class _Runner:
    """`own` is the order under which the best classes are sent."""

    def __init__(self, resident: Resident, plan: evaluate_pb2.Evaluation, orders: list[Order], own: Order) -> None:
        self._resident, self._plan, self._own, self._outbox = resident, plan, own, own.outbox
        self._predictions = [order for order in orders if order.view == "prediction"]
        self._orders = [order for order in orders if order.view != "prediction"]
        self._steering = read_plan(resident, plan.steering, Blobs(own.limits))
        if plan.steering.stop_after and self._predictions:
            raise InvalidInput("a prediction needs the whole pass; leave stop_after out")
        self._source(1)  # Refuses a bad probe or selector before any data is read.

    def _source(self, samples: int) -> ForwardSource:
        probes = [self._probe(order, samples) for order in self._orders]
        source = ForwardSource(self._resident, probes, self._outbox, self._steering)
        if self._plan.mergeable and source.differentiates_parameters:
            raise InvalidInput("a parameter's gradient belongs to a batch, and a run keeps samples; stream the batches")
        return source

    def _probe(self, order: Order, samples: int) -> Probe:
        if not self._plan.mergeable:
            if order.view == "top":
                raise InvalidInput("the top samples are those of a whole data set; use evaluate, not stream")
            return make_probe(order)
        if order.view not in _MERGEABLE:
            raise InvalidInput(f"a run cannot hold {order.view}; use tensors, stats or top, or stream the batches")
        if "samples" in order.options:
            raise InvalidInput("samples= picks within one batch, and a run keeps every sample; pass less data instead")
        return _MERGEABLE[order.view](order, samples)

    def answer(self, ready: Ready) -> None:
        done, batch = BatchMark.Done(unreadable=ready.unreadable, file_digests=ready.file_digests), ready.batch
        if ready.pictures:
            send_thumbnails(self._own, self._resident, ready)
        elif batch is not None:
            done.samples = self._count(batch, samples_first=ready.samples_first)
            if not self._plan.mergeable:
                self._outbox.put_parts(*prompt_parts(batch))
            output = self._source(done.samples).run(batch.copy())
            for order in self._predictions:
                send_prediction(order, self._resident, output, batch)
            done.classes = self._send_best(output, batch, done.samples)
        _mark(self._outbox, done=done)

    def _count(self, batch: Batch, *, samples_first: bool) -> int:
        if batch.size is not None:
            return batch.size
        first = next((tensor for _, tensor in batch.tensors() if tensor.dim()), None)
        if first is None or not first.numel():
            raise InvalidInput("a batch holds no samples; give arrays that have a sample axis and are not empty")
        axis = 0
        if traits(self._resident).sequence_first:
            layouts = survey(self._resident, batch, self._outbox.check)
            inputs = (each.axes for name, each in layouts.items() if name.startswith("@input") and each.axes)
            axis = max(0, next(inputs, "").find("N"))
        if axis and samples_first:
            raise InvalidInput(
                f"{self._resident.name} takes its samples on axis {axis}, and an array is cut along axis 0; "
                "pass a list of batches"
            )
        return first.shape[axis]

    def _send_best(self, output: Any, batch: Batch, samples: int) -> int:
        def rerun() -> Any:
            return Pass(self._resident, self._outbox.check).run(batch.feed)

        classes = classify(self._resident.loaded, output, batch.mask, rerun, samples=samples)
        if classes is None:
            return 0
        scores = classes.probabilities
        if scores.shape[1] == 1:
            scores = torch.cat((1 - scores, scores), 1)
        values, best = (each[:, :_BEST_CLASSES] for each in scores.sort(dim=1, descending=True, stable=True))
        # A sample with NaN scores has no class, and must not be right by chance.
        named = Named("classes", best.masked_fill(scores.isnan().any(1, keepdim=True), -1), Layout("NX"))
        TensorsProbe(self._own).take(named)
        TensorsProbe(self._own).take(replace(named, name="probabilities", tensor=values))
        return scores.shape[1]
