"""The tensors of a forward pass."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from layerscope.errors import InvalidInput, NotFound
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.passes import Pass, Stop
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.delivery import Outbox
from layerscope_server.inputs import Batch
from layerscope_server.layout.survey import survey, traits
from layerscope_server.layout.tracker import Layout
from layerscope_server.named import Probe
from layerscope_server.selectors import LayerSelector, parse_item
from layerscope_server.sources.activations import Activations


def _stopping_point(tree: Tree, name: str) -> tuple[Site, int]:
    item = parse_item(tree, name)
    if len(item.sites) > 1 or item.is_input or item.keys or item.leaves_only:
        raise InvalidInput(f"stop_after={name!r} is not one module call; name one, as in 'layer2' or 'layer2.relu#1'")
    return item.sites[0], item.call or 0


class ForwardSource:
    def __init__(self, resident: Resident, probes: Sequence[Probe], outbox: Outbox, stop_after: str = "") -> None:
        self._pass = Pass(resident, outbox.check)
        self._resident = resident
        self._outbox = outbox
        tree = self._pass.tree
        self._probes = [(probe, LayerSelector(tree, probe.layers, probe.default_layers)) for probe in probes]
        self._stop_after = stop_after
        self._stop = _stopping_point(tree, stop_after) if stop_after else None
        self._stopped = False

    def run(self, batch: Batch) -> Any:
        """Gives each selected tensor to its probes, and returns the model's output."""
        self._batch = batch
        self._activations = Activations(self._resident, self._pass.tree, self._probes, batch, settler=self._settler)
        self._outbox.while_blocked = self._pass.parked
        try:
            output = self._pass.run(batch.feed, self)
        finally:
            del self._activations  # It refers back here, and the cycle would keep the pass's tensors.
        if self._stop and not self._stopped:
            raise NotFound(f"stop_after={self._stop_after!r} did not run in this pass; name a call that does")
        for probe, selector in self._probes:
            selector.check_matched(self._pass.counts, self._stop_after)
            probe.finish()
        return output

    def enter(self, call: Call) -> None:
        self._activations.enter(call)

    def leave(self, call: Call) -> None:
        self._activations.leave(call)
        if self._stop == (call.site, call.number):
            self._stopped = True
            raise Stop

    def _settler(self, name: str, layout: Layout) -> Callable[[], Layout] | None:
        return partial(self._settle, name, layout) if self._in_doubt(layout) else None

    def _in_doubt(self, layout: Layout) -> bool:
        if "?" in layout.axes:
            return True
        known = traits(self._resident)
        # With one sample, an axis of one is the batch to all effects. With more, a table may be as long by chance.
        chance = known.sequences and self._activations.tracker.batch != 1 and "H" not in layout.axes
        return chance or (known.sequence_first and self._batch.size is None)

    @cached_property
    def _surveyed(self) -> dict[str, Layout]:
        with self._pass.parked():
            return survey(self._resident, self._batch, self._outbox.check)

    def _settle(self, name: str, tracked: Layout) -> Layout:
        surveyed = self._surveyed.get(name)
        if surveyed is None or len(surveyed.axes) != len(tracked.axes):
            return tracked
        # Which axis is which holds for any input, but the grid of patches is this input's own.
        return surveyed._replace(patches=tracked.patches if surveyed.axes == tracked.axes else None)
