"""Edits and gradients in models that share memory between names. Each gives the right value or a refusal."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import layerscope as ls
from tests.oracle import to_numpy
from tests.toys import Apply, Wired, chain

X = torch.linspace(-2, 2, 8).view(2, 4)


def around(step, **children):
    """`step` works on the hidden tensor, and its result is ignored."""

    def forward(m, x):
        hidden = m.a(x)
        step(m, hidden)
        return m.b(hidden)

    return Wired(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3), relu=nn.ReLU(True), **children)


def output(net, *layers, **options):
    return net.activations(X, ["@output", *layers], **options)["@output"]


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (lambda m, h: m.relu(h), "relu"),
        (lambda m, h: F.relu(h, inplace=True), ":relu"),
        (lambda m, h: h.add_(1), ":add"),
        (lambda m, h: h.__setitem__((slice(None), 0), 5), ":setitem"),
    ],
)
def test_edits_reach_through_an_in_place_call(serve, step, name):
    net = serve(model := around(step))
    np.testing.assert_array_equal(output(net, edits=[ls.zero(name)]), to_numpy(model.b(0 * X)))
    np.testing.assert_array_equal(output(net, edits=[ls.scale(f"{name}@input", 1)]), to_numpy(model(X)))


def test_a_view_that_is_written_through_is_refused(serve):
    by_operation = serve(around(lambda m, h: h[:, :2].mul_(3)))
    by_module = serve(around(lambda m, h: m.cut(h).mul_(3), cut=Apply(lambda h: h[:, :2])))
    for net, name in ((by_operation, ":getitem"), (by_module, "cut")):
        for layers, options in (([f"{name}@grad"], {}), ([], {"edits": [ls.scale(name, 1)]})):
            with pytest.raises(ls.InvalidInput, match="changes in place"):
                output(net, *layers, **options)
    with pytest.raises(ls.InvalidInput, match="changes in place"):
        output(serve(around(lambda m, h: m.relu(h))), "a@grad", edits=[ls.zero("relu")])


def test_a_module_that_adds_to_its_argument_is_refused(serve):
    def forward(m, x):
        m.grow(features := [x])
        return sum(features)

    with pytest.raises(ls.InvalidInput, match="adds to a list"):
        output(serve(Wired(forward, grow=Apply(lambda features: features.append(X)))), "grow@input@grad")


def test_the_gradient_of_a_module_that_hands_on_its_input_leaves_out_the_other_paths(serve):
    model = Wired(
        lambda m, x: m.b((h := m.a(x)) + 3 * m.drop(h)), a=nn.Linear(4, 4), drop=nn.Dropout(), b=nn.Linear(4, 3)
    )
    got = serve(model).activations(X, "drop@grad", target=0)["drop@grad"]
    np.testing.assert_allclose(got, np.tile(3 * to_numpy(model.b.weight[0]), (2, 1)), rtol=1e-6)


def test_an_edit_inside_a_checkpointed_block_has_no_gradients(serve):
    net = serve(Wired(lambda m, x: checkpoint(m.a, x, use_reentrant=False), a=chain(fc=nn.Linear(4, 4), act=nn.Tanh())))
    with pytest.raises(ls.InvalidInput, match="checkpoint"):
        output(net, "@input@grad", edits=[ls.add("a.fc", 2)])


def test_concurrent_gradients_of_a_model_that_writes_a_buffer(serve):
    slow = [Apply(lambda x: time.sleep(0.03) or x) for _ in range(5)]
    model = Wired(lambda m, x: m.rest(x * m.count.add_(1)), rest=nn.Sequential(*slow))
    model.register_buffer("count", torch.ones(1))
    net = serve(model)
    with ThreadPoolExecutor(3) as pool:
        for got in pool.map(lambda _: net.activations(X, "@input@grad", target=1)["@input@grad"], range(3)):
            assert got.tolist() == [[0, 2, 0, 0]] * 2
