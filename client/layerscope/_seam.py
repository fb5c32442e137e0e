"""The one place where the client reaches the server package, and with it torch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from layerscope._channel import Channel
from layerscope._client import Scope
from layerscope._endpoint import Endpoint, wants_shared_memory
from layerscope.addresses import parse_address
from layerscope.errors import InvalidInput, Unavailable
from layerscope.limits import Limits
from layerscope.listening import Listening
from layerscope.views.files import StrPath

if TYPE_CHECKING:
    from layerscope_server.entry import Attached, Server


@contextmanager
def _server_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"running models needs the server extra ({error.name} is missing); "
            'install it with `pip install ".[server]"` in a clone of layerscope, or connect to a server'
        ) from None


def serve(
    models: Any,
    *,
    listen: str | Listening | None,
    limits: Limits | None = None,
    config: StrPath | None = None,
    checkpoints: Sequence[StrPath] = (),
    datasets: Sequence[StrPath] = (),
    lazy: bool = False,
    **settings: Any,
) -> "Server":
    """A running server, with its `address`, `wait()` and `stop()`. The arguments are as for `embedded`."""
    with _server_extra():
        from layerscope_server import entry
    listening = listen if isinstance(listen, Listening) else Listening(listen)
    with entry.public_errors():
        catalogue = entry.make_catalogue(listening, limits, checkpoints, datasets)
        return entry.start(catalogue, listening, models, config, settings, lazy=lazy)


@contextmanager
def train(name: str, **options: Any) -> Iterator[Any]:
    """The epochs of a reference network's training, as an iterator."""
    with _server_extra():
        from layerscope_server import entry
    with entry.public_errors():
        yield entry.training.train(name, **options)


def attach(model: Any, *, name: str = "model", listen: str = "127.0.0.1:50051", **options: Any) -> "Attached":
    """Lets clients `watch` a model while this script trains it, and returns a handle with `address` and `close()`.

    `options` are `token=`, `limits=`, model settings such as `labels=` and `image=`, and these flags of
    `layerscope serve`: `token_file=`, `auth=`, `tls=`, `tls_cert=`, `tls_key=`, `tls_client_ca=`, `advertise=`,
    `metrics=` and `log=`.
    """
    with _server_extra():
        from layerscope_server import entry
    with entry.public_errors():
        return entry.attach(model, name, listen, options)


def embedded(
    *models: Any,
    config: StrPath | None = None,
    checkpoints: Sequence[StrPath] = (),
    shared_memory: bool | None = None,
    **settings: Any,
) -> Scope:
    """Runs the real server in this process, on a private socket, until the scope is closed.

    Each of `models` is a spec of `layerscope serve`, a list of them, or a dict from names to specs, to live
    `nn.Module`s, or to dicts of the settings that `models.toml` takes (with `module` in place of `spec` for a live
    one). `settings`, such as `weights=` and `device=`, apply to each, and `limits=ls.Limits(...)` to the server.
    With `lazy=True`, each model is loaded on its first use. A live module is left as it was found.
    `shared_memory` is as for `connect`.
    """
    if "listen" in settings:
        raise InvalidInput("an embedded server is private; to listen, use `layerscope serve` or ls.attach")
    shared_memory = wants_shared_memory(True, {"shared_memory": shared_memory})
    server = serve(models, listen=None, config=config, checkpoints=checkpoints, **settings)
    return Scope(Channel(Endpoint(parse_address(server.address), shared_memory=shared_memory)), server.stop)
