import pytest
import torch

from layerscope_models.config import model_config, read_config
from layerscope_models.errors import BadInput, Missing
from layerscope_models.labels import read_labels
from layerscope_models.specs import parse_spec

CONFIG = """
[models."моя сеть"]
spec = "net.py:Net"
weights = "runs/best.pth"
labels = "classes.txt"
args = { width = 8 }
image = { size = 256, crop = 224, mean = 0.5, std = [0.2, 0.3, 0.4] }

[models.local]
spec = "hf:bert"
weights = "none"
labels = ["猫", "犬"]

[models.hub]
spec = "hf:google/vit-base-patch16-224"
"""


@pytest.mark.parametrize(
    ("text", "name", "spec"),
    [
        ("lenet", "lenet", "lenet"),
        ("r50=torchvision:resnet50", "r50", "torchvision:resnet50"),
        ("mine=net.py:Net", "mine", "net.py:Net"),
        ("digits=lenet", "digits", "lenet"),
        ("hf:google/vit", "google/vit", None),
        ("hf:runs/lr=0.1", "runs/lr=0.1", None),
        ("runs/lr=0.1/net.py:Net", "Net", None),
        (r"C:\code\net.py:Net", "Net", None),
        ("timm:hf-hub:timm/resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k", None),
    ],
)
def test_specs(text, name, spec):
    assert parse_spec(text) == (name, spec or text)


@pytest.mark.parametrize("text", ["", "=lenet", "a=", "timm:", "a=net.py:"])
def test_specs_that_name_nothing(text):
    with pytest.raises(BadInput, match="names no model"):
        parse_spec(text)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_config_as_people_save_it(tmp_path, encoding, newline):
    (tmp_path / "bert").mkdir()
    (tmp_path / "models.toml").write_text(CONFIG, encoding, newline=newline)
    mine, local, hub = (configs := read_config(tmp_path / "models.toml")).values()
    assert list(configs) == ["моя сеть", "local", "hub"]
    assert (mine.spec, mine.args) == (f"{tmp_path}/net.py:Net", {"width": 8})
    assert (mine.weights_file, mine.labels) == (tmp_path / "runs/best.pth", tmp_path / "classes.txt")
    assert (mine.image.crop, mine.image.mean) == ((224, 224), (0.5,))
    assert (local.spec, local.weights, local.labels) == (f"hf:{tmp_path}/bert", "none", ("猫", "犬"))
    assert hub.spec == "hf:google/vit-base-patch16-224"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[models.a]\nspec = "lenet"\nwieghts = "x"', r"model 'a': unknown key 'wieghts' \(did you mean 'weights'"),
        ('[models.a]\nspec = "lenet"\nimage.gray = true', r"image: unknown key 'gray' \(did you mean 'grey'"),
        ('[models.a]\nspec = "lenet"\nmean = 0.5', "did you mean 'image.mean'"),
        ('[model.a]\nspec = "lenet"', "unknown key 'model' .did you mean 'models'"),
        ('[[models]]\nspec = "lenet"', r"\[models.NAME\]"),
        ('[models]\na = "lenet"', "should be a table"),
        ('[models.a]\ndevice = "cpu"', "has no spec"),
        ('[models.a]\nspec = "lenet"\ndtype = "fp16"', "dtype: should be .*'float16'.*not 'fp16'"),
        ('[models.a]\nspec = "lenet"\nimage.std = 0', "image.std: should be greater than 0"),
        ('[models.a]\nspec = "lenet"\nimage.mean = [1, 2]', "one number, or three"),
        ("[models.a]\nspec = lenet", "not valid TOML.*line 2"),
        ("", "lists no models"),
    ],
)
def test_a_wrong_config_gets_one_line(tmp_path, text, message):
    (tmp_path / "models.toml").write_text(text)
    with pytest.raises(BadInput, match=message) as error:
        read_config(tmp_path / "models.toml")
    assert "\n" not in str(error.value)


def test_files_that_cannot_be_read(tmp_path):
    with pytest.raises(Missing, match="No such file"):
        read_config(tmp_path / "models.toml")
    for encoding in ("utf-16", "utf-16-le"):
        (tmp_path / "labels.txt").write_text("cat\ndog", encoding)
        with pytest.raises(BadInput, match="save it as UTF-8"):
            read_labels(tmp_path / "labels.txt")


def test_keywords_take_python_objects(tmp_path):
    config = model_config(spec="lenet", weights=tmp_path, device=torch.device("cpu"), dtype=torch.half, labels=[0, 1])
    assert (config.weights_file, config.device, config.dtype, config.labels) == (tmp_path, "cpu", "float16", ("0", "1"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "\ufefftabby, cat\r\n\r\n 犬 \r\n\r\n"),
        ("a.txt", "tabby, cat\r犬"),
        ("a.json", '\ufeff["tabby, cat", "犬"]'),
        ("a.JSON", '{"1": "犬", "0": "tabby, cat"}'),
        ("a.json", '{"犬": 1, "tabby, cat": 0}'),
        ("a.json", '{"0": ["n1", "tabby, cat"], "1": ["n2", "犬"]}'),
    ],
)
def test_label_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name) == ("tabby, cat", "犬")


@pytest.mark.parametrize(
    ("text", "message"), [('{"0": "a", "2": "b"}', "class 1 has no label"), ("[", "line 1"), ("[]", "empty")]
)
def test_wrong_label_files(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_labels(tmp_path / "a.json")
