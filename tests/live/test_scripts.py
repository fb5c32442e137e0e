import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import layerscope as ls


@contextmanager
def script(*arguments):
    command, pipe = [sys.executable, "-m", "tests.live.script", *map(str, arguments)], subprocess.PIPE
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[2], stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_script_exits_without_close_though_a_watcher_is_stalled():
    with script("unclosed") as process, ThreadPoolExecutor() as pool:
        address = process.stdout.readline().strip()
        with ls.connect(address) as one, ls.connect(address) as other, one.model("model").watch(ls.tensors()):
            reading = pool.submit(list, other.model("model").watch(ls.stats("fc")))
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "done\n"
            assert (process.wait(15), process.stderr.read()) == (0, "")
            assert [step.index for step in reading.result()] == list(range(40))


def test_ddp_is_unchanged_and_rank_0_sends_reduced_gradients(tmp_path):
    with script("distributed", 0, tmp_path) as first, script("distributed", 1, tmp_path) as second:
        for process in (first, second):
            printed, errors = process.communicate(timeout=120)
            assert printed.endswith("same\n"), errors
