"""Times contenders in turn, so that a change in the machine's load meets them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

_SETTLE_SECONDS = 0.03  # OpenMP threads spin on after their work, and would be charged to the next contender.


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def _ratio(theirs: list[float], ours: list[float]) -> str:
    ratios = [one / mine for one, mine in zip(theirs, ours, strict=True)]
    return f"{statistics.median(ratios):7.2f}× ours ({min(ratios):.2f} to {max(ratios):.2f})"


def race(
    title: str,
    contenders: Mapping[str, Callable[[], Any]],
    rounds: int,
    *,
    repeat: int = 1,
    warm: bool = True,
    steady: bool = False,
    ours: int = 1,
) -> dict[str, float]:
    """Prints and returns each contender's median. The ratios are to each of the first `ours`, round by round.

    With `steady`, each timed call follows an untimed one. A virtual machine may take back memory that lay idle during
    the others' turns, and that would be charged to whichever contender holds most.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(-warm, rounds):
        for name, work in contenders.items():
            if steady:
                work()
            time.sleep(_SETTLE_SECONDS)
            start = time.perf_counter()
            for _ in range(repeat):
                result = work()
            if turn >= 0:
                times[name].append((time.perf_counter() - start) / repeat)
            del result
    print(f"\n{title}")
    own = list(times.values())[:ours]
    for index, (name, seconds) in enumerate(times.items()):
        ratios = "".join(_ratio(seconds, mine) for mine in own[:index])
        print(f"  {name:<44}{_milliseconds(statistics.median(seconds)):>8} ms{ratios}")
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def note(what: str, value: str) -> None:
    print(f"  {what:<44}{value:>11}", flush=True)
