import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

from layerscope_models.errors import BadInput, TooLarge
from layerscope_models.image_recipe import Steps
from layerscope_models.reference import REFERENCES
from tests.models.tiny import photo


def outputs(name, children):
    """The shape after each of the modules that `children` picks."""
    module, shapes = REFERENCES[name].build().eval(), []
    for child in children(module):
        child.register_forward_hook(lambda _, __, output: shapes.append(tuple(output.shape[1:])))
    module(*REFERENCES[name].recipe([photo()]).args)
    return shapes


def count(module):
    return sum(each.numel() for each in module.parameters() if each.requires_grad)


def kinds(module):
    return " ".join(type(child).__name__ for child in module)


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("lenet", (1, 32, 32), 61_706),
        ("lenet-sigmoid", (1, 28, 28), 61_706),
        ("alexnet", (3, 224, 224), 14_591_685),
        ("nin", (1, 224, 224), 1_992_166),
    ],
)
def test_input_and_parameter_count(name, shape, parameters):
    assert REFERENCES[name].recipe([photo()]).args[0].shape == (1, *shape)
    assert count(REFERENCES[name].build()) == parameters


def test_lenet():
    assert outputs("lenet", lambda net: [*net.features, *net.classifier]) == [
        *[(6, 28, 28), (6, 28, 28), (6, 14, 14), (16, 10, 10), (16, 10, 10), (16, 5, 5)],
        *[(120,), (120,), (84,), (84,), (10,)],
    ]
    net = REFERENCES["lenet"].build()
    assert kinds(net.features) == "Conv2d ReLU MaxPool2d Conv2d ReLU MaxPool2d"
    assert kinds(net.classifier) == "Linear ReLU Linear ReLU Linear"


def test_lenet_sigmoid():
    assert outputs("lenet-sigmoid", list) == [
        *[(1, 28, 28), (6, 28, 28), (6, 28, 28), (6, 14, 14), (16, 10, 10), (16, 10, 10), (16, 5, 5)],
        *[(400,), (120,), (120,), (84,), (84,), (10,)],
    ]
    net = REFERENCES["lenet-sigmoid"].build()
    assert [count(child) for child in net] == [0, 156, 0, 0, 2416, 0, 0, 0, 48120, 0, 10164, 0, 850]
    assert kinds(net) == f"Reshape{' Conv2d Sigmoid AvgPool2d' * 2} Flatten{' Linear Sigmoid' * 2} Linear"


def test_alexnet():
    assert outputs("alexnet", lambda net: [*(net.features[i] for i in (0, 3, 6, 8, 10, 12)), net.classifier]) == [
        *[(48, 55, 55), (128, 27, 27), (192, 13, 13), (192, 13, 13), (128, 13, 13), (128, 6, 6), (5,)]
    ]
    assert kinds(REFERENCES["alexnet"].build().classifier) == "Dropout Linear ReLU Dropout Linear ReLU Linear"


def test_nin():
    assert outputs("nin", list) == [
        *[(96, 54, 54), (96, 26, 26), (256, 26, 26), (256, 12, 12), (384, 12, 12), (384, 5, 5), (384, 5, 5)],
        *[(10, 5, 5), (10, 1, 1), (10,)],
    ]
    assert kinds(REFERENCES["nin"].build()[0]) == "Conv2d ReLU Conv2d ReLU Conv2d ReLU"


@pytest.mark.parametrize("name", ["lenet", "alexnet"])
def test_relus_are_in_place(name):
    assert {each.inplace for each in REFERENCES[name].build().modules() if isinstance(each, torch.nn.ReLU)} == {True}


MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@pytest.mark.parametrize("size", [(90, 60), (61, 97), (33, 33), (20, 301)])
@pytest.mark.parametrize(
    ("steps", "theirs"),
    [
        (REFERENCES["lenet"].recipe, [T.Grayscale(), T.Resize((32, 32)), T.ToTensor()]),
        (REFERENCES["alexnet"].recipe, [T.Resize((224, 224)), T.ToTensor(), T.Normalize([0.5] * 3, [0.5] * 3)]),
        (
            Steps(37, (32, 30), MEAN, STD, interpolation="bicubic"),
            [T.Resize(37, T.InterpolationMode.BICUBIC), T.CenterCrop((32, 30)), T.ToTensor(), T.Normalize(MEAN, STD)],
        ),
        (Steps(crop=(64, 64)), [T.CenterCrop(64), T.ToTensor()]),
    ],
)
def test_a_recipe_equals_torchvision_bit_for_bit(steps, theirs, size):
    assert torch.equal(steps([photo(*size)]).args[0][0], T.Compose(theirs)(photo(*size)))


@pytest.mark.parametrize("grey", [False, True])
def test_pixels_undo_the_normalisation(grey):
    steps = Steps(mean=(0.1,) if grey else MEAN, std=(0.3,) if grey else STD, grey=grey)
    seen = photo().convert("L").convert("RGB") if grey else photo()
    assert np.array_equal(steps.pixels(steps([photo()]).args[0]), [np.asarray(seen)])


def test_images_that_cannot_share_a_batch():
    with pytest.raises(BadInput, match=r"32×48 and 48×32.*one at a time"):
        Steps(32)([photo(90, 60), photo(60, 90)])


def test_a_strip_is_refused_before_it_is_blown_up():
    with pytest.raises(TooLarge, match="crop it"):
        Steps(256, (224, 224))([Image.new("L", (60_000, 1))])


def test_lenet_loads_without_the_large_libraries():
    script = (
        "import sys; from layerscope_models import config, images, loading, prediction;"
        "loading.load(config.model_config(spec='lenet')).example();"
        "print({'torchvision', 'timm', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "set()\n"
