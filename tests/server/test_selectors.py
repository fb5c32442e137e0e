import pytest
import torch
from torch import nn

import layerscope as ls
from tests.toys import Wired, chain, pictures, small_cnn


@pytest.fixture(scope="module")
def net():
    with ls.embedded({"net": small_cnn()}) as scope:
        yield scope.model("net")


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("stem", "stem"),
        (["fc", "stem", "stem"], "stem fc"),
        ("body.0.relu#0", "body.0.relu"),
        ("body.*.relu#2", "body.0.relu#2 body.1.relu#2"),
        (["body.*", "!*.relu", "!type=BatchNorm2d"], "body.0.conv body.0 body.1.conv body.1"),
        ("type=Conv2d", "stem body.0.conv body.1.conv"),
        ("type=*Pool*", "pool"),
        ("depth=1", "stem body pool flat fc"),
        ("!body.*", "stem pool flat fc"),
        (["@input", "@output", "fc@input"], "@input fc@input @output"),
        (["@leaves", "@input", "!body.*"], "@input stem pool flat fc"),
        ("type=Linear@input", "fc@input"),
    ],
)
def test_selectors(net, layers, expected):
    assert list(net.activations(pictures(), layers)) == expected.split()


@pytest.mark.parametrize(
    ("layers", "nearest"),
    [
        ("body.0.cnv", "body.0.conv"),
        (["stem", "!bdy"], "body"),
        ("type=Conv2D", "type=Conv2d"),
        ("depth=9", "depth=3"),
        ("body.0.relu#3", "body.0.relu#2"),
        ("stem/0", "stem"),
        ("st?m", "stem"),
        ("[s]tem", "stem"),
        ("", "stem"),
    ],
)
def test_an_item_that_matches_nothing_lists_the_nearest_names(net, layers, nearest):
    with pytest.raises(ls.NotFound, match="nearest") as error:
        net.activations(pictures(), layers)
    assert nearest in str(error.value).partition("nearest")[2]


def test_special_characters_in_names_round_trip(serve):
    net, x = serve(chain(**{"a/b": nn.Tanh(), "c#1@d:e%": nn.Tanh(), "层 1": nn.Tanh()})), torch.randn(1, 2)
    names = ["a%2Fb", "c%231%40d%3Ae%25", "层 1"]
    assert list(net.activations(x)) == [layer.name for layer in net.layers()] == names
    assert list(net.activations(x, names)) == names


def test_lists_of_modules_add_no_depth_and_say_that_they_never_run(serve):
    net = serve(Wired(lambda m, x: m.blocks[1](m.blocks[0](x)), blocks=nn.ModuleList([nn.Tanh(), nn.Tanh()])))
    assert list(net.activations(torch.ones(1), "depth=1")) == ["blocks.0", "blocks.1"]
    with pytest.raises(ls.NotFound, match=r"ask for 'blocks\.\*'"):
        net.activations(torch.ones(1), "blocks")


def test_the_second_name_of_a_shared_module_points_to_the_first(serve):
    shared = nn.Linear(2, 2)
    net = serve(chain(a=shared, b=shared))
    assert list(net.activations(torch.ones(1, 2))) == ["a", "a#1"]
    with pytest.raises(ls.NotFound, match="same module as 'a'"):
        net.activations(torch.ones(1, 2), "b")


def test_layers(net):
    assert [layer.name for layer in net.layers()] == [name for name, _ in small_cnn().named_modules()][1:]
    assert net.layers("fc") == [ls.Layer("fc", "Linear", 1, 25)]


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ("stem.weight", "stem.weight"),
        ("stem", "stem.weight stem.bias"),
        (["type=Conv2d", "!*.bias", "!body.1"], "stem.weight body.0.conv.weight"),
        ("!body", "stem.weight stem.bias fc.weight fc.bias"),
        ("body.0.bn.num_batches_tracked", "body.0.bn.num_batches_tracked"),
    ],
)
def test_selectors_over_parameters(net, layers, expected):
    assert list(net.parameters(ls.stats(layers))) == expected.split()


def test_bad_options_name_themselves(net):
    for options, message in [
        ({"channels": 3}, r"\[3\].*slice\(3\)"),
        ({"chanels": [3]}, "nearest: channels"),
        ({"pool": "avg"}, "mean, max, cls, last_token"),
        ({"dtype": "int8"}, "not a float"),
        ({"channels": [4]}, "stem has 4 channels"),
        ({"channels": [True, False]}, "not a mask"),
        ({"samples": slice(5, 9)}, "stem has 2 samples"),
        ({"samples": []}, "picks nothing"),
        ({"layout": "NC"}, "does not fit stem"),
        ({"layout": "NNHW"}, "not valid"),
        ({"size": -1}, "not valid"),
        ({"layers": []}, "not valid"),
    ]:
        with pytest.raises(ls.InvalidInput, match=message):
            net.activations(pictures(), **options)
