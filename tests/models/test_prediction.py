import pytest
import torch
from torch import nn

from layerscope_models.errors import BadInput
from layerscope_models.loaded import LoadedModel
from layerscope_models.prediction import classify

LOGITS = torch.tensor([[2.0, -1.0, 0.5], [0.0, 3.0, -4.0]])


def model(module=None, **fields):
    return LoadedModel(module or nn.Identity(), "test", "test", **fields)


@pytest.mark.parametrize(
    ("output", "activation", "expected"),
    [
        (LOGITS, "softmax", LOGITS.softmax(1)),
        (LOGITS[:, :1], "sigmoid", LOGITS[:, :1].sigmoid()),
        (LOGITS[:, 0], "sigmoid", LOGITS[:, :1].sigmoid()),
        (LOGITS[0, 0], "sigmoid", LOGITS[:1, :1].sigmoid()),
        (LOGITS.softmax(1), "none", LOGITS.softmax(1)),
        (LOGITS.log_softmax(1), "exp", LOGITS.softmax(1)),
        (LOGITS - 9, "softmax", LOGITS.softmax(1)),
        (LOGITS[..., None, None], "softmax", LOGITS.softmax(1)),
        ({"features": torch.ones(2, 8), "logits": LOGITS}, "softmax", LOGITS.softmax(1)),
        ((torch.ones(2, 8, 4, 4), LOGITS, None), "softmax", LOGITS.softmax(1)),
    ],
)
def test_outputs(output, activation, expected):
    classes = classify(model(), output, None)
    assert classes.activation == activation
    torch.testing.assert_close(classes.probabilities, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("classes", [2, 1000, 50_000])
def test_no_second_softmax_in_any_precision(dtype, classes):
    logits = (3 * torch.randn(4, classes, generator=torch.Generator().manual_seed(0))).to(dtype)
    found = [classify(model(), each, None) for each in (logits, logits.softmax(1), logits.log_softmax(1))]
    assert [each.activation for each in found] == ["softmax", "none", "exp"]
    assert {each.probabilities.dtype for each in found} == {torch.float32}


def test_the_operator_has_the_last_word():
    classes = classify(model(activation="sigmoid"), LOGITS, None)
    assert torch.equal(classes.probabilities, LOGITS.sigmoid())


def test_no_second_sigmoid():
    small = torch.tensor([[0.3], [0.9]])
    assert classify(model(nn.Sequential(nn.Linear(1, 1), nn.Sigmoid())), small, None).activation == "none"
    assert classify(model(nn.Linear(1, 1)), small, None).activation == "sigmoid"
    for forward, activation in [(lambda: small.sigmoid().squeeze(1), "none"), (lambda: small.sigmoid() / 2, "sigmoid")]:
        assert classify(model(), forward(), None, forward).activation == activation


@pytest.mark.parametrize(
    "output",
    [torch.ones(1, 3, 4, 4), torch.ones(1, 5, 8), [{"scores": torch.ones(3)}], (LOGITS, LOGITS), LOGITS.long(), None],
)
def test_outputs_that_are_no_classes(output):
    assert classify(model(), output, None) is None


def test_a_squeezed_output_and_rows_that_are_no_samples():
    for classes in (classify(model(), LOGITS[0], None, samples=1), classify(model(labels="abc"), LOGITS[0], None)):
        assert torch.equal(classes.probabilities, LOGITS[:1].softmax(1))
    assert classify(model(), LOGITS[0], None, samples=3).activation == "sigmoid"
    assert classify(model(), LOGITS, None, samples=1) is None
    assert classify(model(), LOGITS[..., None], None) is None


def test_labels_pick_the_logits_and_must_fit():
    classes = classify(model(labels=("a", "b", "c")), (torch.ones(2, 8), LOGITS), None)
    assert torch.equal(classes.probabilities, LOGITS.softmax(1))
    with pytest.raises(BadInput, match="3 outputs and 2 labels"):
        classify(model(labels=("a", "b")), LOGITS, None)
