"""Training scripts that the tests run in processes of their own."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

import layerscope as ls
from tests.live.loops import network, outcome, train
from tests.oracle import assert_same


def unclosed():
    """Ends with no `close()`, after forking workers that call the model too."""
    model = network()
    print(ls.attach(model, listen="127.0.0.1:0").address, flush=True)
    input()
    loader = DataLoader(
        torch.randn(4, 3, 8, 8),
        2,
        num_workers=2,
        multiprocessing_context="fork",
        collate_fn=lambda xs: model(torch.stack(xs)).detach(),
    )
    assert len(list(loader)) == 2
    with torch.no_grad():
        for _ in range(40):
            model(torch.randn(2048, 3, 8, 8))
    print("done", flush=True)


def distributed(rank, folder):
    dist.init_process_group("gloo", init_method=Path(folder, "store").as_uri(), rank=int(rank), world_size=2)

    def run(attach=None):
        model = network()
        handle = ls.attach(model, listen="127.0.0.1:0") if attach == "before" else None
        wrapped = DistributedDataParallel(model)
        handle = ls.attach(wrapped, listen="127.0.0.1:0") if attach == "after" else handle
        torch.manual_seed(dist.get_rank())
        if not handle or dist.get_rank():
            assert not handle or handle.address is None
            train(model, 3, wrapped)
            return outcome(model)
        with ls.connect(handle.address) as scope, scope.model("model").watch(ls.tensors("*@grad"), ls.stats()) as steps:
            reduced = train(model, 3, wrapped)
            handle.close()
            for step, want in zip(steps, reduced, strict=True):
                assert_same(step.by_probe[0], want)
                assert "block.bn" in step.results
        return outcome(model)

    expected = run()
    assert_same(run("before"), expected)
    assert_same(run("after"), expected)
    dist.destroy_process_group()
    print("same")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    globals()[sys.argv[1]](*sys.argv[2:])
