import errno
import json
import os
import shutil
import subprocess
import sys
import time
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

import layerscope as ls
from layerscope._seam import serve as start_server
from layerscope.runs import store, writer
from tests.evaluation import kills
from tests.relay import Relay
from tests.toys import pictures, small_cnn

PROBES = ls.tensors("stem", pool="max"), ls.stats("stem"), ls.top("stem", k=3)


@pytest.fixture(scope="module")
def unbroken(served, tmp_path_factory):
    kills.finish(served, out := tmp_path_factory.mktemp("unbroken"))
    return kills.contents(out)


def test_a_killed_client_resumes_to_the_same_bits(served, unbroken, tmp_path):
    kills.kill_clients(served, tmp_path, seed=1, count=3)
    assert kills.contents(tmp_path) == unbroken
    assert unbroken[0] == list(range(kills.SAMPLES))


def test_a_client_outlasts_a_killed_server(unbroken, tmp_path):
    kills.kill_servers(tmp_path, seed=2, count=1)
    assert kills.contents(tmp_path) == unbroken


def test_a_loaders_own_exception_reaches_the_caller_and_the_work_is_kept(serve, tmp_path):
    net, batches = serve(small_cnn()), [(pictures(3), torch.arange(3)) for _ in range(6)]

    def failing():
        yield from batches[:4]
        raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        net.evaluate(failing(), *PROBES, out=tmp_path / "a")
    assert len(ls.open_run(tmp_path / "a")) == 12
    with pytest.raises(ls.InvalidInput, match="other batches"):
        net.evaluate([batches[0], *batches[:0:-1]], *PROBES, out=tmp_path / "a")
    for out in "ab":
        net.evaluate(batches, *PROBES, out=tmp_path / out)
    assert kills.contents(tmp_path / "a") == kills.contents(tmp_path / "b")
    with pytest.raises(ls.InvalidInput, match="other batches"):
        net.evaluate(batches * 2, *PROBES, out=tmp_path / "a")


@pytest.mark.parametrize("syncs", range(12, 19))
def test_a_full_disk_at_any_step_of_a_commit_loses_nothing(serve, tmp_path, monkeypatch, syncs):
    net, data, left, fsync = serve(small_cnn()), (pictures(10), np.arange(10) % 5), iter(range(syncs)), os.fsync

    def filling(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    with monkeypatch.context() as patch, pytest.raises(ls.LimitExceeded, match="is full"):
        patch.setattr(os, "fsync", filling)
        net.evaluate(data, *PROBES, out=tmp_path / "a", batch_size=2)
    assert 0 < len(ls.open_run(tmp_path / "a")) < 10
    for out in "ab":
        net.evaluate(data, *PROBES, out=tmp_path / out, batch_size=2)
    assert kills.contents(tmp_path / "a") == kills.contents(tmp_path / "b")
    assert {each.name for each in tmp_path.glob("a/**/*")} == {each.name for each in tmp_path.glob("b/**/*")}


def test_a_run_that_will_not_fit_stops_after_one_batch(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(50_000))
    with pytest.raises(ls.LimitExceeded, match="needs about"):
        serve(small_cnn()).evaluate(pictures(100), ls.tensors("stem"), out=tmp_path, batch_size=2)
    assert len(ls.open_run(tmp_path)) == 0


def test_work_is_stored_while_the_loader_is_silent_and_little_is_read_ahead(serve, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_SECONDS", 0.05)

    def slow():
        yield from [pictures(1)] * 5
        deadline = time.monotonic() + 20
        while len(ls.open_run(tmp_path)) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    assert len(serve(small_cnn()).evaluate(slow(), out=tmp_path)) == 5


def test_a_finished_run_takes_no_pass_and_another_run_is_refused(serve, tmp_path):
    model, x, passes = small_cnn(), pictures(4), []
    net = serve(model)
    first = np.asarray(net.evaluate(x, *PROBES, out=tmp_path).tensor("stem"))
    model.stem.register_forward_hook(lambda *_: passes.append(1))
    np.testing.assert_array_equal(net.evaluate(x, *PROBES, out=tmp_path).tensor("stem"), first)
    assert not passes
    with pytest.raises(ls.InvalidInput, match="its data;"):
        net.evaluate(x + 1, *PROBES, out=tmp_path)
    with pytest.raises(ls.InvalidInput, match="its probes;"):
        net.evaluate(x, *PROBES[:2], out=tmp_path)
    model.fc.weight.data[2, 1] += 1e-3
    with pytest.raises(ls.InvalidInput, match="its weights;"):
        net.evaluate(x, *PROBES, out=tmp_path)


@pytest.mark.parametrize("mark", [str, ls.remote])
def test_a_run_never_holds_results_of_a_file_that_has_changed(tmp_path, monkeypatch, mark):
    def paint(number, level):  # Every BMP has the same size.
        Image.new("L", (2, 2), level).save(tmp_path / "data" / f"{number:02}.bmp")

    def add_three_batches(self, entry, add=writer.Writer.add):
        if entry.end > 30:
            raise KeyboardInterrupt
        add(self, entry)

    (tmp_path / "data").mkdir()
    for number in range(70):
        paint(number, number)
    server = start_server("lenet", listen="127.0.0.1:0", datasets=[tmp_path])
    try:
        with ls.connect(server.address) as scope:
            evaluate = partial(scope.model("lenet").evaluate, mark(tmp_path / "data"), ls.tensors("@input", pool="max"))
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(writer.Writer, "add", add_three_batches)
                evaluate(out=tmp_path / "run", batch_size=10)
            paint(13, 200)
            with pytest.raises(ls.InvalidInput, match="files have changed"):
                evaluate(out=tmp_path / "run")
            paint(13, 13)
            paint(69, 200)  # The run has not come this far.
            for batch_size in (7, 32):
                levels = np.asarray(evaluate(out=tmp_path / "run", batch_size=batch_size).tensor("@input")) * 255
                assert levels.round().ravel().tolist() == [*range(69), 200]
            paint(69, 69)
            with pytest.raises(ls.InvalidInput, match="files have changed"):
                evaluate(out=tmp_path / "run")
    finally:
        server.stop()


def test_the_same_weights_with_another_stride_are_refused(serve, tmp_path):
    model, batches = torch.nn.Conv1d(1, 1, 1), [torch.ones(2, 1, 4)]
    net = serve(model)
    net.evaluate(batches, ls.stats(), out=tmp_path)
    model.stride = (2,)
    with pytest.raises(ls.InvalidInput, match="weights"):
        net.evaluate(batches, ls.stats(), out=tmp_path)


def test_other_preprocessing_is_refused(serve, digits, tmp_path):
    model = small_cnn()
    serve(model, image={"size": 10}).evaluate(digits, out=tmp_path / "run")
    with pytest.raises(ls.InvalidInput, match="its preprocessing;"):
        serve(model, image={"size": 12}).evaluate(digits, out=tmp_path / "run")


def test_a_second_writer_and_a_folder_of_other_files_are_refused(serve, tmp_path):
    net = serve(small_cnn())
    with store.locked(tmp_path / "busy"), pytest.raises(ls.InvalidInput, match="another evaluation"):
        net.evaluate(pictures(), out=tmp_path / "busy")
    for name, message in (("notes.txt", "other files"), ("manifest.json", "no run's manifest")):
        (tmp_path / name).write_text("{}")
        with pytest.raises(ls.InvalidInput, match=message):
            net.evaluate(pictures(), out=tmp_path)
        assert (tmp_path / name).read_text() == "{}"


_FORKING = """
import json, sys, torch, layerscope as ls
from torch.utils.data import DataLoader, TensorDataset
x, y = torch.randn(40, 1, 32, 32), torch.arange(40) % 10
loader = DataLoader(TensorDataset(x, y), batch_size=6, num_workers=2, multiprocessing_context="fork")
with ls.connect(sys.argv[1]) as scope:
    net = scope.model("lenet")
    with net.stream(loader, ls.stats()) as batches:
        labels = [label for batch in batches for label in batch.labels.tolist()]
    run = net.evaluate(loader, ls.tensors("@input"), ls.top("@output", k=1), out=sys.argv[2])
print(json.dumps([labels == y.tolist(), bool((run.tensor("@input")[:] == x.numpy()).all())]))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_dataloader_with_forked_workers(served, tmp_path):
    done = subprocess.run([sys.executable, "-c", _FORKING, served, tmp_path], capture_output=True, timeout=120)
    assert json.loads(done.stdout or "null") == [True, True], done.stderr
    assert (tmp_path / "pictures.safetensors").exists()


def test_a_stream_outlives_a_cut_link_and_gives_up_on_a_lost_one(served):
    x, cuts = np.random.default_rng(0).standard_normal((24, 1, 32, 32), np.float32), []
    with ls.connect(served) as direct:
        expected = [batch.results["@input"] for batch in direct.model("lenet").stream(x, ls.tensors("@input"))]
    with Relay(served) as relay, ls.connect(relay.address, token=kills.token_of(served)) as scope:
        net = scope.model("lenet")
        for batch in net.stream(x, ls.tensors("@input"), batch_size=2):
            cuts.append(batch.results["@input"])
            if len(cuts) in (2, 7):
                relay.cut()
        np.testing.assert_array_equal(np.concatenate(cuts), expected[0])
        with pytest.raises(ls.Unavailable), net.stream(x, batch_size=1, retry=0.3) as batches:
            for _ in batches:
                relay.close()
