"""What a call costs when there is next to nothing to do, and what starting costs."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import layerscope as ls
from benchmarks import models, processes
from benchmarks.peers import handwritten
from benchmarks.timing import race
from layerscope_models.config import model_config
from layerscope_models.loading import load


def _command(*arguments: object):
    return partial(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL)


def run() -> None:
    local, x = load(model_config(spec="lenet")).module, np.random.default_rng(0).random((1, 1, 32, 32), np.float32)
    with (
        processes.layerscope("lenet") as server,
        processes.started(handwritten.__name__) as peer,
        ls.connect(server.address) as scope,
    ):
        net, empty = scope.model("lenet"), handwritten.empty_call(peer.address)
        models.assert_equal(net.activations(x), models.hooked_pass(local, x))
        contenders = {
            "layerscope": partial(net.activations, x),
            "floor: a bare pass and an empty gRPC call": lambda: (models.bare_pass(local, x), empty()),
        }
        race("All 11 layers of LeNet, one round trip", contenders, 9, repeat=200)
    floor = {"import grpc, numpy": _command(sys.executable, "-c", "import grpc, numpy")}
    for code in ("import layerscope", "from layerscope import connect"):
        race("Importing", {code: _command(sys.executable, "-c", code), **floor}, 9)
    script = Path(sys.executable).with_name("layerscope")
    race("Starting the command line", {"layerscope --help": _command(script, "--help"), **floor}, 9)
