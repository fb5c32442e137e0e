"""MLServer over gRPC, with cloning hooks and raw output bytes. With an address, this is its client."""

import asyncio
import logging
import sys
import tempfile
from functools import cache

import numpy as np
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.types import InferenceResponse, ResponseOutput

from benchmarks import inputs, models
from benchmarks.peers.triton_server import free_port


class Layers(MLModel):
    async def load(self) -> bool:
        self._model = models.resnet50()
        return True

    async def predict(self, payload):
        # Tensors go as bytes: MLServer's numpy codec would turn each one into a Python list.
        x = np.frombuffer(payload.inputs[0].data[0], np.float32).reshape(-1, 3, 224, 224).copy()
        values = models.hooked_pass(self._model, x)
        outputs = [ResponseOutput(name=k, shape=[1], datatype="BYTES", data=[v.tobytes()]) for k, v in values.items()]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def _serve(folder: str) -> None:
    port = free_port()
    settings = Settings(
        host="127.0.0.1",
        grpc_port=port,
        http_port=free_port(),
        metrics_endpoint=None,
        parallel_workers=0,
        debug=False,
        grpc_max_message_length=2**31 - 1,
        metrics_dir=folder,
        environments_dir=folder,
    )
    server = MLServer(settings)
    logging.disable(logging.INFO)
    serving = asyncio.create_task(server.start([ModelSettings(name="resnet50", implementation=Layers)]))
    await asyncio.sleep(2)
    print(f"Listening on 127.0.0.1:{port}", flush=True)
    await serving


def _client(address: str) -> None:
    import grpc
    from mlserver.grpc import dataplane_pb2, dataplane_pb2_grpc

    from benchmarks.worker import answer

    channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])
    stub, batches = dataplane_pb2_grpc.GRPCInferenceServiceStub(channel), cache(inputs.images)

    def layers(batch: int) -> dict:
        request = dataplane_pb2.ModelInferRequest(model_name="resnet50")
        request.inputs.add(name="x", datatype="BYTES", shape=[1]).contents.bytes_contents.append(
            batches(batch).tobytes()
        )
        outputs = stub.ModelInfer(request, wait_for_ready=True).outputs
        return {each.name: np.frombuffer(each.contents.bytes_contents[0], np.float32) for each in outputs}

    answer({"layers": layers})


if __name__ == "__main__":
    if sys.argv[1:]:
        _client(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(_serve(scratch))
