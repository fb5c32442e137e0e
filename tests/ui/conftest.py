import os
from contextlib import ExitStack

import pytest
import torch
from torch import nn

import layerscope as ls
from layerscope.ui import create_app
from tests.models import tiny
from tests.ui import browsing
from tests.ui.subjects import LABELS, small


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("viewer")


@pytest.fixture(scope="module")
def scope(folder):
    import transformers

    earlier = small().state_dict()
    earlier["conv.weight"] /= 2
    (folder / "checkpoints").mkdir()
    torch.save(earlier, folder / "checkpoints" / "earlier.pt")
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    vit = tiny.saved(folder / "vit", "ViTForImageClassification", processor, image_size=32, patch_size=8, **tiny.BERT)
    image = {"size": [12, 16]}
    models = {
        "small": {"module": small(), "image": image, "labels": LABELS},
        "deep": {"module": nn.Sequential(*(nn.ReLU() for _ in range(1400))), "image": image},
        "gpt2": tiny.gpt2(folder / "gpt2")[0],
        "vit": vit[0],
    }
    with ls.embedded(models, checkpoints=[folder / "checkpoints"], device="cpu") as scope:
        yield scope


@pytest.fixture(scope="module")
def browser():
    if not browsing.CHROMIUM:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium on PATH")
    with browsing.chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a viewer by its link. A console error fails the test, unless the test takes it out of `page.errors`."""
    errors = []
    with ExitStack() as stack:

        def visit(scope, state="", mount=lambda app: app, prefix="", **options):
            app = create_app(scope, **options)
            address = stack.enter_context(browsing.hosted(mount(app)))
            page = stack.enter_context(browser.new_context(viewport={"width": 1280, "height": 800})).new_page()
            page.errors = errors
            page.on("console", lambda message: message.type == "error" and errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(error.stack))
            page.set_default_timeout(20_000)
            page.goto(f"{address}{prefix}?token={app.token}#{state}")
            return page

        yield visit
        assert not errors
