"""ModelMetadata: the tensors of a pass over a blank input, since a PyTorch model declares none."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from layerscope.errors import InvalidInput, ModelError
from layerscope.v1 import probe_pb2, result_pb2, steering_pb2, tensor_pb2
from layerscope.v1 import service_pb2 as pb
from layerscope.wire.dtypes import dtype_name, tensor_type
from layerscope_server.capture.resident import Resident
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.named import dtype_text
from layerscope_server.open_inference.messages import message
from layerscope_server.open_inference.tensors import DATATYPES
from layerscope_server.plain_calls import Inspect, gather
from layerscope_server.probes.tensors import as_bytes
from layerscope_server.sources.blank import blank_batch


def _input(value: Any) -> tensor_pb2.Input:
    if not isinstance(value, torch.Tensor):
        raise InvalidInput("this protocol carries only tensors")
    blob = tensor_pb2.Blob(data=as_bytes(value.cpu()).numpy().tobytes())
    return tensor_pb2.Input(tensor=tensor_pb2.Tensor(type=tensor_type(dtype_text(value.dtype), value.shape), blob=blob))


def _blank_pass(resident: Resident, inspect: Inspect, check: Callable[[], None]) -> list[result_pb2.Result]:
    resident.require_passes()
    feed, forward = blank_batch(resident, check).feed, steering_pb2.Forward(model=resident.name)
    forward.input.tuple.items.extend(map(_input, feed.args))
    for key, value in () if feed.args else feed.kwargs.items():
        forward.input.dict.entries.add(key=key, value=_input(value))
    probe = probe_pb2.Probe(layers=["@input", "@output", "*"], stats=probe_pb2.StatsView(bins=1))
    _, results = gather(inspect(pb.InspectRequest(forward=forward, probes=[probe])))
    return [head for head, _ in results.values()]


def _input_name(key: str) -> str:
    return f"input__{key}" if key.isdigit() else key or "input"


def model_metadata(catalogue: Catalogue, name: str, inspect: Inspect, check: Callable[[], None]) -> Any:
    reply = message("ModelMetadataResponse", name=name, versions=["1"], platform="pytorch")
    with catalogue.residency.use(name, check) as resident:
        heads = []
        with suppress(InvalidInput, ModelError):
            heads = _blank_pass(resident, inspect, check)
        for head in sorted(heads, key=lambda head: not head.name.startswith("@output")):
            if datatype := DATATYPES.get(dtype_name(head.stats.type.dtype)):
                # One pass cannot tell which of the other axes follow the input.
                shape = [
                    size if axis == "C" else -1 for size, axis in zip(head.stats.type.shape, head.layout, strict=True)
                ]
                if head.name.startswith("@input"):
                    reply.inputs.add(name=_input_name(head.name.partition("/")[2]), datatype=datatype, shape=shape)
                else:
                    reply.outputs.add(name=head.name, datatype=datatype, shape=shape)
        if not heads:
            for output in ["@output", *(layer.name for layer in catalogue.layers(name, (), check))]:
                reply.outputs.add(name=output)
    return reply
