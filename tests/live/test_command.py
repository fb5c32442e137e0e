import json
import re
import struct
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import layerscope as ls
from layerscope import cli
from tests.live.loops import network, train


@pytest.fixture
def watch(attach, capsys):
    """Runs the command against a model that trains meanwhile, and returns its status and what it printed."""
    model, done = network(), threading.Event()
    handle, _ = attach(model)

    def loop():
        while not done.is_set():
            train(model, 1)
            time.sleep(0.005)

    (thread := threading.Thread(target=loop)).start()
    yield lambda *args: (cli.run(["watch", "--server", handle.address, *map(str, args)]), *capsys.readouterr())
    done.set()
    thread.join()


def test_a_table_for_each_step(watch):
    status, out, err = watch("net", "-l", "conv", "-l", "fc.weight@grad", "--every", 3, "--steps", 2)
    indexes = [int(each) for each in re.findall(r"^Step (\d+) \(training", out, re.M)]
    assert status == 0 and "Watched 2 steps" in err
    assert indexes[0] % 3 == 0 and indexes[1] == indexes[0] + 3
    assert len(re.findall(r"^(conv|fc\.weight@grad) ", out, re.M)) == 4


def test_timestamped_files_and_a_contact_sheet(watch, tmp_path):
    status, out, _ = watch("-l", "conv", "-o", tmp_path, "--steps", 2, "--json")
    files = sorted(tmp_path.iterdir())
    assert status == 0
    assert sorted(name for line in out.splitlines() for name in json.loads(line)["files"]) == list(map(str, files))
    names = [re.sub(r"^\d{8}-\d{6}-\d{6}_", "", file.stem) for file in files]
    assert names == [*(f"00_@input_c{c}" for c in range(3)), *(f"01_conv_c{c}" for c in range(4)), "sheet"] * 2
    with Image.open(files[-1]) as sheet:
        assert sheet.width > 300


def test_events_that_tensorboard_reads(watch, tmp_path):
    status, out, _ = watch("-l", "conv", "--tensorboard", tmp_path, "--style", "default", "--steps", 2, "--json")
    steps = [json.loads(line) for line in out.splitlines()]
    events = EventAccumulator(str(tmp_path / "train"), {"histograms": 0, "scalars": 0, "images": 0}).Reload()
    assert status == 0
    for step, mean, histogram in zip(
        steps, events.Scalars("conv/mean"), events.Histograms("conv/histogram"), strict=True
    ):
        assert (mean.step, mean.value) == (step["index"], pytest.approx(step["results"]["conv"]["mean"]))
        assert sum(histogram.histogram_value.bucket) == 4 * 4 * 6 * 6
    assert events.Images("conv/picture")[1].encoded_image_string.startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("args", "message"),
    [(["-l", "cnv"], "nearest: conv"), (["other"], "nearest: net"), (["--style", "pca"], "nowhere to go")],
)
def test_mistakes_get_one_line(watch, args, message):
    status, _, err = watch(*args)
    assert status == 1 and message in err and err.count("\n") == 1


def test_train_listens(tmp_path, monkeypatch):
    for split in ("train", "t10k"):
        images = np.random.default_rng(0).integers(256, size=(20, 28, 28), dtype=np.uint8)
        (tmp_path / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 0x803, 20, 28, 28) + images.tobytes())
        (tmp_path / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 20) + bytes(range(10)) * 2)
    with ExitStack() as stack:
        watches = []

        def join(text):
            scope = stack.enter_context(ls.connect(text.split()[-1]))
            watches.append(stack.enter_context(scope.model("lenet").watch(ls.stats("@output"))))

        monkeypatch.setattr("layerscope.cli.commands.train.note", join)
        options = ["--epochs=1", "--batch-size=10", "--device=cpu", "--listen=127.0.0.1:0"]
        assert cli.run(["train", "lenet", f"--data={tmp_path}", f"--out={tmp_path}/run", *options]) == 0
        assert [step.training for step in watches[0]] == [True, True, False, False]
