import json
import re
import shutil
import subprocess
import sys
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path

import grpc
import numpy as np
import pytest
import torch
from prometheus_client.parser import text_string_to_metric_families

import layerscope as ls
from layerscope import _seam
from layerscope.cli import run
from layerscope.cli.flags.serving import read_amount
from layerscope.listening import Listening
from layerscope.v1 import service_pb2
from layerscope.views.raster import encoding
from layerscope_server import entry
from layerscope_server.hosting import residency
from tests.access.calling import LAYERSCOPE, health, listening_address, running, until
from tests.toys import Apply, chain

DIGIT = np.zeros((1, 1, 32, 32), np.float32)
ODD = 'x"\n\x1b[2J\u202e'
STICKY = "CUDA error: device-side assert triggered"


def fail(error):
    def forward(*_):
        raise error

    return forward


def ask_for(scope, name):
    with pytest.raises(ls.NotFound):
        ls.Weights(scope._channel, service_pb2.Weights(model=name)).parameters()


def test_one_log_line_a_call(start, tmp_path):
    server = start("lenet", log=tmp_path / "log")
    with ls.connect(server.address) as scope, ls.connect(server.address, token="wrong") as stranger:
        scope.model("lenet").predict(DIGIT)
        ask_for(scope, ODD)
        with pytest.raises(ls.Unauthenticated):
            stranger.info()
    server.stop()
    text = (tmp_path / "log").read_text()
    assert text.isascii() and "\x1b" not in text
    rows = list(map(json.loads, text.splitlines()))
    assert [(row["method"], row.get("model"), row["status"]) for row in rows] == [
        ("ListModels", None, "OK"),
        ("Inspect", "lenet", "OK"),
        ("Inspect", ODD, "NOT_FOUND"),
        ("GetServerInfo", None, "UNAUTHENTICATED"),
    ]
    assert rows[1]["received"] > DIGIT.nbytes and rows[1]["ms"] > 0 and "127.0.0.1" in rows[1]["peer"]


def test_an_evaluation_that_ends_is_logged_as_a_success(start, tmp_path):
    server, digits = start("lenet", log=tmp_path / "log"), np.zeros((9, 1, 32, 32), np.float32)
    with ls.connect(server.address) as scope:
        net = scope.model("lenet")
        net.evaluate(digits, ls.stats(), out=tmp_path / "run")
        for taken in (9, 1):
            with net.stream(digits, ls.stats(), batch_size=2) as batches:
                list(islice(batches, taken))
    server.stop()
    rows = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert [row["status"] for row in rows if row["method"] == "Evaluate"] == ["OK", "OK", "CANCELLED"]


def test_only_serve_logs_by_default(start, capfd, caplog):
    caplog.set_level("INFO")
    server = start()
    with ls.connect(server.address) as scope, ls.embedded() as embedded:
        assert scope.models() == embedded.models() == []
    assert server.metrics_address is None
    server.stop()
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_metrics_have_bounded_labels(start):
    server = start("lenet", metrics=0)
    with ls.connect(server.address) as scope:
        scope.model("lenet").predict(DIGIT)
        for index in range(5):
            ask_for(scope, f"{ODD}{index}")
    assert server.metrics_address.startswith("127.0.0.1:")
    http = HTTPConnection(server.metrics_address)
    http.request("GET", "/metrics")
    families = {each.name: each.samples for each in text_string_to_metric_families(http.getresponse().read().decode())}
    http.close()
    assert {tuple(each.labels.values()): each.value for each in families["layerscope_calls"]} == {
        ("ListModels", "", "OK"): 1,
        ("Inspect", "lenet", "OK"): 1,
        ("Inspect", "", "NOT_FOUND"): 5,
    }
    assert families["layerscope_model_bytes"][0].value == 61_706 * 4


def test_health_is_down_while_models_load(monkeypatch):
    servers, seen, load = [], [], residency.load

    def watched_load(config):
        seen.append(health(servers[0].address))
        with ls.connect(servers[0].address) as scope, pytest.raises(ls.Unavailable, match="still loading"):
            scope.models()
        seen.append(run(["health", "--server", servers[0].address]))
        return load(config)

    make = entry.Server
    monkeypatch.setattr(entry, "Server", lambda *arguments: servers.append(make(*arguments)) or servers[0])
    monkeypatch.setattr(residency, "load", watched_load)
    server = _seam.serve("lenet", listen=Listening("127.0.0.1:0"), device="cpu")
    seen += [health(server.address), run(["health", "--server", server.address])]
    server.stop()
    assert seen == ["NOT_SERVING", 1, "SERVING", 0]


@pytest.fixture
def one_gpu(monkeypatch):
    """Makes the check for a lasting fault see one GPU, on which `synchronize` does as it is told."""

    def pretend(synchronize):
        for name, value in {"is_initialized": True, "device_count": 1, "memory_reserved": 1}.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
        monkeypatch.setattr(torch.cuda, "synchronize", synchronize)

    return pretend


@pytest.mark.parametrize(
    ("error", "kind"),
    [(torch.OutOfMemoryError("CUDA out of memory"), ls.LimitExceeded), (RuntimeError("cuDNN error"), ls.ModelError)],
)
def test_after_a_passing_cuda_error_the_next_call_works(start, one_gpu, error, kind):
    server = start({"net": chain(layer=Apply(lambda x: fail(error)() if x.any() else x))})
    one_gpu(lambda _: None)
    with ls.connect(server.address) as scope:
        with pytest.raises(kind):
            scope.model("net").activations(DIGIT + 1)
        assert not scope.model("net").activations(DIGIT)["layer"].any()
    assert health(server.address) == "SERVING"


def test_a_sticky_cuda_error_turns_health_down_and_spares_the_host_process(start, one_gpu):
    server = start({"net": chain(layer=Apply(fail(RuntimeError(STICKY))))})
    one_gpu(fail(RuntimeError(STICKY)))
    with ls.connect(server.address) as scope:
        with pytest.raises(ls.ModelError):
            scope.model("net").activations(DIGIT)
        assert health(server.address) == "NOT_SERVING"
        with pytest.raises(ls.Unavailable, match="restart"):
            scope.models()


MOCK = f"""
    def forward(self, x):
        def fail(*_):
            raise RuntimeError({STICKY!r})
        torch.cuda.is_initialized = torch.cuda.device_count = torch.cuda.memory_reserved = lambda *_: 1
        torch.cuda.synchronize = fail
        fail()
"""
REAL = """
    def forward(self, x):
        return x.flatten()[torch.full((1,), 10**6, device=x.device)].cpu()
"""


@pytest.mark.parametrize(
    ("device", "forward"), [("cpu", MOCK), pytest.param("cuda", REAL, marks=pytest.mark.gpu)], ids=["mock", "real"]
)
def test_a_sticky_cuda_error_ends_serve(tmp_path, state, device, forward):
    head = "import torch\nclass Net(torch.nn.Linear):\n    def __init__(self):\n        super().__init__(1, 1)\n"
    (tmp_path / "net.py").write_text(head + forward)
    line = f"serve net=net.py:Net --weights none --listen 127.0.0.1:0 --device {device}"
    with running(*LAYERSCOPE, *line.split(), cwd=tmp_path) as process:
        with ls.connect(listening_address(process)) as scope, pytest.raises(ls.Error):
            scope.model("net").activations(DIGIT)
        assert "error: a GPU has failed for good" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert not list(state.iterdir())


def test_serve_s_flags_the_models_command_and_sigterm(tmp_path, capsys):
    (tmp_path / "net.py").write_text(
        "import time, torch\nclass Slow(torch.nn.Module):\n"
        "    def forward(self, x):\n        print('running', flush=True)\n        time.sleep(1)\n        return x + 1\n"
    )
    line = "serve lenet slow=net.py:Slow bad=net.py:Absent --lazy --max-input-bytes 8KiB --device cpu --datasets ."
    with running(*LAYERSCOPE, *line.split(), "--listen", "127.0.0.1:0", cwd=tmp_path) as process:
        address = listening_address(process)

        def models(*flags):
            status = run(["models", "--server", address, *flags])
            return status, capsys.readouterr().out

        assert models()[1].count("unloaded") == 3
        assert "ready on cpu, 246,824 bytes" in models("--load", "lenet")[1]
        assert models("--reload", "bad")[0] == 1
        assert re.search(r"state +failed\n +error .*Absent", models()[1])
        assert "ready" not in models("--unload", "lenet")[1]
        with ls.connect(address) as scope:
            with pytest.raises(ls.LimitExceeded, match=r"8,192.*--max-input-bytes"):
                scope.model("lenet").predict(DIGIT.repeat(3, 0))
            results = scope.model("slow").inspect(DIGIT, ls.tensors("@output"))
            assert process.stdout.readline() == "running\n"
            process.terminate()
            until(lambda: health(address) == "NOT_SERVING")
            assert results.collect()["@output"].all()
        *_, last, stopped = process.communicate(timeout=30)[1].splitlines()
    assert (process.returncode, stopped, json.loads(last)["model"]) == (0, "Stopped", "slow")


def test_amounts():
    assert [read_amount("batch", each) for each in ("8GiB", "1.5 kB", "80M", "1,000")] == [8 << 30, 1500, 8e7, 1000]
    assert read_amount("stall_seconds", "0.5") == 0.5
    for text in ("-1", "nan", "8 furlongs", "1,5", ""):
        with pytest.raises(ls.InvalidInput, match="--max-batch"):
            read_amount("batch", text)


def test_the_documented_limits_of_a_picture_are_the_real_ones():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    assert all(f"{number:,}" in page for number in (encoding.MAX_PIXELS, *encoding.MAX_SIDE.values()))


def test_the_client_imports_nothing_that_only_tls_or_the_server_needs():
    script = "import sys, layerscope; layerscope.connect; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cryptography", "prometheus_client", "platformdirs", "torch"} & set(imported)


def test_a_stranger_s_open_calls_do_not_keep_a_training_script_from_ending(state):
    script = "import torch, layerscope as ls; input(ls.attach(torch.nn.ReLU(), listen='127.0.0.1:0').address + '\\n')"
    with running(sys.executable, "-c", script) as process:
        address = process.stdout.readline().strip()
        with grpc.insecure_channel(address) as channel, ls.connect(address) as scope:
            watching = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"")
            assert next(watching) and scope.models()
            process.communicate("\n", timeout=15)
    assert process.returncode == 0
    assert not list(state.iterdir())


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_publishes_on_loopback():
    command = ["docker-compose", "--profile", "gpu", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))["services"]
    assert {name: [port["host_ip"] for port in each["ports"]] for name, each in services.items()} == {
        "cpu": ["127.0.0.1"],
        "gpu": ["127.0.0.1"],
    }
