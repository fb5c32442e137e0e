"""A finished picture. Pillow is imported only where it is used, to keep `import layerscope` quick."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.views.files import StrPath, expanded, write_atomic
from layerscope.views.subject import Patches
from layerscope.views.text import printable

if TYPE_CHECKING:
    from PIL.Image import Image

Format = Literal["png", "jpeg", "webp"]
FORMATS: dict[str, Format] = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}


class Tile(NamedTuple):
    x: int
    y: int
    sample: int
    channel: int
    low: float
    high: float
    dead: bool


@dataclass(frozen=True, eq=False)
class Grid:
    """An encoded picture, and where each channel lies in it. The fields are those of `Grid` in the contract."""

    data: bytes
    format: str
    style: str
    width: int
    height: int
    tile_width: int = 0
    tile_height: int = 0
    columns: int = 0
    x: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    y: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    samples: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    channels: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    low: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    high: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    dead: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, np.bool_))
    title: str = ""
    notes: tuple[str, ...] = ()
    patches: Patches | None = None
    heights: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    @property
    def image(self) -> "Image":
        """The picture, decoded anew each time: grey for a classic style's PNG or JPEG, otherwise RGB."""
        from PIL import Image

        with Image.open(io.BytesIO(self.data), formats=("PNG", "JPEG", "WEBP")) as file:
            return file.convert("L" if file.mode == "L" else "RGB")

    @property
    def tiles(self) -> list[Tile]:
        """Each is `tile_width` × `tile_height` pixels from its `x` and `y`, unless `heights` gives it less."""
        columns = (self.x, self.y, self.samples, self.channels, self.low, self.high, self.dead)
        return [Tile(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    @property
    def suffix(self) -> str:
        """The file suffix of `data`."""
        return next((suffix for suffix, format in FORMATS.items() if format == self.format), ".png")

    def encoded(self, format: Format) -> bytes:
        """The picture as a file of this format."""
        if format == self.format:
            return self.data
        from layerscope.views.raster.encoding import encode

        return encode(np.asarray(self.image), format)

    def save(self, path: StrPath) -> Path:
        """Writes the picture in the format that the suffix names."""
        return write_atomic(path, self.encoded(picture_format(path)))

    def show(self) -> None:
        """Opens the picture in the system's viewer."""
        from PIL import ImageShow

        if not ImageShow.show(self.image):
            raise InvalidInput("there is no picture viewer to open; save the picture to a file")

    def __repr__(self) -> str:
        return f"<Grid {printable(self.title)}: {self.style}, {self.width}×{self.height} {self.format}>"

    def _repr_png_(self) -> bytes:
        from layerscope.views import notebook

        return notebook.png(self)

    def _repr_html_(self) -> str:
        from layerscope.views import notebook

        return notebook.html({self.title: self}, {})


def picture_format(path: StrPath, *others: str) -> Format:
    """The format that a path's suffix names. `others` are the caller's other suffixes, for the error."""
    if (suffix := expanded(path).suffix.lower()) not in FORMATS:
        known = ", ".join([*FORMATS, *others])
        raise InvalidInput(f"cannot tell how to save {printable(str(path))}; end its name with one of {known}")
    return FORMATS[suffix]
