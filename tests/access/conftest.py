from contextlib import ExitStack

import pytest

from layerscope import _seam
from layerscope.limits import Limits
from layerscope.listening import Listening


@pytest.fixture(autouse=True)
def state(monkeypatch, tmp_path):
    """The folder in which this test's servers keep their secrets."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/layerscope"


@pytest.fixture
def start():
    """Starts a server on loopback, in this process, until the test ends."""
    with ExitStack() as stack:

        def start(models=(), *, listen="127.0.0.1:0", limits=None, **listening):
            server = _seam.serve(
                models, listen=Listening(listen, **listening), limits=Limits(**limits or {}), device="cpu"
            )
            stack.callback(server.stop)
            return server

        yield start
