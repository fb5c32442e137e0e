import copy
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
import torchvision
from captum.attr import IntegratedGradients, LayerGradCam, Saliency
from PIL import Image
from torch import nn

import layerscope as ls
from layerscope.v1 import service_pb2
from layerscope.why.questions import ask, write_pictured
from tests.models import tiny
from tests.toys import Wired, chain, pictures

METHODS = ("gradcam", "saliency", "integrated_gradients")
PROMPTS = ["the cat sat on the mat", "a dog"]


def assert_close(got, expected):
    expected = expected.detach().numpy()
    assert got.shape == expected.shape
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())


def cnn():
    """Smooth, so that rounding moves no step of an integral across a kink."""
    body = nn.Sequential(nn.Conv2d(3, 6, 3), nn.GELU(), nn.Conv2d(6, 8, 3, stride=2), nn.Tanh())
    model = chain(body=body, pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), fc=nn.Linear(8, 5)).eval()
    model.fc.weight.data *= 20
    return model


def captum(method, model, x, target):
    if method == "gradcam":
        return LayerGradCam(model, model.body).attribute(x, target)[:, 0]
    if method == "saliency":
        return Saliency(model).attribute(x.clone().requires_grad_(), target)
    return IntegratedGradients(model).attribute(x, target=target)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("target", [None, 3, [4, 0, 2]])
def test_attributions_equal_captum_for_each_sample(serve, method, target):
    model, x = cnn(), 3 * pictures(3, 12)
    got = serve(model).explain(x, method, target=target)
    classes = model(x).argmax(1) if target is None else torch.tensor(target).expand(3)
    assert_close(got.values, captum(method, model, x, classes))
    assert (got.method, got.layer) == (method, "body" if method == "gradcam" else "@input")
    assert [each.id for each in got.targets] == classes.tolist()
    assert_close(np.array([each.probability for each in got.targets]), model(x).softmax(1)[range(3), classes])
    assert all(parameter.grad is None for parameter in model.parameters())


def test_edits_equal_hooks_and_leave_other_calls_alone(serve):
    model, x = cnn(), pictures(2, 12)
    net, hooked, keep = serve(model), copy.deepcopy(model), torch.tensor([1, 0, 1, 1, 0, 1.0])[:, None, None]
    hooked.body[1].register_forward_hook(lambda _module, _input, output: output * keep)
    cases = [(method, edits) for method in METHODS for edits in (None, [ls.zero("body.1", channels=[1, 4])])]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda case: net.explain(x, case[0], target=1, edits=case[1]), cases))
    for (method, edits), got in zip(cases, results, strict=True):
        assert_close(got.values, captum(method, hooked if edits else model, x, 1))


def test_completeness_error_and_baseline_equal_captum(serve):
    model, x, start = cnn(), 3 * pictures(2, 12), pictures(1, 12)
    got = serve(model).explain(x, "integrated_gradients", target=2, steps=2, baseline=start)
    values, errors = IntegratedGradients(model).attribute(x, start, 2, n_steps=2, return_convergence_delta=True)
    assert_close(got.values, values)
    np.testing.assert_allclose([each.completeness_error for each in got.targets], errors, atol=1e-5)
    assert errors.abs().max() > 1e-3


def test_a_channel_as_the_target(serve):
    model, x = cnn(), pictures(2, 12)
    got = serve(model).explain(x, "integrated_gradients", target=ls.channel("body.2", 5))
    assert_close(got.values, IntegratedGradients(lambda x: model.body[:3](x)[:, 5].sum((1, 2))).attribute(x))
    assert (got.targets[0].label, got.targets[0].probability) == ("channel 5 of body.2", None)


def test_resnet_takes_its_last_block_or_the_layer_named(serve):
    model, x = torchvision.models.resnet18().eval(), pictures(2, 64)
    net = serve(model)
    for layer, name in ((None, "layer4"), ("layer2.0.conv2", "layer2.0.conv2")):
        got = net.explain(x, target=7, layer=layer)
        assert got.layer == name
        assert_close(got.values, LayerGradCam(model, model.get_submodule(name)).attribute(x, 7)[:, 0])


class Folded(nn.Module):
    """Shows Captum a layer's tokens as maps."""

    def __init__(self, layer, fold, unfold):
        super().__init__()
        self.layer, self.fold, self.unfold, self.maps = layer, fold, unfold, nn.Identity()

    def forward(self, x):
        tokens = self.layer(x)
        return self.unfold(tokens, self.maps(self.fold(tokens)))


def test_a_class_token_vit_never_takes_its_last_block(serve):
    model = timm.models.VisionTransformer((16, 24), 4, num_classes=5, embed_dim=20, depth=2, num_heads=2).eval()
    net, x, shown = serve(model), torch.randn(2, 3, 16, 24), copy.deepcopy(model)
    got = net.explain(x, target=1)
    assert got.layer == "blocks.1.norm1"
    shown.blocks[1].norm1 = folded = Folded(
        shown.blocks[1].norm1,
        lambda tokens: tokens[:, 1:].mT.unflatten(2, (4, 6)),
        lambda tokens, maps: torch.cat([tokens[:, :1], maps.flatten(2).mT], 1),
    )
    assert_close(got.values, LayerGradCam(shown, folded.maps).attribute(x, 1)[:, 0])
    with pytest.raises(ls.InvalidInput, match=r"zero at every patch or word of blocks\.1,"):
        net.explain(x, layer="blocks.1")


def test_swin_takes_its_last_maps(serve):
    model = timm.models.SwinTransformer(
        32, 2, num_classes=5, embed_dim=12, depths=(1, 1), num_heads=(1, 2), window_size=4
    )
    x, shown = pictures(2, 32), copy.deepcopy(model).eval()
    got = serve(model).explain(x, target=1)
    shown.norm = Folded(shown.norm, lambda maps: maps.movedim(3, 1), lambda _, maps: maps.movedim(1, 3))
    assert got.layer == "norm"
    assert_close(got.values, LayerGradCam(shown, shown.norm.maps).attribute(x, 1)[:, 0])


@pytest.mark.parametrize("make", [tiny.bert, tiny.gpt2])
def test_text_equals_captum_on_each_prompt_without_its_padding(serve, tmp_path, make):
    spec, model = make(tmp_path)
    net = serve(spec)
    got = {method: net.explain(ls.text(PROMPTS), method, target=1) for method in METHODS}

    def last(logits):
        return logits[:, -1] if logits.dim() == 3 else logits

    words = model.get_input_embeddings()
    for sample, real in enumerate(got["saliency"].mask):
        ids = torch.as_tensor(net.activations(ls.text(PROMPTS[sample]), "@input/input_ids")["@input/input_ids"])
        embedded = words(ids).detach().requires_grad_()
        forward = lambda x: last(model(inputs_embeds=x).logits)  # noqa: E731
        assert_close(got["saliency"].values[sample, real], Saliency(forward).attribute(embedded, 1)[0].sum(1))
        expected = IntegratedGradients(forward).attribute(embedded, target=1)[0].sum(1)
        assert_close(got["integrated_gradients"].values[sample, real], expected)
        alone = net.explain(ls.text(PROMPTS[sample]), target=1)
        assert_close(got["gradcam"].values[sample, real], torch.as_tensor(alone.values[0]))
        assert not any(each.values[sample, ~real].any() for each in got.values())
    assert all(each.grid.style == "explanation" for each in got.values())


@pytest.mark.parametrize("batch_first", [True, False])
def test_token_ids_are_explained_at_the_embedding_that_reads_them(serve, batch_first):
    def read(self, embedded):
        return self.fc(self.rnn(embedded + self.places(torch.tensor(0)))[0].mean(int(batch_first)))

    rnn = nn.GRU(6, 6, batch_first=batch_first)
    layers = {"places": nn.Embedding(1, 6), "words": nn.Embedding(9, 6), "rnn": rnn, "fc": nn.Linear(6, 3)}
    model, ids = Wired(lambda self, ids: read(self, self.words(ids)), **layers), torch.randint(9, (2, 5))
    got = serve(model).explain(ids if batch_first else ids.T, "integrated_gradients", target=1)
    attribution = IntegratedGradients(lambda x: read(model, x if batch_first else x.transpose(0, 1)))
    assert (got.layer, got.layout) == ("words", "NT")
    assert_close(got.values, attribution.attribute(model.words(ids), target=1).sum(2))


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_on_a_gpu(serve, method, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, x = cnn(), pictures(2, 12)
    expected = captum(method, model, x, 1)
    assert_close(serve(model.cuda()).explain(x, method, target=1).values, expected)


def test_an_unlikely_class_shows_its_probability_and_the_raw_magnitude(serve):
    model, x = cnn(), pictures(1, 12)
    model.fc.bias.data[3] -= (model(x).softmax(1)[0, 3] / 1e-6).log().item() + 1
    got = serve(model).explain(x, target=3)
    chance, peak = model(x).softmax(1)[0, 3].item(), captum("gradcam", model, x, 3).max().item()
    assert chance < 1e-5
    caption = got.grid.notes[-1]
    assert caption.startswith(f"class 3 · probability {chance:.3g}".replace("e-0", "e-"))
    assert f"to {peak:.3g};" in caption


def test_the_overlay_is_hot_where_the_evidence_is(serve):
    model = chain(maps=nn.AvgPool2d(4), pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten())
    x = torch.zeros(1, 3, 16, 24)
    x[0, 1, :4, 20:] = 1
    grid = serve(model).explain(x, target=1).grid
    ((left, top, *_),) = grid.tiles
    tile = np.asarray(grid.image)[top : top + grid.tile_height, left : left + grid.tile_width].sum(2)
    row, column = np.unravel_index(tile.argmax(), tile.shape)
    assert (row * 4 // grid.tile_height, column * 6 // grid.tile_width) == (0, 5)


def test_it_saves_and_shows_itself_and_says_untrained(serve, tmp_path):
    got = serve("torchvision:resnet18", weights="none").explain(tiny.photo(), width=400)
    assert "untrained" in repr(got)
    assert "untrained" in got._repr_html_()
    with Image.open(got.save(tmp_path / "why.jpg")) as image:
        assert image.width == 400
    np.testing.assert_array_equal(np.load(got.save(tmp_path / "why.npy")), got.values)


@pytest.mark.parametrize("kind", ["images", "prompts", "features"])
def test_the_client_draws_on_first_use_what_the_server_draws_for_plain_callers(serve, tmp_path, monkeypatch, kind):
    model, x = {
        "images": lambda: (cnn(), pictures(2, 12)),
        "prompts": lambda: (tiny.bert(tmp_path)[0], ls.text(PROMPTS)),
        "features": lambda: (chain(fc=nn.Linear(4, 3)), torch.randn(2, 4)),
    }[kind]()
    net, request = serve(model), service_pb2.InspectRequest(explain={"method": "METHOD_SALIENCY"})
    writer = write_pictured(request.explain, "net", x, {"width": 500})
    sent = ask(net._channel, request, writer, None).collect()
    assert list(sent) == ["values", "picture", "facts"]
    with monkeypatch.context() as patched:
        patched.setattr(Image.Image, "save", None)  # Nothing may be encoded yet, by either side.
        got = net.explain(x, "saliency", width=500)
        assert "saliency at" in repr(got)
    assert got.grid.data == sent["picture"].data


@pytest.mark.parametrize("method", ["saliency", "integrated_gradients"])
@pytest.mark.parametrize("classes", [3, 4])
def test_the_classes_of_an_input_without_a_batch_axis_are_not_taken_for_samples(serve, method, classes):
    with pytest.raises(ls.InvalidInput, match="give the input a batch axis"):
        serve(chain(fc=nn.Linear(4, classes))).explain(torch.randn(4), method)


def test_a_prediction_tells_the_classes_of_one_sample_from_one_score_each(serve):
    classes, scores = nn.Linear(4, 4), chain(fc=nn.Linear(4, 1), squeeze=nn.Flatten(0))
    x = torch.randn(4, 4)
    with torch.no_grad():
        np.testing.assert_allclose(serve(classes).predict(x[0]).probabilities, classes(x[:1]).softmax(1), rtol=1e-5)
        np.testing.assert_allclose(serve(scores).predict(x).probabilities, scores(x).sigmoid()[:, None], rtol=1e-5)


def test_a_model_that_makes_several_rows_of_a_sample(serve):
    model, x = Wired(lambda m, x: m.fc(torch.cat([x, x.flip(1), -x])).tanh(), fc=nn.Linear(4, 3)), torch.randn(2, 4)
    got = serve(model).explain(x, "integrated_gradients", target=1)
    whole = IntegratedGradients(lambda x: model(x)[:, 1].view(3, -1).sum(0))
    assert_close(got.values, whole.attribute(x))
    assert {each.completeness_error for each in got.targets} == {None}


def test_a_model_without_maps_has_saliency_but_no_gradcam(serve):
    model, x = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), torch.randn(2, 4)
    net = serve(model)
    assert_close(net.explain(x, "saliency", target=0).values, captum("saliency", model, x, 0))
    with pytest.raises(ls.InvalidInput, match="use saliency or integrated_gradients"):
        net.explain(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lime"}, "choose from gradcam, saliency, integrated_gradients"),
        ({"method": None}, "choose from gradcam"),
        ({"edits": 5}, "is no edit"),
        ({"edits": np.ones(3)}, "is no edit"),
        ({"edits": [ls.add("body", 1j)]}, "holds real numbers"),
        ({"layer": "fc"}, "has no maps or tokens"),
        ({"layer": "bodi"}, "body"),
        ({"layer": "body.*"}, "is not one tensor"),
        ({"steps": 5}, "gradcam has no use for steps="),
        ({"method": "integrated_gradients", "steps": 10**6}, "give 1 to 1,000"),
        ({"method": "integrated_gradients", "baseline": np.zeros((1, 3, 9, 9), "f")}, "give one of the same size"),
        ({"target": 5}, "classes 0 to 4"),
        ({"traget": 1}, "target"),
    ],
)
def test_refusals_give_the_remedy(serve, options, message):
    with pytest.raises(ls.Error, match=message):
        serve(cnn()).explain(pictures(1, 12), **options)


def test_the_command(served, tmp_path):
    tiny.photo().save(tmp_path / "in.png")
    command = ["explain", "lenet", tmp_path / "in.png", "--target", "3", "-o", tmp_path / "why.npy", "--json"]
    done = subprocess.run([sys.executable, "-m", "layerscope", *command, "--server", served], capture_output=True)
    assert json.loads(done.stdout)["targets"][0]["id"] == 3
    with ls.connect(served) as scope:
        expected = scope.model("lenet").explain(tmp_path / "in.png", target=3).values
    np.testing.assert_allclose(np.load(tmp_path / "why.npy"), expected, atol=1e-6)
