"""A model's modules, under the names that clients use."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from layerscope_server.naming.names import escape

_OBSERVERS = ("torch.ao.quantization.observer", "torch.ao.quantization.fake_quantize")
_NO_MODULE = nn.Module()


@dataclass(frozen=True, eq=False)
class Site:
    """One module of a model, or one kind of operation inside it."""

    module: nn.Module
    path: str
    """As `named_modules()` gives it, less any wrappers."""
    name: str
    """The path, escaped."""
    depth: int
    scripted: bool
    """It lies inside a TorchScript module, where no hook fires."""
    op: str = ""
    """Set for a functional operation inside the module `parent`."""
    parent: "Site | None" = None
    _operations: dict[str, "Site"] = field(default_factory=dict, repr=False)

    @property
    def owner(self) -> "Site":
        """The module that a selector names it by."""
        return self.parent or self

    def operation(self, op: str) -> "Site":
        if op not in self._operations:
            site = Site(_NO_MODULE, f"{self.path}:{op}", f"{self.name}:{escape(op)}", self.depth + 1, False, op, self)
            self._operations.setdefault(op, site)
        return self._operations[op]

    @property
    def type(self) -> str:
        if isinstance(self.module, torch.jit.ScriptModule):
            return str(getattr(self.module, "original_name", type(self.module).__name__))
        return self.op or type(self.module).__name__

    @property
    def runs(self) -> bool:
        """False for lists and dicts of modules, which only hold others."""
        return getattr(getattr(self.module, "forward", None), "__func__", None) is not nn.Module.forward


def unwrap(module: nn.Module) -> nn.Module:
    """The module inside any `torch.compile`, DataParallel and DistributedDataParallel wrappers."""
    while True:
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        elif type(module).__name__ == "OptimizedModule" and "_orig_mod" in module._modules:
            module = module.get_submodule("_orig_mod")
        else:
            return module


def count_params(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if not is_lazy(parameter))


class Tree:
    def __init__(self, root: nn.Module) -> None:
        self.root = root
        self.sites: list[Site] = []
        """The model itself, then its modules in the order of `named_modules()`."""
        self.aliases: dict[str, Site] = {}
        """The other paths of a module that is registered more than once."""
        self.wrapped: list[tuple[nn.Module, str, nn.Module]] = []
        """For each child in a wrapper: its parent, its key and the module inside."""
        self._seen: dict[int, Site] = {}
        self._add(root, "", 0, scripted=False)
        self.by_path = {site.path: site for site in self.sites}

    def state(self, *, keep_vars: bool = False) -> Iterator[tuple[str, Site, torch.Tensor]]:
        """The tensors of the state dict, each with its plain key and the module that owns it."""
        for key, tensor in self.root.state_dict(keep_vars=keep_vars).items():
            if isinstance(tensor, torch.Tensor) and not is_lazy(tensor):
                plain = self._plain(key) if self.wrapped else key
                path = plain.rpartition(".")[0]
                while not (site := self.by_path.get(path) or self.aliases.get(path)):
                    path = path.rpartition(".")[0]
                yield plain, site, tensor

    def _plain(self, key: str) -> str:
        kept = []
        module: nn.Module | None = self.root
        for step in key.split("."):
            if module is None or unwrap(module) is module:
                kept.append(step)
            module = module._modules.get(step) if module is not None else None
        return ".".join(kept)

    def _add(self, module: nn.Module, path: str, depth: int, *, scripted: bool) -> None:
        if id(module) in self._seen:
            first = self._seen[id(module)].path
            for site in self.sites:
                if site.path == first or site.path.startswith(first + "."):
                    self.aliases[path + site.path[len(first) :]] = site
            return
        site = self._seen[id(module)] = Site(module, path, escape(path), depth, scripted)
        self.sites.append(site)
        scripted = scripted or isinstance(module, torch.jit.ScriptModule)
        for key, child in module._modules.items():
            if child is None or _is_bookkeeping(key, child):
                continue
            if (inner := unwrap(child)) is not child:
                self.wrapped.append((module, key, inner))
            below = depth + (site.runs or not path)
            self._add(inner, f"{path}.{key}" if path else key, below, scripted=scripted)


def _is_bookkeeping(key: str, module: nn.Module) -> bool:
    """Whether torch inserted this module to compute a weight or to watch a value. It is then no layer."""
    return key == "parametrizations" or any(kind.__module__ in _OBSERVERS for kind in type(module).__mro__)
