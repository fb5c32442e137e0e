import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from tests.oracle import assert_stats, hooked
from tests.toys import Apply, Wired, chain, pictures, small_cnn

_RNG = np.random.default_rng(0)
_NOISE = _RNG.standard_normal((23, 3, 4, 5))
_VALUES = {
    "narrow": (1e4 + 1e-2 * _NOISE).astype(np.float32),
    "narrow float64": 1e4 + 1e-2 * _NOISE,
    "huge": (1e28 * _NOISE).astype(np.float32),
    "growing": (_NOISE * 10.0 ** np.arange(-11, 12)[:, None, None, None]).astype(np.float32),
    "on edges": np.where(_NOISE > 1, -0.0, np.round(_NOISE * 4) / 4).astype(np.float16),
    "underflow": np.where(_NOISE < -1, -1e-320, _NOISE * 1e12),
    "broken": np.where(_NOISE > 1, np.nan, np.where(_NOISE < -1.5, -np.inf, _NOISE)).astype(np.float32),
    "all NaN": np.full_like(_NOISE, np.nan),
    "constant": np.full_like(_NOISE, 0.1),
    "constant batches": np.zeros_like(_NOISE) + np.arange(-3, 20)[:, None, None, None],
    "int64": (_NOISE * 1e9).astype(np.int64),
    "bool": _NOISE > 0,
}


@pytest.mark.parametrize("kind", _VALUES)
def test_statistics_equal_numpy_at_any_batch_size(serve, tmp_path, kind):
    net, x = serve(chain(same=nn.Identity())), _VALUES[kind]
    runs = [net.evaluate(x, ls.stats(layout="NCHW"), out=tmp_path / str(n), batch_size=n) for n in (1, 7, 23)]
    for run in runs:
        assert_stats(run.stats["same"], x)
        assert (run.stats["same"].shape, run.stats["same"].dtype) == (x.shape, x.dtype.name)
        np.testing.assert_array_equal(run.stats["same"].edges, runs[0].stats["same"].edges)
        if kind != "all NaN":
            values, got = np.ma.masked_invalid(x.astype(np.float64)), run.channels("same")
            for key in ("min", "max", "mean", "std"):
                expected = getattr(values, key)((0, 2, 3))
                np.testing.assert_allclose(getattr(got, key), expected, rtol=1e-8, atol=1e-15)
    assert kind != "narrow" or np.count_nonzero(runs[0].stats["same"].counts) > 30


def test_statistics_of_a_tensor_of_many_blocks(serve, tmp_path):
    x = np.random.default_rng(1).standard_normal((4, 3, 300, 300), np.float32) + 5
    run = serve(chain(same=nn.Identity())).evaluate(x, ls.stats(bins=200), out=tmp_path, batch_size=3)
    assert_stats(run.stats["same"], x, bins=200)


def test_top_samples_and_dead_channels(serve, tmp_path):
    model, x = chain(conv=nn.Conv2d(3, 4, 1), relu=nn.ReLU()).eval(), pictures(20).clamp(-3, 3)
    with torch.no_grad():
        model.conv.bias[1] = -100
        model.conv.weight[2], model.conv.bias[2] = 1, -20
        x[[5, 17], :, 0, 0] = 9
    run = serve(model).evaluate(x, ls.top("relu", k=4), ls.stats("relu"), out=tmp_path, batch_size=3)
    scores, top = hooked(model, x)["relu"].max((2, 3)), run.top("relu")
    assert [hit.id for hit in top[0]] == np.argsort(-scores[:, 0], kind="stable")[:4].tolist()
    np.testing.assert_allclose([hit.score for hit in top[3]], -np.sort(-scores[:, 3])[:4], rtol=1e-5)
    assert top[1] == []
    assert [hit.id for hit in top[2]] == [5, 17]
    assert run.channels("relu").dead.tolist() == [False, True, False, False]
    assert run.stats["relu"].dead == 1
    assert "1 of 4 channels dead" in " ".join(top.sheet().notes)


@pytest.mark.parametrize("kind", ["array", "loader"])
def test_the_sheet_shows_the_top_sample(serve, tmp_path, kind):
    x = np.zeros((9, 3, 8, 8), np.float32)
    x[:, 2], x[7] = 0.5, np.array([1, 0, 0])[:, None, None]
    data = x if kind == "array" else [x[:4], x[4:]]
    run = serve(chain(same=nn.Identity())).evaluate(data, ls.top(k=1, layout="NCHW"), out=tmp_path)
    pixels = np.asarray(run.top("same").sheet(channels=[0]).image)
    assert (pixels == (255, 0, 0)).all(2).sum() > 2000
    assert not (pixels == (0, 0, 255)).all(2).any()


def test_sequence_first_batches_join_along_their_real_axis(serve, tmp_path):
    model, x = chain(lstm=nn.LSTM(3, 4, 2)).eval(), torch.randn(5, 12, 3)
    net, batches = serve(model), [(x[:, a:b], torch.arange(a, b)) for a, b in ((0, 5), (5, 7), (7, 12))]
    run = net.evaluate(batches, ls.tensors("lstm"), ls.tensors("lstm/0", pool="mean"), out=tmp_path / "a")
    expected = hooked(model, x)
    assert (run.ids, run.labels.tolist()) == (list(range(12)), list(range(12)))
    for name in expected:
        np.testing.assert_allclose(run.tensor(name, probe=0), expected[name], atol=1e-6)
    np.testing.assert_allclose(run.tensor("lstm/1/0").sample(6), expected["lstm/1/0"][:, 6], atol=1e-6)
    np.testing.assert_allclose(run.tensor("lstm/0", probe=1), expected["lstm/0"].mean(0), atol=1e-6)
    with pytest.raises(ls.InvalidInput, match="probe="):
        run.tensor("lstm/0")
    with pytest.raises(ls.InvalidInput, match="axis 1"):
        net.evaluate(x, ls.tensors("lstm"), out=tmp_path / "b")


def test_padding_is_neither_stored_nor_counted(serve, tmp_path):
    model = Wired(lambda self, input_ids, attention_mask: self.embed(input_ids), embed=nn.Embedding(9, 4))
    ids, lengths = torch.randint(1, 9, (7, 6)), [6, 2, 3, 1, 5, 5, 4]
    mask = torch.arange(6) < torch.tensor(lengths)[:, None]
    mask[2] = mask[2].flip(0)
    model.embed.weight.data[0] = 100
    data = {"input_ids": ids * mask, "attention_mask": mask.long()}
    run = serve(model).evaluate(data, ls.tensors(), ls.stats(), ls.top(), out=tmp_path, batch_size=3)
    expected = [model.embed(row[real]).detach().numpy() for row, real in zip(ids, mask, strict=True)]
    stored = run.tensor("embed")
    assert stored.shape == (7, None, 4)
    for got in (stored[:], list(stored), [stored.sample(row) for row in range(7)]):
        assert [each.tobytes() for each in got] == [each.tobytes() for each in expected]
    np.testing.assert_array_equal(stored[:, -1], [each[-1] for each in expected])
    assert_stats(run.stats["embed"], np.concatenate(expected))
    assert np.nanmax(run.top("embed").scores) < 100
    with pytest.raises(ls.InvalidInput, match="differ in length"):
        np.asarray(stored)


def test_a_table_of_positions_is_stored_for_each_sample(serve, tmp_path):
    def forward(self, ids):
        return self.words(ids) + self.places(torch.arange(ids.shape[1])[None])

    model = Wired(forward, words=nn.Embedding(9, 4), places=nn.Embedding(3, 4))
    run = serve(model).evaluate(torch.randint(0, 9, (7, 3)), ls.tensors("places"), out=tmp_path, batch_size=3)
    np.testing.assert_array_equal(run.tensor("places"), model.places.weight.detach().expand(7, 3, 4))


def test_what_a_run_cannot_hold_is_refused(serve, tmp_path):
    net = serve(chain(cnn=small_cnn(), rows=Apply(lambda x: x.reshape(-1))))
    for probe, message in (
        (ls.grids(), "cannot hold grids"),
        (ls.tensors(samples=[0]), "keeps every sample"),
        (ls.tensors("rows"), "no axis is known"),
        (ls.top(k=0), "k=0"),
    ):
        with pytest.raises(ls.InvalidInput, match=message):
            net.evaluate(pictures(4), probe, out=tmp_path)
    with pytest.raises(ls.InvalidInput, match="use evaluate"):
        next(net.stream(pictures(4), ls.top()))


def test_a_last_batch_of_one_that_the_model_squeezes(serve, tmp_path):
    model, x = chain(cnn=small_cnn(), squeeze=Apply(torch.squeeze)).eval(), pictures(7)
    probes = ls.tensors("squeeze"), ls.stats("squeeze"), ls.top("squeeze", k=1)
    run = serve(model).evaluate(x, *probes, out=tmp_path, batch_size=3)
    stored = np.asarray(run.tensor("squeeze"))
    np.testing.assert_allclose(stored, hooked(model, x)["squeeze"], atol=1e-6)
    assert_stats(run.stats["squeeze"], stored)
    assert run.stats["squeeze"].shape == (7, 5)
    assert run.predictions.tolist() == stored.argmax(1).tolist()
    assert run.top("squeeze").rows[:, 0].tolist() == stored.argmax(0).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["narrow", "broken", "on edges"])
def test_statistics_and_top_samples_on_a_gpu(serve, tmp_path, kind):
    model, x = chain(same=nn.Identity()), _VALUES[kind]
    model.register_buffer("anchor", torch.zeros(1, dtype=torch.int64, device="cuda"))
    run = serve(model).evaluate(x, ls.stats(layout="NCHW"), ls.top(k=1, layout="NCHW"), out=tmp_path, batch_size=7)
    assert_stats(run.stats["same"], x)
    assert run.top("same").rows[:, 0].tolist() == np.nanmax(x, (2, 3)).argmax(0).tolist()


@pytest.mark.parametrize("options", [{"width": "a"}, {"width": None}, {"channels": 1.5}, {"channels": [[0, 1]]}])
def test_a_sheet_refuses_options_of_the_wrong_type(serve, tmp_path, options):
    top = serve(small_cnn()).evaluate(pictures(2), ls.top("stem"), out=tmp_path).top("stem")
    with pytest.raises(ls.InvalidInput, match=f"^{min(options)}="):
        top.sheet(**options)
    assert top.sheet(width=np.int64(600), channels=np.arange(2)).width == 600
