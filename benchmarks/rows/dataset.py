"""A data set through ResNet-18, with three pooled layers stored on disk."""

import tempfile
from pathlib import Path

import numpy as np

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.timing import race
from benchmarks.worker import python_of, worker

SAMPLES, BATCH = 256, 32
LAYERS = ["layer2", "layer3", "layer4"]


def pooled(model, x: np.ndarray) -> dict[str, np.ndarray]:
    values = {}
    hooks = [
        model.get_submodule(name).register_forward_hook(
            lambda _module, _input, output, name=name: values.update({name: output.mean((2, 3)).cpu().numpy()})
        )
        for name in LAYERS
    ]
    models.bare_pass(model, x)
    for hook in hooks:
        hook.remove()
    return values


def run() -> None:
    local, x = models.resnet18(), inputs.images(SAMPLES)
    batches = np.split(x, SAMPLES // BATCH)
    with (
        processes.layerscope(models.spec("resnet18")) as server,
        ls.connect(server.address) as scope,
        tempfile.TemporaryDirectory() as scratch,
        worker(python_of("torchlens"), "benchmarks.peers.torchlens_local") as peer,
    ):
        net, probe = scope.model("resnet18"), ls.tensors(LAYERS, pool="mean")

        def ours() -> ls.Run:
            out = Path(tempfile.mkdtemp(dir=scratch))  # A new folder, or the finished run would come back at once.
            return net.evaluate(x, probe, out=out, batch_size=BATCH, progress=False)

        stored = ours()
        for name, expected in pooled(local, batches[-1]).items():
            np.testing.assert_allclose(stored.tensor(name)[-BATCH:], expected, rtol=1e-4, atol=1e-6)
        contenders = {"layerscope": ours, "bare passes": lambda: [models.bare_pass(local, each) for each in batches]}
        peer("extract", BATCH, LAYERS, BATCH)
        contenders["TorchLens extract_dataset"] = lambda: peer("extract", SAMPLES, LAYERS, BATCH)
        race(f"{SAMPLES} samples through ResNet-18, three pooled layers to disk", contenders, 3, warm=False)
