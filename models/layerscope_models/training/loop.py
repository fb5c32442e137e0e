"""The training loop."""

import io
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from layerscope_models.devices import choose_device
from layerscope_models.errors import BadInput, Missing, TooLarge
from layerscope_models.reference import REFERENCES
from layerscope_models.training.download import download
from layerscope_models.training.examples import Examples
from layerscope_models.training.idx import read_splits
from layerscope_models.training.plans import PLANS, Plan
from layerscope_models.training.saving import write_atomically

Progress = Callable[[int, int, int], None]
"""Is given the epoch, the examples done in it and the examples in all of it."""


@dataclass(frozen=True)
class Epoch:
    index: int
    """From 1."""
    loss: float
    """The mean over this epoch's training examples."""
    accuracy: float
    """On the test set, from 0 to 1."""
    examples_per_second: float
    checkpoint: Path


def train(
    name: str,
    *,
    data: Path | None,
    out: Path,
    epochs: int | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    device: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> "Training":
    """Checks the options and reads the data now, and trains one epoch at each step of the iterator."""
    plan = _plan(name, epochs=epochs, batch_size=batch_size, lr=lr)
    if not 0 <= seed < 2**64:
        raise BadInput(f"--seed is {seed}. Give a number from 0 to 2**64 - 1.")
    place = choose_device(device)
    reference = REFERENCES[name]
    assert reference.dataset is not None and reference.labels is not None
    with _plain_errors():
        _refuse_to_overwrite(out, f"{name}-epoch*.pth")
        splits = read_splits(data or download(reference.dataset), reference.dataset, len(reference.labels))
        out.mkdir(parents=True, exist_ok=True)
        if not os.access(out, os.W_OK):
            raise BadInput(f"{out} cannot be written to. Name another folder with -o.")
        training, test = (Examples(split, reference.recipe, place) for split in splits)
        torch.manual_seed(seed)
        module = reference.build()
        plan.initialise(module)
        return Training(module.to(place), plan, training, test, out / name, seed, progress)


class Training(Iterator[Epoch]):
    """A run that has not started until its first `next`, so that a watcher can attach to `module` before that."""

    def __init__(
        self,
        module: nn.Module,
        plan: Plan,
        training: Examples,
        test: Examples,
        stem: Path,
        seed: int,
        progress: Progress | None,
    ) -> None:
        self.module = module
        self.plan = plan
        self._training = training
        self._test = test
        self._stem = stem
        self._progress = progress or (lambda *_: None)
        self._shuffle = torch.Generator().manual_seed(seed)
        self._optimiser = plan.optimiser(module.parameters(), lr=plan.lr)
        steps = plan.epochs * math.ceil(len(training) / plan.batch_size)
        self._schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self._optimiser, steps) if plan.anneal else None
        self._indexes = iter(range(1, plan.epochs + 1))

    def __next__(self) -> Epoch:
        index = next(self._indexes)
        with _plain_errors():
            start = time.perf_counter()
            loss = self._fit(index)
            speed = len(self._training) / (time.perf_counter() - start)
            if not math.isfinite(loss):
                raise BadInput(f"The loss became {loss} in epoch {index}. Give an --lr below {self.plan.lr:g}.")
            return Epoch(index, loss, self._accuracy(), speed, self._save(index))

    def _fit(self, index: int) -> float:
        self.module.train()
        losses, done = [], 0
        self._progress(index, done, len(self._training))
        for images, labels in self._training.batches(self.plan.batch_size, self._shuffle):
            loss = nn.functional.cross_entropy(self.module(images), labels)
            self._optimiser.zero_grad()
            loss.backward()
            if self.plan.max_gradient_norm:
                nn.utils.clip_grad_norm_(self.module.parameters(), self.plan.max_gradient_norm)
            self._optimiser.step()
            if self._schedule:
                self._schedule.step()
            losses.append(loss.detach() * len(labels))  # Reading it here would make each step wait for a GPU.
            done += len(labels)
            self._progress(index, done, len(self._training))
        return float(torch.stack(losses).sum()) / done

    @torch.no_grad()
    def _accuracy(self) -> float:
        self.module.eval()
        batches = self._test.batches(self.plan.batch_size)
        return sum(int((self.module(images).argmax(1) == labels).sum()) for images, labels in batches) / len(self._test)

    def _save(self, index: int) -> Path:
        path = self._stem.with_name(f"{self._stem.name}-epoch{index}.pth")
        _refuse_to_overwrite(path.parent, path.name)  # Another run may have started in the same folder.
        buffer = io.BytesIO()
        torch.save({key: value.cpu() for key, value in self.module.state_dict().items()}, buffer)
        write_atomically(path, buffer.getvalue())
        return path


def _plan(name: str, **options: float | None) -> Plan:
    if name not in PLANS:
        if name in REFERENCES:
            raise BadInput(
                f"{name} has no data set of its own. Train it with your own script and serve it with --weights FILE, "
                f"or train one of {', '.join(PLANS)}."
            )
        raise Missing(f"{name!r} is no network that can be trained here. Choose one of {', '.join(PLANS)}.")
    given = {option: value for option, value in options.items() if value is not None}
    for option, value in given.items():
        if not 0 < value < 1e9:
            raise BadInput(f"--{option.replace('_', '-')} is {value}. Give a number above 0 and below 1e9.")
    return replace(PLANS[name], **given)  # type: ignore[arg-type]


def _refuse_to_overwrite(folder: Path, pattern: str) -> None:
    if earlier := sorted(folder.glob(pattern)):
        raise BadInput(f"{earlier[0]} is from another run. Name another folder with -o, or remove that run's files.")


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        what = error.filename or "A file"
        raise BadInput(f"{what} cannot be used: {error.strerror}. Check the path and the free space.") from error
    except torch.OutOfMemoryError as error:
        raise TooLarge("The device ran out of memory. Give a smaller --batch-size.") from error
