"""`layerscope ui`."""

import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import layerscope as ls
from layerscope.addresses import parse_address
from layerscope.cli.flags.target import Target
from layerscope.cli.terminal import note
from layerscope.views.files import expanded

_MODELS = "Models to load. With --server, the one to open first."
_RUNS = "A run that `evaluate` wrote, or a folder of runs. Repeatable."
_CHECKPOINTS = "A folder of checkpoints to view and compare. Repeatable."
_LISTEN = "Where to serve the page. Default: 127.0.0.1:7860, or a free port if that is taken."


def ui(
    *,
    models: Annotated[list[str] | None, Argument(metavar="MODEL", help=_MODELS)] = None,
    runs: Annotated[list[Path] | None, Option(metavar="DIR", help=_RUNS)] = None,
    checkpoints: Annotated[list[Path] | None, Option(metavar="DIR", help=_CHECKPOINTS)] = None,
    listen: Annotated[str | None, Option(metavar="HOST:PORT", help=_LISTEN)] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the link.")] = False,
    target: Target,
) -> None:
    """Ctrl-C ends it."""
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise ls.Unavailable("the viewer is not installed; run: pip install 'layerscope[ui]'")
    from layerscope.ui import LOOPBACK, create_app
    from layerscope.ui.hosting import bind, host, link

    names = models or []
    has_models = bool(names or checkpoints or target.settings.given() or target.remote.address)
    if not has_models and not runs:
        raise ls.InvalidInput("there is nothing to view; name a model (`layerscope ui lenet`), --server or --runs")
    if missing := [folder for folder in runs or () if not expanded(folder).is_dir()]:
        raise ls.NotFound(f"there is no folder {str(missing[0])!r}; give --runs one that `evaluate` wrote")
    address = parse_address(listen) if listen else None
    stdout = sys.stdout  # The scope turns it into stderr.
    with bind(address) as listener, ExitStack() as stack:
        scope = stack.enter_context(target.scope(*names, checkpoints=checkpoints or ())) if has_models else None
        first = target.resolve(scope, *names)[0].name if scope and names else ""
        if scope:
            scope.info(timeout=target.timeout)  # A wrong address or token is better told here than in the page.
        hosts = (*LOOPBACK, address.host) if address else LOOPBACK
        app = create_app(
            scope, runs=runs or (), hosts=hosts, timeout=target.timeout, opening=_opening(target, names, checkpoints)
        )
        if address and not address.is_local:
            note("The page travels unencrypted. Across a network, use an SSH tunnel or a proxy with TLS.")
        print(f"Open {link(listener, app.token, first)}", file=stdout, flush=True)
        # Every user of a machine can read the browser's command line, so that link works only once.
        host(app, listener, browse=None if no_browser else link(listener, app.ticket(), first))


def _opening(target: Target, names: list[str], checkpoints: list[Path] | None) -> str | None:
    """The Python that loads the same models."""
    if target.remote.address:
        return None
    folders = {"checkpoints": list(map(str, checkpoints))} if checkpoints else {}
    settings = (target.settings.keywords() | folders).items()
    keywords = [f"{key}={str(value) if isinstance(value, Path) else value!r}" for key, value in settings]
    return f"ls.embedded({', '.join([repr(names)] * target.takes_specs + keywords)})"
