"""One run of a model's `forward`."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import nn

from layerscope.errors import Error, InvalidInput, LimitExceeded, ModelError
from layerscope.views.text import shape_text
from layerscope_models.loaded import Feed
from layerscope_server.capture.hooks import Call, Interrupt, Observer, Trace, current_trace, tracing
from layerscope_server.capture.operations import Operations
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Site
from layerscope_server.hosting.admission import Grant
from layerscope_server.named import dtype_text, version
from layerscope_server.naming.names import call_name
from layerscope_server.naming.nested import Found, tensors_in_call

_ROWS_IN_ERROR = 12
_TURN_SECONDS = 0.05  # After this long, a pass gives way to the next in line at its next layer.
_LIVE_TENSORS = 4  # About how many tensors of the largest size a pass holds at once.
_GRAPH_TENSORS = 64  # The same for a pass that keeps its graph and its gradients.
_UNKNOWN_GROWTH = 256  # Bytes for each element of the input, until a pass has shown the model's own figure.


class Stop(Exception):
    """Raised by an observer that has seen enough."""


class _Unobserved:
    def enter(self, call: Call) -> None:
        pass

    leave = enter


class Pass:
    """Passes over one model take turns, and each finds the model as it was loaded. `check` raises to cancel."""

    def __init__(self, resident: Resident, check: Callable[[], None]) -> None:
        self.resident = resident
        self.tree = resident.tree
        self.device = resident.placement[0]
        self.check = check
        self.counts: dict[Any, int] = {}
        """How often each site has been called."""
        self._has_turn = False
        self._largest = 0
        self._recent: deque[tuple[Site, int, torch.Size]] = deque(maxlen=_ROWS_IN_ERROR + 1)

    def run(
        self,
        feed: Feed,
        observer: Observer | None = None,
        *,
        operations: bool = False,
        attention: Collection[Site] = (),
        backward: Callable[[Any], None] | None = None,
    ) -> Any:
        """The model's output, or None if the observer stopped the pass.

        The modules in `attention` report their attention weights.
        With `backward`, the pass records its graph, and calls that with the output while it still has the model.
        """
        self._observer = observer or _Unobserved()
        given = [tensor for _, tensor in tensors_in_call(feed.args, feed.kwargs)]
        elements = sum(tensor.numel() for tensor in given)
        self._ids = _id_ranges(given)
        trace = Trace(self.tree, self)
        self.counts = trace.counts
        with (
            self._admitted(elements, bool(backward)) as self._grant,
            self.resident.prepared(),
            torch.set_grad_enabled(bool(backward)),
        ):
            try:
                self._take_turn()
                with (
                    tracing(trace),
                    Operations(trace, operations, attention) if operations or attention else nullcontext(),
                ):
                    output = self._forward(trace, feed)
                if backward:
                    with tracing(None):  # A checkpointed block runs again, and that is no new call.
                        backward(output)
            finally:
                self._leave_turn()
                self._observer = _Unobserved()
        if output is not None:
            self.resident.learn(elements, self._largest)
        return output

    def _forward(self, trace: Trace, feed: Feed) -> Any:
        root = self.tree.sites[0]
        try:
            args, kwargs = trace.enter(root, feed.args, feed.kwargs) or (feed.args, feed.kwargs)
            output = root.module(*args, **kwargs)
            return output if (changed := trace.leave(root, output)) is None else changed
        except Interrupt as interrupt:
            if isinstance(interrupt.__cause__, Stop):
                return None
            raise interrupt.__cause__ from None  # type: ignore[misc]
        except Exception as error:
            trace.observing = True
            raise self._explain(error, trace.stack, feed) from None

    def _admitted(self, elements: int, keeps_graph: bool) -> AbstractContextManager[Grant]:
        self._held = _GRAPH_TENSORS if keeps_graph else _LIVE_TENSORS
        if current_trace():
            return nullcontext(Grant(lambda _: None, 0))  # A probing pass, inside one that is already admitted.
        least = self.resident.largest_tensor(elements)
        likely = self._held * (least or elements * _UNKNOWN_GROWTH)
        return self.resident.admission.admitted(self.device, least, likely, self.check)

    @contextmanager
    def parked(self) -> Iterator[None]:
        """Lets other passes use the model, for a pass that has to wait."""
        if not self._has_turn:
            yield
            return
        redo = self._leave_turn()
        # While it waits it holds only what it has made so far, however much it was let in for.
        with self._grant.reduced(self._held * self._largest):
            yield
        self._take_turn()
        redo()

    def enter(self, call: Call) -> None:
        self.check()
        if self.resident.turns.wanted and time.monotonic() > self._turn_ends:
            redo = self._leave_turn()
            self._take_turn()
            redo()
        if self._ids and isinstance(call.site.module, nn.Embedding):
            self._check_ids(call, call.site.module)
        self._observer.enter(call)

    def leave(self, call: Call) -> None:
        if call.leaf and call.outputs and not call.outputs[0][1].is_nested:
            output = call.outputs[0][1]
            self._recent.append((call.site, call.number, output.shape))
            self._largest = max(self._largest, output.numel() * output.itemsize)
        self._observer.leave(call)

    def row_width(self) -> int | None:
        """The features that its last linear layer gave, if that was one row: so many scores are one sample's."""
        shapes = [shape for site, _, shape in self._recent if isinstance(site.module, nn.Linear)]
        return shapes[-1].numel() if shapes and shapes[-1][:-1].numel() == 1 else None

    def _check_ids(self, call: Call, table: nn.Embedding) -> None:
        """On CUDA, an id out of range would end every later pass on the device too."""
        for _, ids in call.inputs[:1] if type(table).forward is nn.Embedding.forward else ():
            for value in self._ids.get((ids.data_ptr(), ids.numel(), version(ids)), ()):
                if not 0 <= value < len(table.weight):
                    raise InvalidInput(
                        f"the input holds the id {value}, and {call.name or 'the model'} knows 0 to "
                        f"{len(table.weight) - 1}; use the model's own vocabulary"
                    )

    def _take_turn(self) -> None:
        self.resident.turns.take(self, self.check)
        self._baseline = self.resident.baseline()
        self._has_turn, self._turn_ends = True, time.monotonic() + _TURN_SECONDS

    def _leave_turn(self) -> Callable[[], None]:
        try:
            return self._baseline.restore() if self._has_turn and self._baseline else lambda: None
        finally:
            self._has_turn = False
            self.resident.turns.leave(self)

    def _explain(self, error: Exception, stack: list[Call], feed: Feed) -> Error:
        call = stack[-1]
        where = f"{self.resident.name} failed in {call.name or 'its forward'} ({call.site.type})"
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error):
            return LimitExceeded(f"{where}: out of memory; send a smaller batch or input")
        given = tensors_in_call(feed.args, feed.kwargs)
        cause = f"{where} on {_describe(call.inputs)}: {' '.join(str(error).split())[:400] or type(error).__name__}"
        if any(tensor.dtype == torch.uint8 for _, tensor in given):
            return InvalidInput(f"{cause}; if the uint8 array holds pixels, pass it as ls.image(array)")
        rows = [f"{call_name(site.name, number)} {shape_text(shape)}" for site, number, shape in self._recent]
        if len(rows) > _ROWS_IN_ERROR:
            rows[0] = "…"
        before = f"; before it ran {', '.join(rows)}" if rows else ""
        remedy = "check the input's shape and dtype"
        if self.resident.loaded.example:
            example = self.resident.loaded.example()
            remedy = f"the model takes inputs like {_describe(tensors_in_call(example.args, example.kwargs))}"
        return ModelError(f"{cause}{before}; {remedy}")


def _id_ranges(tensors: list[torch.Tensor]) -> dict[tuple[int, int, int], list[int]]:
    """The least and greatest value of each input that may hold ids, by its memory, size and version."""
    integers = (each for each in tensors if each.dtype in (torch.int64, torch.int32) and each.numel())
    return {(ids.data_ptr(), ids.numel(), ids._version): torch.stack(ids.aminmax()).tolist() for ids in integers}


def _describe(found: Found) -> str:
    shown = [f"{shape_text(t.shape)} {dtype_text(t.dtype)}" for _, t in found[:4] if not t.is_nested]
    return ", ".join(shown) or "no tensor"
