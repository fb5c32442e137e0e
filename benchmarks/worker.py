"""Calls a client in a process of its own, which may be in an environment with other libraries than ours."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

TOOLS = Path(__file__).parents[1] / ".tools"


def python_of(peer: str) -> str:
    return str(TOOLS / peer / "bin/python")


def digest(arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    return {name: hashlib.sha1(np.ascontiguousarray(array)).hexdigest() for name, array in arrays.items()}


def answer(functions: Mapping[str, Callable]) -> None:
    """The peer's side: a line in for each call, and a line out."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever the peer prints stays out of the replies.
    for line in sys.stdin:
        name, arguments, check = json.loads(line)
        result = functions[name](*arguments)
        number = result if isinstance(result, float) else None
        print(json.dumps(digest(result) if check else number), file=replies, flush=True)
        del result


class Worker:
    def __init__(self, process: subprocess.Popen) -> None:
        self.pid = process.pid
        self._process = process

    def __call__(self, name: str, *arguments: object, check: bool = False) -> dict[str, str] | float | None:
        """Gives the result if it is a number, or with `check` its `digest`."""
        print(json.dumps([name, arguments, check]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


@contextmanager
def worker(python: str, module: str, *arguments: str, env: Mapping[str, str] | None = None) -> Iterator[Worker]:
    command = [python, "-W", "ignore", "-m", module, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env={**os.environ, **(env or {})}, **pipes) as process:
        yield Worker(process)
