"""Turns exceptions into gRPC statuses."""

import logging

import grpc

from layerscope.errors import Error
from layerscope.wire.statuses import OWN_STATUS
from layerscope_server.failures import public_error

_log = logging.getLogger("layerscope")
_MAX_DETAIL_BYTES = 2000  # Percent-encoded, this stays under the 8 KiB of metadata that a default channel accepts.


def set_status(context: grpc.ServicerContext, error: Exception) -> tuple[str, str]:
    """Returns the name of the code, and the message."""
    public = public_error(error)
    if public is None:
        if context.is_active():
            _log.error("a call failed", exc_info=error)
        public = Error(f"the server failed ({type(error).__name__}: {error}); see its log")
    details = " ".join(str(public).splitlines()).encode(errors="backslashreplace")
    if len(details) > _MAX_DETAIL_BYTES:
        # The cause comes first and the remedy last, so it is the middle that goes.
        details = details[: _MAX_DETAIL_BYTES - 400] + " … ".encode() + details[-400:]
    text = details.decode(errors="ignore")
    context.set_code(grpc.StatusCode[public.status])
    context.set_details(text)
    context.set_trailing_metadata((OWN_STATUS,))
    return public.status, text
