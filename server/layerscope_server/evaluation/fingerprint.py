"""What must stay the same for two batches' results to belong together."""

from collections.abc import Callable
from contextlib import suppress

import torch
from xxhash import xxh3_128

from layerscope_models.errors import BadInput
from layerscope_server.capture.resident import Resident
from layerscope_server.named import dense
from layerscope_server.naming.nested import tensors_in_call
from layerscope_server.probes.tensors import as_bytes

_COPY_BYTES = 64 << 20
_SET_FOR_A_PASS = ("training", "use_nested_tensor")
_PROMPT = "The 2 naïve Cafés, 東京!"


def _settings(module: torch.nn.Module) -> list[tuple[str, object]]:
    """The numbers and switches, such as a stride or an epsilon, that change a result and are in no state dict."""
    return sorted(
        (name, value)
        for name, value in vars(module).items()
        if not name.startswith("_") and name not in _SET_FOR_A_PASS
        if all(isinstance(each, int | float) for each in (value if isinstance(value, tuple) else (value,)))
    )


def weights_fingerprint(resident: Resident, check: Callable[[], None], *, live: bool) -> str:
    """Of every byte. A `live` module is read each time: a write through `.data` leaves no other trace."""
    tree = resident.tree
    if live or resident.lazy or "fingerprint" not in resident.facts:
        digest, holder = xxh3_128(), object()
        try:
            resident.turns.take(holder, check)  # A pass may change buffers until it ends.
            digest.update(repr([(site.name, site.type, _settings(site.module)) for site in tree.sites]).encode())
            for key, _, tensor in tree.state():
                check()
                digest.update(f"{key} {tensor.dtype} {tuple(tensor.shape)}".encode())
                for piece in () if tensor.is_meta else as_bytes(dense(tensor)).split(_COPY_BYTES):
                    digest.update(piece.cpu().numpy().data)
        finally:
            resident.turns.leave(holder)
        resident.facts["fingerprint"] = digest.hexdigest()
    return str(resident.facts["fingerprint"])


def preprocessing_fingerprint(resident: Resident) -> str:
    loaded = resident.loaded
    facts: list[object] = [*map(str, (loaded.image, loaded.text, loaded.sound)), loaded.activation, loaded.predicts]
    if loaded.text:
        # Two tokenizers may have one description.
        with suppress(BadInput):
            feed = loaded.text([_PROMPT])
            facts += [feed.tokens, *(each.tolist() for _, each in tensors_in_call(feed.args, feed.kwargs))]
    return xxh3_128(ascii(facts).encode()).hexdigest()
