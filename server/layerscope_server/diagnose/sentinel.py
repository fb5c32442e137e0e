"""Follows an attached model until a step breaks: its output, the gradients that are applied, or its weights."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils._python_dispatch import _disable_current_modes

from layerscope.errors import Unavailable
from layerscope.v1.diagnose_pb2 import Fault, NanReport
from layerscope_server.capture.hooks import Call, Trace, current_trace, tracing
from layerscope_server.capture.operations import Operations
from layerscope_server.capture.tree import Site
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.diagnose.backward import Backward, Guard
from layerscope_server.diagnose.origins import Origins, Weight, fault_at, weights
from layerscope_server.diagnose.values import is_broken
from layerscope_server.live.layers import Layers
from layerscope_server.live.onlooker import Onlooker, contained
from layerscope_server.live.step import Tick, after_backward
from layerscope_server.live.taps import FAILED
from layerscope_server.live.updates import parameter_ids

_HOPELESS = 32  # Updates in a row that a GradScaler has skipped. By then its scale has long been below 1.


class _Observers:
    def __init__(self, guard: Guard, *observers: Origins | Backward) -> None:
        self._guard, self._observers = guard, observers

    def enter(self, call: Call) -> None:
        for observer in self._observers:
            self._guard(partial(observer.enter, call))

    def leave(self, call: Call) -> None:
        for observer in self._observers:
            self._guard(partial(observer.leave, call))


class Sentinel(Onlooker):
    def __init__(self, outbox: Outbox, limit: int, layers: Layers) -> None:
        super().__init__(outbox)
        self.report = NanReport(steps=0)
        self._limit, self._layers, self._tree = limit, layers, layers.tree
        self._compiled = bool(layers.compiled)
        self._step: int | None = None
        self._trace: Trace | None = None
        self._follows_operations = False
        self._origins = Origins(self._tree)
        self._backward: Backward | None = None
        self._weights: list[Weight] = []
        self._suspect: Fault | None = None
        """The first fault in the gradients that are being summed. It counts only if they are applied."""
        self._skipped = 0

    @property
    def tracing(self) -> bool:
        return self._trace is not None

    def hide(self, hidden: Collection[Site]) -> None:
        self._compiled = True

    @contained
    def begin(self, tick: Tick, call: tuple[tuple[Any, ...], dict[str, Any]] | None) -> None:
        if self._layers.have_changed():
            raise Unavailable("the script has changed the model's layers; call find_nan again")
        self._weights = list(weights(self._tree))
        self._quietly(self._check_weights)
        if self._limit and self.report.steps >= self._limit:
            self.ended.set()
        if self.ended.is_set():
            return
        self._step = tick.index
        self.report.steps += 1
        if call:
            self._follows_operations = self._may_follow_operations()
            self._origins = origins = Origins(self._tree, operations=self._follows_operations)
            suspect = partial(self._suspect_gradient, tick.index)
            self._backward = Backward(self._quietly, self._backward_begins, suspect)
            self._trace = trace = Trace(self._tree, _Observers(self._quietly, origins, self._backward))
            trace.enter(self._tree.sites[0], *call)

    def surround(self, stack: ExitStack) -> None:
        if (trace := self._trace) and self._follows_operations and not current_trace():
            stack.enter_context(tracing(trace))
            stack.enter_context(Operations(trace))

    @contained
    def enter(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if trace := self._trace:
            trace.enter(site, args, kwargs)

    @contained
    def leave(self, site: Site, output: Any) -> None:
        if trace := self._trace:
            trace.leave(site, None if output is FAILED else output)

    @contained
    def returned(self, index: int, output: Any) -> None:
        if not (trace := self._trace):
            return
        if output is not FAILED:
            trace.leave(self._tree.sites[0], output)
        self._drop()
        self.report.masks[:] = self._origins.masks
        if fault := next((each for each in self._origins.faults if each.reaches_output or output is FAILED), None):
            self._found(fault, index)

    @contained
    def update(self, optimiser: Optimizer) -> None:
        # A fused optimiser is called despite an overflow, and then skips the update itself.
        if self._step is not None and not getattr(optimiser, "found_inf", False):
            self._quietly(partial(self._check_gradients, parameter_ids(optimiser)))

    @contained
    def close(self) -> None:
        self._weights = list(weights(self._tree))
        self._quietly(self._check_weights)
        self.ended.set()

    def _drop(self) -> None:
        backward, self._trace, self._backward = self._backward, None, None
        if backward:
            backward.release()

    @contained
    def _quietly(self, work: Callable[[], None]) -> None:
        """Out of sight of the script's autograd, and of selective checkpointing, which counts operations."""
        with torch.no_grad(), _disable_current_modes():
            work()

    def _may_follow_operations(self) -> bool:
        """Not where that would change what runs: in a process with compiled code, or on attention's fused path."""
        from torch._dynamo.utils import counters

        fused = any(isinstance(each, nn.MultiheadAttention) and not each.training for each in self._layers.modules)
        return not (fused or self._compiled or counters["stats"]["unique_graphs"])

    def _broken_gradient(self, among: Collection[int] | None = None) -> Weight | None:
        leaves = (each for each in reversed(self._weights) if each.tensor.is_leaf)
        return next((w for w in leaves if (among is None or id(w.tensor) in among) and is_broken(w.tensor.grad)), None)

    def _backward_begins(self) -> None:
        if not self._suspect:
            self._skipped = 0
        elif not self._broken_gradient():  # The script has thrown those gradients away.
            self._suspect = None
            self._skipped += 1

    def _suspect_gradient(self, step: int, fault: Fault) -> None:
        if not self._suspect:
            fault.step, self._suspect = step, fault
            after_backward(partial(self._quietly, partial(self._confirm, fault)))

    def _confirm(self, fault: Fault) -> None:
        if not self._broken_gradient():  # A later node dropped it, as relu's does after a root of zero.
            self._suspect = None
        elif self._skipped >= _HOPELESS:
            self._found(fault, fault.step)

    def _check_gradients(self, owned: set[int]) -> None:
        if (weight := self._broken_gradient(owned)) and (gradient := weight.tensor.grad) is not None:
            own = fault_at(weight.site, Fault.CAUSE_GRADIENT, f"{weight.key}@grad", gradient)
            self._found(self._suspect or own, self._step)
        elif not self._suspect or not self._broken_gradient():
            self._suspect, self._skipped = None, 0

    def _check_weights(self) -> None:
        if weight := next((w for w in self._weights if isinstance(w.tensor, nn.Parameter) and w.is_faulty), None):
            cause = Fault.CAUSE_PARAMETER if self._step is None else Fault.CAUSE_UPDATE
            self._found(self._suspect or weight.fault(cause), self._step)

    def _found(self, fault: Fault, step: int | None) -> None:
        if step is not None and not fault.HasField("step"):
            fault.step = step
        self.report.fault.CopyFrom(fault)
        self.ended.set()
