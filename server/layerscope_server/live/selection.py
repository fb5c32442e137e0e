"""What a watcher's selector takes: activations, parameters and gradients. The rule is at `WatchRequest.probes`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter

import torch

from layerscope.errors import InvalidInput, NotFound
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.named import Probe
from layerscope_server.selectors import GRAD, LayerSelector, parse_item, select_keys
from layerscope_server.steering.selection import names_layers


@dataclass(frozen=True)
class Entry:
    """A parameter or buffer. It is looked up at each step, because a script may put another in its place."""

    site: Site
    attribute: str
    is_parameter: bool

    @property
    def tensor(self) -> torch.Tensor:
        found: torch.Tensor = attrgetter(self.attribute)(self.site.module)
        return found


def list_entries(tree: Tree) -> dict[str, Entry]:
    """By state-dict key. `state_dict()` itself would run the script's hooks."""
    entries = {}
    for path, site in (tree.by_path | tree.aliases).items():
        module = site.module
        parameters = [name for name, value in module._parameters.items() if value is not None]
        if (originals := dict(module._modules).get("parametrizations")) is not None:
            parameters += [name for name, _ in originals.named_parameters("parametrizations")]
        for name in parameters + [name for name, value in module._buffers.items() if value is not None]:
            entries[f"{path}.{name}" if path else name] = Entry(site, name, name in parameters)
    return entries


class Selection:
    """One probe's."""

    def __init__(self, tree: Tree, entries: Mapping[str, Entry], probe: Probe) -> None:
        self._tree = tree
        self._owners = {key: entry.site for key, entry in entries.items()}
        self._trained = {key: entry.site for key, entry in entries.items() if entry.is_parameter}
        self._layers: list[str] = []
        self.parameters: set[str] = set()
        self.gradient_items: dict[str, set[str]] = {}
        wanted = [item for item in probe.layers if not item.startswith("!")]
        for item in wanted or probe.default_layers:
            if item.endswith(GRAD):
                self.gradient_items[item] = self._gradients(item)
            elif names_layers(self._tree, item):
                self._layers.append(item)
            else:
                self.parameters |= self._keys(item)
        self.gradients: set[str] = set().union(*self.gradient_items.values())
        excluded = [item for item in probe.layers if item.startswith("!") and self._exclude(item[1:])]
        self.selector = LayerSelector(tree, self._layers + excluded) if self._layers else None
        if self.selector and self.selector.wants_operations:
            raise InvalidInput("tracing operations would change the kernels that training runs; watch modules instead")
        if not (self.selector or self.parameters or self.gradients):
            raise InvalidInput("the exclusions leave nothing to watch; exclude less")

    def refuse_hidden(self, hidden: Collection[Site]) -> None:
        """Raises for an item whose every module is inside compiled code."""
        for text in self._layers:
            item = parse_item(self._tree, text)
            sites = item.sites[item.leaves_only :]
            if sites and all(site in hidden for site in sites):
                raise InvalidInput(
                    f"{text!r} runs inside torch.compile'd code, where taking activations would change the run; "
                    "watch parameters and gradients ('*.weight', '*.weight@grad'), or train without compiling"
                )

    def _keys(self, item: str) -> set[str]:
        if item.startswith(("type=", "depth=")) or item in self._tree.aliases:
            parse_item(self._tree, item)  # It can only mean modules, and this says why it matches none.
        try:
            return set(select_keys(self._owners, [item]))
        except NotFound:
            names = [*(site.name for site in self._tree.sites[1:]), *self._owners]
            raise NotFound.among("layer or parameter", item, names) from None

    def _gradients(self, item: str) -> set[str]:
        key = item.removesuffix(GRAD)
        if "*" not in key and (not key or names_layers(self._tree, key)):
            raise InvalidInput(
                f"{item!r} is the gradient at an output, and only parameters' gradients are watched; "
                "name those, as in 'conv1.weight@grad' or 'conv1.*@grad'"
            )
        return set(select_keys(self._trained, [key]))

    def _exclude(self, item: str) -> bool:
        """Takes the item's keys away, and tells whether it names activations too."""
        if item.endswith(GRAD):
            self.gradients -= self._gradients(item)
            return False
        try:
            keys = self._keys(item)
        except NotFound:
            if not names_layers(self._tree, item):
                raise
            keys = set()
        self.parameters -= keys
        self.gradients -= keys
        return names_layers(self._tree, item)
