"""Training, on tiny generated idx files and, where it is at hand, on MNIST."""

import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from layerscope_models.checkpoints import load_weights
from layerscope_models.errors import BadInput, Missing
from layerscope_models.reference import REFERENCES
from layerscope_models.training import examples, train
from layerscope_models.training.idx import Split, read_splits

MNIST = Path(__file__).parents[3] / "shared" / "data" / "mnist"
needs_mnist = pytest.mark.skipif(not MNIST.is_dir(), reason="needs a copy of MNIST")


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.astype("u1").tobytes()


def bars(count):
    """Noise, with a bright bar at a height that gives the class."""
    labels = np.arange(count, dtype="u1") % 10
    images = np.random.default_rng(count).integers(0, 40, (count, 28, 28), dtype="u1")
    for image, label in zip(images, labels, strict=True):
        image[4 + 2 * label : 6 + 2 * label] = 255
    return Split(images, labels)


def write_data(folder, counts=(200, 30), zipped=False):
    folder.mkdir(parents=True)
    for name, count in zip(("train", "t10k"), counts, strict=True):
        split = bars(count)
        for kind, content in (("images-idx3", idx(split.images)), ("labels-idx1", idx(split.labels))):
            path = folder / f"{name}-{kind}-ubyte{'.gz' if zipped else ''}"
            path.write_bytes(gzip.compress(content) if zipped else content)
    return folder


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data")


def served_logits(name, checkpoint, split):
    reference = REFERENCES[name]
    module = reference.build().eval()
    load_weights(module, checkpoint)
    with torch.no_grad():
        return module(*reference.recipe([Image.fromarray(image) for image in split.images]).args)


def served_accuracy(name, checkpoint, split):
    return (served_logits(name, checkpoint, split).argmax(1).numpy() == split.labels).mean()


@pytest.mark.parametrize(("name", "count"), [("lenet", 3), ("lenet-sigmoid", 12)])
def test_it_learns_and_each_checkpoint_serves_as_reported(data, tmp_path, capfd, name, count):
    epochs = list(train(name, data=data, out=tmp_path / "out", epochs=count, batch_size=8))
    assert [epoch.index for epoch in epochs] == list(range(1, count + 1))
    assert epochs[-1].accuracy > 0.85 and epochs[-1].loss < epochs[0].loss / 2
    for epoch in epochs:
        assert epoch.accuracy == served_accuracy(name, epoch.checkpoint, bars(30)) and epoch.examples_per_second > 0
    assert set((tmp_path / "out").iterdir()) == {epoch.checkpoint for epoch in epochs}
    assert capfd.readouterr() == ("", "")


def test_the_loss_is_the_mean_over_examples_and_progress_counts_them(data, tmp_path):
    calls = []
    (epoch,) = train("lenet", data=data, out=tmp_path, epochs=1, lr=1e-12, progress=lambda *call: calls.append(call))
    split = bars(200)
    logits = served_logits("lenet", epoch.checkpoint, split)
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor(split.labels))
    assert epoch.loss == pytest.approx(loss.item(), rel=1e-5)
    assert calls == [(1, done, 200) for done in (0, 64, 128, 192, 200)]


def test_the_seed_decides_the_run(data, tmp_path):
    runs = [train("lenet", data=data, out=tmp_path / str(n), seed=s, device="cpu") for n, s in enumerate((1, 1, 2))]
    first, again, other = (next(run).loss for run in runs)
    assert first == again != other


def test_nin_starts_with_every_class_alive_and_takes_bounded_steps(tmp_path):
    run = train("nin", data=write_data(tmp_path / "data", (4, 1)), out=tmp_path, epochs=1)
    logits = []
    before = torch.nn.utils.parameters_to_vector(run.module.parameters())
    run.module.register_forward_hook(lambda module, args, output: logits.append(output.detach()))
    (epoch,) = run
    assert logits[0].shape == (4, 10) and (logits[0] > 0).all()
    assert 0 < (torch.nn.utils.parameters_to_vector(run.module.parameters()) - before).norm() < 0.101
    assert served_logits("nin", epoch.checkpoint, bars(1)).shape == (1, 10)


@pytest.mark.parametrize("name", ["lenet", "lenet-sigmoid", "nin"])
@pytest.mark.parametrize("kept_bytes", [0, 1 << 30])
def test_batches_are_what_the_served_model_gets(monkeypatch, name, kept_bytes):
    monkeypatch.setattr(examples, "MAX_KEPT_BYTES", kept_bytes)
    split, recipe = bars(10), REFERENCES[name].recipe
    batches = examples.Examples(split, recipe, torch.device("cpu")).batches(4, torch.Generator())
    images, labels = map(torch.cat, zip(*batches, strict=True))
    assert sorted(labels.tolist()) == list(range(10)) != labels.tolist()
    assert torch.equal(images, recipe([Image.fromarray(split.images[label]) for label in labels]).args[0])


@pytest.mark.parametrize("inside", ["", "raw", "MNIST/raw"])
@pytest.mark.parametrize("zipped", [True, False])
def test_layouts(tmp_path, inside, zipped):
    write_data(tmp_path / "data" / inside, zipped=zipped)
    training, test = read_splits(tmp_path / "data", "mnist", 10)
    assert np.array_equal(training.images, bars(200).images) and np.array_equal(test.labels, bars(30).labels)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: content[:6], "truncated"),
        (lambda content: gzip.compress(content)[:-6], "truncated"),
        (lambda content: b"<html>", "no idx file of labels"),
        (lambda content: idx(bars(30).images), "no idx file of labels"),
        (lambda content: idx(np.zeros(29)), "30 t10k images but 29 labels"),
        (lambda content: idx(np.arange(30)), "go up to 29"),
        (lambda content: idx(np.zeros(0)), "no examples"),
        (lambda content: content[:4] + b"\xff" * 4, "the limit is"),
    ],
)
def test_bad_data(data, tmp_path, change, cause):
    path = data / "t10k-labels-idx1-ubyte"
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(BadInput, match=cause):
        train("lenet", data=data, out=tmp_path)


def test_missing_data(data, tmp_path):
    with pytest.raises(Missing, match="--data"):
        train("lenet", data=tmp_path / "typo", out=tmp_path)
    (data / "t10k-images-idx3-ubyte").unlink()
    with pytest.raises(Missing, match="t10k-images"):
        train("lenet", data=data, out=tmp_path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "alexnet"}, "no data set"),
        ({"name": "lenot"}, "lenet, lenet-sigmoid, nin"),
        ({"epochs": 0}, "--epochs"),
        ({"batch_size": -1}, "--batch-size"),
        ({"lr": float("nan")}, "--lr"),
        ({"lr": 9e8}, "loss became"),
        ({"seed": 2**70}, "--seed"),
        ({"device": "cuda:99"}, "this machine has cpu"),
        ({"device": "gpu"}, "this machine has cpu"),
        ({"out": Path(__file__)}, "cannot be used"),
    ],
)
def test_bad_options(data, tmp_path, options, cause):
    with pytest.raises(BadInput, match=cause):
        list(train(**{"name": "lenet", "data": data, "out": tmp_path} | options))


def test_another_runs_checkpoints_are_kept(data, tmp_path):
    first, second = (train("lenet", data=data, out=tmp_path, seed=seed) for seed in (0, 1))
    path = next(first).checkpoint
    content = path.read_bytes()
    with pytest.raises(BadInput, match="another run"):
        next(second)
    with pytest.raises(BadInput, match="another run"):
        train("lenet", data=data, out=tmp_path)
    assert path.read_bytes() == content


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local folder in the place of MNIST's mirrors, the first of which has no files."""
    folder = write_data(tmp_path / "mirror", zipped=True)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        resources = [(path.name, hashlib.md5(path.read_bytes()).hexdigest()) for path in folder.iterdir()]
        monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [url + "gone/", url])
        monkeypatch.setattr(torchvision.datasets.MNIST, "resources", resources)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder
        server.shutdown()


def test_the_data_is_downloaded_once(mirror, tmp_path):
    loss = next(train("lenet", data=None, out=tmp_path / "first", device="cpu")).loss
    moved = mirror.rename(tmp_path / "moved")
    for name, data in (("cached", None), ("given", moved)):
        assert next(train("lenet", data=data, out=tmp_path / name, device="cpu")).loss == loss


def test_a_failed_download_names_the_option_and_leaves_nothing(mirror, tmp_path):
    for path in mirror.iterdir():
        path.write_text("<html>")
    with pytest.raises(Missing, match=r"not found.*wrong checksum.*--data DIR"):
        train("lenet", data=None, out=tmp_path)
    assert not list((tmp_path / "cache" / "layerscope" / "mnist").iterdir())


@needs_mnist
def test_lenet_passes_the_published_accuracies(tmp_path):
    for published, epoch in zip((0.90, 0.95, 0.97), train("lenet", data=MNIST, out=tmp_path), strict=False):
        assert epoch.accuracy >= published
    assert epoch.index == 3


@needs_mnist
def test_the_shipped_lenet():
    _, test = read_splits(MNIST, "mnist", 10)
    assert served_accuracy("lenet", files("layerscope_models") / "weights" / "lenet.safetensors", test) >= 0.988
