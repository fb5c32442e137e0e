"""A model, its inputs and the channels that are switched off."""

from dataclasses import dataclass, field, replace
from typing import Any

import layerscope as ls
from layerscope.ui.backend import Backend, exactly
from layerscope.ui.fields import Fields


@dataclass(frozen=True)
class Question:
    """Equal questions have equal answers, so it serves as a cache's key."""

    backend: Backend = field(compare=False)
    model: str
    images: tuple[str, ...]
    prompts: tuple[str, ...]
    off: tuple[tuple[str, int], ...]
    visit: str
    """New with each load of the page, which so sees weights that were reloaded."""

    @classmethod
    def read(cls, backend: Backend, fields: Fields) -> "Question":
        images, prompts = tuple(fields.many("images", str, 2)), tuple(fields.many("prompts", str, 2))
        if bool(images) == bool(prompts):
            raise ls.InvalidInput("the model needs one kind of input; drop in an image, or type a prompt")
        off = [(each.one("layer", str), each.one("channel", int)) for each in map(Fields, fields.many("off", dict, 64))]
        return cls(backend, fields.one("model", str), images, prompts, tuple(off), fields.maybe("visit", str) or "")

    def __len__(self) -> int:
        return len(self.images or self.prompts)

    def only(self, sample: int) -> "Question":
        if sample >= len(self):
            raise ls.InvalidInput("there is no such input; pick another")
        return replace(self, images=self.images[sample : sample + 1], prompts=self.prompts[sample : sample + 1])

    @property
    def net(self) -> ls.Model:
        return self.backend.model(self.model)

    @property
    def x(self) -> Any:
        return ls.text(self.prompts) if self.prompts else [self.backend.image(key) for key in self.images]

    @property
    def call(self) -> dict[str, Any]:
        """The options of any call that answers it."""
        edits = [ls.zero(exactly(layer), channels=[channel]) for layer, channel in self.off]
        return {"timeout": self.backend.timeout} | ({"edits": edits} if edits else {})

    def inspect(self, probe: ls.Probe, *, until: str = "@output") -> ls.Inspection:
        """The pass ends with the module call that gives the tensor `until`."""
        stop = None if "@" in until else until.partition("/")[0]
        return self.net.inspect(self.x, probe, stop_after=stop, **self.call)

    @property
    def edits_text(self) -> str:
        """What ends the arguments of each call in `python`."""
        return ", edits=edits" if self.off else ""

    def python(self, *lines: str) -> str:
        """`lines` may use `net`, `x` and `edits`."""
        files = ["a.png", "b.png"][: len(self)]
        x = f"ls.text({list(self.prompts)!r})" if self.prompts else f"{files!r}  # your images"
        head = [f"net = scope.model({self.model!r})", f"x = {x}"]
        if self.off:
            edits = ", ".join(f"ls.zero({exactly(layer)!r}, channels=[{channel}])" for layer, channel in self.off)
            head.append(f"edits = [{edits}]")
        return self.backend.python(*head, *lines)
