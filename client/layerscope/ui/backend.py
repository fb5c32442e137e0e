"""What the viewer reaches, and the Python that reaches the same."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import layerscope as ls
from layerscope.ui.cache import Cache
from layerscope.ui.fields import Fields
from layerscope.ui.replies import Json

UPLOAD_BYTES = 32 << 20


@dataclass(frozen=True)
class Backend:
    connection: ls.Scope | None
    timeout: float | None
    opening: str | None
    uploads: Cache[bytes] = field(default_factory=lambda: Cache(128 << 20))

    @property
    def scope(self) -> ls.Scope:
        if self.connection is None:
            raise ls.NotFound("the viewer has no models; start it with a MODEL or --server")
        return self.connection

    def model(self, name: str) -> ls.Model:
        return self.scope.model(name, timeout=self.timeout)

    def catalogue(self, _: Fields) -> Json:
        if self.connection is None:
            return {"models": [], "server": ""}
        models = [asdict(info) for info in self.scope.models(timeout=self.timeout)]
        return {"models": models, "server": "" if self.opening else self.scope.address}

    def modules(self, fields: Fields) -> Json:
        return {"modules": [asdict(each) for each in self.model(fields.one("model", str)).layers(timeout=self.timeout)]}

    def keep(self, image: bytes) -> str:
        """Holds an image in memory, under a name that follows from its bytes."""
        self.uploads.put(key := hashlib.sha256(image).hexdigest()[:16], image, len(image))
        return key

    def image(self, key: str) -> bytes:
        if (image := self.uploads.get(key)) is None:
            raise ls.NotFound("the viewer no longer holds this image; drop it in again")
        return image

    def python(self, *lines: str) -> str:
        opening = self.opening or f"ls.connect({self.scope.address!r})"
        return "\n".join(["import layerscope as ls", "", f"with {opening} as scope:", *(f"    {x}" for x in lines)])


def keywords(options: Mapping[str, Any]) -> str:
    """As they follow a call's other arguments."""
    return "".join(f", {key}={value!r}" for key, value in options.items())


def exactly(name: str) -> str:
    """The selector of one tensor. Without its number, a first call's name selects the later calls too."""
    path, slash, keys = name.partition("/")
    return name if "#" in path or "@" in path else f"{path}#0{slash}{keys}"


def picture_options(fields: Fields) -> dict[str, Any]:
    """The server checks their values."""
    options: dict[str, Any] = {key: fields.maybe(key, str) for key in ("style", "sort", "scale")}
    if options["style"] == "pca":
        del options["sort"], options["scale"]
    options["width"] = fields.maybe("width", int)
    if (channel := fields.maybe("channel", int)) is not None:
        options["channels"] = [channel]
    return {key: value for key, value in options.items() if value}
