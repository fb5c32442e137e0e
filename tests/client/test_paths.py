"""Paths that no file can have, wherever a path is taken."""

from pathlib import Path

import numpy as np
import pytest

import layerscope as ls
from layerscope._seam import serve as start_server
from layerscope.listening import Listening
from layerscope.ui import create_app
from layerscope_server.rpc.certificates import kept_certificate
from tests.toys import pictures, small_cnn


def embed(*models, **settings):
    with ls.embedded(*models, **settings):
        pass


def listen(address="127.0.0.1:0", **options):
    start_server("lenet", listen=Listening(address, **options)).stop()


def connect(address, **options):
    with ls.connect(address, **options) as scope:
        scope.models(timeout=5)


READERS = {
    "spec": lambda path: embed(f"{path}.py:Net"),
    "hf": lambda path: embed(f"hf:{path}"),
    "weights": lambda path: embed("lenet", weights=path),
    "labels": lambda path: embed("lenet", labels=path),
    "tokenizer": lambda path: embed("lenet", tokenizer=path),
    "config": lambda path: embed(config=path),
    "checkpoints": lambda path: embed("lenet", checkpoints=[path]),
    "datasets": lambda path: start_server("lenet", listen=None, datasets=[path]).stop(),
    "listen": lambda path: listen(f"unix:{path}"),
    "token_file": lambda path: listen(token_file=path),
    "tls_cert": lambda path: listen(tls_cert=path),
    "tls_key": lambda path: listen(tls_cert=kept_certificate(Path()), tls_key=path),
    "tls_client_ca": lambda path: listen(tls_client_ca=path),
    "log": lambda path: listen(log=path),
    "connect": lambda path: connect(f"unix:{path}"),
    "ca": lambda path: connect("unix:absent", ca=path),
    "cert": lambda path: connect("unix:absent", cert=path),
    "open_run": ls.open_run,
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_nul_is_refused_and_an_unknown_home_is_a_missing_file(read):
    with pytest.raises(ls.InvalidInput, match=r"\A.*NUL.*\Z"):
        read("./a\0b")
    with pytest.raises(ls.Error, match=r"\A.*\Z"):
        read("~no-such-user/x")


@pytest.mark.parametrize(
    "line", ['spec = "{}.py:Net"', 'spec = "hf:{}"', 'spec = "timm:local-dir:{}"', 'spec = "lenet"\nweights = "{}"']
)
@pytest.mark.parametrize(("path", "error"), [(r"~a\u0000b", ls.InvalidInput), ("~no-such-user/x", ls.Error)])
def test_paths_in_a_config_file(tmp_path, line, path, error):
    (tmp_path / "models.toml").write_text("[models.net]\n" + line.format(path))
    with pytest.raises(error, match=r"\A.*\Z"):
        embed(config="models.toml")


@pytest.mark.parametrize("path", ["a\0b", "a\0b.png", "a\0b.json", "a\0b.npz", "a\ud800", None, 3], ids=ascii)
def test_nothing_is_written_to_what_is_no_path(serve, tmp_path, path):
    net, x = serve(small_cnn()), pictures(2)
    run = net.evaluate((x, np.arange(2)), ls.top("stem"), out="run")
    values = [net.activations(x, "stem"), net.grids(x, "stem"), net.stats(x, "stem"), net.compare(x, x), net.diff(net)]
    values += [values[1]["stem"], values[2]["stem"], run.top("stem"), run.confusion, net.summary(x)]
    calls = [lambda path: net.evaluate(x, out=path), lambda path: net.evaluate(path, out="other"), ls.open_run]
    calls += [lambda path: net.evaluate(ls.remote(path), out="other"), lambda path: create_app(None, runs=[path])]
    for call in calls + [each.save for each in values]:
        with pytest.raises(ls.InvalidInput, match=r"\A.*\Z"):
            call(path)
    assert [each.name for each in tmp_path.iterdir()] == ["run"]
