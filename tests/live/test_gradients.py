import numpy as np
import pytest
import torch
from torch import nn

import layerscope as ls
from tests.live.loops import gradients, loss_of, network, train
from tests.oracle import assert_same
from tests.toys import chain


@pytest.fixture
def watched(attach):
    """Runs a loop, and returns the steps that a watcher of all gradients got."""

    def watched(model, loop, **options):
        handle, net = attach(model)
        with net.watch(ls.tensors("*@grad"), **options) as steps:
            loop()
            handle.close()
            return list(steps)

    return watched


@pytest.mark.parametrize("fused", [False, True])
def test_gradients_under_a_loss_scaler_are_unscaled_or_marked(watched, fused):
    model, scaler, expected = network(), torch.amp.GradScaler("cpu", init_scale=256), []
    optimiser = torch.optim.Adam(model.parameters(), fused=fused)

    def loop():
        for index in range(5):
            optimiser.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = loss_of(model) * (1e9 if index in (0, 2) else 1)
            scaler.scale(loss).backward()
            expected.append({key: each / np.float32(scaler.get_scale()) for key, each in gradients(model).items()})
            scaler.step(optimiser)
            scaler.update()

    steps = {step.index: step for step in watched(model, loop)}
    # A fused optimiser is stepped even after an overflow, and then does nothing.
    marks = dict.fromkeys(range(5), False) if fused else {0: True, 1: False, 3: False, 4: False}
    assert {index: step.scaled for index, step in steps.items()} == marks
    for index in (1, 3, 4):
        assert_same(steps[index].results, expected[index])


def test_sparse_gradients_equal_dense_ones(watched):
    sparse, dense = (chain(table=nn.Embedding(9, 3, sparse=flag)) for flag in (True, False))
    ids, weights = torch.tensor([1, 4, 4]), torch.arange(9.0).view(3, 3)
    (dense(ids) * weights).sum().backward()

    def loop():
        (sparse(ids) * weights).sum().backward()
        torch.optim.SparseAdam(sparse.parameters()).step()

    (step,) = watched(sparse, loop)
    assert_same(step.results, gradients(dense))


def test_under_accumulation_the_call_before_the_update_has_the_sum(watched):
    model, expected = network(), {}
    optimiser = torch.optim.SGD(model.parameters(), 0.1)

    def loop():
        for index in range(12):
            loss_of(model).backward()
            if index % 3 == 2:
                expected[index] = gradients(model)
                optimiser.step()
                optimiser.zero_grad(set_to_none=False)

    first, *rest = watched(model, loop, every=4)
    assert first.scaled and [(step.index, step.skipped, step.scaled) for step in rest] == [(5, 0, False), (8, 0, False)]
    for step in rest:
        assert_same(step.results, expected[step.index])


def test_a_loop_with_no_optimiser(watched):
    model, expected = network(), []

    def loop():
        for _ in range(3):
            loss_of(model).backward()
            expected.append(gradients(model))
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= parameter.grad.mul_(0.1)
            model.zero_grad()

    for step, want in zip(watched(model, loop), expected, strict=True):
        assert step.scaled
        assert_same(step.results, want)
    assert not any(parameter._post_accumulate_grad_hooks for parameter in model.parameters())


@pytest.mark.parametrize("by_keyword", [False, True])
def test_an_optimiser_that_runs_the_pass_in_a_closure(watched, by_keyword):
    model, expected = network(), []
    optimiser = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=2)

    def closure():
        optimiser.zero_grad()
        (loss := loss_of(model)).backward()
        expected.append(gradients(model))
        return loss

    steps = watched(model, lambda: optimiser.step(closure=closure) if by_keyword else optimiser.step(closure))
    for step, want in zip(steps, expected, strict=True):
        assert not step.scaled
        assert_same(step.results, want)


def test_two_optimisers_and_a_target_pass_before_the_update(watched):
    model, expected = network(), []
    parameters = list(model.parameters())
    optimisers = torch.optim.SGD(parameters[:2], 0.1), torch.optim.Adam(parameters[2:])

    def loop():
        for _ in range(3):
            loss = loss_of(model)
            with torch.no_grad():
                loss_of(model)
            loss.backward()
            expected.append(gradients(model))
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()

    steps = watched(model, loop)
    assert [step.index for step in steps] == [0, 2, 4]
    for step, want in zip(steps, expected, strict=True):
        assert_same(step.results, want)


def test_another_models_optimiser_is_no_step(watched):
    assert watched(network(), lambda: train(network(), 2)) == []
