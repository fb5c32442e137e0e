"""Loading a checkpoint into a module. The oracle is the module that was saved."""

import argparse

import pytest
import torch
import torchvision
from safetensors.torch import save_model
from torch import nn

from layerscope_models.checkpoints import load_weights
from layerscope_models.errors import BadInput


def net(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2))


def holder(**children):
    return nn.ModuleDict(children)


@pytest.fixture
def load(tmp_path):
    def save_and_load(value, module):
        torch.save(value, tmp_path / "w.pth")
        return load_weights(module, tmp_path / "w.pth")

    return save_and_load


def assert_same(module, source):
    torch.testing.assert_close(list(module.state_dict().values()), list(source.state_dict().values()), rtol=0, atol=0)


@pytest.mark.parametrize(
    "prefix",
    ["", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module.", "model.", "model._orig_mod.", "encoder."],
)
def test_prefixes(load, prefix):
    source, module = net(), net()
    assert load({"state_dict": source.state_dict(prefix=prefix)}, module).startswith("w.pth (under 'state_dict'")
    assert_same(module, source)


@pytest.mark.parametrize("name", ["model", "module"])
def test_a_child_that_is_really_called_like_a_wrapper(load, name):
    source, module = holder(**{name: net()}), holder(**{name: net()})
    assert load(source.state_dict(), module) == "w.pth"
    assert_same(module, source)


def test_data_parallel_around_a_part_on_either_side(load):
    source, module = holder(a=holder(module=net()), b=net()), holder(a=net(), b=holder(module=net()))
    load(source.state_dict(), module)
    assert_same(module, source)


def test_a_lightning_module_with_a_weighted_loss_and_an_average(load):
    source, module = holder(model_ema=net(), model=net(), loss=nn.CrossEntropyLoss(torch.ones(2))), net()
    description = load({"state_dict": source.state_dict()}, module)
    assert description == "w.pth (under 'state_dict', the keys that begin with 'model.')"
    assert_same(module, source["model"])


def test_of_several_networks_the_one_that_fits_is_taken(load):
    source, module = net(5), net(5)
    assert "'generator.'" in load({"discriminator": net().state_dict(), "generator": source.state_dict()}, module)
    assert_same(module, source)
    with pytest.raises(BadInput, match=r"several networks.*'actor.', 'target.'"):
        load({"actor": net().state_dict(), "target": net().state_dict()}, net())


@pytest.mark.parametrize(
    ("state", "fault"),
    [
        (lambda: net()[:2].state_dict(), "it lacks '2.weight', '2.bias'"),
        (lambda: net().append(nn.Linear(2, 2)).state_dict(), "it has extra '3.weight', '3.bias'"),
        (lambda: net(5).state_dict(), "'0.weight' is [5, 3] in it but [4, 3] here"),
        (lambda: net().state_dict() | {"1.running_mean": torch.ones(9)}, "1.running_mean"),
        (lambda: {"other": torch.ones(1)}, "'0.weight', '0.bias', '1.weight' and 5 more; it has extra 'other'"),
    ],
)
def test_a_misfit_is_one_line(load, state, fault):
    with pytest.raises(BadInput, match="Build the model as it was trained") as caught:
        load(state(), net())
    assert fault in str(caught.value) and str(caught.value).isprintable()


def test_a_tied_key_may_be_left_out(tmp_path):
    def tied():
        module = holder(embed=nn.Embedding(5, 3), head=nn.Linear(3, 5))
        module["head"].weight = module["embed"].weight
        return module

    source, module = tied(), tied()
    save_model(source, tmp_path / "w.safetensors")
    load_weights(module, tmp_path / "w.safetensors")
    assert_same(module, source)
    assert module["head"].weight is module["embed"].weight
    with pytest.raises(BadInput, match="lacks"):
        load_weights(holder(embed=nn.Embedding(5, 3), head=nn.Linear(3, 5)), tmp_path / "w.safetensors")


def test_lazy_modules_and_an_absent_step_counter(load):
    source = net().eval()
    module = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.LazyLinear(2)).eval()
    load({key: value for key, value in source.state_dict().items() if "num_batches" not in key}, module)
    x = torch.randn(2, 3)
    assert torch.equal(module(x), source(x))


def test_extra_state_arrives_whole_or_not_at_all(load):
    class Scaled(nn.Linear):
        scale = None

        def get_extra_state(self):
            return self.scale

        def set_extra_state(self, state):
            self.scale = state

    source, module = Scaled(1, 1), Scaled(1, 1)
    source.scale = {"by": 3}
    load(source.state_dict(), module)
    assert module.scale == {"by": 3}
    source.scale = {"by": argparse.Namespace(n=3)}
    with pytest.raises(BadInput, match="_extra_state"):
        load(source.state_dict(), module)


def test_a_module_that_demands_its_version(load):
    source, module = torchvision.models.mnasnet0_5(), torchvision.models.mnasnet0_5()
    load(source.state_dict(), module)
    assert_same(module, source)


def test_keys_of_earlier_versions_as_torchvision_publishes_them(load):
    def build():
        dense = torchvision.models.DenseNet(2, (1,), 2)
        return holder(rpn=torchvision.models.detection.rpn.RPNHead(2, 1), dense=dense)

    def old(key):
        return key.replace("conv.0.0", "conv").replace("1.norm", "1.norm.").replace("1.conv", "1.conv.")

    source, module = build(), build()
    load({old(key): value for key, value in source.state_dict().items()}, module)
    assert_same(module, source)
