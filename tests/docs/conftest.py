"""The files and the server that the pages speak of. Small untrained models stand in for the large ones."""

import shutil
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.data import chelsea

import layerscope as ls
from layerscope._seam import serve as start_server
from layerscope_models.reference import LeNet
from tests.docs.pages import ROOT, blocks

NET = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes=5):
        super().__init__(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
"""


def tiny_language_model(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    letters = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(folder)
    config = GPT2Config(vocab_size=len(letters), n_embd=8, n_layer=6, n_head=2, bos_token_id=0, eos_token_id=0)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return f"hf:{folder}"


def write_vit(folder):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    config = ViTConfig(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8, image_size=32)
    ViTForImageClassification(config).save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def write_digits(folder):
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        for kind, shape in (("images-idx3", (8, 28, 28)), ("labels-idx1", (8,))):
            head = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            (folder / f"{split}-{kind}-ubyte").write_bytes(head + bytes(int(np.prod(shape))))


@pytest.fixture(scope="package")
def files(tmp_path_factory):
    folder, cat = tmp_path_factory.mktemp("docs"), Image.fromarray(chelsea())
    for name in ("cat.jpg", "dog.jpg", "cup.jpg", "digit.png", "photos/1.jpg", "photos/cat/1.jpg", "photos/dog/1.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cat.rotate(len(name) * 20).save(folder / name)
    (folder / "net.py").write_text(NET)
    exec(NET, net := {})
    (folder / "runs/a").mkdir(parents=True)
    for name in ("best.pth", "before.pth", "after.pth", "runs/best.pth"):
        torch.save(net["Net"]().state_dict(), folder / name)
    for name, text in {"labels.txt": "a\nb\nc\nd\ne\n", "classes.txt": "a\nb\nc\nd\ne\n", "token": "secret"}.items():
        (folder / name).write_text(text)
    np.save(folder / "x.npy", np.ones((1, 3, 8, 8), np.float32))
    (config,) = blocks(ROOT / "docs/models.md", "toml")
    config = config.replace('"cuda:1"', '"cpu"').replace('resnet50"', 'resnet18"\nweights = "none"')
    (folder / "models.toml").write_text(config)
    write_vit(folder / "vit")
    write_digits(folder / "path/to/mnist")
    return folder


@pytest.fixture(scope="package")
def server(files, tmp_path_factory):
    from timm.models import VisionTransformer

    runs = tmp_path_factory.mktemp("runs")
    (runs / "a").mkdir()
    torch.save(LeNet().state_dict(), runs / "a/lenet-epoch2.pth")
    resnet = {"spec": "torchvision:resnet18", "weights": "none", "image": {"size": [64, 64], "mean": 0.5, "std": 0.5}}
    vit = {"module": VisionTransformer(224, 16, embed_dim=12, depth=12, num_heads=12), "image": {"size": [224, 224]}}
    models = {"r50": resnet, "resnet18-half": resnet | {"dtype": "bfloat16"}, "lenet": "lenet", "vit": vit}
    models["gpt"] = tiny_language_model(tmp_path_factory.mktemp("gpt"))
    running = start_server(models, listen="127.0.0.1:0", checkpoints=[runs])
    yield running
    running.stop()


@pytest.fixture
def desk(files, tmp_path, monkeypatch):
    """Works in a copy of the files, so that no page rests on what another has written."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "desk"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("PIL.ImageShow.show", lambda *_: True)


@pytest.fixture
def train_attached():
    """As `ls.attach`, on a free port and with a script that trains the model for a second."""
    attach = ls.attach

    def train(model, handle):
        optimiser = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(120):
            optimiser.zero_grad()
            model(torch.randn(2, 3, 8, 8)).square().mean().backward()
            optimiser.step()
            time.sleep(0.008)
        handle.close()

    with ExitStack() as stack:

        def start(model, **options):
            handle = stack.enter_context(attach(model, **options | {"listen": "127.0.0.1:0"}))
            (trainer := threading.Thread(target=train, args=(model, handle))).start()
            stack.callback(trainer.join)
            return handle

        yield start
