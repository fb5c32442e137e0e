"""The exception tree. Every message is one line that gives the cause and the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar


class Error(Exception):
    """Anything that layerscope raises on purpose."""

    status: ClassVar[str] = "INTERNAL"
    """The gRPC status code that it travels as."""


class NotFound(Error):
    """No such model, layer, checkpoint or file."""

    status = "NOT_FOUND"

    @classmethod
    def among(cls, what: str, name: str, known: Iterable[str]) -> "NotFound":
        """An error for `name` that offers the nearest of the `known` names."""
        nearest = get_close_matches(name[:200], list(dict.fromkeys(known)), n=5, cutoff=0)
        return cls(f"no {what} matches {name!r}; " + (f"nearest: {', '.join(nearest)}" if nearest else "there is none"))


class InvalidInput(Error):
    """An input or option that is malformed or does not apply."""

    status = "INVALID_ARGUMENT"


class LimitExceeded(Error):
    """A request past a stated limit, or too large for the device."""

    status = "RESOURCE_EXHAUSTED"


class Unauthenticated(Error):
    """The server did not accept the caller's credentials."""

    status = "UNAUTHENTICATED"


class Unavailable(Error):
    """The server cannot be reached or started, or the connection broke."""

    status = "UNAVAILABLE"


class Timeout(Error):
    """The call ran past its `timeout`."""

    status = "DEADLINE_EXCEEDED"


class ModelError(Error):
    """The model raised inside its own `forward`."""

    status = "FAILED_PRECONDITION"
