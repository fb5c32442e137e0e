"""The server's side of one watch. The training thread makes the steps; this waits for the end, and explains silence."""

import time

from layerscope.errors import InvalidInput
from layerscope.v1 import part_pb2, watch_pb2
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.live.follower import Follower
from layerscope_server.live.watcher import Watcher, unseen_calls
from layerscope_server.probes.orders import read_orders

_POLL_SECONDS = 0.25
_STRAY_SECONDS = 3
_SILENCE_SECONDS = 20


def watch(catalogue: Catalogue, request: watch_pb2.WatchRequest, outbox: Outbox) -> None:
    every = request.every if request.HasField("every") else 1
    if not every:
        raise InvalidInput("every=0 takes no step; use 1 or more")
    if not request.probes:
        raise InvalidInput("there is nothing to watch; add a probe, such as tensors, stats or grids")
    with catalogue.residency.use(request.model, outbox.check) as resident:
        follower = resident.attachment
        if not isinstance(follower, Follower):
            raise InvalidInput(f"{resident.name} is not being trained here; call ls.attach(model) in its script")
        orders = read_orders(request.probes, outbox, catalogue.limits, resident.loaded.untrained)
        with follower.watching(orders, every, outbox) as watcher:
            _wait(follower, watcher)
            if watcher.error:
                raise watcher.error
            if watcher.owed:
                outbox.put_parts(part_pb2.Part(step=watch_pb2.StepMark(skipped=watcher.owed)))
            # A closing handle waits for its watchers to go, so stay until all has been sent.
            while outbox.room < catalogue.limits.queue_bytes:
                outbox.check()
                time.sleep(_POLL_SECONDS / 25)


def _wait(follower: Follower, watcher: Watcher) -> None:
    started, steps, strays = time.monotonic(), follower.steps, follower.strays
    first_stray, told = None, False
    while not watcher.ended.wait(_POLL_SECONDS):
        watcher.outbox.check()
        now = time.monotonic()
        if follower.strays > strays and not follower.steps:
            # An optimiser's first update may yet come, and with it the parameters.
            first_stray = first_stray or now
            if watcher.plan.wants_activations and now > first_stray + _STRAY_SECONDS:
                raise unseen_calls()
        if not told and not watcher.has_sent and now > started + _SILENCE_SECONDS:
            told = True
            watcher.tell(_silence(follower.steps - steps))
    if follower.strays > strays and follower.steps == steps and not watcher.error:
        raise unseen_calls()


def _silence(steps: int) -> str:
    if steps:
        return f"None of {steps:,} steps so far was due and had what you watch; gradients come when the optimiser steps"
    return (
        "No step yet: the script is idle or slow, or it has no torch.optim optimiser and runs the model "
        "inside torch.compile'd code or by model.forward(x)"
    )
