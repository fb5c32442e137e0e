"""Arrow Flight with cloning hooks: a record batch a layer, with no copy on either end beyond Flight's own."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from pyarrow import flight

_SCHEMA = pa.schema([("values", pa.float32())])


def _write(writer, name: str, array: np.ndarray) -> None:
    batch = pa.record_batch([pa.array(array.reshape(-1))], schema=_SCHEMA)
    writer.write_with_metadata(batch, pa.py_buffer(json.dumps([name, array.shape]).encode()))


def _read(chunk) -> tuple[str, np.ndarray]:
    name, shape = json.loads(chunk.app_metadata.to_pybytes())
    return name, chunk.data.column(0).to_numpy().reshape(shape)


def client(address: str):
    connection = flight.connect(f"grpc://{address}")

    def call(x: np.ndarray) -> dict[str, np.ndarray]:
        writer, reader = connection.do_exchange(flight.FlightDescriptor.for_command(b"layers"))
        with writer:
            writer.begin(_SCHEMA)
            _write(writer, "input", x)
            writer.done_writing()
            return dict(map(_read, reader))

    return call


if __name__ == "__main__":
    import sys

    from benchmarks import models

    model = getattr(models, sys.argv[1] if sys.argv[1:] else "resnet50")()
    one_thread = ThreadPoolExecutor(1)  # torch's caches are per thread, and Flight changes threads between calls.

    class Server(flight.FlightServerBase):
        def do_exchange(self, _context, _descriptor, reader, writer):
            _, x = _read(reader.read_chunk())
            writer.begin(_SCHEMA)
            for name, value in one_thread.submit(models.hooked_pass, model, x.copy()).result().items():
                _write(writer, name, value)

    server = Server("grpc://127.0.0.1:0")
    print(f"127.0.0.1:{server.port}", flush=True)
    server.serve()
