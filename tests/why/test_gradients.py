import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import layerscope as ls
from tests.oracle import to_numpy
from tests.toys import Apply, Wired, chain, pictures


def autograd(model, x, names, score):
    """By the textbook: a copy of the model with nothing in place, and `retain_grad`."""
    model, kept = copy.deepcopy(model).eval().requires_grad_(), {}
    for name, module in model.named_modules():
        module.inplace = False
        if name in names:

            def keep(_module, _input, output, name=name):
                kept.setdefault(name, output).retain_grad()
                return output.clone()

            module.register_forward_hook(keep)
    x = x.clone().requires_grad_(x.is_floating_point())
    score(model(x)).sum().backward()
    found = {name: each.grad for name, each in (kept | dict(model.named_parameters()) | {"@input": x}).items()}
    return {f"{name}@grad": to_numpy(found[name]) for name in names}


def assert_close(got, expected):
    assert set(got) == set(expected)
    for name, value in expected.items():
        assert np.abs(value).max() > 0, name
        np.testing.assert_allclose(got[name], value, rtol=1e-4, atol=1e-6 * np.abs(value).max(), err_msg=name)


def top(logits):
    return logits.max(1).values


@pytest.mark.parametrize("frozen", [False, True])
def test_resnet_gradients_equal_autograd_before_in_place_operations(serve, frozen):
    model, x = torchvision.models.resnet18().requires_grad_(not frozen), pictures(3, 32)
    names = ["@input", "bn1", "layer1.0.bn2", "layer2.0.relu", "layer4", "conv1.weight", "fc.bias"]
    got = serve(model).activations(x, [f"{name}@grad" for name in names] + ["!*#1"])
    assert list(got) == [f"{name}@grad" for name in names]
    assert_close(got, autograd(model, x, names, top))
    assert all(p.grad is None and p.requires_grad != frozen for p in model.parameters())


def test_views_that_are_overwritten(serve):
    model = chain(
        fc=nn.Linear(3, 4),
        drop=nn.Dropout(),
        a=nn.ReLU(True),
        flat=nn.Flatten(),
        b=nn.ELU(2, True),
        out=nn.Linear(8, 3),
    )
    x, names = torch.randn(5, 2, 3), ["fc", "drop", "a", "flat", "b"]
    net, expected = serve(model), autograd(model, x, names, top)
    assert_close(net.activations(x, [f"{name}@grad" for name in names]), expected)
    got = net.activations(x, ["a@input@grad", "flat@grad"])
    assert_close(got, {"a@input@grad": expected["drop@grad"], "flat@grad": expected["flat@grad"]})


def test_an_in_place_module_whose_result_is_ignored(serve):
    def forward(m, x):
        hidden = m.fc(x)
        m.act(hidden)
        return hidden.sum(1)

    model, x = Wired(forward, fc=nn.Linear(3, 4), act=nn.ReLU(True)), torch.randn(2, 5, 3)
    for layer in ("act@input@grad", "act@grad"):
        got = serve(model).activations(x, ["fc", layer, "@output"], target=1)
        np.testing.assert_array_equal(got["@output"], to_numpy(model(x)))
        np.testing.assert_array_equal(got[layer], np.eye(4)[1] * ((got["fc"] > 0) | (layer == "act@grad")))


def test_each_kind_of_target(serve):
    model, x = chain(conv=nn.Conv2d(3, 4, 3), act=nn.Tanh(), flat=nn.Flatten(), fc=nn.Linear(16, 3)), pictures(2, 4)
    net = serve({"module": model, "labels": ["tabby, tabby cat", "crane", "Crane "]})
    for target, score in [
        (2, lambda y: y[:, 2]),
        ("Tabby Cat", lambda y: y[:, 0]),
        ("crane", lambda y: y[:, 1]),
        ([2, "tabby"], lambda y: y[0, 2] + y[1, 0]),
        (np.array([1, 2]), lambda y: y[0, 1] + y[1, 2]),
        (ls.channel("fc", -1), lambda y: y[:, 2]),
    ]:
        assert_close(net.activations(x, "conv@grad", target=target), autograd(model, x, ["conv"], score))
    early = net.activations(x, "@input@grad", target=ls.channel("act", 1), stop_after="act")
    assert_close(early, autograd(model[:2], x, ["@input"], lambda y: y[:, 1]))
    assert not net.activations(x, "fc@grad", target=ls.channel("act", 1))["fc@grad"].any()
    for options, kind, message in [
        ({"target": 3}, ls.InvalidInput, "classes 0 to 2"),
        ({"target": -1}, ls.InvalidInput, "not valid"),
        ({"target": "CRANE"}, ls.InvalidInput, "several classes"),
        ({"target": "taby"}, ls.NotFound, "nearest: tabby"),
        ({"target": [0, 1, 2]}, ls.InvalidInput, "3 targets for 2 samples"),
        ({"stop_after": "act"}, ls.InvalidInput, "whole pass"),
        ({"layers": "conv", "target": 0}, ls.InvalidInput, "nothing asks"),
        ({"layers": "conv.wieght@grad"}, ls.NotFound, r"nearest: conv\.weight@grad"),
    ]:
        with pytest.raises(kind, match=message):
            net.activations(x, **({"layers": "conv@grad"} | options))


def test_gradients_compose_with_probes_operations_and_edits(serve):
    model = Wired(lambda m, x: m.fc((m.conv(x) * 3).mean((2, 3))), conv=nn.Conv2d(3, 4, 1), fc=nn.Linear(4, 2))
    net, x = serve(model), pictures(2, 5)
    probes = ls.tensors(["conv", ":mul@grad"], pool="mean"), ls.stats("conv@grad"), ls.grids("*.weight@grad")
    tensors, stats, grids = net.inspect(x, *probes, target=1, edits=[ls.zero(":mul", channels=[0])]).by_probe(3)
    np.testing.assert_allclose(tensors[":mul@grad"], np.tile(to_numpy(model.fc.weight[1]) / 25, (2, 1)), rtol=1e-5)
    assert stats["conv@grad"].zeros == 2 * 25
    assert list(grids) == ["conv.weight@grad", "fc.weight@grad"]


def test_sparse_gradients_and_ids(serve):
    model = chain(embed=nn.Embedding(9, 3, sparse=True), flat=nn.Flatten(), fc=nn.Linear(6, 2))
    net, ids = serve(model), torch.tensor([[1, 2], [2, 5]])
    got = net.activations(ids, ["embed@grad", "embed.weight@grad"])
    model.embed.sparse = False
    assert_close(got, autograd(model, ids, ["embed", "embed.weight"], top))
    with pytest.raises(ls.InvalidInput, match="no floats"):
        net.activations(ids, "@input@grad")


def test_a_padded_prompt_has_the_gradient_of_its_solo_run(serve):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0, use_cache=False)
    model, ids = GPT2LMHeadModel(config).eval(), torch.tensor([[3, 4, 5], [6, 7, 0]])
    net, name = serve(model), "transformer.wte"
    got = net.activations({"input_ids": ids, "attention_mask": (ids > 0).long()}, f"{name}@grad", target=9)
    alone = autograd(model, ids[1:, :2], [name], lambda output: output.logits[:, -1, 9])
    assert_close({f"{name}@grad": got[f"{name}@grad"][1:, :2]}, alone)


class Caching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.table = nn.Linear(3, 2), None

    def forward(self, x):
        if self.table is None:
            self.table = self.fc.weight.cos()
        return self.fc(x) * self.table.sum(1)


def test_a_cached_table_serves_plain_and_gradient_requests_in_either_order(serve):
    model, x = Caching(), torch.randn(2, 3)
    net, expected = serve(model), autograd(model, x, ["@input", "fc.weight"], top)
    for _ in range(2):
        assert net.activations(x)
        assert_close(net.activations(x, list(expected)), expected)


def test_a_model_that_detaches_its_output_says_so(serve):
    with pytest.raises(ls.ModelError, match="no gradient"):
        serve(chain(fc=nn.Linear(2, 2), cut=Apply(torch.detach))).activations(torch.ones(1, 2), "fc@grad")


def test_edits_and_gradients_run_beside_plain_requests(serve):
    net = serve(torchvision.models.resnet18().requires_grad_(False))
    kinds = [
        {"layers": "fc"},
        {"layers": "fc", "edits": [ls.zero("layer2", channels=slice(64))]},
        {"layers": ["layer1@grad", "fc.weight@grad"], "target": 3},
        {"layers": ["layer3.0:add", "fc.weight@grad"], "edits": [ls.scale("maxpool", 2)]},
    ]
    jobs = [(pictures(2, 32), kinds[i % 4]) for i in range(16)]

    def run(job):
        return {name: value.tobytes() for name, value in net.activations(job[0], **job[1]).items()}

    solo = list(map(run, jobs))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, jobs)) == solo


@pytest.mark.gpu
def test_cudnn_recurrences_can_be_differentiated(serve):
    model = Wired(lambda m, x: m.lstm(x)[0][:, -1], lstm=nn.LSTM(3, 4, 2, batch_first=True, dropout=0.5))
    x = torch.randn(2, 5, 3)
    expected = autograd(model, x, ["@input"], top)["@input@grad"]
    np.testing.assert_allclose(serve(model.cuda()).activations(x, "@input@grad")["@input@grad"], expected, atol=1e-3)
