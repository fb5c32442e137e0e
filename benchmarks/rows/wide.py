"""Each feature through each interface, on models of every kind, to find whatever is out of line. There is no peer."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc
import numpy as np
from PIL import Image
from skimage.data import chelsea

import layerscope as ls
from benchmarks import inputs, models, processes
from layerscope.v1 import service_pb2, service_pb2_grpc

_SPECS = {
    "lenet": "lenet",
    "vit": "hf:google/vit-base-patch16-224",
    "gpt2": "hf:openai-community/gpt2",
    "deep": models.spec("deep").partition("=")[2],
    "convnext": models.spec("convnext").partition("=")[2],
}
_PROMPT = "The quick brown fox jumps over the lazy dog, and then it runs back into the woods again."
_CLIENTS = 16


def _ms(work) -> str:
    """The median of up to five calls, within about a second."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1e3:,.{0 if times[0] > 0.02 else 1}f}"


def _row(label: str, cells) -> None:
    print(f"  {label:<30}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def _input(name: str, photo: Path, count: int):
    if name == "gpt2":
        return ls.text([_PROMPT] * count)
    return [photo] * count if name in ("lenet", "vit") else inputs.images(count)


def _features(net: ls.Model, x) -> dict:
    last = list(net.stats(x))[-2]
    return {
        "predict": partial(net.predict, x),
        "activations": partial(net.activations, x),
        "stats": partial(net.stats, x),
        "grids": partial(net.grids, x),
        "summary": partial(net.summary, x),
        "gradient": partial(net.activations, x, f"{last}@grad"),
        "parameters": net.parameters,
    }


def _stub(address: str, token: str, x: np.ndarray):
    stub = service_pb2_grpc.LayerscopeServiceStub(grpc.insecure_channel(address))
    tensor = {"type": {"dtype": "DTYPE_FLOAT32", "shape": x.shape}, "blob": {"data": x.tobytes()}}
    request = service_pb2.InspectRequest(
        forward={"model": "convnext", "input": {"tensor": tensor}}, probes=[{"tensors": {}}]
    )
    header = [("authorization", f"Bearer {token}")]
    return lambda: [part.data for message in stub.Inspect(request, metadata=header) for part in message.parts]


def _interfaces(address: str, token: str, folder: Path) -> None:
    x, spec = inputs.images(1), models.spec("convnext")
    np.save(folder / "x.npy", x)
    command = [sys.executable, "-m", "layerscope", "activations", "convnext", folder / "x.npy", "--server", address]
    with ExitStack() as stack:
        secure = stack.enter_context(processes.layerscope(spec, "--tls"))
        net, with_tls = (stack.enter_context(ls.connect(each)).model("convnext") for each in (address, secure.address))
        sharing = stack.enter_context(ls.connect(address, shared_memory=True)).model("convnext")
        embedded = stack.enter_context(ls.embedded(spec, shared_memory=True)).model("convnext")
        pool = stack.enter_context(ThreadPoolExecutor(_CLIENTS))
        print("\nAll layers of ConvNeXt-T, in ms")
        for label, work in {
            "Python client": partial(net.activations, x),
            "with shared memory": partial(sharing.activations, x),
            "with TLS": partial(with_tls.activations, x),
            "embedded, with shared memory": partial(embedded.activations, x),
            "plain stubs": _stub(address, token, x),
            "saved as safetensors": lambda: net.activations(x).save(folder / "x.safetensors"),
            "command line, saved": partial(
                subprocess.run, [*command, "-o", folder / "x.npz"], check=True, capture_output=True
            ),
            f"{_CLIENTS} clients, all done": lambda: list(pool.map(lambda _: len(net.activations(x)), range(_CLIENTS))),
        }.items():
            work()
            _row(label, [_ms(work)])


def run() -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        Image.fromarray(chelsea()).resize((2000, 1330)).save(photo := folder / "photo.jpg")
        os.environ["LAYERSCOPE_TOKEN"] = token = os.urandom(16).hex()
        stack.callback(os.environ.pop, "LAYERSCOPE_TOKEN")
        server = stack.enter_context(processes.layerscope(*(f"{name}={spec}" for name, spec in _SPECS.items())))
        scope = stack.enter_context(ls.connect(server.address))
        print("\nThrough the Python client, in ms. lenet and vit decode a 2.7-megapixel JPEG for each sample")
        for index, name in enumerate(_SPECS):
            for count in (1, 10):
                features = _features(scope.model(name), _input(name, photo, count))
                if not index and count == 1:
                    _row("", features)
                _row(f"{name}, batch {count}", map(_ms, features.values()))
        _interfaces(server.address, token, folder)
        print("\nStarting, in ms")
        demo = partial(
            subprocess.run, [sys.executable, "-m", "layerscope", "demo"], cwd=folder, capture_output=True, check=True
        )
        _row("layerscope demo", [_ms(demo)])
        _row("import torch", [_ms(partial(subprocess.run, [sys.executable, "-c", "import torch"], check=True))])
