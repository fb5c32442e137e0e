"""Runs the Python of the README and the docs, page by page, and follows their links."""

import asyncio
import re
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.data import chelsea
from starlette.applications import Starlette
from torch import nn

import layerscope as ls
from layerscope._seam import serve as start_server
from tests.toys import chain

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ADDRESS = re.compile(r"[\w.-]+:50051")
# These need an environment of their own, and tests/systems runs them there.
ELSEWHERE = re.compile(r"^(import|from) (tritonclient|ray)\b", re.M)


def snippets(page):
    return [
        code
        for code in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)
        if not ELSEWHERE.search(code)
    ]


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


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A folder and a server that have what the pages speak of. Small untrained models stand in for the large ones."""
    from timm.models import VisionTransformer

    folder, cat = tmp_path_factory.mktemp("docs"), Image.fromarray(chelsea())
    for name in ("cat.jpg", "dog.jpg", "cup.jpg", "digit.png", "photos/cat/1.jpg", "photos/dog/1.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cat.rotate(len(name) * 20).save(folder / name)
    resnet = {"spec": "torchvision:resnet18", "weights": "none", "image": {"size": [64, 64], "mean": 0.5, "std": 0.5}}
    vit = {"module": VisionTransformer(224, 16, embed_dim=12, depth=12, num_heads=12), "image": {"size": [224, 224]}}
    models = {"r50": resnet, "resnet18-half": resnet | {"dtype": "bfloat16"}, "lenet": "lenet", "vit": vit}
    server = start_server(models | {"gpt": tiny_language_model(folder / "gpt")}, listen="127.0.0.1:0")
    with ls.connect(server.address) as scope:
        scope.model("r50").evaluate(
            folder / "photos", ls.tensors("layer4", pool="mean"), ls.stats(), ls.top("layer4"), out=folder / "runs/a"
        )
        yield folder, scope
    server.stop()


def train_briefly(model, handle):
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(100):
        optimiser.zero_grad()
        model(torch.randn(2, 3, 8, 8)).square().mean().backward()
        optimiser.step()
        threading.Event().wait(0.01)
    handle.close()


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda page: page.name)
def test_the_snippets_run(page, world, monkeypatch):
    folder, scope = world
    monkeypatch.chdir(folder)
    monkeypatch.setenv("LAYERSCOPE_SERVER", address := scope.address)
    monkeypatch.setattr("PIL.ImageShow.show", lambda *_: True)
    model, x = chain(conv1=nn.Conv2d(3, 4, 3)), torch.randn(2, 3, 64, 64)
    names = {"ls": ls, "np": np, "scope": scope, "model": model, "x": x, "loader": [x], "array": x[0]}
    names |= {"cat": "cat.jpg", "dog": "dog.jpg", "net": model if page.name == "models.md" else scope.model("r50")}
    names |= {"vit": scope.model("vit"), "gpt": scope.model("gpt"), "app": Starlette()}
    with ExitStack() as stack:
        real_attach, real_embedded = ls.attach, ls.embedded

        def attach(model, **options):
            nonlocal address
            handle = stack.enter_context(real_attach(model, **options | {"listen": "127.0.0.1:0"}))
            address = handle.address
            (trainer := threading.Thread(target=train_briefly, args=(model, handle))).start()
            stack.callback(trainer.join)

        monkeypatch.setattr(ls, "attach", attach)
        monkeypatch.setattr(
            ls, "embedded", lambda *args, **options: stack.enter_context(real_embedded(*args, **options))
        )
        for code in snippets(page):
            exec(compile(ADDRESS.sub(address, code), page.name, "exec"), names)
        if page.name == "python.md":
            assert asyncio.run(names["features"]("digit.png"))["classifier.3"].shape == (1, 84)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.S | re.M)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
