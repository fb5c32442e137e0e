"""Takes one step's parameters, activations and gradients for one watcher."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import Variable
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from layerscope.errors import Unavailable
from layerscope_models.loaded import Feed
from layerscope_server.capture.hooks import Trace
from layerscope_server.delivery.transfer import Fetch, to_host
from layerscope_server.inputs.batch import Batch
from layerscope_server.layout.axes import Layout
from layerscope_server.layout.types import weight_axes
from layerscope_server.live.draft import Draft, QuietProbe
from layerscope_server.live.plan import Plan, Wanted
from layerscope_server.live.updates import parameter_ids
from layerscope_server.named import Named, dense
from layerscope_server.naming.selectors import GRAD
from layerscope_server.sources.activations import Activations


@dataclass(frozen=True)
class Tick:
    """The beginning of a step."""

    index: int
    training: bool
    records: bool
    """Autograd is recording."""
    optimised: bool
    """An optimiser has been seen to update this model."""


class Step:
    def __init__(self, plan: Plan, tick: Tick, draft: Draft) -> None:
        if plan.layers.have_changed():
            raise Unavailable("the script has changed the model's layers; watch it again")
        self.tick, self.draft = tick, draft
        self.trace: Trace | None = None
        """Set while the model runs."""
        self._updated = False
        self.scaled = False
        self.gradients: set[str] = set()
        """The keys whose gradients have been taken."""
        self._plan = plan
        self._probes = [QuietProbe(order, draft) for order in plan.orders]
        self._hooks = ExitStack()
        self._raw: dict[str, Fetch] = {}
        self._queued: set[int] = set()
        self._error: Exception | None = None
        self.awaited: dict[str, torch.Tensor] = {}
        """The parameters whose gradients are still to come."""
        for key, wanted in plan.parameters.items():
            if not is_lazy(tensor := wanted.entry.tensor):
                self._offer(wanted, key, tensor)
        # Reentrant checkpointing runs a training call without recording it.
        for key, wanted in plan.gradients.items() if tick.records or tick.training else ():
            if (tensor := wanted.entry.tensor).requires_grad:
                self.awaited[key] = tensor

    @property
    def has_gradients(self) -> bool:
        """An optimiser has stepped or, where none is known, `backward` has run."""
        return self._updated or bool(self._raw or self._error)

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        plan = self._plan
        pairs = zip(self._probes, plan.selections, strict=True)
        if probes := [(probe, selection.selector) for probe, selection in pairs if selection.selector]:
            batch = Batch(Feed(args, kwargs), kinds=frozenset({"images"} if plan.resident.loaded.image else ()))
            activations = Activations(plan.resident, plan.tree, probes, batch, pictured=plan.pictured)
            self.trace = Trace(plan.tree, activations)
            self.trace.enter(plan.tree.sites[0], args, kwargs)

    def leave(self, output: Any) -> None:
        trace, self.trace = self.trace, None  # It holds tensors, and with them the graph.
        if trace:
            trace.leave(self._plan.tree.sites[0], output)
        if self.awaited and not self.tick.optimised:
            hook = torch.compiler.disable(self._accumulated)  # A compiled function may be what calls `backward`.
            for parameter in self.awaited.values():
                if parameter.is_leaf and not is_lazy(parameter):
                    self._hooks.callback(parameter.register_post_accumulate_grad_hook(hook).remove)

    def update(self, optimiser: Optimizer) -> None:
        """Takes the gradients that `optimiser` is about to apply."""
        self._updated, self._raw = True, {}
        self._hooks.close()
        owned = parameter_ids(optimiser)
        # A fused optimiser unscales in its own kernel, and GradScaler leaves the scale here for it.
        scale = getattr(optimiser, "grad_scale", None)
        for key in [key for key, parameter in self.awaited.items() if id(parameter) in owned]:
            if (gradient := self.awaited.pop(key).grad) is not None:
                self._take_gradient(key, gradient if scale is None else dense(gradient) / scale.to(gradient.device))

    def finish(self) -> None:
        if self._error:
            raise self._error
        for key, fetch in self._raw.items():
            self.scaled = True
            self._take_gradient(key, fetch())
        for probe in self._probes:
            probe.finish()

    def release(self) -> None:
        self.trace, self._raw = None, {}
        self._hooks.close()

    def _accumulated(self, _: torch.Tensor) -> None:
        """For a loop that updates the weights by hand, and may clear the gradients before anything else is seen."""
        if (task := torch._C._current_graph_task_id()) not in self._queued:
            self._queued.add(task)
            # Twice, to come after the callback in which DDP waits for its reduction.
            after_backward(lambda: after_backward(self._keep_raw))

    def _keep_raw(self) -> None:
        try:
            found = {key: parameter.grad for key, parameter in self.awaited.items()}
            self._raw = {key: to_host(dense(gradient)) for key, gradient in found.items() if gradient is not None}
        except Exception as error:
            self._error = error

    def _take_gradient(self, key: str, gradient: torch.Tensor) -> None:
        self.gradients.add(key)
        self._offer(self._plan.gradients[key], key + GRAD, gradient)

    def _offer(self, wanted: Wanted, name: str, tensor: torch.Tensor) -> None:
        site = wanted.entry.site
        layout = Layout(weight_axes(site.module, wanted.entry.key, tensor.dim()), shared=True)
        named = Named(name, tensor, layout, site.type, is_parameter=True)
        for at in wanted.probes:
            self._probes[at].take(named)


def after_backward(callback: Callable[[], None]) -> None:
    Variable._execution_engine.queue_callback(torch.compiler.disable(callback))
