"""Watched training ends with the same weights, buffers and random state as unwatched."""

import copy
import io
import pickletools
import zipfile
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import layerscope as ls
from tests.live.loops import gradients, loss_of, network, outcome, train
from tests.oracle import assert_same
from tests.toys import Wired

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning:torch", "ignore:.*torch.jit", "ignore:The .grad attribute"
)

EVERYTHING = ls.stats(["*", "*.weight", "*@grad"]), ls.grids("*conv", size=4), ls.tensors("*fc", pool="mean")
SELECTIVE = partial(
    create_selective_checkpoint_contexts, [torch.ops.aten.convolution.default, torch.ops.aten.cat.default]
)


def checkpointed(**options):
    def forward(self, x):
        return self.tail(checkpoint(self.body, self.conv(x), **options))

    plain = network()
    return Wired(forward, conv=plain.conv, body=plain[1:3], tail=plain[3:])


def autocast(model, x):
    with torch.autocast("cpu", torch.bfloat16):
        return model(x)


CASES = {
    "plain": (network, lambda model, x: model(x)),
    "autocast": (network, autocast),
    "reentrant": (partial(checkpointed, use_reentrant=True), lambda model, x: model(x)),
    "non-reentrant": (partial(checkpointed, use_reentrant=False), lambda model, x: model(x)),
    "selective": (partial(checkpointed, use_reentrant=False, context_fn=SELECTIVE), lambda model, x: model(x)),
    "whole, reentrant": (network, lambda model, x: checkpoint(model, x.requires_grad_(), use_reentrant=True)),
    "whole, non-reentrant": (network, lambda model, x: checkpoint(model, x, use_reentrant=False)),
}


@pytest.mark.parametrize("case", CASES)
def test_watching_changes_nothing(attach, case):
    build, call = CASES[case]
    plain = build()
    wanted = train(plain, 3, partial(call, plain))
    expected, model = outcome(plain), build()
    handle, net = attach(model)
    with net.watch(*EVERYTHING, ls.tensors("*@grad")) as watch:
        train(model, 3, partial(call, model))
        handle.close()
        steps = list(watch)
    assert_same(outcome(model), expected)
    assert [step.index for step in steps] == [0, 1, 2]
    for step, want in zip(steps, wanted, strict=True):
        assert_same(step.by_probe[3], want)
        assert "conv" in step.results and not any(name.endswith("bn#1") for name in step.results)


def test_fused_paths_stay_on(attach):
    model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 5, 8)
    with torch.no_grad():
        expected = model(x)
        with attach(model)[1].watch(ls.tensors()) as steps:
            assert torch.equal(model(x), expected)
            assert list(next(steps).results) == ["@output"]


def own_forward():
    plain = network()
    return Wired(lambda self, x: self.rest(self.conv(x)), conv=plain.conv, rest=plain[1:])


def in_place(model, **options):
    model.compile(**options)
    return model


def around(model, **options):
    return torch.compile(lambda x: model(x) * 1, **options)


@pytest.mark.parametrize(
    ("build", "compile", "before"),
    [
        (network, torch.compile, True),
        (network, torch.compile, False),
        (own_forward, torch.compile, True),
        (own_forward, in_place, True),
        (own_forward, in_place, False),
        (own_forward, around, True),
    ],
)
def test_a_watcher_joins_a_compiled_model(attach, build, compile, before):
    def run(watched):
        torch.compiler.reset()
        model, graphs = build(), []
        attached = attach(model) if watched and before else None
        compiled = compile(model, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
        attached = attach(compiled) if watched and not before else attached
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        train(model, 1, compiled, optimiser)
        if watched:
            steps, refusal = attached[1].watch(ls.tensors("*@grad"), ls.stats("conv.weight")), None
            try:
                activations = attached[1].watch(ls.stats("conv"))
            except ls.InvalidInput as error:
                refusal = error
        wanted = train(model, 2, compiled, optimiser)
        if watched:
            attached[0].close()
            for index, (step, want) in enumerate(zip(steps, wanted, strict=True), 1):
                assert step.index == index and "conv.weight" in step.results
                assert_same(step.by_probe[0], want)
            with pytest.raises(ls.InvalidInput, match=r"torch\.compile"):
                raise refusal or next(activations)
        return outcome(model), graphs

    (expected, plain_graphs), (got, graphs) = run(False), run(True)
    assert_same(got, expected)
    assert graphs == plain_graphs and len(graphs) == 1


def test_a_compiled_training_step_gets_the_same_graphs(attach):
    def run(model):
        torch.compiler.reset()
        graphs, optimiser = [], torch.optim.SGD(model.parameters(), 0.1)

        @torch.compile(backend=lambda graph, _: graphs.append(graph.code) or graph)
        def step():
            loss_of(model).backward()
            optimiser.step()

        step()
        return outcome(model), graphs

    (expected, plain_graphs), model = run(network()), network()
    with attach(model)[1].watch(ls.tensors("*@grad")) as steps:
        got, graphs = run(model)
        assert_same(next(steps).results, gradients(model))
    assert_same(got, expected)
    assert graphs == plain_graphs


def test_layers_outside_a_compiled_part_are_watched(attach):
    def build():
        torch.compiler.reset()
        model = network()
        model.block = torch.compile(model.block, backend="aot_eager", fullgraph=True)
        return model

    train(plain := build(), 2)
    expected, model = outcome(plain), build()
    _, net = attach(model)
    with pytest.raises(ls.InvalidInput, match=r"torch\.compile"):
        net.watch(ls.stats("block.bn"))
    with net.watch(ls.stats(), ls.stats("block.bn.weight@grad")) as steps:
        train(model, 2)
        assert list(next(steps).results) == ["conv", "block", "drop", "flat", "fc", "block.bn.weight@grad"]
    assert_same(outcome(model), expected)


class Saving(nn.Module):
    """Copies and saves itself in the middle of its pass. An LSTM has a `__getstate__` of its own."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(2, 2)

    def forward(self, x, file=None):
        if file:
            torch.save(self, file)
            return copy.deepcopy(self)
        return self.lstm(x)


def test_copies_and_files_hold_nothing_of_ours(attach):
    model, file, x = Saving(), io.BytesIO(), torch.ones(3, 1, 2)
    before = [set(vars(each)) for each in model.modules()]
    handle, net = attach(model)
    with net.watch(ls.stats("@input")) as steps:
        twin = model(x, file)
        twin(x)
        replica = model._replicate_for_data_parallel()
        replica._modules["lstm"] = nn.Identity()
        assert replica(x) is x
        handle.close()
        assert [step.index for step in steps] == [0]
    with zipfile.ZipFile(file) as archive:
        pickled = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    assert not any("layerscope" in str(argument) for _, argument, _ in pickletools.genops(pickled))
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False)(x)[0], model(x)[0])
    assert not any(each._compiled_call_impl for each in twin.modules())
    assert [set(vars(each)) for each in model.modules()] == before


@pytest.mark.parametrize(
    "export", [lambda m, x: torch.jit.script(m), torch.jit.trace, lambda m, x: torch.export.export(m, (x,)).module()]
)
def test_a_watched_model_can_be_exported(attach, export):
    model, x = network().eval(), torch.randn(2, 3, 8, 8)
    with attach(model)[1].watch(ls.stats()):
        assert torch.equal(export(model, x)(x), model(x))
