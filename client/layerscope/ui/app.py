"""The viewer's routes."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

import layerscope as ls
from layerscope.ui import live
from layerscope.ui.backend import UPLOAD_BYTES, Backend
from layerscope.ui.explore import Explore
from layerscope.ui.fields import Fields, read_body
from layerscope.ui.guard import LOOPBACK, Guard
from layerscope.ui.parameters import Parameters
from layerscope.ui.replies import Json
from layerscope.ui.stored import Stored
from layerscope.ui.why import Why
from layerscope.views.files import StrPath

_Handler = Callable[[Fields], Json | Response]
_STATUSES = {ls.NotFound: 404, ls.InvalidInput: 400, ls.LimitExceeded: 413, ls.ModelError: 422, ls.Timeout: 504}


def create_app(
    scope: ls.Scope | None,
    *,
    runs: Sequence[StrPath] = (),
    token: str | None = None,
    hosts: Collection[str] = LOOPBACK,
    timeout: float | None = None,
    opening: str | None = None,
) -> Guard:
    """The viewer as an ASGI app, to serve or to mount under any prefix. Open it at `PREFIX/?token=` + `app.token`.

    `runs` are runs or folders of runs. `hosts` are the names by which browsers reach it. `timeout` limits each call to
    the server. `opening` is what the page's Python shows in place of `ls.connect(ADDRESS)`.
    """
    backend = Backend(scope, timeout, opening)
    explore, why, parameters, stored = Explore(backend), Why(backend), Parameters(backend), Stored(runs)
    handlers: dict[str, _Handler] = {
        "models": backend.catalogue,
        "modules": backend.modules,
        "predict": explore.predict,
        "layers/stats": explore.measure,
        "layers/grid": explore.grid,
        "layers/ahead": explore.ahead,
        "layers/value": explore.value,
        "layers/array": explore.array,
        "gradcam": why.gradcam,
        "attention": why.attention,
        "attention/layers": why.attention_layers,
        "checkpoints": parameters.checkpoints,
        "parameters/stats": parameters.measure,
        "parameters/diff": parameters.diff,
        "parameters/grid": parameters.grid,
        "parameters/array": parameters.array,
        "watch": partial(live.watch, backend),
        "watch/array": partial(live.next_array, backend),
        "runs": stored.listing,
        "runs/describe": stored.describe,
        "runs/top": stored.top,
        "runs/top/arrays": stored.top_arrays,
        "runs/confusion": stored.confusion,
        "runs/confusion/arrays": stored.confusion_arrays,
    }

    async def upload(request: Request) -> Response:
        return JSONResponse({"image": await run_in_threadpool(backend.keep, await read_body(request, UPLOAD_BYTES))})

    async def image(request: Request) -> Response:
        # An <img> finds the format by itself, and as this type no upload can ever open as a page.
        return Response(backend.image(request.path_params["key"]), media_type="application/octet-stream")

    routes = [
        *(_route(name, handler) for name, handler in handlers.items()),
        Route("/api/images", upload, methods=["POST"]),
        Route("/api/images/{key}", image),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    failures = {ls.Error: _failure, ClientDisconnect: _failure}
    return Guard(Starlette(routes=routes, exception_handlers=failures), token, hosts)


def _route(name: str, handler: _Handler) -> Route:
    def answer(fields: Fields) -> Response:
        reply = handler(fields)
        return reply if isinstance(reply, Response) else JSONResponse(reply)

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(answer, await Fields.read(request))

    return Route(f"/api/{name}", endpoint, methods=["POST"])


def _failure(_: Request, error: Exception) -> Response:
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 502)
    return JSONResponse({"error": str(error)}, status)
