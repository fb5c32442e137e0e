"""Triton, through PyTriton, with cloning hooks and an output for each layer. With an address, this is its client."""

import math
import os
import socket
import sys
import sysconfig
import time
from contextlib import ExitStack
from functools import cache

ENVIRONMENT = {"LD_LIBRARY_PATH": sysconfig.get_config_var("LIBDIR"), "TRITON_TOKEN": os.urandom(16).hex()}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _serve() -> None:
    import numpy as np
    from pytriton.model_config import ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig, TritonSecurityConfig

    from benchmarks import inputs, models

    model, port = models.resnet50(), free_port()
    sample = models.hooked_pass(model, inputs.images(1))
    config = TritonConfig(
        grpc_address="127.0.0.1", grpc_port=port, allow_http=False, allow_metrics=False, allow_sagemaker=False
    )
    with Triton(config=config, security_config=TritonSecurityConfig(os.environ["TRITON_TOKEN"])) as triton:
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


def _shared_outputs(client, batch: int, stack: ExitStack) -> tuple[list, dict]:
    """A region that is registered once, and the arrays in it. Each call overwrites them, so nothing is copied out."""
    import numpy as np
    import tritonclient.grpc as triton
    from tritonclient.utils import shared_memory

    shapes = {each.name: (batch, *each.shape[1:]) for each in client.get_model_metadata("resnet50").outputs}
    name, size = f"benchmark-{os.getpid()}-{batch}", sum(4 * math.prod(shape) for shape in shapes.values())
    region = shared_memory.create_shared_memory_region(name, f"/{name}", size)
    stack.callback(shared_memory.destroy_shared_memory_region, region)
    headers = {"triton-grpc-protocol-triton-access-token": os.environ["TRITON_TOKEN"]}
    client.register_system_shared_memory(name, f"/{name}", size, headers=headers)
    outputs, arrays, offset = [], {}, 0
    stack.callback(arrays.clear)
    for key, shape in shapes.items():
        arrays[key] = shared_memory.get_contents_as_numpy(region, np.float32, shape, offset)
        outputs.append(triton.InferRequestedOutput(key))
        outputs[-1].set_shared_memory(name, arrays[key].nbytes, offset)
        offset += arrays[key].nbytes
    return outputs, arrays


def _client(address: str, *, shared: bool) -> None:
    import tritonclient.grpc as triton

    from benchmarks.inputs import images
    from benchmarks.worker import answer

    client, batches = triton.InferenceServerClient(address), cache(images)
    while not client.is_model_ready("resnet50"):
        time.sleep(0.1)

    def layers(batch: int) -> dict:
        x = triton.InferInput("x", batches(batch).shape, "FP32")
        x.set_data_from_numpy(batches(batch))
        if shared:
            outputs, arrays = regions(batch)
            client.infer("resnet50", [x], outputs=outputs)
            return arrays
        result = client.infer("resnet50", [x])
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}

    with ExitStack() as stack:
        regions = cache(lambda batch: _shared_outputs(client, batch, stack))
        answer({"layers": layers})


if __name__ == "__main__":
    _client(sys.argv[-1], shared="shared" in sys.argv) if sys.argv[1:] else _serve()
