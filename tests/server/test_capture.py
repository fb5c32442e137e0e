import copy
import dataclasses
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from torch import nn

import layerscope as ls
from tests.oracle import assert_same, hooked, to_numpy
from tests.toys import Apply, Block, Wired, chain, pictures, small_cnn


def test_every_leaf_of_resnet50_arrives_bit_for_bit(serve):
    model, x = torchvision.models.resnet50().eval(), pictures(1, 224)
    got = serve(model).activations(x)
    assert len(got) == 158
    assert_same(got, hooked(model, x))
    assert all(array.flags.writeable for array in got.values())
    assert set(got.layouts.values()) == {"NCHW", "NC"}


def test_values_are_taken_before_an_in_place_operation(serve):
    model, x = Block().eval(), torch.randn(2, 4, 6, 6)
    got = serve(model).activations(x, ["bn", "relu#0@input"])
    assert got["bn"].min() < 0
    assert_same(got, dict.fromkeys(["bn", "relu@input"], hooked(model, x)["bn"]))


def test_a_module_called_three_times_gives_three_tensors(serve):
    model, x = Block().eval(), torch.randn(2, 4, 6, 6)
    got = serve(model).activations(x, "relu")
    assert list(got) == ["relu", "relu#1", "relu#2"]
    assert_same(got, hooked(model, x, names=["relu"]))


def test_lstm_tuples(serve):
    model, x = chain(lstm=nn.LSTM(3, 5, 2)), torch.randn(7, 4, 3)
    got = serve(model).activations(x)
    assert list(got) == ["lstm/0", "lstm/1/0", "lstm/1/1"]
    assert_same(got, hooked(model, x))


def test_nested_outputs_keep_their_tensors_and_skip_the_rest(serve):
    @dataclasses.dataclass
    class Output:
        scores: torch.Tensor
        count: int

    model = chain(head=Apply(lambda x: [{"boxes": x, "a/b": x + 1, "n": 3}, None, Output(x + 2, 1), "text"]))
    x = torch.randn(2, 3)
    expected = {"head/0/boxes": x, "head/0/a%2Fb": x + 1, "head/2/scores": x + 2}
    net = serve(model)
    assert_same(net.activations(x), {name: value.numpy() for name, value in expected.items()})
    assert list(net.activations(x, "head/0/a%2Fb")) == ["head/0/a%2Fb"]


def test_deeplab_dict(serve):
    model = torchvision.models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None).eval()
    x = pictures(1, 64)
    assert_same(serve(model).activations(x, "backbone"), hooked(model, x, names=["backbone"]))


def test_detection_lists_of_dicts(serve):
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3).eval()
    images = [torch.rand(3, 40, 50), torch.rand(3, 60, 30)]
    with torch.no_grad():
        expected = {f"@output/{i}/{k}": v.numpy() for i, each in enumerate(model(images)) for k, v in each.items()}
    assert_same(serve(model).activations(images, "@output"), expected)


def test_transformers_model_output(serve):
    from transformers import BertConfig, BertModel

    config = BertConfig(vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
    model, ids = BertModel(config).eval(), torch.randint(20, (2, 5))
    with torch.no_grad():
        expected = {f"@output/{key}": value.numpy() for key, value in model(input_ids=ids).items()}
    assert_same(serve(model).activations({"input_ids": ids}, "@output"), expected)


@pytest.fixture
def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()


def test_transformer_encoder_gives_dense_inner_layers(serve, encoder):
    x, padding = torch.randn(2, 5, 8), torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    got = serve(encoder).activations({"src": x, "src_key_padding_mask": padding})
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        expected = hooked(encoder, x, src_key_padding_mask=padding)
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
    assert {"layers.0.self_attn/0", "layers.1.linear2"} <= set(got)
    for name, value in expected.items():
        np.testing.assert_allclose(got[name], value, atol=1e-5)
    assert encoder.use_nested_tensor


def test_out_proj_did_not_run_but_its_parameters_count(serve, encoder):
    net, x = serve(encoder), torch.randn(2, 5, 8)
    with pytest.raises(ls.NotFound, match=r"out_proj' did not run"):
        net.activations(x, "layers.0.self_attn.out_proj")
    summary = net.summary(x)
    assert sum(row.params for row in summary.rows) == sum(p.numel() for p in encoder.parameters())


def _compiled_child(model):
    model.body = torch.compile(model.body, backend="eager")
    return model


def _compiled_in_place(model):
    model.body.compile(backend="eager")
    return model


def _compiled_forward(model):
    model.body.forward = torch.compile(model.body.forward, backend="eager")
    return model


WRAPPERS = [
    lambda model: torch.compile(model, backend="eager"),
    nn.DataParallel,
    lambda model: nn.DataParallel(torch.compile(model, backend="eager")),
    _compiled_child,
    _compiled_in_place,
    _compiled_forward,
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", WRAPPERS)
def test_wrappers_are_seen_through(serve, wrap):
    model, x = small_cnn().eval(), pictures()
    expected, keys = hooked(model, x), list(model.state_dict())
    wrapped = wrap(model)
    model_device = next(model.parameters()).device  # DataParallel moves it where there is one GPU.
    with torch.no_grad():
        wrapped(x.to(model_device))  # Compiled code that has run ignores new hooks.
    model.cpu()
    before = list(wrapped.state_dict())
    net = serve(wrapped)
    assert_same(net.activations(x), expected)
    assert list(net.parameters(ls.tensors("*"))) == keys
    assert list(wrapped.state_dict()) == before


def test_distributed_data_parallel(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        model, x = small_cnn().eval(), pictures()
        assert_same(serve(nn.parallel.DistributedDataParallel(model)).activations(x), hooked(model, x))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
class TestTorchScript:
    def test_a_scripted_model_predicts_and_explains_why_it_has_no_layers(self, serve):
        model, x = small_cnn().eval(), pictures()
        net = serve(torch.jit.script(model))
        np.testing.assert_allclose(net.predict(x).probabilities, to_numpy(model(x).softmax(1)), atol=1e-6)
        assert "body.0.conv.weight" in net.parameters()
        for layers in (None, "stem", "body.*"):
            with pytest.raises(ls.InvalidInput, match="TorchScript"):
                net.activations(x, layers)

    def test_a_scripted_child_is_one_layer(self, serve):
        model, x = small_cnn().eval(), pictures()
        expected = hooked(model, x, names=["body"])["body"]
        model.body = torch.jit.script(model.body)
        net = serve(model)
        np.testing.assert_allclose(net.activations(x)["body"], expected, atol=1e-6)
        with pytest.raises(ls.InvalidInput, match="TorchScript"):
            net.activations(x, "body.0.conv")


def test_eight_threads_each_equal_their_solo_run(serve):
    model = small_cnn().eval()
    net, names = serve(model), ["stem", "body.0.relu", "body.1.bn", "fc"]
    jobs = [(pictures(1 + i % 3), [names[i % 4]]) for i in range(64)]
    expected = [hooked(model, x, names=layers) for x, layers in jobs]
    with ThreadPoolExecutor(8) as pool:
        for got, want in zip(pool.map(lambda job: net.activations(*job), jobs), expected, strict=True):
            assert_same(got, want)


def test_a_module_in_training_mode_is_left_as_it_was_found():
    model, x = chain(net=small_cnn(), drop=nn.Dropout()), pictures()
    model.net.body[1].eval()
    model.net.stem(x).sum().backward()
    before, grads = copy.deepcopy(model), [copy.deepcopy(p.grad) for p in model.parameters()]
    with ls.embedded({"net": model, "part": model.net}) as scope:
        assert_same(scope.model("net").activations(x), hooked(copy.deepcopy(before).eval(), x))
        scope.model("part").stats(x)
        torch.save(model, io.BytesIO())
        assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close([p.grad for p in model.parameters()], grads, rtol=0, atol=0)


def test_a_live_module_is_followed_as_its_owner_changes_it(serve):
    model, x = small_cnn().eval(), pictures()
    net = serve(model)
    net.activations(x)
    model.fc = nn.Linear(4, 2)
    model.body[0].bn.running_mean += 1
    assert_same(net.activations(x), hooked(model, x))


class Drifting(nn.Module):
    """Changes an attribute, a buffer, a list and a dict on each pass."""

    def __init__(self):
        super().__init__()
        self.longest, self.seen, self.cache = 0, [], {}
        self.register_buffer("steps", torch.zeros(1))
        self.wide = Apply(lambda x: x.repeat(1, 4000))

    def forward(self, x):
        self.longest = max(self.longest, len(x))
        self.steps += 1
        self.seen.append(len(x))
        self.cache.setdefault("first", len(x))
        self.wide(x)
        return x * self.longest + self.steps + len(self.seen) + self.cache["first"]


def test_a_model_that_changes_itself_starts_each_pass_afresh(serve):
    model, small, large = Drifting(), torch.randn(2, 3), torch.randn(5000, 3)
    net = serve(model)
    with net.inspect(large, ls.tensors(["wide", "@output"])) as stalled:
        # The first pass is now parked in the middle, on a full queue, with its changes made.
        for _ in range(3):
            np.testing.assert_array_equal(net.activations(small, "@output")["@output"], Drifting()(small))
        np.testing.assert_array_equal(stalled.collect()["@output"], Drifting()(large))
    assert (model.longest, model.seen, model.cache, model.steps.item()) == (0, [], {}, 0)


class RescalesOnce(nn.Linear):
    def __init__(self, write):
        super().__init__(40, 30)
        self.write, self.rescaled = write, False

    def forward(self, x):
        if not self.rescaled:
            self.write(self.weight)
            self.rescaled = True
        return super().forward(x)


@pytest.mark.parametrize(
    "write", [lambda w: w[3, 3].mul_(9), lambda w: w.data.div_(2), lambda w: setattr(w, "data", w.data / 2)]
)
def test_a_model_that_rescales_its_weights_once_does_so_once(serve, write):
    model, x = RescalesOnce(write), torch.randn(2, 40)
    with torch.no_grad():
        expected = copy.deepcopy(model)(x)
    net = serve(model)
    for _ in range(3):
        np.testing.assert_array_equal(net.activations(x)["@output"], expected)


def test_a_nan_among_the_weights_is_no_change_to_them(serve):
    model = Drifting()
    model.broken = nn.Parameter(torch.full((3, 1), torch.nan))
    serve(model).activations(torch.ones(2, 3))
    assert model.seen == []


def test_the_input_of_a_module_called_with_keywords(serve):
    model = Wired(lambda m, x: m.add(left=x, right=x * 2, alpha=3), add=Apply(lambda left, right, alpha: left + right))
    x = torch.randn(2, 3)
    assert_same(
        serve(model).activations(x, "add@input"), {"add@input/left": x.numpy(), "add@input/right": x.numpy() * 2}
    )


def test_a_cast_that_would_overflow_is_an_error(serve):
    net = serve(chain(big=Apply(lambda x: x * 1e5)))
    with pytest.raises(ls.InvalidInput, match=r"big .*bfloat16"):
        net.activations(torch.ones(2, 3), dtype="float16")
    x = torch.tensor([[0.1, float("inf"), float("nan")]])
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        assert_same(net.activations(x, dtype=dtype), {"big": to_numpy((x * 1e5).to(dtype))})


AWKWARD = {
    "transposed": lambda x: x.transpose(1, 3),
    "strided": lambda x: x[:, ::2, 1:, ::3],
    "one strided element": lambda x: x.flatten()[::1000],
    "expanded": lambda x: x[:, :1].expand(-1, 4, -1, -1),
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "scalar": torch.sum,
    "empty": lambda x: x[:, :0],
    "bool": lambda x: x > 0,
    "int": lambda x: (x * 100).long(),
    "int8": lambda x: (x * 10).to(torch.int8),
    "half": lambda x: x.half(),
    "bfloat16": lambda x: x.bfloat16(),
    "complex": lambda x: torch.complex(x, -x),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_outputs_are_exact(serve, kind):
    model, x = chain(layer=Apply(AWKWARD[kind])), pictures()
    net = serve(model)
    assert_same(net.activations(x), hooked(model, x))
    assert net.grids(x)["layer"].width > 1


def test_sparse_outputs_arrive_dense(serve):
    x = torch.randn(3, 4).relu()
    assert_same(serve(chain(layer=Apply(lambda x: x.to_sparse()))).activations(x), {"layer": x.numpy()})


def test_bookkeeping_modules_are_no_layers(serve):
    model = chain(fc=nn.utils.parametrizations.weight_norm(nn.Linear(3, 4)), act=nn.Tanh())
    net, x = serve(model), torch.randn(2, 3)
    assert_same(net.activations(x), hooked(model, x, names=["fc", "act"]))
    assert [layer.name for layer in net.layers()] == ["fc", "act"]


def test_a_model_that_catches_its_own_errors(serve):
    def forward(m, x):
        try:
            return m.fast(x)
        except Exception:
            return m.slow(x)

    model, x = Wired(forward, fast=chain(fc=nn.Linear(9, 2)), slow=nn.Linear(3, 2)), torch.randn(2, 3)
    net = serve(model)
    assert_same(net.activations(x), hooked(model, x))
    assert net.summary(x).rows[-1].shape == (2, 2)


def test_a_single_layer_is_its_own_output(serve):
    model, x = nn.Linear(3, 2), torch.randn(2, 3)
    assert_same(serve(model).activations(x), {"@output": to_numpy(model(x))})


def test_stop_after_ends_the_pass(serve):
    ran = []
    model, x = chain(net=small_cnn().eval(), last=Apply(ran.append)), pictures()
    net = serve(model)
    assert list(net.activations(x, stop_after="net.body.0.relu#1"))[-2:] == ["net.body.0.relu", "net.body.0.relu#1"]
    assert not ran
    with pytest.raises(ls.NotFound, match="before stop_after"):
        net.activations(x, "net.fc", stop_after="net.stem")
    with pytest.raises(ls.NotFound, match="did not run"):
        net.activations(x, stop_after="net.stem#1")
    with pytest.raises(ls.InvalidInput, match="not one module call"):
        net.activations(x, stop_after="net.*")


WRITES = {
    "a plain attribute": lambda m, x: x * m.plain.add_(1),
    "through .data": lambda m, x: x * m.kept.data.add_(1),
    "a new .data": lambda m, x: setattr(m.kept, "data", m.kept.data + 1) or x * m.kept,
    "running statistics": lambda m, x: nn.functional.batch_norm(x, m.kept, m.plain, training=True) + m.kept,
    "max_norm": lambda m, x: m.table.weight.sum() + m.table(x.argmax(1)),
}


@pytest.mark.parametrize("write", WRITES)
def test_no_kind_of_write_outlasts_its_pass(serve, write):
    model, x = Wired(WRITES[write], table=nn.Embedding(3, 3, max_norm=0.1)), torch.randn(4, 3)
    model.plain = torch.ones(3)
    model.register_buffer("kept", torch.ones(3))
    before, net = copy.deepcopy(model), serve(model)
    for _ in range(2):
        assert_same(net.activations(x, "@output"), {"@output": to_numpy(copy.deepcopy(before)(x))})
    torch.testing.assert_close((model.state_dict(), model.plain), (before.state_dict(), before.plain), rtol=0, atol=0)


def test_inference_mode_and_vmap_inside_a_model(serve):
    ids = torch.tensor([[1, 2]])
    model = Wired(
        torch.inference_mode()(lambda m, ids: m.table(ids) + m.table(torch.arange(2))), table=nn.Embedding(3, 3)
    )
    assert_same(serve(model).activations(ids), hooked(model, ids))
    with pytest.raises(ls.ModelError, match="inference_mode"):
        serve(model).activations(ids, "table@grad", target=ls.channel("table", 0))
    model, x = Wired(lambda m, x: torch.vmap(m.fc)(x), fc=nn.Linear(3, 2)), torch.randn(4, 3)
    assert_same(serve(model).activations(x, "@output"), {"@output": to_numpy(model(x))})
    with pytest.raises(ls.NotFound, match="leave no tensor"):
        serve(small_cnn()).activations(pictures(), "!*")
