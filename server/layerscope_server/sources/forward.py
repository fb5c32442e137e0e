"""The tensors of a forward pass and, where they are asked for, their gradients."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from layerscope.errors import InvalidInput, NotFound
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.overrides import overriding
from layerscope_server.capture.passes import Pass, Stop
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Tree
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.hosting.machine import takes_every_core
from layerscope_server.inputs.batch import Batch
from layerscope_server.layout.survey import Settler
from layerscope_server.named import Named, Probe
from layerscope_server.naming.selectors import Item, LayerSelector, parse_item
from layerscope_server.sources.activations import Activations, Changer
from layerscope_server.sources.parameters import named_parameter
from layerscope_server.steering.aliases import Aliases
from layerscope_server.steering.edits import Donor
from layerscope_server.steering.gradients import Gradients, TrainableRecurrence
from layerscope_server.steering.plan import Plan
from layerscope_server.steering.selection import split_selection
from layerscope_server.steering.targets import Target


def _stopping_point(tree: Tree, name: str) -> Item:
    item = parse_item(tree, name)
    if len(item.sites) > 1 or item.is_input or item.keys or item.leaves_only:
        raise InvalidInput(f"stop_after={name!r} is not one module call; name one, as in 'layer2' or 'layer2.relu#1'")
    return item


class ForwardSource:
    """Checks its request when it is made, and runs once."""

    def __init__(self, resident: Resident, probes: Sequence[Probe], outbox: Outbox, plan: Plan | None = None) -> None:
        self._resident, self._outbox, self._plan = resident, outbox, plan or Plan()
        self._pass = Pass(resident, outbox.check)
        self.row_width = self._pass.row_width
        self._probes = probes
        tree, plan = self._pass.tree, self._plan
        self._stop = _stopping_point(tree, plan.stop_after) if plan.stop_after else None
        self._stopped = False
        self._selections = [split_selection(tree, probe) for probe in probes]
        self._changers: list[tuple[Changer, LayerSelector]] = [
            (edit.apply, LayerSelector(tree, edit.layers)) for edit in plan.edits
        ]
        self._aliases = Aliases()
        self._gradients: Gradients | None = None
        self.target: Target | None = None
        """Set if gradients were asked for."""
        self.target_values: torch.Tensor | None = None
        """The target's value for each sample, after the pass."""
        self.differentiates_parameters = any(each.parameters for each in self._selections)
        if self.differentiates_parameters or any(each.gradients for each in self._selections):
            self._plan_gradients(tree)
        elif plan.target.WhichOneof("kind"):
            raise InvalidInput("target= says what to differentiate, and nothing asks for that; select a 'NAME@grad'")
        if any(selector.attention for _, selector in self._changers):
            raise InvalidInput(
                "':attention' is worked out beside the pass, so it takes no edit and has no gradient; "
                "name the module itself, or one of its operations"
            )

    def _plan_gradients(self, tree: Tree) -> None:
        self._gradients, self.target = Gradients(self._aliases), Target(self._plan.target, self._resident.loaded)
        self._recurrence = TrainableRecurrence()
        self._changers += [
            (partial(self._gradients.tap, each.probe), each.gradients) for each in self._selections if each.gradients
        ]
        if self.target.layer is not None:
            self._changers.append((self.target.watch, LayerSelector(tree, [self.target.layer])))
        elif self._stop:
            raise InvalidInput(
                "a class's gradient needs the whole pass; leave stop_after out, or use target=ls.channel"
            )

    def run(self, batch: Batch) -> Any:
        """Gives each selected tensor to its probes, and returns the model's output."""
        while self._plan.donors:
            edit, other = self._plan.donors.pop()
            ForwardSource(self._resident, [Donor(edit)], self._outbox, Plan(self._plan.stop_after)).run(other)
        if self._gradients:
            batch = batch.differentiable()
        takers = [(each.probe, each.values) for each in self._selections if each.values]
        selectors = [selector for _, selector in (*takers, *self._changers)]
        operations = any(selector.traces for selector in selectors) or bool(self._stop and self._stop.operation)
        attention = {site for selector in selectors for site in selector.attention}
        attention.update(self._stop.sites if self._stop and self._stop.attention else ())
        settler = Settler(self._pass, batch)
        draws = any(probe.draws for probe in self._probes)
        self._activations = Activations(
            self._resident, self._pass.tree, takers, batch, settler=settler, changers=self._changers, draws=draws
        )
        self._outbox.while_blocked = self._pass.parked
        try:
            with ExitStack() as stack:
                if takes_every_core(self._pass.device):
                    stack.enter_context(self._outbox.sharing_cores())
                then = self._prepare_backward(batch, selectors, stack) if self._gradients else None
                output = self._pass.run(batch.feed, self, operations=operations, attention=attention, backward=then)
        finally:
            del self._activations  # It holds the pass's latest tensors.
        self._check(selectors)
        for named, probes in self._gradients.results() if self._gradients else ():
            for probe in probes:
                probe.take(named)
        for probe in self._probes:
            probe.finish()
        return output

    def enter(self, call: Call) -> None:
        if self._changers:
            self._aliases.enter(call, self._activations.enter)
        else:
            self._activations.enter(call)
        if self._gradients:
            self._recurrence.enter(call)

    def leave(self, call: Call) -> None:
        if self._gradients:
            self._recurrence.leave(call)
        if self._changers:
            self._aliases.leave(call, self._activations.leave)
        else:
            self._activations.leave(call)
        stop = self._stop
        if (
            stop
            and call.site.owner is stop.sites[0]
            and call.number == (stop.call or 0)
            and stop.matches(call, False, ())
        ):
            self._stopped = True
            raise Stop

    def _check(self, selectors: list[LayerSelector]) -> None:
        if self._stop and not self._stopped:
            raise NotFound(f"stop_after={self._plan.stop_after!r} did not run in this pass; name a call that does")
        for selector in selectors:
            selector.check_matched(self._pass.counts, self._plan.stop_after)

    def _prepare_backward(
        self, batch: Batch, selectors: list[LayerSelector], stack: ExitStack
    ) -> Callable[[Any], None]:
        gradients, target = self._gradients, self.target
        assert gradients and target
        wanted: list[tuple[Probe, Named]] = [
            (each.probe, named_parameter(key, site, parameter))
            for each in self._selections
            for key, (site, parameter) in each.parameters.items()
        ]
        stack.enter_context(overriding(lambda: ((named.tensor, "requires_grad", True) for _, named in wanted)))

        def backward(output: Any) -> None:
            self._check(selectors)
            for probe, named in wanted:
                gradients.tap_parameter(probe, named)
            values = target.values(output, batch, self.row_width())
            gradients.backward(values)
            self.target_values = values.detach()

        return backward
