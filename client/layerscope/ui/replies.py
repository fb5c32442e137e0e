"""The client's results as the page takes them."""

import base64
import io
import json
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import anyio
import numpy as np
from numpy.typing import NDArray
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

import layerscope as ls
from layerscope.views.files import safe_name

Json = dict[str, Any]


def numbers(array: NDArray[Any]) -> list[float | str]:
    """Flat. JSON has no NaN or Inf, so those go as the strings that JavaScript's `Number` reads."""
    return [x if math.isfinite(x) else json.dumps(x) for x in array.astype(np.float64).ravel().tolist()]


def picture(name: str, grid: ls.Grid) -> Json:
    """`name` is for the file that it is downloaded as."""
    return {
        "src": f"data:image/{grid.format};base64,{base64.b64encode(grid.data).decode()}",
        "file": safe_name(name) + grid.suffix,
        "title": grid.title,
        "patches": grid.patches._asdict() if grid.patches else None,
        "width": grid.width,
        "height": grid.height,
        "tiles": {
            "width": grid.tile_width,
            "height": grid.tile_height,
            **{name: getattr(grid, name).tolist() for name in ("x", "y", "samples", "channels", "dead", "heights")},
            "low": numbers(grid.low),
            "high": numbers(grid.high),
        },
    }


def statistics(stats: ls.Stats) -> Json:
    """The page says "untrained" once, and not on every row."""
    facts = stats.to_dict()
    edges = facts.pop("edges")
    return facts | {"range": edges[:1] + edges[-1:], "remarks": replace(stats, untrained=False).remarks}


def array_file(name: str, array: NDArray[Any]) -> Response:
    """`.npy` has no bfloat16 or float8, and float32 holds both exactly."""
    np.save(file := io.BytesIO(), array if array.dtype.isbuiltin == 1 else array.astype(np.float32))
    return _attachment(f"{safe_name(name)}.npy", file)


def arrays_file(name: str, **arrays: Any) -> Response:
    np.savez(file := io.BytesIO(), **arrays)
    return _attachment(f"{safe_name(name)}.npz", file)


def _attachment(filename: str, file: io.BytesIO) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(filename)}"
    return Response(file.getvalue(), 200, {"Content-Disposition": disposition}, "application/octet-stream")


class Lines(StreamingResponse):
    """A line of JSON for each item of a blocking iterator, and one for an error that ends it.

    The iterator puts its calls on the given stack, which cancels them as soon as the page goes away.
    """

    def __init__(self, produce: Callable[[ExitStack], Iterator[Json]]) -> None:
        self._calls = ExitStack()
        self._gone = False
        self._items = produce(self._calls)
        super().__init__((), media_type="application/x-ndjson")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def pump() -> None:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            # Its own limiter, or watches that wait for a step would use up the threads of all other requests.
            limiter = anyio.CapacityLimiter(1)
            while line := await anyio.to_thread.run_sync(self._next, abandon_on_cancel=True, limiter=limiter):
                await send({"type": "http.response.body", "body": line, "more_body": True})
            await send({"type": "http.response.body"})
            tasks.cancel_scope.cancel()

        with self._calls:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(pump)
                await self.listen_for_disconnect(receive)
                tasks.cancel_scope.cancel()
                self._gone = True

    def _next(self) -> bytes:
        try:
            item = next(self._items, None)
        except ls.Error as error:
            item = {"error": str(error)}
        if self._gone:  # A call may have begun since the stack was closed.
            self._calls.close()
        return b"" if item is None else json.dumps(item).encode() + b"\n"
