"""Runs the Python of each page, from top to bottom."""

import asyncio
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from starlette.applications import Starlette
from torch import nn

import layerscope as ls
from tests.access.calling import local_token
from tests.docs.pages import ADDRESS, PAGES, blocks, title
from tests.systems.tools import python_with
from tests.toys import chain


def snippets(page):
    """Ray's asks for a GPU. tests/systems runs both of its ways without one."""
    return [code for code in blocks(page, "python") if "import ray\n" not in code]


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=title)
def test_the_python_runs(page, server, desk, train_attached, monkeypatch):
    monkeypatch.setenv("LAYERSCOPE_SERVER", address := server.address)
    with ls.connect() as scope, ExitStack() as stack:
        model, x = chain(conv1=nn.Conv2d(3, 4, 3)), torch.randn(2, 3, 64, 64)
        names = {"ls": ls, "np": np, "scope": scope, "model": model, "x": x, "loader": [x], "array": x[0]}
        names |= {"cat": "cat.jpg", "dog": "dog.jpg", "net": model if page.name == "models.md" else scope.model("r50")}
        names |= {"vit": scope.model("vit"), "gpt": scope.model("gpt"), "app": Starlette()}
        if page.name != "evaluations.md" and "runs/a" in "".join(snippets(page)):
            probes = ls.tensors("layer4", pool="mean"), ls.stats(), ls.top("layer4")
            scope.model("r50").evaluate("photos", *probes, out="runs/a")

        def attach(model, **options):
            nonlocal address
            address = train_attached(model, **options).address

        embedded = ls.embedded
        monkeypatch.setattr(ls, "attach", attach)
        monkeypatch.setattr(ls, "embedded", lambda *args, **options: stack.enter_context(embedded(*args, **options)))
        for code in snippets(page):
            if "import tritonclient" in code:  # Its pins keep it in an environment of its own.
                command = [python_with("tritonclient"), "-c", ADDRESS.sub(address, code)]
                subprocess.run(command, env=os.environ | {"LAYERSCOPE_TOKEN": local_token(address)}, check=True)
            else:
                exec(compile(ADDRESS.sub(address, code), page.name, "exec"), names)

        # These two pages define a function, and leave it to the reader to call it.
        if page.name == "python.md":
            assert asyncio.run(names["features"]("digit.png"))["classifier.3"].shape == (1, 84)
        if page.name == "integration.md":
            reply = TestClient(names["app"]).post("/picture/features.1", content=Path("digit.png").read_bytes())
            assert reply.content == scope.model("lenet").grids("digit.png", "features.1", width=600)["features.1"].data
            asyncio.run(names["scope"].close())
