"""nginx on loopback, with the example's configuration."""

import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

CONFIG = Path(__file__).parents[2] / "examples/nginx.conf"


@contextmanager
def balanced(nginx, first, second):
    """The address of a balancer over two replicas."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        front = probe.getsockname()
    address, config = "{}:{}".format(*front), CONFIG.read_text()
    for port, actual in {50060: address, 50061: first, 50062: second}.items():
        config = config.replace(f" 127.0.0.1:{port}", f"\t{actual}")
    with tempfile.TemporaryDirectory(prefix="layerscope-nginx-") as prefix:
        (path := Path(prefix, "nginx.conf")).write_text(config)
        with subprocess.Popen([nginx, "-p", prefix, "-e", "stderr", "-c", path]) as process:
            try:
                while not Path(prefix, "nginx.pid").exists():  # Written once it listens.
                    assert process.poll() is None, "nginx did not start"
                    time.sleep(0.01)
                yield address
            finally:
                process.terminate()
