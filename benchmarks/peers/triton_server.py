"""Triton, through PyTriton, with cloning hooks and an output for each layer. With an address, this is its client."""

import socket
import sys
import sysconfig
import time
from functools import cache

ENVIRONMENT = {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR")}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _serve() -> None:
    import numpy as np
    from pytriton.model_config import ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig

    from benchmarks import inputs, models

    model, port = models.resnet50(), free_port()
    sample = models.hooked_pass(model, inputs.images(1))
    config = TritonConfig(
        grpc_address="127.0.0.1", grpc_port=port, allow_http=False, allow_metrics=False, allow_sagemaker=False
    )
    with Triton(config=config) as triton:
        triton.bind(
            "resnet50",
            lambda requests: [models.hooked_pass(model, request["x"].copy()) for request in requests],
            inputs=[Tensor(name="x", dtype=np.float32, shape=(-1, 3, 224, 224))],
            outputs=[Tensor(name=name, dtype=np.float32, shape=(-1, *v.shape[1:])) for name, v in sample.items()],
            config=ModelConfig(batching=False),
        )
        triton.run()
        print(f"Listening on 127.0.0.1:{port}", flush=True)
        triton.serve()


def _client(address: str) -> None:
    import tritonclient.grpc as triton

    from benchmarks.inputs import images
    from benchmarks.worker import answer

    client, batches = triton.InferenceServerClient(address), cache(images)
    while not client.is_model_ready("resnet50"):
        time.sleep(0.1)

    def layers(batch: int) -> dict:
        x = triton.InferInput("x", batches(batch).shape, "FP32")
        x.set_data_from_numpy(batches(batch))
        result = client.infer("resnet50", [x])
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}

    answer({"layers": layers})


if __name__ == "__main__":
    _client(sys.argv[1]) if sys.argv[1:] else _serve()
