"""Replicas whose data sets have the same names and sizes."""

from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

import layerscope as ls
from layerscope._seam import serve as start_server
from layerscope.listening import Listening
from layerscope.runs import writer
from tests.relay import Relay

FILES, PROBE = 200, ls.tensors("@input", pool="max")


@pytest.fixture
def replicas(tmp_path):
    """Gives a model, and a function that moves it to a replica in which the given files are white."""

    def start(name, white):
        (folder := tmp_path / name / "data").mkdir(parents=True)
        for number in range(FILES):  # Every BMP has the same size, and the quick fingerprint reads no odd one.
            Image.new("L", (2, 2), 255 if number in white else number).save(folder / f"{number:03}.bmp")
        server = start_server("lenet", listen=Listening("127.0.0.1:0", token="secret"), datasets=[folder.parent])
        stack.callback(server.stop)
        return server.address

    def fail_over(*white):
        relay.target = start(f"without {white}", white)
        relay.cut()

    with ExitStack() as stack:
        relay = stack.enter_context(Relay(start("first", ())))
        yield stack.enter_context(ls.connect(relay.address, token="secret")).model("lenet"), fail_over


def levels(values):
    return (np.asarray(values) * 255).round().ravel().tolist()


def test_a_stream_yields_the_results_of_one_data_set(replicas):
    (net, fail_over), seen = replicas, []
    with pytest.raises(ls.InvalidInput, match=r"other contents in '013\.bmp'"):
        for batch in net.stream(ls.remote("data"), PROBE, batch_size=10):
            seen += levels(batch.results["@input"])
            if len(seen) == 30:
                fail_over(99)  # Nothing has come of this one yet, so all results are the new replica's too.
            if len(seen) == 120:
                fail_over(13, 99, 199)
    assert 120 <= len(seen) < FILES
    assert seen == [255 if number == 99 else number for number in range(len(seen))]


@pytest.mark.parametrize("resumed", [False, True])
def test_a_run_stores_the_results_of_one_data_set(replicas, tmp_path, monkeypatch, resumed):
    net, fail_over = replicas

    def add(self, entry, add=writer.Writer.add):
        add(self, entry)
        if resumed and entry.end == 20:
            raise KeyboardInterrupt
        if entry.end == 40:
            fail_over(13, 199)

    monkeypatch.setattr(writer.Writer, "add", add)
    for error in [KeyboardInterrupt] * resumed + [ls.InvalidInput]:
        with pytest.raises(error):
            net.evaluate(ls.remote("data"), PROBE, out=tmp_path / "run", batch_size=10)
    assert not ls.open_run(tmp_path / "run").complete
    fail_over()
    run = net.evaluate(ls.remote("data"), PROBE, out=tmp_path / "run", batch_size=10)
    assert levels(run.tensor("@input")) == list(range(FILES))
