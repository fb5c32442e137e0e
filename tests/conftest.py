import os
import re
import subprocess
import sys
import tempfile
import venv
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import layerscope as ls

ROOT = Path(__file__).parents[1]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
for _name in ("SERVER", "TOKEN", "TLS", "CA", "CERT", "KEY", "SHARED_MEMORY"):
    os.environ.pop(f"LAYERSCOPE_{_name}", None)


def pytest_configure(config):
    """Servers leave their tokens and certificates in a folder of the test run's own."""
    state = tempfile.TemporaryDirectory(prefix="layerscope-state-")
    config.add_cleanup(state.cleanup)
    os.environ["XDG_STATE_HOME"] = state.name


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def serve():
    """Serves a module, or a spec, from a real server until the test ends, and returns the client's handle on it."""
    with ExitStack() as stack:
        yield lambda model, **settings: stack.enter_context(ls.embedded({"net": model}, **settings)).model("net")


@pytest.fixture(scope="session")
def served():
    """The address of `layerscope serve lenet`, in a process of its own."""
    command = [sys.executable, "-m", "layerscope", "serve", "lenet", "--listen", "127.0.0.1:0", "--device", "cpu"]
    command += ["--log", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"127\.0\.0\.1:\d+", line)))
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def thin_python(tmp_path_factory):
    """The interpreter of a new environment that has `pip install .`, and what it takes to run a notebook."""
    folder = tmp_path_factory.mktemp("thin")
    venv.create(folder)
    python = folder / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    subprocess.run([*install, ROOT, "nbclient", "ipykernel"], check=True, capture_output=True)
    return python


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
