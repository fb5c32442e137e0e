import sys

import pytest
import torch
import torchvision
from torch import nn

from layerscope_models import loading
from layerscope_models.config import model_config
from layerscope_models.errors import BadInput, Missing
from layerscope_models.reference import REFERENCES
from tests.models.tiny import photo, run

SMALL = "shufflenet_v2_x0_5"
CODE = """
from __future__ import annotations
import dataclasses, pathlib, torch
from torch import nn
from neighbour_of_net import WIDTH

@dataclasses.dataclass
class Settings:
    width: int = WIDTH

class Net(nn.Sequential):
    def __init__(self, classes=2):
        super().__init__(nn.Linear(Settings().width, 4), nn.LayerNorm(4), nn.Linear(4, classes))
        nn.init.trunc_normal_(self[0].weight)
        nn.init.orthogonal_(self[2].weight)

def trained():
    net = Net()
    net.load_state_dict(torch.load(pathlib.Path(__file__).with_name("best.pth")))
    return net

def new_head():
    net = trained()
    net[2] = nn.Linear(4, 7)
    return net

def lazy():
    return nn.LazyLinear(2)

def broken():
    return 1 / 0

ready = Net()
"""


def load(spec, **fields):
    return loading.load(model_config(spec=spec, **{"device": "cpu"} | fields))


def save(module, path):
    torch.save(module.state_dict(), path)
    return path


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "net.py").write_text(CODE)
    (tmp_path / "neighbour_of_net.py").write_text("WIDTH = 3")
    save(nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Linear(4, 2)), tmp_path / "best.pth")
    return tmp_path / "net.py"


def test_only_lenet_comes_trained():
    for name in REFERENCES:
        model = load(name)
        assert model.untrained == (name != "lenet") == (model.weights == "untrained")
        assert not model.module.training
        assert all(each.requires_grad for each in model.module.parameters())
    assert load("lenet", weights="none").untrained


def test_random_weights_are_the_same_each_time_and_leave_the_generator_alone():
    state = torch.get_rng_state()
    first = load("lenet-sigmoid").module
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    assert torch.equal(first[1].weight, load("lenet-sigmoid").module[1].weight)


def test_dtype():
    assert {each.dtype for each in load("lenet", dtype="bfloat16").module.parameters()} == {torch.bfloat16}


@pytest.mark.parametrize(
    ("spec", "fields", "message"),
    [
        ("lenett", {}, "did you mean 'lenet'"),
        ("torchvision:resnet5", {}, "did you mean 'resnet50'"),
        ("torchvison:resnet50", {}, "did you mean 'torchvision'"),
        ("torchvision:resnet50.V9", {}, "IMAGENET1K_V2"),
        ("timm:resnet188", {}, "did you mean 'resnet18'"),
        ("hf:./nowhere", {}, "no folder with a config.json"),
        ("nowhere.py:Net", {}, "no file 'nowhere.py'"),
        ("lenet", {"device": "gpu"}, "'gpu' cannot be used here: this machine has cpu"),
        ("lenet", {"device": "cuda:99"}, "cannot be used here"),
        ("lenet", {"device": "meta"}, "cannot be used here"),
        ("lenet", {"device_map": "auto"}, "device_map goes with an hf"),
        ("lenet", {"weights": "nowhere.pth"}, "no weights file"),
        ("lenet", {"args": {"classes": 3}}, "unexpected keyword argument 'classes'"),
        ("alexnet", {"image": {"size": 64}}, "state image.mean and image.std"),
    ],
)
def test_mistakes_get_one_line(spec, fields, message):
    with pytest.raises(BadInput, match=message) as error:
        load(spec, **fields)
    assert "\n" not in str(error.value)


def test_a_missing_package_gives_the_install_line(monkeypatch):
    monkeypatch.setattr(loading, "find_spec", lambda _: None)
    with pytest.raises(Missing, match=r"pip install 'layerscope\[timm\]'"):
        load("timm:resnet18")


@pytest.fixture
def published(tmp_path, monkeypatch):
    """torchvision's default weights, downloaded from a file that the test may write."""
    weights = torchvision.models.get_model_weights(SMALL).DEFAULT
    monkeypatch.setattr(weights.value, "url", (tmp_path / "published.pth").as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    return weights


def test_torchvision_brings_its_weights_recipe_and_labels(published, tmp_path, capfd):
    theirs = torchvision.models.get_model(SMALL).eval()
    save(theirs, tmp_path / "published.pth")
    model = load(f"torchvision:{SMALL}")
    assert torch.equal(run(model, model.image([photo()])), theirs(published.transforms()(photo())[None]))
    assert (model.labels[281], model.untrained, model.weights) == ("tabby", False, str(published))
    assert capfd.readouterr() == ("", "")


def test_weights_that_cannot_be_fetched(published):
    with pytest.raises(Missing, match=r"--weights FILE.*--weights none"):
        load(f"torchvision:{SMALL}")


@pytest.mark.parametrize("args", [{}, {"num_classes": 3}])
@pytest.mark.parametrize("spec", [f"torchvision:{SMALL}", "timm:test_resnet", "lenet"])
def test_a_fine_tuned_head_loads_and_loses_the_stock_labels(tmp_path, spec, args):
    tuned = load(spec, weights="none", args={"num_classes": 3})
    for each in tuned.module.parameters():
        each.data += 0.01
    model = load(spec, weights=save(tuned.module, tmp_path / "best.pth"), args=args)
    assert (model.labels, model.untrained, model.weights) == (None, False, "best.pth")
    assert torch.equal(run(model, model.image([photo()])), run(tuned, tuned.image([photo()])))


def test_transform_input_can_be_set_and_is_shown(tmp_path):
    theirs = torchvision.models.googlenet(aux_logits=False, init_weights=False)
    file = save(theirs, tmp_path / "best.pth")
    assert load("torchvision:googlenet", weights=file).weights == "best.pth, transform_input=False"
    model = load("torchvision:googlenet", weights=file, args={"transform_input": True})
    assert (model.weights, model.module.transform_input) == ("best.pth, transform_input=True", True)
    official = file.rename(tmp_path / torchvision.models.GoogLeNet_Weights.DEFAULT.url.rpartition("/")[2])
    assert load("torchvision:googlenet", weights=official).module.transform_input


def test_timm_from_a_folder_and_with_a_new_head(tmp_path):
    import timm

    theirs = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(theirs, tmp_path, safe_serialization=True)
    model = load(f"timm:local-dir:{tmp_path}")
    pipeline = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    assert torch.equal(run(model, model.image([photo()])), theirs(pipeline(photo())[None]))
    assert (model.labels[281], model.untrained) == ("tabby, tabby cat", False)
    model = load(f"timm:local-dir:{tmp_path}", args={"num_classes": 4})
    assert (model.untrained, model.labels) == (True, None)
    assert model.weights.endswith("with random fc.weight, fc.bias")
    assert load(f"timm:local-dir:{tmp_path}", args={"num_classes": 0}).predicts == "nothing"


def test_own_code_with_weights_and_arguments(code):
    model = load(f"{code}:Net", weights=code.with_name("best.pth"), input_shape=[3], labels=["no", "yes"])
    assert torch.equal(model.module[0].weight, torch.load(code.with_name("best.pth"))["0.weight"])
    assert (model.untrained, model.image, model.labels) == (False, None, ("no", "yes"))
    wider = load(f"{code}:Net", args={"classes": 5})
    assert run(wider, model.example()).shape == (1, 5)
    assert load("torch.nn:Linear", args={"in_features": 2, "out_features": 3}).module.weight.shape == (3, 2)


@pytest.mark.parametrize(
    ("factory", "weights"),
    [
        ("Net", "untrained"),
        ("ready", "untrained"),
        ("lazy", "untrained"),
        ("trained", "as trained builds them"),
        ("new_head", "partly untrained: as new_head builds them, with random 2.weight, 2.bias"),
    ],
)
def test_own_code_is_untrained_only_where_it_is_random(code, factory, weights):
    model = load(f"{code}:{factory}")
    assert (model.weights, model.untrained) == (weights, "untrained" in weights)


@pytest.mark.parametrize(
    ("factory", "message"),
    [("Nett", "did you mean 'Net'"), ("broken", r"at line \d+: ZeroDivisionError"), ("Settings", "gave a Settings")],
)
def test_own_code_that_fails(code, factory, message):
    with pytest.raises(BadInput, match=message):
        load(f"{code}:{factory}")


def test_a_script_that_exits_when_imported(code):
    code.write_text("raise SystemExit(2)")
    with pytest.raises(BadInput, match="__main__"):
        load(f"{code}:Net")


def test_adopting_changes_nothing():
    module = nn.DataParallel(nn.Sequential(nn.BatchNorm2d(1).double(), nn.Flatten()))
    model = loading.adopt(module, model_config(image={"size": [4, 4], "grey": True}, activation="sigmoid"))
    assert model.module is module
    assert (module.training, module.module[0].weight.dtype, model.untrained) == (True, torch.float64, False)
    assert (model.example().args[0].shape, model.activation) == ((1, 1, 4, 4), "sigmoid")
    assert loading.adopt(module.cpu(), model_config(device="cpu", dtype="float64")).module is module
    for key, value in {"weights": "best.pth", "dtype": "float16"}.items():
        with pytest.raises(BadInput, match=f"served as it is, so {key}"):
            loading.adopt(module, model_config(**{key: value}))


@pytest.mark.gpu
def test_cuda_is_the_default():
    assert next(loading.load(model_config(spec="lenet")).module.parameters()).is_cuda
