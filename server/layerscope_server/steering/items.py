"""Reads a probe's selector items where each may mean layers, state-dict keys, or the gradients of either."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from layerscope.errors import NotFound
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.named import Probe
from layerscope_server.naming.selectors import GRAD, LayerSelector, parse_item, select_keys

Owners = Callable[[], Mapping[str, Site]]
"""Gives the module of each key. It is called only for an item that may mean keys."""


class SelectorItem:
    def __init__(self, tree: Tree, owners: Owners, text: str) -> None:
        self.text = text
        self.excludes = text.startswith("!")
        self.is_gradient = text.endswith(GRAD)
        self.name = text.removeprefix("!").removesuffix(GRAD)
        self._tree, self._owners = tree, owners
        self.names_layers = False
        with suppress(NotFound):
            self.names_layers = bool(parse_item(tree, self.name))

    def keys(self) -> set[str]:
        """The keys that it names. It is an error to name neither keys nor layers."""
        owners, tree = self._owners(), self._tree
        with suppress(NotFound):
            return set(select_keys(owners, [self.name]))
        if self.names_layers:
            return set()
        if self.name.startswith(("type=", "depth=")) or self.name in tree.aliases:
            parse_item(tree, self.name)  # It can only mean modules, and this says why it matches none.
        names = [*(site.name for site in tree.sites[1:]), *owners]
        suffix = GRAD if self.is_gradient else ""
        raise NotFound.among("layer or parameter", self.name + suffix, (name + suffix for name in names))


class Items:
    """An exclusion with `@grad` holds for gradients alone, and one without it for values and gradients alike."""

    def __init__(self, tree: Tree, owners: Owners, probe: Probe) -> None:
        given = [SelectorItem(tree, owners, text) for text in probe.layers]
        wanted = [item for item in given if not item.excludes]
        wanted = wanted or [SelectorItem(tree, owners, text) for text in probe.default_layers]
        self.values = [item for item in wanted if not item.is_gradient]
        self.gradients = [item for item in wanted if item.is_gradient]
        self.exclusions = [item for item in given if item.excludes]
        self._tree = tree
        self._excluded_keys = {item: item.keys() for item in self.exclusions}

    def layers(self, wanted: Iterable[SelectorItem]) -> LayerSelector | None:
        """`wanted` is part of `values`, or part of `gradients`."""
        if not (wanted := list(wanted)):
            return None
        excluded = [f"!{item.name}" for item in self._exclusions_for(wanted[0]) if item.names_layers]
        names = [item.name for item in wanted]
        return LayerSelector(self._tree, names + excluded, floats_only=wanted[0].is_gradient)

    def keys(self, wanted: Iterable[SelectorItem]) -> set[str]:
        found: set[str] = set()
        for item in wanted:
            found |= item.keys().difference(*(self._excluded_keys[each] for each in self._exclusions_for(item)))
        return found

    def _exclusions_for(self, wanted: SelectorItem) -> list[SelectorItem]:
        return [item for item in self.exclusions if wanted.is_gradient or not item.is_gradient]
