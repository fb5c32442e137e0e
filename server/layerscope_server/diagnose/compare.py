"""Two passes, layer by layer.

They run one after the other, and no model is held while the other is waited for, so two models that never fit a
device together can be compared. In between, the first pass's tensors wait in host memory.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import torch
from google.protobuf.message import Message

from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.options import Reduction
from layerscope.v1 import part_pb2, result_pb2, service_pb2, steering_pb2, tensor_pb2
from layerscope.v1.diagnose_pb2 import Comparison
from layerscope.wire.options import decode_options
from layerscope_server.capture.turns import Turns
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.diagnose.distance import comparable, distance, type_of
from layerscope_server.hosting.admission import host_memory
from layerscope_server.hosting.catalogue import Catalogue, describe
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.reading import read_batch
from layerscope_server.named import Named
from layerscope_server.naming.selectors import LEAVES, check_selectors
from layerscope_server.probes.finding import send_finding
from layerscope_server.probes.reduction import Reduced, check_reduction, reduce
from layerscope_server.sources.forward import ForwardSource
from layerscope_server.steering.plan import read_plan

# A server's comparisons take turns, so that together they hold no more than one may. Were they to share the passes'
# admission, two that held their tensors could each wait for room that the other has.
_turns: WeakKeyDictionary[Catalogue, Turns] = WeakKeyDictionary()


@dataclass
class _Side:
    """The probe of one pass."""

    layers: Sequence[str]
    options: Reduction
    use: Callable[[Reduced], None]
    default_layers: Sequence[str] = (LEAVES, "@output")
    draws: bool = False

    def take(self, named: Named) -> None:
        reduced = reduce(named, self.options, need_layout=named.mask is not None and not named.mask.all())
        reduced.verify()
        self.use(reduced)

    def finish(self) -> None:
        pass


def _without_padding(side: Reduced, tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` with zeros, which add nothing to any sum, wherever `side` pads."""
    if side.mask is None or "T" not in side.axes or side.mask.all():
        return tensor
    mask = side.mask.to(tensor.device)

    def positions(axis: int) -> torch.Tensor:
        shape = [-1 if each == axis else 1 for each in range(tensor.dim())]
        return torch.arange(tensor.shape[axis], device=tensor.device).view(shape)

    batch = side.axes.find("N")
    for axis, letter in enumerate(side.axes):
        if letter == "T" and tensor.shape[axis] == mask.shape[1]:
            own = batch >= 0 and tensor.shape[batch] == len(mask)
            real = mask[positions(batch), positions(axis)] if own else mask.any(0)[positions(axis)]
            tensor = tensor.masked_fill(~real, 0)
    return tensor


class _Table:
    def __init__(self, budget: int) -> None:
        self.rows: dict[str, Comparison.Row] = {}
        self.dtypes: set[torch.dtype | None] = set()
        self._held: dict[str, Reduced] = {}
        self._budget, self._bytes = budget, 0

    def keep(self, first: Reduced) -> None:
        self._bytes += first.tensor.numel() * first.tensor.itemsize
        if self._bytes > self._budget:
            raise LimitExceeded(
                f"by {first.name}, the first side's tensors are over the {self._budget:,} bytes that a comparison may "
                "hold; send a smaller batch, select fewer layers, or raise the server's --max-pass-bytes"
            )
        first.tensor, first.verify = first.tensor.to("cpu", copy=True), lambda: None
        self._held[first.name] = first
        self.rows[first.name] = Comparison.Row(
            name=first.name, status=Comparison.STATUS_ONLY_FIRST, first=type_of(first.tensor)
        )

    def meet(self, second: Reduced) -> None:
        row = self.rows.setdefault(second.name, Comparison.Row(name=second.name, status=Comparison.STATUS_ONLY_SECOND))
        row.MergeFrom(Comparison.Row(second=type_of(second.tensor)))
        if (first := self._held.pop(second.name, None)) is None:
            return
        if not comparable(first.tensor, second.tensor):
            row.status = Comparison.STATUS_RESHAPED
            return
        a, b = (_without_padding(first, _without_padding(second, side.tensor)) for side in (first, second))
        self.dtypes |= {a.dtype, b.dtype}
        if (apart := distance(a, b, skip_masks=True)) is None:
            row.status = Comparison.STATUS_NON_FINITE
            return
        row.MergeFrom(Comparison.Row(relative=apart.relative, cosine=apart.cosine, largest=apart.largest))
        rounds = a.is_floating_point() or b.is_floating_point() or a.is_complex()
        unequal = Comparison.STATUS_CLOSE if rounds else Comparison.STATUS_DIVERGED
        row.status = unequal if apart.largest else Comparison.STATUS_EQUAL

    def default_tolerance(self) -> float:
        """Half of the digits of the coarsest dtype must agree."""
        floats = [dtype for dtype in self.dtypes if dtype and dtype.is_floating_point] or [torch.float32]
        return math.sqrt(max(torch.finfo(dtype).eps for dtype in floats))


def _uploaded(message: Message) -> int:
    """How many bytes follow the request for the blobs inside `message`."""
    if isinstance(message, tensor_pb2.Blob):
        return message.upload_size
    nested = (value for field, value in message.ListFields() if field.message_type)
    return sum(_uploaded(each) for value in nested for each in ([value] if isinstance(value, Message) else value))


def run_compare(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    asked, limits = request.compare, catalogue.limits
    first, second, options = asked.first, asked.second, decode_options(asked.reduction)
    if not 0 <= asked.tolerance < math.inf:
        raise InvalidInput(f"tolerance={asked.tolerance} is not valid; give a relative error of 0 or more, as 0.01")
    check_selectors(asked.layers, limits)
    check_reduction(options)
    second.model = second.model or first.model
    catalogue.residency.slot(second.model)
    # All of the upload comes first: each model may need the same bytes, and a slow client must not hold the turn.
    data = blobs.read(tensor_pb2.Blob(upload_size=_uploaded(asked))).data
    given, rest = data[: _uploaded(first.input)], data[_uploaded(first) :]
    own_input = bool(second.input.WhichOneof("kind"))
    table = _Table(limits.pass_bytes or host_memory() // 4)

    def run(
        side: steering_pb2.Forward, x: tensor_pb2.Input, chunks: list[memoryview], use: Callable[[Reduced], None]
    ) -> result_pb2.Start:
        with catalogue.residency.use(side.model, outbox.check) as resident:
            resident.require_passes()
            table.dtypes.add(resident.placement[1])
            probe = _Side(asked.layers, options, use)
            if isinstance(resident.tree.root, torch.jit.ScriptModule):
                probe.default_layers = ("@output",)
            own = Blobs(limits, (bytes(chunk) for chunk in chunks if chunk))
            batch = read_batch(resident, x, own)
            ForwardSource(resident, [probe], outbox, read_plan(resident, side.steering, own)).run(batch)
            outbox.while_blocked = nullcontext  # It would keep the model in memory.
            return describe(resident)

    turns = _turns.setdefault(catalogue, Turns())
    try:
        turns.take(table, outbox.check)
        one = run(first, first.input, [data[: _uploaded(first)]], table.keep)
        two = run(
            second, second.input if own_input else first.input, [rest] if own_input else [given, rest], table.meet
        )
    finally:
        turns.leave(table)
    tolerance = asked.tolerance if asked.HasField("tolerance") else table.default_tolerance()
    for row in table.rows.values():
        if row.status == Comparison.STATUS_CLOSE and row.relative > tolerance:
            row.status = Comparison.STATUS_DIVERGED
    outbox.put_parts(part_pb2.Part(start=one))
    send_finding(outbox, "compare", Comparison(first=one, second=two, tolerance=tolerance, rows=table.rows.values()))
