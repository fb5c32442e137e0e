import gzip
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import layerscope as ls
from layerscope._seam import serve as start_server

MNIST = Path(__file__).parents[3] / "shared/data/mnist"


@pytest.mark.skipif(not MNIST.exists(), reason="needs MNIST")
def test_the_shipped_lenet_reads_the_mnist_test_set(served):
    images = np.frombuffer(gzip.decompress((MNIST / "t10k-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    labels = np.frombuffer(gzip.decompress((MNIST / "t10k-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    with ls.connect(served) as scope:
        prediction = scope.model("lenet").predict([Image.fromarray(each) for each in images.reshape(-1, 28, 28)])
    assert (prediction.probabilities.argmax(1) == labels).mean() >= 0.98


def test_each_mistake_is_one_line_and_the_server_goes_on(served):
    with ls.connect(served) as scope:
        net, digit = scope.model("lenet"), np.zeros((1, 1, 32, 32))
        for call, kind, message in [
            (lambda: scope.model("lenot"), ls.NotFound, "nearest: lenet"),
            (lambda: net.stats(digit, "feature.0"), ls.NotFound, "nearest: features.0"),
            (lambda: net.predict(digit[..., :20]), ls.ModelError, "classifier.0.*takes inputs like 1×1×32×32"),
            (lambda: net.predict(b"not a picture"), ls.InvalidInput, "image 0"),
            (lambda: net.predict("absent.png"), ls.NotFound, "absent.png"),
            (lambda: net.predict(np.zeros((32, 32, 3), np.uint8)), ls.InvalidInput, r"ls\.image"),
            (lambda: net.predict(ls.text("seven")), ls.InvalidInput, "no recipe for prompts"),
            (lambda: net.predict(np.array(["seven"])), ls.InvalidInput, "cannot be sent"),
            (lambda: net.predict(None), ls.InvalidInput, "no input"),
            (lambda: net.predict([]), ls.InvalidInput, "empty"),
            (lambda: net.predict({1, 2}), ls.InvalidInput, "a set cannot"),
            (lambda: net.inspect(digit), ls.InvalidInput, "probes"),
        ]:
            with pytest.raises(kind, match=message) as error:
                call()
            assert "\n" not in str(error.value)
        assert net.predict(digit).probabilities.shape == (1, 10)


def test_a_server_that_is_down():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with ls.connect(address) as scope, pytest.raises(ls.Unavailable, match=f"{address}.*layerscope serve"):
            scope.models()


def test_a_second_server_on_the_same_port_fails(served):
    with pytest.raises(ls.Unavailable, match="in use"):
        start_server([], listen=served)


@pytest.mark.parametrize("listen", ["50051", "127.0.0.1", "127.0.0.1:99999", "name:1", "unix:"])
def test_a_malformed_address_is_refused(listen):
    with pytest.raises(ls.InvalidInput, match=r"127\.0\.0\.1"):
        start_server([], listen=listen)


def test_a_socket_must_be_private_and_free(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    folder.chmod(0o755)
    with pytest.raises(ls.Unavailable, match="other users"):
        start_server([], listen=f"unix:{folder}/s")
    folder.chmod(0o700)
    server = start_server([], listen=f"unix:{folder}/s")
    with pytest.raises(ls.Unavailable, match="another server"):
        start_server([], listen=f"unix:{folder}/s")
    with ls.connect(server.address) as scope:
        assert scope.models() == []
    server.stop()


def test_several_models_and_their_settings(monkeypatch, served):
    with ls.embedded("lenet", "other=lenet-sigmoid") as scope:
        assert [(each.name, each.untrained) for each in scope.models()] == [("lenet", False), ("other", True)]
    with pytest.raises(ls.Unavailable, match="closed"):
        scope.models()
    with pytest.raises(ls.InvalidInput, match="one model only"):
        ls.embedded("lenet", "nin", weights="best.pth")
    with pytest.raises(ls.InvalidInput, match="two models"):
        ls.embedded("lenet", "lenet")
    monkeypatch.setenv("LAYERSCOPE_SERVER", served)
    with ls.connect() as scope:
        assert scope.info().torch_version


FORKS = """
import os, sys, numpy as np, torch, layerscope as ls
from torch.utils.data import DataLoader
scope = ls.connect(sys.argv[1])
net, x = scope.model("lenet"), torch.rand(8, 1, 32, 32)
expected = net.activations(x, "@output")["@output"]
with net.inspect(np.zeros((1500, 1, 32, 32), np.float32), ls.tensors()) as in_flight:
    next(in_flight)
    for epoch in range(3):
        with net.stream(DataLoader(x, 2, num_workers=2), ls.tensors("@output")) as batches:
            assert np.allclose(np.concatenate([each.results["@output"] for each in batches]), expected, atol=1e-4)
    if not (child := os.fork()):
        for use in (scope.models, lambda: list(in_flight)):
            try:
                use()
            except ls.Unavailable as error:
                print(error, flush=True)
        in_flight.__exit__()
        scope.close()
        os._exit(0)
    os.waitpid(child, 0)
    print(len(list(in_flight)))
"""


def test_forked_workers_leave_the_parent_s_calls_alone_and_cannot_use_them(served):
    ran = subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS, served], capture_output=True, text=True)
    assert ran.stderr == ""
    refusal = "this connection was opened before a fork; call ls.connect in the new process"
    assert ran.stdout.splitlines() == [refusal, refusal, "10"]
