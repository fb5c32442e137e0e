"""What a server offers: its models and its checkpoints."""

from collections.abc import Sequence

from layerscope.errors import NotFound
from layerscope.v1 import result_pb2, service_pb2
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import count_params
from layerscope_server.checkpoint_folders import CheckpointFolders
from layerscope_server.named import dtype_text
from layerscope_server.selectors import select_sites


def describe(resident: Resident) -> result_pb2.Start:
    return result_pb2.Start(source=resident.name, weights=resident.loaded.weights, untrained=resident.loaded.untrained)


def _info(resident: Resident) -> service_pb2.ModelInfo:
    loaded, (device, dtype) = resident.loaded, resident.placement
    return service_pb2.ModelInfo(
        name=resident.name,
        spec=loaded.spec,
        weights=loaded.weights,
        untrained=loaded.untrained,
        device=str(device),
        dtype=dtype_text(dtype) if dtype else "",
        params=count_params(loaded.module),
        recipe="; ".join(str(recipe) for recipe in (loaded.image, loaded.text, loaded.sound) if recipe),
        classes=len(loaded.labels or ()),
    )


class Catalogue:
    def __init__(self, checkpoints: CheckpointFolders) -> None:
        self.checkpoints = checkpoints
        self._residents: dict[str, Resident] = {}

    def add(self, resident: Resident) -> None:
        self._residents[resident.name] = resident

    def clear(self) -> None:
        self._residents = {}

    def model(self, name: str) -> Resident:
        if name not in self._residents:
            raise NotFound.among("model", name, self._residents)
        return self._residents[name]

    def models(self) -> list[service_pb2.ModelInfo]:
        return [_info(resident) for resident in self._residents.values()]

    def layers(self, model: str, items: Sequence[str]) -> list[service_pb2.Layer]:
        return [
            service_pb2.Layer(name=site.name, type=site.type, depth=site.depth, params=count_params(site.module))
            for site in select_sites(self.model(model).tree, items)
        ]
