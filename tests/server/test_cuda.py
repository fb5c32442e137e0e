import warnings

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import layerscope as ls
from tests.oracle import assert_same, assert_stats, hooked
from tests.toys import Apply, chain, pictures, small_cnn

pytestmark = pytest.mark.gpu


def test_models_go_to_the_gpu_by_default():
    with ls.embedded("lenet") as scope:
        assert scope.models()[0].device.startswith("cuda")
        assert scope.info().gpus


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_resnet50_equals_plain_hooks(serve, dtype):
    model, x = torchvision.models.resnet50().eval().to("cuda", dtype), pictures(8, 224).to(dtype)
    assert_same(serve(model).activations(x), hooked(model, x.cuda()))


def test_an_in_place_operation_does_not_race_the_copy(serve):
    model = nn.Sequential(*[Apply(lambda x: x.add_(1)) for _ in range(40)])
    model.register_buffer("anchor", torch.zeros(1, device="cuda"))
    for step, value in enumerate(serve(model).activations(torch.zeros(6 << 20)).values(), 1):
        assert (value == step).all()


def test_stats_and_grids_on_the_device(serve):
    model, x = small_cnn().eval().cuda(), pictures(3, 40)
    x[0, 0, 0, :2] = torch.tensor([np.nan, np.inf])
    net = serve(model)
    got = net.stats(x)
    for name, values in hooked(model, x.cuda()).items():
        assert_stats(got[name], values)
    assert net.grids(x, "stem")["stem"].channels.tolist() == [0, 1, 2, 3]


def test_no_hook_waits_for_the_device(serve):
    def watch(mode):
        return Apply(lambda x: torch.cuda.set_sync_debug_mode(mode) or x)

    net = serve(chain(on=watch("error"), net=small_cnn().cuda(), off=watch("default")))
    probes = ls.tensors("net.*", channels=[2, 0], dtype="float16"), ls.stats("net.*", dead=True), ls.grids("net.*")
    with warnings.catch_warnings(action="ignore"):  # torch says that this mode is a prototype.
        try:
            assert all(net.inspect(pictures(), *probes).by_probe(3))
        finally:
            torch.cuda.set_sync_debug_mode("default")


def test_a_cast_that_overflows_on_the_device(serve):
    with pytest.raises(ls.InvalidInput, match="bfloat16"):
        serve(chain(fc=nn.Linear(2, 2).cuda(), big=Apply(lambda x: x + 1e5))).activations(
            torch.ones(1, 2), dtype="float16"
        )


def test_out_of_memory_is_an_error_and_the_next_call_works(serve):
    net = serve(chain(fc=nn.Linear(1, 1).cuda(), grow=Apply(lambda x: x.new_zeros(len(x) ** 4))))
    with pytest.raises(ls.LimitExceeded, match="out of memory"):
        net.activations(torch.ones(2000, 1))
    assert net.activations(torch.ones(2, 1))["grow"].shape == (16,)
