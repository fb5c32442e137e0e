"""A client written from proto/ alone. It runs where only the generated code, grpcio and protobuf can be imported."""

import json
import os
import sys
from pathlib import Path

import grpc

from layerscope.v1 import probe_pb2, service_pb2, service_pb2_grpc, steering_pb2, tensor_pb2

address, folder = sys.argv[1], Path(sys.argv[2])
header = [("authorization", "Bearer " + os.environ["LAYERSCOPE_TOKEN"])]
stub = service_pb2_grpc.LayerscopeServiceStub(grpc.insecure_channel(address))
data = (folder / "input").read_bytes()
kind = tensor_pb2.TensorType(dtype=tensor_pb2.DTYPE_FLOAT32, shape=[len(data) // 4096, 1, 32, 32])


def request(blob):
    given = tensor_pb2.Input(tensor=tensor_pb2.Tensor(type=kind, blob=blob))
    forward = steering_pb2.Forward(model="lenet", input=given)
    return service_pb2.InspectRequest(forward=forward, probes=[probe_pb2.Probe(tensors=probe_pb2.TensorsView())])


def read(messages):
    payloads, shapes = {}, {}
    for message in messages:
        assert message.ByteSize() < 1.51 * 2**20
        for part in message.parts:
            if part.HasField("result"):
                name = part.result.name
                payloads[name], shapes[name] = bytearray(), list(part.result.tensor.shape)
            elif part.HasField("data"):
                payloads[name] += part.data
    assert part.HasField("end")
    return payloads, shapes


inline = request(tensor_pb2.Blob(data=data))
payloads, shapes = read(stub.Inspect(inline, metadata=header))
uploads = [service_pb2.UploadRequest(request=request(tensor_pb2.Blob(upload_size=len(data))))]
uploads += [service_pb2.UploadRequest(data=data[at : at + 99_999]) for at in range(0, len(data), 99_999)]
assert read(stub.Upload(iter(uploads), metadata=header)) == (payloads, shapes)
for name, payload in payloads.items():
    (folder / name).write_bytes(payload)
prediction = stub.Predict(service_pb2.PredictRequest(model="lenet", input=inline.forward.input, top=1), metadata=header)
summary = stub.Summarize(service_pb2.SummarizeRequest(model="lenet"), metadata=header).summary
classes = [sample.classes[0].label for sample in prediction.samples]
print(json.dumps({"shapes": shapes, "classes": classes, "params": summary.total_params}))
