"""Servers in processes of their own, on loopback, and their memory."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    address: str = ""

    def reset_peak(self) -> None:
        Path(f"/proc/{self.pid}/clear_refs").write_text("5")

    def megabytes(self, field: str = "VmHWM") -> float:
        """Resident memory: by default, its peak since `reset_peak`."""
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024 / 1e6

    def family_megabytes(self) -> float:
        """The peaks of this process and its descendants together."""
        tasks = Path(f"/proc/{self.pid}/task").glob("*/children")
        children = [Process(int(pid)) for task in tasks for pid in task.read_text().split()]
        return self.megabytes() + sum(child.family_megabytes() for child in children)


THIS = Process(os.getpid())


@contextmanager
def started(*arguments: str, python: str = sys.executable, env: dict[str, str] | None = None) -> Iterator[Process]:
    """Runs `python -m …` until it has printed its address."""
    command = [python, "-m", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, env=os.environ | (env or {}), **pipes) as process:
        try:
            printed = ""
            while not (found := re.search(r"127\.0\.0\.1:[1-9]\d*", printed)):
                if not (line := process.stdout.readline()):
                    raise RuntimeError(f"{' '.join(command)} ended early:\n{printed}")
                printed += line
            yield Process(process.pid, found[0])
        finally:
            process.terminate()


def layerscope(*arguments: str):
    return started("layerscope", "serve", *arguments, "--listen", "127.0.0.1:0", "--log", os.devnull)
