"""The client for asyncio: the same calls, each on a thread that cancelling its task releases.

gRPC, the copies and the files all let go of the interpreter, and assembling a gigabyte on the loop would stall it.
"""

import asyncio
import contextvars
import functools
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from layerscope._channel import CALLS, Calls
from layerscope._client import Model, Scope, Weights
from layerscope._connect import connect
from layerscope._endpoint import Access
from layerscope._listings import ModelInfo
from layerscope.options import Selector
from layerscope.results import Results
from layerscope.views.files import StrPath
from layerscope.why.diff import Diff

P = ParamSpec("P")
T = TypeVar("T")

# Not the loop's own pool, which is small: a watch keeps its thread for as long as the next step takes.
_threads = ThreadPoolExecutor(512, "layerscope-async")
_END: Any = object()


async def _run(calls: Calls, work: Callable[[], T]) -> T:
    context = contextvars.copy_context()
    context.run(CALLS.set, calls)
    running = asyncio.get_running_loop().run_in_executor(_threads, context.run, work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        calls.cancel()
        # So that whatever it held, such as a run's folder, is free when the task has ended.
        await asyncio.gather(running, return_exceptions=True)
        raise


class AsyncStream(Generic[T]):
    """Use it with `async with`, and `async for`. Its other attributes are those of the synchronous stream."""

    def __init__(self, start: Callable[[], Iterator[T]]) -> None:
        self._start, self._calls = start, Calls()
        self._stream: Any = None

    async def __aenter__(self) -> Self:
        await self._with_stream(lambda _: None)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._calls.cancel()
        if self._stream is not None:
            await _run(self._calls, self._stream.__exit__)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        item: T = await self._with_stream(lambda stream: next(stream, _END))
        if item is _END:
            raise StopAsyncIteration
        return item

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    async def collect(self) -> Results[Any]:
        """As `Inspection.collect`."""
        results: Results[Any] = await self._with_stream(lambda stream: stream.collect())
        return results

    async def by_probe(self, count: int) -> list[Results[Any]]:
        """As `Inspection.by_probe`."""
        return list(await self._with_stream(lambda stream: stream.by_probe(count)))

    async def _with_stream(self, use: Callable[[Any], Any]) -> Any:
        def work() -> Any:
            if self._stream is None:
                self._stream = self._start()
            return use(self._stream)

        return await _run(self._calls, work)


def _awaited(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(Calls(), lambda: method(self._sync, *args, **kwargs))

    return call


def _streamed(method: Callable[Concatenate[Any, P], Iterator[T]]) -> Callable[Concatenate[Any, P], AsyncStream[T]]:
    @functools.wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> AsyncStream[T]:
        return AsyncStream(lambda: method(self._sync, *args, **kwargs))

    return call


class AsyncWeights:
    """`Weights`, with calls that are awaited."""

    def __init__(self, sync: Weights) -> None:
        self._sync = sync

    def __repr__(self) -> str:
        return f"<Async{repr(self._sync)[1:]}"

    parameters = _awaited(Weights.parameters)
    inspect_parameters = _streamed(Weights.inspect_parameters)

    async def diff(self, other: "AsyncWeights", layers: Selector = None, *, timeout: float | None = None) -> Diff:
        """As `Weights.diff`."""
        second: Any = getattr(other, "_sync", other)
        return await _run(Calls(), lambda: self._sync.diff(second, layers, timeout=timeout))


class AsyncModel(AsyncWeights):
    """`Model`, with calls that are awaited."""

    _sync: Model

    @property
    def name(self) -> str:
        return self._sync.name

    @property
    def info(self) -> ModelInfo:
        return self._sync.info

    load = _awaited(Model.load)
    unload = _awaited(Model.unload)
    reload = _awaited(Model.reload)
    layers = _awaited(Model.layers)
    summary = _awaited(Model.summary)
    predict = _awaited(Model.predict)
    activations = _awaited(Model.activations)
    grids = _awaited(Model.grids)
    stats = _awaited(Model.stats)
    explain = _awaited(Model.explain)
    attention = _awaited(Model.attention)
    find_nan = _awaited(Model.find_nan)
    compare = _awaited(Model.compare)
    evaluate = _awaited(Model.evaluate)
    inspect = _streamed(Model.inspect)
    stream = _streamed(Model.stream)
    watch = _streamed(Model.watch)


class AsyncScope:
    """A connection to one server. Tasks may share it."""

    def __init__(self, sync: Scope) -> None:
        self._sync = sync

    @property
    def address(self) -> str:
        return self._sync.address

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncScope {self.address}>"

    close = _awaited(Scope.close)
    info = _awaited(Scope.info)
    models = _awaited(Scope.models)
    checkpoints = _awaited(Scope.checkpoints)
    render = _awaited(Scope.render)

    async def model(self, name: str, *, timeout: float | None = None) -> AsyncModel:
        """As `Scope.model`."""
        return AsyncModel(await _run(Calls(), lambda: self._sync.model(name, timeout=timeout)))

    def checkpoint(self, path: StrPath) -> AsyncWeights:
        """As `Scope.checkpoint`."""
        return AsyncWeights(self._sync.checkpoint(path))


def aconnect(address: str | None = None, **access: Unpack[Access]) -> AsyncScope:
    """As `connect`, for asyncio. Calls are awaited, and `inspect`, `stream` and `watch` take `async with`."""
    return AsyncScope(connect(address, **access))
