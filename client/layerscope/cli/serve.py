"""`layerscope serve`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import layerscope as ls
from layerscope import _seam
from layerscope.cli.listings import print_models
from layerscope.cli.settings import Settings
from layerscope.cli.terminal import note, say

_GRACE_SECONDS = 3


def serve(
    *,
    specs: Annotated[
        list[str] | None, Argument(metavar="SPEC", help="Such as lenet or r50=torchvision:resnet50.")
    ] = None,
    listen: Annotated[
        str, Option(metavar="ADDRESS", help="HOST:PORT or unix:PATH. Port 0 takes a free one.")
    ] = "127.0.0.1:50051",
    checkpoints: Annotated[
        list[Path] | None, Option(metavar="DIR", help="Let clients read the checkpoints under it. Repeatable.")
    ] = None,
    settings: Settings,
) -> None:
    """Keep models resident and serve them over gRPC."""
    if not specs and settings.config is None and (settings.given() or not checkpoints):
        raise ls.InvalidInput("there is no model to serve; name one, as in `layerscope serve lenet`, or give --config")
    with _interruptible():
        server = _seam.serve(specs or [], listen=listen, checkpoints=checkpoints or (), **settings.keywords())
        try:
            with suppress(KeyboardInterrupt):
                with ls.connect(server.address) as scope:
                    print_models(scope.models())
                say(f"Listening on {server.address}")
                server.wait()
        finally:
            server.stop(_GRACE_SECONDS)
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
