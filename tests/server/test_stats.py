import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import nn

import layerscope as ls
from layerscope_server.probes.measure import on_device
from tests.oracle import assert_stats, hooked, to_numpy
from tests.toys import Apply, chain, pictures, small_cnn

NAN, INF = float("nan"), float("inf")


@pytest.fixture(scope="module", params=["compiled loops", "torch operations, as on a GPU"])
def measure(request):
    with ls.embedded({"net": chain(layer=nn.Identity())}) as scope, pytest.MonkeyPatch.context() as patch:
        if "GPU" in request.param:
            patch.setattr("layerscope_server.probes.measure._scanner", lambda _: on_device.scan)
        net = scope.model("net")
        yield lambda x, **options: net.stats(x, **options)["layer"]


def test_every_layer_equals_float64_numpy(serve):
    model, x = small_cnn().eval(), pictures(3, 40)
    got, expected = serve(model).stats(x), hooked(model, x)
    assert list(got) == list(expected)
    for name, values in expected.items():
        assert_stats(got[name], values)
        np.testing.assert_array_equal(got[name].edges, np.histogram(values.astype(np.float64), 50)[1])


CASES = {
    "NaN and Inf": lambda: torch.tensor([1.0, NAN, INF, -INF, 0, -0.0, 3, -NAN]),
    "all NaN": lambda: torch.full((5,), NAN),
    "all Inf": lambda: torch.tensor([INF, -INF]),
    "empty": lambda: torch.zeros(2, 0),
    "scalar": lambda: torch.tensor(3.5),
    "constant": lambda: torch.full((1000,), 0.1),
    "zeros": lambda: torch.zeros(7),
    "near 1e28": lambda: torch.randn(1000) * 1e28,
    "constant 1e28": lambda: torch.full((10,), 1e28),
    "the whole float32 range": lambda: torch.tensor([-3.4028234e38, 0, 1e-45, 3.4028234e38]),
    "the whole float64 range": lambda: torch.tensor([-1.7e308, 1, 1.7e308], dtype=torch.float64),
    "tiny float64": lambda: torch.randn(100, dtype=torch.float64) * 1e-200,
    "mean 1e4, std 1e-2": lambda: torch.randn(300_000) * 1e-2 + 1e4,
    "two neighbouring floats": lambda: torch.tensor([1.0, 1.0000001]),
    "many values on the edges": lambda: torch.randint(-50, 51, (700_001,)) / 10,
    "float64 on the edges": lambda: torch.linspace(-1 / 3, 1 / 7, 51, dtype=torch.float64),
    "values on the edges": lambda: torch.arange(51.0).repeat(3) / 10,
    "NaN in a later block": lambda: torch.cat([torch.randn(400_000), torch.tensor([NAN, INF])]),
    "more in one bin than float32 can count": lambda: torch.cat([torch.zeros(2**24 + 5), torch.ones(1)]),
}


@pytest.mark.parametrize("case", CASES)
def test_awkward_values(measure, case):
    x = CASES[case]()
    assert_stats(measure(x), x.numpy())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "int8", "uint8", "int32", "int64", "bool"])
def test_dtypes_are_reported(measure, dtype):
    x = (torch.randn(3, 50).abs() * 20).floor().to(getattr(torch, dtype))
    stats = measure(x, bins=7)
    assert (stats.dtype, stats.shape) == (dtype, (3, 50))
    assert_stats(stats, to_numpy(x), bins=7)


@settings(max_examples=150)
@given(arrays(st.sampled_from([np.float16, np.float32, np.int16]), st.integers(0, 40)), st.integers(1, 60))
def test_any_values(measure, x, bins):
    with np.errstate(invalid="ignore"):
        assert_stats(measure(x, bins=bins), x, bins)


def test_views_are_measured_as_they_are(serve):
    model, x = (
        chain(a=Apply(lambda x: x.permute(0, 2, 3, 1)), b=Apply(lambda x: x[:, ::2, :1].expand(-1, -1, 4, -1))),
        pictures(),
    )
    got = serve(model).stats(x)
    for name, values in hooked(model, x).items():
        assert_stats(got[name], values)


def test_bins_are_limited(measure):
    with pytest.raises(ls.LimitExceeded, match="bins"):
        measure(torch.ones(3), bins=10**6)
    with pytest.raises(ls.InvalidInput, match="bins"):
        measure(torch.ones(3), bins=0)


def test_the_parameter_recipe_and_dead_filters(serve):
    model = small_cnn()
    with torch.no_grad():
        model.stem.weight[1] = 0
        model.stem.weight[2] *= 1e-9
    net = serve(model)
    got, state = net.parameters(), model.state_dict()
    assert list(got) == [key for key in state if "num_batches_tracked" not in key]
    for key, stats in got.items():
        assert_stats(stats, state[key].numpy())
    assert (got["stem.weight"].dead, got["stem.weight"].channels, got["fc.weight"].dead) == (2, 4, 0)
    assert got["stem.bias"].dead is None
    assert (got.layouts["stem.weight"], got.layouts["fc.weight"]) == ("CIHW", "CI")
    activations = net.stats(pictures(), ["stem", "fc"], dead=True)
    assert (activations["stem"].dead, activations["fc"].dead) == (2, None)
