"""Which exceptions are a user's to mend, and as which of the client's errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from layerscope.errors import Error, InvalidInput, LimitExceeded, NotFound
from layerscope_models.errors import BadInput, Missing, TooLarge


def public_error(error: BaseException) -> Error | None:
    """None for a fault of the server's own."""
    if isinstance(error, Error):
        return error
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return LimitExceeded("the server ran out of memory; send a smaller batch, or select fewer layers")
    if isinstance(error, BadInput):
        kind = (
            NotFound if isinstance(error, Missing) else LimitExceeded if isinstance(error, TooLarge) else InvalidInput
        )
        return kind(str(error))
    return None


@contextmanager
def public_errors() -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise public_error(error) or error from None
