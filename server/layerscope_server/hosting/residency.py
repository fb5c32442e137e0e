"""Which models are in memory: loading on demand, and making room by dropping the least recently used."""

import ctypes
import gc
import platform
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from layerscope.errors import Error, InvalidInput, NotFound
from layerscope.limits import Limits
from layerscope_models.config import ModelConfig
from layerscope_models.devices import choose_device
from layerscope_models.loaded import LoadedModel
from layerscope_models.loading import load
from layerscope_server.capture.resident import Resident
from layerscope_server.failures import public_error
from layerscope_server.hosting.admission import Admission

Check = Callable[[], None]

_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 30  # How long a load waits for busy models to finish and give up their room.
_GPU_SHARE = 0.8


@dataclass(eq=False)
class Copy:
    """One loading of a model. After a reload, the old copy lasts as long as the calls that use it."""

    resident: Resident
    bytes: Counter[torch.device]
    users: int = 0
    last_used: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class Slot:
    name: str
    config: ModelConfig | None
    """None for a live module, which is neither loaded nor dropped."""
    current: Copy | None = None
    error: Error | None = None
    failed_at: float = 0
    loading: threading.Lock = field(default_factory=threading.Lock)


def bytes_by_device(module: nn.Module) -> Counter[torch.device]:
    sizes: Counter[torch.device] = Counter()
    for tensor in chain(module.parameters(), module.buffers()):
        if not is_lazy(tensor) and not tensor.is_meta:
            sizes[tensor.device] += tensor.numel() * tensor.itemsize
    return sizes


def _destination(config: ModelConfig) -> torch.device:
    """Where the operator says, or the GPU with most room."""
    device = choose_device(config.device)
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", max(range(torch.cuda.device_count()), key=lambda i: torch.cuda.mem_get_info(i)[0]))
    return device


class Residency:
    def __init__(self, limits: Limits) -> None:
        self.slots: dict[str, Slot] = {}
        self._limits = limits
        self._admission = Admission(limits)
        self._copies: list[Copy] = []
        self._changed = threading.Condition()

    def configure(self, name: str, config: ModelConfig) -> None:
        self.slots[name] = Slot(name, config)

    def borrow(self, name: str, loaded: LoadedModel, *, trained_by_owner: bool = False) -> Resident:
        resident = Resident(name, loaded, self._admission, borrowed=True, trained_by_owner=trained_by_owner)
        self.slots[name] = Slot(name, None, Copy(resident, bytes_by_device(loaded.module)))
        return resident

    def slot(self, name: str) -> Slot:
        if name not in self.slots:
            raise NotFound.among("model", name, self.slots)
        return self.slots[name]

    @contextmanager
    def use(self, name: str, check: Check = lambda: None, *, reload: bool = False) -> Iterator[Resident]:
        """The model, loaded if need be, and kept in memory until the block ends. `check` raises to stop waiting."""
        slot, asked = self.slot(name), time.monotonic()
        copy = None if reload else self._hold(slot)
        while copy is None:
            check()
            if slot.loading.acquire(timeout=_POLL_SECONDS):
                try:
                    if slot.error and slot.failed_at > asked:
                        raise type(slot.error)(str(slot.error))  # It failed while this call waited for it.
                    copy = (None if reload else self._hold(slot)) or self._load(slot, check)
                finally:
                    slot.loading.release()
        try:
            yield copy.resident
        finally:
            with self._changed:
                copy.users -= 1
                copy.last_used = time.monotonic()
                self._sweep()
                self._changed.notify_all()

    def unload(self, name: str) -> None:
        slot = self.slot(name)
        self._config(slot)
        with slot.loading, self._changed:
            slot.current = slot.error = None
            self._sweep()

    def close(self) -> None:
        with self._changed:
            self.slots = {}
            self._sweep(collect=False)

    def _config(self, slot: Slot) -> ModelConfig:
        if slot.config is None:
            raise InvalidInput(f"{slot.name} is a live module, which is always as its owner has it; nothing to load")
        return slot.config

    def _hold(self, slot: Slot) -> Copy | None:
        with self._changed:
            if slot.current:
                slot.current.users += 1
            return slot.current

    def _load(self, slot: Slot, check: Check) -> Copy:
        config, copy = self._config(slot), None
        try:
            # On the CPU first, since only then is it known how much room it needs.
            device = None if config.device_map else _destination(config)
            loaded = load(config if device is None else config.model_copy(update={"device": "cpu"}))
            sizes = bytes_by_device(loaded.module)
            resident = Resident(slot.name, loaded, self._admission, borrowed=False)
            copy = Copy(resident, sizes if device is None else Counter({device: sizes.total()}), users=1)
            self._make_room(copy, check)
            if device is not None:
                loaded.module.to(device)
        except Exception as failure:
            with self._changed:
                if copy:
                    copy.users = 0
                    self._sweep()
            check()
            slot.error, slot.failed_at = (
                public_error(failure) or Error(f"cannot load {slot.name}: {failure}"),
                time.monotonic(),
            )
            raise type(slot.error)(str(slot.error)) from None
        with self._changed:
            slot.current, slot.error = copy, None
            self._sweep()
        return copy

    def _budget(self, device: torch.device) -> int | None:
        if self._limits.model_bytes is None and device.type == "cuda":
            return int(_GPU_SHARE * torch.cuda.get_device_properties(device).total_memory)
        return self._limits.model_bytes

    def _make_room(self, new: Copy, check: Check) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with self._changed:
            for device, size in new.bytes.items():
                budget = self._budget(device)
                while budget and (total := size + sum(copy.bytes[device] for copy in self._copies)) > budget:
                    if size > budget or time.monotonic() > deadline:
                        raise self._limits.exceeded("model_bytes", size if size > budget else total, budget)
                    idle = [copy for copy in self._copies if copy.bytes[device] and not copy.users]
                    # Dropping some is no use until enough of them are idle.
                    if total - sum(copy.bytes[device] for copy in idle) <= budget:
                        self.slots[min(idle, key=lambda copy: copy.last_used).resident.name].current = None
                        self._sweep()
                    else:
                        self._changed.wait(_POLL_SECONDS)
                        check()
            self._copies.append(new)

    def _sweep(self, *, collect: bool = True) -> None:
        """Frees each copy that is neither current nor in use."""
        current = [slot.current for slot in self.slots.values()]
        unused = [copy for copy in self._copies if not copy.users and copy not in current]
        for copy in unused:
            self._copies.remove(copy)
            copy.resident.close()
        if unused and collect:
            gc.collect()
            torch.cuda.empty_cache()
            if platform.libc_ver()[0] == "glibc":
                ctypes.CDLL(None).malloc_trim(0)  # It would keep what lies between the blocks still in use.
