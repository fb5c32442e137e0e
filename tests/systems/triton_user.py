"""A user of stock tritonclient, whose process also holds our server. It runs in tritonclient's environment."""

import io
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
import tritonclient.grpc as triton
from PIL import Image
from torch import nn
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

import layerscope as ls
from layerscope._seam import serve
from layerscope.listening import Listening
from layerscope_server.open_inference.messages import SERVICE


def same_fields(ours, theirs):
    def described(message):
        return {each.number: (each.name, each.type, each.is_repeated, each.has_presence) for each in message.fields}

    assert described(ours) == described(theirs), ours.name
    for each in ours.fields:
        if each.message_type:
            same_fields(each.message_type, theirs.fields_by_name[each.name].message_type)


def tensor(name, datatype, array):
    return triton.InferInput(name, array.shape, datatype).set_data_from_numpy(array)


def outputs(*names):
    return [triton.InferRequestedOutput(name) for name in names]


reference = service_pb2.DESCRIPTOR.services_by_name[SERVICE.name]
assert reference.full_name == SERVICE.full_name
for method in SERVICE.methods:
    same_fields(method.input_type, reference.methods_by_name[method.name].input_type)
    same_fields(method.output_type, reference.methods_by_name[method.name].output_type)

net = nn.Sequential(OrderedDict(conv=nn.Conv2d(3, 4, 3), relu=nn.ReLU()))
listening = Listening("127.0.0.1:0", token="a-token-for-this-test", log=sys.argv[1])
server = serve([{"net": net}, "lenet"], listen=listening, device="cpu")
client, headers = triton.InferenceServerClient(server.address), {"authorization": f"Bearer {listening.token}"}
assert client.is_server_live() and client.is_server_ready()
assert client.is_model_ready("net", headers=headers) and not client.is_model_ready("other", headers=headers)
assert client.get_server_metadata(headers).name == "layerscope"
assert client.get_model_metadata("net", headers=headers).inputs[0].datatype == "FP32"

x = torch.rand(2, 3, 8, 8)
inputs = [tensor("input", "FP32", x.numpy())]
with torch.no_grad():
    assert np.array_equal(client.infer("net", inputs, headers=headers).as_numpy("@output"), net(x))
    reply = client.infer("net", inputs, outputs=outputs("conv"), headers=headers, parameters={"dtype": "bfloat16"})
    assert np.array_equal(reply.as_numpy("conv").astype(np.float32), net.conv(x).bfloat16().float())

file = io.BytesIO()
Image.fromarray(np.eye(28, dtype=np.uint8) * 255).save(file, "PNG")
images = [tensor("images", "BYTES", np.array([file.getvalue()] * 2, object))]
with ls.connect(server.address) as scope:
    expected = scope.model("lenet").activations([file.getvalue()] * 2, "features.1")["features.1"]
reply = client.infer("lenet", images, outputs=outputs("features.1"), headers=headers)
assert np.array_equal(reply.as_numpy("features.1"), expected)

with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
    client.infer("net", inputs)
with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*larger than max.*4194304") as refusal:
    client.infer("net", [tensor("input", "FP32", np.zeros((8, 3, 224, 224), np.float32))], headers=headers)
assert client.infer("net", [tensor("input", "FP32", np.zeros((6, 3, 224, 224), np.float32))], headers=headers)
client.close()
server.stop()
print(refusal.value)
