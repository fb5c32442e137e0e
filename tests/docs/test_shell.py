"""Runs the commands of each page, from top to bottom, in this process."""

import re
import shlex

import pytest
from torch import nn

from layerscope.cli import run
from layerscope_server.entry import Server
from tests.docs.pages import ADDRESS, PAGES, blocks, title
from tests.toys import chain

# These download. tests/packaging installs the package and runs the demo, and tests/access reads the compose file.
NEEDS_A_NETWORK = re.compile(r"^(make|pip) |docker compose")
HUB = re.compile(r"\b(timm|torchvision):[\w.]+")
SPEC = re.compile(r"\b(timm|torchvision|hf|\w+\.py):")


def commands(page):
    # A block with no language is a drawing, unless it has a command.
    drawn = [code for code in blocks(page, "") if not re.search("^layerscope ", code, re.M)]
    text = "".join(code for code in blocks(page, "sh", "") if code not in drawn).replace("\\\n", "")
    return [line for line in text.splitlines() if line.strip() and not NEEDS_A_NETWORK.search(line)]


def offline(line, address):
    """The words of a command, with stand-ins for what it would download and with free ports on loopback."""
    untrained = ["--weights", "none"] if HUB.search(line) else []
    line = re.sub(r"\bhf:\S+", "hf:vit", HUB.sub(r"\1:resnet18", ADDRESS.sub(address, line)))
    words = shlex.split(re.sub(r"^(\w+=\S+ |\.venv/bin/)+", "", line), comments=True)
    if words[1] in ("serve", "ui") or "--listen" in words:
        words += ["--listen", "127.0.0.1:0"]
    return words + untrained + {"train": ["--data", "path/to/mnist"], "ui": ["--no-browser"]}.get(words[1], [])


@pytest.fixture
def stopping_at_once(monkeypatch):
    """Ends `serve` and `ui` as soon as they are ready."""

    def wait(server):
        assert {model.state for model in server.catalogue.models()} == {"ready"}

    monkeypatch.setattr(Server, "wait", wait)
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=title)
def test_the_commands_run(page, server, desk, stopping_at_once, train_attached, monkeypatch):
    for line in commands(page):
        program, *arguments = offline(line, server.address)
        if program == "layerscope":
            # A name is on the server that the page has started. A spec is loaded by the command itself.
            address = "" if SPEC.search(line) else server.address
            if arguments[0] == "watch":
                address = train_attached(chain(conv1=nn.Conv2d(3, 4, 3)), name="net").address
            monkeypatch.setenv("LAYERSCOPE_SERVER", address)
            assert run(arguments) == 0, line
        elif [program, arguments[0]] == ["python", "-c"]:
            exec(arguments[1], {})
        else:
            assert line.startswith("export LAYERSCOPE_SERVER="), f"nothing runs {line!r}"
