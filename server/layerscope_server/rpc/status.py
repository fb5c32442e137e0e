"""Turns exceptions into gRPC statuses."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from layerscope_server.failures import public_error

_log = logging.getLogger("layerscope")
_MAX_DETAIL_BYTES = 2000  # Percent-encoded, this stays under the 8 KiB of metadata that a default channel accepts.


@contextmanager
def as_status(context: grpc.ServicerContext) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        public = public_error(error)
        if public is None and context.is_active():
            _log.exception("a call failed")
        code = grpc.StatusCode[public.status] if public else grpc.StatusCode.INTERNAL
        text = str(public) if public else f"the server failed ({type(error).__name__}: {error}); see its log"
        details = " ".join(text.splitlines()).encode(errors="backslashreplace")
        if len(details) > _MAX_DETAIL_BYTES:
            # The cause comes first and the remedy last, so it is the middle that goes.
            details = details[: _MAX_DETAIL_BYTES - 400] + " … ".encode() + details[-400:]
        context.set_code(code)
        context.set_details(details.decode(errors="ignore"))
