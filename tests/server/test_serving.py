import gzip
import socket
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


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0", "50051", "127.0.0.1:99999"])
def test_only_loopback_is_allowed(listen):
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
