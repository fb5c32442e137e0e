"""Every failure as one line on stderr and an exit status."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import typer

from layerscope.cli.terminal import note
from layerscope.errors import Error

# Some remedies name Python functions, which are flags here. A user's file name is in quotes, and stays.
_FLAGS = {"image": "--pixels", "text": "--text", "embedded": "the flags that --help lists"}
_PYTHON_REMEDY = re.compile(rf"(?<= )ls\.({'|'.join(_FLAGS)})(\([^()]*\))?(?![\w.'])")


def complain(message: object) -> None:
    text = _PYTHON_REMEDY.sub(lambda match: _FLAGS[match[1]], str(message))
    # A connection string in the wrong place comes back in the complaint about it.
    text = re.sub(r"(layerscope:/+)\S*@", r"\1…@", text)
    note(f"error: {text}")


def _fail(message: object, status: int = 1) -> NoReturn:
    with suppress(OSError):
        complain(message)
    raise SystemExit(status)


@contextmanager
def plain_failures() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except typer.Exit:
        raise
    except Error as error:
        _fail(error)
    except KeyboardInterrupt:
        _fail("interrupted before the command finished; run it again for a whole result", 130)
    except BrokenPipeError:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        _fail("the pipe closed before all output was written; send it to a file to keep it all", 141)
    except Exception as error:
        # The class of typer's usage errors is private, and has moved between its versions.
        if hasattr(error, "format_message"):
            command = getattr(getattr(error, "ctx", None), "command_path", "layerscope")
            _fail(f"{error.format_message().rstrip('.?')}; see `{command} --help`", 2)
        if os.environ.get("LAYERSCOPE_TRACEBACK"):
            raise
        if isinstance(error, OSError):
            _fail(f"cannot use {error.filename or 'a file'}: {error.strerror or error}; check the path and the disk")
        _fail(f"{type(error).__name__}: {error}; set LAYERSCOPE_TRACEBACK=1 to see where")
