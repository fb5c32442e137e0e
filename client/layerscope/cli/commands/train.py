"""`layerscope train`."""

import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from layerscope import _seam
from layerscope.cli.flags import Json
from layerscope.cli.progress import progress_bar
from layerscope.cli.terminal import note, print_json, say
from layerscope.views.files import expanded


def train(
    *,
    name: Annotated[str, Argument(metavar="NAME", help="lenet, lenet-sigmoid or nin.")],
    data: Annotated[Path | None, Option(metavar="DIR", help="A folder of idx files. Default: download them.")] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="Where checkpoints go. Default runs/NAME.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="INTEGER", help="Passes over the training set.")] = None,
    batch_size: Annotated[int | None, Option(metavar="INTEGER", help="Examples in each step.")] = None,
    lr: Annotated[float | None, Option(metavar="NUMBER", help="The learning rate.")] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Where to train. Default: CUDA if present.")] = None,
    seed: Annotated[int, Option(metavar="INTEGER", help="For the first weights and the order of examples.")] = 0,
    listen: Annotated[
        str | None, Option(metavar="ADDRESS", help="Let `layerscope watch` follow the run, as at 127.0.0.1:50051.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Each network has its own default epochs, batch size and learning rate."""
    tell = note if as_json else say
    advance: Callable[[int, int], None]
    finished = []
    with (
        _seam.train(
            name,
            data=data and expanded(data),
            out=expanded(out or Path("runs", name)),
            epochs=epochs,
            batch_size=batch_size,
            lr=lr,
            device=device,
            seed=seed,
            progress=lambda _, done, total: advance(done, total),
        ) as run,
        _watchable(run.module, name, listen),
    ):
        for index in range(1, run.plan.epochs + 1):
            title = f"Epoch {index}/{run.plan.epochs}"
            with progress_bar(title) as advance:  # The callback above finds it by name.
                epoch = next(run)
            tell(
                f"{title}  loss {epoch.loss:.4f}  test accuracy {epoch.accuracy:.2%}  "
                f"{epoch.examples_per_second:,.0f} examples/s  {epoch.checkpoint}"
            )
            finished.append(asdict(epoch) | {"checkpoint": str(epoch.checkpoint)})
    if as_json:
        print_json(finished)


def _watchable(module: object, name: str, listen: str | None) -> AbstractContextManager[object]:
    if listen is None:
        return nullcontext()
    handle = _seam.attach(module, name=name, listen=listen)
    if handle.address:
        note(f"Watch it with: layerscope watch {name} --server {shlex.quote(handle.address)}")
    return handle
