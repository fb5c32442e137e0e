import gc
import threading
import time
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from layerscope_server.live import stream
from layerscope_server.probes.stats import StatsProbe
from tests.live.loops import loss_of, network, train
from tests.oracle import assert_same, assert_stats, hooked, to_numpy
from tests.toys import Wired, chain


def test_activations_and_parameters_equal_plain_hooks(attach):
    model, twin, x = network(), network(), torch.randn(2, 3, 8, 8)
    handle, net = attach(model)
    with net.watch(ls.tensors(), ls.tensors("*.weight")) as steps:
        torch.manual_seed(2)
        model(x)
        model.eval()(x)
        handle.close()
        first, second = steps
    torch.manual_seed(2)
    assert_same(first.by_probe[0], hooked(twin, x))
    assert_same(second.by_probe[0], hooked(twin.eval(), x))
    assert_same(first.by_probe[1], {key: to_numpy(each) for key, each in twin.named_parameters() if "weight" in key})
    assert [(step.index, step.training, step.skipped) for step in (first, second)] == [(0, True, 0), (1, False, 0)]
    assert first.results.layouts["conv"] == "NCHW"


def test_watchers_come_and_go_with_their_own_layers(attach):
    model = network()
    handle, net = attach(model)
    train(model, 3)
    with net.watch(ls.stats("conv"), ls.tensors("conv"), ls.grids("conv"), every=2) as long:
        with net.watch(ls.stats("fc")) as short:
            train(model, 1)
            assert list(next(short).results) == ["fc"]
        train(model, 3)
        handle.close()
        steps = list(long)
    assert [step.index for step in steps] == [4, 6]
    stats, tensors, grids = steps[0].by_probe
    assert steps[0].results["conv"] is stats["conv"] and grids["conv"].image.width > 100
    assert_stats(stats["conv"], tensors["conv"])


@pytest.mark.parametrize(
    ("layers", "names"),
    [
        ("conv.*", "conv.weight conv.bias"),
        ("block.*", "block.conv block.bn block.relu block.relu#1"),
        (["*.weight@grad", "!block"], "conv.weight@grad fc.weight@grad"),
        (["fc.*@grad", "!*.bias@grad", "fc.bias", "@input"], "fc.bias @input fc.weight@grad"),
        ("block.bn.running_mean", "block.bn.running_mean"),
        (["!block.*", "!drop"], "conv flat fc"),
    ],
)
def test_selectors(attach, layers, names):
    model = network()
    with attach(model)[1].watch(ls.stats(layers)) as steps:
        train(model, 1)
        assert list(next(steps).results) == names.split()


@pytest.mark.parametrize(
    ("probe", "options", "message"),
    [
        (ls.stats("conv.wieght"), {}, r"nearest: conv\.weight"),
        (ls.stats("nothing*@grad"), {}, "no parameter matches"),
        (ls.stats("type=LSTM"), {}, "type="),
        (ls.stats("conv@grad"), {}, r"conv1\.weight@grad"),
        (ls.stats(["conv.bias", "!conv"]), {}, "leave nothing"),
        (ls.prediction(), {}, "tensors, stats or grids"),
        (ls.stats(), {"every": 0}, "every=0"),
        (ls.stats(), {"every": 1.5}, "whole number"),
        ("conv", {}, "probes"),
    ],
)
def test_a_bad_request_is_refused_before_any_step(attach, probe, options, message):
    with pytest.raises(ls.Error, match=message):
        attach(network())[1].watch(probe, **options)


def test_attached_models_run_no_passes_and_served_ones_are_not_watched(attach, serve):
    with pytest.raises(ls.InvalidInput, match="runs no passes"):
        attach(network())[1].activations(np.zeros((1, 3, 8, 8), "float32"))
    with pytest.raises(ls.InvalidInput, match=r"ls\.attach"):
        serve(network()).watch(ls.stats())


def test_a_layer_that_never_runs_is_an_error(attach):
    model = Wired(lambda self, x: self.used(x), used=network(), spare=nn.Linear(1, 1))
    _, net = attach(model)
    with net.watch(ls.stats("spare")) as layer, net.watch(ls.stats("spare.*@grad")) as gradient:
        optimiser = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            loss_of(model).backward()
            optimiser.step()
        with pytest.raises(ls.NotFound, match="did not run"):
            next(layer)
        with pytest.raises(ls.NotFound, match="no gradient"):
            next(gradient)


def test_a_loop_that_calls_forward_gives_gradients_and_says_why_no_activations(attach):
    model = network()
    handle, net = attach(model)
    with net.watch(ls.tensors("*@grad")) as gradients, net.watch(ls.stats("conv")) as activations:
        expected = train(model, 2, model.forward)
        with pytest.raises(ls.InvalidInput, match=r"model\.forward\(x\)"):
            next(activations)
        handle.close()
        for step, want in zip(gradients, expected, strict=True):
            assert_same(step.results, want)


def test_forward_with_no_optimiser_is_explained(attach, monkeypatch):
    monkeypatch.setattr(stream, "_STRAY_SECONDS", 0)
    model = network()
    with attach(model)[1].watch(ls.stats()) as steps:
        loss_of(model.forward)
        with pytest.raises(ls.InvalidInput, match=r"model\.forward\(x\)"):
            next(steps)


def test_silence_is_explained(attach, monkeypatch, caplog):
    monkeypatch.setattr(stream, "_SILENCE_SECONDS", 0)
    with pytest.raises(ls.Timeout):
        next(attach(network())[1].watch(ls.stats(), timeout=1))
    assert "the script is idle" in caplog.text


def test_a_slow_watcher_skips_whole_steps_and_is_told_how_many(attach):
    model, x = chain(a=nn.Identity(), b=nn.ReLU()), torch.ones(1, 1 << 18)
    handle, net = attach(model, limits=ls.Limits(queue_bytes=5 << 20))
    with net.watch(ls.tensors()) as steps:
        for index in range(200):
            model(x * index)
        closing = threading.Thread(target=handle.close)
        closing.start()
        expected = count = 0
        for step in steps:
            assert step.index == expected + step.skipped
            assert list(step.results) == ["a", "b"] and all((v == step.index).all() for v in step.results.values())
            expected, count = step.index + 1, count + 1
        closing.join()
    assert steps.skipped > 0 and count + steps.skipped == 200


def test_a_step_too_large_for_the_queue_names_samples(attach):
    model = chain(a=nn.ReLU())
    _, net = attach(model, limits=ls.Limits(queue_bytes=1 << 16))
    with net.watch(ls.tensors()) as whole, net.watch(ls.tensors(samples=[0])) as first:
        model(torch.ones(64, 1024))
        assert next(first).results["a"].shape == (1, 1024)
        with pytest.raises(ls.LimitExceeded, match="samples="):
            next(whole)


def test_a_failing_probe_ends_its_watcher_alone(attach, monkeypatch):
    monkeypatch.setattr(StatsProbe, "take", lambda *_: 1 / 0)
    model = network()
    _, net = attach(model)
    failing = [net.watch(ls.stats(layers)) for layers in ("conv", "conv.bias", "conv.bias@grad")]
    with net.watch(ls.tensors("fc")) as sound:
        train(model, 2)
        assert [next(sound).index, next(sound).index] == [0, 1]
    for steps in failing:
        with pytest.raises(ls.Error, match="ZeroDivisionError"):
            next(steps)


def test_a_call_that_raises_is_skipped(attach):
    model = network()
    with attach(model)[1].watch(ls.stats("conv")) as steps:
        with pytest.raises(RuntimeError, match="shapes"):
            model(torch.randn(1, 3, 9, 9))
        train(model, 1)
        step = next(steps)
    assert (step.index, step.skipped) == (1, 1)


def test_no_graph_is_kept(attach):
    model = network()
    with attach(model)[1].watch(ls.grids(), ls.stats(["*", "*@grad"])):
        gc.disable()
        try:
            x = torch.randn(2, 3, 8, 8, requires_grad=True) * 2
            references = [weakref.ref(x), weakref.ref(model(x))]
            del x
            assert [each() for each in references] == [None, None]
        finally:
            gc.enable()


def test_lazy_modules_and_several_models(attach):
    lazy, other = chain(flat=nn.Flatten(), fc=nn.LazyLinear(5)), network()
    with attach(lazy)[1].watch(ls.tensors(["fc", "fc.weight@grad"])) as one, attach(other)[1].watch(ls.stats()) as two:
        train(other, 1)
        expected = train(lazy, 1)
        assert np.array_equal(next(one).results["fc.weight@grad"], expected[0]["fc.weight@grad"])
        assert next(two).index == 0


def test_a_replaced_layer_ends_the_watch_and_the_next_one_sees_it(attach):
    model = network()
    _, net = attach(model)
    with net.watch(ls.tensors("fc.bias")) as old:
        model.fc = nn.Linear(144, 7)
        with net.watch(ls.tensors(["fc", "fc.bias"])) as new:
            train(model, 1)
            assert [each.shape for each in next(new).results.values()] == [(7,), (4, 7)]
        with pytest.raises(ls.Unavailable, match="changed the model's layers"):
            next(old)


class Slow(torch.optim.Optimizer):
    """Adds one to each parameter, with a pause between them."""

    def __init__(self, parameters, pause):
        super().__init__(parameters, {})
        self.pause = pause

    @torch.no_grad()
    def step(self):
        for index, parameter in enumerate(self.param_groups[0]["params"]):
            time.sleep(self.pause * index)
            parameter += 1


@pytest.mark.parametrize("pause", [0.005, 0.8])
def test_parameters_are_never_torn_and_answer_when_idle(attach, pause):
    model = nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.zeros(1, 1), "bias": torch.zeros(1)})
    _, net = attach(model)
    optimiser, count = Slow(model.parameters(), pause), 1 if pause > 0.1 else 40

    def loop():
        for _ in range(count):
            model(torch.ones(1))
            optimiser.step()

    (thread := threading.Thread(target=loop)).start()
    time.sleep(0.02)
    while thread.is_alive():
        weight, bias = net.parameters(ls.tensors()).values()
        assert weight.item() == bias.item()
    assert net.parameters()["bias"].mean == count
