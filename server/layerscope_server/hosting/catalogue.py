"""What a server offers: its models and its checkpoints."""

from collections.abc import Callable, Sequence

from layerscope.errors import InvalidInput
from layerscope.limits import Limits
from layerscope.v1 import result_pb2, service_pb2
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Tree, count_params
from layerscope_server.hosting.folders import CheckpointFolders, Folders
from layerscope_server.hosting.residency import Residency, Slot
from layerscope_server.named import dtype_text
from layerscope_server.naming.selectors import check_selectors, select_sites


def describe(resident: Resident) -> result_pb2.Start:
    return result_pb2.Start(source=resident.name, weights=resident.loaded.weights, untrained=resident.loaded.untrained)


def _buffers(tree: Tree) -> list[str]:
    sites = (tree.by_path | tree.aliases).items()
    return [f"{path}.{name}" if path else name for path, site in sites for name in list(site.module._buffers)]


def _info(slot: Slot) -> service_pb2.ModelInfo:
    copy, error = slot.current, str(slot.error or "")
    if copy is None:
        state = "loading" if slot.loading.locked() else "failed" if error else "unloaded"
        return service_pb2.ModelInfo(
            name=slot.name, spec=slot.config.spec if slot.config else "", state=state, error=error
        )
    resident = copy.resident
    loaded, (device, dtype) = resident.loaded, resident.placement
    recipes = {"images": loaded.image, "prompts": loaded.text, "sounds": loaded.sound}
    return service_pb2.ModelInfo(
        name=slot.name,
        spec=loaded.spec,
        state="attached" if resident.attachment else "ready",
        error=error,
        bytes=copy.bytes.total(),
        weights=loaded.weights,
        untrained=loaded.untrained,
        device=", ".join(map(str, copy.bytes)) if len(copy.bytes) > 1 else str(device),
        dtype=dtype_text(dtype) if dtype else "",
        params=count_params(loaded.module),
        recipe="; ".join(str(recipe) for recipe in recipes.values() if recipe),
        takes=[kind for kind, recipe in recipes.items() if recipe],
        classes=len(loaded.labels or ()),
        buffers=_buffers(resident.tree) if resident.attachment else (),
    )


class Catalogue:
    def __init__(self, limits: Limits, checkpoints: CheckpointFolders, datasets: Folders) -> None:
        self.limits = limits
        self.checkpoints = checkpoints
        self.datasets = datasets
        self.residency = Residency(limits)

    def models(self) -> list[service_pb2.ModelInfo]:
        return [_info(slot) for slot in self.residency.slots.values()]

    def manage(self, request: service_pb2.ManageModelRequest, check: Callable[[], None]) -> service_pb2.ModelInfo:
        if request.action == service_pb2.ACTION_UNLOAD:
            self.residency.unload(request.model)
            return _info(self.residency.slot(request.model))
        if request.action not in (service_pb2.ACTION_LOAD, service_pb2.ACTION_RELOAD):
            raise InvalidInput("the request has no action; set load, unload or reload")
        with self.residency.use(request.model, check, reload=request.action == service_pb2.ACTION_RELOAD):
            return _info(self.residency.slot(request.model))

    def layers(self, model: str, items: Sequence[str], check: Callable[[], None]) -> list[service_pb2.Layer]:
        check_selectors(items, self.limits)
        with self.residency.use(model, check) as resident:
            return [
                service_pb2.Layer(name=site.name, type=site.type, depth=site.depth, params=count_params(site.module))
                for site in select_sites(resident.tree, items)
            ]
