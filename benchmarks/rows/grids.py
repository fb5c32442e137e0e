"""A picture of every leaf output of ResNet-50. The peers run in this process, with no network to cross."""

import io
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torchvision.utils import make_grid

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.timing import note, race
from layerscope.report import build_report

_MATPLOTLIB_TILES = 16  # Far fewer than we draw, and it still takes half a minute.


def _torchvision(output: torch.Tensor, kind: str) -> bytes:
    sample = output[0].cpu()
    tiles = sample[:, None] if sample.dim() == 3 else sample[None, None, None]
    sheet = make_grid(tiles, nrow=8, padding=2, normalize=True, scale_each=True)
    Image.fromarray(sheet.mul(255).add(0.5).clamp(0, 255).byte().permute(1, 2, 0).numpy()).save(
        file := io.BytesIO(), kind
    )
    return file.getvalue()


def _matplotlib(output: torch.Tensor) -> bytes:
    sample = output[0].cpu()
    tiles = sample[:_MATPLOTLIB_TILES] if sample.dim() == 3 else sample[None, None]
    figure = Figure(figsize=(10, 10))
    for index, tile in enumerate(tiles.numpy()):
        axes = figure.add_subplot(4, 4, index + 1)
        axes.imshow(tile)
        axes.set_title(str(index))
        axes.axis("off")
    figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def _grey(data: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(data)).convert("L"), int)


def run() -> None:
    local, x = models.resnet50(), inputs.images(1)
    with processes.layerscope(models.spec("resnet50")) as server, ls.connect(server.address) as scope:
        net = scope.model("resnet50")
        peers = {
            kind: partial(models.hooked_pass, local, x, partial(_torchvision, kind=kind)) for kind in ("png", "jpeg")
        }
        ours, theirs = net.grids(x, style="make_grid"), peers["png"]()
        assert all(abs(_grey(ours[name].data) - _grey(theirs[name])).max() <= 1 for name in list(theirs)[:-2])
        for kind, peer in peers.items():
            mine = partial(net.grids, x, style="make_grid", format=kind)
            race(f"make_grid of all layers, {kind}", {"layerscope": mine, "torchvision + Pillow": peer}, 2)
        subplots = f"matplotlib subplots, {_MATPLOTLIB_TILES} channels a layer"
        contenders = {
            "torchvision + Pillow": peers["png"],
            subplots: partial(models.hooked_pass, local, x, _matplotlib),
        }
        net.grids(x)
        race("The default grid of all layers", {"layerscope": partial(net.grids, x), **contenders}, 1, warm=False)
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "report.html")
            race("The report", {"layerscope": lambda: build_report(net, x).save(page)}, 3)
            note("its size", f"{page.stat().st_size / 1e6:.1f} MB")
