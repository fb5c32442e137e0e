import copy
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import layerscope as ls
from tests.models import tiny
from tests.toys import Apply, Wired, chain, pictures, small_cnn

PROMPTS = ["the cat sat on the mat", "a dog"]


def llama(folder, side):
    settings = tiny.BERT | {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
    parts = tiny.tokenizer(pad_token="[PAD]", padding_side=side)
    return tiny.saved(folder, "LlamaForCausalLM", parts, vocab_size=len(tiny.WORDS), initializer_range=0.5, **settings)


def vit():
    model = timm.models.VisionTransformer((16, 24), 4, num_classes=5, embed_dim=20, depth=3, num_heads=2).eval()
    for block in model.blocks:
        nn.init.normal_(block.attn.qkv.weight, std=0.4)
    return model


def unfused(model, x):
    """timm's own eager weights."""
    model, found = copy.deepcopy(model).eval(), []
    for name, module in model.named_modules():
        module.fused_attn = False
        if name.endswith("attn_drop"):
            module.register_forward_hook(lambda _module, _input, output: found.append(output.detach().numpy()))
    model(x)
    return found


@pytest.mark.parametrize("prompts", [PROMPTS, PROMPTS[:1]], ids=["padded", "no mask"])
@pytest.mark.parametrize(("make", "side"), [(tiny.bert, "right"), (tiny.gpt2, "left"), (llama, "right")])
def test_weights_equal_transformers_eager_ones(serve, tmp_path, make, side, prompts):
    spec, model = make(tmp_path, side=side)
    net, x = serve(spec), ls.text(prompts)
    before = net.predict(x).probabilities
    got = net.attention(x)
    feed = {name.partition("/")[2]: torch.as_tensor(value) for name, value in net.activations(x, "@input").items()}
    model.set_attn_implementation("eager")
    expected = model(**feed, output_attentions=True).attentions
    for weights, eager in zip(got.values(), expected, strict=True):
        real = got.mask[:, None, :, None]
        np.testing.assert_allclose(weights * real, eager.detach().numpy() * real, atol=1e-5)
        assert make is tiny.bert or not np.triu(weights * real, 1).any()
    assert list(got.grids) == list(got)
    assert got.tokens[0][1] == "the"
    beside = net.inspect(x, ls.stats("*:attention"), ls.prediction()).by_probe(2)[1]["prediction"]
    np.testing.assert_allclose(beside.probabilities, before, atol=1e-6)
    assert net.attention(x, query=-1, sample=len(prompts) - 1).rollout_grid.notes[0].endswith("looks.")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.9},
        {"attn_mask": torch.arange(30).view(5, 6) > 8},
        {"attn_mask": torch.linspace(-3, 3, 12).view(2, 1, 1, 6)},
        {"enable_gqa": True},
    ],
)
def test_fused_weights_are_what_the_kernel_applies(serve, options):
    """With the identity for values, the kernel's output is its weights."""
    heads = 2 if "enable_gqa" in options else 4
    inputs = torch.randn(2, 4, 5, 3), torch.randn(2, heads, 6, 3), torch.eye(6).expand(2, heads, 6, 6)
    model = Apply(lambda *given: F.scaled_dot_product_attention(*given, **options))
    got = serve(model).attention(inputs)
    np.testing.assert_allclose(got[":attention"], model(*inputs), atol=1e-6)
    assert got.rollout is None


@pytest.mark.parametrize("batch_first", [True, False])
def test_multihead_attention_inside_an_encoder(serve, batch_first):
    layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=batch_first)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval()
    x, padding = torch.randn((3, 5, 8) if batch_first else (5, 3, 8)), torch.arange(5) >= torch.tensor([[5], [2], [4]])
    got = serve(model).attention({"src": x, "src_key_padding_mask": padding})
    for weights, layer in zip(got.values(), model.layers, strict=True):
        expected = layer.self_attn(x, x, x, key_padding_mask=padding, average_attn_weights=False)[1]
        np.testing.assert_allclose(weights, expected.detach(), atol=1e-6)
        x = layer(x, src_key_padding_mask=padding)
    assert got.layouts == {f"layers.{index}.self_attn:attention": "NCTX" for index in range(2)}


def test_eager_attention_is_found_and_other_softmaxes_are_not(serve):
    def attend(self, x):
        heads = x.unflatten(2, (2, 4)).transpose(1, 2).flatten(0, 1)
        return self.head(x).softmax(-1), self.softmax(torch.bmm(heads, heads.mT)) @ heads

    x = torch.randn(3, 5, 8)
    got = serve(chain(block=Wired(attend, head=nn.Linear(8, 5), softmax=nn.Softmax(-1)))).attention(x)
    heads = x.unflatten(2, (2, 4))
    assert list(got) == ["block:attention"]
    np.testing.assert_allclose(
        got["block:attention"], torch.einsum("nqhc,nkhc->nhqk", heads, heads).softmax(3), atol=1e-6
    )


@pytest.mark.parametrize("fused", [True, False])
def test_a_vit_its_rollout_and_its_patches(serve, fused):
    model, x = vit(), torch.randn(2, 3, 16, 24)
    for block in model.blocks:
        block.attn.fused_attn = fused
    got, expected = serve(model).attention(x, "blocks.1", query=9, sample=1), unfused(model, x)
    assert list(got) == ["blocks.1.attn:attention"]
    np.testing.assert_allclose(got["blocks.1.attn:attention"], expected[1], atol=1e-5)
    steps = [(weights.mean(1) + np.eye(25)) / 2 for weights in expected]
    np.testing.assert_allclose(got.rollout, reduce(np.matmul, reversed(steps)), atol=1e-5)
    assert got.patches == (1, 4, 6)
    (grid,) = got.grids.values()
    assert "row 1, column 2" in grid.notes[0]
    np.testing.assert_allclose(grid.high, expected[1][1, :, 9, 1:].max(1), atol=1e-5)


@pytest.mark.gpu
def test_on_a_gpu_in_half_precision(serve):
    model, x = vit(), torch.randn(2, 3, 16, 24)
    expected = unfused(model, x)
    got = serve(model.cuda().half()).attention(x)
    np.testing.assert_allclose(list(got.values()), expected, atol=0.03)
    assert len(got.pictures()) == 4


def test_windows_are_no_samples(serve):
    model = torchvision.models.SwinTransformer([2, 2], 8, [2], [2], [4, 4], num_classes=3)
    got = serve(model).attention(pictures(2, 16))
    assert {(each.shape, got.layouts[name]) for name, each in got.items()} == {((8, 2, 16, 16), "BCTX")}
    assert (got.rollout, got.patches) == (None, None)


def test_it_composes_with_reductions_edits_and_evaluations(serve):
    model, x = vit(), torch.randn(4, 3, 16, 24)
    net, name = serve(model), "blocks.2.attn:attention"
    expected = unfused(model, x)[2]
    np.testing.assert_allclose(net.activations(x, name, channels=[1], pool="cls")[name], expected[:, 1:, 0], atol=1e-5)
    batches = list(net.stream(x.numpy(), ls.tensors(name), batch_size=2))
    np.testing.assert_allclose(np.concatenate([each.results[name] for each in batches]), expected, atol=1e-5)
    np.testing.assert_allclose(net.attention(x, edits=[ls.zero("blocks.2.attn.qkv")])[name], 1 / 25, atol=1e-7)
    assert not [each for each in net.stats(x, "*:*") if each.endswith(":attention")]
    assert {name, "blocks.2.attn:scaled_dot_product_attention"} <= set(net.stats(x, ["*:*", name]))


def test_skipping_saving_and_showing(serve, tmp_path):
    net, x = serve(vit()), torch.randn(1, 3, 16, 24)
    drawn, plain = net.attention(x, arrays=False), net.attention(x, pictures=False)
    assert (len(drawn), drawn.rollout, len(plain.grids), plain.rollout_grid) == (0, None, 0, None)
    assert drawn.names == plain.names == tuple(plain)
    assert len(drawn.save(tmp_path / "all")) == drawn._repr_html_().count("<img") == 4
    with np.load(plain.save(tmp_path / "all.npz")[0]) as saved:
        np.testing.assert_array_equal(saved["rollout"], plain.rollout)


def test_refusals_give_the_remedy(serve):
    net, x = serve(vit()), torch.randn(1, 3, 16, 24)
    for call, message in (
        (lambda: serve(small_cnn()).attention(pictures()), "found no attention"),
        (lambda: net.attention(x, "head"), "no attention layer matches 'head'"),
        (lambda: net.attention(x, query=25), "give 0 to 24"),
        (lambda: net.attention(x, query="cat"), "give a token's position"),
        (lambda: net.attention(x, sample=1), "samples 0 to 0"),
        (lambda: net.predict(x, edits=[ls.zero("*:attention")]), "takes no edit"),
        (lambda: net.activations(x, "*:attention@grad"), "has no gradient"),
    ):
        with pytest.raises(ls.Error, match=message):
            call()


def test_the_command(tmp_path):
    spec, _ = tiny.bert(tmp_path / "model")
    command = ["attention", spec, "--text", PROMPTS[0], "-o", tmp_path / "pictures"]
    done = subprocess.run([sys.executable, "-m", "layerscope", *command], capture_output=True, text=True)
    assert "attention.self:attention" in done.stdout, done.stderr
    assert len(list((tmp_path / "pictures").iterdir())) == 2


def test_no_tokens_and_no_layers_are_refused(serve):
    net = serve(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True))
    with pytest.raises(ls.InvalidInput, match="at least one token"):
        net.attention(torch.ones(2, 0, 8), query=0)
    with pytest.raises(ls.NotFound, match="exclude less"):
        net.attention(torch.ones(2, 3, 8), "!*")
