"""A folder of images on the server."""

import os
from collections.abc import Callable
from pathlib import Path

from layerscope.errors import InvalidInput, NotFound
from layerscope.evaluation.listing import is_listed, list_images, read_sample
from layerscope.limits import Limits
from layerscope_server.hosting.folders import Folders, is_under


class Dataset:
    def __init__(self, folders: Folders, name: str) -> None:
        found = folders.find(name)
        if found is None and not folders.roots:
            raise NotFound("this server offers no data sets; start it with --datasets DIR, or send your own files")
        if found is None or not found[0].is_dir():
            raise NotFound(f"the server has no data set {name[:200]!r}; name a folder under its --datasets folder")
        self._name, (self._folder, self._root) = name, found

    def _allows(self, path: Path) -> bool:
        return self._root is None or is_under(path, self._root)

    def listing(self, check: Callable[[], None]) -> tuple[list[bytes], str]:
        """The files, and their fingerprint."""

        def allows(path: Path) -> bool:
            check()
            return self._allows(path)

        names, digest = list_images(self._folder, self._name, allows)
        return [os.fsencode(name) for name in names], digest

    def read(self, name: str, limits: Limits) -> bytes:
        if not is_listed(name) or not self._allows(self._folder / name):
            raise InvalidInput("it is no image under the server's --datasets folder; copy it there")
        return read_sample(self._folder / name, lambda size: limits.check("input_bytes", size))
