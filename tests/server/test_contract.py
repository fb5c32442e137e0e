"""Clients that share no code with ours."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import layerscope as ls
from tests.access.calling import local_token
from tests.systems.tools import program

ROOT = Path(__file__).parents[2]
GENERATOR = ROOT / ".tools/generator"


def digits(count):
    return np.random.default_rng(0).random((count, 1, 32, 32), np.float32)


@pytest.mark.skipif(not GENERATOR.exists(), reason="`make test` installs the generator")
def test_a_stub_generated_from_the_proto_files_reads_the_same_tensors(served, tmp_path):
    x = digits(300)  # The first layer gives more than gRPC's 4 MiB.
    subprocess.run([ROOT / "scripts/generate_proto.sh", GENERATOR, tmp_path], cwd=ROOT, check=True)
    (tmp_path / "input").write_bytes(x.tobytes())
    client = shutil.copy(Path(__file__).with_name("plain_client.py"), tmp_path)
    env = os.environ | {"LAYERSCOPE_TOKEN": local_token(served)}
    reply = json.loads(subprocess.check_output([GENERATOR / "bin/python", client, served, tmp_path], env=env))
    with ls.connect(served) as scope:
        ours = scope.model("lenet").activations(x)
    assert reply["shapes"] == {name: list(value.shape) for name, value in ours.items()}
    assert all((tmp_path / name).read_bytes() == value.tobytes() for name, value in ours.items())
    assert reply["classes"] == [str(best) for best in ours["classifier.4"].argmax(1)]
    assert reply["params"] == 61_706


def test_grpcurl_reads_the_same_tensors_through_reflection(served):
    x = digits(70)
    tensor = {"type": {"dtype": "DTYPE_FLOAT32", "shape": x.shape}, "blob": {"data": base64.b64encode(x).decode()}}
    request = {"forward": {"model": "lenet", "input": {"tensor": tensor}}, "probes": [{"tensors": {}}]}
    header, env = "authorization: Bearer ${TOKEN}", os.environ | {"TOKEN": local_token(served)}
    command = [
        program("grpcurl"),
        "-plaintext",
        "-expand-headers",
        "-H",
        header,
        "-d",
        "@",
        served,
        "layerscope.v1.LayerscopeService/Inspect",
    ]
    output = subprocess.check_output(command, input=json.dumps(request), text=True, env=env)
    payloads = {}
    for message in json.loads("[" + output.replace("}\n{", "},{") + "]"):
        for part in message["parts"]:
            if "result" in part:
                payload = payloads[part["result"]["name"]] = bytearray()
            elif "data" in part:
                payload += base64.b64decode(part["data"])
    with ls.connect(served) as scope:
        assert payloads == {name: value.tobytes() for name, value in scope.model("lenet").activations(x).items()}


def test_reflection_describes_every_service(served):
    command = [program("grpcurl"), "-plaintext", "-expand-headers", "-H", "authorization: Bearer ${TOKEN}", served]
    text = subprocess.check_output([*command, "describe"], text=True, env=os.environ | {"TOKEN": local_token(served)})
    assert all(f"rpc {method} " in text for method in ("Inspect", "ModelInfer", "Check", "ServerReflectionInfo"))


def test_health(served):
    with grpc.insecure_channel(served) as channel:
        for service in ("", "layerscope.v1.LayerscopeService"):
            reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service))
            assert reply.status == reply.SERVING


def test_a_thin_install_has_no_torch_and_talks_to_the_server(thin_python, served, tmp_path):
    script = f"""
import importlib.util, numpy as np, layerscope as ls
assert importlib.util.find_spec("torch") is importlib.util.find_spec("cryptography") is None
net = ls.connect({served!r}).model("lenet")
digit = ls.image(np.eye(28, dtype=np.uint8) * 255)
net.activations(digit, dtype="bfloat16").save("layers.safetensors")
net.grids(digit).save("pictures")
net.stats(digit).save("histograms.png")
try:
    ls.embedded("lenet")
except ls.Unavailable as error:
    print(error)
"""
    assert '".[server]"' in subprocess.check_output([thin_python, "-c", script], cwd=tmp_path, text=True)
    assert len(list((tmp_path / "pictures").glob("*.png"))) == 11
    assert (tmp_path / "layers.safetensors").exists() and (tmp_path / "histograms.png").exists()
