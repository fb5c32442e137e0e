"""The files and the server that the pages speak of. Small untrained models stand in for the large ones."""

import shutil
import threading
import time
from contextlib import ExitStack

import pytest
import torch

import layerscope as ls
from layerscope._seam import serve as start_server
from layerscope_models.reference import LeNet
from tests.docs.files import write_files
from tests.docs.pages import ROOT, blocks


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


@pytest.fixture(scope="package")
def files(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("docs"))
    (config,) = blocks(ROOT / "docs/models.md", "toml")
    config = config.replace('"cuda:1"', '"cpu"').replace('resnet50"', 'resnet18"\nweights = "none"')
    (folder / "models.toml").write_text(config)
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
