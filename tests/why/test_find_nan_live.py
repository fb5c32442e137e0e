import copy
import math
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.checkpoint import checkpoint

import layerscope as ls


class Middle(nn.Module):
    def __init__(self):
        super().__init__()
        self.function = torch.tanh

    def forward(self, x):
        return self.function(x)


@pytest.fixture(autouse=True)
def _nothing_compiled(monkeypatch):
    monkeypatch.setitem(counters, "stats", Counter())


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), Middle(), nn.Linear(8, 2))


def follow(model, script, probe=None, **options):
    """What find_nan says of `script`, which starts once it is being followed."""
    with ls.attach(model, listen="127.0.0.1:0") as handle, ls.connect(handle.address) as scope:
        net = scope.model("model")
        steps = net.watch(probe) if probe else None
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(net.find_nan, timeout=60, **options)
            follower = vars(model)["_compiled_call_impl"].listeners[0].__self__
            while len(follower.watchers) < 1 + bool(probe) and not answer.done():
                time.sleep(0.01)
            try:
                script()
            finally:
                if steps:
                    with steps:
                        next(steps)
                handle.close()
            return answer.result()


def train(model, *, at_step_3=lambda: None, steps=6, loss=lambda y: y.square().mean(), scaler=None, optimiser=None):
    optimiser = optimiser or torch.optim.SGD(model.parameters(), 0.1)
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    torch.manual_seed(1)
    for step in range(steps):
        if step == 3:
            at_step_3()
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.float16, enabled=scaler.is_enabled()):
            value = loss(model(torch.randn(5, 4)).float())
        scaler.scale(value).backward()
        scaler.step(optimiser)
        scaler.update()


def root_of_zero(x):
    return (x - x.detach()).sqrt()


@pytest.mark.parametrize(
    ("function", "cause", "name"), [(torch.log, "operation", "2:log"), (root_of_zero, "gradient", "2:sqrt")]
)
@pytest.mark.parametrize("probe", [None, ls.stats()])
def test_names_the_step_and_the_operation(model, function, cause, name, probe):
    report = follow(model, lambda: train(model, at_step_3=lambda: setattr(model[2], "function", function)), probe)
    assert (report.step, report.cause, report.name, report.module) == (3, cause, name, "2")


def test_names_the_module_where_operations_cannot_be_followed(model):
    counters["stats"]["unique_graphs"] = 1
    report = follow(model, lambda: train(model, at_step_3=lambda: setattr(model[2], "function", torch.log)))
    assert (report.step, report.name) == (3, "2")


def test_a_broken_loss(model):
    factors = iter([1, 1, math.nan])
    report = follow(model, lambda: train(model, steps=3, loss=lambda y: y.sum() * next(factors)))
    assert (report.step, report.cause) == (2, "loss")


@pytest.mark.parametrize("steps", [4, 6])
def test_a_broken_update(model, steps):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)

    def spoil():
        optimiser.param_groups[0]["lr"] = math.inf

    report = follow(model, lambda: train(model, at_step_3=spoil, steps=steps, optimiser=optimiser))
    assert (report.step, report.cause, report.name) == (3, "update", "0.weight")


def test_a_loop_that_updates_by_hand(model):
    def script():
        for step in range(4):
            model[2].function = root_of_zero if step == 2 else torch.tanh
            model(torch.randn(5, 4)).sum().backward()
            for parameter in model.parameters():
                parameter.data -= parameter.grad
                parameter.grad = None

    report = follow(model, script)
    assert (report.step, report.cause, report.name) == (2, "gradient", "2:sqrt")


@pytest.mark.parametrize("fused", [False, True])
def test_a_scalers_overflows_are_no_fault_until_they_never_end(model, fused):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
    optimiser = torch.optim.SGD(model.parameters(), 0.1, fused=fused)
    report = follow(model, lambda: train(model, steps=14, scaler=scaler, optimiser=optimiser))
    assert scaler.get_scale() < 2**24
    assert report.verdict == "no NaN or Inf in 14 steps"
    model[2].function = root_of_zero
    assert follow(model, lambda: train(model, steps=36, scaler=scaler, optimiser=optimiser)).name == "2:sqrt"


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.where(x > 0, x.detach().log(), x),
        lambda x: x.relu().sqrt(),
        lambda x: x.masked_fill(x < x.mean(-1, keepdim=True), -math.inf).softmax(-1),
        lambda x: checkpoint(lambda y: y.sin().cos(), x, use_reentrant=False),
    ],
)
def test_sound_training_is_left_as_it_was(model, function):
    model[2].function = function
    plain = copy.deepcopy(model)
    train(plain)
    state = torch.get_rng_state()
    report = follow(model, lambda: train(model))
    assert (bool(report), report.steps) == (False, 6)
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, plain.parameters(), model.parameters()))


def test_gives_up_after_some_steps_and_takes_no_input(model):
    assert follow(model, lambda: train(model), steps=2).steps == 2
    with pytest.raises(ls.InvalidInput, match="attached"):
        follow(model, lambda: None, x=torch.ones(1, 4))


def test_a_compiled_model_is_one_layer(model):
    compiled = torch.compile(model, backend="eager")
    report = follow(compiled, lambda: train(compiled, at_step_3=lambda: setattr(model[2], "function", torch.log)))
    assert (report.step, report.cause, report.module) == (3, "operation", "")


@pytest.mark.gpu
def test_a_backward_pass_on_the_gpus_own_thread(model):
    model.cuda().register_forward_pre_hook(lambda _, args: args[0].cuda())
    report = follow(model, lambda: train(model, at_step_3=lambda: setattr(model[2], "function", root_of_zero)))
    assert (report.step, report.cause, report.name) == (3, "gradient", "2:sqrt")
