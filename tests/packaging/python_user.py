"""Spells each public name, keyword and field of the Python API. It runs from an installed wheel, beside its files."""

import asyncio
import sys
import threading
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn

import layerscope as ls


def refused(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind as error:
        assert isinstance(error, ls.Error)
        return str(error)
    raise AssertionError(f"{call} raised no {kind}")


def calls(scope, net, x):
    assert scope.info().version and "resnet50" in [each.name for each in scope.models()]
    assert net.layers()[0].name == "conv1"
    assert len(net.summary(depth=1).rows) < len(net.summary().rows) == len(net.summary(x).rows)
    assert len(net.predict("cat.jpg").top(5)) == 5
    assert net.activations("cat.jpg", layers="layer4.*", pool="mean")["layer4.1"].shape == (1, 512)
    assert len(net.grids("cat.jpg", layers="type=Conv2d")) == 20
    assert isinstance(net.stats("cat.jpg")["conv1"], ls.Stats)
    assert isinstance(net.parameters()["conv1.weight"], ls.Stats)
    assert isinstance(net.parameters(ls.grids("conv1.weight"))["conv1.weight"], ls.Grid)
    assert list(scope.checkpoint("run3/epoch2.pth").parameters()) == ["0.weight", "0.bias", "3.weight", "3.bias"]
    assert isinstance(scope.render(torch.rand(4, 8, 8)), ls.Grid)

    with net.inspect("cat.jpg", ls.tensors("layer4"), ls.grids("conv1"), ls.stats()) as results:
        seen = {(result.name, result.probe, type(result.value), result.layout) for result in results}
    assert {("layer4", 0, np.ndarray, "NCHW"), ("conv1", 1, ls.Grid, "NCHW"), ("fc", 2, ls.Stats, "NC")} <= seen

    run = net.evaluate("photos/", ls.tensors("layer4", pool="mean"), out="runs/a", batch_size=32)
    assert run.ids == ls.open_run("runs/a").ids == ["cat/1.jpg", "dog/1.jpg"]
    assert ls.open_run("runs/a").tensor("layer4").shape == (2, 512) and not run.stats
    with net.stream([(x, np.array([3, 4]))], ls.tensors("layer4")) as batches:
        assert [(b.ids, list(b.labels), list(b.results)) for b in batches] == [([0, 1], [3, 4], ["layer4"])]

    edited = net.activations(x, layers="bn1@grad", target="tabby", edits=[ls.zero("layer3", channels=[5])])
    assert edited["bn1@grad"].any()
    assert isinstance(net.explain(x, method="gradcam").grid, ls.Grid)
    assert len(scope.model("vit").attention("cat.jpg")) == 2
    assert not net.find_nan(x)
    assert net.compare(x, other_model="resnet50-half")["conv1"].relative > 0
    assert list(net.activations(x, stop_after="bn1", timeout=60)) == ["conv1", "bn1"]


def results(scope, net, x):
    arrays = net.activations(x, "conv1")
    values, stats, grid = arrays["conv1"], net.stats(x, "conv1")["conv1"], net.grids(x, "conv1")["conv1"]
    assert arrays.layouts == {"conv1": "NCHW"} and values.flags.writeable and values.dtype == np.float32
    arrays.save("arrays.npz")
    assert np.array_equal(np.load("arrays.npz")["conv1"], values)
    refused(ls.InvalidInput, net.activations(x, "conv1", dtype="bfloat16").save, "half.npz")
    text = scope.model("bert").activations(ls.text(["a", "a a"]), "bert.embeddings")
    assert text.mask.sum(1).tolist() == [3, 4] and text.tokens[1] == ["<s>", "a", "a", "</s>"]

    assert (stats.count, stats.nan, stats.inf, stats.zeros) == (values.size, 0, 0, (values == 0).sum())
    wide = values.astype(float)
    assert np.allclose([stats.min, stats.max, stats.mean, stats.std], [wide.min(), wide.max(), wide.mean(), wide.std()])
    assert stats.counts.sum() == values.size and np.allclose(stats.edges, np.histogram_bin_edges(wide, 50))

    grid.save("grid.png")
    assert grid.data.startswith(b"\x89PNG") and Image.open("grid.png").size == grid.image.size
    tile = grid.tiles[3]
    assert (tile.channel, tile.low, tile.high) == (3, values[0, 3].min(), values[0, 3].max())
    assert tile.x + grid.tile_width <= grid.width and tile.y + grid.tile_height <= grid.height

    summary = net.summary(x)
    row = summary.rows[0]
    assert (row.name, row.type, row.shape, row.params) == ("conv1", "Conv2d", values.shape, 64 * 3 * 7 * 7)
    assert summary.total_params == summary.trainable_params == 11_689_512 and "11,689,512" in str(summary)


def inputs(net, x):
    photo = Image.open("cat.jpg")
    forms = [Path("cat.jpg"), Path("cat.jpg").read_bytes(), photo, ["cat.jpg"], ls.image(np.asarray(photo))]
    first, *others = (net.activations(each, "@input")["@input"] for each in forms)
    assert len(first) == 1 and all(np.allclose(first, each, atol=0.1) for each in others)
    for each in (x.astype(float), torch.from_numpy(x), (x,), {"x": x}):
        assert np.array_equal(*net.activations(each, "conv1@input").values(), x)


def names(scope, net, x):
    spelled = ["@input", "conv1@input", "layer1.0.relu", "layer1.0:add", "layer1.0.relu#1", "@output"]
    assert list(net.activations(x, spelled)) == spelled
    assert set(net.activations(x, ["conv1@grad", "conv1.weight@grad"])) == {"conv1@grad", "conv1.weight@grad"}
    assert list(net.activations(x, "layer1.0.relu#0")) == ["layer1.0.relu"]
    assert list(net.activations(x, ["depth=1", "!layer*"])) == ["conv1", "bn1", "relu", "maxpool", "avgpool", "fc"]
    assert "conv1" in refused(ls.NotFound, net.activations, x, "convv1")

    cut = net.activations(x, "conv1", samples=[1], channels=slice(4), size=3, dtype="float16")["conv1"]
    assert (cut.shape, cut.dtype) == ((1, 4, 3, 3), np.float16)
    assert net.activations(x, "conv1", layout="NHWC").layouts == {"conv1": "NHWC"}
    refused(ls.InvalidInput, net.activations, x, channels=3)
    bert, prompt, layer = scope.model("bert"), ls.text(["a a"]), "bert.embeddings"
    for pool, token in (("cls", 0), ("last_token", -1)):
        pooled, picked = bert.activations(prompt, layer, pool=pool), bert.activations(prompt, layer, tokens=[token])
        assert np.array_equal(pooled[layer], picked[layer][:, 0])
    assert bert.activations(prompt, layer, pool="max").layouts == {layer: "NC"}


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.backbone = nn.LSTM(2, 2), nn.Identity()

    def forward(self, x):
        return self.backbone({"out": self.lstm(x)[0].relu().relu()})


def in_this_process():
    with ls.embedded("lenet") as scope:
        refused(ls.ModelError, scope.model("lenet").predict, np.zeros((1, 5, 32, 32)))
        refused(ls.LimitExceeded, scope.model("lenet").stats, "cat.jpg", bins=10**6)
    with ls.embedded({"net": Branching()}) as scope:
        spelled = ["lstm/0", "lstm/1/0", ":relu#1", "backbone/out"]
        assert list(scope.model("net").activations(np.ones((3, 1, 2)), spelled)) == spelled

    model = nn.Sequential()
    model.add_module("conv1", nn.Conv2d(3, 4, 3))
    with ls.attach(model, name="net", listen="127.0.0.1:0") as handle, ls.connect(handle.address) as scope:
        with scope.model("net").watch(ls.grids("conv1"), every=10) as steps:
            threading.Thread(target=lambda: [model(torch.ones(1, 3, 8, 8)) for _ in range(11)]).start()
            seen = [
                (step.index, step.training, step.skipped, list(step.results)) for step in (next(steps), next(steps))
            ]
        assert seen == [(0, True, 0, ["conv1"]), (10, True, 0, ["conv1"])]
        refused(ls.Unauthenticated, ls.connect(handle.address, token="wrong").info)
        with scope.model("net").watch(ls.stats(), timeout=0.2) as steps:
            refused(ls.Timeout, next, steps)
        closed = handle.address
    refused(ls.Unavailable, ls.connect(closed).info)


async def awaited():
    async with ls.aconnect() as scope:
        assert len((await (await scope.model("resnet50")).predict("cat.jpg")).top(5)) == 5


assert Path(ls.__file__).is_relative_to(sys.prefix)
with ls.connect(sys.argv[1]) as scope:
    net, x = scope.model("resnet50"), np.random.default_rng(0).random((2, 3, 32, 32), np.float32)
    calls(scope, net, x)
    results(scope, net, x)
    inputs(net, x)
    names(scope, net, x)
in_this_process()
asyncio.run(awaited())
