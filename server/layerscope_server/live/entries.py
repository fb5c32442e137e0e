"""A model's parameters and buffers, found without `state_dict()`, which would run the script's hooks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

import torch

from layerscope_server.capture.tree import Site


@dataclass(frozen=True)
class Entry:
    """Its tensor is looked up each time, because a script may put another in its place."""

    key: str
    site: Site
    attribute: str
    is_parameter: bool

    @property
    def tensor(self) -> torch.Tensor:
        found: torch.Tensor = attrgetter(self.attribute)(self.site.module)
        return found


def list_entries(sites: Mapping[str, Site]) -> Iterator[Entry]:
    """Those of each module, by its path. The buffers that a state dict leaves out are among them."""
    for path, site in sites.items():
        module = site.module
        parameters = [name for name, value in module._parameters.items() if value is not None]
        if (originals := dict(module._modules).get("parametrizations")) is not None:
            parameters += [name for name, _ in originals.named_parameters("parametrizations")]
        for name in parameters + [name for name, value in module._buffers.items() if value is not None]:
            yield Entry(f"{path}.{name}" if path else name, site, name, name in parameters)
