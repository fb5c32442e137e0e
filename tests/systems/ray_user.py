"""Maps data sets on a local Ray. It runs in Ray's environment, in a network that has loopback alone."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import ray

import layerscope as ls
from benchmarks import processes
from layerscope.ray import map_layers

folder = Path(sys.argv[1])
ray.init(
    address="local",
    num_cpus=3,
    num_gpus=0,
    include_dashboard=False,
    object_store_memory=200 << 20,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[2],
)
probes = ls.tensors("features.0"), ls.tensors("features.3", pool="mean", dtype="bfloat16"), ls.prediction()

files = ray.data.read_binary_files(str(folder / "images"), include_paths=True)
with processes.layerscope("lenet", "--device", "cpu") as server:
    service = partial(ls.connect, server.address)
    map_layers(files, service, "lenet", *probes, batch_size=1, actors=2).write_parquet(folder / "service")
    damaged = ray.data.from_items([{"path": "none.png", "bytes": None}, {"path": "alone.png", "bytes": b"no image"}])
    assert not map_layers(damaged, service, "lenet", *probes).take_all()

arrays = ray.data.from_items([{"row": row, "x": x.tolist()} for row, x in enumerate(np.load(folder / "arrays.npy"))])
resident = partial(ls.embedded, "lenet", device="cpu")
map_layers(arrays, resident, "lenet", *probes, column="x", batch_size=1).write_parquet(folder / "resident")

prompts = ray.data.read_text(str(folder / "prompts.txt")).map(lambda row: row | {"prompt": row["text"]})
bert = partial(ls.embedded, {"bert": f"hf:{folder / 'bert'}"}, device="cpu")
map_layers(prompts, bert, "bert", ls.tensors("bert.embeddings"), column="text").write_parquet(folder / "text")

ray.shutdown()
