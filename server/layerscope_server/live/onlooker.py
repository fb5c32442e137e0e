"""What a follower tells those who look on. No method that the script calls may wait or raise."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from torch.optim import Optimizer

from layerscope.errors import Error
from layerscope_server.capture.hooks import Interrupt
from layerscope_server.capture.tree import Site
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.failures import public_error
from layerscope_server.live.step import Tick

P = ParamSpec("P")
T = TypeVar("T", bound="Onlooker")


def contained(method: Callable[Concatenate[T, P], None]) -> Callable[Concatenate[T, P], None]:
    """A failure ends the onlooker, and does not reach the training loop."""

    @wraps(method)
    def guarded(self: T, /, *args: P.args, **kwargs: P.kwargs) -> None:
        if not self.ended.is_set():
            try:
                method(self, *args, **kwargs)
            except Interrupt as interrupt:
                self.fail(interrupt.__cause__ or interrupt)
            except Exception as error:
                self.fail(error)

    return guarded


class Onlooker(ABC):
    needs_calls = False
    """It has no use for a step that is only an update."""

    def __init__(self, outbox: Outbox) -> None:
        self.outbox = outbox
        self.ended = threading.Event()
        self.error: Error | None = None

    def fail(self, error: BaseException) -> None:
        if not self.ended.is_set():
            cause = f"a probe failed ({type(error).__name__}: {error}); watch other layers, or with other options"
            public = public_error(error) or Error(cause)
            self.error = type(public)(str(public))  # Anew, since a traceback would keep the step's tensors.
            self.ended.set()
        self._drop()

    def surround(self, stack: ExitStack) -> None:  # noqa: B027
        """Enters whatever is to last while the model runs."""

    @property
    @abstractmethod
    def tracing(self) -> bool:
        """It wants to hear of the layers of the call that has begun."""

    @abstractmethod
    def hide(self, hidden: Collection[Site], /) -> None:
        """These modules run inside compiled code."""

    @abstractmethod
    def begin(self, tick: Tick, call: tuple[tuple[Any, ...], dict[str, Any]] | None, /) -> None: ...

    @abstractmethod
    def enter(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> None: ...

    @abstractmethod
    def leave(self, site: Site, output: Any, /) -> None: ...

    @abstractmethod
    def returned(self, index: int, output: Any, /) -> None: ...

    @abstractmethod
    def update(self, optimiser: Optimizer, /) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _drop(self) -> None:
        """Lets go of the step in hand."""
