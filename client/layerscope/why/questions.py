"""What the questions about a pass share, in asking and in reading the answer."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

from google.protobuf.message import DecodeError, Message

from layerscope._channel import Channel
from layerscope._inputs import InputWriter
from layerscope._inspection import Inspection
from layerscope._requests import seal
from layerscope.errors import Error, InvalidInput, NotFound
from layerscope.results import Results
from layerscope.v1 import explain_pb2, service_pb2
from layerscope.views.grid import Format
from layerscope.why.steering import Edit, write_steering
from layerscope.wire.options import encode_options

M = TypeVar("M", bound=Message)


class PicturedOptions(TypedDict, total=False):
    edits: Sequence[Edit] | None
    cmap: str | None
    width: int | None
    format: Format | None
    timeout: float | None


def check_options(given: Collection[str], known: Collection[str]) -> None:
    if unknown := set(given) - set(known):
        raise InvalidInput(str(NotFound.among("option of the call", min(unknown), known)))


def write_pictured(
    message: explain_pb2.Explain | explain_pb2.Attention, model: str, x: Any, options: Mapping[str, Any]
) -> InputWriter:
    """Writes the pass and the picture's options."""
    writer = InputWriter()
    message.forward.model = model
    writer.input(message.forward.input, x)
    write_steering(message.forward.steering, {"target": options.get("target"), "edits": options.get("edits")}, writer)
    encode_options({key: options.get(key) for key in ("cmap", "width", "format")}, message.picture)
    return writer


def ask(
    channel: Channel, request: service_pb2.InspectRequest, writer: InputWriter, timeout: float | None
) -> Inspection:
    return Inspection(channel.inspect(seal(request, writer), timeout))


def read_message(results: Results[Any], name: str, kind: type[M]) -> M:
    try:
        return kind.FromString(results[name].tobytes())
    except (DecodeError, KeyError):
        raise Error("the server sent a malformed answer; check that it is a layerscope server") from None


def optional(message: Message, field: str) -> Any:
    """A field's value, or None where it is not set."""
    return getattr(message, field) if message.HasField(field) else None
