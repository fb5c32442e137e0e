"""Probe options, between Python keywords and the proto fields of the same names."""

import operator
from collections.abc import Mapping
from typing import Any

from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.message import Message

from layerscope.errors import InvalidInput, NotFound
from layerscope.v1 import probe_pb2

_RANGE = "_range"


def _choices(enum: EnumDescriptor) -> dict[str, int]:
    return {value.name.partition("_")[2].lower(): value.number for value in enum.values if value.number}


def _indices(name: str, value: Any) -> probe_pb2.Indices:
    if isinstance(value, slice):
        bounds: dict[str, Any] = {key: getattr(value, key) for key in ("start", "stop", "step")}
        return probe_pb2.Indices(slice=probe_pb2.Indices.Slice(**bounds))
    if hasattr(value, "__index__") and not getattr(value, "ndim", 0):
        raise InvalidInput(
            f"{name}={value} is ambiguous; write [{value}] for that one, or slice({value}) for the first {value}"
        )
    if any(isinstance(each, bool) for each in getattr(value, "tolist", lambda: value)()):
        raise TypeError("it takes positions, not a mask")
    return probe_pb2.Indices(list=probe_pb2.Indices.List(values=[operator.index(each) for each in value]))


def _set(message: Message, name: str, value: Any) -> None:
    fields = message.DESCRIPTOR.fields_by_name
    if name + _RANGE in fields and not isinstance(value, str):
        low, high = value
        getattr(message, name + _RANGE).CopyFrom(probe_pb2.Range(low=low, high=high))
    elif enum := fields[name].enum_type:
        choices = _choices(enum)  # type: ignore[arg-type]
        # np.float16, np.dtype("float16") and torch.float16 all mean "float16".
        word = getattr(value, "__name__", str(value)).removeprefix("torch.")
        if word not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        setattr(message, name, choices[word])
    elif fields[name].message_type:
        getattr(message, name).CopyFrom(_indices(name, value))
    elif isinstance(value, int) and not 0 <= value < 2**32:
        raise ValueError("give a whole number above zero")
    else:
        setattr(message, name, value)


def encode_options(options: Mapping[str, Any], *messages: Message) -> None:
    """Writes each option into whichever of `messages` has a field of its name."""
    homes = {name: message for message in messages for name in message.DESCRIPTOR.fields_by_name}
    for name, value in options.items():
        if name not in homes:
            raise InvalidInput(str(NotFound.among("option", name, homes)))
        try:
            if value is not None:
                _set(homes[name], name, value)
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"{name}={value!r} is not valid: {error}") from None


def decode_options(*messages: Message) -> Any:
    """The keywords that `encode_options` was given."""
    options: dict[str, Any] = {}
    for message in messages:
        for field, value in message.ListFields():
            if field.enum_type:
                words = {number: word for word, number in _choices(field.enum_type).items()}
                if value not in words:
                    raise InvalidInput(f"{field.name} {value} is unknown to this server; use one of {words}")
                options[field.name] = words[value]
            elif isinstance(value, probe_pb2.Range):
                options[field.name.removesuffix(_RANGE)] = (value.low, value.high)
            elif isinstance(value, probe_pb2.Indices) and value.HasField("slice"):
                bounds = {bound.name: number for bound, number in value.slice.ListFields()}
                options[field.name] = slice(bounds.get("start"), bounds.get("stop"), bounds.get("step"))
            elif isinstance(value, probe_pb2.Indices):
                options[field.name] = list(value.list.values)
            else:
                options[field.name] = value
    return options
