"""One step's results, held back until they are whole."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch.utils._python_dispatch import _disable_current_modes

from layerscope.errors import LimitExceeded
from layerscope_server.delivery.byte_queue import Later
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.named import Named
from layerscope_server.probes.base import Order
from layerscope_server.probes.orders import make_probe


class Draft(Outbox):
    """Takes the place of a watcher's outbox for one step, and never waits."""

    def __init__(self, outbox: Outbox, capacity: int) -> None:
        super().__init__(capacity)
        self.size = 0
        self.held: list[bytes | Later] = []
        self._outbox, self._capacity = outbox, capacity

    def check(self) -> None:
        super().check()
        self._outbox.check()

    def put_later(self, entry: bytes | Later, size: int) -> None:
        self.size += size
        if self.size > self._capacity:
            raise LimitExceeded(
                f"one step's results are over the {self._capacity:,} bytes that may wait for a watcher; take less with "
                "samples=[0], channels=, size= or fewer layers, or raise queue_bytes in attach's limits="
            )
        self.held.append(entry)

    def frames(self) -> Iterator[bytes]:
        for entry in self.held:
            yield from (entry,) if isinstance(entry, bytes) else entry()


class QuietProbe:
    """A probe whose work the script's autograd, autocast and dispatch modes do not see."""

    def __init__(self, order: Order, draft: Draft) -> None:
        self._probe = probe = make_probe(replace(order, outbox=draft))
        self.layers, self.default_layers, self.draws = probe.layers, probe.default_layers, probe.draws

    def take(self, named: Named) -> None:
        device = named.tensor.device.type
        with torch.no_grad():
            # Selective checkpointing counts the operations of a pass through a dispatch mode.
            if torch.is_autocast_enabled(device) or torch._C._len_torch_dispatch_stack():
                with torch.autocast(device, enabled=False), _disable_current_modes():
                    self._probe.take(named)
            else:
                self._probe.take(named)

    def finish(self) -> None:
        self._probe.finish()
