import json
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import layerscope as ls

X = torch.tensor([[1.0, 2.0, 0.0], [3.0, -4.0, 5.0], [0.5, 0.25, 2.0]])
FUTURE = torch.ones(3, 3, dtype=torch.bool).triu(1)
MASK = torch.zeros(3, 3).masked_fill(FUTURE, -math.inf)


class Does(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("mask", MASK.clone(), persistent=False)
        self.plain = MASK.clone()

    def forward(self, x):
        return self.function(self, x)


def block(function):
    return nn.Sequential(nn.Identity(), Does(function), nn.Identity())


def filled(_, x):
    out = torch.empty_like(x)
    out[:] = x
    out[0, 1] = -math.inf
    return out.softmax(-1)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda _, x: F.relu(x).log(), "1:log"),
        (lambda _, x: (x + 1).sqrt() + x.sqrt(), "1:sqrt"),
        (lambda _, x: x.abs().sqrt() + x.sqrt(), "1:sqrt#1"),
        (lambda _, x: 1 / x, "1:div"),
        (lambda _, x: (x * 1e5).half(), "1:half"),
        (lambda _, x: (x * 100).half() @ (x * 100).half(), "1:matmul"),
        (lambda _, x: x.masked_fill(~FUTURE, -math.inf).softmax(-1), "1:softmax"),
        (lambda m, x: (x + m.mask) * 0, "1:mul"),
        (lambda m, x: (x + m.mask).mul(100).exp(), "1:exp"),
        (lambda _, x: x.masked_fill(FUTURE, math.nan), "1:masked_fill"),
    ],
)
def test_names_the_operation(serve, function, name):
    report = serve(block(function)).find_nan(X)
    assert (report.cause, report.name, report.module, report.module_type) == ("operation", name, "1", "Does")
    assert report.reaches_output


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x.masked_fill(FUTURE, -math.inf).softmax(-1),
        lambda _, x: x.clone().masked_fill_(FUTURE, -math.inf).log_softmax(-1),
        lambda _, x: (x + torch.full((3, 3), -math.inf).triu(1)).softmax(-1),
        lambda _, x: (x + (torch.ones(3, 3) * -math.inf).triu(1)).softmax(-1),
        lambda _, x: torch.where(FUTURE, -math.inf, x).div(2).half().softmax(-1),
        lambda _, x: (x.half() + (FUTURE * torch.finfo(torch.float32).min).half()).softmax(-1),
        lambda m, x: (x + m.mask[:3]).softmax(-1),
        lambda m, x: (x + m.plain).softmax(-1),
        filled,
    ],
)
def test_a_mask_is_no_fault(serve, function):
    report = serve(block(function)).find_nan(X)
    assert not report, report
    assert report.masks
    assert "no NaN or Inf but masks" in str(report)


def test_a_mask_argument_is_no_fault_but_a_row_that_it_empties_is(serve):
    net = serve(nn.TransformerEncoderLayer(3, 1, 4))
    assert net.find_nan({"src": X, "src_mask": MASK}).masks[0] == "@input/src_mask"
    assert not net.find_nan({"src": X, "src_mask": MASK})
    attention = serve(nn.MultiheadAttention(3, 1))
    assert attention.find_nan({"query": X, "key": X, "value": X, "attn_mask": MASK - math.inf}).cause == "operation"


def test_inputs_are_measured_before_an_in_place_operation(serve):
    report = serve(block(lambda _, x: x.clone().log_())).find_nan(X)
    (given,) = report.inputs
    assert (given.min, given.max, given.nan, given.zeros) == (-4, 5, 0, 1)
    assert given.mean == pytest.approx(X.mean().item())
    assert (report.output.nan, report.output.inf) == (1, 1)


def test_an_overflow_in_a_layer_comes_with_its_weights(serve):
    model = nn.Sequential(nn.Linear(3, 2), nn.ReLU()).half()
    nn.init.constant_(model[0].weight, 3e4)
    report = serve(model).find_nan(X)
    assert (report.name, report.module_type) == ("0", "Linear")
    assert [each.name for each in report.inputs] == ["0@input", "0.weight", "0.bias"]


def test_input_parameter_or_nothing(serve):
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
    net = serve(model)
    assert net.find_nan(X).verdict == "no NaN or Inf in this pass or the weights"
    assert net.find_nan(X.log()).verdict == "the input @input already holds 1 NaN and 1 Inf"
    for key, value, reaches in (("1.running_var", math.inf, False), ("0.weight", math.nan, True)):
        model.state_dict()[key][0] = value
        report = net.find_nan(X)
        assert (report.cause, report.name, report.reaches_output) == ("parameter", key, reaches)


def test_a_nan_that_is_dropped_or_that_makes_the_model_raise(serve):
    assert serve(block(lambda _, x: torch.where(x > 0, x.log(), 0))).find_nan(X).reaches_output is False
    assert serve(block(lambda _, x: x.sqrt().multinomial(1))).find_nan(X).name == "1:sqrt"


def test_saves_and_shows(serve, tmp_path):
    net = serve(nn.Sequential(nn.Identity()).append(Does(lambda _, x: x.log())))
    for report in (net.find_nan(X), net.find_nan(X.exp()), net.find_nan(X * math.nan)):
        assert json.loads(report.save(tmp_path / "r.json").read_text())["name"] == report.name
        assert report.save(tmp_path / "r.png").read_bytes().startswith(b"\x89PNG")
        assert report.verdict in report.save(tmp_path / "r.txt").read_text()
        assert report.verdict in report._repr_html_()


def test_refusals(serve):
    net = serve(nn.Linear(3, 3))
    for call in (net.find_nan, lambda: net.find_nan(X, steps=3), lambda: net.find_nan(X, step=3)):
        with pytest.raises(ls.InvalidInput):
            call()
    with pytest.raises(ls.ModelError):
        net.find_nan(torch.ones(2, 5))
