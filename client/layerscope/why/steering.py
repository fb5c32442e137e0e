"""What a call can ask of the pass itself: where to stop, what to differentiate, and what to edit."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

import numpy as np

from layerscope._inputs import InputWriter, as_array
from layerscope._prediction import Class
from layerscope._probes import selector_items
from layerscope.errors import InvalidInput
from layerscope.options import Region, Selector
from layerscope.v1 import steering_pb2
from layerscope.wire.options import encode_options


@dataclass(frozen=True)
class Channel:
    layer: str
    index: int
    token: int | None


@dataclass(frozen=True)
class Edit:
    """Made by `zero`, `scale`, `add` and `patch`."""

    message: steering_pb2.Edit
    field: str = ""
    value: Any = None
    """An array or an input, for that field. Its bytes are written when a request is."""


Target = int | str | Sequence[int | str] | Channel


class Steering(TypedDict, total=False):
    stop_after: str | None
    """Ends the pass when this module call has returned."""
    target: Target | None
    """What `@grad` differentiates: a class by index or label, a token, one of those for each sample, or `channel`."""
    edits: Sequence[Edit] | None


def channel(layer: str, index: int, *, token: int | None = None) -> Channel:
    """As a target: the sum of one channel of a layer, over space and tokens or at one `token`."""
    return Channel(layer, index, token)


def _edit(layers: Selector, where: Region, **change: Any) -> steering_pb2.Edit:
    if layers is None:
        raise InvalidInput("an edit has no default layers; name the ones to change")
    if unknown := where.keys() - Region.__optional_keys__:
        raise InvalidInput(f"an edit takes no {min(unknown)}=; use samples=, channels=, tokens= or layout=")
    message = steering_pb2.Edit(layers=selector_items(layers), **change)
    encode_options(where, message.where)
    return message


def zero(layers: Selector, **where: Unpack[Region]) -> Edit:
    """Switches the selected tensors off, or some of their samples, channels or tokens."""
    return Edit(_edit(layers, where, zero=steering_pb2.Edit.Zero()))


def scale(layers: Selector, factor: float, **where: Unpack[Region]) -> Edit:
    """Multiplies the selected tensors, or a region of them, by `factor`."""
    if not hasattr(factor, "__float__") or np.ndim(factor) or isinstance(factor, np.complexfloating):
        raise InvalidInput(f"ls.scale takes one real number, not a {type(factor).__name__}")
    return Edit(_edit(layers, where, scale=float(factor)))


def add(layers: Selector, values: Any, **where: Unpack[Region]) -> Edit:
    """Adds a number, a vector along the channels, or an array that broadcasts to the edited part."""
    return Edit(_edit(layers, where), "add", as_array(values))


def patch(layers: Selector, values: Any = None, *, input: Any = None, **where: Unpack[Region]) -> Edit:
    """Puts `values` in place of the edited part, or the values that `input` gives there, which stay on the server."""
    if (values is None) == (input is None):
        raise InvalidInput(
            "ls.patch needs one source; pass an array, or input= for the values that another input gives"
        )
    message = _edit(layers, where)
    return Edit(message, "patch", as_array(values)) if input is None else Edit(message, "patch_from", input)


def _write_target(message: steering_pb2.Target, target: Any) -> None:
    if isinstance(target, Channel):
        message.channel.CopyFrom(
            steering_pb2.Target.Channel(layer=target.layer, channel=target.index, token=target.token)
        )
        return
    target = target.tolist() if hasattr(target, "tolist") else target
    for each in target if isinstance(target, list) or type(target) is tuple else [target]:
        each = each.id if isinstance(each, Class) else each
        key: dict[str, Any] = {"label": each} if isinstance(each, str) else {"index": operator.index(each)}
        message.classes.classes.add(**key)
    if not message.classes.classes:
        raise ValueError("it is empty")


def write_steering(message: steering_pb2.Steering, steering: Steering, writer: InputWriter) -> None:
    if stop_after := steering.get("stop_after"):
        if not isinstance(stop_after, str):
            raise InvalidInput(f"stop_after={stop_after!r} is not valid; name one layer")
        message.stop_after = stop_after
    if (target := steering.get("target")) is not None:
        try:
            _write_target(message.target, target)
        except (TypeError, ValueError):
            raise InvalidInput(
                f"target={target!r} is not valid; pass a class's index or label, a list of them, or ls.channel(...)"
            ) from None
    if (edits := steering.get("edits")) is None:
        return
    for edit in edits if isinstance(edits, Iterable) else [edits]:
        if not isinstance(edit, Edit):
            raise InvalidInput(f"a {type(edit).__name__} is no edit; use ls.zero, ls.scale, ls.add or ls.patch")
        written = message.edits.add()
        written.CopyFrom(edit.message)
        if edit.field:
            (writer.input if edit.field == "patch_from" else writer.tensor)(getattr(written, edit.field), edit.value)
