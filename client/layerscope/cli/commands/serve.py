"""`layerscope serve`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import layerscope as ls
from layerscope import _seam
from layerscope._listings import decode_listing
from layerscope.cli.commands.listings import print_models
from layerscope.cli.flags.serving import LimitFlags, ListeningFlags, read_limits
from layerscope.cli.flags.settings import Settings
from layerscope.cli.terminal import note, say
from layerscope.listening import Listening


def serve(
    *,
    specs: Annotated[
        list[str] | None,
        Argument(metavar="SPEC", help="A model, such as lenet, or a named one: r50=torchvision:resnet50."),
    ] = None,
    checkpoints: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Let clients read the checkpoints under it. Repeatable.")
    ] = None,
    datasets: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Let clients evaluate the data sets under it. Repeatable.")
    ] = None,
    lazy: Annotated[bool, Option("--lazy", help="Load each model on its first use.")] = False,
    drain_seconds: Annotated[
        float, Option(metavar="SECONDS", min=0, max=86_400, help="How long calls may go on after SIGTERM or Ctrl-C.")
    ] = 25,
    listening: ListeningFlags,
    settings: Settings,
    limits: LimitFlags,
) -> None:
    if not specs and settings.config is None and (settings.given() or not checkpoints):
        raise ls.InvalidInput("there is no model to serve; name one, as in `layerscope serve lenet`, or give --config")
    with _interruptible():
        server = _seam.serve(
            specs or [],
            listen=Listening(**asdict(listening)),
            limits=read_limits(limits),
            checkpoints=checkpoints or (),
            datasets=datasets or (),
            lazy=lazy,
            **settings.keywords(),
        )
        grace = 0.0
        try:
            print_models([decode_listing(ls.ModelInfo, each) for each in server.catalogue.models()])
            say(f"Listening on {server.address}")
            if server.token_file:
                note(f"Your clients on this machine find their token in {server.token_file}")
            if server.metrics_address:
                note(f"Metrics are at http://{server.metrics_address}/metrics")
            server.wait()
        except KeyboardInterrupt:
            grace = drain_seconds
        finally:
            with suppress(KeyboardInterrupt):  # A second one ends the drain.
                server.stop(grace)
    note("Stopped")


@contextmanager
def _interruptible() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C. So does SIGINT in a background job, which starts with it ignored."""
    before = {each: signal.signal(each, signal.default_int_handler) for each in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
