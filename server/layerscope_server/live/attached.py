"""The handle that `ls.attach` returns."""

import concurrent.futures.thread  # noqa: F401  Its exit hook must be registered before ours, to run after it.
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Protocol, Self

import torch
from torch import nn

from layerscope_server.capture.resident import Resident
from layerscope_server.live.follower import Follower

_STALL_SECONDS = 1.0
_DRAIN_SECONDS = 10.0
_POLL_SECONDS = 0.01


class Serving(Protocol):
    @property
    def address(self) -> str: ...

    def stop(self, grace: float = 0) -> None: ...


_open: dict["Attached", tuple[Follower, Serving]] = {}
_inherited: list[Serving] = []


class Attached:
    """`address` is where clients connect. It is None on DDP ranks other than 0, where nothing is attached."""

    def __init__(self, module: nn.Module, resident: Resident, serve: Callable[[], Serving]) -> None:
        self.address: str | None = None
        if _rank():
            return
        resident.attachment = follower = Follower(module, resident)
        try:
            server = serve()
        except BaseException:
            follower.close()
            raise
        self.address = server.address
        _open[self] = follower, server
        _handle_exit_and_fork()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Attached at {self.address}>" if self in _open else "<Attached, not listening>"

    def close(self) -> None:
        """Leaves the model as it was. Watchers that keep reading get what is queued, and a clean end."""
        if not (found := _open.pop(self, None)):
            return
        follower, server = found
        outboxes = [watcher.outbox for watcher in follower.watchers]
        follower.close()
        rooms: list[int] = []
        moved = started = time.monotonic()
        while follower.watchers and (now := time.monotonic()) < min(moved + _STALL_SECONDS, started + _DRAIN_SECONDS):
            if (latest := [outbox.room for outbox in outboxes]) != rooms:
                rooms, moved = latest, now
            time.sleep(_POLL_SECONDS)
        server.stop(_STALL_SECONDS)


def _rank() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank()
    # As torchrun sets it, for a script that attaches before it joins its process group.
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() and "WORLD_SIZE" in os.environ else 0


def _close_all() -> None:
    for handle in list(_open):
        handle.close()


def _disown_all() -> None:
    for follower, server in _open.values():
        follower.forget()
        _inherited.append(server)  # Collecting it would stop a server whose threads are in the parent.
    _open.clear()


@cache
def _handle_exit_and_fork() -> None:
    # `atexit` is too late: before it, Python joins the server's threads, which a watcher keeps busy.
    threading._register_atexit(_close_all)  # type: ignore[attr-defined]
    os.register_at_fork(after_in_child=_disown_all)
