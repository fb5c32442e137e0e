"""The run store."""

from layerscope.views.files import StrPath


class Run: ...


def open_run(path: StrPath) -> Run:
    raise NotImplementedError
