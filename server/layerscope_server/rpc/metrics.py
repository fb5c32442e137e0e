"""Prometheus metrics. A label is a method, a status or a configured model's name, and never a caller's own text."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from layerscope.addresses import Address
from layerscope.errors import InvalidInput, Unavailable
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.rpc.address import listen_address
from layerscope_server.rpc.calls import Call, Calls

_SECONDS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000)


class _Models(Collector):
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def collect(self) -> Iterator[GaugeMetricFamily]:
        sizes = GaugeMetricFamily("layerscope_model_bytes", "Memory of each model.", labels=["model", "state"])
        for model in self._catalogue.models():
            sizes.add_metric([model.name, model.state], model.bytes)
        yield sizes


class Metrics:
    def __init__(self, listen: str | int, catalogue: Catalogue, calls: Calls) -> None:
        address = listen_address(f"127.0.0.1:{listen}" if str(listen).isdigit() else str(listen))
        if address.port is None:
            raise InvalidInput("metrics are served over HTTP; give --metrics a PORT or HOST:PORT")
        self._catalogue = catalogue
        registry = CollectorRegistry()
        registry.register(_Models(catalogue))
        ProcessCollector(registry=registry)
        labels = ["method", "model", "status"]
        self._calls = Counter("layerscope_calls", "Calls that have ended.", labels, registry=registry)
        self._bytes = Counter("layerscope_bytes", "Bytes of messages.", ["direction"], registry=registry)
        self._seconds = Histogram(
            "layerscope_call_seconds", "How long calls took.", ["method"], registry=registry, buckets=_SECONDS
        )
        Gauge("layerscope_calls_in_progress", "Calls in progress.", registry=registry).set_function(lambda: len(calls))
        try:
            self._http, _ = start_http_server(address.port, address.host, registry)
        except OSError as error:
            raise Unavailable(f"cannot serve metrics on {address}: {error.strerror}; change --metrics") from None
        self.address = str(Address(address.host, self._http.server_port))

    def add(self, call: Call, seconds: float) -> None:
        model = call.model if call.model in self._catalogue.residency.slots else ""
        self._calls.labels(call.method, model, call.status).inc()
        self._seconds.labels(call.method).observe(seconds)
        self._bytes.labels("received").inc(call.received)
        self._bytes.labels("sent").inc(call.sent)

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()
