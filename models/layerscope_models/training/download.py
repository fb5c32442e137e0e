"""Fetches a data set into the user's cache, from the mirrors and with the checksums that torchvision lists.

torchvision's own downloader prints a progress bar, has no timeout and leaves half-written files behind.
"""

import hashlib
import os
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from layerscope_models.errors import Missing
from layerscope_models.training.idx import TITLES
from layerscope_models.training.saving import write_atomically

TIMEOUT_SECONDS = 20
MAX_BYTES = 100 << 20


def download(dataset: str) -> Path:
    """Returns the folder. Files that are already there and whole are not fetched again."""
    import torchvision.datasets  # Takes a second, which a run with --data need not spend.

    source = getattr(torchvision.datasets, TITLES[dataset])
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "layerscope", dataset)
    folder.mkdir(parents=True, exist_ok=True)
    for name, checksum in source.resources:
        path = folder / name
        if not path.is_file() or _md5(path.read_bytes()) != checksum:
            write_atomically(path, _fetch(dataset, [mirror + name for mirror in source.mirrors], checksum))
    return folder


def _fetch(dataset: str, urls: Sequence[str], checksum: str) -> bytes:
    failures = []
    for url in urls:
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                data: bytes = response.read(MAX_BYTES)
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError):
                error.close()
            failures.append(f"{url}: {' '.join(str(getattr(error, 'reason', error)).split())}")
            continue
        if _md5(data) == checksum:
            return data
        failures.append(f"{url}: wrong checksum")
    raise Missing(
        f"{dataset} cannot be downloaded ({'; '.join(failures)}). Fetch its four idx files and pass --data DIR."
    )


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()
