import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import layerscope as ls

LAYERSCOPE = [sys.executable, "-m", "layerscope"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("predict lenett a.png", "lenet"),
        ("stats lenet a.png -l featurs.0", "nearest: features.0"),
        ("stats lenet wrong.npy", "features.0"),
        ("predict lenet broken.png", "broken.png"),
        ("predict lenet missing.png", "no file or folder"),
        ("predict lenet ls.text", "'ls.text'"),
        ("predict lenet notes.npz", "'notes.txt' in 'notes.npz' is no array"),
        ("predict lenet endless.npy", "endless.npy"),
        ("evaluate lenet empty -o run --classes broken.png", "line 1 column 1"),
        ("evaluate lenet empty -o run --classes quoted.json", "'dog' to '1'"),
        ("checkpoints", "--server"),
        ("ui --runs empty --weights none", "none is named"),
        ("predict lenet", "no input"),
        ("predict lenet empty", "no images"),
        ("predict lenet a.png wrong.npy", "one kind"),
        ("predict lenet broken.wav", "PCM"),
        ("predict lenet --text hi", "tokenizer"),
        ("predict net.py:Net a.png b.png", "recipe"),
        ("predict lenet a.png --timeout 0", "--timeout"),
        ("predict lenet a.png --top many", "--top"),
        ("predict lenet a.png --arg 5", "KEY=VALUE"),
        ("predict lenet a.png --image-size big", "--image-size"),
        ("predict lenet a.png --nonsense", "layerscope predict --help"),
        ("perdict", "perdict"),
        ("grids lenet a.png", "-o"),
        ("grids lenet a.png --show --scale wide", "layer|channel or LOW,HIGH"),
        ("stats lenet a.png --channels 1-3", "START:STOP"),
        ("stats no-such-model a.png -o a.png/x.json", "is a file"),
        ("activations no-such-model a.png -o x.csv", ".npz"),
        ("report no-such-model a.png -o empty", ".html"),
        ("params missing.pth", "missing.pth"),
        ("params missing.pth --device cpu", "--device"),
        ("params lenet --cmap gray", "--style"),
        ("params lenet lenet --bins 5", "--bins"),
        ("serve", "no model"),
        ("train alexnet", "lenet"),
    ],
)
def test_a_failure_is_one_line(cli, line, words):
    np.save("wrong.npy", np.zeros((1, 3, 32, 32), np.float32))
    with zipfile.ZipFile("notes.npz", "w") as archive:
        archive.writestr("notes.txt", "no array")
    with Path("endless.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**58,)})
    Path("quoted.json").write_text('{"cat": 0, "dog": "1"}', encoding="utf-16")
    Path("empty").mkdir()
    for name in ("broken.png", "broken.wav"):
        Path(name).write_bytes(b"not what it says")
    error = cli(line).error
    assert words in error
    assert "TRACEBACK" not in error


def test_ctrl_c(cli, monkeypatch):
    monkeypatch.setattr(ls.Model, "predict", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None))
    ran = cli("predict lenet a.png")
    assert ran.status == 130
    assert "interrupted" in ran.error


def test_a_server_that_is_down(tmp_path):
    ran = subprocess.run([*LAYERSCOPE, "models", "--server", f"unix:{tmp_path}/none"], capture_output=True, text=True)
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 1
    assert "layerscope serve" in line


def test_a_closed_pipe(served):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        ran = subprocess.run(
            [*LAYERSCOPE, "models", "--server", served], stdout=pipe, stderr=subprocess.PIPE, text=True
        )
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 141
    assert "pipe" in line


def test_without_the_server_extra(thin_python, tmp_path):
    ran = subprocess.run([thin_python.with_name("layerscope"), "demo"], capture_output=True, text=True, cwd=tmp_path)
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 1
    assert "[server]" in line


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_serve_says_where_it_listens_and_stops_cleanly(stop):
    command = [*LAYERSCOPE, "serve", "mine=lenet", "--weights", "none", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "mine (untrained)\n"
            address = next(line for line in process.stdout if line.startswith("Listening on")).split()[-1]
            with ls.connect(address) as scope:
                assert scope.model("mine").info.untrained
            process.send_signal(stop)
            out, err = process.communicate(timeout=30)
            assert not out
            assert err.endswith("\nStopped\n")
        finally:
            process.kill()
    assert process.returncode == 0


def test_help_imports_nothing_heavy():
    ran = subprocess.run(
        [sys.executable, "-X", "importtime", *LAYERSCOPE[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "grpc", "PIL", "jinja2", "rich", "pydantic"}


def test_completion():
    asked = {"_LAYERSCOPE_COMPLETE": "complete_bash", "COMP_WORDS": "layerscope grids --sa", "COMP_CWORD": "2"}
    assert subprocess.check_output(LAYERSCOPE, env=os.environ | asked, text=True).split() == ["--samples"]
