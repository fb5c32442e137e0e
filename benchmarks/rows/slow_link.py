"""Every leaf output of a pretrained ResNet-50 for a photo, over 1 Gbit/s. The link has its own network namespace."""

import shutil
import subprocess
import sys
from functools import partial

_SHAPE = "ip link set lo up && tc qdisc add dev lo root tbf rate 1gbit burst 1mb latency 50ms"
_UNSHARE = ["unshare", "--net", "--map-root-user"]


def run() -> None:
    if not shutil.which("unshare") or subprocess.run([*_UNSHARE, "sh", "-c", _SHAPE], capture_output=True).returncode:
        print("\nThe slow link is skipped: it needs unshare, iproute2 and leave to make a network namespace")
        return
    from benchmarks import models

    models.pretrained()  # Downloads it while there is a network.
    script = f'{_SHAPE} && HF_HUB_OFFLINE=1 exec "$0" -m {__name__}'
    sys.stdout.flush()
    subprocess.run([*_UNSHARE, "sh", "-c", script, sys.executable], check=True)


def _measure() -> None:
    import layerscope as ls
    from benchmarks import models, processes
    from benchmarks.peers import flight
    from benchmarks.timing import race

    x = models.photo()
    with (
        processes.layerscope(models.spec("pretrained")) as server,
        processes.started(flight.__name__, "pretrained") as peer,
        ls.connect(server.address) as scope,
    ):
        net, theirs = scope.model("pretrained"), flight.client(peer.address)
        models.assert_equal(net.activations(x), theirs(x))
        for options in ({}, {"dtype": "bfloat16"}):
            contenders = {"layerscope": partial(net.activations, x, **options), "Arrow Flight": partial(theirs, x)}
            race(f"All layers over 1 Gbit/s, {options.get('dtype', 'lossless')}", contenders, 5)


if __name__ == "__main__":
    _measure()
