import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import layerscope as ls
from tests.oracle import assert_same, hooked, to_numpy
from tests.toys import Apply, Wired, pictures, small_cnn


def functional():
    def forward(m, x):
        x = F.relu(m.conv(x))
        x = torch.cat([x, 1 - x], 1)
        x += 1
        x[:, 0] = 0
        return F.relu(m.inner(x), inplace=True)

    return Wired(forward, conv=nn.Conv2d(3, 2, 1), inner=Apply(lambda x: x / 2 + (-x).mul_(x.shape[0])))


def test_each_operation_has_a_name_and_its_own_value(serve):
    model, x = functional(), pictures()
    with torch.no_grad():
        relu = model.conv(x).relu()
        cat = torch.cat([relu, 1 - relu], 1)
        cleared = (cat + 1).index_fill(1, torch.tensor([0]), 0)
        inner = cleared / 2 + -cleared * 2
    expected = {
        ":relu": relu,
        ":sub": 1 - relu,
        ":cat": cat,
        ":add": cat + 1,
        ":setitem": cleared,
        "inner:div": cleared / 2,
        "inner:neg": -cleared,
        "inner:mul": -cleared * 2,
        "inner:add": inner,
        ":relu#1": inner.relu(),
    }
    net = serve(model)
    got = net.activations(x, "*:*")
    assert_same(got, {name: to_numpy(value) for name, value in expected.items()})
    assert set(got.layouts.values()) == {"NCHW"}
    assert list(net.activations(x, [":relu#1", "inner:*", "!*:neg", ":cat@input/1"])) == [
        *(":cat@input/1", "inner:div", "inner:mul", "inner:add", ":relu#1")
    ]
    assert list(net.activations(x, ["@leaves", ":cat"])) == ["conv", ":cat", "inner"]
    assert list(net.activations(x, "*:*", stop_after=":cat")) == [":relu", ":sub", ":cat"]
    assert {layer.name for layer in net.layers(ops=True)} == {"conv", "inner", *expected}
    with pytest.raises(ls.NotFound, match=r"nearest: inner:add"):
        net.activations(x, "inner:ad")


def test_the_residual_sum_of_a_resnet(serve):
    model, x = torchvision.models.resnet18().eval(), pictures(2, 32)
    plain = hooked(model, x)
    got = serve(model).activations(x, ["@leaves", "layer1.0:add"])
    np.testing.assert_array_equal(got["layer1.0:add"], plain["layer1.0.bn2"] + plain["maxpool"])
    assert_same({name: got[name] for name in plain}, plain)


def test_a_request_for_no_operation_runs_under_no_mode(serve):
    net = serve(Apply(lambda x: x + torch.overrides.has_torch_function((x,))))
    assert net.activations(np.zeros(1))["@output"] == 0
    assert net.activations(np.zeros(1), ["@output", ":add"])["@output"] == 1


def test_operations_compose_with_reductions_and_pictures(serve):
    net, x = serve(small_cnn().eval()), pictures(3)
    full = net.activations(x, "body.1:add")["body.1:add"]
    np.testing.assert_array_equal(net.activations(x, "body.1:add", pool="max")["body.1:add"], full.max((2, 3)))
    assert len(net.grids(x, "body.1:add")["body.1:add"].tiles) == 4
