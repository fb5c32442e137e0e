"""Who gets in, what they may ask for, and the command."""

import re
import signal
import subprocess
import sys

import httpx
import pytest
import torch

import layerscope as ls
from layerscope import cli
from layerscope.ui import create_app
from layerscope.ui.cache import Cache
from tests.ui.browsing import hosted
from tests.ui.subjects import PHOTO, small

_SERVER_TOKEN = "the-servers-own-token"


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    with ls.embedded({"net": {"module": small(), "image": {"size": [12, 16]}}}) as scope:
        app = create_app(scope, runs=[folder])
        with hosted(app) as address:
            yield app, address


@pytest.fixture
def stranger(viewer):
    with httpx.Client(base_url=viewer[1], trust_env=False) as client:
        yield client


@pytest.fixture
def user(viewer, stranger):
    stranger.get("/", params={"token": viewer[0].token})
    return stranger


@pytest.mark.parametrize("path", ["/", "/main.js", "/icon.svg", "/api/models", "/api/images/0", "/x", "/?token=é"])
def test_everything_needs_the_token(stranger, path):
    assert stranger.get(path).status_code == stranger.post(path, json={}).status_code == 401


def test_the_link_sets_a_cookie_and_leaves_the_address(viewer, stranger):
    reply = stranger.get("/", params={"token": viewer[0].token})
    cookie = reply.headers["set-cookie"]
    assert (reply.status_code, reply.headers["location"]) == (303, "./")
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and viewer[0].token not in cookie
    policy = stranger.get("/").raise_for_status().headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_a_ticket_works_once(viewer, stranger):
    link = f"/?token={viewer[0].ticket()}"
    assert stranger.get(link).status_code == 303
    stranger.cookies.clear()
    assert stranger.get(link).status_code == 401


@pytest.mark.parametrize("header", [("Host", "other.test"), ("Origin", "http://127.0.0.1:1"), ("Origin", "null")])
def test_other_hosts_and_origins_are_refused(user, header):
    cookie = ("Cookie", "=".join(next(iter(user.cookies.items()))))
    assert user.post("/api/models", json={}, headers=[cookie]).status_code == 200
    assert user.post("/api/models", json={}, headers=[cookie, header]).status_code == 403


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        ("modules", b"[", 400),
        ("modules", b'{"model": 3}', 400),
        ("modules", b'{"model": "\\ud800"}', 400),
        ("modules", b'{"model": "nett"}', 404),
        ("predict", b'{"model": "net", "images": ["gone"]}', 404),
        ("predict", b'{"model": "net", "prompts": ["a", "b", "c"]}', 413),
        ("images", bytes((32 << 20) + 1), 413),
    ],
    ids=range(7),
)
def test_bad_requests_get_one_line(user, path, body, status):
    reply = user.post(f"/api/{path}", content=body)
    assert reply.status_code == status and ";" in reply.json()["error"]


def test_the_page_opens_no_path_of_its_own(user, serve, tmp_path):
    torch.save(small().state_dict(), tmp_path / "private.pt")
    serve(small()).evaluate(torch.zeros(2, 3, 8, 8), ls.stats(), out=tmp_path / "run", progress=False)
    assert user.post("/api/runs/describe", json={"run": str(tmp_path / "run")}).status_code == 404
    assert user.post("/api/parameters/stats", json={"source": f"checkpoint:{tmp_path}/private.pt"}).status_code == 404


def test_an_upload_never_opens_as_a_page(user):
    key = user.post("/api/images", content=b"<html><script>").json()["image"]
    headers = user.get(f"/api/images/{key}").headers
    assert (headers["content-type"], headers["x-content-type-options"]) == ("application/octet-stream", "nosniff")


def test_neighbours_are_drawn_in_one_pass():
    module, passes = small(), []
    module.register_forward_pre_hook(lambda *_: passes.append(1))
    with ls.embedded({"net": {"module": module, "image": {"size": [12, 16]}}}) as scope:
        app = create_app(scope)
        with hosted(app) as address, httpx.Client(base_url=address, trust_env=False) as user:
            user.get("/", params={"token": app.token})
            question = {"model": "net", "images": [user.post("/api/images", content=PHOTO).json()["image"]]}
            scope.model("net").grids(PHOTO)  # Any passes that work out layouts are over after this.
            passes.clear()
            names = ["conv", "block", "block.0", "block.1", "block.0#1"]
            for at, name in enumerate(names):
                reply = user.post("/api/layers/grid", json=question | {"layer": name, "ahead": names[at + 1 :]})
                assert reply.json()["picture"]["title"].startswith(f"{name} ·")
    assert len(passes) == 2


def test_a_layer_before_an_edit_is_drawn_as_it_was(user):
    question = {"model": "net", "images": [user.post("/api/images", content=PHOTO).json()["image"]], "layer": "conv"}
    plain = user.post("/api/layers/grid", json=question).json()
    edited = user.post("/api/layers/grid", json=question | {"off": [{"layer": "block.1", "channel": 2}]}).json()
    assert edited.get("error") is None and edited["picture"] == plain["picture"]


def test_the_cache_keeps_to_its_bytes():
    cache = Cache(35_000)
    for key in "abc":
        cache.put(key, key, 10_000)
    cache.get("a")
    cache.put("d", "d", 10_000)
    cache.put("e", "e", 40_000)
    assert [cache.get(key) for key in "abcde"] == ["a", None, "c", "d", None]


def test_the_command_keeps_the_servers_token_to_itself():
    with ls.attach(small(), listen="127.0.0.1:0", token=_SERVER_TOKEN) as attached:
        command = [sys.executable, "-m", "layerscope", "ui", "--no-browser", "--listen", "127.0.0.1:0"]
        command += ["--server", f"layerscope://{_SERVER_TOKEN}@{attached.address}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                link = re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
                with httpx.Client(base_url=link.partition("?")[0], trust_env=False, timeout=30) as user:
                    replies = [user.get(link, follow_redirects=True), user.post("/api/models", json={})]
                    request = {"source": "model:model", "layer": "fc.bias"}
                    replies.append(user.post("/api/parameters/grid", json=request))
            finally:
                process.send_signal(signal.SIGINT)
        assert process.returncode == 0
        assert f"ls.connect('{attached.address}')" in replies[-1].json()["python"]
    assert not any(_SERVER_TOKEN in f"{link} {reply.headers} {reply.raise_for_status().text}" for reply in replies)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [([], "name a model"), (["--runs", "no/such"], "no folder"), (["lenet", "--listen", "unix:x"], "HOST:PORT")],
)
def test_the_command_says_what_is_wrong(capsys, arguments, remedy):
    assert cli.run(["ui", *arguments]) == 1
    assert remedy in capsys.readouterr().err


def test_the_command_names_the_missing_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "starlette", None)
    assert cli.run(["ui", "lenet"]) == 1
    assert "pip install 'layerscope[ui]'" in capsys.readouterr().err
