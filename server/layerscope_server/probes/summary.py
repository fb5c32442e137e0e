"""A table of the modules that run. It takes passes of its own, because counting operations slows them."""

import time
from collections.abc import Callable

import torch
from torch.nn.parameter import is_lazy

from layerscope.v1 import result_pb2, tensor_pb2
from layerscope.wire.dtypes import tensor_type
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.passes import Pass
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Site, count_params
from layerscope_server.delivery.transfer import finish
from layerscope_server.inputs.batch import Batch
from layerscope_server.layout.survey import make_tracker
from layerscope_server.named import dense, dtype_text
from layerscope_server.naming.nested import Found
from layerscope_server.probes.base import Order
from layerscope_server.probes.flops import FlopCounter


def _types(found: Found) -> list[tensor_pb2.TensorType]:
    tensors = (dense(tensor) if tensor.is_nested or tensor.is_quantized else tensor for _, tensor in found)
    return [tensor_type(dtype_text(tensor.dtype), tensor.shape) for tensor in tensors]


def _bytes(found: Found) -> int:
    return sum(tensor.numel() * tensor.itemsize for _, tensor in found)


class _Table:
    def __init__(self, resident: Resident, batch: Batch, counter: FlopCounter) -> None:
        self.rows: list[tuple[Site, result_pb2.Summary.Row]] = []
        self.leaf_bytes = 0
        self.tracker = make_tracker(resident, batch)
        self._counter = counter
        self._open: dict[Call, tuple[result_pb2.Summary.Row, int]] = {}

    def enter(self, call: Call) -> None:
        self.tracker.enter(call)
        row = result_pb2.Summary.Row(name=call.name or "@output", depth=len(self._open), inputs=_types(call.inputs))
        self.rows.append((call.site, row))
        self._open[call] = row, self._counter.flops

    def leave(self, call: Call) -> None:
        self.tracker.leave(call)
        # Any call that is still open above this one raised, and the model caught that.
        while (entry := self._open.popitem())[0] is not call:
            pass
        row, flops = entry[1]
        row.outputs.extend(_types(call.outputs))
        row.leaf, row.macs = call.leaf, (self._counter.flops - flops) // 2
        self.leaf_bytes += _bytes(call.outputs) if call.leaf and not call.site.op else 0


class _Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self.seconds: dict[str, float] = {}
        self._device = device

    def enter(self, call: Call) -> None:
        finish(self._device)
        self.seconds[call.name or "@output"] = -time.perf_counter()

    def leave(self, call: Call) -> None:
        finish(self._device)
        self.seconds[call.name or "@output"] += time.perf_counter()


def _describe_parameters(rows: list[tuple[Site, result_pb2.Summary.Row]]) -> None:
    """After the pass, when lazy modules have their types and shapes."""
    first_user: dict[int, str] = {}
    counts: dict[Site, int] = {}
    for site, row in rows:
        if site not in counts:
            counts[site] = count_params(site.module)
        row.type, row.params, row.operation = site.type, counts[site], bool(site.op)
        own = [id(parameter) for parameter in site.module.parameters(recurse=row.leaf)]
        row.tied_to = next((first_user[each] for each in own if each in first_user), "")
        for each in own:
            first_user.setdefault(each, row.name)


def send_summary(order: Order, resident: Resident, batch: Batch, check: Callable[[], None]) -> None:
    operations = order.options.get("ops", False)
    with FlopCounter() as counter:
        table = _Table(resident, counted := batch.copy(), counter)
        Pass(resident, check).run(counted.feed, table, operations=operations)
    _describe_parameters(table.rows)
    root, *rows = (row for _, row in table.rows)
    if not rows:
        root.depth, rows = 1, [root]
    if order.options.get("timed"):
        Pass(resident, check).run(
            batch.copy().feed, stopwatch := _Stopwatch(resident.placement[0]), operations=operations
        )
        for row in rows:
            if (seconds := stopwatch.seconds.get(row.name, -1)) >= 0:
                row.seconds = seconds
    parameters = [parameter for parameter in resident.loaded.module.parameters() if not is_lazy(parameter)]
    summary = result_pb2.Summary(
        rows=rows,
        total_params=root.params,
        trainable_params=sum(parameter.numel() for parameter in parameters if parameter.requires_grad),
        total_macs=root.macs,
        inputs=root.inputs,
        batch_size=table.tracker.batch or 0,
        input_bytes=_bytes(batch.tensors()),
        pass_bytes=2 * table.leaf_bytes,
        param_bytes=sum(parameter.numel() * parameter.itemsize for parameter in parameters),
    )
    order.outbox.put(
        order.frames("summary", "", memoryview(summary.SerializeToString()), summary=result_pb2.Serialized())
    )
