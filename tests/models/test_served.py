"""Predictions and images, through the real server."""

import io

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image, ImageOps
from torch import nn
from torchvision import transforms as T

import layerscope as ls
from tests.models import tiny
from tests.models.tiny import encoded, photo

LOGITS = np.array([[0.25, 0.5, 0.125]], np.float32)


class Ending(nn.Module):
    def __init__(self, end):
        super().__init__()
        self.end = end

    def forward(self, x):
        return self.end(x)


def predict(model, x):
    with ls.embedded({"net": model}) as scope:
        return scope.model("net").predict(x)


@pytest.mark.parametrize(
    ("end", "stated", "activation", "expected"),
    [
        (lambda x: x, None, "softmax", lambda x: x.softmax(1)),
        (lambda x: x[:, :1], None, "sigmoid", lambda x: x[:, :1].sigmoid()),
        (lambda x: x, "sigmoid", "sigmoid", torch.sigmoid),
        (lambda x: x.softmax(1), None, "none", lambda x: x.softmax(1)),
        (lambda x: x.log_softmax(1), None, "exp", lambda x: x.softmax(1)),
        (torch.sigmoid, None, "none", torch.sigmoid),
        (lambda x: x[:, :1].sigmoid().squeeze(1), None, "none", lambda x: x[:, :1].sigmoid()),
    ],
)
def test_the_activation_fits_the_models_ending(end, stated, activation, expected):
    prediction = predict({"module": Ending(end), "activation": stated}, LOGITS)
    assert prediction.activation == activation
    np.testing.assert_allclose(prediction.probabilities, expected(torch.from_numpy(LOGITS)), rtol=1e-6)


def test_a_multi_label_head(tmp_path):
    spec, theirs = tiny.bert(tmp_path, id2label={0: "pet", 1: "loud"}, problem_type="multi_label_classification")
    prediction = predict({"spec": spec, "device": "cpu"}, ls.text("a dog"))
    assert (prediction.activation, list(prediction.labels)) == ("sigmoid", ["pet", "loud"])
    expected = theirs(torch.tensor([[2, 4, 6, 3]])).logits.sigmoid().detach()
    np.testing.assert_allclose(prediction.probabilities, expected, rtol=1e-5)


def test_transform_input(tmp_path):
    theirs = torchvision.models.googlenet(aux_logits=False, init_weights=False, transform_input=True).eval()
    torch.save(theirs.state_dict(), tmp_path / "best.pth")
    settings = {"weights": tmp_path / "best.pth", "args": {"transform_input": True}, "device": "cpu"}
    with ls.embedded("torchvision:googlenet", **settings) as scope, torch.no_grad():
        net = scope.model("googlenet")
        assert "transform_input=True" in net.info.weights
        x = torchvision.models.GoogLeNet_Weights.DEFAULT.transforms()(photo())[None]
        assert np.array_equal(net.activations(photo(), "conv1")["conv1"], theirs.conv1(theirs._transform_input(x)))


@pytest.mark.parametrize("side", ["left", "right"])
def test_prompts(tmp_path, side):
    with ls.embedded({"net": tiny.gpt2(tmp_path, side)[0]}) as scope:
        net, prompts = scope.model("net"), ["<s> the cat sat", "a"]
        results = net.activations(ls.text(prompts), "transformer.h.0")
        assert results.tokens[0] == ["<s>", "the", "cat", "sat"]
        assert results.mask[1].tolist() == [side == "right"] * 2 + [side == "left"] * 2
        alone = [net.predict(ls.text(prompt)).probabilities[0] for prompt in prompts]
        np.testing.assert_allclose(net.predict(ls.text(prompts)).probabilities, alone, atol=1e-5)
        with pytest.raises(ls.LimitExceeded, match="13 tokens"):
            net.predict(ls.text("a " * 12))
        with pytest.raises(ls.InvalidInput, match="id 11"):
            net.predict(np.array([[11]]))


@pytest.fixture(scope="module")
def scope():
    models = {
        "resized": {"module": nn.Sequential(nn.Conv2d(3, 2, 1)), "image": {"size": 16, "mean": 0.5, "std": 0.25}},
        "bare": nn.Sequential(nn.Conv2d(3, 2, 1)),
    }
    with ls.embedded(models) as scope:
        yield scope


def assert_fed(scope, x, picture):
    expected = T.Compose([T.Resize(16), T.ToTensor(), T.Normalize(0.5, 0.25)])(picture.convert("RGB"))
    assert np.array_equal(scope.model("resized").activations(x, "@input")["@input"], expected[None])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_before_resizing(scope, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encoded(photo(), "JPEG", exif=exif)
    for x in (data, Image.open(io.BytesIO(data))):
        assert_fed(scope, x, ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize("name", ["IMG_1.JPG", "my cat.webp", "кот 猫.tiff", "a.bmp", "a.gif"])
def test_files(scope, tmp_path, name):
    photo().save(tmp_path / name)
    with Image.open(tmp_path / name) as picture:
        assert_fed(scope, tmp_path / name, picture)


def test_depth_alpha_and_arrays(scope):
    grey = np.asarray(photo().convert("L"))
    assert_fed(scope, encoded(Image.fromarray(grey.astype(np.uint16) * 257)), Image.fromarray(grey))
    assert_fed(scope, Image.new("RGBA", (20, 20)), Image.new("RGB", (20, 20), "white"))
    assert_fed(scope, ls.image(np.asarray(photo())), photo())
    assert_fed(scope, ls.image(np.asarray(photo()) / 255), photo())


def test_raw_arrays(scope):
    with pytest.raises(ls.Error, match=r"ls\.image"):
        scope.model("resized").predict(np.asarray(photo()))
    assert scope.model("bare").activations(np.ones((1, 3, 2, 2)), "0")["0"].dtype == np.float32


def test_images_that_cannot_be_used(scope, tmp_path):
    (tmp_path / "cut.png").write_bytes(encoded(photo())[:200])
    with pytest.raises(ls.InvalidInput, match=r"'cut\.png' is damaged"):
        scope.model("resized").predict(tmp_path / "cut.png")
    with pytest.raises(ls.InvalidInput, match=r"no recipe.*`image`"):
        scope.model("bare").predict(photo())
