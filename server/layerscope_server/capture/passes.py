"""One run of a model's `forward`."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from layerscope.errors import Error, InvalidInput, LimitExceeded, ModelError
from layerscope.views.text import shape_text
from layerscope_models.loaded import Feed
from layerscope_server.capture.hooks import Call, Interrupt, Observer, Trace, tracing
from layerscope_server.capture.resident import Resident
from layerscope_server.names import Found, tensors_in_call

_ROWS_IN_ERROR = 12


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
        self.check = check
        self.counts: dict[Any, int] = {}
        """How often each site has been called."""
        self._has_turn = False
        self._recent: deque[tuple[str, torch.Size]] = deque(maxlen=_ROWS_IN_ERROR + 1)

    def run(self, feed: Feed, observer: Observer | None = None) -> Any:
        """The model's output, or None if the observer stopped the pass."""
        self._observer = observer or _Unobserved()
        trace, root = Trace(self.tree, self), self.tree.sites[0]
        self.counts = trace.counts
        with self.resident.prepared(), torch.no_grad(), tracing(trace):
            try:
                self._take_turn()
                try:
                    trace.enter(root, feed.args, feed.kwargs)
                    output = root.module(*feed.args, **feed.kwargs)
                    trace.leave(root, output)
                except Exception as error:
                    raise self._explain(error, trace.stack, feed) from None
            except Interrupt as interrupt:
                if isinstance(interrupt.__cause__, Stop):
                    return None
                raise interrupt.__cause__ from None  # type: ignore[misc]
            finally:
                self._leave_turn()
        return output

    @contextmanager
    def parked(self) -> Iterator[None]:
        """Lets other passes use the model, for a pass that has to wait."""
        if not self._has_turn:
            yield
            return
        redo = self._leave_turn()
        yield
        self._take_turn()
        redo()

    def enter(self, call: Call) -> None:
        self.check()
        self._observer.enter(call)

    def leave(self, call: Call) -> None:
        if call.leaf and call.outputs and not call.outputs[0][1].is_nested:
            self._recent.append((call.name, call.outputs[0][1].shape))
        self._observer.leave(call)

    def _take_turn(self) -> None:
        self.resident.turns.take(self, self.check)
        self._baseline = self.resident.baseline()
        self._has_turn = True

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
        rows = [f"{name} {shape_text(shape)}" for name, shape in self._recent]
        if len(rows) > _ROWS_IN_ERROR:
            rows[0] = "…"
        before = f"; before it ran {', '.join(rows)}" if rows else ""
        remedy = "check the input's shape and dtype"
        if self.resident.loaded.example:
            example = self.resident.loaded.example()
            remedy = f"the model takes inputs like {_describe(tensors_in_call(example.args, example.kwargs))}"
        return ModelError(f"{cause}{before}; {remedy}")


def _describe(found: Found) -> str:
    shown = [f"{shape_text(t.shape)} {str(t.dtype).removeprefix('torch.')}" for _, t in found[:4] if not t.is_nested]
    return ", ".join(shown) or "no tensor"
