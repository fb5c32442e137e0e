import io

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import layerscope as ls
from tests.oracle import assert_same, to_numpy
from tests.toys import Apply


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_arrays_of_any_kind_go_in_as_they_are(serve):
    net, x = serve(nn.Identity()), np.arange(6, dtype=np.float32).reshape(2, 3)
    for given, expected in [
        (x.T, x.T),
        (x.astype(">f4"), x),
        (OnlyDLPack(x), x),
        (torch.tensor(x, requires_grad=True), x),
        (torch.tensor(x).bfloat16(), to_numpy(torch.tensor(x).bfloat16())),
        (np.int16(3), np.array(3, np.int16)),
        (x[:0], x[:0]),
        (x > 2, x > 2),
    ]:
        assert_same(net.activations(given), {"@output": expected})


def test_floats_are_cast_to_the_models_dtype_but_never_to_infinity(serve):
    net, x = serve(nn.Linear(2, 2).half()), np.array([[0.1, 2.0]])
    assert_same(net.activations(x, "@input"), {"@input": x.astype(np.float16)})
    with pytest.raises(ls.InvalidInput, match="too large"):
        net.activations(x * 1e6)


def test_tuples_are_positions_and_dicts_are_keywords(serve):
    net = serve(Apply(lambda x, state=None, flip=False, by=1: (-x if flip else x) * by + (state[1] if state else 0)))
    x = np.ones(2, np.float32)
    assert net.activations((x, (x, 3 * x)))["@output"].tolist() == [4, 4]
    assert net.activations({"x": x, "flip": True, "by": 0.5, "state": None})["@output"].tolist() == [-0.5, -0.5]


def test_every_form_of_an_image_gives_the_same_input(serve, tmp_path):
    net = serve({"module": nn.Identity(), "image": {}})
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    picture, path = Image.fromarray(pixels), tmp_path / "猫 1.PNG"
    picture.save(path)
    exif, turned = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    picture.rotate(90, expand=True).save(turned, "PNG", exif=exif)
    forms = [path, str(path), path.read_bytes(), picture, picture.quantize(256), Image.open(turned), ls.image(pixels)]
    expected = pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255
    for form in forms:
        np.testing.assert_allclose(net.activations(form)["@output"], expected, atol=1e-7)
    batch = net.activations([*forms, ls.image(np.stack([pixels] * 2))])
    np.testing.assert_allclose(batch["@output"], expected.repeat(9, 0), atol=1e-7)


def test_an_image_for_a_model_with_no_recipe_says_how_to_give_one(serve):
    with pytest.raises(ls.InvalidInput, match=r"no recipe for images.*`image`.*models\.toml"):
        serve(nn.Identity()).predict(Image.new("RGB", (4, 4)))
