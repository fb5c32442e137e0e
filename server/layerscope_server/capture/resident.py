"""A model that the server holds."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from layerscope.errors import InvalidInput
from layerscope_models.loaded import LoadedModel
from layerscope_server.capture.baseline import Baseline
from layerscope_server.capture.hooks import add_hooks
from layerscope_server.capture.overrides import eager_eval
from layerscope_server.capture.tree import Site, Tree, unwrap
from layerscope_server.capture.turns import Turns
from layerscope_server.hosting.admission import Admission


def has_lazy(module: nn.Module) -> bool:
    return any(map(is_lazy, chain(module.parameters(), module.buffers())))


class Attachment(Protocol):
    def state(self, check: Callable[[], None]) -> Iterable[tuple[str, Site, torch.Tensor]]:
        """As `Tree.state`, but as it stood between two steps."""


class Resident:
    """`borrowed` is for a caller's own module: it is hooked and in eval mode only while a pass runs."""

    def __init__(
        self, name: str, loaded: LoadedModel, admission: Admission, *, borrowed: bool, trained_by_owner: bool = False
    ) -> None:
        module = unwrap(loaded.module)
        self.lazy = has_lazy(module)
        if borrowed and self.lazy and not trained_by_owner:
            # Its first pass will fix its shapes and draw its weights, which must not happen to the caller's.
            blanks = {id(each): nn.UninitializedBuffer() for each in module.buffers() if is_lazy(each)}  # Uncopyable.
            module, borrowed = copy.deepcopy(module, blanks), False
        self.name = name
        self.loaded = replace(loaded, module=module, untrained=loaded.untrained or (self.lazy and not trained_by_owner))
        self.admission = admission
        self.turns = Turns()
        self.attachment: Attachment | None = None
        """Set for a model that its own script is training."""
        self._largest_pass = (0, 0)
        self.facts: dict[Any, Any] = {}
        """What has been worked out about the model, such as layouts. Emptied if its modules change."""
        self._borrowed = borrowed
        self._modules = list(module.modules())
        self._tree = Tree(module)
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()
        self._baseline: Baseline | None = None
        if not borrowed:
            self._hold()

    @property
    def tree(self) -> Tree:
        with self._lock:
            if self._borrowed and not self._users and (modules := list(self._tree.root.modules())) != self._modules:
                self._modules, self._tree, self.facts = modules, Tree(self._tree.root), {}
            return self._tree

    @property
    def placement(self) -> tuple[torch.device, torch.dtype | None]:
        """Where inputs go, and what their floats are cast to: as the first weight that is in memory."""
        device = None
        for tensor in chain(self.loaded.module.parameters(), self.loaded.module.buffers()):
            if device is None and not tensor.is_meta:
                device = tensor.device
            if device is not None and tensor.is_floating_point() and tensor.itemsize > 1:
                return device, tensor.dtype
        return device or torch.device("cpu"), None

    def require_passes(self) -> None:
        if self.attachment:
            raise InvalidInput(f"{self.name} is attached to its training script and runs no passes; watch it instead")

    def learn(self, elements: int, largest: int) -> None:
        """Notes the bytes of the largest tensor that a pass made of an input of so many elements."""
        self._largest_pass = max(self._largest_pass, (elements, largest))

    def largest_tensor(self, elements: int) -> int:
        """Scaled from the largest pass so far, which fixed-size tables distort least. 0 before the first."""
        seen, largest = self._largest_pass
        return largest * elements // seen if seen else 0

    def close(self) -> None:
        """Removes the hooks, which refer back to the model and would keep it in memory."""
        self._undo.close()
        self._baseline = None

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """Hooked and in eval mode."""
        self._hold()
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._baseline = None
                    self._undo.close()

    def baseline(self) -> Baseline | None:
        """Only for the holder of the turn. None while lazy modules have yet to take shape, which must last."""
        self.lazy = self.lazy and has_lazy(self._tree.root)
        if self._baseline is None and not self.lazy:
            self._baseline = Baseline(self._tree.root)
        return self._baseline

    def _hold(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(eager_eval(self._tree))
                self._undo.enter_context(add_hooks(self._tree))
            self._users += 1
