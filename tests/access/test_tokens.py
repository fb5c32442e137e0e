import socket
import sys

import grpc
import pytest
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from torch import nn

import layerscope as ls
from layerscope.addresses import Address, Connection, parse_address, parse_connection
from layerscope.cli import run
from layerscope.listening import Listening
from layerscope.local_tokens import token_path
from layerscope.v1 import service_pb2
from tests.access.calling import SERVICE, bearer, health, listener, local_token, running, silence

SECRET = "s3cret/with@odd#signs"


def models(*address, **access):
    with ls.connect(*address, **access) as scope:
        return scope.models(timeout=10)


@pytest.mark.parametrize("header", [None, bearer("wrong"), bearer(SECRET[:-1]), [("authorization", SECRET)]])
def test_every_call_but_health_is_refused_before_its_request_is_read(start, header):
    server = start(token=SECRET)
    paths = [SERVICE + each.name for each in service_pb2.DESCRIPTOR.services_by_name["LayerscopeService"].methods]
    with grpc.insecure_channel(server.address) as channel, silence() as requests:
        for path in [*paths, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]:
            call = channel.stream_stream(path)(requests(), metadata=header, timeout=10)
            assert call.code() is grpc.StatusCode.UNAUTHENTICATED, path
    assert health(server.address) == "SERVING"


def test_reflection_answers_to_the_header(start):
    with grpc.insecure_channel(start(token=SECRET).address) as channel:
        ask = iter([reflection_pb2.ServerReflectionRequest(list_services="")])
        (reply,) = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo(ask, metadata=bearer(SECRET))
    assert SERVICE.strip("/") in [each.name for each in reply.list_services_response.service]


def test_the_local_file_is_private_random_and_removed(start, state):
    one, other = start(token=SECRET), start()
    assert models(one.address) == models(other.address.replace("127.0.0.1", "localhost")) == []
    assert [each.stat().st_mode & 0o777 for each in (state, *state.iterdir())] == [0o700, 0o600, 0o600]
    assert SECRET not in one.token_file.read_text()
    with pytest.raises(ls.Unauthenticated, match="did not accept"):
        models(one.address, token=local_token(other.address))
    one.token_file.chmod(0o644)
    with pytest.raises(ls.Unauthenticated, match="LAYERSCOPE_TOKEN"):
        models(one.address)
    one.stop()
    other.stop()
    assert not list(state.iterdir())


def test_the_argument_wins_then_the_string_then_the_environment_then_the_file(start, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(SECRET + "\r\n", encoding="utf-8-sig")
    address = parse_address(start(token_file=tmp_path / "token").address)
    right, wrong = (Connection(address, token).reveal() for token in (SECRET, "wrong"))
    monkeypatch.setenv("LAYERSCOPE_TOKEN", "wrong")
    monkeypatch.setenv("LAYERSCOPE_SERVER", right)
    assert models(wrong, token=SECRET) == models(right) == models() == []
    for text, access in [(right, {"token": "wrong"}), (str(address), {})]:
        with pytest.raises(ls.Unauthenticated):
            models(text, **access)
    monkeypatch.setenv("LAYERSCOPE_TOKEN", SECRET)
    with pytest.raises(ls.Unauthenticated):
        models(wrong)
    assert models(str(address)) == models(start().address) == []


def test_a_crashed_server_s_token_is_not_sent_to_whoever_has_the_port_next():
    with listener() as (port, seen):
        script = f"""
from layerscope.addresses import Address
from layerscope.local_tokens import held_file, token_path
path = token_path(Address("127.0.0.1", {port}))
path.parent.mkdir(parents=True)
with held_file(path, "theirs"):
    input("held\\n")
"""
        with ls.connect(f"127.0.0.1:{port}") as scope:
            with running(sys.executable, "-c", script) as holder:
                assert holder.stdout.readline() == "held\n"
                with pytest.raises(ls.Unavailable):
                    scope.models()
            assert token_path(Address("127.0.0.1", port)).exists()
            with pytest.raises(ls.Unavailable):
                scope.models()
    assert [each.get("authorization") for each in seen] == ["Bearer theirs", None]


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_the_same_port_on_the_other_loopback_address_gets_nothing(start):
    port = parse_address(start().address).port
    with listener(f"[::1]:{port}") as (_, seen):
        assert models(f"localhost:{port}") == []
        with pytest.raises(ls.Unavailable, match="does not offer"):
            models(f"[::1]:{port}")
    assert ["authorization" in each for each in seen] == [False]
    assert models(start(listen="[::1]:0").address) == []


@pytest.mark.parametrize("tls", [False, True])
def test_an_open_client_follows_a_restart(start, tls):
    server = start()
    first = local_token(server.address)
    with ls.connect(server.address) as scope:
        assert scope.models() == []
        server.stop()
        start(listen=server.address, tls=tls)
        assert local_token(server.address) != first
        assert scope.models() == []


def test_a_named_socket_has_a_token_and_no_auth_has_none(start, tmp_path_factory):
    address = start(listen=f"unix:{tmp_path_factory.mktemp('s')}/s").address
    assert models(address) == models(start(auth=False).address, token="anything") == []
    with pytest.raises(ls.Unauthenticated):
        models(address, token="wrong")


def test_the_token_is_never_shown(start, capsys, monkeypatch, tmp_path):
    server = start(token="hush-hush", log=tmp_path / "log")
    text = f"layerscope://hush-hush@{server.address}"
    monkeypatch.setenv("LAYERSCOPE_SERVER", text)
    monkeypatch.setenv("LAYERSCOPE_TOKEN", "hush-hush")
    shown = [repr(Listening(token="hush-hush")), repr(parse_connection(text))]
    with ls.connect() as scope:
        shown += [repr(scope), scope.address]
        with pytest.raises(ls.NotFound):
            ls.Weights(scope._channel, service_pb2.Weights(model="hush-hush")).parameters()
    for bad in (text + "#12", text[:-6], text.replace("//", "/"), text.replace("@", " x@"), "hush-hush"):
        with pytest.raises(ls.InvalidInput) as error:
            ls.connect(bad)
        shown.append(str(error.value))
    lines = ["info", "info --help", "serve --help", "models --weights none", f"info {text}"]
    assert [run(line.split()) for line in lines] == [0, 0, 0, 1, 2]
    server.stop()
    assert "NOT_FOUND" in (log := (tmp_path / "log").read_text())
    assert "hush-hush" not in "".join([*shown, *capsys.readouterr(), log])


@pytest.mark.parametrize(
    ("listening", "message"),
    [
        ({"token": "two words"}, "no valid token"),
        ({"token": ""}, "no valid token"),
        ({"token_file": "/dev/null"}, "no valid token"),
        ({"token_file": "absent"}, "cannot use absent"),
        ({"token": "a", "auth": False}, "unused"),
        ({"tls_key": "a"}, "--tls-cert"),
        ({"tls_cert": "/dev/null"}, "no PEM certificate"),
        ({"metrics": "high"}, "HOST:PORT"),
        ({"advertise": "a b"}, "HOST:PORT"),
        ({"log": "absent/log"}, "cannot use absent/log"),
    ],
)
def test_a_bad_option_starts_nothing(start, state, listening, message):
    with pytest.raises(ls.InvalidInput, match=message):
        start(**listening)
    assert not list(state.glob("*.token"))


def test_a_misplaced_address_is_answered_with_the_right_form():
    for call in (lambda: ls.connect(50051), lambda: ls.attach(nn.ReLU(), listen=0)):
        with pytest.raises(ls.InvalidInput, match="write HOST:PORT"):
            call()
    with pytest.raises(ls.InvalidInput, match="layerscope serve"):
        ls.embedded("lenet", listen="127.0.0.1:0")
