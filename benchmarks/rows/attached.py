"""A training loop: plain, attached with nobody watching, and watched every 10th step from another process."""

import copy
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryFile

import torch
from torch import nn

import layerscope as ls
from benchmarks import inputs, models
from benchmarks.timing import note, race
from layerscope_models.reference import REFERENCES

EVERY = 10
WATCHERS = {
    "stats of convolutions, one sample": ["-l", "type=Conv2d", "--samples", "0"],
    "stats of all layers": [],
    "stats of weights and gradients": ["-l", "*.weight", "-l", "*.weight@grad"],
}


def loop(model: nn.Module, images: torch.Tensor) -> Callable[[], None]:
    optimiser, labels = torch.optim.SGD(model.parameters(), 0.01, 0.9), torch.arange(len(images)).to(images.device) % 10

    def steps() -> None:
        for _ in range(EVERY):
            optimiser.zero_grad()
            (loss := nn.functional.cross_entropy(model(images), labels)).backward()
            optimiser.step()
        loss.item()  # Waits for a GPU.

    return steps


@contextmanager
def attached(model: nn.Module, flags: list[str] | None, expected: int) -> Iterator[None]:
    with ls.attach(model, listen="127.0.0.1:0") as handle, TemporaryFile() as printed:
        if flags is None:
            yield
            return
        command = [
            sys.executable,
            "-m",
            "layerscope",
            "watch",
            "--server",
            handle.address,
            f"--every={EVERY}",
            "--json",
        ]
        with subprocess.Popen(command + flags, stdout=printed, stderr=subprocess.PIPE, text=True) as watcher:
            try:
                assert (line := watcher.stderr.readline()).startswith("Watching"), line
                yield
            finally:
                handle.close()
            assert watcher.wait() == 0, watcher.stderr.read()
        printed.seek(0)
        assert len(printed.readlines()) == expected


def compare(title: str, model: nn.Module, images: torch.Tensor, rounds: int) -> None:
    watchers = {"attached, nobody watching": None} | {f"watched: {name}": flags for name, flags in WATCHERS.items()}
    copies = {name: copy.deepcopy(model).train().to(models.DEVICE) for name in ("plain loop", *watchers)}
    contenders = {name: loop(each, images.to(models.DEVICE)) for name, each in copies.items()}
    with ExitStack() as stack:
        stack.enter_context(torch.backends.cudnn.flags(enabled=True, deterministic=True))
        for name, flags in watchers.items():
            stack.enter_context(attached(copies[name], flags, rounds + 1))
        seconds = race(f"{EVERY} training steps of {title} (ratios are to the plain loop)", contenders, rounds)
    same = partial(torch.testing.assert_close, copies["plain loop"].state_dict(), rtol=0, atol=0)
    for name in watchers:
        same(copies[name].state_dict())
        note(name, f"{seconds[name] / seconds['plain loop'] - 1:+.1%}")


def run() -> None:
    torch.manual_seed(0)
    compare("LeNet, batch 64", REFERENCES["lenet"].build(), torch.randn(64, 1, 32, 32), 100)
    count, side = (64, 224) if models.DEVICE == "cuda" else (16, 64)
    compare(
        f"ResNet-18, batch {count} at {side} px", models.resnet18(), torch.from_numpy(inputs.images(count, side)), 7
    )
