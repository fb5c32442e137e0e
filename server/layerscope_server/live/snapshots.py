"""Copies of a model's state dict that no update has torn."""

from collections.abc import Callable
from concurrent.futures import Future, wait

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from layerscope_server.capture.tree import Site, Tree
from layerscope_server.delivery.transfer import Fetch, to_host
from layerscope_server.live.updates import is_updating
from layerscope_server.named import dense

_IDLE_SECONDS = 0.3

_Copies = list[tuple[str, Site, Fetch]]


class Snapshots:
    """The training thread copies between two steps. If it does not come by, the caller does, and checks its work."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._requests: set[Future[_Copies]] = set()
        self._visits = 0

    def disturb(self) -> None:
        """For the training thread, when an update goes on."""
        self._visits += 1

    def serve(self) -> None:
        """For the training thread, whenever no update is under way."""
        self.disturb()
        if self._requests:
            requests = list(self._requests)
            self._requests.difference_update(requests)
            if requests := [request for request in requests if request.set_running_or_notify_cancel()]:
                try:
                    copies = self._copy()
                except Exception as error:
                    for request in requests:
                        request.set_exception(error)
                else:
                    for request in requests:
                        request.set_result(copies)

    def take(self, check: Callable[[], None]) -> list[tuple[str, Site, torch.Tensor]]:
        request: Future[_Copies] = Future()
        self._requests.add(request)
        try:
            copies = None
            while copies is None:
                check()
                before = self._stamp()
                if wait([request], _IDLE_SECONDS).done:
                    copies = request.result()
                elif self._stamp() == before and not is_updating():
                    own = self._copy()
                    copies = own if self._stamp() == before else None
        finally:
            request.cancel()
            self._requests.discard(request)
        return [(key, site, fetch()) for key, site, fetch in copies]

    def _stamp(self) -> list[int]:
        """Changes with each step, and with each change that is made to a weight by hand."""
        weights = (each for each in self._root.parameters() if not is_lazy(each) and not each.is_inference())
        return [self._visits, *(each._version for each in weights)]

    def _copy(self) -> _Copies:
        state = Tree(self._root).state()
        return [(key, site, tensor.detach if tensor.is_meta else to_host(dense(tensor))) for key, site, tensor in state]
