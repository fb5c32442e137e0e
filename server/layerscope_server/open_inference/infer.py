"""ModelInfer: one pass with one probe of tensors, whose selector is the names of the outputs."""

import re
from typing import Any

from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.limits import Limits
from layerscope.v1 import probe_pb2, result_pb2
from layerscope.v1 import service_pb2 as pb
from layerscope.wire.dtypes import dtype_name
from layerscope.wire.options import encode_options
from layerscope_server.open_inference.messages import message
from layerscope_server.open_inference.tensors import DATATYPES, read_input
from layerscope_server.plain_calls import Inspect, gather

REPLY_BYTES = 2**31 - 1
_FRAMING_BYTES = 64  # More than the tags, lengths and datatype around one output.
_PARAMETERS = ("pool", "size", "dtype", "layout", "stop_after")


def _inspection(request: Any, limits: Limits) -> pb.InspectRequest:
    options = {key: value for key, each in request.parameters.items() for _, value in each.ListFields()}
    if unknown := sorted(options.keys() - set(_PARAMETERS)):
        raise InvalidInput(f"the parameter {unknown[0]!r} is not known; use {', '.join(_PARAMETERS)}")
    for output in request.outputs:
        if output.parameters:
            raise InvalidInput(f"an output's {min(output.parameters)!r} is not offered; leave it out, for the tensor")
    probe = probe_pb2.Probe(layers=[each.name for each in request.outputs] or ["@output"])
    probe.tensors.SetInParent()
    inspection = pb.InspectRequest()
    inspection.forward.model = request.model_name
    inspection.forward.input.CopyFrom(read_input(request, limits))
    inspection.forward.steering.stop_after = str(options.pop("stop_after", ""))
    encode_options(options, probe.reduction)
    inspection.probes.append(probe)
    return inspection


def infer(request: Any, inspect: Inspect, limits: Limits) -> bytes:
    """The serialised reply. Outputs that were asked for by name come first, in that order."""
    room = REPLY_BYTES - len(request.id.encode()) - (1 << 16)

    def admit(result: result_pb2.Result) -> None:
        nonlocal room
        if (dtype := dtype_name(result.tensor.dtype)) not in DATATYPES:
            raise InvalidInput(f"{result.name!r} is {dtype}, which this protocol lacks; read it through Inspect")
        room -= result.size + result.ByteSize() + _FRAMING_BYTES
        if room < 0:
            raise LimitExceeded(
                f"with {result.name!r} the reply would pass protobuf's 2 GiB; ask for fewer outputs, send a smaller "
                "batch, set the parameter `pool`, or stream it through Inspect"
            )

    start, results = gather(inspect(_inspection(request, limits)), admit)
    reply = message("ModelInferResponse", model_name=request.model_name, model_version="1", id=request.id)
    reply.parameters["untrained"].bool_param = start.untrained
    # A first call's own name has no `#0`, and a client looks its output up by the name that it gave.
    asked = {re.sub(r"#0(?!\d)", "", each.name): each.name for each in request.outputs}
    contents = []
    for name in [*(each for each in asked if each in results), *(each for each in results if each not in asked)]:
        head, payload = results.pop(name)
        datatype = DATATYPES[dtype_name(head.tensor.dtype)]
        output = reply.outputs.add(name=asked.get(name, name), datatype=datatype, shape=head.tensor.shape)
        output.parameters["layout"].string_param = head.layout
        # protobuf merges concatenated messages, so its copies of a tensor last for that tensor only.
        contents.append(message("ModelInferResponse", raw_output_contents=[bytes(payload)]).SerializeToString())
    return b"".join([reply.SerializeToString(), *contents])
