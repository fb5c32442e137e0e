"""Names the nodes of a graph after the calls that made them, and sees which one first breaks a gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from layerscope.v1.diagnose_pb2 import Fault
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.tree import Site
from layerscope_server.diagnose.origins import fault_at
from layerscope_server.diagnose.values import is_broken, measured
from layerscope_server.naming.nested import Found

Gradients = Sequence[torch.Tensor | None]
Guard = Callable[[Callable[[], None]], None]


class Backward:
    """An observer. Its hooks change nothing, go with the graph, and do their work through `guard`."""

    def __init__(self, guard: Guard, on_start: Callable[[], None], on_fault: Callable[[Fault], None]) -> None:
        self._guard, self._on_start, self._on_fault = guard, on_start, on_fault
        self._stack: list[Call] = []
        self._named: set[Any] = set()
        self._started = self._found = False

    def enter(self, call: Call) -> None:
        if self._stack:
            self._name(call.inputs, self._stack[-1])
        else:
            self._named.update(tensor.grad_fn for _, tensor in call.inputs)
        self._stack.append(call)

    def leave(self, call: Call) -> None:
        del self._stack[self._stack.index(call) :]
        self._name(call.outputs, call)
        if not self._stack:
            for _, tensor in call.outputs:
                if tensor.grad_fn:
                    tensor.grad_fn.register_prehook(partial(self._hook, partial(self._arrive, call.site)))
            self.release()

    def release(self) -> None:
        """The hooks refer to this, so it must not keep their nodes."""
        self._named, self._stack = set(), []

    def _name(self, found: Found, call: Call) -> None:
        nodes: list[Any] = [tensor.grad_fn for _, tensor in found]
        while nodes:
            # A parameter's own node outlasts the step.
            if (node := nodes.pop()) is not None and node not in self._named and not hasattr(node, "variable"):
                self._named.add(node)
                node.register_hook(partial(self._hook, partial(self._check, call.site, call.name or "@output")))
                nodes += [following for following, _ in node.next_functions]

    def _hook(self, method: Callable[..., None], *gradients: Gradients) -> None:
        if not self._found:
            self._guard(partial(method, *gradients))

    def _arrive(self, site: Site, given: Gradients) -> None:
        if not self._started:
            self._started = True
            self._on_start()
        if (broken := next(filter(is_broken, given), None)) is not None:
            self._found = True
            self._on_fault(fault_at(site, Fault.CAUSE_LOSS, "@output@grad", broken))

    def _check(self, site: Site, name: str, made: Gradients, given: Gradients) -> None:
        if (broken := next(filter(is_broken, made), None)) is not None:
            self._found = True
            fault = fault_at(site, Fault.CAUSE_GRADIENT, name, broken)
            fault.output.name = f"{name}@input@grad"
            fault.inputs.extend(measured(f"{name}@grad", each) for each in given if each is not None)
            self._on_fault(fault)
