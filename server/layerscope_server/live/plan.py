"""What a watcher wants of each step, worked out once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from layerscope_server.capture.resident import Resident
from layerscope_server.live.entries import Entry, list_entries
from layerscope_server.live.layers import Layers
from layerscope_server.live.selection import Selection
from layerscope_server.probes.base import Order
from layerscope_server.probes.orders import make_probe


class Wanted(NamedTuple):
    entry: Entry
    probes: list[int]
    """The positions of those that take it."""


class Plan:
    def __init__(self, resident: Resident, layers: Layers, orders: Sequence[Order]) -> None:
        self.resident, self.layers, self.tree, self.orders = resident, layers, layers.tree, orders
        self._entries = list(list_entries(self.tree.by_path | self.tree.aliases))
        self.selections = [Selection(self.tree, self._entries, make_probe(order)) for order in orders]
        for selection in self.selections:
            selection.refuse_hidden(layers.compiled)
        self.parameters = self._wanted(lambda selection: selection.parameters)
        self.gradients = self._wanted(lambda selection: selection.gradients)
        self.wants_activations = any(selection.selector for selection in self.selections)
        picks_samples = any(order.view == "grids" and "samples" in order.options for order in orders)
        self.pictured = None if picks_samples else 1
        """As for `Activations`."""

    def _wanted(self, keys: Callable[[Selection], set[str]]) -> dict[str, Wanted]:
        found = (
            Wanted(entry, [at for at, selection in enumerate(self.selections) if entry.key in keys(selection)])
            for entry in self._entries
        )
        return {each.entry.key: each for each in found if each.probes}
