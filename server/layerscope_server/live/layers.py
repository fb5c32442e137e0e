"""An attached model's layers, tapped for as long as anybody looks on."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from torch import nn

from layerscope_server.capture.tree import Site, Tree, unwrap
from layerscope_server.live.taps import Leave, is_compiled, tap


def entrance_of(module: nn.Module) -> nn.Module:
    """Where a module's calls can be seen: at its wrapper if that compiles it, and otherwise inside any wrappers."""
    while unwrap(module) is not module and not is_compiled(module):
        module = module.get_submodule("module")
    return module


class Layers:
    """`entrance` is the model's own. `listener` is a tap's, but is first given the layer's site."""

    def __init__(self, entrance: nn.Module, listener: Callable[..., Leave | None]) -> None:
        self.tree = tree = Tree(unwrap(entrance))
        self.modules = list(tree.root.modules())
        self.inner = frozenset(tree.sites[1:])
        self.compiled: set[Site] = set()
        """The sites that run inside compiled code."""
        self._children = self._list_children()
        self._taps = ExitStack()
        outer = {id(inner): entrance_of(parent.get_submodule(key)) for parent, key, inner in tree.wrapped}
        for site in tree.sites:
            seen_at = outer.get(id(site.module), site.module) if site.path else entrance
            if site.path and not site.scripted and site not in self.compiled:
                self._taps.callback(tap(seen_at, partial(listener, site)))
            if is_compiled(seen_at):
                inside = {id(module) for module in site.module.modules()}
                self.compiled |= {each for each in tree.sites if id(each.module) in inside and each is not site}

    def have_changed(self) -> bool:
        """Whether the script has since added, replaced or removed a module."""
        return self._list_children() != self._children

    def untap(self) -> None:
        self._taps.close()

    def _list_children(self) -> list[list[tuple[str, nn.Module | None]]]:
        return [[*module._modules.items()] for module in self.modules]
