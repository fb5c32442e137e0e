"""What a probe takes from a step: activations, parameters and gradients. The rule is at `WatchRequest.probes`."""

from collections.abc import Collection, Sequence

from layerscope.errors import InvalidInput
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.live.entries import Entry
from layerscope_server.named import Probe
from layerscope_server.naming.selectors import parse_item, select_keys
from layerscope_server.steering.items import Items


class Selection:
    def __init__(self, tree: Tree, entries: Sequence[Entry], probe: Probe) -> None:
        owners = {entry.key: entry.site for entry in entries}
        trained = {entry.key: entry.site for entry in entries if entry.is_parameter}
        items = Items(tree, lambda: owners, probe)
        for item in (*items.gradients, *items.exclusions):
            if item.is_gradient and "*" not in item.name and item.names_layers:
                raise InvalidInput(
                    f"{item.text!r} is the gradient at an output, and only parameters' gradients are watched; "
                    "name those, as in 'conv1.weight@grad' or 'conv1.*@grad'"
                )
        self._tree = tree
        self._layers = [item for item in items.values if item.names_layers]
        self.selector = items.layers(self._layers)
        self.parameters = items.keys(item for item in items.values if not item.names_layers)
        self.gradient_items = {
            item.text: set(select_keys(trained, [item.name])) & items.keys([item]) for item in items.gradients
        }
        self.gradients: set[str] = set().union(*self.gradient_items.values())
        if self.selector and self.selector.wants_operations:
            raise InvalidInput("tracing operations would change the kernels that training runs; watch modules instead")
        if not (self.selector or self.parameters or self.gradients):
            raise InvalidInput("the exclusions leave nothing to watch; exclude less")

    def refuse_hidden(self, hidden: Collection[Site]) -> None:
        """Raises for an item whose every module is inside compiled code."""
        for item in self._layers:
            parsed = parse_item(self._tree, item.name)
            sites = parsed.sites[1:] if parsed.leaves_only else parsed.sites  # The first is then the model itself.
            if sites and all(site in hidden for site in sites):
                raise InvalidInput(
                    f"{item.text!r} runs inside torch.compile'd code, where taking activations would change the run; "
                    "watch parameters and gradients ('*.weight', '*.weight@grad'), or train without compiling"
                )
