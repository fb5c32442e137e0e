import copy
import json
import math
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import layerscope as ls


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(inplace=True), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3))


def outputs(model, x):
    with torch.no_grad():
        return [model[: end + 1](x).double().numpy().ravel() for end in range(len(model))]


def compare(first, second, x, **options):
    with ls.embedded({"a": first, "b": second}) as scope:
        return scope.model("a").compare(x, other_model=scope.model("b"), **options)


@pytest.mark.parametrize("samples", [4, 70_000], ids=["inline", "uploaded"])
def test_two_inputs_agree_with_numpy(serve, model, samples):
    x, y = torch.randn(2, samples, 8)
    found = serve(model).compare(x, y)
    assert list(found) == ["0", "1", "2", "3", "4", "@output"]
    for row, a, b in zip(found.values(), outputs(model, x), outputs(model, y), strict=False):
        norm = np.linalg.norm
        expected = a @ b / norm(a) / norm(b), norm(b - a) / norm(a), abs(b - a).max()
        assert (row.cosine, row.relative, row.largest) == pytest.approx(expected, rel=1e-9)


def test_fine_tuning_diverges_where_it_began(model):
    tuned = copy.deepcopy(model)
    tuned[2].bias.data += 0.01
    found = compare(model, tuned, torch.randn(70_000, 8), edits=[ls.add("4", np.ones(3))])
    assert [row.status for row in found.values()][:3] == ["equal", "equal", "diverged"]
    assert (found.diverges_at, found.tolerance) == ("2", math.sqrt(2**-23))
    assert found["4"].largest == pytest.approx(1, abs=0.05)
    assert compare(model, tuned, torch.randn(4, 8), tolerance=0.5).diverges_at is None


def test_half_precision_is_close_until_it_overflows(model):
    found = compare(model, copy.deepcopy(model).half(), torch.randn(4, 8))
    assert ({row.status for row in found.values()}, found.tolerance) == ({"close"}, 2**-5)
    model[2].weight.data *= 1e5
    found = compare(model, copy.deepcopy(model).half(), torch.randn(4, 8) * 20)
    assert (found.diverges_at, found["2"].status) == ("2", "non-finite")


def test_layers_that_do_not_pair(model, tmp_path):
    other = nn.Sequential(*model[:4], nn.Linear(16, 5), nn.Identity())
    found = compare(model, other, torch.randn(4, 8))
    assert (found["4"].status, found["4"].second, found["5"].status) == ("reshaped", (4, 5), "only-second")
    assert compare(other, model, torch.randn(4, 8))["5"].status == "only-first"
    assert "4×3 → 4×5" in str(found)
    assert json.loads(found.save(tmp_path / "c.json").read_text())["diverges_at"] is None
    assert found.save(tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert "<img" in found._repr_html_()


def test_edits_change_the_second_side(serve, model):
    found = serve(model).compare(torch.randn(4, 8), layers=["0", "3"], edits=[ls.scale("3", 3)])
    assert [row.relative for row in found.values()] == pytest.approx([0, 2])


def test_each_model_uses_its_own_recipe():
    def entry(std):
        return {"module": nn.Sequential(nn.Identity()), "image": {"size": 8, "mean": 0.0, "std": std}}

    assert compare(entry(1.0), entry(0.5), Image.new("RGB", (20, 20), "red"))["0"].relative == pytest.approx(1)


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.out = nn.Embedding(9, 6), nn.Linear(6, 6)

    def forward(self, input_ids, attention_mask):
        return self.out(self.table(input_ids))


def test_padding_is_ignored(serve):
    net, mask = serve(Words()), torch.tensor([[1, 1, 1], [1, 1, 0]])
    one, padded, real = (
        {"input_ids": torch.tensor([[1, 2, 3], last]), "attention_mask": mask}
        for last in ([4, 5, 0], [4, 5, 8], [4, 8, 0])
    )
    assert {row.status for row in net.compare(one, padded).values()} == {"equal"}
    assert net.compare(one, real).diverges_at == "table"


def test_opposite_comparisons_with_room_for_one_model():
    x = torch.randn(1, 1, 32, 32)
    with ls.embedded("lenet") as scope:
        limits = ls.Limits(model_bytes=scope.models()[0].bytes * 3 // 2)
    with ls.embedded({"a": "lenet", "b": "lenet"}, limits=limits) as scope, ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda pair: scope.model(pair[0]).compare(x, other_model=pair[1], timeout=25), ["ab", "ba"])
        assert [each["@output"].status for each in found] == ["equal", "equal"]


def test_refusals(serve, model):
    net, x = serve(model, limits=ls.Limits(pass_bytes=100_000)), torch.randn(1000, 8)
    with pytest.raises(ls.LimitExceeded, match="fewer layers"):
        net.compare(x, x)
    assert net.compare(x, x, layers="0")["0"].status == "equal"
    for options in ({}, {"other": x, "tolerance": -1}, {"other": x, "tolerance": "a"}, {"other_model": 3}, {"x2": x}):
        with pytest.raises(ls.InvalidInput):
            net.compare(x, **options)
    with pytest.raises(ls.NotFound):
        net.compare(x, other_model="nothing")


@pytest.mark.gpu
def test_a_model_on_the_gpu_against_its_copy_on_the_cpu(model):
    found = compare(copy.deepcopy(model).cuda(), model, torch.randn(4, 8))
    assert {row.status for row in found.values()} <= {"equal", "close"}


def test_a_diff_of_weights_is_saved_as_json_alone(serve, tmp_path):
    net = serve(nn.Linear(2, 2))
    assert json.loads(net.diff(net).save(tmp_path / "diff.json").read_text())["changes"][0]["status"] == "unchanged"
    with pytest.raises(ls.InvalidInput, match=r"with \.json"):
        net.diff(net).save(tmp_path / "diff.png")


class Holds(nn.Module):
    def __init__(self, values):
        super().__init__()
        self.register_buffer("values", values)

    def forward(self, x):
        return self.values.clone()


def doubles(*values):
    return torch.tensor(values, dtype=torch.float64)


EXTREMES = {
    "int64": (torch.tensor([2**53, 7]), torch.tensor([2**53 + 1, 7])),
    "int64 ends": (torch.tensor([-(2**63), 2**63 - 1]), torch.tensor([2**63 - 1, 2**63 - 2])),
    "uint64": tuple(torch.tensor([2**64 - each], dtype=torch.uint64) for each in (1, 4)),
    "int64 and a float": (torch.tensor([2**60 + 1, -1]), doubles(2**60, -1)),
    "a small int64 and a float": (torch.tensor([-1]), doubles(-1 - 2**-52)),
    "huge": (doubles(3e200, 4e200), doubles(4e200, 3e200)),
    "tiny": (doubles(3e-200, 4e-200), doubles(4e-200, 3e-200)),
    "subnormal": (doubles(5e-324, 0), doubles(1e-323, 5e-324)),
    "a tiny step": (doubles(1, 1e-200), doubles(1, 2e-200)),
    "a step too small for a float": (doubles(1e300, 1e-300), doubles(1e300, 2e-300)),
    "a step too large for a float": (doubles(1.5e308, 1.5e308), doubles(-1.5e308, 1e308)),
    "far apart": (doubles(1e-300, 2e-300), doubles(1e300, 1e300)),
    "three blocks": tuple(torch.cat((doubles(x), doubles(0).repeat(1 << 18), doubles(2e250))) for x in (1e250, 3e249)),
}


@pytest.mark.parametrize(("first", "second"), EXTREMES.values(), ids=EXTREMES)
def test_extreme_values_agree_with_exact_arithmetic(first, second):
    pairs = [(Decimal(a), Decimal(b)) for a, b in zip(first.tolist(), second.tolist(), strict=True) if a or b]
    old, new = (sum(x * x for x in side).sqrt() for side in zip(*pairs, strict=True))
    relative = max(float(sum((b - a) ** 2 for a, b in pairs).sqrt() / old), math.ulp(0))
    cosine = float(sum(a * b for a, b in pairs) / old / new)
    expected = pytest.approx(relative, rel=1e-12, abs=0), pytest.approx(cosine, abs=1e-12)
    with ls.embedded({"a": Holds(first), "b": Holds(second), "same": Holds(first.clone())}) as scope:
        net, x = scope.model("a"), torch.zeros(1)
        found, change = net.compare(x, other_model="b", tolerance=0), net.diff(scope.model("b"))["values"]
        assert net.compare(x, other_model="same")["@output"].status == "equal"
        assert net.diff(scope.model("same"))["values"].status == "unchanged"
    row = found["@output"]
    assert (row.status, change.status) == ("diverged", "changed")
    assert (row.relative, row.cosine) == expected
    assert (change.relative, change.cosine) == expected
    assert row.largest == float(max(abs(b - a) for a, b in pairs))
    assert json.dumps(found.to_dict(), allow_nan=False) and found.picture().data and str(found)
