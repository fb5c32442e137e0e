from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn

import layerscope as ls
from tests.oracle import assert_same, hooked
from tests.toys import Apply, Wired, chain, pictures, small_cnn


def close(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, atol=2e-5, rtol=1e-4)


def test_reductions_of_a_cnn(serve):
    model, x = small_cnn().eval(), pictures(3, 12)
    net, full = serve(model), hooked(model, x)
    picked = net.activations(x, samples=[2, 0], channels=slice(None, None, -2))
    assert_same(picked, {name: value[[2, 0]][:, ::-2] for name, value in full.items()})
    assert_same(net.activations(x, "stem", channels=np.array([-1])), {"stem": full["stem"][:, -1:]})
    close(net.activations(x, "stem", pool="mean")["stem"], full["stem"].mean((2, 3)))
    assert_same(net.activations(x, ["stem", "fc"], pool="max"), {"stem": full["stem"].max((2, 3)), "fc": full["fc"]})
    small = net.activations(x, size=4)
    close(small["stem"], F.adaptive_avg_pool2d(torch.from_numpy(full["stem"]), 4).numpy())
    assert small["pool"].shape == (3, 4, 1, 1)
    with pytest.raises(ls.InvalidInput, match="no token axis"):
        net.activations(x, "stem", pool="cls")


def test_a_probing_pass_runs_only_when_needed_and_once(serve):
    batches = []
    count = Apply(lambda x: batches.append(len(x)) or x)
    cnn = serve(chain(count=count, net=small_cnn()))
    cnn.activations(pictures(3), "net.*", pool="mean", samples=[1])
    assert batches == [3]
    text, ids = serve(chain(count=count, embed=nn.Embedding(9, 4))), torch.randint(9, (3, 3))
    text.activations(ids)
    assert batches == [3, 3]
    for _ in range(2):
        text.activations(ids, "embed", samples=[1])
    assert batches == [3, 3, 3, 1, 2, 3]


@pytest.mark.parametrize("side", [64, 32])  # At 32, the first stage is 8 × 8 × 8: no shape can tell.
def test_channels_last_inside_convnext(serve, side):
    setting = [
        torchvision.models.convnext.CNBlockConfig(8, 16, 1),
        torchvision.models.convnext.CNBlockConfig(16, None, 1),
    ]
    model, x = torchvision.models.ConvNeXt(setting, num_classes=3).eval(), pictures(2, side)
    net, full = serve(model), hooked(model, x)
    layouts = net.activations(x, "features.1.0*").layouts
    assert [layouts[f"features.1.0.block.{i}"] for i in range(7)] == ["NCHW", *["NHWC"] * 5, "NCHW"]
    assert layouts["features.1.0"] == "NCHW"
    name = "features.1.0.block.4"
    assert_same(net.activations(x, name, channels=[5]), {name: full[name][..., [5]]})
    close(net.activations(x, name, pool="mean")[name], full[name].mean((1, 2)))
    assert net.activations(x, name, size=2)[name].shape == (2, 2, 2, 32)
    assert net.activations(x, "features.0.1", channels=[0]).layouts == {"features.0.1": "NCHW"}


def test_swin_blocks(serve):
    model = torchvision.models.SwinTransformer([4, 4], 12, [2, 2], [2, 2], [4, 4], num_classes=3).eval()
    x, blocks = torch.randn(2, 3, 32, 64), ["features.1.0", "features.1.1", "features.2", "features.3.1"]
    net, full = serve(model), hooked(model, x, names=blocks)
    assert set(net.activations(x, blocks).layouts.values()) == {"NHWC"}
    pooled = net.activations(x, blocks, pool="mean")
    for name in blocks:
        close(pooled[name], full[name].mean((1, 2)))
    assert set(net.activations(x, pool="mean").layouts.values()) == {"NC"}


def tile_aspect(grid):
    return grid.tile_width / grid.tile_height


@pytest.mark.parametrize(
    ("options", "prefix"),
    [({}, 1), ({"class_token": False, "global_pool": "avg"}, 0), ({"reg_tokens": 4}, 5)],
)
def test_vit_patches_fold_by_the_true_grid(serve, options, prefix):
    from timm.models import VisionTransformer

    model = VisionTransformer((16, 48), 8, embed_dim=16, depth=1, num_heads=2, num_classes=3, **options).eval()
    net, x = serve(model), torch.randn(2, 3, 16, 48)
    tokens = hooked(model, x, names=["blocks.0"])["blocks.0"]
    grid = net.grids(x, "blocks.0", style="make_grid", channels=[3])["blocks.0"]
    patches = tokens[0, prefix:, 3].reshape(2, 6)
    np.testing.assert_allclose(
        np.asarray(grid.image.convert("L")), (patches - patches.min()) / np.ptp(patches) * 255, atol=1
    )
    if prefix:
        assert_same(net.activations(x, "blocks.0", pool="cls"), {"blocks.0": tokens[:, 0]})
    else:
        with pytest.raises(ls.InvalidInput, match="all patches"):
            net.activations(x, "blocks.0", pool="cls")
    assert_same(net.activations(x, "blocks.0", tokens=slice(2, 5)), {"blocks.0": tokens[:, 2:5]})
    assert net.activations(x, pool="mean").layouts["blocks.0.attn.q_norm"] == "NXC"


def test_a_mixer_keeps_its_channels_while_it_mixes_tokens(serve):
    from timm.models.mlp_mixer import MlpMixer

    net = serve(MlpMixer(3, 32, patch_size=8, num_blocks=2, embed_dim=12).eval())
    layouts = net.activations(pictures(2, 32), "blocks.1*").layouts
    assert {layout for name, layout in layouts.items() if "mlp_tokens" in name} == {"NCT"}
    assert {layout for name, layout in layouts.items() if "mlp_tokens" not in name} == {"NTC"}


@pytest.mark.parametrize("tokens", [5, 2, 8], ids=["distinct", "as many as heads", "as many as a head's features"])
def test_attention_scores_have_heads_for_channels(serve, tokens):
    def forward(self, x):
        queries, keys = (self.project(x).unflatten(2, (2, 8)).transpose(1, 2) for _ in range(2))
        return self.weights(self.queries(queries) @ keys.transpose(2, 3) / 3)

    model = Wired(forward, project=nn.Linear(16, 16), queries=nn.Identity(), weights=nn.Softmax(-1))
    x = torch.randn(3, tokens, 16)
    got = serve(model).activations(x, "weights", channels=[1], tokens=[0])
    assert got.layouts["weights"] == "NCTX"
    close(got["weights"], hooked(model, x)["weights"][:, 1:, :1])


def test_the_shuffled_patches_of_a_masked_autoencoder_are_not_folded(serve):
    from transformers import ViTMAEConfig, ViTMAEModel

    config = ViTMAEConfig(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    net, x = serve(ViTMAEModel(config).eval()), pictures(1, 224)
    assert net.activations(x, "layernorm")["layernorm"].shape == (1, 50, 16)
    grid = net.grids(x, "layernorm", style="make_grid")["layernorm"]
    assert tile_aspect(grid) != 1


@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (1, 4), (4, 1)])
def test_sequence_first_modules(serve, shape):
    model = Wired(
        lambda m, ids: m.fc(m.lstm(m.embed(ids))[0]),
        embed=nn.Embedding(9, 3),
        lstm=nn.LSTM(3, 3, 3),
        fc=nn.Linear(3, 2),
    )
    ids = torch.randint(9, shape)
    net, full = serve(model), hooked(model, ids)
    last = net.activations(ids, samples=[-1])
    assert_same(last, {name: value[:, -1:] for name, value in full.items()})
    assert last.layouts == {"embed": "TNC", "lstm/0": "TNC", "lstm/1/0": "XNC", "lstm/1/1": "XNC", "fc": "TNC"}
    pooled = net.activations(ids, pool="mean")
    close(pooled["fc"], full["fc"].mean(0))
    close(pooled["lstm/1/0"], full["lstm/1/0"])
    stated = net.activations(ids).layouts
    assert all(a in (b, "?") for name in stated for a, b in zip(stated[name], last.layouts[name], strict=True))


def test_a_model_that_turns_its_batch_for_an_lstm(serve):
    model = Wired(lambda m, x: m.lstm(m.fc(x).transpose(0, 1))[0], fc=nn.Linear(4, 4), lstm=nn.LSTM(4, 4))
    got = serve(model).activations(torch.randn(4, 4, 4), ["@input", "fc", "lstm/0"], samples=[1])
    assert got.layouts == {"@input": "NTC", "fc": "NTC", "lstm/0": "TNC"}


def test_a_table_as_long_as_the_batch_is_not_cut_into_samples(serve):
    model = Wired(
        lambda m, ids: m.word(ids) + m.place(torch.arange(ids.shape[1])),
        word=nn.Embedding(9, 5),
        place=nn.Embedding(9, 5),
    )
    got = serve(model).activations(torch.randint(9, (4, 4)), samples=[1])
    assert (got["word"].shape, got["place"].shape, got.layouts["place"]) == ((1, 4, 5), (4, 5), "TC")


def test_frames_folded_into_the_batch_are_not_samples(serve):
    net = serve(Wired(lambda m, x: m.conv(x.flatten(0, 1)), conv=nn.Conv2d(3, 4, 1)))
    x = torch.randn(2, 5, 3, 6, 6)
    assert net.activations(x, pool="mean").layouts == {"conv": "BC"}
    with pytest.raises(ls.InvalidInput, match="which axis holds the samples"):
        net.activations(x, samples=[0])


def test_an_unknown_layout_is_refused_until_it_is_stated(serve):
    net, x = serve(chain(odd=Apply(lambda x: x * 2))), torch.randn(2, 5, 6, 7)
    assert net.activations(x).layouts == {"odd": "N???"}
    for options in ({"channels": [0]}, {"pool": "mean"}, {"size": 2}, {"tokens": [0]}):
        with pytest.raises(ls.InvalidInput, match=r"odd .*layout="):
            net.activations(x, **options)
    assert any("layout" in note or "axes" in note for note in net.grids(x)["odd"].notes)
    close(net.activations(x, pool="mean", layout="NHWC")["odd"], 2 * x.mean((1, 2)).numpy())


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("pool", ["mean", "max", "cls", "last_token"])
def test_padded_prompts_equal_their_solo_runs(serve, side, pool):
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0, use_cache=False)
    net, prompts = serve(GPT2Model(config).eval()), [torch.randint(1, 20, (length,)) for length in (3, 1, 2)]
    ids = nn.utils.rnn.pad_sequence(prompts, batch_first=True, padding_side=side)
    batch = {"input_ids": ids, "attention_mask": (ids > 0).long()}
    if side == "left":
        batch["position_ids"] = ((ids > 0).cumsum(1) - 1).clamp(min=0)
    together = net.activations(batch, pool=pool)
    assert set(together.layouts.values()) == {"NC"}
    for row, prompt in enumerate(prompts):
        for name, alone in net.activations({"input_ids": prompt[None]}, pool=pool).items():
            close(together[name][row], alone[0])


@pytest.mark.parametrize("inside", [False, True])
def test_a_copied_transpose_with_equal_sizes(serve, inside):
    turn = Apply(lambda x: x.permute(0, 2, 3, 1).contiguous())
    model = Wired(
        lambda m, x: m.act((m.turn if inside else turn.function)(m.conv(x))),
        conv=nn.Conv2d(3, 4, 1),
        turn=turn,
        act=nn.Tanh(),
    )
    net, x = serve(model), pictures(2, 4)
    assert net.activations(x, "act").layouts == {"act": "N???"}
    close(net.activations(x, "act", pool="mean")["act"], hooked(model, x)["act"].mean((1, 2)))


def test_a_survey_does_not_speak_for_another_way_through_the_model(serve):
    model = Wired(
        lambda m, x: m.act(m.conv(x) if x.sum() > 0 else m.fc(x)),
        conv=nn.Conv1d(4, 4, 1),
        fc=nn.Linear(4, 4),
        act=nn.Tanh(),
        unused=nn.LayerNorm(4),
    )
    net, x = serve(model), torch.rand(2, 4, 4)
    for given, axis in ((x, 2), (-x, 1)):
        close(net.activations(given, "act", pool="mean")["act"], hooked(model, given)["act"].mean(axis))


def test_passes_that_each_need_a_survey_do_not_wait_for_each_other(serve):
    net, ids = serve(chain(embed=nn.Embedding(9, 4))), torch.randint(9, (3, 3))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: net.activations(ids, pool="mean", timeout=30), range(200)))
    assert {each["embed"].shape for each in results} == {(3, 4)}
