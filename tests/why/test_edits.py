import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from tests.oracle import assert_same, hooked
from tests.toys import Wired, chain, pictures, small_cnn


def by_hand(model, name, change, x):
    """Every leaf's output, with a hand-written hook that edits a copy of one module's."""

    def hook(_module, _input, output):
        output = output.clone()
        change(output)
        return output

    with model.get_submodule(name).register_forward_hook(hook):
        return hooked(model, x)


VECTOR, MAP = torch.tensor([1.0, -2, 3, 4]), torch.arange(64.0).view(8, 8)
EDITS = [
    (ls.zero("stem"), lambda t: t.zero_()),
    (ls.zero("stem", channels=[1, -1]), lambda t: t[:, 1::2].zero_()),
    (ls.zero("stem", channels=[0, 2], samples=[1]), lambda t: t[1, ::2].zero_()),
    (ls.scale("stem", 0.1, channels=slice(2)), lambda t: t[:, :2].mul_(0.1)),
    (ls.add("stem", 2), lambda t: t.add_(2)),
    (ls.add("stem", VECTOR), lambda t: t.add_(VECTOR[:, None, None])),
    (ls.add("stem", MAP, channels=[3]), lambda t: t[:, 3].add_(MAP)),
    (ls.patch("stem", [7.0, 8.0], channels=[2, 0]), lambda t: (t[:, 2].fill_(7), t[:, 0].fill_(8))),
    (ls.patch("stem", MAP.expand(2, 4, 8, 8), samples=[0]), lambda t: t[0].copy_(MAP)),
]


@pytest.mark.parametrize(("edit", "change"), EDITS)
def test_edits_equal_hand_written_hooks_and_last_one_pass(serve, edit, change):
    model, x = small_cnn().eval(), pictures()
    net = serve(model)
    assert_same(net.activations(x, edits=[edit]), by_hand(model, "stem", change, x))
    assert_same(net.activations(x), hooked(model, x))


@pytest.mark.parametrize("count", [1, 3])
def test_patching_in_what_another_input_gives(serve, count):
    model, x, other = small_cnn().eval(), pictures(3), pictures(count)
    donor = torch.from_numpy(hooked(model, other, names=["body.0"])["body.0"])
    got = serve(model).activations(x, "fc", edits=[ls.patch("body.0", input=other, channels=[1], samples=[2])])
    assert_same(got, {"fc": by_hand(model, "body.0", lambda t: t[2, 1].copy_(donor[-1, 1]), x)["fc"]})


def test_patching_a_token_of_a_prompt_of_another_length(serve):
    model = chain(embed=nn.Embedding(9, 4), fc=nn.Linear(4, 4))
    net, ids, other = serve(model), torch.tensor([[1, 2, 3]]), torch.tensor([[4, 5]])
    got = net.activations(ids, edits=[ls.patch("embed", input=other, tokens=[-1])])
    assert_same(got, hooked(model, torch.tensor([[1, 2, 5]])))
    with pytest.raises(ls.InvalidInput, match="1×2×4 do not fit"):
        net.activations(ids, edits=[ls.patch("embed", input=other)])


def test_tokens_are_never_lined_up_by_guessing(serve):
    model = Wired(lambda m, input_ids, attention_mask=None: m.embed(input_ids), embed=nn.Embedding(9, 4))
    net, ids = serve(model), torch.tensor([[1, 2, 3], [4, 0, 0]])
    with pytest.raises(ls.InvalidInput, match="do not fit"):
        net.activations(ids[:1], edits=[ls.patch("embed", input=ids[1:, :1])])
    for options in ({"edits": [ls.zero("embed", tokens=[-1])]}, {"tokens": slice(-2, None)}):
        with pytest.raises(ls.InvalidInput, match="padding"):
            net.activations({"input_ids": ids, "attention_mask": ids > 0}, **options)
        assert net.activations({"input_ids": ids.flip(1), "attention_mask": ids.flip(1) > 0}, **options)


def test_an_edit_reaches_only_what_comes_after_it(serve):
    def forward(m, x):
        kept = m.same(x)
        total = x * 1
        total.add_(kept)
        return {"sum": total + m.lstm(x)[1][0].sum() * 0, "state": m.lstm(x)[1]}

    model, x = Wired(forward, same=nn.Identity(), lstm=nn.LSTM(3, 2, batch_first=True)), torch.randn(2, 4, 3)
    net = serve(model)
    for edit, expected in [(ls.zero("same"), x), (ls.zero("same@input"), x), (ls.scale(":add#0", 2), 4 * x)]:
        np.testing.assert_array_equal(net.predict(x, edits=[edit]).outputs["@output/sum"], expected)
    state = net.activations(x, "@output/state", edits=[ls.zero("lstm/1/0"), ls.add("lstm/1/0", 3)])
    assert (state["@output/state/0"] == 3).all()
    np.testing.assert_array_equal(state["@output/state/1"], hooked(model, x)["lstm/1/1"])


def test_a_large_patch_travels_after_a_large_input(serve):
    x, values = torch.randn(1, 1 << 20), torch.randn(1, 1 << 20)
    net = serve(chain(a=nn.Identity(), b=nn.Identity()))
    assert_same(net.activations(x, edits=[ls.patch("b", values)]), {"a": x.numpy(), "b": values.numpy()})


def test_edits_that_do_not_apply(serve):
    net, x = serve(small_cnn()), pictures()
    for edit, kind, message in [
        (lambda: ls.zero("stim"), ls.NotFound, "nearest: stem"),
        (lambda: ls.zero("stem#1"), ls.NotFound, "nearest: stem"),
        (lambda: ls.zero(None), ls.InvalidInput, "no default"),
        (lambda: ls.zero("stem", pool="mean"), ls.InvalidInput, "no pool="),
        (lambda: ls.zero("stem", channels=[4]), ls.InvalidInput, "has 4 channels"),
        (lambda: ls.zero("stem", tokens=[0]), ls.InvalidInput, "no axis of tokens"),
        (lambda: ls.add("stem", np.ones(8)), ls.InvalidInput, "do not fit"),
        (lambda: ls.patch("stem"), ls.InvalidInput, "one source"),
        (lambda: "stem", ls.InvalidInput, "no edit"),
    ]:
        with pytest.raises(kind, match=message):
            net.activations(x, edits=[edit()])


def test_edits_and_gradients_in_an_evaluation(serve, tmp_path):
    model = Wired(lambda m, x: m.fc((m.stem(x) + 1).tanh().mean((2, 3))), stem=nn.Conv2d(3, 4, 3), fc=nn.Linear(4, 3))
    net, x = serve(model), pictures(5)
    probe, steering = ls.tensors(["fc", ":add@grad"]), {"edits": [ls.add("stem", VECTOR)], "target": 2}
    run = net.evaluate(x, probe, out=tmp_path / "run", batch_size=2, **steering)
    for name, value in net.inspect(x, probe, **steering).collect().items():
        np.testing.assert_allclose(run.tensor(name), value, atol=1e-6)
    with pytest.raises(ls.InvalidInput, match="edits or target"):
        net.evaluate(x, probe, out=tmp_path / "run", batch_size=2)
    with pytest.raises(ls.InvalidInput, match="belongs to a batch"):
        net.evaluate(x, ls.stats("fc.weight@grad"), out=tmp_path / "other")
