"""Keeps a library's progress bars and remarks off the terminal while it loads a model."""

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout


@contextmanager
def quiet() -> Iterator[None]:
    with ExitStack() as restore:
        restore.enter_context(warnings.catch_warnings(action="ignore"))
        restore.enter_context(redirect_stdout(io.StringIO()))  # torch.hub announces downloads there
        restore.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        if (hub := sys.modules.get("huggingface_hub.utils")) and not hub.are_progress_bars_disabled():
            restore.callback(hub.enable_progress_bars)
            hub.disable_progress_bars()
        if (bars := sys.modules.get("transformers.utils.logging")) and bars.is_progress_bar_enabled():
            restore.callback(bars.enable_progress_bar)
            bars.disable_progress_bar()
        yield
